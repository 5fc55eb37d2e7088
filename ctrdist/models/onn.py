import math

import torch
from pydantic import PositiveInt
from torch import Tensor

from ctrdist.layers import Embedded, Logits
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class ONN(Tower):
    """An MLP over direct vectors and field-aware inner products (Yang et al., Neural Networks 2020)."""

    class Config(DeepConfig):
        embedding_dim: PositiveInt = 10
        batch_norm: bool = True

    field_aware = True

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        width = len(fields) * config.embedding_dim + math.comb(len(fields), 2)
        self.mlp = config.mlp(width, normalise_inputs=config.batch_norm)
        self.logits = Logits(self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) and products (batch, pairs) to logits (batch, outputs)."""
        return self.logits(self.mlp(torch.cat([x.vectors.flatten(1), x.products], 1)))
