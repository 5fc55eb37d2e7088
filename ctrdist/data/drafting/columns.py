"""What kind of feature a column looks like."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrdist.config import Feature
from ctrdist.data.values.base import BadValues, Spelling, blank_missing, holds, is_list, is_text, matches
from ctrdist.data.values.lists import parse_vectors, split_entries, vector_entries
from ctrdist.data.values.numbers import NUMBER, parse_numbers
from ctrdist.data.values.times import parse_times
from ctrdist.data.values.tokens import MISSING_KEY, token_keys

_ID_WORDS = "id|ids|uid|uuid|guid|key|code|zip|zipcode|postcode|user|item|sku|asin|hash|type|cate|category|brand|city"
_AMOUNT_WORDS = "price|cost|count|cnt|num|amount|total|age|duration|length|size|score|views|days|income|spend|quantity"
_TIME_WORDS = "time|timestamp|stamp|ts|date|datetime|day|hour|at|epoch"
_ORDER_WORDS = "hist|history|seq|sequence|recent|last|previous|prev"
_LIST_WORDS = f"{_ORDER_WORDS}|tags|genres|genre|keywords|ids|list|categories|interests"
_LOOSE_NUMBER = rf"{NUMBER}|[+\x{{2212}}-]?[\d.,' \x{{a0}}\x{{202f}}\x{{2019}}]*\d(e[+-]?\d+)?"
_LOOSE_DATE = r".*\d[-/. ,].*\d\d.*"
_WITH_UNIT = r"\p{Sc}\s?[\d.,]+|[\d.,]+\s?[\p{Sc}%]|[\d.,]+ \pL{1,4}"
_STRAY_SHARE = 0.05
_DIGIT_PATTERNS = {8: "%y%m%d%H", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_FEW_VALUES = 32
_ROWS_FOR_BUCKETS = 5000
_ROWS_FOR_ROW_ID = 20
_SHORTEST_VECTOR = 2
_ENTRIES_COMPARED = 32

Spec = dict[str, Any]


@dataclass
class Guess:
    """`features` are by the suffix that their names get. Without any, the column is left out, and `note` says why."""

    type: str
    features: dict[str, Spec] = field(default_factory=dict)
    note: str = ""
    numbers: np.ndarray | None = None
    """For each row, where their order means something."""


def _one(kind: str, numbers: np.ndarray | None = None, **options: Any) -> Guess:
    return Guess(kind, {"": {"type": kind, **options}}, numbers=numbers)


class Column:
    def __init__(self, name: str, values: pa.Array) -> None:
        self.name, self.values = name, values
        self._words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        values = self.values
        if is_list(values) and not pa.types.is_nested(values.type.value_type):
            starts = pc.list_slice(values, 0, _ENTRIES_COMPARED, return_fixed_size_list=False)
            values = pc.binary_join(starts.cast(pa.list_(pa.string())), "|")
        elif pa.types.is_nested(values.type):
            values = pa.array([str(value)[:200] if value else None for value in values.to_pylist()], pa.string())
        text = pc.utf8_trim_whitespace(pc.if_else(values.is_null(nan_is_null=True), None, values.cast(pa.string())))
        return text.fill_null("").dictionary_encode()

    @property
    def codes(self) -> np.ndarray:
        return self._encoded.indices.to_numpy()

    @cached_property
    def _written(self) -> pa.Array:
        """Each code's text, or null if it means missing."""
        return blank_missing(self._encoded.dictionary)

    @cached_property
    def distinct(self) -> pa.Array:
        return self._written.drop_null()

    @cached_property
    def filled(self) -> int:
        return int(self._written.is_valid().to_numpy(zero_copy_only=False)[self.codes].sum())

    @cached_property
    def looks_numeric(self) -> bool:
        """Leading zeros mark ids."""
        if pa.types.is_boolean(self.values.type) or not _all_match(self.distinct, _LOOSE_NUMBER):
            return False
        return pa.types.is_floating(self.values.type) or not matches(self.distinct, r"0\d+").any()

    def value_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The values that are not missing, as text, and how often each occurs."""
        filled = self._written.is_valid().to_numpy(zero_copy_only=False)
        return self.distinct.to_numpy(zero_copy_only=False), np.bincount(self.codes)[filled]

    def profile(self, guess: Guess) -> dict[str, Any]:
        """Among ids, a word such as NA is a value like any other."""
        missing, distinct = len(self.codes) - self.filled, len(self.distinct)
        if guess.type == "categorical":
            empty = pc.index(self._encoded.dictionary, "").as_py()
            missing, distinct = int((self.codes == empty).sum()), len(self._written) - (empty >= 0)
        summary = {"missing": missing / len(self.codes), "distinct": distinct}
        return {"name": self.name, "type": guess.type, **summary, "note": guess.note}

    def named_like(self, words: str) -> bool:
        return not self._words.isdisjoint(words.split("|"))

    def guess(self, spelling: Spelling) -> Guess:
        """Raises BadValues if the values are of a clear kind, but can be read in two ways."""
        if pa.types.is_nested(self.values.type):
            return self._as_list("|") or Guess("nested", note="its values are neither ids nor numbers")
        quantity = self._as_time(spelling) or self._as_number(spelling) or self._but_for_strays(spelling)
        return quantity or self._as_text_list(spelling) or self._as_id()

    def _but_for_strays(self, spelling: Spelling) -> Guess | None:
        """A few bad cells do not make prices or dates into ids. Reading the column will then name the first."""
        for pattern in (_LOOSE_NUMBER, _LOOSE_DATE):
            if matches(self.distinct[:100], pattern).mean() > 0.5:
                fits = matches(self._written, pattern)[self.codes]
                if (1 - _STRAY_SHARE) * self.filled <= fits.sum() < self.filled:
                    others = Column(self.name, pc.if_else(fits, self.values, None))
                    guess = others._as_time(spelling) or others._as_number(spelling)
                    return guess if guess and guess.type not in ("categorical", "row id") else None
        return None

    def _as_time(self, spelling: Spelling) -> Guess | None:
        patterns: list[str | None] = [None]
        if _all_match(self.distinct, NUMBER):
            like_unix = len(self.distinct) > self.filled / 2 and _all_match(
                self.distinct, r"1[2-9]\d{8}(\d{3})?(\.\d+)?"
            )
            if not (like_unix or self.named_like(_TIME_WORDS)) or self.named_like(_ID_WORDS):
                return None
            patterns.append(_DIGIT_PATTERNS.get(len(self.distinct[0].as_py())))
        elif not _all_match(self.distinct, _LOOSE_DATE):
            return None
        for pattern in dict.fromkeys(patterns):
            try:
                parse_times(self.distinct[:100], pattern, spelling)
                clock = parse_times(self.values, pattern, spelling).clock
            except BadValues as error:
                if error.skippable:
                    continue
                raise
            parts = ["hour", "weekday"] if np.nansum(clock % 86_400) else ["weekday"]
            options = {"column": self.name} | ({"format": pattern} if pattern else {})
            return Guess("time", {f"_{part}": {"type": part, **options} for part in parts}, " and ".join(parts))
        return None

    def _as_number(self, spelling: Spelling) -> Guess | None:
        if not self.looks_numeric or (self.named_like(_LIST_WORDS) and holds(self.distinct, ",")):
            return None
        try:
            numbers = parse_numbers(self._written, spelling if is_text(self.values) else Spelling("."))[self.codes]
        except BadValues as error:
            if error.skippable:
                return None
            raise
        finite = numbers[np.isfinite(numbers)]
        spread = "quantile_buckets" if len(numbers) >= _ROWS_FOR_BUCKETS else "numeric"
        if not len(finite) or (finite != np.floor(finite)).any():
            return _one(spread, numbers)
        if not self.named_like(_AMOUNT_WORDS) and (self.named_like(_ID_WORDS) or np.abs(finite).max() >= 2**53):
            return self._as_id()
        if self._never_repeats and (np.ptp(finite) < 2 * len(finite) or (np.diff(finite) > 0).all()):
            return self._as_id()
        # Counts crowd near zero and have a long tail.
        if len(self.distinct) > _FEW_VALUES // 2 and 20 * np.median(np.abs(finite)) <= finite.max():
            return _one("log_buckets", numbers)
        if len(self.distinct) > _FEW_VALUES and (self.named_like(_AMOUNT_WORDS) or self._never_repeats):
            return _one(spread, numbers)
        return _one("categorical", numbers)

    @property
    def _never_repeats(self) -> bool:
        return len(self.distinct) == self.filled >= _ROWS_FOR_ROW_ID

    def _as_id(self) -> Guess:
        lengths = pc.utf8_length(self.distinct).to_numpy()
        mostly_single = len(self.distinct) > 0.9 * self.filled
        if mostly_single and lengths.mean() > 50 and matches(self.distinct, r"(?s).*\s.*\s.*").mean() > 0.5:
            return Guess("text", note="free text")
        if mostly_single and _all_match(self.distinct, _WITH_UNIT):
            return Guess("text", note="numbers with a unit; without it they could be used")
        if self._never_repeats or len(self.distinct) > max(0.999 * self.filled, _ROWS_FOR_BUCKETS):
            return Guess("row id", note="no value repeats" if self._never_repeats else "hardly a value repeats")
        return _one("categorical")

    def _as_text_list(self, spelling: Spelling) -> Guess | None:
        if _all_match(self.distinct, r"(?s)\[[^\[\]]*\]"):
            return self._as_list("|" if holds(self.distinct, ",") or holds(self.distinct, "'") else " ", spelling)
        for separator in "|^;, ":
            if not holds(self.distinct, separator) or pc.match_substring(
                self.distinct, separator
            ).true_count < 0.02 * len(self.distinct):
                continue
            pieces = pc.utf8_trim_whitespace(split_entries(self.distinct, separator).values)
            # Commas and spaces also occur in names, whose words repeat far less than a list's entries.
            repeats = len(pieces) > (10 if separator == " " else 4) * len(pieces.unique())
            wordy = separator == " " and not _all_match(pieces.unique(), r"\S*\d\S*|")
            if (
                separator in "|^"
                or self.named_like(_LIST_WORDS)
                or _all_match(pieces, NUMBER)
                or (repeats and not wordy)
            ):
                return self._as_list(separator, spelling)
        return None

    def _as_list(self, separator: str, spelling: Spelling = Spelling(".")) -> Guess | None:  # noqa: B008
        values = self.values if pa.types.is_nested(self.values.type) else self._written
        if not (is_list(values) or is_text(values) or pa.types.is_map(values.type)):
            return None
        options: Spec = {} if separator == "|" else {"separator": separator}
        entries = vector_entries(values, separator)
        if pa.types.is_struct(entries.values.type) and entries.values.type.num_fields == 2:
            weights = entries.values.type.field(1).type
            return (
                _one("list", weighted=True) if pa.types.is_floating(weights) or pa.types.is_integer(weights) else None
            )
        if pa.types.is_nested(entries.values.type):
            return None
        sizes, text = np.unique(entries.lengths[entries.lengths > 0]), entries.values[:100_000].cast(pa.string())
        if matches(text, r"\s*[+-]?\d*([.,]\d*[1-9]\d*|[.,]?\d*e-\d+)\s*").any():
            with suppress(BadValues):
                if len(sizes) == 1 and sizes[0] >= _SHORTEST_VECTOR:
                    parse_vectors(values, Feature(type="vector", size=sizes[0], separator=separator), spelling)
                    return _one("vector", size=int(sizes[0]), **options)
            if _all_match(pc.utf8_trim_whitespace(text.drop_null()), NUMBER):
                return Guess(
                    "numbers", note="lists of numbers that differ in length; they may be another list's weights"
                )
        if _all_match(text.drop_null(), rf"[^:]+:{NUMBER}"):
            return _one("list", weighted=True, **options)
        return _one("sequence" if self.named_like(_ORDER_WORDS) else "list", **options)

    def ids(self, spec: Spec) -> np.ndarray:
        """The distinct keys of a column of ids, or of lists of them."""
        values = (
            self.distinct
            if spec["type"] == "categorical"
            else split_entries(self.values, spec.get("separator", "|")).values
        )
        return np.setdiff1d(token_keys(values), [MISSING_KEY])


def _all_match(text: pa.Array, pattern: str) -> bool:
    return len(text) > 0 and bool(matches(text[:100], pattern).all() and matches(text, pattern).all())
