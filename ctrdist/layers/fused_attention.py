"""Self-attention on CPU, one batch item at a time, so that all but its input and output stays in the cache.

An item's projections are (fields, 4 * width): its queries, keys, values and results, with each head padded to whole
lanes. Scores are held as (keys, queries), so that softmax needs no sum across lanes.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ctrdist.layers.lanes import LANES, larger, load, repeated, shifted_into_exponent, store
from ctrdist.layers.threads import in_threads

_ROUNDER = 1.5 * 2**23 + 127  # adding it rounds a float32, and leaves a biased exponent in the lowest bits
_PIECES = 64  # the weights' gradient is summed in these, so that it does not depend on the number of threads

_kernel = numba.njit(nogil=True, cache=True, error_model="numpy")
_inner = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
_SET, _ADD = np.False_, np.True_  # Python's own would each compile a version
# Slices with a step, as in [::1], give every matrix the same type, so that each function compiles once.
_at = np.uint64  # an unsigned index needs no check for counting from the end


@_inner
def _product(out: np.ndarray, left: np.ndarray, right: np.ndarray, add: bool) -> None:
    """out = left @ right, or +=. Only `left` may be transposed. The others are read and written in whole lanes."""
    last = len(left) - 1
    for i0 in range(0, last + 1, 5):
        # Five rows of sums fill AVX2's registers. Past the end, the last row is repeated.
        i1, i2, i3, i4 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last), min(i0 + 4, last)
        for j in range(0, right.shape[1], LANES):
            s0 = s1 = s2 = s3 = s4 = repeated(0)
            if add:
                s0, s1, s2 = load(out, i0, j), load(out, i1, j), load(out, i2, j)
                s3, s4 = load(out, i3, j), load(out, i4, j)
            for k in range(left.shape[1]):
                row = load(right, k, j)
                s0 = s0 + repeated(left[_at(i0), _at(k)]) * row
                s1 = s1 + repeated(left[_at(i1), _at(k)]) * row
                s2 = s2 + repeated(left[_at(i2), _at(k)]) * row
                s3 = s3 + repeated(left[_at(i3), _at(k)]) * row
                s4 = s4 + repeated(left[_at(i4), _at(k)]) * row
            store(out, i0, j, s0)
            store(out, i1, j, s1)
            store(out, i2, j, s2)
            store(out, i3, j, s3)
            store(out, i4, j, s4)


@_inner
def _zeros(rows: int, columns: int) -> np.ndarray:
    return np.zeros((rows, columns + -columns % LANES), np.float32)[::1]


@_inner
def _copy(out: np.ndarray, source: np.ndarray) -> None:
    """`source` may be transposed."""
    whole = source.shape[1] // LANES * LANES if source.strides[1] == source.itemsize else 0
    for i in range(len(source)):
        for j in range(0, whole, LANES):
            store(out, i, j, load(source, i, j))
        for j in range(whole, source.shape[1]):
            out[_at(i), _at(j)] = source[_at(i), _at(j)]


@_inner
def _exp(x: Any) -> Any:
    """For x <= 0, as 2^whole * 2^fraction. The floor keeps later products clear of denormal numbers."""
    power = larger(repeated(-64), x * repeated(1.4426950408889634))
    rounded = power + repeated(_ROUNDER)
    fraction = power - (rounded - repeated(_ROUNDER))
    value = repeated(1.535336188319500e-4) * fraction + repeated(1.339887440266574e-3)  # the polynomial of Cephes
    value = (value * fraction + repeated(9.618437357674640e-3)) * fraction + repeated(5.550332471162809e-2)
    value = (value * fraction + repeated(2.402264791363012e-1)) * fraction + repeated(6.931472028550421e-1)
    return shifted_into_exponent(value * fraction + repeated(1), rounded)


@_inner
def _weigh(shares: np.ndarray, queries: np.ndarray, keys: np.ndarray, turned: np.ndarray) -> None:
    """shares = softmax(keys @ queries') down each column."""
    _copy(turned, queries.T)
    _product(shares, keys, turned, _SET)
    for j in range(0, shares.shape[1], LANES):
        top, total = load(shares, 0, j), repeated(0)
        for i in range(len(shares)):
            top = larger(top, load(shares, i, j))
        for i in range(len(shares)):
            share = _exp(load(shares, i, j) - top)
            store(shares, i, j, share)
            total = total + share
        scale = repeated(1) / total
        for i in range(len(shares)):
            store(shares, i, j, load(shares, i, j) * scale)


@_inner
def _through_softmax(gradient: np.ndarray, shares: np.ndarray) -> None:
    for j in range(0, shares.shape[1], LANES):
        mean = repeated(0)
        for i in range(len(shares)):
            mean = mean + load(shares, i, j) * load(gradient, i, j)
        for i in range(len(shares)):
            store(gradient, i, j, load(shares, i, j) * (load(gradient, i, j) - mean))


@_inner
def _add_to_rows(out: np.ndarray, source: np.ndarray) -> None:
    """out += source, where `source` has one row."""
    for i in range(len(out)):
        for j in range(0, out.shape[1], LANES):
            store(out, i, j, load(out, i, j) + load(source, 0, j))


@_inner
def _sum_rows(out: np.ndarray, source: np.ndarray) -> None:
    for j in range(0, source.shape[1], LANES):
        total = repeated(0)
        for i in range(len(source)):
            total = total + load(source, i, j)
        store(out, 0, j, total)


@_inner
def _project(projected: np.ndarray, x: np.ndarray, weights: np.ndarray, extra: np.ndarray) -> None:
    _product(projected, x, weights, _SET)
    if len(extra):
        _add_to_rows(projected[: len(x), : extra.shape[1]], extra)
        for j in range(projected.shape[1]):
            projected[len(x), j] = extra[1, j] if j < extra.shape[1] else 0


@_inner
def _head(projected: np.ndarray, head: int, size: int, fields: int) -> tuple[np.ndarray, ...]:
    """Its queries, keys, values and results."""
    width = projected.shape[1] // 4
    rest = projected[:, head * (size + -size % LANES) :]
    keys, values = rest[:fields, width:], rest[:fields, 2 * width :]
    return rest[:, :size], keys[:, :size], values[:, :size], rest[:, 3 * width : 3 * width + size]


@_kernel
def _forward(part: int, parts: int, x: np.ndarray, weights: np.ndarray, extra: np.ndarray, out: np.ndarray) -> None:
    batch, fields, heads, size = out.shape
    rows = fields + extra.shape[1] // 2
    projected, shares, turned = _zeros(rows, weights.shape[1]), _zeros(fields, rows), _zeros(size, rows)
    for item in range(batch * part // parts, batch * (part + 1) // parts):
        _project(projected, x[item, ::1], weights[::1], extra[item, ::1])
        for head in range(heads):
            queries, keys, values, results = _head(projected, head, size, fields)
            _weigh(shares, queries, keys, turned)
            _product(results, shares.T[: len(results)], values, _ADD)
            if len(results) > fields:
                _add_to_rows(results[:fields], results[fields:])
            _copy(out[item, :, head], results[:fields])


@_kernel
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
    """d_y is the gradient of y. The projections and shares are made again, which is cheaper than reading them."""
    (batch, fields, heads, size), width, pieces = d_out.shape, extra.shape[2], len(d_weights)
    rows = fields + extra.shape[1] // 2
    projected, shares, turned = _zeros(rows, weights.shape[1]), _zeros(fields, rows), _zeros(size, rows)
    d_projected, d_shares, d_item = _zeros(rows, 4 * width), _zeros(fields, rows), _zeros(fields, x.shape[2])
    for piece in range(pieces * part // parts, pieces * (part + 1) // parts):
        for item in range(batch * piece // pieces, batch * (piece + 1) // pieces):
            _project(projected, x[item, ::1], weights[:, : 3 * width], extra[item, ::1])
            for head in range(heads):
                queries, keys, values, _ = _head(projected, head, size, fields)
                d_queries, d_keys, d_values, d_results = _head(d_projected, head, size, fields)
                _weigh(shares, queries, keys, turned)
                _copy(d_results, d_out[item, :, head])
                if len(queries) > fields:
                    _sum_rows(d_results[fields:], d_results[:fields])
                _product(d_values, shares[:, : len(queries)], d_results, _SET)
                _copy(turned, d_results.T)
                _product(d_shares, values, turned, _SET)
                _through_softmax(d_shares, shares)
                _product(d_keys, d_shares[:, : len(queries)], queries, _SET)
                _product(d_queries, d_shares.T[: len(queries)], keys, _SET)
            if len(projected) > fields:
                _sum_rows(d_extra[item, ::1], d_projected[:fields, :width])
                _copy(d_extra[item, 1::1], d_projected[fields:, :width])
            _product(d_weights[piece, ::1], x[item, ::1].T, d_projected, _ADD)
            _product(d_item, d_projected[:fields], transposed[::1], _SET)
            _copy(d_x[item, ::1], d_item[:, : x.shape[2]])


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weights: Tensor, extra: Tensor, heads: int, size: int) -> Tensor:
        out = x.new_empty(*x.shape[:2], heads * size)
        in_threads(_forward, x, weights, extra, out.unflatten(2, (heads, size)))
        context.save_for_backward(x, weights, extra)
        context.head_shape = heads, size
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, d_out: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        x, weights, extra = given = context.saved_tensors
        d_x, d_extra = x.new_empty(x.shape), x.new_empty(extra.shape)
        d_weights, d_out = x.new_zeros(min(len(x), _PIECES), *weights.shape), d_out.unflatten(2, context.head_shape)
        in_threads(_backward, *given, _pad(weights.T), d_out, d_x, d_weights, d_extra)
        return d_x, d_weights.sum(0), d_extra, None, None


def _pad(x: Tensor) -> Tensor:
    return pad(x, (0, -x.shape[-1] % LANES))


def can_fuse(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_compiling()


def fused_attention(x: Tensor, weights: Tensor, heads: int, extra: Tensor | None) -> Tensor:
    """softmax(Q K') V + R in each head, where `weights` (inputs, 4, width) map x (batch, n, inputs) to Q, K, V and R.

    `extra` (batch, 2, width) is a shift for every query, and one more query whose result is added to every row.
    """
    width = weights.shape[2]
    extra = x.new_empty(len(x), 0, width) if extra is None else extra
    weights, extra = (_pad(each.unflatten(2, (heads, width // heads))).flatten(2) for each in (weights, extra))
    return _Attention.apply(x.contiguous(), weights.flatten(1), extra, heads, width // heads)
