"""Self-attention on CPU, one batch item at a time, so that all but its input and output stays in the cache.

An item's projections are (fields, 4 * width): its queries, keys, values and results, with each head padded to whole
lanes. Scores are held as (keys, queries).
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from ctrdist.layers.lanes import in_whole_lanes
from ctrdist.layers.matrices import (
    ADD,
    SET,
    add_to_rows,
    copy,
    inner,
    kernel,
    padded,
    product,
    sum_rows,
    transpose,
    zeros,
)
from ctrdist.layers.operators import like, operator
from ctrdist.layers.softmax import softmax, through_softmax
from ctrdist.layers.threads import PIECES, in_threads


@inner
def _weigh(shares: np.ndarray, queries: np.ndarray, keys: np.ndarray, turned: np.ndarray) -> None:
    transpose(turned, queries)
    product(shares, keys, turned, SET)
    softmax(shares)


@inner
def _project(projected: np.ndarray, x: np.ndarray, weights: np.ndarray, extra: np.ndarray) -> None:
    product(projected, x, weights, SET)
    if len(extra):
        add_to_rows(projected[: len(x), : extra.shape[1]], extra)
        for j in range(projected.shape[1]):
            projected[len(x), j] = extra[1, j] if j < extra.shape[1] else 0


@numba.njit(inline="always")
def _head(projected: np.ndarray, head: int, size: int, fields: int) -> tuple[np.ndarray, ...]:
    """Its queries, keys, values and results."""
    width = projected.shape[1] // 4
    rest = projected[:, head * in_whole_lanes(size) :]
    keys, values = rest[:fields, width:], rest[:fields, 2 * width :]
    return rest[:, :size], keys[:, :size], values[:, :size], rest[:, 3 * width : 3 * width + size]


@kernel
def _forward(part: int, parts: int, x: np.ndarray, weights: np.ndarray, extra: np.ndarray, out: np.ndarray) -> None:
    batch, fields, heads, size = out.shape
    rows = fields + extra.shape[1] // 2
    projected, shares, turned = zeros(rows, weights.shape[1]), zeros(fields, rows), zeros(size, rows)
    for item in range(batch * part // parts, batch * (part + 1) // parts):
        _project(projected, x[item, ::1], weights[::1], extra[item, ::1])
        for head in range(heads):
            queries, keys, values, results = _head(projected, head, size, fields)
            _weigh(shares, queries, keys, turned)
            product(results, shares.T[: len(results)], values, ADD)
            if len(results) > fields:
                add_to_rows(results[:fields], results[fields:])
            copy(out[item, :, head], results[:fields])


@kernel
def _backward(
    part: int,
    parts: int,
    x: np.ndarray,
    weights: np.ndarray,
    extra: np.ndarray,
    transposed: np.ndarray,
    d_out: np.ndarray,
    d_x: np.ndarray,
    d_weights: np.ndarray,
    d_extra: np.ndarray,
) -> None:
    """d_y is the gradient of y. The projections and shares are not stored, but made again."""
    (batch, fields, heads, size), width, pieces = d_out.shape, extra.shape[2], len(d_weights)
    rows = fields + extra.shape[1] // 2
    projected, shares, turned = zeros(rows, weights.shape[1]), zeros(fields, rows), zeros(size, rows)
    d_projected, d_shares, d_item = zeros(rows, 4 * width), zeros(fields, rows), zeros(fields, x.shape[2])
    for piece in range(pieces * part // parts, pieces * (part + 1) // parts):
        for item in range(batch * piece // pieces, batch * (piece + 1) // pieces):
            _project(projected, x[item, ::1], weights[:, : 3 * width], extra[item, ::1])
            for head in range(heads):
                queries, keys, values, _ = _head(projected, head, size, fields)
                d_queries, d_keys, d_values, d_results = _head(d_projected, head, size, fields)
                _weigh(shares, queries, keys, turned)
                copy(d_results, d_out[item, :, head])
                if len(queries) > fields:
                    sum_rows(d_results[fields:], d_results[:fields])
                product(d_values, shares[:, : len(queries)], d_results, SET)
                transpose(turned, d_results)
                product(d_shares, values, turned, SET)
                through_softmax(d_shares, shares)
                product(d_keys, d_shares[:, : len(queries)], queries, SET)
                product(d_queries, d_shares.T[: len(queries)], keys, SET)
            if len(projected) > fields:
                sum_rows(d_extra[item, ::1], d_projected[:fields, :width])
                copy(d_extra[item, 1::1], d_projected[fields:, :width])
            product(d_weights[piece, ::1], x[item, ::1].T, d_projected, ADD)
            product(d_item, d_projected[:fields], transposed[::1], SET)
            copy(d_x[item, ::1], d_item[:, : x.shape[2]])


def _empty_result(x: Tensor, weights: Tensor, extra: Tensor, heads: int, size: int) -> Tensor:
    return x.new_empty(*x.shape[:2], heads * size)


@operator("attention", _empty_result)
def _attention(x: Tensor, weights: Tensor, extra: Tensor, heads: int, size: int) -> Tensor:
    out = _empty_result(x, weights, extra, heads, size)
    in_threads(_forward, x, weights, extra, out.unflatten(2, (heads, size)))
    return out


@operator("attention_backward", lambda *given: like(*given[:3]))
def _gradients(x: Tensor, weights: Tensor, extra: Tensor, d_out: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    (d_x, d_extra), d_weights = like(x, extra), x.new_zeros(min(len(x), PIECES), *weights.shape)
    in_threads(_backward, x, weights, extra, padded(weights.T), d_out, d_x, d_weights, d_extra)
    return d_x, d_weights.sum(0), d_extra


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weights: Tensor, extra: Tensor, heads: int, size: int) -> Tensor:
        context.save_for_backward(x, weights, extra)
        context.head_shape = heads, size
        return _attention(x, weights, extra, heads, size)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *_gradients(*context.saved_tensors, gradients[0].unflatten(2, context.head_shape)), None, None


def fused_attention(x: Tensor, weights: Tensor, heads: int, extra: Tensor | None) -> Tensor:
    """softmax(Q K') V + R in each head, where `weights` (inputs, 4, width) map x (batch, n, inputs) to Q, K, V and R.

    `extra` (batch, 2, width) is a shift for every query, and one more query whose result is added to every row.
    """
    inputs, _, width = weights.shape
    if x.shape[2:] != (inputs,):  # the kernels check no bounds
        raise ValueError(f"self-attention needs (batch, n, {inputs}), not {tuple(x.shape)}")
    extra = x.new_empty(len(x), 0, width) if extra is None else extra
    weights, extra = (padded(each.unflatten(2, (heads, width // heads))).flatten(2) for each in (weights, extra))
    return _Attention.apply(x.contiguous(), weights.flatten(1), extra, heads, width // heads)
