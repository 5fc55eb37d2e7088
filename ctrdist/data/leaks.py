"""Noticing a column that gives the label away."""

import re

import numpy as np

from ctrdist.auc import exact_auc

_TELLING_AUC = 0.98
_STANDARD_ERRORS = 3.3  # with a handful of clicks, a high AUC can be luck
_OUTCOME = re.compile(r"(?i)purchas|conver[st]|bought|buy|paid|revenue|dwell|install|label|target")


def find_leak(name: str, codes: np.ndarray, positive: np.ndarray, numbers: np.ndarray | None = None) -> str | None:
    """Says why a column is a likely leak, if it is. `codes` number its distinct values from 0."""
    clicks, rows = int(positive.sum()), len(positive)
    if clicks in (0, rows):
        return None
    rate, counts, hits = clicks / rows, np.bincount(codes), np.bincount(codes, positive)
    if np.count_nonzero(counts) == 2 and np.all((hits == 0) | (hits == counts)):
        return "it is a copy of the label"

    # Each row is scored by the other rows of its value, so that a mere row id earns nothing.
    auc = exact_auc((hits[codes] - positive + rate) / counts[codes], positive)
    if numbers is not None:
        auc = max(auc, 0.5 + abs(exact_auc(np.nan_to_num(numbers, nan=-np.inf), positive) - 0.5))
    if auc >= _TELLING_AUC and auc - 0.5 > _STANDARD_ERRORS * ((rows + 1) / (12 * clicks * (rows - clicks))) ** 0.5:
        return f"it alone predicts the label, with AUC {auc:.3f}"

    # What follows a click, such as a purchase or a dwell time, has one value in all the other rows.
    usual = (counts - hits).argmax()
    unusual, unusual_hits = rows - counts[usual], clicks - hits[usual]
    if unusual and unusual_hits >= 0.995 * unusual and rate < 0.9 and (rate**unusual < 1e-5 or _OUTCOME.search(name)):
        return "it varies only in positive rows, as what follows a click does"
    return None
