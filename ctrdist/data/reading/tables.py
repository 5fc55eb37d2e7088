"""Inputs that are already in columns: Parquet files, and tables passed from Python."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ctrdist.config import Frame
from ctrdist.data.reading.chunk import Block, Chunk
from ctrdist.data.reading.files import File
from ctrdist.data.reading.lines import BLOCK_BYTES
from ctrdist.errors import DataError

BATCH_ROWS = 32_768
_FRAME = "the table"


def flattened(table: pa.Table) -> pa.Table:
    """Makes each member of a struct a column, named as in user.id."""
    return flattened(table.flatten()) if any(map(pa.types.is_struct, table.schema.types)) else table


def whole_columns(table: pa.Table, names: Mapping[str, str]) -> dict[str, pa.Array]:
    """Columns as single arrays, under the keys of `names`."""
    columns = {name: table[stored] for name, stored in names.items()}
    return {name: c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for name, c in columns.items()}


def to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    """Converts Python's or pandas's values, keeping ids exact."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow"):
        return values.to_arrow()
    if isinstance(values, np.ndarray) and values.ndim == 2:
        values = list(values)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        # Values of mixed types, or beyond int64: as text they mean the same.
        if not any(isinstance(value, _LISTS) for value in values):
            return pa.array(list(map(_as_word, values)), pa.string())
        lists = [value if isinstance(value, _LISTS) else [value] for value in values]
        return pa.array([[*filter(None, map(_as_word, entries))] for entries in lists], pa.list_(pa.string()))


_LISTS = (list, tuple, np.ndarray)


def _as_word(value: Any) -> str | None:
    missing = value is None or (isinstance(value, float) and np.isnan(value)) or str(value) in ("<NA>", "NaT")
    return None if missing else str(value)


def _blocks(tables: Iterable[pa.Table], names: dict[str, str], origin: str, total: int, skips: bool) -> Iterator[Block]:
    start = 0
    for table in filter(len, tables):
        stop = start + len(table)
        chunk = Chunk(
            whole_columns(table, names), np.arange(start, stop), lambda row: f"{origin}, row {row + 1}", skips
        )
        yield Block(partial(_given, chunk), stop / total)
        start = stop


def _given(chunk: Chunk) -> Chunk:
    return chunk


class ParquetReader:
    doubts_points = False

    def __init__(self, file: File, skips: bool) -> None:
        import pyarrow.parquet  # slow to import

        self._file, self._skips, self.heading = file, skips, str(file)
        self._open = partial(pyarrow.parquet.ParquetFile, buffer_size=2**18, pre_buffer=False)
        with file.open() as raw:
            self.names = flattened(self._open(raw).schema_arrow.empty_table()).column_names if file.size else []

    def blocks(self, positions: dict[str, int]) -> Iterator[Block]:
        names = {name: self.names[position] for name, position in positions.items()}
        with self._file.open() as raw:
            file = self._open(raw)
            total = file.metadata.num_rows
            batches = file.iter_batches(_rows_at_once(file.metadata), columns=list(dict.fromkeys(names.values())))
            tables = (flattened(pa.table(batch)) for batch in batches)
            yield from _blocks(tables, names, self.heading, total, self._skips)


def _rows_at_once(metadata: Any) -> int:
    """Fewer for wide rows. Values are counted as well as bytes, since a dictionary can pack them very tightly."""
    if not metadata.num_row_groups:
        return BATCH_ROWS
    group = metadata.row_group(0)
    size = max(group.total_byte_size, 8 * sum(group.column(n).num_values for n in range(group.num_columns)), 1)
    return int(np.clip(2 * BLOCK_BYTES * group.num_rows // size, 16, BATCH_ROWS))


class FrameReader:
    """Reads a pandas or Polars frame, an Arrow table, a dict of columns or a list of dicts."""

    heading, doubts_points = _FRAME, False

    def __init__(self, frame: Frame, skips: bool) -> None:
        rows = frame.rows
        if isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows):
            rows = {name: [row.get(name) for row in rows] for name in dict.fromkeys(n for row in rows for n in row)}
        if not (isinstance(rows, Mapping) or hasattr(rows, "columns")):
            raise DataError(
                f"cannot read rows from a {type(rows).__name__}; pass a file name, a frame or a list of dicts"
            )
        self._rows, self._skips = flattened(rows) if isinstance(rows, pa.Table) else rows, skips
        self._keys = list(rows if isinstance(rows, Mapping) else getattr(self._rows, "column_names", rows.columns))
        self.names: Sequence[str] = list(map(str, self._keys))

    def blocks(self, positions: dict[str, int]) -> Iterator[Block]:
        columns = {name: self._column(position) for name, position in positions.items()}
        if len(set(map(len, columns.values()))) > 1:
            raise DataError(f"{_FRAME}'s columns differ in length")
        table = pa.table(columns)
        slices = (table.slice(start, BATCH_ROWS) for start in range(0, len(table), BATCH_ROWS))
        return _blocks(slices, {name: name for name in positions}, _FRAME, len(table), self._skips)

    def fingerprint(self, positions: dict[str, int]) -> str:
        content = hashlib.sha256()
        for block in self.blocks(positions):
            columns = block.parse().columns
            plain = {n: c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for n, c in columns.items()}
            batch = pa.record_batch(plain)
            content.update(str(batch.schema).encode())
            content.update(batch.serialize())
        return f"table:{content.hexdigest()}"

    def _column(self, position: int) -> pa.Array | pa.ChunkedArray:
        values = self._rows[self._keys[position]]
        if isinstance(values, str) or not isinstance(values, Iterable):
            name = self.names[position]
            raise DataError(f"{_FRAME}, column {name}: this is one value, not a column; pass one row as [row]")
        return to_arrow(values)
