"""Finding input files, and reading any of them as chunks."""

import glob
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ctrdist.config import Source
from ctrdist.data.chunk import Chunk, Wanted, locate_columns
from ctrdist.data.delimited import read_delimited
from ctrdist.data.libfm import read_libfm
from ctrdist.errors import DataError

CHUNK_ROWS = 32_768


def find_files(names: Iterable[str], root: Path) -> list[Path]:
    """Expands files, globs and folders, each in sorted order."""
    files: list[Path] = []
    for name in names:
        path = root / Path(name).expanduser()
        if "://" in name:
            raise DataError(f"{name}: only local files can be read; copy it to a disk first")
        if path.is_dir():
            found = [file for file in path.rglob("*") if not _is_bookkeeping(file.relative_to(path))]
        elif path.exists():
            found = [path]
        else:
            found = [root / match for match in glob.glob(str(Path(name).expanduser()), root_dir=root, recursive=True)]  # noqa: PTH207
        found = sorted(file for file in found if file.is_file())
        if not found:
            raise DataError(f"found no file at {path}")
        files.extend(found)
    return files


def _is_bookkeeping(path: Path) -> bool:
    """Hidden files, and markers such as Spark's _SUCCESS."""
    return any(part.startswith((".", "_")) for part in path.parts)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file in errors from the disk, the decompressor or the Parquet reader."""
    if {".zip", ".tar", ".tgz", ".xz", ".7z", ".xlsx"}.intersection(path.suffixes):
        raise DataError(f"{path}: cannot read this kind of file; extract it, or save it as CSV or Parquet")
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowInvalid) as error:
        raise DataError(f"cannot read {path}: {error}") from None


def read_file(path: Path, source: Source, wanted: Wanted) -> Iterator[Chunk]:
    with reading(path):
        if path.suffix.lower() in (".parquet", ".pq"):
            chunks = _read_parquet(path, wanted.columns)
        else:
            chunks = (read_libfm if source.format == "libfm" else read_delimited)(path, source, wanted)
        yield from filter(len, chunks)


def read_frame(frame: Any, wanted: Sequence[str]) -> Iterator[Chunk]:
    """Reads a pandas or Polars frame, an Arrow table, a dict of columns or a list of dicts."""
    if isinstance(frame, list):
        if not frame:
            return
        frame = {name: [row.get(name) for row in frame] for name in {name for row in frame for name in row}}
    if not (isinstance(frame, Mapping) or hasattr(frame, "columns")):
        raise DataError(f"cannot read rows from a {type(frame).__name__}; pass a file name, a frame or a list of dicts")
    present = list(frame if isinstance(frame, Mapping) else getattr(frame, "column_names", frame.columns))
    positions = locate_columns(wanted, [str(name) for name in present], "the table")
    columns = {name: _to_arrow(frame[present[position]], name) for name, position in positions.items()}
    if len(set(map(len, columns.values()))) > 1:
        raise DataError("the table's columns differ in length")
    table = pa.table(columns)
    yield from _chunks(table.to_batches(CHUNK_ROWS), {name: name for name in wanted}, "the table", len(table))


def _to_arrow(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise DataError(f"the table, column {name}: this is one value, not a column; pass one row as [row]")
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        # Ids of mixed types, or beyond int64: as text they mean the same.
        if any(isinstance(value, list | tuple | dict) for value in values):
            raise DataError(f"the table, column {name}: its lists must hold values of one type") from None
        missing = [not isinstance(v, int) and not pa.scalar(v, from_pandas=True).is_valid for v in values]
        return pa.array(list(map(str, values)), mask=np.array(missing))


def _read_parquet(path: Path, wanted: Sequence[str]) -> Iterator[Chunk]:
    with pyarrow.parquet.ParquetFile(path) as file:
        present = file.schema_arrow.names
        names = {name: present[position] for name, position in locate_columns(wanted, present, str(path)).items()}
        batches = file.iter_batches(CHUNK_ROWS, columns=list(dict.fromkeys(names.values())))
        yield from _chunks(batches, names, str(path), file.metadata.num_rows)


def _chunks(batches: Iterable[pa.RecordBatch], names: dict[str, str], origin: str, total: int) -> Iterator[Chunk]:
    start = 0
    for batch in filter(len, batches):
        columns = {name: batch.column(stored) for name, stored in names.items()}
        stop = start + len(batch)
        yield Chunk(columns, np.arange(start, stop), lambda record: f"{origin}, row {record + 1}", stop / total)
        start = stop
