"""A tower with what surrounds every tower."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ctrdist.errors import ConfigError
from ctrdist.layers import BatchNorm, Embedded, FieldAwarePairs
from ctrdist.layers.refinement import Refinement
from ctrdist.models.tower import EmbeddingConfig, Tower, TowerConfig
from ctrdist.schema import Fields, RowShape, Schema

_NORMALISED_SCALE = 0.1  # at 1, sums of products would start as huge logits


class Network(nn.Module):
    """All of a model but its tables: a tower, the optional batch norm and refinement before it, and a bias."""

    def __init__(self, tower: type[Tower], config: TowerConfig, schema: Schema, outputs: int) -> None:
        super().__init__()
        self.fields = Fields.of(schema, keep_sequences=tower.reads_sequences)
        if len(self.fields) < tower.fewest_fields:
            kind = " that are not sequences" if self.fields.sequences else ""
            raise ConfigError(
                f"{tower.__name__} needs at least {tower.fewest_fields} features{kind}, and the data has "
                f"{len(self.fields)}; add to data.features, or choose another model.name"
            )
        dim, refine = (
            getattr(config, "embedding_dim", 0),
            config.refine if isinstance(config, EmbeddingConfig) else None,
        )
        vectors, self.learns_pooling = tower.vectors_per_id(config, self.fields), tower.learns_pooling
        weights = outputs * tower.first_order + tower.learns_pooling
        self.row_shape = RowShape(vectors, dim, weights or int(not vectors))  # a table cannot have no columns
        self.tower = tower(config, self.fields, outputs)
        self.norm = None
        if isinstance(config, EmbeddingConfig) and config.normalise_embeddings:
            self.norm = BatchNorm(len(self.fields) * self.row_shape.vectors * dim)
            nn.init.constant_(self.norm.weight, _NORMALISED_SCALE)
        self.refinement = Refinement(refine, len(self.fields), dim) if refine and not tower.refines_itself else None
        self.pairs = FieldAwarePairs(len(self.fields)) if self.tower.field_aware else None
        self.bias = nn.Parameter(torch.zeros(outputs))

    @property
    def pairs_from_rows(self) -> FieldAwarePairs | None:
        """The field-aware products, if nothing comes between the tables and them. The lookup then takes them."""
        return self.pairs if self._direct else None

    @property
    def fields_by_side(self) -> tuple[list[int], list[int]] | None:
        return self.tower.fields_by_side if self._direct else None

    @property
    def takes_rounded(self) -> bool:
        return self.tower.takes_rounded and self._direct

    @property
    def _direct(self) -> bool:
        return self.norm is None and self.refinement is None

    def per_id(self, rows: Tensor) -> Tensor:
        """Applies the tower's `per_id` to the vectors in table rows."""
        if type(self.tower).per_id is Tower.per_id:
            return rows
        shape = self.row_shape
        vectors, weights = rows.split([shape.vectors * shape.dim, shape.weights], 1)
        changed = self.tower.per_id(vectors.unflatten(1, (shape.vectors, shape.dim)).contiguous())
        return torch.cat([changed.flatten(1), weights], 1)

    def members(self, x: Embedded) -> Tensor:
        """(members, batch, outputs). Most towers have one member."""
        if self.norm is not None:
            x = replace(x, vector_sets=self.norm(x.vector_sets.flatten(1)).view_as(x.vector_sets))
        if self.refinement is not None:
            x = replace(x, vector_sets=self.refinement(x.vector_sets))
        if self.pairs is not None and self.pairs_from_rows is None:
            direct, products = self.pairs(x.vector_sets)
            x = replace(x, vector_sets=direct.unsqueeze(2), products=products)
        outputs = self.tower(x)
        expected = (x.vector_sets.shape[0], len(self.bias))
        if outputs.ndim > 3 or outputs.shape[-2:] != expected:
            raise ConfigError(
                f"{type(self.tower).__name__}.forward must return (batch, outputs), here {expected}, "
                f"not {tuple(outputs.shape)}"
            )
        return outputs.reshape(-1, *expected).to(self.bias.dtype) + self.bias

    def forward(self, x: Embedded) -> Tensor:
        members = self.members(x)
        return members[-1] if self.tower.staged else members.mean(0)
