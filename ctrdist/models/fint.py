import math

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ctrdist.layers import Embedded, Logits
from ctrdist.models.tower import DeepConfig, Tower
from ctrdist.schema import Fields


class FINT(Tower):
    """Layers of v_i' = v_i * (sum_j w_ij v0_j + u_i), then an MLP (Zhao et al., ICASSP 2022)."""

    class Config(DeepConfig):
        interaction_layers: PositiveInt = 3

    def __init__(self, config: Config, fields: Fields, outputs: int) -> None:
        super().__init__(config, fields, outputs)
        count, layers = len(fields), config.interaction_layers
        self.mixing = nn.Parameter(torch.randn(layers, count, count) * count**-0.5)
        self.residual = nn.Parameter(torch.ones(layers, count))
        self.mlp = config.mlp(count * config.embedding_dim)
        self.logits = Logits(self.mlp.width, outputs)

    def forward(self, x: Embedded) -> Tensor:
        """Maps vectors (batch, fields, dim) to logits (batch, outputs)."""
        # Every layer's factor depends on the first vectors alone, so one product gives them all.
        columns = x.vectors.permute(1, 2, 0).flatten(1)
        factors = torch.addmm(self.residual.view(-1, 1), self.mixing.flatten(0, 1), columns)
        crossed = math.prod(factors.split(len(columns)), start=columns)
        return self.logits(self.mlp(crossed.view(-1, x.vectors.shape[0]).T))
