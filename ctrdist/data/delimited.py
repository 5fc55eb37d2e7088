"""Delimited text, parsed by Arrow with every value left as text."""

import csv
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ctrdist.config import Source
from ctrdist.data.chunk import Chunk, Wanted, locate_columns, plain_name
from ctrdist.errors import DataError

CHUNK_BYTES = 4 * 2**20
SEPARATORS = "\t,;|"
HEAD_LINES = 50

csv.field_size_limit(max(csv.field_size_limit(), CHUNK_BYTES))


def text_lines(path: Path, encoding: str) -> Iterator[str]:
    """The lines of a file, the slow way: for its head, and for finding the line that an error is on."""
    decoding = "utf-8-sig" if encoding == "utf-8" else encoding
    with io.TextIOWrapper(pa.input_stream(str(path)), decoding, "surrogateescape", newline="") as text:
        for number, line in enumerate(iter(lambda: text.readline(CHUNK_BYTES), ""), 1):
            if len(line) == CHUNK_BYTES:
                raise DataError(f"{path}, line {number}: longer than the limit of {CHUNK_BYTES // 2**20} MB")
            try:
                line.encode()
            except UnicodeEncodeError:
                raise DataError(
                    f"{path}, line {number}: not {encoding} text; set data.encoding, for example to latin-1 or utf-16"
                ) from None
            yield line


@dataclass(frozen=True)
class DelimitedFile:
    """A file of rows of `width` values, which start after `skip` lines."""

    path: Path
    encoding: str
    separator: str
    skip: int
    names: tuple[str, ...]

    def batches(self) -> Iterator[tuple[pa.RecordBatch, float]]:
        """All columns, empty values as nulls, with the share of the file read so far."""
        numbered = [str(position) for position in range(len(self.names))]
        if not any(line.strip() for line in islice(text_lines(self.path, self.encoding), self.skip, None)):
            return
        # Arrow reads ahead on a thread of its own, so the file is left for its last user to close.
        raw = pa.OSFile(str(self.path))
        size, parsed, quotes_checked = raw.size(), 0, False
        try:
            for batch in pyarrow.csv.open_csv(
                pa.input_stream(raw, compression=compression_of(self.path)),
                pyarrow.csv.ReadOptions(
                    column_names=numbered, skip_rows=self.skip, block_size=CHUNK_BYTES, encoding=self.encoding
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, invalid_row_handler=_skip_blank
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(numbered, pa.string()), null_values=[""], strings_can_be_null=True
                ),
            ):
                # Arrow lets a quote that is never closed swallow the rows after it.
                if not quotes_checked and any(map(_holds_line_break, batch.columns)):
                    self._check_every_line()
                    quotes_checked = True
                parsed += CHUNK_BYTES
                yield batch, min(parsed, os.lseek(raw.fileno(), 0, os.SEEK_CUR)) / size
        except (pa.ArrowInvalid, UnicodeError) as error:
            self._check_every_line()
            raise DataError(f"{self.path}: {error}") from None

    def place(self, record: int) -> str:
        return f"{self.path}, line {next(islice(self._record_lines(strict=False), record, None))}"

    def _check_every_line(self) -> None:
        for _ in self._record_lines(strict=True):
            pass

    def _record_lines(self, *, strict: bool) -> Iterator[int]:
        """The line that each record starts on. Arrow counts neither blank lines nor line breaks in quotes."""
        lines = islice(text_lines(self.path, self.encoding), self.skip, None)
        reader = csv.reader(lines, delimiter=self.separator, strict=strict)
        line, width = self.skip + 1, len(self.names)
        try:
            for values in reader:
                if len(values) == width:
                    yield line
                elif len(values) > 1 or "".join(values).strip():
                    problem = (
                        f"column {self.names[len(values)]}: the row ends before it"
                        if len(values) < width
                        else f"after column {self.names[-1]}: the row goes on"
                    )
                    raise DataError(f"{self.path}, line {line}, {problem} ({len(values)} values, not {width})")
                line = self.skip + reader.line_num + 1
        except csv.Error as error:
            raise DataError(f"{self.path}, line {line}: a quoted value is not closed properly ({error})") from None


def compression_of(path: Path) -> str | None:
    return {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}.get(path.suffix)


def _skip_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "skip" if row.actual_columns == 1 and not row.text.strip() else "error"


def _holds_line_break(column: pa.Array) -> bool:
    characters = column.buffers()[2]
    return characters is not None and b"\n" in characters.to_pybytes()


def _find_layout(path: Path, source: Source) -> tuple[DelimitedFile, int] | None:
    """Takes as the header the first line that names most of the config's columns; without one, `source.columns`.

    Also returns the number of the line that gave the layout. An empty file has none.
    """
    head = [
        (number, separator, values)
        for number, line in enumerate(islice(text_lines(path, source.encoding), HEAD_LINES), 1)
        if line.strip("\r\n ")
        for separator in SEPARATORS
        for values in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    if not head:
        if any(line.strip() for line in text_lines(path, source.encoding)):
            raise DataError(f"{path}: the first {HEAD_LINES} lines are blank; remove them")
        return None
    known = set(map(plain_name, [source.label, *source.feature_columns]))
    number, separator, values = max(head, key=lambda entry: len(known.intersection(map(plain_name, entry[2]))))
    named = len(known.intersection(map(plain_name, values)))
    if named > (len(known) // 2 if source.columns else 0):
        for above, mark, cells in head:
            if above < number and mark == separator and len(cells) == len(values) < 2 * sum(map(bool, cells)) - 1:
                raise DataError(f"{path}, line {above}: this looks like a row, but the header is on line {number}")
        return DelimitedFile(path, source.encoding, separator, number, tuple(values)), number

    number, separator, values = max((entry for entry in head if entry[0] == head[0][0]), key=lambda e: len(e[2]))
    if source.columns is None:
        raise DataError(
            f"{path}, line {number}: found no header with the columns {', '.join(source.feature_columns[:3])}; "
            "if the file has none, list its columns in data.columns"
        )
    # A file to be scored may leave out the label. The widest line decides, so that one short row cannot.
    unlabelled = tuple(name for name in source.columns if name != source.label)
    widest = max(len(entry[2]) for entry in head if entry[1] == separator)
    names = unlabelled if widest == len(unlabelled) else source.columns
    return DelimitedFile(path, source.encoding, separator, 0, names), number


def read_delimited(path: Path, source: Source, wanted: Wanted) -> Iterator[Chunk]:
    if (layout := _find_layout(path, source)) is None:
        return
    file, line = layout
    if source.label in wanted.columns and not file.skip and source.label not in file.names:
        raise DataError(f"{path}, line {line}: there is no column {source.label}; the file is one column short")
    positions = locate_columns(wanted.columns, file.names, f"{path}, line {line}")
    start = 0
    for batch, fraction in file.batches():
        columns = {name: batch.column(position) for name, position in positions.items()}
        chunk = Chunk(columns, np.arange(start, start + len(batch)), file.place, fraction)
        start += len(batch)
        # Spreadsheets save an empty row as bare separators. Without labels that is a row to score, all missing.
        if wanted.labelled and columns[source.label].null_count:
            filled = [column.is_valid().to_numpy(zero_copy_only=False) for column in batch.columns]
            chunk = chunk.where(np.any(filled, axis=0))
        yield chunk
