"""Finding a delimited file's separator and header."""

import csv
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ctrdist.config import Layout
from ctrdist.data.reading.chunk import MAX_COLUMNS, Wanted, plain_name
from ctrdist.data.reading.files import File
from ctrdist.data.reading.lines import MAX_LINE_BYTES, read_head
from ctrdist.data.values.labels import binary_label
from ctrdist.errors import DataError, suggestion

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = ("\t", "::", ";", ",", "|")
_STAND_IN = "\x1f"  # for a separator of several bytes, which neither Arrow nor the csv module takes

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))


@dataclass(frozen=True)
class Dialect:
    separator: str
    quotes: bool

    @classmethod
    def of(cls, separator: str, layout: Layout) -> "Dialect":
        return cls(separator, layout.quotes and len(separator.encode()) == 1)

    @property
    def delimiter(self) -> str:
        return self.separator if len(self.separator.encode()) == 1 else _STAND_IN

    def reader(self, lines: Iterable[str], *, strict: bool = False) -> "Reader":
        return csv.reader(
            (line.replace(self.separator, self.delimiter) for line in lines),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
            skipinitialspace=self.quotes and self.separator != " ",
            strict=strict,
        )


@dataclass(frozen=True)
class Header:
    """Rows of these columns start after `skip` lines. `line` is the one that showed the layout."""

    dialect: Dialect
    names: Sequence[str]
    line: int
    skip: int


def _is_number(cell: str) -> bool:
    with suppress(ValueError):
        float(cell.replace(",", "."))
        return True
    return False


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _could_be_names(cells: Sequence[str]) -> bool:
    """Numbers alone are a row, unless they count the columns, as pandas does."""
    numbered = [str(number) for number in range(len(cells))]
    return not all(map(_is_number, filter(None, cells))) or [*filter(None, cells)] in (numbered, numbered[:-1])


def find_header(file: File, layout: Layout, wanted: Wanted) -> Header | None:
    """Takes the line that names most of the wanted columns; without one, `layout.columns`. An empty file has none."""
    lines = read_head(file, layout.encoding)
    dialects = [Dialect.of(each, layout) for each in dict.fromkeys(filter(None, [layout.separator, *SEPARATORS]))]
    # Each is the header that the file would have, if this line were it.
    head = [
        Header(dialect, cells, number, number)
        for number, line in lines
        for dialect in dialects
        if dialect.separator in line or dialect is dialects[0]
        for cells in dialect.reader([line])
    ]
    if not head:
        return None
    known = set(map(plain_name, wanted.names))
    if layout.columns:
        known = known.intersection(map(plain_name, layout.columns)) or known

    def named(entry: Header) -> int:
        return len(known.intersection(map(plain_name, entry.names[: MAX_COLUMNS + 1])))

    candidates = [entry for entry in head if _could_be_names(entry.names[:MAX_COLUMNS])]
    best = max(candidates, key=lambda entry: (named(entry), _filled(entry.names) > 1), default=None)
    required = set(map(plain_name, wanted.required))
    enough = min(len(known) // 2 + 1, len(known & required) or len(known)) if layout.columns else 1
    if best and named(best) >= enough:
        for above in head:
            alike = above.dialect == best.dialect and len(above.names) == len(best.names)
            if above.line < best.line and alike and len(best.names) < 2 * _filled(above.names) - 1:
                raise DataError(
                    f"{file}, line {above.line}: this looks like a row, but the header is on line {best.line}"
                )
        return best
    return _without_header(file, head, layout, wanted)


def _without_header(file: File, head: list[Header], layout: Layout, wanted: Wanted) -> Header:
    def steadiness(dialect: Dialect) -> tuple[bool, int]:
        widths = [len(entry.names) for entry in head if entry.dialect == dialect and len(entry.names) > 1]
        return dialect.separator == layout.separator and bool(widths), max(map(widths.count, widths), default=0)

    dialect = max(dict.fromkeys(entry.dialect for entry in head), key=steadiness)
    rows = [entry for entry in head if entry.dialect == dialect]
    # The widest line decides, so that one short row cannot.
    first, widest = rows[0], max(len(entry.names) for entry in rows)
    if layout.columns:
        unlabelled = tuple(name for name in layout.columns if name not in (wanted.label, *wanted.other_labels))
        if widest == len(unlabelled) < len(layout.columns) and wanted.labelled:
            raise DataError(
                f"{file}, line {first.line}: there is no column {wanted.label}; the file is one column short"
            )
        return Header(dialect, unlabelled if widest == len(unlabelled) else layout.columns, first.line, 0)
    if len(set(wanted.names)) > 1 or not wanted.labelled:
        raise DataError(
            f"{file}, line {first.line}: found no header with the columns {', '.join(wanted.required[:3])}; "
            "if the file has none, list its columns in data.columns"
        )
    # Only the label is known, as when a config is being drafted.
    names = [f"column_{number + 1}" for number in range(widest)]
    if wanted.label == "label" and not math.isnan(binary_label(first.names[0].strip())):
        names[0] = "label"
    if wanted.label not in names:
        top = next(entry for entry in rows if len(entry.names) == widest)
        hint = suggestion(str(wanted.label), top.names) if not any(map(_is_number, top.names[:1])) else ""
        raise DataError(
            f"{file}, line {top.line}: there is no column {wanted.label}; {hint}{' ' * bool(hint)}"
            f"(if the file has no header, its columns are column_1 to column_{widest})"
        )
    return Header(dialect, names, first.line, 0)
