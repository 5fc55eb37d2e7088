"""What a model is trained to do: its loss, its scores and its metrics."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ctrdist.config.job import LOSSES
from ctrdist.schema import Schema
from ctrdist.tasks.click import Click, Clicks, Metrics
from ctrdist.tasks.ratings import Grades, Rating

__all__ = ["Metrics", "Task", "make_task", "merit"]


class Task(Protocol):
    outputs: int
    labels: tuple[str, ...]
    """Their names, if there are several."""
    headline: tuple[str, ...]
    """The metrics to show while training."""

    def initial_bias(self, positive_shares: np.ndarray) -> np.ndarray | float:
        """The outputs that are best before anything is learnt, from a share for each label."""

    def loss_sum(self, outputs: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor: ...

    def divergence_sum(self, outputs: Tensor, taught: Tensor, weights: Tensor | None) -> Tensor:
        """How far outputs are from a teacher's, for distillation."""

    def predicted(self, outputs: Tensor) -> Tensor:
        """The scores: one for each row or, with several labels, for each row and label."""

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        """What `predict` returns, in float32."""

    def appeal(self, outputs: np.ndarray) -> np.ndarray:
        """What items are ranked by."""

    def metrics(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Metrics: ...


def make_task(name: str | None, schema: Schema, negatives: int | None, device: torch.device | None = None) -> Task:
    if (ratings := schema.ratings) is None:
        return Clicks(schema.labels) if schema.labels else Click()
    return Grades(ratings, negatives or 0, device) if name == "grades" else Rating(ratings)


def merit(metrics: Metrics, monitor: str) -> float:
    """The figure to maximise. Where the rows leave the monitored one undefined, the loss stands in."""
    if metrics.get(monitor) is None:
        monitor = "mean_logloss" if monitor == "mean_auc" else next(loss for loss in LOSSES if loss in metrics)
    return float(-metrics[monitor] if monitor in LOSSES else metrics[monitor])
