from pydantic import PositiveInt
from torch import Tensor

from ctrdist.layers import (
    Embedded,
    FieldAwarePairs,
)
from ctrdist.models.tower import EmbeddingConfig, Tower
from ctrdist.schema import Fields


class FFM(Tower):
    """A factorization machine in which an id has a vector for each other field (Juan et al., RecSys 2016)."""

    class Config(EmbeddingConfig):
        embedding_dim: PositiveInt = 4

    first_order = field_aware = True

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.pairs = FieldAwarePairs(len(fields))

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, fields, dim) to logits (batch, outputs)."""
        _, products = self.pairs(x.vector_sets)
        return x.first_order + products.sum(1, keepdim=True)
