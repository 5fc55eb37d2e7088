"""How to read a label column as yes or no."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from ctrdist.config import Meaning
from ctrdist.data.drafting.columns import Column
from ctrdist.data.values.base import Spelling, is_text
from ctrdist.data.values.labels import binary_label
from ctrdist.data.values.numbers import parse_numbers

_STRAY_SHARE = 0.02


def guess_label_rule(column: Column, given: Meaning, spelling: Spelling) -> tuple[dict[str, Any], str]:
    """Settings for a label that is not plainly binary, and the reason for them.

    A few stray values among binary ones get none: they are bad rows, for reading to name.
    """
    if given.label_threshold is not None or given.label_values or given.scale:
        return {}, ""
    words, counts = column.value_counts()
    kept = ~np.isin(words, given.drop_labels)
    words, counts = words[kept], counts[kept]
    readings = np.array([binary_label(word) for word in words])
    binary = max(counts[np.isin(readings, pair)].sum() for pair in ((0, 1), (-1, 1)))
    if binary >= (1 - _STRAY_SHARE) * counts.sum() and (len(words) != 2 or not np.isnan(readings).any()):
        return {}, ""
    if column.looks_numeric:
        if len(words) > 2 and (readings == 1).any() and counts.sum() - binary <= 1:
            return {}, ""
        numbers = parse_numbers(pa.array(words, pa.string()), spelling if is_text(column.values) else Spelling("."))
        order = np.argsort(numbers)
        below = np.cumsum(counts[order])[:-1] / counts.sum()
        if not len(below) or not math.isfinite(threshold := float(numbers[order][1 + np.abs(below - 0.5).argmin()])):
            return {}, ""
        threshold = int(threshold) if threshold.is_integer() else threshold
        return {"label_threshold": threshold}, "not binary, so from here up is positive: the most even cut"
    if len(words) == 2:
        return {"label_values": words[np.argsort(-counts, kind="stable")].tolist()}, "the rarer is taken as positive"
    return {}, ""
