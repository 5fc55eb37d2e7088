"""Hashes that are the same on every machine and in every release. Saved vocabularies depend on them."""

import hashlib

import numba
import numpy as np


@numba.njit(nogil=True, cache=True, inline="always")
def mix(x: np.uint64) -> np.uint64:
    """SplitMix64's output function: a bijection on 64 bits under which near inputs land far apart."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@numba.njit(nogil=True, cache=True)
def mix_each(values: np.ndarray, salt: np.uint64) -> np.ndarray:
    """Maps integers to 64-bit words that look random, one independent stream for each salt."""
    words = np.empty(len(values), np.uint64)
    for i in range(len(values)):
        words[i] = mix(np.uint64(values[i]) ^ salt)
    return words


def salt(*parts: int | str) -> np.uint64:
    """Names a stream of `mix_each`."""
    return np.uint64(int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "little"))


def uniform(values: np.ndarray, stream: np.uint64) -> np.ndarray:
    """A number in [0, 1) for each integer."""
    return (mix_each(values, stream) >> np.uint64(11)) * 2.0**-53


@numba.njit(nogil=True, cache=True)
def distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct integers in order of first appearance, and each input's position among them."""
    bits = 1
    while 2**bits < 1.5 * len(values):
        bits += 1
    seen = np.full(2**bits, -1, np.int32)
    found, slots = np.empty_like(values), np.empty(len(values), np.int64)
    count = 0
    for i in range(len(values)):
        cell = np.int64((np.uint64(values[i]) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits))
        while seen[cell] >= 0 and found[seen[cell]] != values[i]:
            cell = (cell + 1) & (len(seen) - 1)
        if seen[cell] < 0:
            seen[cell], found[count] = count, values[i]
            count += 1
        slots[i] = seen[cell]
    return found[:count].copy(), slots
