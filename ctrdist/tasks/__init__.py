"""What a model is trained to do: its loss, its scores and its metrics."""

from typing import Protocol

import numpy as np
from torch import Tensor

from ctrdist.tasks.click import Click, Metrics

__all__ = ["TASKS", "Metrics", "Task"]


class Task(Protocol):
    outputs: int

    def initial_bias(self, mean_label: float) -> float:
        """The output that is best before anything is learnt."""

    def loss_sum(self, outputs: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor: ...

    def divergence_sum(self, outputs: Tensor, taught: Tensor, weights: Tensor | None) -> Tensor:
        """How far outputs are from a teacher's, for distillation."""

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        """What `predict` returns, one float32 a row."""

    def metrics(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Metrics: ...

    def merit(self, metrics: Metrics, monitor: str) -> float:
        """The figure to maximise."""


TASKS: dict[str, Task] = {"click": Click()}
