"""Parsed rows, before anything is fitted: ids are 64-bit keys, and numbers are as written."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ctrdist.data.arrays import map_arrays, save_arrays, under
from ctrdist.data.rows import Column, Ragged, Rows, flat, shaped_like
from ctrdist.hashing import distinct

# Prefixes of a feature's columns, besides those of encoded rows. USER and TIME alone are the split's.
KEYS, NUMBER, USER, TIME = "keys:", "number:", "user:", "time:"
_DISTINCT = "distinct/"


@dataclass(frozen=True)
class Keyed:
    """Columns of KEYS hold positions among their distinct keys, so each key is stored, counted and found once."""

    rows: Rows
    distinct: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, parsed: Mapping[str, Column]) -> "Keyed":
        columns, found = dict(parsed), {}
        for name, column in parsed.items():
            if name.startswith(KEYS):
                found[name], slots = distinct(flat(column))
                columns[name] = shaped_like(column, slots.astype(_smallest_type(len(found[name]))))
        return cls(Rows(columns), found)

    def __len__(self) -> int:
        return len(self.rows)

    def between(self, start: int, stop: int) -> "Keyed":
        return Keyed(self.rows.between(start, stop), self.distinct)

    def counts(self, feature: str, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The feature's keys in the rows that the mask marks, and how often each occurs there."""
        slots, keys = self.rows.column(KEYS + feature), self.distinct[KEYS + feature]
        if not counted.all():
            slots = flat(slots)[np.repeat(counted, slots.lengths) if isinstance(slots, Ragged) else counted]
        counts = np.bincount(flat(slots), minlength=len(keys))
        return keys[counts > 0], counts[counts > 0]

    def save(self, path: Path) -> None:
        save_arrays(path, self.rows.to_arrays() | {_DISTINCT + name: keys for name, keys in self.distinct.items()})

    @classmethod
    def load(cls, path: Path) -> "Keyed":
        arrays = map_arrays(path)
        return cls(Rows.from_arrays(arrays), under(arrays, _DISTINCT))


def _smallest_type(count: int) -> type:
    return np.uint8 if count <= 2**8 else np.uint16 if count <= 2**16 else np.int32
