"""Encoded rows in memory: named columns, each an array or a ragged array."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

LABELS, IDS, NUMBERS = "labels", "ids", "numbers"


def ragged_column(field: str) -> str:
    """The column that holds a list field. The prefix keeps users' names apart from ours."""
    return f"list:{field}"


@dataclass(frozen=True)
class Ragged:
    """One list a row, stored end to end."""

    values: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths, dtype=np.int64) - self.lengths

    def pick(self, starts: np.ndarray, lengths: np.ndarray) -> "Ragged":
        """New lists, cut from `values`."""
        shifts = starts - (np.cumsum(lengths, dtype=np.int64) - lengths)
        return Ragged(self.values[np.repeat(shifts, lengths) + np.arange(lengths.sum())], lengths)

    def take(self, rows: np.ndarray, axis: int = 0) -> "Ragged":
        return self.pick(self.starts[rows], self.lengths[rows])


Column = np.ndarray | Ragged


@dataclass(frozen=True)
class Rows:
    """Columns of one length."""

    columns: Mapping[str, Column]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def array(self, name: str) -> np.ndarray:
        column = self.columns[name]
        assert isinstance(column, np.ndarray)
        return column

    def ragged(self, name: str) -> Ragged:
        column = self.columns[name]
        assert isinstance(column, Ragged)
        return column

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows({name: column.take(rows, axis=0) for name, column in self.columns.items()})

    def between(self, start: int, stop: int) -> "Rows":
        return self.take(np.arange(start, min(stop, len(self))))

    @staticmethod
    def concat(pieces: Sequence["Rows"]) -> "Rows":
        if len(pieces) == 1:
            return pieces[0]
        columns: dict[str, Column] = {}
        for name, first in pieces[0].columns.items():
            if isinstance(first, Ragged):
                lists = [piece.ragged(name) for piece in pieces]
                columns[name] = Ragged(
                    np.concatenate([part.values for part in lists]), np.concatenate([part.lengths for part in lists])
                )
            else:
                columns[name] = np.concatenate([piece.array(name) for piece in pieces])
        return Rows(columns)
