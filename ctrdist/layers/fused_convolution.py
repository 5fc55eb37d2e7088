"""A convolution along the fields with its max-pooling and tanh, on CPU, a few columns at a time to stay in the cache.

A matrix has a row for each field and map. Scratch ones have `height - 1` more fields, of zeros, around those.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctrdist.layers.lanes import (
    LANES,
    in_whole_lanes,
    larger,
    load,
    load_first,
    repeated,
    store,
    store_first,
    unless_zero,
)
from ctrdist.layers.matrices import ADD, SET, copy, inner, kernel, product, transpose, zeros
from ctrdist.layers.operators import like, operator
from ctrdist.layers.softmax import exp
from ctrdist.layers.threads import in_threads, pieces_of

_COLUMNS = 4 * LANES


@inner
def _slide(out: np.ndarray, weights: np.ndarray, source: np.ndarray, maps: int) -> None:
    """`source` has so many maps. `weights` has a row for each of `out`'s, and a column for each row of a window."""
    for field in range(len(out) // len(weights)):
        window = source[field * maps : field * maps + weights.shape[1]]
        product(out[field * len(weights) : (field + 1) * len(weights)], weights, window, SET)


@inner
def _convolve(convolved: np.ndarray, held: np.ndarray, x: np.ndarray, weights: np.ndarray, inputs: int) -> None:
    copy(held[weights.shape[1] // inputs // 2 * inputs :], x)
    _slide(convolved, weights, held, inputs)


@inner
def _largest(rivals: np.ndarray, output: int, outputs: int, j: int) -> Any:
    largest, row = load(rivals, output, j), output + outputs
    while row < len(rivals):  # a range with a step would divide
        largest, row = larger(largest, load(rivals, row, j)), row + outputs
    return largest


@inner
def _tanh(x: Any) -> Any:
    power = exp(repeated(0) - larger(repeated(-20), x + x))  # beyond that, the result is -1 anyway
    return (repeated(1) - power) / (repeated(1) + power)


@kernel
def _forward(
    part: int, parts: int, x: np.ndarray, weights: np.ndarray, bias: np.ndarray, inputs: int, pool: int, out: np.ndarray
) -> None:
    outputs, tiles = len(weights), -(-x.shape[1] // _COLUMNS)
    held, convolved = zeros(len(x) + weights.shape[1] - inputs, _COLUMNS), zeros(len(x) // inputs * outputs, _COLUMNS)
    for start in range(tiles * part // parts * _COLUMNS, tiles * (part + 1) // parts * _COLUMNS, _COLUMNS):
        count = min(x.shape[1] - start, _COLUMNS)
        _convolve(convolved, held, x[::1, start : start + count], weights[::1], inputs)
        for window in range(len(out) // outputs):
            rivals = convolved[window * pool * outputs : (window + 1) * pool * outputs]
            for output in range(outputs):
                for j in range(0, count, LANES):
                    value = _tanh(_largest(rivals, output, outputs, j) + repeated(bias[output]))
                    store_first(out, window * outputs + output, start + j, value, count - j)


@inner
def _to_the_largest(d_rivals: np.ndarray, rivals: np.ndarray, output: int, outputs: int, j: int, gradient: Any) -> None:
    """Of equal values, the first takes the gradient."""
    largest, row = _largest(rivals, output, outputs, j), output
    while row < len(rivals):
        passed_on = unless_zero(gradient, largest - load(rivals, row, j))
        store(d_rivals, row, j, gradient - passed_on)
        gradient, row = passed_on, row + outputs


@kernel
def _backward(
    part: int,
    parts: int,
    x: np.ndarray,
    weights: np.ndarray,
    flipped: np.ndarray,
    pool: int,
    out: np.ndarray,
    d_out: np.ndarray,
    d_x: np.ndarray,
    d_weights: np.ndarray,
    d_bias: np.ndarray,
) -> None:
    (outputs, reach), inputs, pieces, tiles = weights.shape, len(flipped), len(d_weights), -(-x.shape[1] // _COLUMNS)
    fields, height = len(x) // inputs, reach // inputs
    held, convolved = zeros(len(x) + reach - inputs, _COLUMNS), zeros(fields * outputs, _COLUMNS)
    turned, d_held = zeros(_COLUMNS, len(held) + LANES), zeros(len(x), _COLUMNS)
    d_padded = zeros((fields + height - 1) * outputs, _COLUMNS)
    d_convolved = d_padded[(height - 1) // 2 * outputs :]
    for piece in range(pieces * part // parts, pieces * (part + 1) // parts):
        for start in range(tiles * piece // pieces * _COLUMNS, tiles * (piece + 1) // pieces * _COLUMNS, _COLUMNS):
            count = min(x.shape[1] - start, _COLUMNS)
            _convolve(convolved, held, x[::1, start : start + count], weights[::1], inputs)
            for window in range(len(out) // outputs):
                top = window * pool * outputs
                rivals, d_rivals = convolved[top : top + pool * outputs], d_convolved[top:]
                for output in range(outputs):
                    row, total = window * outputs + output, load(d_bias, piece, output * LANES)
                    for j in range(0, count, LANES):
                        value = load_first(out, row, start + j, count - j)
                        gradient = load_first(d_out, row, start + j, count - j) * (repeated(1) - value * value)
                        _to_the_largest(d_rivals, rivals, output, outputs, j, gradient)
                        total = total + gradient
                    store(d_bias, piece, output * LANES, total)
            _slide(d_held, flipped[::1], d_padded, outputs)
            copy(d_x[::1, start : start + count], d_held[:, :count])
            transpose(turned, held)
            for field in range(fields):
                d_field = d_convolved[field * outputs : (field + 1) * outputs, :count]
                product(d_weights[piece, ::1], d_field, turned[:, field * inputs : field * inputs + reach], ADD)


def _by_output(kernels: Tensor) -> Tensor:
    return kernels.transpose(0, 1).flatten(1)


def _empty_result(x: Tensor, kernels: Tensor, bias: Tensor, pool: int) -> Tensor:
    _, outputs, inputs = kernels.shape
    return x.new_empty(-(-x.shape[0] // inputs // pool) * outputs, x.shape[1])


@operator("pooled_convolution", _empty_result)
def _pooled(x: Tensor, kernels: Tensor, bias: Tensor, pool: int) -> Tensor:
    out, (height, _, inputs) = _empty_result(x, kernels, bias, pool), kernels.shape
    in_threads(_forward, x, _by_output(kernels), bias, inputs, pool, out, work=out.numel() * pool * height)
    return out


@operator("pooled_convolution_backward", lambda *given: like(*given[:3]))
def _gradients(
    x: Tensor, kernels: Tensor, bias: Tensor, out: Tensor, pool: int, d_out: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    (d_x, d_kernels), (height, outputs, inputs), pieces = like(x, kernels), kernels.shape, pieces_of(x.shape[1])
    sums = kernels.new_zeros(pieces, outputs, in_whole_lanes(height * inputs)), bias.new_zeros(pieces, outputs * LANES)
    weights = _by_output(kernels), _by_output(kernels.flip(0).mT)
    in_threads(_backward, x, *weights, pool, out, d_out, d_x, *sums, work=out.numel() * pool * height)
    d_kernels.copy_(sums[0].sum(0)[:, : height * inputs].unflatten(1, (height, inputs)).transpose(0, 1))
    return d_x, d_kernels, sums[1].view(pieces, outputs, LANES).sum((0, 2))


class _PooledConvolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, kernels: Tensor, bias: Tensor, pool: int) -> Tensor:
        out, context.pool = _pooled(x, kernels, bias, pool), pool
        context.save_for_backward(x, kernels, bias, out)
        return out

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *_gradients(*context.saved_tensors, context.pool, gradients[0]), None


def pooled_convolution(x: Tensor, kernels: Tensor, bias: Tensor, pool: int) -> Tensor:
    """From (fields * inputs, n) to (pooled * outputs, n), by `kernels` of (height, outputs, inputs)."""
    return _PooledConvolution.apply(x.contiguous(), kernels, bias, pool)
