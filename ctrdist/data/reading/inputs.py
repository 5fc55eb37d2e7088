"""Reading any input as blocks of rows."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ctrdist.config import Frame, Layout
from ctrdist.data.reading.chunk import Block, Chunk, Reader, Wanted, locate_columns
from ctrdist.data.reading.delimited import DelimitedReader
from ctrdist.data.reading.files import File, Input, naming_errors
from ctrdist.data.reading.json_lines import JsonLinesReader
from ctrdist.data.reading.sparse_text import SparseTextReader
from ctrdist.data.reading.tables import FrameReader, ParquetReader
from ctrdist.data.values.base import Spelling
from ctrdist.data.values.numbers import find_decimal_mark
from ctrdist.data.values.times import find_day_order

FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv"), "delimited"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight", ".libfm"), "libsvm"),
    **dict.fromkeys((".libffm", ".ffm"), "libffm"),
}


def open_input(origin: Input, layout: Layout, wanted: Wanted, *, skips: bool = False) -> Reader:
    if isinstance(origin, Frame):
        return FrameReader(origin, skips)
    with naming_errors(origin):
        format = FORMATS_BY_SUFFIX.get(origin.suffix, layout.format)
        if format == "parquet":
            return ParquetReader(origin, skips)
        if format in ("libsvm", "libffm"):
            return SparseTextReader(origin, layout, wanted, skips, format)
        return (JsonLinesReader if format == "jsonl" else DelimitedReader)(origin, layout, wanted, skips)


def find_columns(reader: Reader, wanted: Wanted) -> dict[str, int]:
    return locate_columns(wanted, reader.names, reader.heading) if reader.names else {}


def read_input(origin: Input, layout: Layout, wanted: Wanted, *, skips: bool = False) -> Iterator[Block]:
    """Every block takes its spelling of numbers and dates from the first, so that one file is read in one way."""
    reader = open_input(origin, layout, wanted, skips=skips)
    if not (positions := find_columns(reader, wanted)):
        return
    head = None
    with naming_errors(origin):
        for block in reader.blocks(positions):
            if head is None:
                head = _Head(block.parse, layout, wanted, reader.doubts_points)
                yield Block(head.chunk, block.fraction)
            else:
                yield Block(partial(head.spell, block.parse), block.fraction)


class _Head:
    """A file's first chunk, parsed by whichever thread needs it first."""

    def __init__(self, parse: Callable[[], Chunk], layout: Layout, wanted: Wanted, doubts_points: bool) -> None:
        self._parse, self._layout, self._wanted, self._doubts_points = parse, layout, wanted, doubts_points
        self._lock = threading.Lock()
        self._chunk: Chunk | None = None

    def chunk(self) -> Chunk:
        with self._lock:
            if self._chunk is None:
                chunk, layout = self._parse(), self._layout
                numbers, times = (
                    [chunk.columns[name] for name in names if name in chunk.columns]
                    for names in (self._wanted.numbers, self._wanted.times)
                )
                day_first = find_day_order(times) if layout.day_first is None else layout.day_first
                spelling = Spelling(layout.decimal or find_decimal_mark(numbers), day_first, self._doubts_points)
                self._chunk = replace(chunk, spelling=spelling)
            return self._chunk

    def spell(self, parse: Callable[[], Chunk]) -> Chunk:
        return replace(parse(), spelling=self.chunk().spelling)


def read_inputs(
    inputs: Sequence[Input], layout: Layout, wanted: Wanted, *, skips: bool = False
) -> Iterator[tuple[int, Block]]:
    """Blocks with their input's number. Their fractions are of all the inputs."""
    sizes = [max(origin.size, 1) if isinstance(origin, File) else 1 for origin in inputs]
    done, total = 0, sum(sizes)
    for number, (origin, size) in enumerate(zip(inputs, sizes, strict=True)):
        for block in read_input(origin, layout, wanted, skips=skips):
            yield number, Block(block.parse, (done + block.fraction * size) / total)
        done += size
