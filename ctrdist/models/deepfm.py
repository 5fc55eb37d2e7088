from torch import Tensor

from ctrdist.layers import Embedded
from ctrdist.models.wide_deep import WideDeep


class DeepFM(WideDeep):
    """A factorization machine and an MLP over shared embeddings (Guo et al., IJCAI 2017)."""

    takes_rounded = True

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        return x.first_order + x.second_order + self.logits(self.mlp(x.vectors.flatten(1)))
