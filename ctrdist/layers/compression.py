"""xDeepFM's compressed interaction network (Lian et al., KDD 2018)."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ctrdist.layers.operators import can_fuse, product_type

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
    if can_fuse(first):
        return _InPieces.apply(*(each.to(product_type(first)) for each in (layer.weight, columns, first)))
    return layer.weight @ _products(columns, first)


def _products(left: Tensor, right: Tensor) -> Tensor:
    return (left.unsqueeze(1) * right).flatten(0, 1)


def _pieces(weight: Tensor, *matrices: Tensor) -> Iterator[tuple[Tensor, ...]]:
    step = max(_CACHED_NUMBERS // weight.shape[1], 256)
    return zip(*(matrix.split(step, 1) for matrix in matrices), strict=True)


class _InPieces(torch.autograd.Function):
    """Each piece's products stay in a CPU's cache. They are made again for the backward pass, instead of kept."""

    @staticmethod
    def forward(context: Any, weight: Tensor, columns: Tensor, first: Tensor) -> Tensor:
        context.save_for_backward(weight, columns, first)
        return torch.cat([weight @ _products(*piece) for piece in _pieces(weight, columns, first)], 1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, columns, first = context.saved_tensors
        d_weight, d_columns, d_first = torch.zeros_like(weight, dtype=torch.float32), [], []
        for left, right, gradient in _pieces(weight, columns, first, gradients[0]):
            d_weight += gradient @ _products(left, right).T
            d_products = (weight.T @ gradient).unflatten(0, (len(left), len(right)))
            d_columns.append((d_products * right).sum(1))
            d_first.append(d_products.mul_(left.unsqueeze(1)).sum(0))
        return d_weight, torch.cat(d_columns, 1), torch.cat(d_first, 1)
