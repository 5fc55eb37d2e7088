"""Several labels at once."""

import numpy as np
import pandas as pd
import pytest
import torch
from interfaces import client_for
from sklearn.metrics import log_loss, roc_auc_score
from small_models import small
from support import REAL_DATA, click_rows, job_on, needs_real_data, write_csv

import ctrdist
from ctrdist.errors import CtrdistError
from ctrdist.tasks.click import Clicks

LABELS = ["click", "buy"]


def two_labels(count, seed):
    """Purchases follow the price, of which clicks know nothing."""
    random = np.random.default_rng(seed)
    rows = click_rows(count, seed)
    return [
        row | {"buy": "yes" if random.random() < (0.6 if (row["price"] or 50) < 45 else 0.03) else "no"} for row in rows
    ]


@pytest.fixture
def job(tmp_path):
    for seed, (name, count) in enumerate([("train", 2000), ("valid", 400), ("test", 400)]):
        write_csv(tmp_path / f"{name}.csv", two_labels(count, seed))
    features = {"user": {}, "item": {}, "price": "numeric"}
    job = job_on(tmp_path, "train.csv", features, label=LABELS, valid="valid.csv", test="test.csv")
    train = job["train"] | {"epochs": 5, "batch_size": 64, "learning_rate": 0.02, "validations_per_epoch": 1}
    return job | {"train": train, "tables": {"init_std": 0.1, "l2": 1e-4}}


def test_the_loss_is_the_sum_of_each_label_s():
    outputs, labels, weights = torch.randn(9, 2), torch.randint(2, (9, 2)).float(), torch.rand(9)
    expected = sum(
        log_loss(labels[:, n], outputs[:, n].sigmoid(), sample_weight=weights.numpy(), normalize=False) for n in (0, 1)
    )
    assert Clicks(LABELS).loss_sum(outputs, labels, weights) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["mmoe", "deepfm"])
def test_each_label_is_learnt_measured_and_scored(name, job, tmp_path):
    run = ctrdist.train(job, {"model": small(name, hidden=(32, 16), **{"head_hidden": ()} if name == "mmoe" else {})})
    frame, found = pd.read_csv(tmp_path / "test.csv"), run.metrics["test"]
    unlabelled = frame.drop(columns=LABELS)
    scores = run.predict(unlabelled)
    aucs = [roc_auc_score(frame.click, scores[:, 0]), roc_auc_score(frame.buy == "yes", scores[:, 1])]
    assert [found["labels"][label]["auc"] for label in LABELS] == pytest.approx(aucs) and min(aucs) > 0.8
    assert (found["auc"], found["mean_auc"], run.evaluate()["mean_auc"]) == pytest.approx(
        (aucs[0], *[np.mean(aucs)] * 2)
    )
    assert run.metrics["valid"]["mean_auc"] == max(point["valid"]["mean_auc"] for point in run.curves)

    run.predict_to_file(unlabelled, tmp_path / "scores.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv")[["score", "score_buy"]], scores, atol=1e-6)
    with client_for(ctrdist.load(ctrdist.export(run, tmp_path / "export")["output"])) as client:
        answer = client.post("/predict", json={"rows": two_labels(400, 2)[:5]}).json()
    np.testing.assert_allclose([answer["scores"], answer["other_scores"]["buy"]], scores[:5].T, atol=1e-6)
    assert ctrdist.explain(run, repeats=1)["metrics"]["mean_auc"] == pytest.approx(run.metrics["valid"]["mean_auc"])
    assert ctrdist.report(run, tmp_path / "page.html")["runs"] == 1


def test_each_output_starts_at_its_own_label_s_rate(job):
    run = ctrdist.train(job, {"model": "lr", "train.learning_rate": 0, "train.epochs": 1, "tables.init_std": 0})
    frame = pd.DataFrame(two_labels(2000, 0))
    assert run.predict(frame[:1])[0] == pytest.approx([frame.click.mean(), (frame.buy == "yes").mean()])


def test_a_file_without_a_header_may_lack_all_the_labels(job, tmp_path):
    frame = pd.DataFrame(two_labels(50, 0))[[*LABELS, "user", "item", "price"]]
    run = ctrdist.train(job, {"data.columns": list(frame), "train.epochs": 1})
    frame.drop(columns=LABELS).to_csv(tmp_path / "bare.csv", header=False, index=False)
    np.testing.assert_allclose(run.predict(tmp_path / "bare.csv"), run.predict(frame), atol=1e-6)


def test_init_keeps_every_label_out_of_the_features(job, tmp_path):
    data = ctrdist.init(tmp_path / "train.csv", ["click", "BUY"], tmp_path / "job.yaml")["config"]["data"]
    assert data["other_labels"] == ["BUY"] and not {"click", "buy"} & data["features"].keys()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.features.buy": {}}, "the label buy cannot also be a feature"),
        ({"data.label": ["click", "views"]}, r"line 3, column views: the label '\d+' is not binary"),
        ({"data.label": ["click", "Click"]}, "listed twice"),
        ({"data.label": ["click", "bought"]}, "there is no column bought"),
        ({"data.keep_negatives": 0.5}, "keep_negatives is for one label"),
        ({"data.train": pd.DataFrame(two_labels(50, 0)).assign(buy=0)}, "column buy: all the training rows"),
    ],
)
def test_mistakes_are_named(job, changes, message):
    with pytest.raises(CtrdistError, match=message):
        ctrdist.train(job, changes)


@needs_real_data
def test_ali_ccp_s_layout_is_read():
    draft = ctrdist.init(REAL_DATA / "shapes" / "ali-ccp-two-labels.csv", ["click", "purchase"])
    assert [column["name"] for column in draft["columns"] if column["type"] == "label"] == ["click", "purchase"]
