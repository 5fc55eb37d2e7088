"""Suites, their intervals, and their tables."""

import csv
import hashlib
import json
from unittest import mock

import numpy as np
import pytest
import yaml
from isolation import to_the_end
from scipy import stats
from sklearn.metrics import roc_auc_score
from support import REPOSITORY, click_rows, needs_sharding, write_csv

import ctrdist
from ctrdist.config import load_config
from ctrdist.errors import CtrdistError
from ctrdist.experiments.benchmarks.intervals import paired_interval, verdict
from ctrdist.experiments.benchmarks.suite import load_suite

SCRIPT, FORMULA = "<script>alert(1)</script>|x", "=1+1"


def test_over_folds_the_interval_is_the_paired_t_test_s():
    first, second = np.random.default_rng(0).normal(size=(2, 10))
    low, high = stats.ttest_rel(first, second).confidence_interval()
    assert paired_interval(first - second, np.empty(0)) == pytest.approx((high - low) / 2)
    assert paired_interval(np.ones(1), np.empty(0)) is None


@pytest.mark.parametrize(("seed_noise", "row_noise"), [(1, 0.1), (0.1, 5), (1, 5)])
def test_over_seeds_the_interval_covers_the_truth_whichever_noise_is_larger(seed_noise, row_noise):
    random, covered = np.random.default_rng(0), []
    for _ in range(1000):
        gaps = random.normal(0, seed_noise, (3, 1)) + random.normal(0, row_noise, (1, 40))
        covered.append(abs(gaps.mean()) < paired_interval(gaps.mean(1), gaps.mean(0)))
    assert 0.92 < np.mean(covered) < 0.98


def test_verdicts():
    cases = [(3, 1, 2), (2, 1, 4), (0, 1, 2), (-2, 1, 0), (0.5, 1, 1), (0.5, 1, 0), (9, None, 0)]
    expected = ["held", "held, but by less", "did not hold", "did not hold", *["cannot tell"] * 3]
    assert [verdict(*case) for case in cases] == expected


@pytest.mark.parametrize("path", sorted((REPOSITORY / "configs" / "suites").glob("*.yaml")), ids=lambda path: path.stem)
def test_each_model_of_a_shipped_suite_is_a_job_of_its_own(path):
    suite, cells = load_suite(path, (), None, None)
    jobs = {json.dumps(cell.job | {"output": None}, sort_keys=True) for cell in cells}
    assert len(jobs) == len({cell.folder for cell in cells}) == len(suite.datasets) * len(suite.models) * suite.repeats


def test_layers_apply_in_order_and_shared_options_only_where_they_fit(job, tmp_path):
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(job))
    suite = {
        "datasets": {"mine": {"train": {"epochs": 5, "l2": 0.5}}},
        "settings": {"recipe": "recipe.yaml", "train.epochs": 4, "train.patience": 1, "model.dropout": 0.2},
        "models": {"fm": None, "wide": {"model": {"name": "deepfm", "hidden": [64]}, "train.l2": 0.25}},
        "folds": 2,
    }
    (tmp_path / "suite.yaml").write_text(yaml.safe_dump(suite))
    _, cells = load_suite(tmp_path / "suite.yaml", ["train.patience=2", "datasets.mine.train.batch_size=7"], None, None)
    fm, wide, _, last = (load_config(cell.job) for cell in cells)
    assert fm.model.model_dump() == {"name": "fm", "embedding_dim": 4}
    assert wide.model.model_dump() == {"name": "deepfm", "embedding_dim": 4, "hidden": [64], "dropout": 0.2}
    assert (fm.train.epochs, fm.train.l2, wide.train.l2, fm.train.patience, fm.train.batch_size) == (5, 0.5, 0.25, 2, 7)
    assert (last.data.split.folds, last.data.split.fold, last.train.seed) == (2, 1, 0)


@needs_sharding
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["baseline=dcn"], "the suite has no model dcn"),
        (["model.hiden=[4]"], "did you mean model.hidden"),
        (["models.fm.model.hidden=[4]"], "fm on mine: unknown key model.hidden"),
        (["metrics=[ndcg@10]"], "does not measure ndcg@10"),
        (["train.seed=1"], "sets train.seed itself"),
        (["seeds=2", "folds=2"], "only one of seeds and folds"),
        ([], "no test rows"),
    ],
)
def test_mistakes_fail_before_any_run(job, tmp_path, changes, message):
    suite = {"datasets": {"mine": {"data": job["data"]}}, "models": ["fm", "deepfm"], "output": tmp_path / "suite"}
    with pytest.raises(CtrdistError, match=message):
        ctrdist.benchmark(suite, changes)
    assert not (tmp_path / "suite" / "runs").exists()


@needs_sharding
def test_a_benchmark_s_figures_are_its_runs_and_its_names_stay_text(job, tmp_path):
    rows = click_rows(2000, seed=2)
    write_csv(tmp_path / "test.csv", rows)
    sums = [hashlib.md5((tmp_path / f"{name}.csv").read_bytes()).hexdigest() for name in ("train", "valid", "test")]
    suite = {
        "datasets": {FORMULA: {"data": job["data"] | {"test": "test.csv"}}},
        "settings": {
            "train": job["train"] | {"learning_rate": 0.05},
            "cluster.device": "cpu",
            "tables": {"l2": 0, "init_std": 0.1},
        },
        "models": {"lr": None, SCRIPT: {"model": "fm"}},
        "seeds": 2,
        "claims": [{"model": SCRIPT, "beats": ["lr"], "metric": "logloss"}],
        "published": {FORMULA: {"source": "a test", "md5": sums, "figures": {"auc": {"lr": 0.1234}}}},
        "concurrency": 1,
        "output": str(folder := tmp_path / "suite"),
    }
    (file := tmp_path / "suite.yaml").write_text(yaml.safe_dump(suite, sort_keys=False))
    results, _ = to_the_end("benchmark", file)
    models, labels = results["datasets"][FORMULA]["models"], [row["click"] for row in rows]
    aucs = {
        name: [roc_auc_score(labels, ctrdist.load(folder / run).predict(rows)) for run in model["runs"]]
        for name, model in models.items()
    }
    assert models[SCRIPT]["test"]["auc"]["deviation"] == pytest.approx(np.std(aucs[SCRIPT], ddof=1), abs=1e-6)
    gap = models[SCRIPT]["less_baseline"]["auc"]
    assert gap["mean"] == pytest.approx(np.mean(aucs[SCRIPT]) - np.mean(aucs["lr"]), abs=1e-6)
    assert gap["mean"] > 0.2 and 0.015 < gap["interval"] < 0.2  # 2,000 rows alone leave about 0.03
    assert results["datasets"][FORMULA]["claims"][0]["verdict"] == "held"
    assert models["lr"]["parameters"] == 1 + sum(ctrdist.prepare(job)["tables"].values())
    assert models["lr"]["peak_memory"] > 1e8 and models["lr"]["seconds_to_best"] > 0

    markdown = (folder / "results.md").read_text()
    assert "<" not in markdown and r"&lt;script&gt;alert(1)&lt;/script&gt;\|x" in markdown and "0.1234" in markdown
    with (folder / "results.csv").open() as table:
        assert {row["dataset"] for row in csv.DictReader(table)} == {f"'{FORMULA}"}
    ctrdist.report(folder, tmp_path / "page.html")
    assert "<script" not in (tmp_path / "page.html").read_text()

    # Finished runs need no Ray. Published figures go once the files are not theirs.
    again = ctrdist.benchmark(file, {f"published.{FORMULA}.md5": sums[::-1]}, models=["lr", SCRIPT])
    assert again["datasets"][FORMULA]["models"][SCRIPT] == models[SCRIPT] and "0.1234" not in again["markdown"]
    with pytest.raises(CtrdistError, match=r"holds a run with train\.epochs=2"):
        ctrdist.benchmark(file, ["train.epochs=3"], models=["lr"])
    with mock.patch("ctrdist.cluster.calls.run_trials", return_value={0: "<b>broken", 1: "broken"}):
        partly = ctrdist.benchmark(file, ["seeds=3"])
    assert [failure["repeat"] for failure in partly["failures"]] == [2, 2]
    assert "lr on =1+1, seed 2, failed: &lt;b&gt;broken" in partly["markdown"] and "| Runs |" in partly["markdown"]
