"""What all parsers of columns share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MISSING_WORDS = pa.array(["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n", "?", "-", "unknown"])


class BadValues(Exception):
    """Values that their feature cannot take. The message is about the first, and a chunk adds its place.

    They are not `skippable` if the fault lies with a setting, since skipping would then drop good rows.
    """

    def __init__(self, rows: np.ndarray, problem: str, *, skippable: bool = True) -> None:
        super().__init__(problem)
        self.rows, self.skippable = rows, skippable


@dataclass(frozen=True)
class Spelling:
    """How one file writes numbers and dates. None means that nothing has settled it."""

    decimal: str | None = None
    day_first: bool | None = None
    doubts_points: bool = False
    """Whether 1.234 might be over a thousand, as in files with semicolons."""


def refuse(bad: np.ndarray | pa.Array, problem: Callable[[int], str], *, skippable: bool = True) -> None:
    """Raises if the mask `bad` marks any row. Nulls mark none."""
    if isinstance(bad, pa.Array):
        bad = bad.fill_null(False).to_numpy(zero_copy_only=False)
    if bad.any():
        rows = np.flatnonzero(bad)
        raise BadValues(rows, problem(int(rows[0])), skippable=skippable)


def wrong_type(values: pa.Array) -> BadValues:
    problem = f"values of type {values.type} cannot be read as this feature's type"
    return BadValues(np.zeros(1, int), problem, skippable=False)


def shown(value: pa.Scalar) -> str:
    text = str(value.as_py())
    return repr(text if len(text) < 60 else text[:57] + "...")


@contextmanager
def through_distinct(text: pa.Array) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """Yields the distinct values and each row's position among them, and maps bad ones back to their rows."""
    distinct = text.dictionary_encode(null_encoding="encode")
    slots = distinct.indices.to_numpy()
    try:
        yield distinct.dictionary, slots
    except BadValues as error:
        error.rows = np.flatnonzero(np.isin(slots, error.rows))
        raise


@contextmanager
def through_entries(lengths: np.ndarray) -> Iterator[None]:
    """Maps bad entries of lists, which lie end to end, back to their rows."""
    try:
        yield
    except BadValues as error:
        error.rows = np.unique(np.searchsorted(np.cumsum(lengths), error.rows, side="right").clip(0, len(lengths) - 1))
        raise


def is_text(values: pa.Array) -> bool:
    return values.type in (pa.string(), pa.large_string(), pa.string_view())


def is_list(values: pa.Array) -> bool:
    return isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def characters(text: pa.Array) -> np.ndarray:
    """The bytes of a `string` array, end to end."""
    _, offsets, content = text.buffers()
    if content is None or not len(text):
        return np.empty(0, np.uint8)
    edges = np.frombuffer(offsets, np.int32)
    return np.frombuffer(content, np.uint8)[edges[text.offset] : edges[text.offset + len(text)]]


def holds(text: pa.Array, mark: str) -> bool:
    """Whether any value has this character. Far quicker than matching each value."""
    return bool((characters(text) == ord(mark)).any())


def blank_missing(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), _MISSING_WORDS), None, text)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Where the whole value matches, in any case."""
    found = pc.match_substring_regex(text, f"^(?:{pattern})$", ignore_case=True)
    return found.fill_null(False).to_numpy(zero_copy_only=False)
