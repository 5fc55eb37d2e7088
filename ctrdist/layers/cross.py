"""Cross networks, which raise the degree of their input's polynomial by one in each layer."""

import torch
from torch import Tensor, nn


class VectorCross(nn.Module):
    """x' = x0 * (x . w) + b + x (Wang et al., ADKDD 2017)."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(layers, width).uniform_(-(width**-0.5), width**-0.5))
        self.bias = nn.Parameter(torch.zeros(layers, width))

    def forward(self, x0: Tensor) -> Tensor:
        # Every layer's x is a multiple of x0 plus the biases so far, so only that multiple is carried along.
        along_x0 = x0 @ self.weight.T
        along_biases = ((self.bias.cumsum(0) - self.bias) * self.weight).sum(1)
        multiple = x0.new_ones(x0.shape[0])
        for layer in range(len(self.weight)):
            multiple = multiple + multiple * along_x0[:, layer] + along_biases[layer]
        return torch.addcmul(self.bias.sum(0), x0, multiple.unsqueeze(1))


class MatrixCross(nn.Module):
    """x' = x0 * (W x + b) + x, with W of low rank if `rank` is given (Wang et al., WWW 2021)."""

    def __init__(self, width: int, layers: int, rank: int | None = None) -> None:
        super().__init__()
        self.maps = nn.ModuleList(
            nn.Sequential(nn.Linear(width, rank, bias=False), nn.Linear(rank, width))
            if rank
            else nn.Linear(width, width)
            for _ in range(layers)
        )

    def forward(self, x0: Tensor) -> Tensor:
        x = x0
        for linear in self.maps:
            x = torch.addcmul(x, x0, linear(x))
        return x
