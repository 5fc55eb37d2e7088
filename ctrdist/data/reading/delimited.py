"""Delimited text, with every value left as text."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numba
import numpy as np
import pyarrow as pa
import pyarrow.csv

from ctrdist.config import Layout
from ctrdist.data.reading.chunk import Block, Chunk, Skipped, Wanted
from ctrdist.data.reading.files import File
from ctrdist.data.reading.header import Dialect, Header, find_header
from ctrdist.data.reading.lines import Lines, read_lines
from ctrdist.data.reading.tables import whole_columns
from ctrdist.errors import DataError

_QUOTE, _LINE_FEED, _SPACE = b'"\n '


@numba.njit(nogil=True, cache=True)
def _find_records(text: np.ndarray, delimiter: int, quotes: bool) -> tuple[np.ndarray, int, bool]:
    """The line that each record starts on, from 0; where the last ends; and whether Arrow reads the quotes rightly.

    It does not if a quote opens after a space, or if a stray one swallows the lines up to the next.
    """
    starts = np.empty(len(text) // 2 + 1, np.int32)
    count = line = first_line = end = 0
    quoted, may_open, plain, previous = False, True, True, _LINE_FEED
    for position in range(len(text)):
        character = text[position]
        if character == _QUOTE and quotes:
            plain &= quoted or not may_open or previous != _SPACE or delimiter == _SPACE
            quoted = may_open and not quoted  # a doubled quote closes, and opens again
        elif not quoted:
            just_closed = may_open and previous == _QUOTE
            ends_value = (character == delimiter) | (character == _LINE_FEED)
            plain &= ends_value or not just_closed or line == first_line
            may_open = ends_value or (may_open and character == _SPACE and not just_closed)
            if character == _LINE_FEED:
                starts[count] = first_line
                count += position > end
                first_line, end = line + 1, position + 1
        line += character == _LINE_FEED
        previous = character
    return starts[:count].copy(), end, plain


def _records(text: bytes, dialect: Dialect) -> tuple[np.ndarray, int, bool]:
    return _find_records(np.frombuffer(text, np.uint8), ord(dialect.delimiter), dialect.quotes)


class DelimitedReader:
    """Arrow parses a block unless something in it is unusual. Then the csv module does, a row at a time."""

    def __init__(self, file: File, layout: Layout, wanted: Wanted, skips: bool) -> None:
        self._file, self._encoding, self._wanted, self._skips = file, layout.encoding, wanted, skips
        self.header = find_header(file, layout, wanted)
        self.names = self.header.names if self.header else ()
        self.heading = f"{file}, line {self.header.line if self.header else 1}"
        self.doubts_points = self.header is not None and self.header.dialect.separator == ";"

    def blocks(self, positions: dict[str, int]) -> Iterator[Block]:
        header = self.header
        assert header is not None

        def record_end(text: bytes) -> int:
            return _records(text, header.dialect)[1] if header.dialect.quotes and b'"' in text else len(text)

        for lines in read_lines(self._file, self._encoding, skip=header.skip, record_end=record_end):
            yield Block(partial(self._parse, lines, header, positions), lines.fraction)

    def _parse(self, lines: Lines, header: Header, positions: dict[str, int]) -> Chunk:
        lines.check_encoding()
        with suppress(pa.ArrowInvalid):
            columns, rows = _parse_with_arrow(lines.text, header, positions)
            starts, plain = np.arange(rows), True
            if rows != lines.count or (header.dialect.quotes and b'"' in lines.text):
                starts, _, plain = _records(lines.text, header.dialect)
            # A row without a label may be bare separators, which Arrow takes for a row.
            unlabelled = self._wanted.labelled and columns[str(self._wanted.label)].null_count
            if plain and len(starts) == rows and not unlabelled:
                return Chunk(columns, lines.first + starts.astype(np.int64), lines.place, self._skips)
        return self._parse_line_by_line(lines, header, positions)

    def _parse_line_by_line(self, lines: Lines, header: Header, positions: dict[str, int]) -> Chunk:
        texts, width = [line + "\n" for line in lines.split()], len(header.names)
        reader, start = header.dialect.reader(texts), 0
        rows, starts, skipped = [], [], Skipped()
        for cells in reader:
            if reader.line_num > start + 1:
                _check_quotes(texts[start : reader.line_num], header, lines.place(lines.first + start))
            # Spreadsheets save an empty row as bare separators. Without labels that is a row to score, all missing.
            blank = not any(map(str.strip, cells)) and (self._wanted.labelled or len(cells) != width)
            if len(cells) == width and not blank:
                rows.append(cells)
                starts.append(lines.first + start)
            elif not blank:
                problem = f"{lines.place(lines.first + start)}, {_wrong_width(len(cells), header)}"
                if not self._skips:
                    raise DataError(problem)
                skipped += Skipped(rows=1, example=problem)
            start = reader.line_num
        columns = {name: pa.array([cells[at] or None for cells in rows], pa.string()) for name, at in positions.items()}
        return Chunk(columns, np.array(starts, np.int64), lines.place, self._skips, skipped)


def _parse_with_arrow(text: bytes, header: Header, positions: dict[str, int]) -> tuple[dict[str, pa.Array], int]:
    dialect = header.dialect
    if dialect.separator != dialect.delimiter:
        text = text.replace(dialect.separator.encode(), dialect.delimiter.encode())
    included = list(map(str, sorted(set(positions.values()))))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(len(header.names)))), block_size=len(text) + 1, use_threads=False
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter, quote_char='"' if dialect.quotes else False, newlines_in_values=True
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            include_columns=included,
            column_types=dict.fromkeys(included, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    return whole_columns(table, {name: str(at) for name, at in positions.items()}), len(table)


def _check_quotes(lines: list[str], header: Header, place: str) -> None:
    try:
        next(header.dialect.reader(lines, strict=True))
    except csv.Error:
        raise DataError(
            f"{place}: a quoted value is not closed properly; if quotes are plain text, set data.quotes=false"
        ) from None


def _wrong_width(count: int, header: Header) -> str:
    names = header.names
    if count < len(names):
        return f"column {names[count]}: the row ends before it ({count} values, not {len(names)})"
    return f"after column {names[-1]}: the row goes on ({count} values, not {len(names)})"
