"""Labels and sample weights."""

import math

import numpy as np
import pyarrow as pa

from ctrdist.config import Meaning
from ctrdist.data.values.base import Spelling, refuse, shown, through_distinct
from ctrdist.data.values.numbers import parse_numbers
from ctrdist.data.values.tokens import as_text, token_keys

_WORDS = dict.fromkeys(("true", "yes", "t", "y"), 1.0) | dict.fromkeys(("false", "no", "f", "n"), 0.0)
_LARGEST_WEIGHT = 1e30


def binary_label(word: str) -> float:
    """1, 0 or -1, and NaN for anything else."""
    try:
        number = _WORDS[word.lower()] if word.isalpha() else float(word.replace(",", "."))
    except (KeyError, ValueError):
        return math.nan
    return number if number in (1, 0, -1) and not word.endswith(",000") else math.nan


def _keys(words: pa.Array) -> np.ndarray:
    return token_keys(pa.array([word.casefold().replace(",", ".") for word in words.to_pylist()], pa.string()))


def parse_labels(values: pa.Array, meaning: Meaning, spelling: Spelling, *, advises: bool = True) -> np.ndarray:
    """A rating, or 1 for a positive and 0 or -1 for a negative as it was spelt. One of `drop_labels` is NaN."""
    with through_distinct(as_text(values).fill_null("")) as (words, slots):
        dropped = np.isin(_keys(words), _keys(pa.array(meaning.drop_labels))) if meaning.drop_labels else False
        if meaning.label_threshold is not None or meaning.scale:
            kept = pa.array(words.to_pylist(), mask=np.broadcast_to(dropped, len(words)).copy())
            numbers = parse_numbers(kept, spelling if values.type == words.type else Spelling("."))
            if meaning.scale:
                low, high = meaning.scale
                labels = np.where((numbers >= low) & (numbers <= high), numbers, np.nan)
                advice = f"a rating from {low:g} to {high:g}; see data.scale and data.drop_labels"
            else:
                labels, advice = np.where(np.isnan(numbers), np.nan, numbers >= meaning.label_threshold), "a number"
        elif meaning.label_values:
            found, (negative, positive) = _keys(words), _keys(pa.array(meaning.label_values))
            labels = np.select([found == negative, found == positive], [0, 1], np.nan)
            advice = " or ".join(meaning.label_values)
        else:
            labels = np.array([binary_label(word.strip()) for word in words.to_pylist()])
            advice = (
                "binary; use 0/1, -1/1, true/false or yes/no"
                + ", or set data.label_threshold or data.label_values" * advises
            )
        refuse(
            np.isnan(labels) & np.logical_not(dropped),
            lambda row: (
                f"the label {shown(words[row])} is not {advice}"
                if words[row].as_py().strip()
                else "the label is missing"
            ),
        )
    return np.where(dropped, np.nan, labels).astype(np.float32)[slots]


def parse_sample_weights(values: pa.Array, spelling: Spelling) -> np.ndarray:
    weights = parse_numbers(values, spelling)
    refuse(
        ~((weights >= 0) & (weights < _LARGEST_WEIGHT)),
        lambda row: (
            "the weight is missing"
            if np.isnan(weights[row])
            else f"the weight {shown(values[row])} is {'negative' if weights[row] < 0 else 'too large'}"
        ),
    )
    return weights.astype(np.float32)
