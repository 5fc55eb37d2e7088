from typing import Any, ClassVar, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ctrdist.layers import Embedded, Logits, Pairs, SelfAttention
from ctrdist.models.tower import EmbeddingConfig, Tower
from ctrdist.schema import Fields


class _OwnAttention(nn.Module):
    """Scaled self-attention with a residual path, among each of (..., vectors, dim)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.attention = SelfAttention(dim, dim, scaled=True)
        self.residual = nn.Identity()

    def forward(self, vectors: Tensor) -> Tensor:
        return self.attention(vectors.flatten(0, -3), self.residual).view_as(vectors)


class FAEM(Tower):
    """FAENN's low-order part: a linear map of attended field-aware vectors and their products (Shen and Han).

    Before the interaction, attention runs among an id's own vectors; after it, among a field's element-wise products.
    """

    class Config(EmbeddingConfig):
        embedding_dim: PositiveInt = 10
        attention: Literal["before", "after", "both", "none"] = "before"

    first_order = field_aware = True
    search_space: ClassVar[dict[str, Any]] = {"attention": ["before", "none"]}

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.before = _OwnAttention(config.embedding_dim) if config.attention in ("before", "both") else None
        self.after = _OwnAttention(config.embedding_dim) if config.attention in ("after", "both") else None
        self.pairs = Pairs(len(fields))
        self.field_aware = self.after is None  # attention afterwards needs all the vectors, not their products
        self.low_order = Logits(len(fields) * config.embedding_dim + self.pairs.count, outputs)

    def per_id(self, vectors: Tensor) -> Tensor:
        return vectors if self.before is None else self.before(vectors)

    def interact(self, x: Embedded) -> Tensor:
        """The direct vectors and each pair's product, as (batch, fields * dim + pairs)."""
        if self.after is None:
            return torch.cat([x.vectors.flatten(1), x.products], 1)
        sets = x.vector_sets
        attended = self.after(sets * sets.transpose(1, 2)).sum(3)
        products = self.pairs.of(attended + attended.mT) / 2  # each pair is in two fields' sets
        return torch.cat([sets.diagonal(0, 1, 2).mT.flatten(1), products], 1)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) and products (batch, pairs) to logits (batch, outputs)."""
        return x.first_order + self.low_order(self.interact(x))
