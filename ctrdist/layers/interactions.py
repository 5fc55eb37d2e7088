"""Products between fields."""

from typing import Any

import torch
from torch import Tensor, nn


class _PairwiseVector(torch.autograd.Function):
    """Has its own backward pass because autograd's takes four passes over the vectors where one will do."""

    @staticmethod
    def forward(context: Any, vectors: Tensor) -> Tensor:
        total = vectors.sum(1)
        context.save_for_backward(vectors, total)
        return (total.square() - (vectors * vectors).sum(1)) / 2

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        vectors, total = context.saved_tensors
        return (total.unsqueeze(1) - vectors).mul_(gradients[0].unsqueeze(1))


def pairwise_vector(vectors: Tensor) -> Tensor:
    """The sum over pairs i < j of v_i * v_j, from (batch, fields, dim) to (batch, dim), in linear time."""
    return _PairwiseVector.apply(vectors)


def pairwise_sum(vectors: Tensor) -> Tensor:
    """The factorization machine's term, the sum over pairs i < j of <v_i, v_j>, as (batch, 1)."""
    return pairwise_vector(vectors).sum(1, keepdim=True)


class ScalarPairs(nn.Module):
    """The sum over pairs i < j of x_i x_j v_i * v_j, each v learnt: from (batch, inputs) to (batch, rank)."""

    def __init__(self, inputs: int, rank: int) -> None:
        super().__init__()
        self.factors = nn.Parameter(0.05 * torch.randn(inputs, rank))

    def forward(self, x: Tensor) -> Tensor:
        return ((x @ self.factors).square() - x.square() @ self.factors.square()) / 2
