"""Named sets of rows on disk, as LMDB environments of column blocks.

A set is a split (train, valid, test), and a list of parts. A part is one LMDB file, written once, whose key is a
block's number and whose value is its columns as safetensors.
Every block of a part but the last has BLOCK_ROWS rows.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import lmdb
import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from ctrdist.data.arrays import pack_arrays
from ctrdist.data.rows import Rows
from ctrdist.errors import DataError

BLOCK_ROWS = 1024
_PAGE_BYTES = 4096

T = TypeVar("T")

# LMDB allows a process one open handle on a file.
_open_handle = threading.Lock()


class Part(BaseModel, frozen=True):
    file: str
    rows: int
    bytes: int


def _key(block: int) -> bytes:
    return block.to_bytes(8, "big")


def read_records(path: Path, numbers: Iterable[int], unpack: Callable[[bytes], T]) -> list[T]:
    """Unpacks each as it is read, so that they are not all held twice. A record that is not there is empty."""
    with (
        _open_handle,
        lmdb.open(str(path), subdir=False, readonly=True, lock=False) as environment,
        environment.begin() as transaction,
    ):
        return [unpack(transaction.get(_key(number)) or b"") for number in numbers]


class RecordWriter:
    """Writes an LMDB file of numbered records, in ascending order."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.unlink(missing_ok=True)  # what an interrupted writer left
        self._environment = lmdb.open(str(path), subdir=False, lock=False, sync=False, mode=0o644)

    def write(self, records: Mapping[int, bytes]) -> None:
        needed = 2 * (self.path.stat().st_size + sum(len(value) + _PAGE_BYTES for value in records.values())) + 2**22
        if needed > self._environment.info()["map_size"]:
            self._environment.set_mapsize(2 * needed)
        try:
            with self._environment.begin(write=True) as transaction:
                for number, value in records.items():
                    transaction.put(_key(number), value, append=True)
        except lmdb.Error as error:
            raise DataError(f"cannot write the cache ({error}); free some space or set data.cache") from None

    def sync(self) -> None:
        self._environment.sync(True)

    def close(self) -> None:
        self._environment.close()


class PartWriter:
    """Cuts a stream of rows into blocks, whatever sizes it arrives in."""

    def __init__(self, path: Path) -> None:
        self._records = RecordWriter(path)
        self._pending: list[Rows] = []
        self._written = self._bytes = 0

    def append(self, rows: Rows) -> None:
        joined = Rows.concat([*self._pending, rows])
        whole = len(joined) - len(joined) % BLOCK_ROWS
        self._write([joined.between(start, start + BLOCK_ROWS) for start in range(0, whole, BLOCK_ROWS)])
        self._pending = [joined.between(whole, len(joined))] if whole < len(joined) else []

    def finish(self) -> Part:
        self._write(self._pending)
        self._records.sync()
        self.close()
        return Part(file=self._records.path.name, rows=self._written, bytes=self._bytes)

    def close(self) -> None:
        self._records.close()

    def _write(self, blocks: list[Rows]) -> None:
        packed = (pack_arrays(block.to_arrays()) for block in blocks)
        self._records.write(dict(enumerate(packed, self._written // BLOCK_ROWS)))
        self._written += sum(map(len, blocks))
        self._bytes += sum(block.nbytes for block in blocks)


class RowSet:
    """The blocks of one set, numbered across its parts."""

    def __init__(self, folder: Path, parts: list[Part]) -> None:
        self._files = [folder / part.file for part in parts]
        sizes = [np.minimum(BLOCK_ROWS, part.rows - np.arange(0, part.rows, BLOCK_ROWS)) for part in parts]
        self.block_sizes = np.concatenate([np.empty(0, np.int64), *sizes])
        self._first_blocks = np.cumsum([0, *map(len, sizes)])
        self._rows = sum(part.rows for part in parts)
        self.bytes_per_row = sum(part.bytes for part in parts) / max(self._rows, 1)

    def __len__(self) -> int:
        return self._rows

    def read_spread(self, most: int) -> Rows:
        """Up to so many blocks, evenly spaced."""
        return self.read(np.unique(np.linspace(0, len(self.block_sizes) - 1, most).astype(int)))

    def read_columns(self, *names: str) -> Rows:
        """Every row, with only these columns."""
        return Rows.concat([self.read(np.array([block])).only(*names) for block in range(len(self.block_sizes))])

    def read(self, blocks: np.ndarray) -> Rows:
        """The rows of the given blocks, in that order."""
        parts = np.searchsorted(self._first_blocks, blocks, side="right") - 1
        pieces: list[Rows] = []
        for part, members in groupby(zip(parts, blocks - self._first_blocks[parts], strict=True), lambda pair: pair[0]):
            path = self._files[part]
            try:
                blocks_read = read_records(path, (int(block) for _, block in members), safetensors.numpy.load)
                pieces.extend(map(Rows.from_arrays, blocks_read))
            except (lmdb.Error, safetensors.SafetensorError) as error:
                raise DataError(f"the cache is damaged ({error}); delete {path.parent} and run again") from None
        return Rows.concat(pieces)
