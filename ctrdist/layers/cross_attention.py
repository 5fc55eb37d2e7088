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
def _dots(out: np.ndarray, left: np.ndarray, right: np.ndarray, first: int) -> None:
    """Of each row's vectors in `left` with those of its run in `right`."""
    asking, run, dim = out.shape[1] // LANES, len(left) // len(right), right.shape[1] // len(out)
    for row in range(first, min(first + LANES, len(left))):
        owner = row // run
        for i in range(asking):
            for k in range(len(out)):
                total = repeated(0)
                for j in range(0, dim, LANES):
                    key = load_first(right, owner, k * dim + j, dim - j)
                    total = total + key * load_first(left, row, i * dim + j, dim - j)
                out[k, np.uint64(i * LANES + row - first)] = summed(total)


@inner
def _scale(dots: np.ndarray, scales: np.ndarray, first: int) -> None:
    factors = load_first(scales, 0, first, scales.shape[1] - first)
    for k in range(len(dots)):
        for j in range(0, dots.shape[1], LANES):
            store(dots, k, j, load(dots, k, j) * factors)


@inner
def _mix(out: np.ndarray, weights: np.ndarray, vectors: np.ndarray, first: int, stop: int) -> None:
    """Gives each row, for each of its queries, the weighted sum of its run's vectors."""
    asking, run, dim = weights.shape[1] // LANES, len(out) // len(vectors), vectors.shape[1] // len(weights)
    for row in range(first, stop):
        owner = row // run
        for i in range(asking):
            column = np.uint64(i * LANES + row - first)
            for j in range(0, dim, LANES):
                total = repeated(0)
                for k in range(len(weights)):
                    total = total + repeated(weights[k, column]) * load_first(vectors, owner, k * dim + j, dim - j)
                store_first(out, row, i * dim + j, total, dim - j)


@inner
def _collect(out: np.ndarray, sums: np.ndarray, weights: np.ndarray, given: np.ndarray, top: int, stop: int) -> None:
    """The gradient of `_mix`'s vectors. `sums` carries that of a run which goes on past `stop`."""
    asking, run, dim = weights.shape[1] // LANES, len(given) // len(out), out.shape[1] // len(weights)
    first = top
    while first < stop:
        owner, place = divmod(first, run)
        last = min(stop, first - place + run)
        for k in range(len(weights)):
            for j in range(0, dim, LANES):
                total = load(sums, k, j) if place else repeated(0)
                for row in range(first, last):
                    for i in range(asking):
                        weight = repeated(weights[k, np.uint64(i * LANES + row - top)])
                        total = total + weight * load_first(given, row, i * dim + j, dim - j)
                store(sums, k, j, total)
                store_first(out, owner, k * dim + j, total, dim - j)
        first = last


@kernel
def _forward(
    part: int,
    parts: int,
    queries: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    scales: np.ndarray,
    dim: int,
    out: np.ndarray,
) -> None:
    shares, blocks = zeros(keys.shape[1] // dim, queries.shape[1] // dim * LANES), -(-len(out) // LANES)
    for first in range(blocks * part // parts * LANES, blocks * (part + 1) // parts * LANES, LANES):
        _dots(shares, queries, keys, first)
        _scale(shares, scales, first)
        softmax(shares)
        _mix(out, shares, values, first, min(first + LANES, len(out)))


@kernel
def _backward(
    part: int,
    parts: int,
    queries: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    scales: np.ndarray,
    dim: int,
    d_out: np.ndarray,
    d_queries: np.ndarray,
    d_keys: np.ndarray,
    d_values: np.ndarray,
) -> None:
    """Threads take whole runs, so each key's gradient is summed in one order."""
    asking, asked, run = queries.shape[1] // dim, keys.shape[1] // dim, len(queries) // len(keys)
    shares, d_dots = zeros(asked, asking * LANES), zeros(asked, asking * LANES)
    key_sums, value_sums = zeros(asked, dim), zeros(asked, values.shape[1] // asked)
    end = len(keys) * (part + 1) // parts * run
    for first in range(len(keys) * part // parts * run, end, LANES):
        stop = min(first + LANES, end)
        _dots(shares, queries, keys, first)
        _scale(shares, scales, first)
        softmax(shares)
        _collect(d_values, value_sums, shares, d_out, first, stop)
        _dots(d_dots, d_out, values, first)
        through_softmax(d_dots, shares)
        _scale(d_dots, scales, first)
        _mix(d_queries, d_dots, keys, first, stop)
        _collect(d_keys, key_sums, d_dots, queries, first, stop)


def _empty_result(queries: Tensor, keys: Tensor, values: Tensor, scales: Tensor) -> Tensor:
    return values.new_empty(*queries.shape[:2], values.shape[2])


def _end_to_end(*tensors: Tensor) -> list[Tensor]:
    return [each.flatten(1) for each in tensors]


@operator("cross_attention", _empty_result)
def _attended(queries: Tensor, keys: Tensor, values: Tensor, scales: Tensor) -> Tensor:
    out, given = _empty_result(queries, keys, values, scales), _end_to_end(queries, keys, values)
    in_threads(_forward, *given, scales[None], keys.shape[2], out.flatten(1), work=queries.numel() * keys.shape[1])
    return out


@operator("cross_attention_backward", lambda *given: like(*given[:3]))
def _gradients(
    queries: Tensor, keys: Tensor, values: Tensor, scales: Tensor, d_out: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    d_queries, d_keys, d_values = like(queries, keys, values)
    given, gradients = _end_to_end(queries, keys, values), _end_to_end(d_out, d_queries, d_keys, d_values)
    in_threads(_backward, *given, scales[None], keys.shape[2], *gradients, work=queries.numel() * keys.shape[1])
    return d_queries, d_keys, d_values


class _CrossAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, queries: Tensor, keys: Tensor, values: Tensor, scales: Tensor) -> Tensor:
        context.save_for_backward(queries, keys, values, scales)
        return _attended(queries, keys, values, scales)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *_gradients(*context.saved_tensors, gradients[0]), None


def attended(queries: Tensor, keys: Tensor, values: Tensor, scales: Tensor) -> Tensor:
    """softmax(s Q K') V: from (batch, n, dim), (runs, m, dim), (runs, m, width) and (batch,) to (batch, n, width).

    The batch is cut into equal runs of consecutive rows, and those of a run share their keys and values.
    """
    (batch, asking, dim), (runs, asked, width) = queries.shape, values.shape
    fused = can_fuse(queries) and can_fuse(keys) and can_fuse(values) and not scales.requires_grad
    # The kernels check no bounds.
    if fused and batch % runs == 0 and keys.shape == (runs, asked, dim) and scales.shape == (batch,):
        return _CrossAttention.apply(queries.contiguous(), keys.contiguous(), values.contiguous(), scales.float())
    dots = (queries.reshape(runs, -1, dim) @ keys.mT).view(batch, asking, asked)
    shares = (dots * scales.view(-1, 1, 1)).softmax(2).to(values.dtype)
    return (shares.view(runs, -1, asked) @ values).view(batch, asking, width)
