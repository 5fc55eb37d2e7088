"""Predicting a rating: as a number, or as one of the grades that occur."""

import math
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctrdist.errors import ConfigError
from ctrdist.schema import MAX_GRADES, Ratings
from ctrdist.tasks.click import Metrics

Array = TypeVar("Array", np.ndarray, Tensor)


def _weighted_sum(losses: Tensor, weights: Tensor | None) -> Tensor:
    return (losses if weights is None else losses * weights).sum()


def _nearest(grades: np.ndarray, ratings: np.ndarray) -> np.ndarray:
    return np.searchsorted((grades[1:] + grades[:-1]) / 2, ratings)


def _errors(scores: np.ndarray, right: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> Metrics:
    errors = scores.astype(np.float64) - labels
    mse, mae, accuracy = (float(np.average(each, weights=weights)) for each in (errors**2, np.abs(errors), right * 1.0))
    return {"mse": mse, "rmse": math.sqrt(mse), "mae": mae, "accuracy": accuracy, "rows": len(labels)}


class Rating:
    """Squared error. The output is the standardised rating, so that one learning rate suits any scale."""

    outputs = 1
    labels: tuple[str, ...] = ()
    headline: tuple[str, ...] = ("mse", "mae")

    def __init__(self, ratings: Ratings) -> None:
        self._ratings = ratings

    def initial_bias(self, positive_shares: np.ndarray) -> float:
        return 0.0

    def loss_sum(self, outputs: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
        return self.divergence_sum(
            outputs, (labels.unsqueeze(1) - self._ratings.mean) / self._ratings.deviation, weights
        )

    def divergence_sum(self, outputs: Tensor, taught: Tensor, weights: Tensor | None) -> Tensor:
        return _weighted_sum((outputs - taught)[:, 0].square(), weights)

    def predicted(self, outputs: Tensor) -> Tensor:
        return self.appeal(outputs).clip(self._ratings.low, self._ratings.high)

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return self.predicted(torch.from_numpy(outputs)).numpy()

    def appeal(self, outputs: Array) -> Array:
        """Not clipped, or the best items would tie."""
        return self._ratings.mean + self._ratings.deviation * outputs[:, 0]

    def metrics(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Metrics:
        scores, grades = self.scores(outputs), np.array(self._ratings.grades)
        right = grades[_nearest(grades, scores)] == labels if len(grades) else np.round(scores) == np.round(labels)
        return _errors(scores, right, labels, weights)


class Grades:
    """A softmax over the grades. With `negatives` it has one more class, of sampled unseen items, labelled NaN.

    That class's logit is 0. A grade's is its output times a slope, plus the logarithm of its share of the rows. Slopes
    rise with the grade, since a term that a tower adds to every output alike, as an FM does, would otherwise cancel.
    """

    labels: tuple[str, ...] = ()
    headline: tuple[str, ...] = ("mse", "logloss")

    def __init__(self, ratings: Ratings, negatives: int, device: torch.device | None = None) -> None:
        if not ratings.grades:
            raise ConfigError(f"there are over {MAX_GRADES} different ratings, too many for grades; set task=rating")
        self._grades, self._samples = np.array(ratings.grades, np.float32), negatives > 0
        self._worth, self.outputs = ratings.worth(self._grades), len(ratings.grades)
        # Telling seen from unseen takes large outputs, which must not swing the grade as far.
        slopes = 1 + (0.2 if negatives else 1.0) * (2.5 * self._worth - 1.5)
        priors = np.log(np.array(ratings.counts) / sum(ratings.counts) / max(negatives, 1))
        self._constants = torch.from_numpy(np.array([self._grades, slopes, priors], np.float32))
        self._on_device = self._constants.to(device)  # a copy in each step would make the host wait

    def _constants_for(self, tensor: Tensor) -> Tensor:
        return self._constants if tensor.is_cpu else self._on_device.to(tensor.device)

    def _logits(self, outputs: Tensor, *, with_unseen: bool) -> Tensor:
        _, slopes, priors = self._constants_for(outputs)
        logits = torch.addcmul(priors, slopes, outputs)
        return functional.pad(logits, (0, 1)) if with_unseen else logits

    def _chances(self, outputs: Tensor, *, with_unseen: bool) -> Tensor:
        # Softmax along so short a last axis is several times slower.
        logits = self._logits(outputs, with_unseen=with_unseen).T.contiguous()
        return logits.softmax(0)[: self.outputs]

    def initial_bias(self, positive_shares: np.ndarray) -> float:
        return 0.0

    def loss_sum(self, outputs: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
        classes = torch.bucketize(labels.nan_to_num(math.inf), self._constants_for(labels)[0])
        logits = self._logits(outputs, with_unseen=self._samples)
        return _weighted_sum(functional.cross_entropy(logits, classes, reduction="none"), weights)

    def divergence_sum(self, outputs: Tensor, taught: Tensor, weights: Tensor | None) -> Tensor:
        mine, theirs = (self._logits(each, with_unseen=self._samples).log_softmax(1) for each in (outputs, taught))
        return _weighted_sum((theirs.exp() * (theirs - mine)).sum(1), weights)

    def predicted(self, outputs: Tensor) -> Tensor:
        """The expected grade, given that the user rates the item."""
        return (self._constants[0].unsqueeze(1) * self._chances(outputs, with_unseen=False)).sum(0)

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return self.predicted(torch.from_numpy(outputs)).numpy()

    def appeal(self, outputs: np.ndarray) -> np.ndarray:
        chances = self._chances(torch.from_numpy(outputs), with_unseen=self._samples)
        return np.einsum("g,gr->r", self._worth, chances.numpy())

    def metrics(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Metrics:
        logs = self._logits(torch.from_numpy(outputs), with_unseen=False).double().log_softmax(1).numpy()
        logloss = np.average(-logs[np.arange(len(labels)), _nearest(self._grades, labels)], weights=weights)
        right = self._grades[logs.argmax(1)] == labels
        return _errors(self.scores(outputs), right, labels, weights) | {"logloss": float(logloss)}
