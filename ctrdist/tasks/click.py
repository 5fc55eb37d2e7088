"""Predicting a yes or a no."""

import math
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

Metrics = dict[str, Any]


def exact_auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive outranks a negative, a tie counting half."""
    positives, negatives = np.sort(scores[positive]), np.sort(scores[~positive])
    twice_wins = sum(int(np.searchsorted(negatives, positives, side).sum()) for side in ("left", "right"))
    return twice_wins / (2 * len(positives) * len(negatives))


class Click:
    outputs = 1

    def initial_bias(self, mean_label: float) -> float:
        return math.log(mean_label / (1 - mean_label))

    def loss_sum(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], labels, reduction="sum")

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -outputs[:, 0].astype(np.float64))).astype(np.float32)

    def metrics(self, outputs: np.ndarray, labels: np.ndarray) -> Metrics:
        """AUC is taken over the float32 scores that `predict` writes, so that anyone can reproduce it from them."""
        logits, scores, positive = outputs[:, 0].astype(np.float64), self.scores(outputs), labels == 1
        logloss, rate = float(np.logaddexp(0, np.where(positive, -logits, logits)).mean()), float(positive.mean())
        metrics: Metrics = {
            "auc": None,
            "logloss": logloss,
            "normalized_entropy": None,
            "calibration": float(scores.mean(dtype=np.float64)) / rate if rate else None,
            "rows": len(labels),
        }
        if rate in (0, 1):
            return metrics | {"note": f"every row is {'positive' if rate else 'negative'}, so AUC is undefined"}
        entropy = -rate * math.log(rate) - (1 - rate) * math.log1p(-rate)
        return metrics | {"auc": exact_auc(scores, positive), "normalized_entropy": logloss / entropy}

    def merit(self, metrics: Metrics, monitor: str) -> float:
        return float(metrics["auc"] if monitor == "auc" and metrics["auc"] is not None else -metrics["logloss"])
