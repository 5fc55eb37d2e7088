"""Explanations, against scikit-learn and slow loops."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
from ratings_support import GENRES, REVIEWS, item_rows, ratings_job
from sklearn.dummy import DummyClassifier
from sklearn.inspection import permutation_importance
from sklearn.metrics import roc_auc_score
from small_models import small
from support import FEATURES, cli, click_rows

import ctrdist
from ctrdist.data.rows import Rows
from ctrdist.serving.explanations.importance import sample_rows

QUICK = {
    "train.learning_rate": 0.03,
    "train.epochs": 8,
    "tables.init_std": 0.1,
    "tables.l2": 1e-4,
    "train.validations_per_epoch": 1,
}


def test_importance_is_scikit_learn_s(job, tmp_path):
    run, frame = ctrdist.train(job, QUICK), pd.DataFrame(click_rows(1500, seed=7)).astype(str)
    found = ctrdist.explain(run, frame, repeats=5)
    fitted = DummyClassifier()  # the scoring below does not use it
    options = {"scoring": lambda _, rows, labels: roc_auc_score(labels, run.predict(rows)), "random_state": 0}
    expected = permutation_importance(fitted, frame[list(FEATURES)], frame.click == "1", **options).importances_mean
    ours = {entry["field"]: entry["auc"] for entry in found["importance"]}
    assert [ours[name] for name in FEATURES] == pytest.approx(expected, abs=0.025)
    assert set(list(ours)[:2]) == {"user", "item"} and ours["user"] > 0.15 and ours["history"] != 0
    assert found["attention"] is found["interests"] is None


def test_the_sample_is_even_over_sorted_input():
    chunks = ((None, Rows({"n": np.arange(start, start + 1000)})) for start in range(0, 20_000, 1000))
    chosen = sample_rows(chunks, 2000).array("n")
    assert len(set(chosen)) == 2000 and np.bincount(chosen[:500] // 5000).min() > 90


def test_the_heat_map_is_the_mean_of_each_row_s_softmax(job, tmp_path):
    run, rows = ctrdist.train(job, {"model": small("frcnn_f"), "tables.init_std": 1.0}), click_rows(9)
    found = ctrdist.explain(run, rows, tmp_path / "why")
    vectors = torch.from_numpy(run.onnx_inputs(rows)["vectors"][:, :, 0])
    for unit, matrix in found["attention"]["units"].items():
        attention = getattr(run.predictor.scorer.network.tower.refinement, unit).attention[0]
        scores = [
            [[math.exp(attention.query(a).detach() @ attention.key(b).detach()) for b in row] for a in row]
            for row in vectors
        ]
        np.testing.assert_allclose(matrix, (scores / np.sum(scores, 2, keepdims=True)).mean(0), atol=1e-5)
    assert {path.name for path in (tmp_path / "why").iterdir()} == {
        *("index.html", "explanation.json", "importance.svg", "attention-gate.svg", "attention-complement.svg")
    }
    with pytest.raises(ctrdist.CtrdistError, match="holds other files"):
        ctrdist.explain(run, rows, tmp_path)


def test_the_radar_names_the_genres_that_a_user_acted_on(tmp_path):
    run = ctrdist.train(ratings_job(tmp_path), {"data.time": None})
    result = cli("explain", run.path, "--user", "u2", "-o", tmp_path / "why", "--json")
    found = json.loads(result.stdout)
    interests, genres = found["interests"], {item["item"]: item["genres"].split("|") for item in item_rows()}
    acted = [genre for item in pd.read_csv(tmp_path / "train.csv").query("user == 'u2'").item for genre in genres[item]]
    counts = {genre: acted.count(genre) for genre in (*GENRES, "old")}
    expected = {genre: count / max(counts.values()) for genre, count in counts.items()}
    assert dict(zip(interests["categories"], interests["users"]["u2"], strict=True)) == pytest.approx(expected)
    assert found["split"] == "valid" and "blue" in (tmp_path / "why" / "interests-1.svg").read_text()
    with pytest.raises(ctrdist.CtrdistError, match="does not know the user 'nobody'"):
        ctrdist.explain(run, users="nobody")


def test_reviews_count_as_fields(tmp_path):
    run = ctrdist.train(
        ratings_job(tmp_path), QUICK | REVIEWS | {"model": small("rpdfm", biases=None), "train.ranked_users": 0}
    )
    best = ctrdist.explain(run)["importance"][0]
    assert best["field"] == "the item's reviews" and best["mse"] > 0.3
