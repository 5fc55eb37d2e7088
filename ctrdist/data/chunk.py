"""Raw rows that remember where they came from, so that an error can name the place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ctrdist.config import Source
from ctrdist.errors import DataError, suggestion

T = TypeVar("T")


class BadValue(Exception):
    """A value that its feature cannot take. `Chunk.parse` adds the file, line and column."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


@dataclass(frozen=True)
class Wanted:
    """The columns to read. Rows are `labelled` if they must have a label, which rows to be scored need not."""

    columns: list[str]
    labelled: bool

    @classmethod
    def of(cls, source: Source, extra: Sequence[str] = (), *, labelled: bool = True) -> "Wanted":
        label = [source.label] if labelled else []
        return cls(list(dict.fromkeys([*label, *source.feature_columns, *extra])), labelled)


@dataclass(frozen=True)
class Chunk:
    """Some rows of one file, with the columns that were asked for under the names they were asked by."""

    columns: dict[str, pa.Array]
    records: np.ndarray
    """Each row's position among the file's rows."""
    place: Callable[[int], str]
    """Describes a record's place, such as "train.csv, line 7". It may read the file again."""
    fraction: float
    """How much of the file has been read."""

    def __len__(self) -> int:
        return len(self.records)

    def where(self, keep: np.ndarray) -> "Chunk":
        if keep.all():
            return self
        columns = {name: column.filter(keep) for name, column in self.columns.items()}
        return replace(self, columns=columns, records=self.records[keep])

    def parse(self, column: str, parser: Callable[[pa.Array], T]) -> T:
        try:
            return parser(self.columns[column])
        except BadValue as error:
            raise DataError(f"{self.place(int(self.records[error.row]))}, column {column}: {error}") from None


def plain_name(name: str) -> str:
    return name.strip().casefold()


def locate_columns(wanted: Sequence[str], present: Sequence[str], place: str) -> dict[str, int]:
    """Finds each wanted column's position: by its exact name, or else ignoring case and outer spaces."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(present):
        exact.setdefault(name, []).append(position)
        loose.setdefault(plain_name(name), []).append(position)
    positions = {}
    for name in wanted:
        matches = exact.get(name) or loose.get(plain_name(name), [])
        if not matches:
            others = [other for other in present if other not in wanted]
            raise DataError(f"{place}: there is no column {name}" + (f"; {suggestion(name, others)}" if others else ""))
        if len(matches) > 1:
            raise DataError(f"{place}: {len(matches)} columns are named {name}; rename all but one")
        positions[name] = matches[0]
    return positions
