"""The first rows of a user's inputs, with every column."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrdist.config import Reading
from ctrdist.data.reading.chunk import Wanted
from ctrdist.data.reading.delimited import DelimitedReader
from ctrdist.data.reading.files import File, Input, naming_errors
from ctrdist.data.reading.inputs import FORMATS_BY_SUFFIX, find_columns, open_input, read_inputs
from ctrdist.data.reading.lines import read_head
from ctrdist.data.reading.sparse_text import ENTRIES, SparseEntries, SparseTextReader
from ctrdist.data.values.base import is_list
from ctrdist.errors import DataError
from ctrdist.progress import Meter

_MOST_BYTES = 400 * 2**20
_MOST_NUMBERED_COLUMNS = 200
_LINE_STARTS = {
    "jsonl": r'\s*\{\s*"',
    "libffm": r"[-+.\d]+\s+\d+:\d+:",
    "libsvm": r"[-+.\d]+\s+(\d+|qid):[-+.\deE]+( |$)",
}


@dataclass(frozen=True)
class Sample:
    label: str
    columns: dict[str, pa.Array]
    unusable: dict[str, str]
    """Columns that a config cannot name, and why."""
    settings: dict[str, Any]
    """What the config must say for the file to be read."""
    sparse_format: str | None
    doubts_points: bool
    complete: bool


def _format_of(origin: Input, reading: Reading) -> str | None:
    """The format that the content shows, if neither the file's name nor the user has said."""
    if not isinstance(origin, File) or origin.suffix in FORMATS_BY_SUFFIX or reading.format != "delimited":
        return None
    with naming_errors(origin):
        with origin.open() as file:
            if file.read(4) == b"PAR1":
                return "parquet"
        lines = [line for _, line in read_head(origin, reading.encoding) if not line.startswith("#")]
    if any("," in line or "\t" in line for line in lines[:1] if not line.lstrip().startswith("{")):
        return None
    return next((name for name, form in _LINE_STARTS.items() if any(re.match(form, line) for line in lines[:10])), None)


def read_sample(inputs: Sequence[Input], label: str, reading: Reading, most_rows: int, meter: Meter) -> Sample:
    first = next((origin for origin in inputs if not isinstance(origin, File) or origin.size), inputs[0])
    settings: dict[str, Any] = {"format": found} if (found := _format_of(first, reading)) else {}
    only_label = Wanted.with_label(label)
    reader = open_input(first, reading.model_copy(update=settings), only_label, skips=reading.skip_bad_rows)
    if not reader.names:
        raise DataError(f"{first} has no rows")
    label = reader.names[find_columns(reader, only_label)[label]].strip()
    if isinstance(reader, DelimitedReader) and reader.header and not reader.header.skip:
        settings["columns"] = tuple(reader.names)
    reading = reading.model_copy(update=settings)

    def read(names: Sequence[str]) -> tuple[dict[str, pa.Array], bool]:
        return _read(inputs, reading, Wanted.with_label(label, names), most_rows, meter)

    counts = Counter(name.strip() for name in reader.names)
    unusable = {
        name: "several columns have this name" if name else "it has no name"
        for name, count in counts.items()
        if count > 1 or not name
    }
    names = [name for name in counts if name not in unusable]
    sparse_format = reader.format if isinstance(reader, SparseTextReader) else None
    if isinstance(reader, SparseTextReader):
        names = _sparse_columns(read([ENTRIES])[0][ENTRIES], reader)
    columns, complete = read(names)
    meter.finish()
    return Sample(label, columns, unusable, settings, sparse_format, reader.doubts_points, complete)


def _read(
    inputs: Sequence[Input], reading: Reading, wanted: Wanted, most_rows: int, meter: Meter
) -> tuple[dict[str, pa.Array], bool]:
    tables: list[pa.Table] = []
    rows = size = 0
    for _, block in read_inputs(inputs, reading, wanted, skips=reading.skip_bad_rows):
        if rows > most_rows or size > _MOST_BYTES:
            break
        tables.append(pa.table(block.parse().columns))
        rows, size = rows + len(tables[-1]), size + tables[-1].nbytes
        meter.add(len(tables[-1]), max(block.fraction, rows / (most_rows + 1)))
    if not rows:
        raise DataError(f"{inputs[0]} has no rows")
    columns = {
        name: _joined([table[name].combine_chunks() for table in tables])[:most_rows] for name in wanted.required
    }
    return columns, rows <= most_rows and size <= _MOST_BYTES


def _joined(pieces: list[pa.Array]) -> pa.Array:
    """Blocks of JSON, and different files, may give one column different types."""
    pieces = [piece.dictionary_decode() if pa.types.is_dictionary(piece.type) else piece for piece in pieces]
    kinds = {piece.type for piece in pieces} - {pa.null()}
    kind = kinds.pop() if len(kinds) == 1 else pa.list_(pa.string()) if any(map(is_list, pieces)) else pa.string()
    return pa.concat_arrays(
        [piece.cast(kind) if _castable(piece, kind) else pa.nulls(len(piece), kind) for piece in pieces]
    )


def _castable(piece: pa.Array, kind: pa.DataType) -> bool:
    return piece.type in (kind, pa.null()) or pa.types.is_nested(piece.type) == pa.types.is_nested(kind)


def _sparse_columns(lists: pa.Array, reader: SparseTextReader) -> list[str]:
    """The columns, among those that these formats offer, which suit the rows."""
    entries = SparseEntries(lists.flatten().dictionary_encode(), lists.value_lengths().to_numpy(), reader.format)
    if reader.format == "libffm":
        return [reader.fields[n] if n < len(reader.fields) else f"field_{n}" for n in np.unique(entries.fields)]
    if (entries.lengths == len(reader.fields)).all() and (entries.values == 1).all():
        return reader.fields
    indices = pc.unique(entries.indices)
    if len(indices) > _MOST_NUMBERED_COLUMNS:
        return [ENTRIES]
    return [f"index_{index}" for index in sorted(indices.to_pylist(), key=int)]
