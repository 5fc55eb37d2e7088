"""Softmax for Numba kernels to build on. It runs down a matrix's columns, so that it needs no sum across lanes."""

from typing import Any

import numpy as np

from ctrdist.layers.lanes import LANES, larger, load, repeated, shifted_into_exponent, store
from ctrdist.layers.matrices import inner

_ROUNDER = 1.5 * 2**23 + 127  # adding it rounds a float32, and leaves a biased exponent in the lowest bits


@inner
def exp(x: Any) -> Any:
    """For x below 88, as 2^whole * 2^fraction. The floor keeps later products clear of denormal numbers."""
    power = larger(repeated(-64), x * repeated(1.4426950408889634))
    rounded = power + repeated(_ROUNDER)
    fraction = power - (rounded - repeated(_ROUNDER))
    value = repeated(1.535336188319500e-4) * fraction + repeated(1.339887440266574e-3)  # the polynomial of Cephes
    value = (value * fraction + repeated(9.618437357674640e-3)) * fraction + repeated(5.550332471162809e-2)
    value = (value * fraction + repeated(2.402264791363012e-1)) * fraction + repeated(6.931472028550421e-1)
    return shifted_into_exponent(value * fraction + repeated(1), rounded)


@inner
def softmax(shares: np.ndarray) -> None:
    for j in range(0, shares.shape[1], LANES):
        top, total = load(shares, 0, j), repeated(0)
        for i in range(len(shares)):
            top = larger(top, load(shares, i, j))
        for i in range(len(shares)):
            share = exp(load(shares, i, j) - top)
            store(shares, i, j, share)
            total = total + share
        scale = repeated(1) / total
        for i in range(len(shares)):
            store(shares, i, j, load(shares, i, j) * scale)


@inner
def through_softmax(gradient: np.ndarray, shares: np.ndarray) -> None:
    for j in range(0, shares.shape[1], LANES):
        mean = repeated(0)
        for i in range(len(shares)):
            mean = mean + load(shares, i, j) * load(gradient, i, j)
        for i in range(len(shares)):
            store(gradient, i, j, load(shares, i, j) * (load(gradient, i, j) - mean))
