import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import (
    accuracy_score,
    f1_score,
    log_loss,
    precision_score,
    recall_score,
    roc_auc_score,
    root_mean_squared_error,
)
from torch.distributions import Bernoulli, kl_divergence

from ctrdist.auc import grouped_auc
from ctrdist.tasks import Click, merit

CLICK = Click()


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


@pytest.mark.parametrize("weighted", [False, True])
def test_threshold_metrics_equal_scikit_learn(weighted):
    random = np.random.default_rng(0)
    logits, weights = random.integers(-4, 4, (300, 1)).astype(np.float32), random.random(300) if weighted else None
    labels, scores = (logits[:, 0] + random.normal(size=300) > 1).astype(np.float32), CLICK.scores(logits)
    metrics = CLICK.metrics(logits, labels, weights)
    assert metrics["rmse"] == pytest.approx(root_mean_squared_error(labels, scores, sample_weight=weights))
    truths = {"accuracy": accuracy_score, "precision": precision_score, "recall": recall_score, "f1": f1_score}
    for name, truth in truths.items():
        assert metrics[name] == pytest.approx(truth(labels, scores >= 0.5, sample_weight=weights))


def test_precision_is_undefined_when_nothing_is_flagged():
    assert [measure([-1, -2], [0, 1])[name] for name in ("precision", "recall", "f1")] == [None, 0, 0]


def test_distillation_is_the_divergence_from_the_teacher():
    student, teacher = torch.randn(2, 9, 1, dtype=torch.float64)
    truth = kl_divergence(Bernoulli(logits=teacher), Bernoulli(logits=student)).sum()
    torch.testing.assert_close(CLICK.divergence_sum(student, teacher, None), truth)


def test_constant_scores_give_one_half():
    assert measure([0.3] * 5, [0, 1, 0, 0, 1])["auc"] == 0.5


def test_extreme_logits_give_a_finite_loss():
    assert measure([-1e4, 1e4], [1, 0])["logloss"] == 1e4


@pytest.mark.parametrize("label", [0, 1])
def test_one_class_gives_a_message_and_is_judged_by_log_loss(label):
    metrics = measure([0.1, 0.2], [label, label])
    assert metrics["auc"] is None
    assert "AUC is undefined" in metrics["note"]
    assert merit(metrics, "auc") == -metrics["logloss"]


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans(), st.integers(0, 3)), min_size=1, max_size=40))
def test_grouped_auc_is_the_mean_over_groups_with_both_classes(rows):
    scores, positive, groups = map(np.array, zip(*rows, strict=True))
    mixed = [groups == group for group in set(groups) if len(set(positive[groups == group])) == 2]
    aucs = [roc_auc_score(positive[each], scores[each]) for each in mixed]
    expected = pytest.approx(np.average(aucs, weights=[each.sum() for each in mixed])) if mixed else None
    assert grouped_auc(scores, positive, groups) == expected
