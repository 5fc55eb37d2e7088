"""Products of field-aware vectors, where field i holds one vector for each field j (Juan et al., RecSys 2016)."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from ctrdist.layers.pairs import Pairs


@numba.njit(nogil=True, cache=True, fastmath=True)
def _multiply(sets: np.ndarray, direct: np.ndarray, products: np.ndarray) -> None:
    batch, fields, _, dim = sets.shape
    for row in range(batch):
        pair = 0
        for i in range(fields):
            direct[row, i] = sets[row, i, i]
            for j in range(i + 1, fields):
                total = np.float32(0)
                for k in range(dim):
                    total += sets[row, i, np.uint64(j), k] * sets[row, np.uint64(j), i, k]
                products[row, pair] = total
                pair += 1


@numba.njit(nogil=True, cache=True, fastmath=True)
def _spread(sets: np.ndarray, direct: np.ndarray, products: np.ndarray, gradient: np.ndarray) -> None:
    batch, fields, _, dim = sets.shape
    for row in range(batch):
        pair = 0
        for i in range(fields):
            gradient[row, i, i] = direct[row, i]
            for j in range(i + 1, fields):
                factor, other = products[row, pair], np.uint64(j)
                for k in range(dim):
                    gradient[row, i, other, k] = factor * sets[row, other, i, k]
                    gradient[row, other, i, k] = factor * sets[row, i, other, k]
                pair += 1


class _ProductsOnCpu(torch.autograd.Function):
    """The sets are by far a step's largest tensor. Torch's operators would pass over it eight times, and this three."""

    @staticmethod
    def forward(context: Any, sets: Tensor, pairs: int) -> tuple[Tensor, Tensor]:
        context.save_for_backward(sets)
        direct, products = sets.new_empty(sets[:, 0].shape), sets.new_empty(len(sets), pairs)
        _multiply(sets.detach().numpy(), direct.numpy(), products.numpy())
        return direct, products

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (sets,) = context.saved_tensors
        total = torch.empty_like(sets)
        _spread(sets.detach().numpy(), *(gradient.contiguous().numpy() for gradient in gradients), total.numpy())
        return total, None


class FieldAwarePairs(Pairs):
    def forward(self, sets: Tensor) -> tuple[Tensor, Tensor]:
        """From (batch, fields, fields, dim), the vectors v_ii for direct use and each pair's <v_ij, v_ji>."""
        if sets.is_cpu and not torch.compiler.is_compiling():
            return _ProductsOnCpu.apply(sets.contiguous(), self.count)
        return sets.diagonal(0, 1, 2).transpose(1, 2), self.of((sets * sets.transpose(1, 2)).sum(3))
