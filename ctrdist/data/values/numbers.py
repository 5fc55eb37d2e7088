"""Numbers, with a decimal point or a decimal comma."""

from collections.abc import Iterable
from contextlib import suppress

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrdist.data.values.base import (
    Spelling,
    blank_missing,
    holds,
    is_text,
    matches,
    refuse,
    shown,
    through_distinct,
    wrong_type,
)

NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)"
MISSING_BUCKET = np.iinfo(np.int64).min

# These are written for a decimal point. Text with a decimal comma has the two marks swapped first.
_GROUPED = r"[+-]?[1-9]\d{0,2}((,\d{3})+|([ '\x{a0}\x{202f}\x{2019}]\d{3})+)(\.\d*)?"
_EITHER_MARK = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_SMALL_WHOLE_NUMBERS = 4096


def _swap_marks(text: pa.Array) -> pa.Array:
    for old, new in ((",", "\0"), (".", ","), ("\0", ".")):
        text = pc.replace_substring(text, old, new)
    return text


def _proves_point(text: pa.Array) -> np.ndarray:
    """Values that can be read with a decimal point, and not with a decimal comma."""
    return matches(text, f"{NUMBER}|{_GROUPED}") & matches(text, ".*[.,].*") & ~matches(text, _EITHER_MARK)


def find_decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """The mark that most of the unambiguous values use."""
    points = commas = 0
    for column in filter(is_text, columns):
        text = column.cast(pa.string())
        if holds(text, ".") or holds(text, ","):
            distinct = pc.utf8_trim_whitespace(text.unique())
            points += int(_proves_point(distinct).sum())
            commas += int(_proves_point(_swap_marks(distinct)).sum())
    return None if not (points or commas) else "," if commas > points else "."


def parse_numbers(values: pa.Array, spelling: Spelling) -> np.ndarray:
    """Float64, with NaN where the value is missing."""
    if type(values) in (pa.Int64Array, pa.DoubleArray):  # for a few rows, setting up a cast takes longer than this
        return values.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if not is_text(values):
        try:
            return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowException:
            raise wrong_type(values) from None
    text = values.cast(pa.string())
    points_are_decimal = spelling.decimal == "." or not (spelling.decimal or spelling.doubts_points)
    if points_are_decimal or not holds(text, "."):
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    with through_distinct(text) as (distinct, slots):
        return _parse_spelt_out(distinct, spelling)[slots]


def _parse_spelt_out(written: pa.Array, spelling: Spelling) -> np.ndarray:
    text = pc.replace_substring(blank_missing(written), "\N{MINUS SIGN}", "-")
    if spelling.decimal is None:
        _refuse_unsettled(text, doubts_points=spelling.doubts_points)
    if spelling.decimal == ",":
        text = _swap_marks(text)
    if (grouped := matches(text, _GROUPED)).any():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, r"[^\d.-]", ""), text)
    example = f"1234{spelling.decimal or '.'}5"
    refuse(
        pc.and_(text.is_valid(), ~matches(text, NUMBER)),
        lambda row: f"{shown(written[row])} is not a number; write it as {example}, or leave it empty if it is missing",
    )
    return text.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _refuse_unsettled(text: pa.Array, *, doubts_points: bool) -> None:
    doubtful = matches(text, _EITHER_MARK)
    if not doubts_points or _proves_point(text).any():
        doubtful &= matches(text, ".*,.*")
    refuse(
        doubtful | _proves_point(_swap_marks(text)),
        lambda row: (
            f"{shown(text[row])} may be written with a decimal comma, and the first rows do not settle it; "
            "set data.decimal to ',' or '.'"
        ),
        skippable=False,
    )


@numba.njit(nogil=True, cache=True, inline="always")
def _log_bucket(size: float) -> int:
    return int(size) if size <= 2 else 2 + int(np.log(min(size, 1e300)) ** 2)


@numba.njit(nogil=True, cache=True)
def log_buckets(numbers: np.ndarray) -> np.ndarray:
    """Whole numbers up to 2 in size keep a bucket each; larger ones share buckets of floor(ln(x)^2)."""
    buckets, known = np.empty(len(numbers), np.int64), np.full(_SMALL_WHOLE_NUMBERS, -1, np.int32)
    for row in range(len(numbers)):
        size = abs(numbers[row])
        if np.isnan(size):
            buckets[row] = MISSING_BUCKET
            continue
        if size < len(known) and size == int(size):
            if known[int(size)] < 0:
                known[int(size)] = _log_bucket(size)
            bucket = np.int64(known[int(size)])
        else:
            bucket = _log_bucket(size)
        buckets[row] = -bucket if numbers[row] < 0 else bucket
    return buckets
