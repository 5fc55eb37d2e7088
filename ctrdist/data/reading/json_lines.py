"""JSON Lines: one object a line, whose nested members are columns named as in user.id."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from ctrdist.config import Layout
from ctrdist.data.reading.chunk import MAX_COLUMNS, Block, Chunk, Skipped, Wanted, plain_name
from ctrdist.data.reading.files import File
from ctrdist.data.reading.lines import Lines, read_lines
from ctrdist.data.reading.tables import flattened, to_arrow, whole_columns
from ctrdist.errors import DataError

_SAMPLE_BYTES = 2**18
_MOST_SAMPLES = 32


def _flat(members: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in members.items():
        flat |= _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


class JsonLinesReader:
    """Arrow parses a block whose members have the types of the first rows. Python parses any other, exactly."""

    doubts_points = False

    def __init__(self, file: File, layout: Layout, wanted: Wanted, skips: bool) -> None:
        self._file, self._encoding, self._skips, self.heading = file, layout.encoding, skips, str(file)
        self._schema: pa.Schema | None = None
        # Writers leave out members that are null, so a rare column may first appear far down.
        missing, names = set(map(plain_name, [*wanted.required, *wanted.optional])), dict[str, None]()
        for number, lines in enumerate(read_lines(file, layout.encoding, size=_SAMPLE_BYTES)):
            objects = self._objects(lines)[0]
            if objects and not names:
                with suppress(pa.ArrowException, OverflowError):
                    self._schema = pa.schema(list(pa.array(objects).type))
            names |= dict.fromkeys(name for members in objects for name in _flat(members))
            missing.difference_update(map(plain_name, names))
            if (names and not missing) or len(names) > MAX_COLUMNS or number == _MOST_SAMPLES:
                break
        self.names = list(names)

    def blocks(self, positions: dict[str, int]) -> Iterator[Block]:
        names = {name: self.names[position] for name, position in positions.items()}
        for lines in read_lines(self._file, self._encoding):
            yield Block(partial(self._parse, lines, names), lines.fraction)

    def _parse(self, lines: Lines, names: dict[str, str]) -> Chunk:
        lines.check_encoding()
        if self._schema is not None:
            with suppress(pa.ArrowException, KeyError):
                table = pyarrow.json.read_json(
                    pa.BufferReader(lines.text),
                    pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines.text) + 1),
                    pyarrow.json.ParseOptions(self._schema, unexpected_field_behavior="error"),
                )
                if len(table) == lines.count:
                    columns = whole_columns(flattened(table), names)
                    return Chunk(columns, lines.first + np.arange(len(table)), lines.place, self._skips)
        objects, numbers, skipped = self._objects(lines)
        rows = list(map(_flat, objects))
        columns = self._columns(rows, names, lambda row: lines.place(numbers[row]))
        return Chunk(columns, np.array(numbers, np.int64), lines.place, self._skips, skipped)

    def _columns(
        self, rows: list[dict[str, Any]], names: dict[str, str], place: Callable[[int], str]
    ) -> dict[str, pa.Array]:
        # A member that later rows spell in another case must not pass for a missing one.
        respelt = {name for row in rows for name in row}.difference(self.names)
        columns = {}
        for name, stored in names.items():
            values = [row.get(stored) for row in rows]
            for other in (other for other in respelt if plain_name(other) == plain_name(stored)):
                values = [row.get(other, value) for row, value in zip(rows, values, strict=True)]
            columns[name] = to_arrow(values, place, name)
        return columns

    def _objects(self, lines: Lines) -> tuple[list[dict[str, Any]], list[int], Skipped]:
        objects, numbers, skipped = [], [], Skipped()
        for number, line in enumerate(lines.split(), lines.first):
            if not line.strip():
                continue
            try:
                members = json.loads(line)
                problem = None if isinstance(members, dict) else "not an object"
            except json.JSONDecodeError as error:
                problem = f"not valid JSON at character {error.pos + 1} ({error.msg})"
            except (ValueError, RecursionError):
                problem = "a value is too long or too deeply nested"
            if problem is None:
                objects.append(members)
                numbers.append(number)
                continue
            problem = f"{lines.place(number)}: {problem}; each line must hold one JSON object"
            if not self._skips:
                raise DataError(problem)
            skipped += Skipped(rows=1, example=problem)
        return objects, numbers, skipped
