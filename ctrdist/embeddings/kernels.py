"""The loops of a lookup for which torch's CPU operators are several times too slow."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from ctrdist.hashing import distinct


@numba.njit(nogil=True, cache=True)
def distinct_in_two(rows: np.ndarray, boundary: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The distinct rows, those below `boundary` first; each input's position among them; and how many are below."""
    found, slots = distinct(rows)
    count, below = len(found), int(np.count_nonzero(found < boundary))
    ordered, moved = np.empty(count, np.int64), np.empty(count, np.int64)
    low, high = 0, below
    for i in range(count):
        is_low = found[i] < boundary
        moved[i] = low if is_low else high
        low += is_low
        high += not is_low
        ordered[moved[i]] = found[i]
    for i in range(len(rows)):
        slots[i] = moved[slots[i]]
    return ordered, slots, below


@numba.njit(nogil=True, cache=True)
def _copy_rows(table: np.ndarray, slots: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    cut = np.uint64(left.shape[1])
    for i in range(len(slots)):
        slot = np.uint64(slots[i])
        for j in range(cut):
            left[i, j] = table[slot, j]
        for j in range(np.uint64(right.shape[1])):
            right[i, j] = table[slot, cut + j]


@numba.njit(nogil=True, cache=True)
def _add_rows(table: np.ndarray, slots: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    cut = np.uint64(left.shape[1])
    for i in range(len(slots)):
        slot = np.uint64(slots[i])
        for j in range(cut):
            table[slot, j] += left[i, j]
        for j in range(np.uint64(right.shape[1])):
            table[slot, cut + j] += right[i, j]


class _GatherOnCpu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, slots: Tensor, cut: int) -> tuple[Tensor, Tensor]:
        context.slots, context.shape = slots, table.shape
        left, right = table.new_empty(len(slots), cut), table.new_empty(len(slots), table.shape[1] - cut)
        _copy_rows(table.detach().numpy(), slots.numpy(), left.numpy(), right.numpy())
        return left, right

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        total = gradients[0].new_zeros(context.shape)
        _add_rows(total.numpy(), context.slots.numpy(), *(gradient.contiguous().numpy() for gradient in gradients))
        return total, None, None


def gather(table: Tensor, slots: Tensor, cut: int) -> tuple[Tensor, Tensor]:
    """`table[slots, :cut]` and `table[slots, cut:]`, each contiguous."""
    if table.is_cpu:
        return _GatherOnCpu.apply(table, slots, cut)
    return table[:, :cut].index_select(0, slots), table[:, cut:].index_select(0, slots)
