"""Parsing the columns of one chunk, feature by feature."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ctrdist.config import Source
from ctrdist.data.encoding.keyed import KEYS, NUMBER
from ctrdist.data.reading.chunk import Chunk
from ctrdist.data.rows import SCALES, VECTOR, Column
from ctrdist.data.values.base import BadValues
from ctrdist.data.values.lists import parse_list, parse_vectors
from ctrdist.data.values.numbers import log_buckets, parse_numbers
from ctrdist.data.values.times import Times, parse_times
from ctrdist.data.values.tokens import text_bytes, token_keys
from ctrdist.data.values.words import parse_words
from ctrdist.hashing import mix_each, salt

_BUCKET_SALT = salt("bucket")

Columns = dict[str, Column]
Step = tuple[str, Callable[[], Columns]]
"""The raw column to blame for a fault, and the work."""


def feature_steps(chunk: Chunk, source: Source, features: Iterable[str]) -> list[Step]:
    clocks: dict[Any, Times] = {}  # hour and weekday of one column parse it once
    return [(source.column_of(name), partial(_parse_feature, chunk, source, name, clocks)) for name in features]


def text_steps(chunk: Chunk, columns: Mapping[str, str]) -> list[Step]:
    """Keeps raw columns as text, each under a new name."""

    def keep(name: str) -> Columns:
        return {name: text_bytes(chunk.columns[columns[name]])}

    return [(column, partial(keep, name)) for name, column in columns.items()]


def _parse_feature(chunk: Chunk, source: Source, name: str, clocks: dict[Any, Times]) -> Columns:
    feature, column, spelling = source.features[name], source.column_of(name), chunk.spelling
    values = chunk.columns[column]
    if feature.type in ("categorical", "history"):
        return {KEYS + name: token_keys(values)}
    if feature.type in ("numeric", "quantile_buckets"):
        return {NUMBER + name: parse_numbers(values, spelling)}
    if feature.type == "log_buckets":
        return {KEYS + name: mix_each(log_buckets(np.array(parse_numbers(values, spelling))), _BUCKET_SALT)}
    if feature.type == "vector":
        return {VECTOR + name: parse_vectors(values, feature, spelling)}
    if feature.type == "reviews":
        return {KEYS + name: parse_words([chunk.columns[each] for each in source.columns_of(name)[::-1]], feature)}
    if feature.reads_time:
        if (column, feature.format) not in clocks:
            clocks[column, feature.format] = parse_times(values, feature.format, spelling)
        return {KEYS + name: mix_each(clocks[column, feature.format].part(feature.type), _BUCKET_SALT)}
    keys, scales = parse_list(values, chunk.columns.get(feature.weights or ""), feature, spelling)
    return {KEYS + name: keys} if scales is None else {KEYS + name: keys, SCALES + name: scales}


def run_steps(chunk: Chunk, steps: Callable[[Chunk], list[Step]]) -> tuple[Chunk, Columns]:
    """Parses a chunk, and again without its bad rows if it may skip them. Returns the rows that are left."""
    while True:
        columns: Columns = {}
        faults = []
        for column, work in steps(chunk):
            try:
                columns |= work()
            except BadValues as error:
                faults.append((column, error))
        if not faults:
            return chunk, columns
        chunk = chunk.without(faults)


def spelt_columns(source: Source, features: Iterable[str]) -> tuple[list[str], list[str]]:
    """The columns of these features that hold a number, and those that hold a time of no stated format."""
    chosen = {name: source.features[name] for name in features}
    return (
        [source.column_of(name) for name, feature in chosen.items() if feature.reads_number],
        [source.column_of(name) for name, feature in chosen.items() if feature.reads_time and not feature.format],
    )
