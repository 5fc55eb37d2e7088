from torch import Tensor

from ctrdist.layers import Embedded
from ctrdist.models.tower import EmbeddingConfig, Tower


class FM(Tower):
    """A factorization machine: first-order weights and the inner product of every pair (Rendle, ICDM 2010)."""

    Config = EmbeddingConfig
    first_order = takes_rounded = True

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        return x.first_order + x.second_order
