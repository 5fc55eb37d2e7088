from functools import partial
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from ctrdist.layers import MLP
from ctrdist.layers.refinement import Sizes
from ctrdist.models.autoint import AutoInt


class AdaptiveLinear(nn.Module):
    """V S U x + b, where the small matrix S is a linear function of x itself."""

    def __init__(self, inputs: int, units: int, bias: bool, *, rank: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(inputs, rank, bias=False), nn.Linear(rank, units, bias)
        self.generator = nn.Linear(inputs, rank * rank)
        with torch.no_grad():  # S starts near the identity, as an ordinary layer of low rank
            self.generator.weight.div_(rank)
            self.generator.bias.copy_(torch.eye(rank).flatten())

    def forward(self, x: Tensor) -> Tensor:
        low = self.down(x)
        return self.up((self.generator(x).unflatten(1, (low.shape[1], -1)) * low.unsqueeze(1)).sum(2))


class AutoIntAPG(AutoInt):
    """AutoInt+ whose MLP generates part of its weights for each row (Yan et al., NeurIPS 2022)."""

    class Config(AutoInt.Config):
        hidden: Sizes = (400, 400, 400)
        rank: PositiveInt = 16

        def mlp(self, inputs: int, **changes: Any) -> MLP:
            return super().mlp(inputs, linear=partial(AdaptiveLinear, rank=self.rank), **changes)
