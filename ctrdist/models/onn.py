import torch
from pydantic import PositiveInt
from torch import Tensor

from ctrdist.layers import (
    Embedded,
    FieldAwarePairs,
    Logits,
)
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
        self.pairs = FieldAwarePairs(len(fields))
        width = len(fields) * config.embedding_dim + self.pairs.count
        self.mlp = config.mlp(width, normalise_inputs=config.batch_norm)
        self.logits = Logits(self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, fields, dim) to logits (batch, outputs)."""
        direct, products = self.pairs(x.vector_sets)
        return self.logits(self.mlp(torch.cat([direct.flatten(1), products], 1)))
