"""xDeepFM's compressed interaction network (Lian et al., KDD 2018)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_CACHED_NUMBERS = 2**20


class CompressedInteractions(nn.Module):
    """Layers of x'_h = sum_ij W_hij x_i * x0_j, each summed over dim: (batch, fields, dim) to (batch, all maps)."""

    def __init__(self, fields: int, maps: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Linear(inputs * fields, outputs, bias=False)
            for inputs, outputs in zip([fields, *maps], maps, strict=False)
        )

    def forward(self, vectors: Tensor) -> Tensor:
        batch, _, dim = vectors.shape
        x, pooled = vectors, []
        first = columns = vectors.transpose(0, 1).flatten(1)  # (fields, batch * dim)
        for layer in self.layers[:-1]:
            columns = _compressed(layer, columns, first)
            x = columns.unflatten(1, (batch, dim)).transpose(0, 1)
            pooled.append(x.sum(2))
        # Only the last layer's sum over dim is wanted, and taking that first leaves a dim-th of the work.
        return torch.cat([*pooled, self.layers[-1]((x @ vectors.mT).flatten(1))], 1)


def _compressed(layer: Any, columns: Tensor, first: Tensor) -> Tensor:
    weight = layer.weight
    # On a CPU, in pieces whose products stay in its cache.
    step = max(_CACHED_NUMBERS // weight.shape[1], 256) if first.is_cpu else first.shape[1]
    pieces = zip(columns.split(step, 1), first.split(step, 1), strict=True)
    return torch.cat([weight @ (left.unsqueeze(1) * right).flatten(0, 1) for left, right in pieces], 1)
