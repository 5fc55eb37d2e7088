from pydantic import PositiveInt
from torch import Tensor

from ctrdist.layers import Embedded
from ctrdist.models.tower import EmbeddingConfig, Tower


class FFM(Tower):
    """A factorization machine in which an id has a vector for each other field (Juan et al., RecSys 2016)."""

    class Config(EmbeddingConfig):
        embedding_dim: PositiveInt = 4

    first_order = field_aware = True

    def forward(self, x: Embedded) -> Tensor:
        """Maps products (batch, pairs) to logits (batch, outputs)."""
        return x.first_order + x.products.sum(1, keepdim=True)
