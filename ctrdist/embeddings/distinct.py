"""The distinct table rows that a batch reads, and each code's slot: its row's place among them."""

import numba
import numpy as np
import torch
from torch import Tensor

_SQUARE = 8


@numba.njit(nogil=True, cache=True)
def transposed(matrix: np.ndarray) -> np.ndarray:
    """In squares that fit the cache, which NumPy's copy does not do."""
    rows, columns = matrix.shape
    turned = np.empty((columns, rows), matrix.dtype)
    for top in range(0, rows, _SQUARE):
        for left in range(0, columns, _SQUARE):
            for j in range(left, min(left + _SQUARE, columns)):
                for i in range(top, min(top + _SQUARE, rows)):
                    turned[np.uint64(j), np.uint64(i)] = matrix[np.uint64(i), np.uint64(j)]
    return turned


@numba.njit(nogil=True, cache=True)
def distinct_on_host(codes: np.ndarray, runs: np.ndarray, dense_rows: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows, table by table; the slots; and how many rows are dense, or -1 if a code is outside its table.

    Each field has a run: where its codes begin and end, its table's first row, and that table's size. Runs are in the
    order of their tables. Taken one at a time, each table's record of what was seen fits the cache.
    """
    found, slots = np.empty(len(codes) + 1, np.int64), np.empty(len(codes), np.int32)
    count = dense = begun = 0
    while begun < len(runs):
        first_row, rows, ended, uses = runs[begun, 2], runs[begun, 3], begun, 0
        while ended < len(runs) and runs[ended, 2] == first_row:
            uses += runs[ended, 1] - runs[ended, 0]
            ended += 1
        bits = 1
        while 1 << bits < min(rows, 4 * uses):
            bits += 1
        seen, hashed = np.full(1 << bits, -1, np.int32), rows > 1 << bits
        for run in range(begun, ended):
            for place in range(runs[run, 0], runs[run, 1]):
                cell = code = np.uint64(np.uint32(codes[np.uint64(place)]))  # a negative one becomes too large
                if code >= np.uint64(rows):
                    return found, slots, -1
                row = first_row + np.int64(code)
                if hashed:
                    cell = (code * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits)
                    found[np.uint64(count)] = row  # where an empty cell points, which ends the search with no branch
                    while found[np.uint64(min(np.uint32(seen[cell]), np.uint32(count)))] != row:
                        cell = (cell + np.uint64(1)) & np.uint64(len(seen) - 1)
                slot = np.int32(min(np.uint32(seen[cell]), np.uint32(count)))
                found[np.uint64(count)], seen[cell], slots[np.uint64(place)] = row, slot, slot
                count += slot == count
        begun, dense = ended, count if first_row < dense_rows else dense
    return found[:count], slots, dense


def distinct_on_device(rows: Tensor, dense_uses: int, dense_rows: int, all_rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """The dense rows, the sparse rows counted from the first of those, and the slots.

    No size depends on the values, so the host never waits. Each list is filled up with rows that no slot points to.
    """
    ordered, places = rows.sort()
    lists, slots, taken = [], [], 0
    for part, count in ((ordered[:dense_uses], dense_rows), (ordered[dense_uses:] - dense_rows, all_rows - dense_rows)):
        numbers = (part != torch.cat([part[:1], part[:-1]])).cumsum(0)
        lists.append(torch.arange(min(len(part), count), device=rows.device).scatter_(0, numbers, part.long()))
        slots.append(numbers + taken)
        taken += len(lists[-1])
    return lists[0], lists[1], torch.empty_like(rows, dtype=torch.int32).scatter_(0, places, torch.cat(slots).int())
