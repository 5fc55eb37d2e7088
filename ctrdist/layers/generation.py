"""New fields from convolutions along the given ones (Liu et al., WWW 2019)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctrdist.layers.fused_convolution import pooled_convolution
from ctrdist.layers.operators import can_fuse, product_type


class _PooledConvolution(nn.Module):
    """A zero-padded convolution along the fields, tanh and max-pooling: (fields * inputs, n) to (pooled * outputs, n).

    The plain form is a product with a banded matrix, since with so few maps torch's convolution is much slower.
    """

    taps: Tensor

    def __init__(self, fields: int, inputs: int, outputs: int, height: int, pool: int) -> None:
        super().__init__()
        self.pooled, bound = -(-fields // pool), (inputs * height) ** -0.5
        self.kernel = nn.Parameter(torch.empty(height, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))
        # By place in the pooling window. A short last window repeats its last field.
        centres = torch.arange(self.pooled * pool).clamp_max(fields - 1).view(-1, pool).T
        taps = torch.arange(fields) - centres.unsqueeze(2) + height // 2
        self.register_buffer("taps", taps.where((taps >= 0) & (taps < height), height), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        pool, _, fields = self.taps.shape
        if can_fuse(x) and x.shape[0] == fields * self.kernel.shape[2]:  # the kernels check no bounds
            return pooled_convolution(x.to(product_type(x)), self.kernel, self.bias, pool)
        bands = functional.pad(self.kernel, (0, 0, 0, 0, 0, 1))[self.taps].transpose(2, 3).flatten(3).flatten(1, 2)
        largest, *rivals = (band @ x for band in bands)
        for rival in rivals:
            largest = largest + (rival - largest).relu_()  # torch.maximum's backward pass is slower
        # tanh never falls, so it can follow the pooling, where there is less to do.
        return (largest + self.bias.repeat(self.pooled).unsqueeze(1).to(largest.dtype)).tanh_()


class FeatureGeneration(nn.Module):
    """Rounds of a height x 1 tanh convolution, max-pooling and a dense tanh recombination.

    Maps (batch, fields, dim) to (batch, `count`, dim): each round makes `new_maps` fields for each pooled one.
    """

    def __init__(self, fields: int, dim: int, maps: Sequence[int], height: int, pool: int, new_maps: int) -> None:
        super().__init__()
        self.convolutions, self.recombinations, self.count = nn.ModuleList(), nn.ModuleList(), 0
        for inputs, outputs in zip([1, *maps], maps, strict=False):
            convolution = _PooledConvolution(fields, inputs, outputs, height, pool)
            fields = convolution.pooled
            self.convolutions.append(convolution)
            self.recombinations.append(nn.Linear(fields * outputs * dim, fields * new_maps * dim))
            self.count += fields * new_maps

    def forward(self, vectors: Tensor) -> Tensor:
        x, made = vectors.permute(1, 2, 0).flatten(1), []  # (fields, dim * batch)
        for convolution, recombination in zip(self.convolutions, self.recombinations, strict=True):
            x = convolution(x)
            made.append(recombination(x.view(-1, vectors.shape[0]).T).tanh_())
        return torch.cat(made, 1).unflatten(1, (self.count, -1))
