"""The area under the ROC curve."""

import numpy as np


def exact_auc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The chance that a positive outranks a negative, a tie counting half."""
    positives, negatives = scores[positive], scores[~positive]
    if weights is None:
        positives, negatives = np.sort(positives), np.sort(negatives)
        twice_wins = sum(int(np.searchsorted(negatives, positives, side).sum()) for side in ("left", "right"))
        return twice_wins / (2 * len(positives) * len(negatives))
    order, above = np.argsort(negatives), weights[positive].astype(np.float64)
    below = np.cumsum(np.append(0, weights[~positive][order]), dtype=np.float64)
    wins = sum(above @ below[np.searchsorted(negatives[order], positives, side)] for side in ("left", "right"))
    return float(wins / (2 * above.sum() * below[-1]))


def grouped_auc(scores: np.ndarray, positive: np.ndarray, groups: np.ndarray) -> float | None:
    """The mean of each group's AUC, weighted by its rows. Groups of one class are left out."""
    groups, levels = (np.unique(each, return_inverse=True)[1] for each in (groups, scores))
    span = levels.max(initial=0) + 1
    places = groups * span + levels  # in order of group, then score
    negatives, rows, hits = np.sort(places[~positive]), np.bincount(groups), np.bincount(groups, positive)
    earlier_groups = np.searchsorted(negatives, groups[positive] * span)
    twice_wins = sum(np.searchsorted(negatives, places[positive], side) - earlier_groups for side in ("left", "right"))
    wins, pairs = np.bincount(groups[positive], twice_wins, len(rows)) / 2, hits * (rows - hits)
    mixed = pairs > 0
    return float(np.average(wins[mixed] / pairs[mixed], weights=rows[mixed])) if mixed.any() else None
