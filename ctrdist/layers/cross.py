"""Cross networks, which raise the degree of their input's polynomial by one in each layer."""

from typing import Any

import torch
from torch import Tensor, nn

from ctrdist.layers.dense import Linear, unrounded_linear


class VectorCross(nn.Module):
    """x' = x0 * (x . w) + b + x (Wang et al., ADKDD 2017)."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(layers, width).uniform_(-(width**-0.5), width**-0.5))
        self.bias = nn.Parameter(torch.zeros(layers, width))

    def forward(self, x0: Tensor, reader: Tensor | None = None) -> Tensor:
        """The last layer's x; or with `reader` (outputs, width), x @ reader', for which x need not be made."""
        # Every layer's x is a multiple of x0 plus the biases so far, so only that multiple is carried along.
        layers, sums = len(self.weight), self.bias.cumsum(0)
        along_x0 = unrounded_linear(x0, self.weight if reader is None else torch.cat([self.weight, reader]))
        factors, read = along_x0.split([layers, along_x0.shape[1] - layers], 1)
        multiple: Any = 1
        for factor, term in zip((1 + factors).split(1, 1), ((sums - self.bias) * self.weight).sum(1), strict=True):
            multiple = multiple * factor + term
        if reader is None:
            return torch.addcmul(sums[-1], x0, multiple)
        return torch.addcmul((reader * sums[-1]).sum(1), read, multiple)


class MatrixCross(nn.Module):
    """x' = x0 * (W x + b) + x, with W of low rank if `rank` is given (Wang et al., WWW 2021)."""

    def __init__(self, width: int, layers: int, rank: int | None = None) -> None:
        super().__init__()
        self.maps = nn.ModuleList(
            nn.Sequential(Linear(width, rank, bias=False), Linear(rank, width)) if rank else Linear(width, width)
            for _ in range(layers)
        )

    def forward(self, x0: Tensor) -> Tensor:
        x = x0
        for linear in self.maps:
            x = torch.addcmul(x, x0, linear(x))
        return x
