"""A convolution along words, ReLU and the mean, on CPU, from each distinct word's share in each place of the window.

Shares are (groups, words, window * LANES): the kernels take one lane of filters at a time, which fits the cache.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ctrdist.layers.lanes import LANES, larger, load, repeated, store, unless_zero
from ctrdist.layers.matrices import copy, kernel, padded, zeros
from ctrdist.layers.threads import in_threads

_WORDS_AT_ONCE = 256  # oneDNN prepares anew for each size of product


@numba.njit(inline="always")
def _rectified(shares: np.ndarray, total: Any, slots: np.ndarray, document: int, start: int, window: int) -> Any:
    for place in range(window):
        total = total + load(shares, slots[document, np.uint64(start + place)], place * LANES)
    return larger(repeated(0), total)


@kernel
def _forward(
    part: int, parts: int, shares: np.ndarray, bias: np.ndarray, slots: np.ndarray, mask: np.ndarray, sums: np.ndarray
) -> None:
    for group in range(len(shares)):
        mine, shift, window = shares[group], load(bias, 0, group * LANES), shares.shape[2] // LANES
        for document in range(part, len(mask), parts):
            total = repeated(0)
            for start in range(mask.shape[1]):
                if mask[document, start]:
                    total = total + _rectified(mine, shift, slots, document, start, window)
            store(sums, document, group * LANES, total)


@kernel
def _backward(
    part: int,
    parts: int,
    shares: np.ndarray,
    bias: np.ndarray,
    slots: np.ndarray,
    mask: np.ndarray,
    d_sums: np.ndarray,
    d_shares: np.ndarray,
    d_bias: np.ndarray,
) -> None:
    for group in range(part, len(shares), parts):
        mine, shift, window = shares[group], load(bias, 0, group * LANES), shares.shape[2] // LANES
        d_mine, total = zeros(len(mine), window * LANES), repeated(0)
        for document in range(len(mask)):
            gradient = load(d_sums, document, group * LANES)
            for start in range(mask.shape[1]):
                if mask[document, start]:
                    gated = unless_zero(gradient, _rectified(mine, shift, slots, document, start, window))
                    total = total + gated
                    for place in range(window):
                        slot = slots[document, np.uint64(start + place)]
                        store(d_mine, slot, place * LANES, load(d_mine, slot, place * LANES) + gated)
        store(d_bias, 0, group * LANES, total)
        copy(d_shares[group, ::1], d_mine)


class _Reading(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, shares: Tensor, bias: Tensor, slots: Tensor, mask: Tensor) -> Tensor:
        context.save_for_backward(shares, bias, slots, mask)
        sums = bias.new_empty(len(slots), bias.shape[1])
        in_threads(_forward, shares, bias, slots, mask, sums, work=slots.numel() * bias.numel())
        return sums

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        shares, bias, slots, _ = saved = context.saved_tensors
        d_shares, d_bias = shares.new_empty(shares.shape), torch.empty_like(bias)
        in_threads(_backward, *saved, gradients[0], d_shares, d_bias, work=slots.numel() * bias.numel())
        return d_shares, d_bias, None, None


def mean_of_rectified(vectors: Tensor, slots: Tensor, mask: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(documents, filters), for the words `vectors[slots]` and a weight (filters, window, word size)."""
    window, blank = weight.shape[1], len(vectors)
    by_group = padded(weight.permute(2, 1, 0)).unflatten(2, (-1, LANES)).permute(2, 0, 1, 3).flatten(2)
    vectors = pad(vectors, (0, 0, 0, _WORDS_AT_ONCE - blank % _WORDS_AT_ONCE))
    shares = torch.bmm(vectors.expand(len(by_group), -1, -1), by_group)
    sums = _Reading.apply(shares, padded(bias).unsqueeze(0), pad(slots, (window // 2,) * 2, value=blank), mask)
    return sums[:, : len(bias)] / mask.sum(1, keepdim=True).clamp_min(1)
