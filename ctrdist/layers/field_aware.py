"""Products of field-aware vectors, where field i holds a vector v_ij for each field j (Juan et al., RecSys 2016).

A batch's vectors would be by far a step's largest tensor, so on CPU the products are taken straight from table rows.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from ctrdist.layers.operators import can_fuse
from ctrdist.layers.pairs import Pairs
from ctrdist.layers.threads import in_threads

# Both loops take dim as the length of a tuple. That is part of its type, so the innermost loop has a fixed length.


@numba.njit(nogil=True, cache=True, fastmath=True)
def _multiply(
    part: int, parts: int, table: np.ndarray, slots: np.ndarray, vector: tuple, own: np.ndarray, products: np.ndarray
) -> None:
    fields, dim = slots.shape[1], len(vector)
    for row in range(len(slots) * part // parts, len(slots) * (part + 1) // parts):
        pair = 0
        for i in range(fields):
            mine = table[slots[row, i]]
            for k in range(own.shape[2]):
                own[row, i, k] = mine[i * dim + k if k < dim else (fields - 1) * dim + k]
            for j in range(i + 1, fields):
                slot, total = np.uint64(slots[row, j]), np.float32(0)
                for k in range(dim):
                    total += mine[np.uint64(j * dim + k)] * table[slot, np.uint64(i * dim + k)]
                products[row, pair] = total
                pair += 1


@numba.njit(nogil=True, cache=True, fastmath=True)
def _spread(
    part: int,
    parts: int,
    table: np.ndarray,
    slots: np.ndarray,
    vector: tuple,
    own: np.ndarray,
    products: np.ndarray,
    total: np.ndarray,
) -> None:
    fields, dim = slots.shape[1], len(vector)
    terms = np.zeros(table.shape[1], table.dtype)
    # A table row has one writer, and so one order of summing. Dealt out by field, each reads only its own columns.
    writers = np.empty(len(table), np.int32)
    for i in range(fields):
        writer = i * parts // fields
        for row in range(len(slots)):
            writers[slots[row, i]] = writer
    for row in range(len(slots)):
        for i in range(fields):
            if writers[slots[row, i]] != part:
                continue
            for k in range(own.shape[2]):
                terms[i * dim + k if k < dim else (fields - 1) * dim + k] = own[row, i, k]
            for j in range(fields):
                if j != i:
                    low, high = min(i, j), max(i, j)
                    factor = products[row, np.uint64(low * (2 * fields - low - 3) // 2 + high - 1)]
                    slot = np.uint64(slots[row, j])
                    for k in range(dim):
                        terms[np.uint64(j * dim + k)] = factor * table[slot, np.uint64(i * dim + k)]
            mine = total[slots[row, i]]
            for k in range(len(terms)):
                mine[k] += terms[k]


class _ProductsOnCpu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, slots: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        (batch, fields), context.vector = slots.shape, (0,) * dim
        own = table.new_empty(batch, fields, table.shape[1] - (fields - 1) * dim)
        products = table.new_empty(batch, fields * (fields - 1) // 2)
        in_threads(_multiply, table, slots, context.vector, own, products)
        context.save_for_backward(table, slots)
        return own, products

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        table, slots = context.saved_tensors
        total = table.new_zeros(table.shape)
        in_threads(_spread, table, slots, context.vector, *gradients, total)
        return total, None, None


_WIDEST_FOR_KERNEL = 256  # Numba limits a tuple's length


class FieldAwarePairs(Pairs):
    def forward(self, sets: Tensor) -> tuple[Tensor, Tensor]:
        """From (batch, fields, fields, dim), the vectors v_ii for direct use and each pair's <v_ij, v_ji>."""
        return sets.diagonal(0, 1, 2).transpose(1, 2), self.of((sets * sets.transpose(1, 2)).sum(3))

    def from_rows(self, table: Tensor, slots: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        """The same for the rows `table[slots]`. What a row holds after its vectors is appended to v_ii."""
        if can_fuse(table) and dim <= _WIDEST_FOR_KERNEL:
            return _ProductsOnCpu.apply(table, slots, dim)
        rows, cut = table.index_select(0, slots.flatten()).unflatten(0, slots.shape), self.fields * dim
        direct, products = self(rows[..., :cut].unflatten(2, (self.fields, dim)))
        return torch.cat([direct, rows[..., cut:]], 2), products
