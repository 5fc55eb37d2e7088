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
        for number, layer in enumerate(self.layers[:-1]):
            columns = _compressed(layer, columns, first if number else None)
            x = columns.unflatten(1, (batch, dim)).transpose(0, 1)
            pooled.append(x.sum(2))
        # Only the last layer's sum over dim is wanted, and taking that first leaves a dim-th of the work.
        return torch.cat([*pooled, self.layers[-1]((x @ vectors.mT).flatten(1))], 1)


def _compressed(layer: Any, left: Tensor, right: Tensor | None) -> Tensor:
    """Without `right`, `left` is crossed with itself."""
    if not can_fuse(left):
        return layer.weight @ _products(left, left if right is None else right)
    dtype = product_type(left)
    return _InPieces.apply(layer.weight.to(dtype), left.to(dtype), None if right is None else right.to(dtype))


def _products(left: Tensor, right: Tensor) -> Tensor:
    return (left.unsqueeze(1) * right).flatten(0, 1)


def _pieces(weight: Tensor, *matrices: Tensor) -> Iterator[tuple[Tensor, ...]]:
    step = max(_CACHED_NUMBERS // weight.shape[1], 256)
    return zip(*(matrix.split(step, 1) for matrix in matrices), strict=True)


class _InPieces(torch.autograd.Function):
    """Each piece's products stay in a CPU's cache. They are made again for the backward pass, instead of kept."""

    @staticmethod
    def forward(context: Any, weight: Tensor, left: Tensor, right: Tensor | None) -> Tensor:
        context.save_for_backward(weight, left, right)
        pieces = _pieces(weight, left, left if right is None else right)
        return torch.cat([weight @ _products(*piece) for piece in pieces], 1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        weight, lefts, rights = context.saved_tensors
        d_weight, d_lefts, d_rights = torch.zeros_like(weight, dtype=torch.float32), [], []
        if alone := rights is None:  # both factors' gradients then come from one product
            square = weight.unflatten(1, (len(lefts), -1))
            weight, rights = (square + square.mT).flatten(1), lefts
        for left, right, gradient in _pieces(weight, lefts, rights, gradients[0]):
            d_weight += gradient @ _products(left, right).T
            d_products = (weight.T @ gradient).unflatten(0, (len(left), len(right)))
            if not alone:
                d_rights.append((d_products * left.unsqueeze(1)).sum(0))
            d_lefts.append(d_products.mul_(right).sum(1))
        return d_weight, torch.cat(d_lefts, 1), None if alone else torch.cat(d_rights, 1)
