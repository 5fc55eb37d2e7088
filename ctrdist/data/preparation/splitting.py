"""Which split each row of the training files goes to. It depends on the rows, their order and the seed alone."""

from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctrdist.config import DataConfig
from ctrdist.data.encoding.keyed import TIME, USER, Keyed
from ctrdist.data.preparation.counting import KeyCounter, counter_capacity
from ctrdist.data.preparation.grouping import by_user, records
from ctrdist.data.preparation.scanning import Pieces
from ctrdist.data.preparation.workshop import Workshop
from ctrdist.data.rows import LABELS
from ctrdist.data.values.base import BadValues, Spelling
from ctrdist.data.values.times import parse_times
from ctrdist.errors import ConfigError
from ctrdist.hashing import salt, uniform

TRAIN, VALID, TEST, SAMPLED_OUT = range(4)


def split_rows(config: DataConfig, pieces: Pieces, path: Path, shop: Workshop) -> np.ndarray:
    """Writes one byte for each row, and returns them memory-mapped."""
    assigned = np.memmap(path, np.uint8, "w+", shape=len(pieces))
    splitter = _Splitter(config, pieces, shop)
    if config.split.user:
        splitter.by_user(assigned)
    elif config.holds_rows_out:
        splitter.by_cuts(assigned)
    if config.keep_negatives < 1:
        splitter.sample_negatives(assigned)
    assigned.flush()
    return np.asarray(assigned)


def cut_times(config: DataConfig) -> np.ndarray:
    """The instants from which rows are validation, and test."""
    split, cuts = config.split, [np.inf]
    for name in ("test_from", "valid_from"):
        text = pa.array([getattr(split, name)], pa.string())
        try:
            try:
                times = parse_times(text, split.time_format, Spelling(day_first=config.day_first), counters=True)
            except BadValues:  # ISO 8601 is welcome whatever the column's format
                times = parse_times(text, None, Spelling(day_first=config.day_first), counters=True)
        except BadValues as error:
            raise ConfigError(f"data.split.{name}: {error}") from None
        if times.instants[0] >= cuts[0]:
            raise ConfigError("data.split.valid_from must be before test_from")
        cuts.insert(0, np.fmin(times.instants[0], cuts[0]))
    return np.array(cuts[:2])


def in_training(assigned: np.ndarray) -> np.ndarray:
    """Marks the training rows, with those that were sampled out, which are still events."""
    return np.isin(assigned, (TRAIN, SAMPLED_OUT))


class _Splitter:
    """Each method puts a row in a cell: one of train, valid and test, or else one of the folds."""

    def __init__(self, config: DataConfig, pieces: Pieces, shop: Workshop) -> None:
        self._config, self._split, self._pieces, self._shop = config, config.split, pieces, shop
        self._valid, self._test = (config.held_out.get(name, 0.0) for name in ("valid", "test"))

    def _draw(self, purpose: str, rows: slice | np.ndarray) -> np.ndarray:
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else np.array(rows).view(np.int64)
        return uniform(numbers, salt(purpose, self._split.seed))

    def _each_piece(self, work: Callable[[slice, Keyed], None]) -> None:
        deque(self._pieces.map(work, self._shop, "Splitting"), maxlen=0)

    def _splits_of(self, cells: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
        if not self._split.folds:
            return cells
        return np.where(
            cells == self._split.fold, TEST, np.where(self._draw("valid", rows) < self._valid, VALID, TRAIN)
        )

    def by_cuts(self, assigned: np.ndarray) -> None:
        """Orders the rows by time or by a random draw, and cuts that order; if stratified, each class's."""
        split = self._split
        folds = split.folds
        shares = np.arange(1, folds) / folds if folds else np.array([1 - self._valid - self._test, 1 - self._test])
        strata = range(2 if split.stratify else 1)

        def order(rows: slice, keyed: Keyed) -> tuple[np.ndarray, np.ndarray]:
            values = keyed.rows.array(TIME) if split.time else self._draw("split", rows)
            return values, self._config.is_positive(keyed.rows.array(LABELS)) * split.stratify

        cuts = [shares]
        if split.valid_from or split.test_from:
            cuts = [np.nextafter(cut_times(self._config), -np.inf)]
        elif split.time or split.stratify:
            capacity = counter_capacity(self._shop.sort_bytes, 1 + self._shop.threads)
            counters = [KeyCounter(self._shop.spool_path(), capacity) for _ in strata]

            def count(rows: slice, keyed: Keyed) -> None:
                values, stratum = order(rows, keyed)
                for number in strata:
                    counters[number].add_numbers(values[stratum == number])

            self._each_piece(count)
            cuts = [counter.quantiles(shares) for counter in counters]

        def assign(rows: slice, keyed: Keyed) -> None:
            values, stratum = order(rows, keyed)
            cells = np.choose(stratum.astype(int), [np.searchsorted(each, values) for each in cuts])
            assigned[rows] = self._splits_of(cells, rows)

        self._each_piece(assign)

    def by_user(self, assigned: np.ndarray) -> None:
        """Orders each user's rows by time or at random, and holds out the last; or deals them round the folds."""

        def describe(rows: slice, keyed: Keyed) -> np.ndarray:
            times = keyed.rows.array(TIME) if self._split.time else np.zeros(len(keyed))
            return records(user=keyed.rows.array(USER), time=times, row=np.arange(rows.start, rows.stop))

        def assign(group: np.ndarray) -> None:
            group = group[np.lexsort([self._draw("split", group["row"]), group["time"], group["user"]])]
            users, starts, sizes = np.unique(group["user"], return_index=True, return_counts=True)
            cells = self._cells_within_users(self._draw("user", users), starts, sizes)
            assigned[group["row"]] = self._splits_of(cells, group["row"])

        batches = self._pieces.map(describe, self._shop, "Splitting")
        deque(by_user(batches, len(self._pieces), assign, self._shop), maxlen=0)

    def _cells_within_users(self, luck: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Each user's `luck` rounds their shares up or down, so that the totals come out right."""
        from_end = np.repeat(starts + sizes - 1, sizes) - np.arange(sizes.sum())
        if folds := self._split.folds:
            return (from_end + np.repeat((luck * folds).astype(int), sizes)) % folds
        test, valid = (amount if amount >= 1 else amount * sizes for amount in (self._test, self._valid))
        # Every user keeps a row to train on.
        held, tested = (np.repeat(np.minimum(np.floor(n + luck), sizes - 1), sizes) for n in (test + valid, test))
        return np.where(from_end < tested, TEST, np.where(from_end < held, VALID, TRAIN))

    def sample_negatives(self, assigned: np.ndarray) -> None:
        def sample(rows: slice, keyed: Keyed) -> None:
            negative = (assigned[rows] == TRAIN) & (keyed.rows.array(LABELS) == 0)
            assigned[rows][negative & (self._draw("negatives", rows) >= self._config.keep_negatives)] = SAMPLED_OUT

        self._each_piece(sample)
