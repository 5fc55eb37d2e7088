"""One numbering for the rows of all tables, and each row's starting value."""

import numba
import numpy as np
import torch
from torch import Tensor

from ctrdist.hashing import mix, salt
from ctrdist.schema import RowShape, Schema


def padded_width(width: int) -> int:
    """FBGEMM's rows are a multiple of four numbers wide."""
    return -(-width // 4) * 4


class RowLayout:
    """Lays the tables end to end, smallest first. Wherever the line to dense training falls, it then cuts once."""

    def __init__(self, schema: Schema, shape: RowShape) -> None:
        self.shape = shape
        self.tables: dict[str, range] = {}
        self.rows = 0
        for name, size in sorted(schema.tables.items(), key=lambda table: table[1]):
            self.tables[name] = range(self.rows, self.rows + size)
            self.rows += size

    def bytes(self, rows: int) -> int:
        return 4 * self.shape.width * rows

    def dense_rows(self, dense_below: int) -> int:
        """How many rows belong to tables of under `dense_below` bytes."""
        return sum(len(rows) for rows in self.tables.values() if self.bytes(len(rows)) < dense_below)

    def fill_initial(self, target: Tensor, rows: range, seed: int, std: float) -> None:
        """Writes the starting values of `rows`, a function of the seed, the table's name and the row within it."""
        starts = np.array([table.start for table in self.tables.values()])
        salts = np.array([salt("table", seed, name) for name in self.tables])
        at_once = max(2**22 // self.shape.width, 1)
        for first in range(0, len(rows), at_once):
            part = rows[first : first + at_once]
            numbers = np.arange(part.start, part.stop, part.step)
            tables = np.searchsorted(starts, numbers, side="right") - 1
            values = _uniform_rows(numbers - starts[tables], salts[tables], self.shape.width, std * 3**0.5)
            target[first : first + len(part)] = torch.from_numpy(values)


@numba.njit(nogil=True, cache=True)
def _uniform_rows(rows: np.ndarray, salts: np.ndarray, width: int, bound: float) -> np.ndarray:
    values = np.empty((len(rows), width), np.float32)
    for i in range(len(rows)):
        key = mix(np.uint64(rows[i]) ^ salts[i])
        for j in range(width):
            values[i, j] = (np.int64(mix(key + np.uint64(j))) >> 40) * (bound / 2**23)
    return values
