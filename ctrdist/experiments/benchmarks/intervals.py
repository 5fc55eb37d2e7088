"""How sure a difference between two models is."""

import numpy as np
from scipy import stats

CONFIDENCE = 0.95


def paired_interval(by_repeat: np.ndarray, by_block: np.ndarray) -> float | None:
    """Half the width of the interval around the mean of `by_repeat`, which are differences between paired runs.

    Seeds share their test rows, so their spread says nothing of the luck of those rows. `by_block` adds it: the same
    difference, averaged over seeds, on each of some random blocks of the rows. The two combine as in Welch's test.
    """
    samples = [each for each in (by_repeat, by_block[np.isfinite(by_block)]) if len(each) > 1]
    if not samples:
        return None
    variances = np.array([each.var(ddof=1) / len(each) for each in samples])
    if not variances.sum():
        return 0.0
    freedom = variances.sum() ** 2 / (variances**2 / [len(each) - 1 for each in samples]).sum()
    return float(stats.t.ppf((1 + CONFIDENCE) / 2, freedom) * variances.sum() ** 0.5)


def verdict(gain: float, half_width: float | None, claimed: float) -> str:
    """On the claim that the true gain is positive, and at least `claimed`."""
    if half_width is None:
        return "cannot tell"
    if gain - half_width > 0:
        return "held" if gain + half_width >= claimed else "held, but by less"
    return "did not hold" if gain + half_width < claimed or gain + half_width <= 0 else "cannot tell"
