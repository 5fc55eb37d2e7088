"""Predicting a yes or a no, or several."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctrdist.auc import exact_auc

Metrics = dict[str, Any]


class Click:
    outputs = 1
    labels: tuple[str, ...] = ()
    headline: tuple[str, ...] = ("auc", "logloss")

    def initial_bias(self, positive_shares: np.ndarray) -> np.ndarray:
        return np.log(positive_shares / (1 - positive_shares))

    def loss_sum(self, outputs: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
        each = None if weights is None else weights.unsqueeze(1)
        return functional.binary_cross_entropy_with_logits(outputs, labels.view_as(outputs), each, reduction="sum")

    def divergence_sum(self, outputs: Tensor, taught: Tensor, weights: Tensor | None) -> Tensor:
        targets = taught.sigmoid()
        return self.loss_sum(outputs, targets, weights) - self.loss_sum(taught, targets, weights)

    def predicted(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid().squeeze(1)

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return self.predicted(torch.from_numpy(outputs.astype(np.float64))).numpy().astype(np.float32)

    def appeal(self, outputs: np.ndarray) -> np.ndarray:
        return self.scores(outputs[:, :1])

    def metrics(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Metrics:
        """AUC is taken over the float32 scores that `predict` writes, so that anyone can reproduce it from them."""
        logits, scores, positive = outputs[:, 0].astype(np.float64), self.appeal(outputs), labels == 1
        flagged = scores >= 0.5

        def mean(values: np.ndarray) -> float:
            return float(np.average(values.astype(np.float64, copy=False), weights=weights))

        logloss, rate = mean(np.logaddexp(0, np.where(positive, -logits, logits))), mean(positive)
        flagged_rate, hit_rate = mean(flagged), mean(flagged & positive)
        metrics: Metrics = {
            "auc": None,
            "logloss": logloss,
            "normalized_entropy": None,
            "calibration": mean(scores) / rate if rate else None,
            "rmse": math.sqrt(mean(np.square(scores.astype(np.float64) - positive))),
            "accuracy": mean(flagged == positive),
            "precision": hit_rate / flagged_rate if flagged_rate else None,
            "recall": hit_rate / rate if rate else None,
            "f1": 2 * hit_rate / (rate + flagged_rate) if rate + flagged_rate else None,
            "rows": len(labels),
        }
        counted = positive if weights is None else positive[weights > 0]
        if counted.all() or not counted.any() or not 0 < rate < 1:
            return metrics | {"note": f"every row is {'positive' if rate else 'negative'}, so AUC is undefined"}
        entropy = -rate * math.log(rate) - (1 - rate) * math.log1p(-rate)
        return metrics | {"auc": exact_auc(scores, positive, weights), "normalized_entropy": logloss / entropy}


class Clicks(Click):
    """An output for each label, and the sum of their losses. The first label's metrics also stand at the top."""

    headline = ("mean_auc", "mean_logloss")

    def __init__(self, labels: tuple[str, ...]) -> None:
        self.labels, self.outputs = labels, len(labels)

    def metrics(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Metrics:
        each = {name: Click().metrics(outputs[:, [n]], labels[:, n], weights) for n, name in enumerate(self.labels)}
        found = {key: [m[key] for m in each.values() if m[key] is not None] for key in ("auc", "logloss")}
        means = {f"mean_{key}": float(np.mean(values)) if values else None for key, values in found.items()}
        return each[self.labels[0]] | means | {"labels": each}
