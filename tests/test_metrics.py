import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

from ctrdist.tasks import TASKS

CLICK = TASKS["click"]


def measure(logits, labels):
    return CLICK.metrics(np.array(logits, np.float32)[:, None], np.array(labels, np.float32))


@given(st.lists(st.tuples(st.integers(-3, 3) | st.floats(-6, 6, width=32), st.booleans()), max_size=200))
def test_metrics_equal_scikit_learn_with_ties(rows):
    logits, labels = zip(*rows, (0, False), (0, True), strict=True)
    scores, metrics = CLICK.scores(np.array(logits, np.float32)[:, None]).astype(float), measure(logits, labels)
    assert scores == pytest.approx(1 / (1 + np.exp(-np.array(logits, float))))
    assert metrics["auc"] == pytest.approx(roc_auc_score(labels, scores), abs=1e-12)
    assert metrics["logloss"] == pytest.approx(log_loss(labels, scores), abs=1e-4)
    constant = log_loss(labels, np.full(len(labels), np.mean(labels)))
    assert metrics["normalized_entropy"] == pytest.approx(metrics["logloss"] / constant)
    assert metrics["calibration"] == pytest.approx(scores.sum() / sum(labels))


def test_constant_scores_give_one_half():
    assert measure([0.3] * 5, [0, 1, 0, 0, 1])["auc"] == 0.5


def test_extreme_logits_give_a_finite_loss():
    assert measure([-1e4, 1e4], [1, 0])["logloss"] == 1e4


@pytest.mark.parametrize("label", [0, 1])
def test_one_class_gives_a_message_and_is_judged_by_log_loss(label):
    metrics = measure([0.1, 0.2], [label, label])
    assert metrics["auc"] is None
    assert "AUC is undefined" in metrics["note"]
    assert CLICK.merit(metrics, "auc") == -metrics["logloss"]
