"""Tables of results as text, in which users' names and values stay text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ctrdist.files import FORMULA_START

_MARKUP = re.compile(r"([\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_]))")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def without_empty_columns(rows: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    """The titles, and then each row's cells."""
    titles = [title for title in rows[0] if any(row[title] not in (None, "") for row in rows)]
    return [titles, *([row[title] for title in titles] for row in rows)]


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""

    def cell(value: Any) -> Any:
        if value is None or type(value) in (int, float):
            return value
        return re.sub(FORMULA_START, r"'\1", as_text(value))

    csv.writer(out := io.StringIO()).writerows(map(cell, row) for row in rows)
    return out.getvalue()


def markdown_text(text: str) -> str:
    printable = "".join(mark if mark.isprintable() else " " for mark in text)
    return _MARKUP.sub(r"\\\1", printable).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(markdown_text, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])
