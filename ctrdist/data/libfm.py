"""libFM text in which the n-th `index:1` of a line is the id of field n, as Frappe and MovieLens-tag are published."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrdist.config import Source
from ctrdist.data.chunk import BadValue, Chunk, Wanted, locate_columns
from ctrdist.data.delimited import DelimitedFile, text_lines
from ctrdist.errors import DataError

LABEL = "label"


def libfm_columns(path: Path, encoding: str) -> tuple[str, ...]:
    """Names the entries of a file's first line. An empty file has none."""
    entries = next((line.split() for line in text_lines(path, encoding) if line.strip()), [])
    label = [LABEL] if entries and ":" not in entries[0] else []
    return (*label, *(f"field_{number + 1}" for number in range(len(entries) - len(label))))


def _indices(entries: pa.Array) -> pa.Array:
    distinct = entries.dictionary_encode()
    indices = pc.extract_regex(distinct.dictionary, r"^(?P<index>\d+):1(?:\.0*)?$").flatten()[0].take(distinct.indices)
    if indices.null_count:
        row = pc.index(indices.is_null(), True).as_py()
        raise BadValue(row, f"{entries[row].as_py()!r} is not of the form index:1; other values are not supported")
    return indices


def read_libfm(path: Path, source: Source, wanted: Wanted) -> Iterator[Chunk]:
    present = libfm_columns(path, source.encoding)
    if not present:
        return
    fields = [name for name in source.columns or present if name != source.label]
    names = [source.label, *fields] if present[0] == LABEL else fields
    positions = locate_columns(wanted.columns, names, f"{path}, line 1")
    file = DelimitedFile(path, source.encoding, "\x1f", 0, ("line",))  # whole lines: spacing varies between writers
    start = 0
    for batch, fraction in file.batches():
        lines = pc.ascii_trim_whitespace(batch.column(0).fill_null(""))
        chunk = Chunk({"line": lines}, np.arange(start, start + len(lines)), file.place, fraction)
        chunk = chunk.where(pc.binary_length(lines).to_numpy() > 0)
        start += len(lines)
        entries = pc.ascii_split_whitespace(chunk.columns["line"])
        counts = pc.list_value_length(entries).to_numpy()
        if len(odd := np.flatnonzero(counts != len(names))):
            count = counts[odd[0]]
            raise DataError(
                f"{file.place(int(chunk.records[odd[0]]))}, column {names[min(count, len(names) - 1)]}: "
                f"the row has {count} entries, not {len(names)}; every row must give each field once"
            )
        raw = {name: pc.list_element(entries, position) for name, position in positions.items()}
        chunk = Chunk(raw, chunk.records, file.place, fraction)
        columns = {name: raw[name] if name == source.label else chunk.parse(name, _indices) for name in raw}
        yield Chunk(columns, chunk.records, file.place, fraction)
