"""Lists of ids, their weights, and vectors: as list columns, or as text."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrdist.config import Feature
from ctrdist.config.features import MAX_LIST_LENGTH
from ctrdist.data.rows import Ragged
from ctrdist.data.values.base import Spelling, holds, is_list, is_text, matches, refuse, through_entries
from ctrdist.data.values.numbers import parse_numbers
from ctrdist.data.values.tokens import MISSING_KEY, as_text, token_keys

_LARGEST = 1e6  # keeps products of weights, and of vectors' numbers, finite in float32


@dataclass(frozen=True)
class Entries:
    """The entries of a column's lists, end to end."""

    values: pa.Array
    lengths: np.ndarray

    def where(self, keep: np.ndarray) -> "Entries":
        return self if keep.all() else Entries(self.values.filter(keep), Ragged(keep, self.lengths).sums())


def _without_brackets(text: pa.Array, separator: str) -> pa.Array:
    """Turns lists as Python and JSON print them, such as ['a', 'b'], into a|b."""
    inner = pc.replace_substring_regex(text, r"""^\s*\[\s*['"]?|['"]?\s*\]\s*$""", "")
    inner = pc.replace_substring_regex(inner, r"""['"],?\s+['"]|['"],['"]""", "\0")
    unquoted = pc.replace_substring(inner, ",", "\0")
    inner = pc.replace_substring(pc.if_else(matches(text, r"""(?s)\s*\[\s*['"].*"""), inner, unquoted), "\0", separator)
    return pc.if_else(matches(text, r"(?s)\s*\[[^\[\]]*\]\s*"), inner, text)


def split_entries(values: pa.Array, separator: str) -> Entries:
    if isinstance(values.type, pa.MapType):
        values = values.cast(pa.list_(values.type.field(0).type))
    if not is_list(values):
        text = as_text(values)
        text = pc.if_else(pc.equal(text, ""), None, text)
        values = pc.split_pattern(_without_brackets(text, separator) if holds(text, "[") else text, separator)
    lengths = pc.list_value_length(values).fill_null(0).to_numpy().astype(np.int32)
    refuse(lengths > MAX_LIST_LENGTH, lambda row: f"{lengths[row]:,} entries are over the limit of {MAX_LIST_LENGTH:,}")
    return Entries(values.flatten(), lengths)


def _ids_and_weights(entries: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Splits id:weight at its last colon. Pairs, as in a map column, need no splitting."""
    if pa.types.is_struct(entries.type) and entries.type.num_fields == 2:
        return tuple(entries.flatten())
    parts = pc.split_pattern(as_text(entries).fill_null(""), ":", max_splits=1, reverse=True)
    starts, has_weight = parts.offsets.to_numpy()[:-1], pc.list_value_length(parts).to_numpy() == 2
    return parts.values.take(starts), parts.values.take(pa.array(starts + 1, mask=~has_weight))


def parse_list(
    values: pa.Array, weights: pa.Array | None, feature: Feature, spelling: Spelling
) -> tuple[Ragged, Ragged | None]:
    """Each row's keys and, unless they are simply averaged, what each is multiplied by before they are summed."""
    entries = split_entries(values, feature.separator)
    ids, lengths, written_weights = entries.values, entries.lengths, None
    if weights is not None:
        given = split_entries(weights, feature.separator)
        refuse(given.lengths != lengths, lambda row: f"{lengths[row]} ids have {given.lengths[row]} weights")
        written_weights = given.values
    with through_entries(lengths):
        if feature.weighted:
            ids, written_weights = _ids_and_weights(ids)
        keys = token_keys(ids)
        scales = np.ones(len(keys)) if written_weights is None else parse_numbers(written_weights, spelling)
    places = Ragged(np.arange(len(keys)), lengths).where(keys != MISSING_KEY)
    # A sequence is oldest first, so its end matters most.
    places = (places.last if feature.type == "sequence" else places.first)(feature.kept_length)
    kept = places.lengths
    if not is_weighted(feature):
        return Ragged(keys[places.values], kept), None
    scales = np.nan_to_num(scales[places.values], nan=1.0).clip(-_LARGEST, _LARGEST)
    if feature.pooling == "mean":
        owners = places.owners
        totals = np.bincount(owners, np.abs(scales), len(kept))
        scales = scales / np.where(totals > 0, totals, 1)[owners]
    return Ragged(keys[places.values], kept), Ragged(scales.astype(np.float32), kept)


def is_weighted(feature: Feature) -> bool:
    return feature.weighted or feature.weights is not None or feature.pooling == "sum"


def vector_entries(values: pa.Array, separator: str) -> Entries:
    entries = split_entries(values, separator)
    if is_text(entries.values):  # NumPy pads the numbers that it prints with spaces
        entries = entries.where(
            pc.binary_length(pc.utf8_trim_whitespace(entries.values.fill_null("nan"))).to_numpy() > 0
        )
    return entries


def parse_vectors(values: pa.Array, feature: Feature, spelling: Spelling) -> np.ndarray:
    """(rows, size) float32. A missing vector is all NaN, and a missing number in one is 0."""
    assert feature.size is not None
    entries = vector_entries(values, feature.separator)
    lengths = entries.lengths
    refuse(
        (lengths != 0) & (lengths != feature.size),
        lambda row: f"the vector has {lengths[row]} numbers, not {feature.size}",
    )
    with through_entries(lengths):
        numbers = np.nan_to_num(parse_numbers(entries.values, spelling)).clip(-_LARGEST, _LARGEST)
    vectors = np.full((len(lengths), feature.size), np.nan, np.float32)
    vectors[lengths > 0] = numbers.reshape(-1, feature.size)
    return vectors
