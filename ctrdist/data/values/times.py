"""Dates and times, as seconds since 1970."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrdist.data.values.base import Spelling, blank_missing, is_text, matches, refuse, shown, through_distinct
from ctrdist.data.values.numbers import MISSING_BUCKET, NUMBER, parse_numbers
from ctrdist.data.values.tokens import as_text

UNIX = "unix"

_DAY = 86_400
_EPOCH = datetime(1970, 1, 1)
_DAY_AND_CLOCK = (
    r"(?is)^(?P<day>.*?)(?:(?:[\sT,:_]|\sat\s)+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"[\s\x{202f}]*(?:(?P<half>[ap])\.?m\.?)?\s*(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<ahead>\d\d):?(?P<and>\d\d)?)?)?$"
)
_WEEKDAY_OR_SUFFIX = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")
_NAMED_MONTHS = [form.format(m) for form in ("%d {} %Y", "{} %d %Y", "%Y {} %d", "{} %d %y") for m in ("%b", "%B")]
_DAY_PATTERNS = {
    "plain": ("%Y %m %d", *_NAMED_MONTHS, "%d %b %y"),
    "day first": ("%d %m %Y", "%d %m %y"),
    "month first": ("%m %d %Y", "%m %d %y"),
    "year first": ("%y %m %d",),
}


@dataclass(frozen=True)
class Times:
    """Float64, with NaN where the value is missing."""

    clock: np.ndarray
    """By the clock as written: that is when the user saw the advert."""
    ahead: np.ndarray | float = 0.0
    """How far that clock is ahead of UTC."""

    @property
    def instants(self) -> np.ndarray:
        return self.clock - self.ahead

    def part(self, name: str) -> np.ndarray:
        seconds = np.floor(np.nan_to_num(self.clock)).astype(np.int64)
        weekdays = (seconds // _DAY + 3) % 7
        parts = {"hour": seconds // 3600 % 24, "weekday": weekdays, "weekend": weekdays // 5}[name]
        return np.where(np.isnan(self.clock), MISSING_BUCKET, parts)


def parse_times(values: pa.Array, pattern: str | None, spelling: Spelling, *, counters: bool = False) -> Times:
    """With `counters`, small numbers such as day 1, 2, 3 pass as they are: they order rows, but have no calendar."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        clock = _seconds(pc.local_timestamp(values) if getattr(values.type, "tz", None) else values)
        return Times(clock, np.round(clock - _seconds(values)))
    numeric = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    text = values.cast(pa.string()) if numeric and pattern in (None, UNIX) else as_text(values)
    if pattern is None:
        with suppress(pa.ArrowInvalid):
            text[:1].cast(pa.timestamp("us"))  # a cast that fails on every row is slow
            return Times(_seconds(text.cast(pa.timestamp("us"))))
    with through_distinct(text) as (distinct, slots):
        distinct = blank_missing(distinct)
        if pattern not in (None, UNIX):
            clock, ahead = _by_pattern(distinct, str(pattern))
        else:
            is_number = matches(distinct, NUMBER) | (pattern == UNIX)
            numbers = _from_numbers(pc.if_else(is_number, distinct, None), counters=counters, sure=pattern == UNIX)
            clock, ahead = _from_words(pc.if_else(is_number, None, distinct), spelling.day_first)
            clock = np.where(is_number, numbers, clock)
    return Times(clock[slots], ahead[slots])


def _seconds(times: pa.Array) -> np.ndarray:
    microseconds = times.cast(pa.timestamp("us", getattr(times.type, "tz", None)), safe=False).cast(pa.int64())
    return microseconds.to_numpy(zero_copy_only=False) / 1e6


def _by_pattern(text: pa.Array, pattern: str) -> tuple[np.ndarray, np.ndarray]:
    clock, ahead = np.full(len(text), np.nan), np.zeros(len(text))
    for row, value in enumerate(text.to_pylist()):
        with suppress(ValueError, TypeError, re.error):
            time = datetime.strptime(value, pattern)
            clock[row] = (time.replace(tzinfo=None) - _EPOCH).total_seconds()
            ahead[row] = offset.total_seconds() if (offset := time.utcoffset()) else 0
    refuse(
        pc.and_(text.is_valid(), np.isnan(clock)), lambda row: f"{shown(text[row])} is not a time of the form {pattern}"
    )
    return clock, ahead


def _from_numbers(text: pa.Array, *, counters: bool, sure: bool) -> np.ndarray:
    """Unix times in seconds or a finer unit. The windows leave out runs of digits such as 2024013112."""
    numbers = parse_numbers(text, Spelling("."))
    seconds = np.where(np.abs(numbers) < (1e11 if sure else 2e9), numbers, np.nan)
    if not (counters or sure):
        seconds[seconds < 1e8] = np.nan
        for row in np.flatnonzero((numbers >= 1900_00_00) & (numbers < 2100_00_00)):
            with suppress(ValueError):
                seconds[row] = (datetime.strptime(f"{numbers[row]:.0f}", "%Y%m%d") - _EPOCH).total_seconds()
    for unit in (1e3, 1e6, 1e9):
        low, high = (1e8, 1e11) if sure else (6e8, 2e9)
        seconds = np.where((numbers >= low * unit) & (numbers < high * unit), numbers / unit, seconds)
    refuse(
        np.isnan(seconds) & ~np.isnan(numbers),
        lambda row: f"{shown(text[row])} is not plainly a time; set its format, such as %y%m%d%H or {UNIX}",
    )
    return seconds


@lru_cache(2**16)
def _readings(day: str) -> dict[str, float]:
    """The start of the day that this text could mean, under each order of its parts."""
    words = " ".join(re.split(r"[-/.,\s]+", _WEEKDAY_OR_SUFFIX.sub("", day))).strip()
    readings = {}
    for order, patterns in _DAY_PATTERNS.items() if len(words) < 30 else ():
        for pattern in patterns:
            with suppress(ValueError):
                readings[order] = (datetime.strptime(words, pattern) - _EPOCH).total_seconds()
                break
    return readings


def _split_day_and_clock(text: pa.Array) -> dict[str, pa.Array]:
    parts = pc.extract_regex(text, _DAY_AND_CLOCK)
    return {field.name: part for field, part in zip(parts.type, parts.flatten(), strict=True)}


def find_day_order(columns: Iterable[pa.Array]) -> bool | None:
    """Whether dates such as 01/02/2024 have the day first, if all of them can be read in only one way."""
    orders = set(_DAY_PATTERNS)
    for column in filter(is_text, columns):
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
        text = text.filter(matches(text, r"(?:[a-z]+\W+)?\d\d?[-/. ]+\d\d?[-/., ]+\d\d.*"))
        for day in _split_day_and_clock(text)["day"].unique().to_pylist():
            orders &= set(_readings(day)) or orders
    return {"day first": True, "month first": False}.get(orders.pop()) if len(orders) == 1 else None


def _from_words(text: pa.Array, day_first: bool | None) -> tuple[np.ndarray, np.ndarray]:
    parts = _split_day_and_clock(text)
    orders = _DAY_PATTERNS if day_first is None else ("plain", "day first" if day_first else "month first")
    with through_distinct(parts["day"]) as (days, slots):
        choices = [{start for o, start in _readings(day or "").items() if o in orders} for day in days.to_pylist()]
        refuse(
            np.array([len(starts) > 1 for starts in choices], bool),
            lambda row: f"{shown(days[row])} can be read as more than one date; set data.day_first to true or false",
            skippable=False,
        )
    hour, minute, second, ahead, ahead_minutes = (
        np.nan_to_num(parse_numbers(_with_point(parts[name]), Spelling(".")))
        for name in ("hour", "minute", "second", "ahead", "and")
    )
    morning, afternoon = matches(parts["half"], "a"), matches(parts["half"], "p")
    wrong = (hour > np.where(morning | afternoon, 12, 23)) | (minute > 59) | (second >= 61)
    hour = np.where(morning | afternoon, hour % 12 + 12 * afternoon, hour)
    clock = np.array([min(starts, default=np.nan) for starts in choices])[slots] + 3600 * hour + 60 * minute + second
    example = {None: "2024-01-31", True: "31/01/2024", False: "01/31/2024"}[day_first]
    refuse(
        pc.and_(text.is_valid(), wrong | np.isnan(clock)),
        lambda row: f"{shown(text[row])} is not a time such as {example} 23:59; set its format if it has another",
    )
    return clock, np.where(matches(parts["sign"], "-"), -1, 1) * (3600 * ahead + 60 * ahead_minutes)


def _with_point(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(text, ""), None, pc.replace_substring(text, ",", "."))
