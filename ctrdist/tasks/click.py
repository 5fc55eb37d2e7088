"""Predicting a yes or a no."""

import math
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from ctrdist.auc import exact_auc

Metrics = dict[str, Any]


class Click:
    outputs = 1

    def initial_bias(self, mean_label: float) -> float:
        return math.log(mean_label / (1 - mean_label))

    def loss_sum(self, outputs: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], labels, weights, reduction="sum")

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -outputs[:, 0].astype(np.float64))).astype(np.float32)

    def metrics(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Metrics:
        """AUC is taken over the float32 scores that `predict` writes, so that anyone can reproduce it from them."""
        logits, scores, positive = outputs[:, 0].astype(np.float64), self.scores(outputs), labels == 1
        logloss, rate, mean_score = (
            float(np.average(values.astype(np.float64), weights=weights))
            for values in (np.logaddexp(0, np.where(positive, -logits, logits)), positive, scores)
        )
        metrics: Metrics = {
            "auc": None,
            "logloss": logloss,
            "normalized_entropy": None,
            "calibration": mean_score / rate if rate else None,
            "rows": len(labels),
        }
        counted = positive if weights is None else positive[weights > 0]
        if counted.all() or not counted.any() or not 0 < rate < 1:
            return metrics | {"note": f"every row is {'positive' if rate else 'negative'}, so AUC is undefined"}
        entropy = -rate * math.log(rate) - (1 - rate) * math.log1p(-rate)
        return metrics | {"auc": exact_auc(scores, positive, weights), "normalized_entropy": logloss / entropy}

    def merit(self, metrics: Metrics, monitor: str) -> float:
        return float(metrics["auc"] if monitor == "auc" and metrics["auc"] is not None else -metrics["logloss"])
