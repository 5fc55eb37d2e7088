from typing import Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from ctrdist.layers import Embedded, FieldMatrices
from ctrdist.models.tower import EmbeddingConfig, Tower, positions_of
from ctrdist.schema import Fields


class WidthsConfig(EmbeddingConfig):
    field_dims: dict[str, PositiveInt] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _widths_fit(self) -> Self:
        if max(self.field_dims.values(), default=0) > self.embedding_dim:
            raise ValueError("embedding_dim must be at least the widest of field_dims")
        return self

    def used_columns(self, fields: Fields) -> Tensor:
        """(fields, dim): whether each number of a field's vector is within that field's width."""
        widths = [self.embedding_dim] * len(fields)
        for name, width in self.field_dims.items():
            for position in positions_of([name], fields, "field_dims"):
                widths[position] = width
        return torch.arange(self.embedding_dim) < torch.tensor(widths).unsqueeze(1)


class FmFM(Tower):
    """A factorization machine with a matrix for each pair of fields, <v_i M_ij, v_j> (Sun et al., WWW 2021)."""

    Config = WidthsConfig
    first_order = True
    fewest_fields = 2
    used: Tensor | None

    def __init__(self, config: WidthsConfig, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.register_buffer("used", config.used_columns(fields) if config.field_dims else None, persistent=False)
        self.products = FieldMatrices(len(fields), config.embedding_dim)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        vectors = x.vectors if self.used is None else x.vectors * self.used
        return x.first_order + self.products.per_field(vectors).flatten(1).sum(1, keepdim=True)
