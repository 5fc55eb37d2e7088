"""Accuracy on samples of public data sets, which are not part of the repository."""

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import REAL_DATA, REPOSITORY, needs_real_data

import ctrdist

pytestmark = needs_real_data

SAMPLES = {
    "criteo": {"suffix": "txt.gz", "read": {"sep": "\t", "header": None}, "label": 0, "dense": 0.764, "sparse": 0.760},
    "avazu": {"suffix": "csv.gz", "read": {}, "label": "click", "dense": 0.702, "sparse": 0.698},
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.mark.parametrize("tables", ["dense", "sparse"])
@pytest.mark.parametrize("name", SAMPLES)
def test_default_deepfm(name, tables, cache, tmp_path):
    sample, root = SAMPLES[name], REAL_DATA / name
    files = {split: f"{split}.{sample['suffix']}" for split in ("train", "valid", "test")}
    config = {"data": {"preset": name, "root": root, "cache": cache, **files}, "output": tmp_path / "run"}
    run = ctrdist.train(config, ["tables.dense_below=0"] * (tables == "sparse"))
    assert run.metrics["valid"]["auc"] >= sample[tables]
    labels = pd.read_csv(root / files["test"], **sample["read"])[sample["label"]]
    assert roc_auc_score(labels, run.predict(root / files["test"])) == pytest.approx(
        run.metrics["test"]["auc"], abs=1e-6
    )
    scores = run.predict(root / f"unlabelled.{sample['suffix']}")
    assert len(scores) == 1000
    assert 0.1 < scores.mean() < 0.35


def test_the_frappe_recipe_reads_the_published_files_and_learns(cache, tmp_path):
    overrides = {"data.root": REAL_DATA / "frappe", "data.cache": cache, "output": tmp_path, "train.epochs": 2}
    run = ctrdist.train(REPOSITORY / "configs/frappe/deepfm.yaml", overrides)
    assert [run.metrics[split]["rows"] for split in ("train", "valid", "test")] == [2 * 202_027, 57_722, 28_860]
    assert run.metrics["valid"]["auc"] > 0.93
    check = ctrdist.export(run, tmp_path / "export", bits=8)["check"]
    assert check["rows"] == 57_722 and abs(check["metric"]["export"] - check["metric"]["run"]) < 0.0005


SHAPES = {
    "ali-ccp-two-labels.csv": ("click", 100),
    "criteo-saved-by-pandas.csv": ("label", 200),
    "criteo.libffm": ("label", 200),
    "ml-tag.libfm": ("label", 12_800),
    "movielens-joined.csv": ("rating", 200),
    "taobao-with-history.csv": ("clk", 100),
    "vector-column.parquet": ("label", 100),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_drafted_config_trains_and_predicts_unedited(name, cache, tmp_path):
    path, (label, rows) = REAL_DATA / "shapes" / name, SHAPES[name]
    draft = ctrdist.init(path, label, tmp_path / "job.yaml")
    scores = ctrdist.train(tmp_path / "job.yaml", {"data.cache": cache, "output": tmp_path / "run"}).predict(path)
    assert ((scores > 0) & (scores < 1)).tolist() == [True] * rows
    assert "purchase" not in draft["config"]["data"]["features"]


@pytest.mark.parametrize(
    ("preset", "folder", "files", "read", "tables"),
    [
        ("movielens_tag", "shapes", {"train": "ml-tag.libfm"}, 12_800, {}),
        ("movielens_100k", "ml-100k", {}, 100_000, {"user_id": 944, "occupation": 22, "western": 3}),
        ("movielens_1m", "ml-1m", {}, 539_069, {"age": 8, "genres": 19}),
        ("amazon", "amazon-instruments", {"train": "*.json.gz"}, 10_261, {}),
        ("anime", "anime", {}, 520_609, {}),
        ("frappe", "frappe", {}, 288_609, {"weekday": 8, "isweekend": 3, "cost": 3, "weather": 10}),
    ],
)
def test_presets_read_the_files_as_distributed(preset, folder, files, read, tables, cache):
    summary = ctrdist.prepare({"data": {"preset": preset, "root": REAL_DATA / folder, "cache": cache, **files}})
    assert summary["rows"]["read"] == read == summary["rows"]["used"] + summary["rows"]["skipped"]
    assert summary["tables"].items() >= tables.items()
    assert all(share < 0.001 for name, share in summary["unknown"]["train"].items() if name.startswith("joins."))
    assert not summary["warnings"]
