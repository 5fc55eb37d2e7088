from torch import Tensor

from ctrdist.layers import Embedded, pairwise_sum
from ctrdist.models.tower import EmbeddingConfig, Tower


class FM(Tower):
    """A factorization machine: first-order weights and the inner product of every pair (Rendle, ICDM 2010)."""

    Config = EmbeddingConfig
    first_order = True

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        return x.first_order + pairwise_sum(x.vectors)
