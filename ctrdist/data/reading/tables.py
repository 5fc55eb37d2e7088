"""Inputs that are already in columns: Parquet files, and tables passed from Python."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from ctrdist.config import Frame
from ctrdist.data.reading.chunk import Block, Chunk
from ctrdist.data.reading.files import File
from ctrdist.data.reading.lines import BLOCK_BYTES
from ctrdist.errors import DataError

BATCH_ROWS = 32_768
FRAME = "the table"


def flattened(table: pa.Table) -> pa.Table:
    """Makes each member of a struct a column, named as in user.id."""
    return flattened(table.flatten()) if any(map(pa.types.is_struct, table.schema.types)) else table


def whole_columns(table: pa.Table, names: Mapping[str, str]) -> dict[str, pa.Array]:
    """Columns as single arrays, under the keys of `names`."""
    return {name: _whole(table[stored]) for name, stored in names.items()}


def _whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def to_arrow(values: Any, place: Callable[[int], str], column: str) -> pa.Array | pa.ChunkedArray:
    """Converts Python's or pandas's values, keeping ids exact. `place` describes a row."""
    if isinstance(values, _ARROW):
        return values
    if hasattr(values, "to_arrow"):
        return values.to_arrow()
    if isinstance(values, np.ndarray) and values.ndim == 2:
        values = list(values)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        for row, value in enumerate(values):
            entries = value if isinstance(value, _LISTS) else [value]
            if any(isinstance(entry, (dict, *_LISTS)) for entry in entries):
                raise DataError(f"{place(row)}, column {column}: this value is nested, and others are not") from None
        # Values of mixed types, or beyond int64: as text they mean the same.
        if not any(isinstance(value, _LISTS) for value in values):
            return pa.array(list(map(_as_word, values)), pa.string())
        lists = [value if isinstance(value, _LISTS) else [value] for value in values]
        return pa.array([[*filter(None, map(_as_word, entries))] for entries in lists], pa.list_(pa.string()))


_LISTS, _ARROW = (list, tuple, np.ndarray), (pa.Array, pa.ChunkedArray)


def _as_word(value: Any) -> str | None:
    missing = value is None or (isinstance(value, float) and np.isnan(value)) or str(value) in ("<NA>", "NaT")
    return None if missing else str(value)


def _blocks(pieces: Iterable[dict[str, pa.Array]], origin: str, total: int, skips: bool) -> Iterator[Block]:
    start = 0
    for columns in pieces:
        if rows := len(next(iter(columns.values()))):
            chunk = Chunk(columns, np.arange(start, start + rows), partial(_place, origin), skips)
            start += rows
            yield Block(partial(_given, chunk), start / total)


def _place(origin: str, row: int) -> str:
    return f"{origin}, row {row + 1}"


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
            pieces = (whole_columns(flattened(pa.table(batch)), names) for batch in batches)
            yield from _blocks(pieces, self.heading, total, self._skips)


def _rows_at_once(metadata: Any) -> int:
    """Fewer for wide rows. Values are counted as well as bytes, since a dictionary can pack them very tightly."""
    if not metadata.num_row_groups:
        return BATCH_ROWS
    group = metadata.row_group(0)
    size = max(group.total_byte_size, 8 * sum(group.column(n).num_values for n in range(group.num_columns)), 1)
    return int(np.clip(2 * BLOCK_BYTES * group.num_rows // size, 16, BATCH_ROWS))


class _ByColumn(Mapping[Any, list[Any]]):
    """A list of dicts as a dict of columns, of which only those that are asked for are built."""

    def __init__(self, rows: list[Mapping[Any, Any]]) -> None:
        self._rows, self._names = rows, dict.fromkeys(chain.from_iterable(rows))

    def __getitem__(self, name: Any) -> list[Any]:
        return [row.get(name) for row in self._rows]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class FrameReader:
    """Reads a pandas or Polars frame, an Arrow table, a dict of columns or a list of dicts."""

    heading, doubts_points = FRAME, False

    def __init__(self, frame: Frame, skips: bool) -> None:
        rows = frame.rows
        if isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows):
            rows = _ByColumn(rows)
        if not (isinstance(rows, Mapping) or hasattr(rows, "columns")):
            raise DataError(
                f"cannot read rows from a {type(rows).__name__}; pass a file name, a frame or a list of dicts"
            )
        self._rows, self._skips = flattened(rows) if isinstance(rows, pa.Table) else rows, skips
        self._keys = list(rows if isinstance(rows, Mapping) else getattr(self._rows, "column_names", rows.columns))
        self.names: Sequence[str] = list(map(str, self._keys))

    def blocks(self, positions: dict[str, int]) -> Iterator[Block]:
        columns = {name: self._column(position) for name, position in positions.items()}
        total, *others = set(map(len, columns.values()))
        if others:
            raise DataError(f"{FRAME}'s columns differ in length")
        pieces = (
            {
                name: _whole(each.slice(start, BATCH_ROWS) if total > BATCH_ROWS else each)
                for name, each in columns.items()
            }
            for start in range(0, total, BATCH_ROWS)
        )
        return _blocks(pieces, FRAME, total, self._skips)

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
            raise DataError(f"{FRAME}, column {name}: this is one value, not a column; pass one row as [row]")
        return to_arrow(values, partial(_place, FRAME), self.names[position])
