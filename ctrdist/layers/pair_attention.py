"""AFM's mean of pairs' element-wise products, weighted by attention.

On CPU no tensor of all pairs is made. Each lane holds a row of the batch, and a few pairs at a time lie side by side.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ctrdist.layers.lanes import LANES, in_whole_lanes, larger, load, repeated, store, unless_zero
from ctrdist.layers.matrices import ADD, SET, inner, kernel, product, transpose, zeros
from ctrdist.layers.operators import can_fuse, like, operator
from ctrdist.layers.pairs import Pairs
from ctrdist.layers.softmax import exp
from ctrdist.layers.threads import PIECES, in_threads

_AT_ONCE = 6


@inner
def _hide(hidden: np.ndarray, products: np.ndarray, x: np.ndarray, pairs: np.ndarray, weights: np.ndarray) -> None:
    """The last row of `products` is all ones, for the bias."""
    dim = len(products) - 1
    for n in range(len(pairs)):
        for k in range(dim):
            store(products, k, n * LANES, load(x, pairs[n, 0] * dim + k, 0) * load(x, pairs[n, 1] * dim + k, 0))
        store(products, dim, n * LANES, repeated(1))
    product(hidden, weights, products[:, : len(pairs) * LANES], SET)


@inner
def _score(hidden: np.ndarray, at: int, reader: np.ndarray) -> Any:
    total = repeated(0)
    for unit in range(len(hidden)):
        total = total + repeated(reader[unit]) * larger(repeated(0), load(hidden, unit, at))
    return total


@kernel
def _forward(
    part: int, parts: int, x: np.ndarray, pairs: np.ndarray, weights: np.ndarray, reader: np.ndarray, out: np.ndarray
) -> None:
    """After the pooled vector, `out` has the top score and the sum of the exponentials below it."""
    units, dim = len(weights), weights.shape[1] - 1
    products, hidden = zeros(dim + 1, _AT_ONCE * LANES), zeros(units, _AT_ONCE * LANES)
    for block in range(len(x) * part // parts, len(x) * (part + 1) // parts):
        top, sums = repeated(-np.inf), zeros(dim + 1, LANES)
        for first in range(0, len(pairs), _AT_ONCE):
            some = pairs[first : first + _AT_ONCE]
            _hide(hidden, products, x[block, ::1], some, weights[::1])
            for at in range(0, len(some) * LANES, LANES):
                score = _score(hidden, at, reader)
                earlier, top = top, larger(top, score)
                kept, share = exp(earlier - top), exp(score - top)
                for k in range(dim + 1):
                    store(sums, k, 0, kept * load(sums, k, 0) + share * load(products, k, at))
        for k in range(dim):
            store(out[block], k, 0, load(sums, k, 0) / load(sums, dim, 0))
        store(out[block], dim, 0, top)
        store(out[block], dim + 1, 0, load(sums, dim, 0))


@kernel
def _backward(
    part: int,
    parts: int,
    x: np.ndarray,
    pairs: np.ndarray,
    weights: np.ndarray,
    reader: np.ndarray,
    out: np.ndarray,
    d_out: np.ndarray,
    d_x: np.ndarray,
    sums: np.ndarray,
) -> None:
    """`sums` is the gradient of the weights, but for each unit's factor in `reader`."""
    units, dim, width, pieces = len(weights), weights.shape[1] - 1, _AT_ONCE * LANES, len(sums)
    products, d_products, turned = zeros(dim + 1, width), zeros(dim, width), zeros(width, dim + 1)
    hidden, back = zeros(units, width), zeros(dim, units)[:, :units]
    for unit in range(units):
        for k in range(dim):
            back[k, unit] = weights[unit, k] * reader[unit]
    for piece in range(pieces * part // parts, pieces * (part + 1) // parts):
        for block in range(len(x) * piece // pieces, len(x) * (piece + 1) // pieces):
            given, result, d_given, d_result = x[block, ::1], out[block], d_x[block], d_out[block]
            top, scale, mean = load(result, dim, 0), repeated(1) / load(result, dim + 1, 0), repeated(0)
            for k in range(dim):
                mean = mean + load(result, k, 0) * load(d_result, k, 0)
            for first in range(0, len(pairs), _AT_ONCE):
                some = pairs[first : first + _AT_ONCE]
                used = len(some) * LANES
                _hide(hidden, products, given, some, weights[::1])
                for at in range(0, used, LANES):
                    share, d_share = exp(_score(hidden, at, reader) - top) * scale, repeated(0)
                    for k in range(dim):
                        d_share = d_share + load(products, k, at) * load(d_result, k, 0)
                        store(d_products, k, at, share * load(d_result, k, 0))
                    for unit in range(units):
                        active = larger(repeated(0), load(hidden, unit, at))
                        store(hidden, unit, at, unless_zero(share * (d_share - mean), active))
                transpose(turned[:used], products)
                product(sums[piece, ::1], hidden[:, :used], turned, ADD)
                product(d_products, back, hidden[:, :used], ADD)
                for n in range(len(some)):
                    for k in range(dim):
                        i, j, gradient = some[n, 0] * dim + k, some[n, 1] * dim + k, load(d_products, k, n * LANES)
                        store(d_given, i, 0, load(d_given, i, 0) + gradient * load(given, j, 0))
                        store(d_given, j, 0, load(d_given, j, 0) + gradient * load(given, i, 0))


def _empty_result(x: Tensor, pairs: Tensor, weights: Tensor, reader: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], weights.shape[1] + 1, LANES)


@operator("pair_attention", _empty_result)
def _pooled(x: Tensor, pairs: Tensor, weights: Tensor, reader: Tensor) -> Tensor:
    out = _empty_result(x, pairs, weights, reader)
    in_threads(_forward, x, pairs, weights, reader, out, work=len(x) * len(pairs) * weights.numel())
    return out


@operator("pair_attention_backward", lambda x, _, weights, *__: like(x, weights))
def _gradients(
    x: Tensor, pairs: Tensor, weights: Tensor, reader: Tensor, out: Tensor, d_out: Tensor
) -> tuple[Tensor, Tensor]:
    units, inputs = weights.shape
    d_x, sums = x.new_zeros(x.shape), x.new_zeros(min(len(x), PIECES), units, in_whole_lanes(inputs))
    in_threads(_backward, x, pairs, weights, reader, out, d_out, d_x, sums, work=len(x) * len(pairs) * weights.numel())
    return d_x, sums[..., :inputs].sum(0)


class _PairAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, pairs: Tensor, weights: Tensor, reader: Tensor) -> Tensor:
        context.save_for_backward(x, pairs, weights, reader, out := _pooled(x, pairs, weights, reader))
        return out

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        _, _, weights, reader, _ = saved = context.saved_tensors
        d_x, sums = _gradients(*saved, gradients[0])
        return d_x, None, sums * reader.unsqueeze(1), (sums * weights).sum(1)


def attend_to_pairs(vectors: Tensor, pairs: Pairs, attention: nn.Linear, score: nn.Linear) -> Tensor:
    """From (batch, fields, dim) to (batch, dim). A pair's score is score(relu(attention(v_i * v_j)))."""
    batch, fields, dim = vectors.shape
    if can_fuse(vectors) and (fields, dim) == (pairs.fields, attention.in_features):  # the kernels check no bounds
        blocks = functional.pad(vectors.float().flatten(1), (0, 0, 0, -batch % LANES)).unflatten(0, (-1, LANES))
        weights = torch.cat([attention.weight, attention.bias.unsqueeze(1)], 1)
        listed = torch.stack([pairs.first, pairs.second], 1)
        pooled = _PairAttention.apply(blocks.mT.contiguous(), listed, weights, score.weight[0])
        return pooled[:, :dim].mT.flatten(0, 1)[:batch]
    first, second = pairs.sides(vectors)
    products = first * second  # (pairs, dim, batch)
    inward, outward = (layer.weight.expand(len(products), -1, -1) for layer in (attention, score))
    hidden = torch.baddbmm(attention.bias.unsqueeze(1), inward, products).relu_()
    return (products * torch.bmm(outward, hidden).softmax(0)).sum(0).T.contiguous()
