"""Attention from a few vectors to a few others, with no weights of its own.

The CPU kernels take a row's vectors end to end. Scores of a few rows are held together, as (keys, rows * queries).
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctrdist.layers.lanes import LANES, load, load_first, repeated, store, store_first, summed
from ctrdist.layers.matrices import inner, kernel, zeros
from ctrdist.layers.operators import can_fuse, like, operator
from ctrdist.layers.softmax import softmax, through_softmax
from ctrdist.layers.threads import in_threads


@inner
def _dots(out: np.ndarray, left: np.ndarray, keys: np.ndarray, factors: np.ndarray, first: int, dim: int) -> None:
    """Of each row's keys with the first `dim` numbers of each of its vectors in `left`, times the row's factor."""
    asking, run = out.shape[1] // LANES, len(left) // len(keys)
    width = left.shape[1] // asking
    for row in range(first, min(first + LANES, len(left))):
        owner = row // run
        for i in range(asking):
            for k in range(len(out)):
                total = repeated(0)
                for j in range(0, dim, LANES):
                    key = load_first(keys, owner, k * dim + j, dim - j)
                    total = total + key * load_first(left, row, i * width + j, dim - j)
                out[k, np.uint64(i * LANES + row - first)] = summed(total) * factors[np.uint64(row)]


@kernel
def _forward(
    part: int, parts: int, queries: np.ndarray, keys: np.ndarray, scales: np.ndarray, dim: int, out: np.ndarray
) -> None:
    asking, asked, blocks = queries.shape[1] // dim, keys.shape[1] // dim, -(-len(out) // LANES)
    shares, run = zeros(asked, asking * LANES), len(out) // len(keys)
    for first in range(blocks * part // parts * LANES, blocks * (part + 1) // parts * LANES, LANES):
        _dots(shares, queries, keys, scales, first, dim)
        softmax(shares)
        for row in range(first, min(first + LANES, len(out))):
            owner = row // run
            for i in range(asking):
                for j in range(0, dim, LANES):
                    total, count, column = repeated(0), dim - j, np.uint64(i * LANES + row - first)
                    for k in range(asked):
                        total = total + repeated(shares[k, column]) * load_first(keys, owner, k * dim + j, count)
                    store_first(out, row, 2 * i * dim + j, total, count)
                    store_first(out, row, (2 * i + 1) * dim + j, load_first(queries, row, i * dim + j, count), count)


@kernel
def _backward(
    part: int,
    parts: int,
    queries: np.ndarray,
    keys: np.ndarray,
    scales: np.ndarray,
    dim: int,
    d_out: np.ndarray,
    d_queries: np.ndarray,
    d_keys: np.ndarray,
) -> None:
    """Threads take whole runs, so each key's gradient is summed in one order."""
    asking, asked, run = queries.shape[1] // dim, keys.shape[1] // dim, len(queries) // len(keys)
    shares, d_dots, sums = zeros(asked, asking * LANES), zeros(asked, asking * LANES), zeros(asked, dim)
    stop = len(keys) * (part + 1) // parts * run
    for first in range(len(keys) * part // parts * run, stop, LANES):
        _dots(shares, queries, keys, scales, first, dim)
        softmax(shares)
        _dots(d_dots, d_out, keys, scales, first, dim)
        through_softmax(d_dots, shares)
        for row in range(first, min(first + LANES, stop)):
            owner, place = divmod(row, run)
            for j in range(0, dim, LANES):
                count = dim - j
                for i in range(asking):
                    column, query = np.uint64(i * LANES + row - first), load_first(queries, row, i * dim + j, count)
                    d_result = load_first(d_out, row, 2 * i * dim + j, count)
                    total = load_first(d_out, row, (2 * i + 1) * dim + j, count)
                    for k in range(asked):
                        d_dot = repeated(d_dots[k, column])
                        total = total + d_dot * load_first(keys, owner, k * dim + j, count)
                        store(sums, k, j, load(sums, k, j) + d_dot * query + repeated(shares[k, column]) * d_result)
                    store_first(d_queries, row, i * dim + j, total, count)
                if place == run - 1:
                    for k in range(asked):
                        store_first(d_keys, owner, k * dim + j, load(sums, k, j), count)
                        store(sums, k, j, repeated(0))


def _empty_result(queries: Tensor, keys: Tensor, scales: Tensor) -> Tensor:
    return queries.new_empty(*queries.shape[:2], 2 * queries.shape[2])


@operator("cross_attention", _empty_result)
def _attended(queries: Tensor, keys: Tensor, scales: Tensor) -> Tensor:
    out = _empty_result(queries, keys, scales)
    given = queries.flatten(1), keys.flatten(1), scales, keys.shape[2]
    in_threads(_forward, *given, out.flatten(1), work=out.numel() * keys.shape[1])
    return out


@operator("cross_attention_backward", lambda *given: like(*given[:2]))
def _gradients(queries: Tensor, keys: Tensor, scales: Tensor, d_out: Tensor) -> tuple[Tensor, Tensor]:
    d_queries, d_keys = like(queries, keys)
    given = queries.flatten(1), keys.flatten(1), scales, keys.shape[2], d_out.flatten(1)
    in_threads(_backward, *given, d_queries.flatten(1), d_keys.flatten(1), work=d_out.numel() * keys.shape[1])
    return d_queries, d_keys


class _CrossAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, queries: Tensor, keys: Tensor, scales: Tensor) -> Tensor:
        context.save_for_backward(queries, keys, scales)
        return _attended(queries, keys, scales)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, scales = context.saved_tensors
        return *_gradients(queries, keys, scales, gradients[0]), None


def attended_beside(queries: Tensor, keys: Tensor, scales: Tensor) -> Tensor:
    """softmax(s Q K') K with Q beside it: from (batch, n, dim), (runs, m, dim) and (batch,) to (batch, n, 2 * dim).

    The batch is cut into equal runs of consecutive rows, and those of a run share their keys.
    """
    (batch, _, dim), runs = queries.shape, keys.shape[0]
    fused = can_fuse(queries) and can_fuse(keys) and not scales.requires_grad
    if fused and batch % runs == 0 and keys.shape[2] == dim and scales.shape == (batch,):  # kernels check no bounds
        return _CrossAttention.apply(queries.contiguous(), keys.contiguous(), scales.float())
    dots = (queries.reshape(runs, -1, dim) @ keys.mT).view(batch, -1, keys.shape[1])
    shares = (dots * scales.view(-1, 1, 1)).softmax(2).to(keys.dtype)
    return torch.cat([(shares.view(runs, -1, keys.shape[1]) @ keys).view_as(queries), queries], 2)
