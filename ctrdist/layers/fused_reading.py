"""A convolution along words, ReLU and the mean, on CPU, from each distinct word's share in each place of the window.

Shares are (groups, words, window * LANES): the kernels take one lane of filters at a time, which fits the cache.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ctrdist.layers.lanes import LANES, larger, load, nonzero_bits, repeated, store, where_bits
from ctrdist.layers.matrices import copy, kernel, padded, zeros
from ctrdist.layers.threads import in_threads

_WORDS_AT_ONCE = 256  # oneDNN prepares anew for each size of product


@kernel
def _forward(
    part: int,
    parts: int,
    shares: np.ndarray,
    bias: np.ndarray,
    slots: np.ndarray,
    mask: np.ndarray,
    sums: np.ndarray,
    passed: np.ndarray,
) -> None:
    """`passed` has a bit for each filter that the ReLU let through, so that the way back need not read the shares."""
    for group in range(len(shares)):
        mine, shift, window = shares[group], load(bias, 0, group * LANES), shares.shape[2] // LANES
        for document in range(len(mask) * part // parts, len(mask) * (part + 1) // parts):
            total = repeated(0)
            for start in range(mask.shape[1]):
                value = repeated(0)
                if mask[document, start]:
                    for place in range(window):
                        value = value + load(mine, slots[document, np.uint64(start + place)], place * LANES)
                    value = larger(repeated(0), value + shift)
                total, passed[group, document, start] = total + value, nonzero_bits(value)
            store(sums, document, group * LANES, total)


@kernel
def _backward(
    part: int,
    parts: int,
    slots: np.ndarray,
    passed: np.ndarray,
    d_sums: np.ndarray,
    d_shares: np.ndarray,
    d_bias: np.ndarray,
) -> None:
    for group in range(part, len(d_shares), parts):
        d_mine, total = zeros(d_shares.shape[1], d_shares.shape[2]), repeated(0)
        for document in range(len(slots)):
            gradient = load(d_sums, document, group * LANES)
            for start in range(passed.shape[2]):
                if passed[group, document, start]:
                    gated = where_bits(gradient, passed[group, document, start])
                    total = total + gated
                    for place in range(d_shares.shape[2] // LANES):
                        slot = slots[document, np.uint64(start + place)]
                        store(d_mine, slot, place * LANES, load(d_mine, slot, place * LANES) + gated)
        store(d_bias, 0, group * LANES, total)
        copy(d_shares[group, ::1], d_mine)


class _Reading(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, shares: Tensor, bias: Tensor, slots: Tensor, mask: Tensor) -> Tensor:
        sums, passed = (
            bias.new_empty(len(slots), bias.shape[1]),
            mask.new_empty(len(shares), *mask.shape, dtype=torch.int16),
        )
        in_threads(_forward, shares, bias, slots, mask, sums, passed, work=slots.numel() * bias.numel())
        context.save_for_backward(slots, passed)
        context.shares = shares.shape, shares.dtype
        return sums

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (slots, passed), (d_sums,), (shape, dtype) = context.saved_tensors, gradients, context.shares
        d_shares, d_bias = d_sums.new_empty(shape, dtype=dtype), d_sums.new_empty(1, d_sums.shape[1])
        in_threads(_backward, slots, passed, d_sums, d_shares, d_bias, work=slots.numel() * d_bias.numel())
        return d_shares, d_bias, None, None


def mean_of_rectified(vectors: Tensor, slots: Tensor, mask: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(documents, filters), for the words `vectors[slots]` and a weight (filters, window, word size)."""
    window, blank = weight.shape[1], len(vectors)
    by_group = padded(weight.permute(2, 1, 0)).unflatten(2, (-1, LANES)).permute(2, 0, 1, 3).flatten(2)
    vectors = pad(vectors, (0, 0, 0, _WORDS_AT_ONCE - blank % _WORDS_AT_ONCE))
    shares = torch.bmm(vectors.expand(len(by_group), -1, -1), by_group)
    sums = _Reading.apply(shares, padded(bias).unsqueeze(0), pad(slots, (window // 2,) * 2, value=blank), mask)
    return sums[:, : len(bias)] / mask.sum(1, keepdim=True).clamp_min(1)
