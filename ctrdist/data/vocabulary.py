"""Counting keys, and numbering the frequent ones."""

from functools import cached_property

import numba
import numpy as np

UNKNOWN = 0


class KeyCounter:
    """Counts keys in sorted runs, merged whenever the new keys outnumber those already counted."""

    def __init__(self) -> None:
        self._keys, self._counts = np.empty(0, np.uint64), np.empty(0, np.int64)
        self._pending: list[np.ndarray] = []
        self._pending_size = 0

    def add(self, keys: np.ndarray) -> None:
        self._pending.append(keys)
        self._pending_size += len(keys)
        if self._pending_size > max(len(self._keys), 2**17):
            self._merge()

    def frequent(self, min_count: int) -> np.ndarray:
        """The keys seen at least `min_count` times, in ascending order."""
        self._merge()
        return self._keys[self._counts >= min_count]

    def _merge(self) -> None:
        if self._pending:
            self._keys, self._counts = _merge_run(self._keys, self._counts, np.sort(np.concatenate(self._pending)))
            self._pending, self._pending_size = [], 0


@numba.njit(nogil=True, cache=True)
def _merge_run(keys: np.ndarray, counts: np.ndarray, run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    merged, totals = np.empty(len(keys) + len(run), np.uint64), np.empty(len(keys) + len(run), np.int64)
    old = new = size = 0
    while old < len(keys) or new < len(run):
        if new == len(run) or (old < len(keys) and keys[old] <= run[new]):
            key, count = keys[old], counts[old]
            old += 1
        else:
            key, count = run[new], 0
        while new < len(run) and run[new] == key:
            count += 1
            new += 1
        merged[size], totals[size] = key, count
        size += 1
    return merged[:size].copy(), totals[:size].copy()


@numba.njit(nogil=True, cache=True)
def _find(wanted: np.ndarray, keys: np.ndarray, directory: np.ndarray, shift: np.uint64) -> np.ndarray:
    codes = np.full(len(wanted), UNKNOWN, np.int32)
    for row in range(len(wanted)):
        prefix = np.int64(wanted[row] >> shift)
        for position in range(directory[prefix], directory[prefix + 1]):
            if keys[position] == wanted[row]:
                codes[row] = position + 1
                break
    return codes


class Vocabulary:
    """Sorted keys. A key's code is its position plus one, so codes depend on which ids there are and nothing else."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys = keys
        self._bits = max(len(keys).bit_length(), 1)

    def __len__(self) -> int:
        return len(self.keys) + 1

    @cached_property
    def _directory(self) -> np.ndarray:
        """Where the keys with each prefix start. Keys are hashes, so a prefix has about one."""
        prefixes = (self.keys >> np.uint64(64 - self._bits)).view(np.int64)
        return np.cumsum(np.bincount(prefixes + 1, minlength=2**self._bits + 1), dtype=np.int32)

    def codes(self, keys: np.ndarray) -> np.ndarray:
        return _find(keys, self.keys, self._directory, np.uint64(64 - self._bits))
