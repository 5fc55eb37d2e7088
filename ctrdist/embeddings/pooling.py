"""From a list of table rows to one. On CPU, torch's own gradient would sort the slots, which takes most of its time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctrdist.layers.lanes import LANES, in_whole_lanes, load, load_first, repeated, store, store_first
from ctrdist.layers.matrices import kernel
from ctrdist.layers.operators import can_fuse
from ctrdist.layers.threads import in_threads


@kernel
def _forward(
    part: int, parts: int, table: np.ndarray, slots: np.ndarray, edges: np.ndarray, scales: np.ndarray, out: np.ndarray
) -> None:
    lists, width = out.shape
    for row in range(lists * part // parts, lists * (part + 1) // parts):
        mean = np.float32(1 / max(edges[row + 1] - edges[row], 1))
        for j in range(0, width, LANES):
            total = repeated(0)
            for n in range(edges[row], edges[row + 1]):
                total = total + repeated(scales[n] if len(scales) else mean) * load_first(table, slots[n], j, width - j)
            store_first(out, row, j, total, width - j)


@kernel
def _backward(
    part: int, parts: int, d_out: np.ndarray, slots: np.ndarray, edges: np.ndarray, scales: np.ndarray, sums: np.ndarray
) -> None:
    """Threads take whole lanes of columns, so each sum has one order."""
    (lists, width), runs = d_out.shape, sums.shape[1] // LANES
    for row in range(lists):
        mean = np.float32(1 / max(edges[row + 1] - edges[row], 1))
        for j in range(runs * part // parts * LANES, runs * (part + 1) // parts * LANES, LANES):
            gradient = load_first(d_out, row, j, width - j)
            for n in range(edges[row], edges[row + 1]):
                scale = repeated(scales[n] if len(scales) else mean)
                store(sums, slots[n], j, load(sums, slots[n], j) + scale * gradient)


class _PoolOnCpu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, slots: Tensor, edges: Tensor, scales: Tensor) -> Tensor:
        context.shape, context.work = table.shape, len(slots) * table.shape[1]
        context.save_for_backward(slots, edges, scales)
        out = table.new_empty(len(edges) - 1, table.shape[1])
        in_threads(_forward, table, slots, edges, scales, out, work=context.work)
        return out

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (d_out,), (rows, width) = gradients, context.shape
        sums = d_out.new_zeros(rows, in_whole_lanes(width))
        in_threads(_backward, d_out, *context.saved_tensors, sums, work=context.work)
        return sums[:, :width], None, None, None


def pool(table: Tensor, slots: Tensor, edges: Tensor, scales: Tensor | None) -> Tensor:
    """For each run of slots between two edges, its rows' mean; or with `scales`, their scaled sum."""
    if can_fuse(table):
        return _PoolOnCpu.apply(table, slots, edges, table.new_empty(0) if scales is None else scales)
    mode = "mean" if scales is None else "sum"
    return functional.embedding_bag(slots, table, edges[:-1], mode=mode, per_sample_weights=scales)
