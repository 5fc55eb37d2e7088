"""The loops of a lookup for which torch's CPU operators are several times too slow."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor


@numba.njit(nogil=True, cache=True)
def distinct(rows: np.ndarray, boundary: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The distinct rows, those below `boundary` first; each input's position among them; and how many are below."""
    bits = 1
    while 2**bits < 1.5 * len(rows):
        bits += 1
    seen = np.full(2**bits, -1, np.int32)
    found, slots = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    count = below = 0
    for i in range(len(rows)):
        cell = np.int64((np.uint64(rows[i]) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits))
        while seen[cell] >= 0 and found[seen[cell]] != rows[i]:
            cell = (cell + 1) & (len(seen) - 1)
        if seen[cell] < 0:
            seen[cell], found[count] = count, rows[i]
            count += 1
            below += rows[i] < boundary
        slots[i] = seen[cell]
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
