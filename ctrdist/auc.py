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
