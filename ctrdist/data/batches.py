"""The order in which an epoch visits rows, and each worker's slice of each batch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ctrdist.data.rows import Rows
from ctrdist.data.store import BLOCK_ROWS, RowSet
from ctrdist.data.threads import in_parallel
from ctrdist.hashing import mix_each, salt

_WINDOW_BYTES = 256 * 2**20
_FEWEST_BLOCKS, _MOST_BLOCKS = 16, 1024


def share(total: int, rank: int, workers: int) -> range:
    """A worker's consecutive share of `total` things."""
    return range(total * rank // workers, total * (rank + 1) // workers)


def _window_blocks(bytes_per_row: float) -> int:
    return int(np.clip(_WINDOW_BYTES / BLOCK_ROWS / bytes_per_row, _FEWEST_BLOCKS, _MOST_BLOCKS))


def shuffling_bytes(rows: int, bytes_per_row: float, threads: int) -> int:
    """At most. A window is held twice while it is read, and each thread adds one being read and one ready."""
    return int(min(2 * rows, (2 + 3 * threads) * _window_blocks(bytes_per_row) * BLOCK_ROWS) * bytes_per_row)


def _permutation(size: int, *seed: int | str) -> np.ndarray:
    # From our own hash, since NumPy does not promise its streams across releases.
    return np.argsort(mix_each(np.arange(size), salt(*seed)))


@dataclass(frozen=True)
class Batch:
    """One worker's slice of a global batch of `size` rows.

    A worker whose `span` is empty must still take part in the step, so it holds one filler row that counts for nothing.
    """

    rows: Rows
    span: range
    size: int


class Shuffler:
    """Shuffles a row set in bounded memory: blocks are dealt into windows, and each window's rows permuted.

    Each run of as many blocks as there are windows gives one to each, so every window spans a sorted file evenly.
    Batch t of an epoch is a function of seed, epoch and t alone.
    """

    def __init__(
        self, rows: RowSet, batch_size: int, seed: int, window_blocks: int | None = None, threads: int = 0
    ) -> None:
        """So many `threads` read the next windows, and as many more copy out the next batches."""
        window_blocks = window_blocks or _window_blocks(rows.bytes_per_row)
        self._set, self._batch_size, self._seed, self._threads = rows, batch_size, seed, threads
        self._window_count = -(-len(rows.block_sizes) // window_blocks)
        self._only_window: Rows | None = None
        self.steps_per_epoch = -(-len(rows) // batch_size)

    def epoch(self, epoch: int, rank: int = 0, workers: int = 1, first_step: int = 0) -> Iterator[Batch]:
        def slices() -> Iterator[tuple[int, range, int]]:
            for start in range(first_step * self._batch_size, len(self._set), self._batch_size):
                size = min(self._batch_size, len(self._set) - start)
                yield start, share(size, rank, workers), size

        runs = ((start + span.start, start + span.start + max(len(span), 1)) for start, span, _ in slices())
        cuts = self._cuts(epoch, first_step * self._batch_size, runs)
        pieces = in_parallel(lambda cut: Rows.take(*cut), cuts, self._threads)
        for _, span, size in slices():
            held = [next(pieces)]
            while sum(map(len, held)) < len(span):
                held.append(next(pieces))
            yield Batch(Rows.concat(held), span, size)

    def _cuts(self, epoch: int, start: int, runs: Iterable[tuple[int, int]]) -> Iterator[tuple[Rows, np.ndarray]]:
        """For each run of the epoch's places from `start` on, each window that it lies in, and its rows there."""
        count, hands = len(self._set.block_sizes), self._window_count
        draws = mix_each(np.arange(-(-count // hands) * hands), salt("blocks", self._seed, epoch)).reshape(-1, hands)
        dealt = np.argsort(draws, axis=1) + hands * np.arange(len(draws))[:, None]
        windows = [blocks[blocks < count] for blocks in dealt.T]
        edges = np.cumsum([0, *(self._set.block_sizes[blocks].sum() for blocks in windows)])

        def opened(window: int) -> tuple[int, int, Rows, np.ndarray]:
            first, last = edges[window], edges[window + 1]
            rows = self._only_window or self._set.read(windows[window])
            self._only_window = rows if hands == 1 else None
            return first, last, rows, _permutation(last - first, "rows", self._seed, epoch, window)

        upcoming = in_parallel(opened, range(np.searchsorted(edges, start, side="right") - 1, hands), self._threads)
        first, last, rows, order = next(upcoming)
        for place, stop in runs:
            while place < stop:
                while place >= last:
                    del rows, order  # frees the old window first
                    first, last, rows, order = next(upcoming)
                yield rows, order[place - first : stop - first]
                place = min(stop, last)


def in_order(rows: RowSet, blocks_per_batch: int, rank: int = 0, workers: int = 1) -> Iterator[Batch]:
    """Every row once, unshuffled, in the same number of batches for each worker."""
    count = len(rows.block_sizes)
    for first in range(0, count, blocks_per_batch * workers):
        sizes = rows.block_sizes[first : first + blocks_per_batch * workers]
        mine = share(len(sizes), rank, workers)
        start = int(sizes[: mine.start].sum())
        held = rows.read(first + np.array(mine)) if mine else rows.read(np.array([first])).between(0, 1)
        yield Batch(held, range(start, start + (len(held) if mine else 0)), int(sizes.sum()))
