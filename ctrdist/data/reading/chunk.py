"""Raw rows that remember where they came from, so that an error can name the place."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from ctrdist.data.values.base import BadValues, Spelling
from ctrdist.errors import DataError, suggestion

MAX_COLUMNS = 10_000


@dataclass(frozen=True)
class Wanted:
    """The columns to read. The label's name is known even when the rows, being unlabelled, need not have it."""

    label: str | None
    required: Sequence[str]
    optional: Sequence[str] = ()
    numbers: Sequence[str] = ()
    times: Sequence[str] = ()
    """Those whose first rows show how the file spells numbers, and dates."""
    labelled: bool = False
    other_labels: Sequence[str] = ()

    @classmethod
    def with_label(cls, label: str, required: Sequence[str] = (), optional: Sequence[str] = ()) -> "Wanted":
        return cls(label, list(dict.fromkeys([label, *required])), optional, labelled=True)

    @property
    def names(self) -> list[str]:
        return [*filter(None, [self.label]), *self.required, *self.optional, *self.other_labels]


class Skipped(BaseModel, frozen=True):
    """How many bad rows were passed over, and what was wrong with one of the first."""

    rows: int = 0
    example: str | None = None

    def __add__(self, other: "Skipped") -> "Skipped":
        return Skipped(rows=self.rows + other.rows, example=self.example or other.example) if other.rows else self


@dataclass(frozen=True)
class Chunk:
    """Some rows of one file, with the columns that were asked for under the names they were asked by."""

    columns: dict[str, pa.Array]
    positions: np.ndarray
    place: Callable[[int], str]
    """Describes a position, such as "train.csv, line 7"."""
    skips: bool = False
    skipped: Skipped = field(default_factory=Skipped)
    spelling: Spelling = field(default_factory=Spelling)

    def __len__(self) -> int:
        return len(self.positions)

    def place_of(self, row: int) -> str:
        return self.place(int(self.positions[row]))

    def where(self, keep: np.ndarray) -> "Chunk":
        if keep.all():
            return self
        columns = {name: column.filter(keep) for name, column in self.columns.items()}
        return replace(self, columns=columns, positions=self.positions[keep])

    def without_empty_rows(self) -> "Chunk":
        return self.where(np.any([c.is_valid().to_numpy(zero_copy_only=False) for c in self.columns.values()], 0))

    def slices(self, rows: int) -> Iterator["Chunk"]:
        """Even pieces of at most `rows` rows; at least one, which carries the count of skipped rows."""
        if (count := -(-len(self) // rows)) <= 1:
            yield self
            return
        for number in range(count):
            start, stop = len(self) * number // count, len(self) * (number + 1) // count
            columns = {name: column[start:stop] for name, column in self.columns.items()}
            skipped = Skipped() if number else self.skipped
            yield replace(self, columns=columns, positions=self.positions[start:stop], skipped=skipped)

    def without(self, faults: Sequence[tuple[str, BadValues]]) -> "Chunk":
        """Skips the rows with these faults, each in a named column, or else raises the earliest fault."""
        fatal = [fault for fault in faults if not (self.skips and fault[1].skippable)]
        column, first = min(fatal or faults, key=lambda fault: fault[1].rows[0])
        message = f"{self.place_of(first.rows[0])}, column {column}: {first}"
        if fatal:
            raise DataError(message) from None
        keep = np.ones(len(self), bool)
        keep[np.concatenate([error.rows for _, error in faults])] = False
        return replace(self.where(keep), skipped=self.skipped + Skipped(rows=int((~keep).sum()), example=message))


@dataclass(frozen=True)
class Block:
    """A stretch of a file that any thread can parse, after which `fraction` of the file has been read."""

    parse: Callable[[], Chunk]
    fraction: float


class Reader(Protocol):
    """An input whose head has been read."""

    heading: str
    """Where the names were found."""
    doubts_points: bool

    @property
    def names(self) -> Sequence[str]:
        """Empty if the file is."""

    def blocks(self, positions: dict[str, int]) -> Iterator[Block]:
        """Reads the columns at these positions among `names`."""


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def locate_columns(wanted: Wanted, present: Sequence[str], place: str) -> dict[str, int]:
    """Finds each wanted column's position: by its exact name, or else ignoring case and how words are parted."""
    if len(present) > MAX_COLUMNS:
        raise DataError(f"{place}: {len(present):,} columns are over the limit of {MAX_COLUMNS:,}")
    exact: dict[str, list[int]] = {}
    for position, name in enumerate(present):
        exact.setdefault(name, []).append(position)
    loose: dict[str, list[int]] = {}
    names, required = dict.fromkeys([*wanted.required, *wanted.optional]), set(wanted.required)
    if not exact.keys() >= names.keys():
        for position, name in enumerate(present):
            if name not in names:  # a column that is wanted under its own name cannot stand in for another
                loose.setdefault(plain_name(name), []).append(position)
    positions = {}
    for name in names:
        matches = exact.get(name) or loose.get(plain_name(name), [])
        if len(matches) > 1:
            raise DataError(f"{place}: {len(matches)} columns are named {name}; rename all but one")
        if matches:
            positions[name] = matches[0]
        elif name in required:
            others = [other for other in present if other not in names]
            raise DataError(f"{place}: there is no column {name}" + (f"; {suggestion(name, others)}" if others else ""))
    return positions
