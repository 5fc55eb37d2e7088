"""Parsing raw columns: labels, numbers, times and lists."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrdist.config import Feature
from ctrdist.data.chunk import BadValue
from ctrdist.data.rows import Ragged
from ctrdist.data.tokens import as_text, token_keys
from ctrdist.hashing import mix_each, salt

DEFAULT_MAX_LENGTH = 50

_LABEL_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_MISSING_WORDS = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"])
_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_MISSING_BUCKET = np.iinfo(np.int64).min
_BUCKET_SALT = salt("bucket")


class LabelParser:
    """Reads binary labels. It remembers how a negative was spelt, since -1, 0 and 1 together are three classes."""

    def __init__(self) -> None:
        self._negative: float | None = None

    def __call__(self, values: pa.Array) -> np.ndarray:
        distinct = as_text(values).fill_null("").dictionary_encode()
        spellings = distinct.indices.to_numpy()
        labels = np.empty(len(distinct.dictionary), np.float32)
        for spelling, text in enumerate(distinct.dictionary):
            word = text.as_py().strip()
            try:
                number = _LABEL_WORDS[word.lower()] if word.isalpha() else float(word)
            except (KeyError, ValueError):
                number = np.nan
            if number in (0, -1) and self._negative is None:
                self._negative = number
            if number not in (1, self._negative):
                problem = f"the label {word!r} is not binary" if word else "the label is missing"
                if number in (0, -1):
                    problem += f", since earlier rows have {self._negative:g}"
                raise BadValue(int(np.argmax(spellings == spelling)), f"{problem}; use 0/1, -1/1, true/false or yes/no")
            labels[spelling] = number == 1
        return labels[spellings]


def _blank_missing(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), _MISSING_WORDS), None, text)


def parse_numbers(values: pa.Array) -> np.ndarray:
    """Float64, with NaN where the value is missing."""
    try:
        numbers = values.cast(pa.float64(), safe=False)
    except pa.ArrowException:
        text = _blank_missing(as_text(values))
        row = pc.index(pc.match_substring_regex(text, _NUMBER, ignore_case=True), False).as_py()
        if row >= 0:
            raise BadValue(
                row, f"{text[row].as_py()!r} is not a number; write it as 1234.5, or leave it empty if it is missing"
            ) from None
        numbers = text.cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False)


def _log_buckets(values: pa.Array) -> np.ndarray:
    """Whole numbers up to 2 in size keep a bucket each; larger ones share buckets of floor(ln(x)^2)."""
    numbers = parse_numbers(values)
    size = np.minimum(np.abs(numbers), 1e300)
    buckets = np.copysign(np.where(size > 2, 2 + np.floor(np.log(np.fmax(size, 2)) ** 2), np.floor(size)), numbers)
    return np.where(np.isnan(numbers), _MISSING_BUCKET, buckets).astype(np.int64)


def _parse_times(values: pa.Array, pattern: str | None) -> pa.Array:
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return values.cast(pa.timestamp("s", getattr(values.type, "tz", None)), safe=False)
    distinct = _blank_missing(as_text(values)).dictionary_encode()
    times = []
    for spelling, text in enumerate(distinct.dictionary.to_pylist()):
        try:
            time = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
        except ValueError:
            raise BadValue(
                pc.index(distinct.indices, spelling).as_py(),
                f"{text!r} is not a time of the form {pattern or '2024-01-31 23:59:00'}; set the feature's format",
            ) from None
        times.append(time.replace(tzinfo=None))  # the clock as written: that is when the user saw the advert
    return pa.array(times, pa.timestamp("us")).take(distinct.indices)


def _time_part(values: pa.Array, feature: Feature) -> np.ndarray:
    times = _parse_times(values, feature.format)
    parts = pc.hour(times) if feature.type == "hour" else pc.day_of_week(times)
    if feature.type == "weekend":
        parts = pc.greater_equal(parts, 5).cast(pa.int64())
    return parts.fill_null(_MISSING_BUCKET).to_numpy()


def _list_keys(values: pa.Array, feature: Feature) -> Ragged:
    if not isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        values = pc.split_pattern(as_text(values), feature.separator or "|")
    owners = np.repeat(np.arange(len(values)), pc.list_value_length(values).fill_null(0).to_numpy())
    try:
        keys = token_keys(values.flatten())
    except BadValue as error:
        raise BadValue(int(owners[error.row]) if len(owners) else 0, str(error)) from None
    filled = keys != token_keys(pa.array([""]))[0]
    lists = Ragged(keys[filled], np.bincount(owners[filled], minlength=len(values)).astype(np.int32))
    kept = np.minimum(lists.lengths, feature.max_length or DEFAULT_MAX_LENGTH)
    # A history is oldest first, so its end matters most.
    return lists.pick(lists.starts + (lists.lengths - kept if feature.type == "sequence" else 0), kept)


def feature_keys(values: pa.Array, feature: Feature) -> np.ndarray | Ragged:
    """The keys that a feature looks up in its vocabulary."""
    if feature.type == "categorical":
        return token_keys(values)
    if feature.type in ("list", "sequence"):
        return _list_keys(values, feature)
    return mix_each(
        _log_buckets(values) if feature.type == "log_buckets" else _time_part(values, feature), _BUCKET_SALT
    )
