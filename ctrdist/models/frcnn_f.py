from typing import Any, ClassVar, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ctrdist.config import Probability
from ctrdist.layers import Dropout, Embedded, FieldMatrices, pairwise_sum
from ctrdist.layers.refinement import RefineConfig, Refinement
from ctrdist.models.fmfm import WidthsConfig
from ctrdist.models.tower import Tower
from ctrdist.schema import Fields


class FRCNNF(Tower):
    """FRCNN-F: a factorization machine over refined embeddings and FmFM's products of the raw ones.

    The products are d-vectors, (v_i M_ij) * v_j, for each pair or summed for each field j. Their first-order term in
    that machine is their sum, which is FmFM's own score.
    """

    class Config(WidthsConfig):
        embedding_dim: PositiveInt = 20
        refine: RefineConfig | None = RefineConfig()
        fmfm: Literal["per_field", "per_pair"] | None = "per_field"
        dropout: Probability = 0.0

    first_order = True
    fewest_fields = 2
    refines_itself = True
    search_space: ClassVar[dict[str, Any]] = {"refine.kernel_height": [2, 3, 5], "refine.new_maps": [1, 2]}
    used: Tensor

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        count, dim = len(fields), config.embedding_dim
        self.register_buffer("used", config.used_columns(fields), persistent=False)
        self.widening = nn.Parameter(torch.eye(dim).repeat(count, 1, 1)) if config.field_dims else None
        self.refinement = Refinement(config.refine, count, dim) if config.refine else nn.Identity()
        self.products = FieldMatrices(count, dim) if config.fmfm else None
        if self.products is not None:
            nn.init.zeros_(self.products.matrices)  # terms of third and fourth degree then come in only as needed
        self.per_pair = config.fmfm == "per_pair"
        self.dropout = Dropout(config.dropout, count * count * dim)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        raw = widened = x.vectors
        if self.widening is not None:
            raw = raw * self.used
            widened = torch.einsum("bfi,fij->bfj", raw, self.widening).to(raw.dtype)
        vectors = self.refinement(widened.unsqueeze(2)).squeeze(2)
        if self.products is None:
            return x.first_order + pairwise_sum(self.dropout(vectors))
        products = self.products.per_pair(raw) if self.per_pair else self.products.per_field(raw)
        joined = self.dropout(torch.cat([vectors, products], 1))
        return x.first_order + joined[:, raw.shape[1] :].sum((1, 2)).unsqueeze(1) + pairwise_sum(joined)
