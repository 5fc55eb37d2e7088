"""From a batch's distinct table rows to each of its rows' vectors.

On CPU, one pass also takes the factorization machine's sums, and one pass back adds up every gradient of a table row.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ctrdist.layers.lanes import LANES, load, load_first, repeated, store, store_first
from ctrdist.layers.matrices import kernel, zeros
from ctrdist.layers.operators import can_fuse
from ctrdist.layers.threads import in_threads


class Gathered(NamedTuple):
    vectors: Tensor
    """(batch, fields, cut)"""
    weights: Tensor
    """(batch, fields, the rest of a row)"""
    pairwise: Tensor | None
    """(batch, cut): the sum over pairs of fields of their vectors' products, where that costs nothing."""


@kernel
def _forward(
    part: int,
    parts: int,
    table: np.ndarray,
    slots: np.ndarray,
    scales: np.ndarray,
    vectors: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    pairwise: np.ndarray,
) -> None:
    (batch, fields), cut, scaled = slots.shape, sums.shape[1], len(scales) > 0
    for row in range(batch * part // parts, batch * (part + 1) // parts):
        for j in range(0, cut, LANES):
            total = pairs = repeated(0)
            for field in range(fields):
                value = load_first(table, slots[row, field], j, cut - j)
                if scaled:
                    value = value * repeated(scales[row, field])
                store_first(vectors, row, field * cut + j, value, cut - j)
                pairs, total = pairs + total * value, total + value
            store_first(sums, row, j, total, cut - j)
            store_first(pairwise, row, j, pairs, cut - j)
        for k in range(weights.shape[2]):
            for field in range(fields):
                scale = scales[row, field] if scaled else np.float32(1)
                weights[row, field, k] = scale * table[np.uint32(slots[row, field]), np.uint64(cut + k)]


@kernel
def _backward(
    part: int,
    parts: int,
    table: np.ndarray,
    slots: np.ndarray,
    scales: np.ndarray,
    sums: np.ndarray,
    d_vectors: np.ndarray,
    d_weights: np.ndarray,
    d_pairwise: np.ndarray,
    edges: np.ndarray,
    d_table: np.ndarray,
) -> None:
    """A gradient with no rows counts as zero. A table row has one writer, and so one order of summing."""
    (batch, fields), cut, scaled = slots.shape, sums.shape[1], len(scales) > 0
    first = edges[fields * part // parts] if part else 0
    stop = edges[fields * (part + 1) // parts] if part + 1 < parts else len(table)
    # Summed in whole lanes: reading back part of one would wait until the write has reached the cache.
    totals, rest = zeros(stop - first, cut), np.zeros((stop - first, d_table.shape[1] - cut), np.float32)
    direct, paired, mine = len(d_vectors) > 0, len(d_pairwise) > 0, np.empty(fields + 1, np.uint32)
    for row in range(batch):
        owned = 0
        for field in range(fields):
            mine[np.uint64(owned)] = field
            owned += int(np.uint32(slots[row, field] - first) < np.uint32(stop - first))
        for j in range(0, cut, LANES):
            count = cut - j
            total = factor = repeated(0)
            if paired:
                total, factor = load_first(sums, row, j, count), load_first(d_pairwise, row, j, count)
            for n in range(owned):
                slot, scale = slots[row, mine[n]], repeated(scales[row, mine[n]] if scaled else np.float32(1))
                gradient = load_first(d_vectors, row, mine[n] * cut + j, count) if direct else repeated(0)
                if paired:
                    gradient = gradient + (total - scale * load_first(table, slot, j, count)) * factor
                store(totals, slot - first, j, load(totals, slot - first, j) + scale * gradient)
        for k in range(d_weights.shape[2]):
            for n in range(owned):
                weight = d_weights[row, mine[n], k] * (scales[row, mine[n]] if scaled else np.float32(1))
                rest[np.uint64(slots[row, mine[n]] - first), k] += weight
    for slot in range(first, stop):
        for j in range(0, cut, LANES):
            store_first(d_table, slot, j, load(totals, slot - first, j), cut - j)
        for k in range(rest.shape[1]):
            d_table[slot, cut + k] = rest[slot - first, k]


class _GatherOnCpu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, slots: Tensor, scales: Tensor, cut: int, dtype: torch.dtype) -> Any:
        vectors, weights = (
            table.new_empty(*slots.shape, cut, dtype=dtype),
            table.new_empty(*slots.shape, table.shape[1] - cut),
        )
        sums, pairwise = table.new_empty(len(slots), cut), table.new_empty(len(slots), cut)
        context.work, context.dtype = slots.numel() * max(cut, LANES), dtype
        in_threads(_forward, table, slots, scales, vectors.flatten(1), weights, sums, pairwise, work=context.work)
        context.save_for_backward(table, slots, scales, sums)
        context.set_materialize_grads(False)
        return vectors, weights, pairwise

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        (table, slots, scales, sums), (d_vectors, d_weights, d_pairwise) = context.saved_tensors, gradients
        given = (
            table.new_empty(0, 0, dtype=context.dtype) if d_vectors is None else d_vectors.flatten(1),
            table.new_empty(0, 0, 0) if d_weights is None else d_weights,
            table.new_empty(0, 0) if d_pairwise is None else d_pairwise,
        )
        # Any edges are right. A table's slots run on from the first row's, so these give the threads whole fields.
        edges, d_table = np.sort(slots[0].numpy()), table.new_empty(table.shape)
        in_threads(_backward, table, slots, scales, sums, *given, edges, d_table, work=context.work)
        return d_table, None, None, None, None


def gather(table: Tensor, slots: Tensor, cut: int, scales: Tensor | None = None, rounded: bool = False) -> Gathered:
    """`table[slots] * scales` for slots (batch, fields), cut in two. If `rounded`, the vectors may be bfloat16."""
    if can_fuse(table) and slots.numel():
        dtype, scales = torch.bfloat16 if rounded else table.dtype, table.new_empty(0, 0) if scales is None else scales
        return Gathered(*_GatherOnCpu.apply(table, slots, scales, cut, dtype))
    parts = [
        part.index_select(0, slots.flatten()).unflatten(0, slots.shape) for part in (table[:, :cut], table[:, cut:])
    ]
    vectors, weights = (part if scales is None else part * scales.unsqueeze(2) for part in parts)
    return Gathered(vectors, weights, None)
