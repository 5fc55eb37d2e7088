"""Side files, such as of users or items, parsed once and joined to rows by key."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctrdist.config import Join, Layout, Source
from ctrdist.data.arrays import Spool
from ctrdist.data.encoding.features import Columns, Step, feature_steps, run_steps, spelt_columns, text_steps
from ctrdist.data.encoding.vocabulary import Vocabulary
from ctrdist.data.reading.chunk import Chunk, Wanted
from ctrdist.data.reading.files import Input
from ctrdist.data.reading.inputs import read_inputs
from ctrdist.data.rows import NAME, TITLE, Rows
from ctrdist.data.values.base import refuse
from ctrdist.data.values.tokens import MISSING_KEY, token_keys
from ctrdist.errors import DataError

_KEYS, _ROWS = "keys", "rows"


class SideTable:
    """`arrays` hold the sorted keys, each one's row, and the parsed features. Row 0 has every value missing."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays, self.rows = arrays, Rows.from_arrays(arrays)
        self._keys = Vocabulary(arrays[_KEYS])

    def find(self, keys: np.ndarray) -> np.ndarray:
        return self.arrays[_ROWS][self._keys.codes(keys)]


@contextmanager
def naming_join(name: str) -> Iterator[None]:
    """Points advice about a file's layout at the join's own settings."""
    try:
        yield
    except DataError as error:
        layout_key = rf"(?<= )data\.(?=({'|'.join(Layout.model_fields)})\b)"
        raise type(error)(re.sub(layout_key, lambda _: f"data.joins.{name}.", str(error))) from None


def side_columns(source: Source, name: str, join: Join) -> Wanted:
    features = source.joined[name].features
    columns = [join.file_key or join.key, *(column for feature in features for column in source.columns_of(feature))]
    columns += [str(source.title)] * source.joined[name].has_titles
    return Wanted(None, list(dict.fromkeys(columns)), (), *spelt_columns(source, features))


def read_side(source: Source, name: str, join: Join, inputs: Sequence[Input], folder: Path) -> SideTable:
    wanted = side_columns(source, name, join)
    key_column = wanted.required[0]

    def parse_keys(chunk: Chunk) -> Columns:
        keys = token_keys(chunk.columns[key_column])
        refuse(keys == MISSING_KEY, lambda _: "the key is missing")
        return {_KEYS: keys}

    # Recommendations show ids and titles as text, which keys cannot be turned back into.
    shown = {NAME: key_column} if join.key in (source.user, source.item) else {}
    shown |= {TITLE: str(source.title)} if source.joined[name].has_titles else {}

    def steps(chunk: Chunk) -> list[Step]:
        features = feature_steps(chunk, source, source.joined[name].features)
        return [(key_column, lambda: parse_keys(chunk)), *features, *text_steps(chunk, shown)]

    def chunks() -> Iterator[Chunk]:
        return (block.parse().without_empty_rows() for _, block in read_inputs(inputs, join, wanted))

    nothing = Chunk(dict.fromkeys(wanted.required, pa.nulls(1, pa.string())), np.zeros(1, int), str)
    _, missing = run_steps(nothing, lambda chunk: steps(chunk)[1:])
    spools, keys = dict[str, Spool](), Spool(folder / _KEYS, np.uint64)

    def append(columns: Columns) -> None:
        for column, array in Rows(columns).to_arrays().items():
            spools.setdefault(column, Spool(folder / str(len(spools)), array.dtype, array.shape[1:])).append(array)

    append(missing)
    with naming_join(name):
        for chunk in chunks():
            _, columns = run_steps(chunk, steps)
            keys.append(np.asarray(columns.pop(_KEYS)))
            append(columns)
    order = np.argsort(keys.array(), kind="stable")
    ascending = keys.array()[order]
    if len(repeats := order[1:][ascending[1:] == ascending[:-1]]):
        _refuse_repeat(chunks(), int(repeats.min()), key_column)
    ascending.flags.writeable = False
    arrays = {column: spool.array() for column, spool in spools.items()}
    return SideTable(arrays | {_KEYS: ascending, _ROWS: np.append(0, order + 1).astype(np.int32)})


def _refuse_repeat(chunks: Iterator[Chunk], row: int, key_column: str) -> None:
    for chunk in chunks:
        if row < len(chunk):
            raise DataError(
                f"{chunk.place_of(row)}, column {key_column}: the key {chunk.columns[key_column][row].as_py()!r} "
                "is on an earlier row too; a side file must have one row for each key"
            )
        row -= len(chunk)
