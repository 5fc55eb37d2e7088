"""How good each user's list of items is."""

import numpy as np

from ctrdist.config.job import CUTOFFS, RANKING_METRICS
from ctrdist.tasks.click import Metrics


def ranking_metrics(hits: np.ndarray, relevant: np.ndarray) -> Metrics:
    """Means over users. `hits` is (users, max(CUTOFFS)), and `relevant` counts the items that each could have hit."""
    metrics: Metrics = dict.fromkeys(RANKING_METRICS)
    discounts = 1 / np.log2(2 + np.arange(max(CUTOFFS)))
    for cutoff in CUTOFFS if len(hits) else ():
        found, ideal = hits[:, :cutoff].sum(1), np.cumsum(discounts)[np.minimum(relevant, cutoff) - 1]
        gains = {"hr": found > 0, "recall": found / relevant, "ndcg": hits[:, :cutoff] @ discounts[:cutoff] / ideal}
        metrics |= {f"{name}@{cutoff}": float(values.mean()) for name, values in gains.items()}
    return metrics | {"ranked_users": len(hits)}
