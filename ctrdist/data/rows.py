"""Rows in memory: named columns, each an array or a ragged array."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# The columns of encoded rows. Those of one feature or join have its name after a prefix, which keeps it from ours.
LABELS, WEIGHTS, IDS, NUMBERS = "labels", "weights", "ids", "numbers"
OTHER_LABEL = "label:"
LIST, SCALES, VECTOR, JOINED = "list:", "scales:", "vector:", "joined:"
# If the data names its users and items: the two ids' keys, and the time, which is infinite if there is none.
KEY, MOMENT = {"user": "user", "item": "item"}, "moment"
NAME, TITLE = "name:", "title"
DOCUMENT = "document:"


@dataclass(frozen=True)
class Ragged:
    """One list a row, stored end to end."""

    values: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.lengths.nbytes

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths, dtype=np.int64) - self.lengths

    def pick(self, starts: np.ndarray, lengths: np.ndarray) -> "Ragged":
        """New lists, cut from `values`."""
        return Ragged(self.values[spans(starts, lengths)], lengths)

    @property
    def owners(self) -> np.ndarray:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def sums(self) -> np.ndarray:
        """Of each list of whole numbers."""
        return np.diff(np.concatenate([[0], np.cumsum(self.values)])[np.cumsum(self.lengths)], prepend=0).astype(
            np.int32
        )

    def where(self, keep: np.ndarray) -> "Ragged":
        """The same lists, with only the values that the mask marks."""
        return Ragged(self.values[keep], Ragged(keep, self.lengths).sums())

    def first(self, most: int) -> "Ragged":
        return self.pick(self.starts, np.minimum(self.lengths, most))

    def last(self, most: int) -> "Ragged":
        kept = np.minimum(self.lengths, most)
        return self.pick(self.starts + self.lengths - kept, kept)

    def take(self, rows: np.ndarray, axis: int = 0) -> "Ragged":
        return self.pick(self.starts[rows], self.lengths[rows])

    def __getitem__(self, rows: slice) -> "Ragged":
        lengths = self.lengths[rows]
        first = self.starts[rows.start] if len(lengths) else 0
        return Ragged(self.values[first : first + lengths.sum()], lengths)


@dataclass(frozen=True)
class Shared:
    """A column whose row i is row `index[i]` of `base`, so that work on `base` is done once. It is never stored."""

    base: np.ndarray | Ragged
    index: np.ndarray

    def __len__(self) -> int:
        return len(self.index)

    @property
    def nbytes(self) -> int:
        return self.base.nbytes + self.index.nbytes

    def take(self, rows: np.ndarray, axis: int = 0) -> "Shared":
        return Shared(self.base, self.index[rows])

    def __getitem__(self, rows: slice) -> "Shared":
        return Shared(self.base, self.index[rows])


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The runs of `lengths` consecutive numbers from each of `starts`, end to end."""
    return np.repeat(starts - (np.cumsum(lengths, dtype=np.int64) - lengths), lengths) + np.arange(lengths.sum())


Column = np.ndarray | Ragged


def flat(column: Column) -> np.ndarray:
    return column.values if isinstance(column, Ragged) else column


def shaped_like(column: Column, values: np.ndarray) -> Column:
    return Ragged(values, column.lengths) if isinstance(column, Ragged) else values


@dataclass(frozen=True)
class Rows:
    """Columns of one length."""

    columns: Mapping[str, Column | Shared]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    def array(self, name: str) -> np.ndarray:
        column = self.columns[name]
        assert isinstance(column, np.ndarray)
        return column

    def ragged(self, name: str) -> Ragged:
        column = self.columns[name]
        assert isinstance(column, Ragged)
        return column

    def column(self, name: str) -> Column:
        column = self.columns[name]
        assert not isinstance(column, Shared)
        return column

    @property
    def truth(self) -> "Rows":
        """The columns that metrics need."""
        return self.only(LABELS, WEIGHTS, *KEY.values(), *(n for n in self.columns if n.startswith(OTHER_LABEL)))

    def labels(self, names: Sequence[str]) -> np.ndarray:
        """(rows,) or, given the names of several labels, (rows, labels)."""
        others = [self.array(OTHER_LABEL + name) for name in names[1:]]
        return np.column_stack([self.array(LABELS), *others]) if others else self.array(LABELS)

    def unshared(self, *names: str) -> tuple["Rows", np.ndarray | None]:
        """These columns, which belong together, as their bases; and the index into those, if they are shared."""
        columns = self.only(*names).columns
        indexes = [column.index for column in columns.values() if isinstance(column, Shared)]
        bases = {name: column.base if isinstance(column, Shared) else column for name, column in columns.items()}
        return Rows(bases), indexes[0] if indexes else None

    def updated(self, columns: Mapping[str, Column | Shared]) -> "Rows":
        return Rows({**self.columns, **columns})

    def only(self, *names: str) -> "Rows":
        """Those of the named columns that there are."""
        return Rows({name: self.columns[name] for name in names if name in self.columns})

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows({name: column.take(rows, axis=0) for name, column in self.columns.items()})

    def where(self, keep: np.ndarray) -> "Rows":
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def between(self, start: int, stop: int) -> "Rows":
        """A view, not a copy."""
        return Rows({name: column[start:stop] for name, column in self.columns.items()})

    @staticmethod
    def concat(pieces: Sequence["Rows"]) -> "Rows":
        if len(pieces) == 1:
            return pieces[0]
        arrays = [piece.to_arrays() for piece in pieces]
        return Rows.from_arrays({name: np.concatenate([each[name] for each in arrays]) for name in arrays[0]})

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {}
        for name in self.columns:
            if isinstance(column := self.column(name), Ragged):
                arrays[f"values/{name}"], arrays[f"lengths/{name}"] = column.values, column.lengths
            else:
                arrays[f"array/{name}"] = column
        return arrays

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "Rows":
        """Takes what `to_arrays` gave, and passes over any other arrays."""
        columns: dict[str, Column] = {}
        for key, array in arrays.items():
            role, _, name = key.partition("/")
            if role == "array":
                columns[name] = array
            elif role == "values":
                columns[name] = Ragged(array, arrays[f"lengths/{name}"])
        return Rows(columns)
