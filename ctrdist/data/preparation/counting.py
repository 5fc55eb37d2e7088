"""Exact counts of 64-bit keys in bounded memory, and what follows from them: vocabularies and quantiles."""

import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ctrdist.data.arrays import Spool

BYTES_PER_ENTRY = 64
"""What a key and its count take while they are being sorted."""

_SIGN = np.uint64(2**63)
_LEAST_WINDOW = 64

Counts = tuple[np.ndarray, np.ndarray]


def _summed(parts: list[Counts]) -> Counts:
    """Each key once, ascending."""
    keys, counts = (np.concatenate([np.empty(0, kind), *(p[i] for p in parts)]) for i, kind in enumerate(("u8", "i8")))
    order = np.argsort(keys)
    keys = keys[order]
    firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
    return keys[firsts], np.add.reduceat(counts[order], firsts)


class KeyCounter:
    """An external merge sort: about `capacity` keys are held, and sorted runs go to disk. Threads may share it."""

    def __init__(self, path: Path, capacity: int) -> None:
        self._capacity, self._lock = capacity, threading.Lock()
        self._keys, self._counts = Spool(path.with_suffix(".keys"), "u8"), Spool(path.with_suffix(".counts"), "i8")
        self._run_edges = [0]
        self._held: list[Counts] = []
        self._held_size = self.total = 0

    def add(self, keys: np.ndarray, counts: np.ndarray) -> None:
        with self._lock:
            self.total += int(counts.sum())
            self._hold((keys, counts))
            if self._held_size <= self._capacity:
                return
            parts = self._release()
        run = _summed(parts)
        with self._lock:
            if len(run[0]) > self._capacity // 2:
                self._spill(run)
            else:
                self._hold(run)

    def add_numbers(self, numbers: np.ndarray) -> None:
        """Counts floats, but for NaN, under keys that sort as they do."""
        bits = (numbers[~np.isnan(numbers)] + 0.0).view(np.uint64)  # adding 0.0 turns -0.0 into it
        self.add(*np.unique(np.where(bits >= _SIGN, ~bits, bits | _SIGN), return_counts=True))

    def ascending(self) -> Iterator[Counts]:
        """Each key once with its total, a stretch at a time. Nothing may be added meanwhile."""
        last = _summed(self._release())
        if len(self._run_edges) == 1:
            self._hold(last)
            yield last
            return
        if len(last[0]):
            self._spill(last)
        keys, counts = self._keys.array(), self._counts.array()
        starts, stops = np.array(self._run_edges[:-1]), np.array(self._run_edges[1:])
        window = max(self._capacity // len(starts), _LEAST_WINDOW)
        while len(starts):
            # Every run gives up its keys as far as the first of them to fill its window.
            limit = keys[(starts + window - 1)[starts + window < stops]].min(initial=np.iinfo(np.uint64).max)
            ends = np.array([a + keys[a:b].searchsorted(limit, "right") for a, b in zip(starts, stops, strict=True)])
            yield _summed([(keys[a:b], counts[a:b]) for a, b in zip(starts, ends, strict=True)])
            starts, stops = ends[ends < stops], stops[ends < stops]

    def frequent(self, min_count: int, max_size: int | None, path: Path) -> np.ndarray:
        """The keys seen `min_count` times, ascending; beyond `max_size`, the commonest, and of a tie the lowest."""
        ties = self.total
        if max_size is not None:
            tallies = Counter[int]()
            for _, counts in self.ascending():
                tallies.update(
                    dict(zip(*(part.tolist() for part in np.unique(counts, return_counts=True)), strict=True))
                )
            for count in sorted((count for count in tallies if count >= min_count), reverse=True):
                if tallies[count] >= max_size:
                    min_count, ties = count, max_size
                    break
                max_size -= tallies[count]
        kept = Spool(path, np.uint64)
        for keys, counts in self.ascending():
            tied = counts == min_count
            kept.append(keys[(counts > min_count) | (tied & (np.cumsum(tied) <= ties))])
            ties -= int(tied.sum())
        return kept.array()

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """For each share, the least of the numbers added that has at least that share of them at or below it."""
        ranks = np.ceil(np.round(shares * self.total, 6)).clip(1, self.total)
        found, seen = np.zeros(len(ranks), np.uint64), 0
        for keys, counts in self.ascending():
            reached = seen + np.cumsum(counts)
            here = (ranks > seen) & (ranks <= seen + counts.sum())
            found[here], seen = keys[np.searchsorted(reached, ranks[here])], seen + int(counts.sum())
        return np.where(found >= _SIGN, found ^ _SIGN, ~found).view(np.float64) if self.total else np.empty(0)

    def discard(self) -> None:
        self._release()
        self._keys.discard()
        self._counts.discard()

    def _hold(self, part: Counts) -> None:
        self._held.append(part)
        self._held_size += len(part[0]) + 16  # a part costs something however short it is

    def _release(self) -> list[Counts]:
        parts, self._held, self._held_size = self._held, [], 0
        return parts

    def _spill(self, run: Counts) -> None:
        self._keys.append(run[0])
        self._counts.append(run[1])
        self._run_edges.append(len(self._keys))


def counter_capacity(sort_bytes: int, counters: int) -> int:
    """Keys for each counter to hold. Past a million, sorting only gets slower."""
    return int(np.clip(sort_bytes // BYTES_PER_ENTRY // max(counters, 1), 256, 2**20))
