"""The points of learning, ROC and calibration curves."""

from collections.abc import Mapping

import numpy as np

from ctrdist.api.runs import Run
from ctrdist.pages.charts import Line, line_chart
from ctrdist.pages.page import Picture

_ROC_POINTS, _MOST_BINS, _ROWS_IN_A_BIN = 400, 20, 50


def roc_curve(scores: np.ndarray, positive: np.ndarray) -> Line:
    """False and true positive rates, at thresholds spread over each class's scores."""
    classes = np.sort(scores[~positive]), np.sort(scores[positive])
    picks = [each[np.linspace(0, len(each) - 1, _ROC_POINTS // 2).astype(int)] for each in classes]
    thresholds = np.append(np.inf, np.unique(np.concatenate(picks))[::-1])
    false, true = (1 - np.searchsorted(each, thresholds) / len(each) for each in classes)
    return false, true


def calibration_curve(scores: np.ndarray, labels: np.ndarray) -> Line:
    """The mean score and the mean label, in bins with about as many rows each."""
    count = int(np.clip(len(scores) // _ROWS_IN_A_BIN, 2, _MOST_BINS))
    bins = np.searchsorted(np.quantile(scores, np.arange(1, count) / count), scores)
    rows = np.bincount(bins)
    predicted, observed = (np.bincount(bins, each)[rows > 0] / rows[rows > 0] for each in (scores, labels))
    return predicted, observed


def learning_curves(runs: Mapping[str, Run]) -> list[Picture]:
    """The training loss, then the monitored metric and the loss on the validation rows."""
    charts: dict[str, dict[str, Line]] = {}
    for name, run in runs.items():
        config, points = run.config.with_task(), run.curves
        epochs = [point["epoch"] for point in points]
        charts.setdefault("Training loss", {})[name] = epochs, [point["train_loss"] for point in points]
        for key in dict.fromkeys([config.train.monitor, "logloss" if config.task == "click" else "mse"]):
            values = [point.get("valid", {}).get(key) for point in points]
            if any(value is not None for value in values):
                charts.setdefault(f"Validation {key}", {})[name] = epochs, np.array(values, float)
    return [line_chart(title, ("Epoch", ""), lines) for title, lines in charts.items()]
