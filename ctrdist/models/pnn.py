import torch
from torch import Tensor

from ctrdist.layers import Embedded, Logits, Pairs
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class PNN(Tower):
    """An MLP over the vectors and every pair's inner product, also called IPNN (Qu et al., ICDM 2016)."""

    Config = DeepConfig
    takes_rounded = True

    def __init__(self, config: DeepConfig, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        self.pairs = Pairs(len(fields))
        self.mlp = config.mlp(len(fields) * config.embedding_dim + self.pairs.count)
        self.logits = Logits(self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        return self.logits(self.mlp(torch.cat([x.vectors.flatten(1), self.pairs.inner(x.vectors)], 1)))
