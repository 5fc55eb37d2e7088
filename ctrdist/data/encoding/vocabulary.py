"""Numbering keys."""

from functools import cached_property

import numba
import numpy as np

UNKNOWN = 0
_MOST_PREFIX_BITS = 16


@numba.njit(nogil=True, cache=True)
def _find(wanted: np.ndarray, keys: np.ndarray, directory: np.ndarray, bits: np.uint64) -> np.ndarray:
    """Keys are hashes, so they lie evenly, and a key's bits give its position to within a few places."""
    codes = np.full(len(wanted), UNKNOWN, np.int32)
    for row in range(len(wanted)):
        key = wanted[row]
        prefix = np.int64(key >> (np.uint64(64) - bits))
        low, high = directory[prefix], directory[prefix + 1]
        if low == high:
            continue
        position = low + (np.int64((key << bits) >> np.uint64(32)) * (high - low) >> 32)
        while position > low and keys[position] > key:
            position -= 1
        while position < high - 1 and keys[position] < key:
            position += 1
        if keys[position] == key:
            codes[row] = position + 1
    return codes


class Vocabulary:
    """Sorted keys, which may be memory-mapped.

    A key's code is its position plus one, so codes depend on which ids there are and on nothing else.
    """

    def __init__(self, keys: np.ndarray) -> None:
        self.keys = keys
        self._bits = np.uint64(np.clip(len(keys).bit_length() + 1, 1, _MOST_PREFIX_BITS))

    def __len__(self) -> int:
        return len(self.keys) + 1

    @cached_property
    def _directory(self) -> np.ndarray:
        """Where the keys with each prefix start."""
        firsts = np.arange(2**self._bits, dtype=np.uint64) << (np.uint64(64) - self._bits)
        return np.append(np.searchsorted(self.keys, firsts), len(self.keys))

    def codes(self, keys: np.ndarray) -> np.ndarray:
        wanted = keys.view()
        wanted.flags.writeable = False  # so that Numba compiles the kernel once
        return _find(wanted, self.keys, self._directory, self._bits)
