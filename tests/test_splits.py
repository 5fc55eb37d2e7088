"""Which rows are held out."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from support import all_rows, contents, job_on, store_for

import ctrdist
from ctrdist.errors import CtrdistError

SPLITS = {
    "random": {},
    "stratified": {"stratify": True},
    "time": {"time": "time", "valid": 0.2},
    "dates": {"time": "time", "valid_from": "2024-01-20", "test_from": "2024-01-25 12:00"},
    "user": {"user": "user"},
    "last of each user": {"user": "user", "time": "time", "valid": 1, "test": 2},
    "folds": {"folds": 4, "fold": 1},
    "folds by user": {"folds": 4, "fold": 3, "user": "user"},
}


@pytest.fixture
def log(tmp_path):
    random = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(720, size=5000), "h")
    frame = pd.DataFrame({"user": random.zipf(1.3, 5000) % 700, "time": times, "serial": range(5000)})
    frame = frame.assign(click=(random.random(5000) < 0.02) * 1)
    frame.to_csv(tmp_path / "log.csv", index=False)
    return frame


def job_with(folder, split, **data):
    return job_on(folder, "log.csv", {"serial": {}, "user": {"hash_buckets": 9}}, split=split, **data)


def labelled(log, folder, split):
    return log.assign(split=np.array(["train", "valid", "test"])[store_for(job_with(folder, split)).splits()])


@pytest.mark.parametrize("name", SPLITS)
def test_splits_are_disjoint_and_the_same_for_any_blocks_threads_and_files(name, log, tmp_path):
    store, rows = store_for(job_with(tmp_path, SPLITS[name])), labelled(log, tmp_path, SPLITS[name])
    for split, members in rows.groupby("split"):
        stored = all_rows(store, split)
        assert stored.array("labels").tolist() == members.click.tolist()
        assert stored.array("ids")[:, 0].astype(bool).tolist() == [split == "train"] * len(members)
    log[:1234].to_csv(tmp_path / "part-1.csv", index=False)
    log[1234:].to_parquet(tmp_path / "part-2.parquet")
    with (
        mock.patch("ctrdist.data.reading.lines.BLOCK_BYTES", 999),
        mock.patch("ctrdist.data.preparation.grouping._MOST_RECORDS", 300),
        mock.patch("ctrdist.data.preparation.counting.BYTES_PER_ENTRY", 10**9),
        mock.patch("pyarrow.cpu_count", lambda: 5),
    ):
        other = store_for(job_with(tmp_path, SPLITS[name]), {"data.train": ["part-2.parquet", "part-1.csv"]})
    assert all(contents(other, split) == contents(store, split) for split in ("train", "valid", "test"))


@pytest.mark.parametrize("name", ["random", "user", "folds by user"])
def test_shares_and_seed(name, log, tmp_path):
    first, second = (labelled(log, tmp_path, SPLITS[name] | {"seed": seed}).split for seed in (0, 1))
    expected = [0.675, 0.075, 0.25] if "folds" in name else [0.8, 0.1, 0.1]
    assert first.value_counts(normalize=True)[["train", "valid", "test"]].tolist() == pytest.approx(expected, abs=0.015)
    assert (first != second).mean() > 0.25


def test_stratified_splits_share_out_each_class(log, tmp_path):
    for _, rows in labelled(log, tmp_path, SPLITS["stratified"]).groupby("click"):
        assert rows.split.value_counts()[["valid", "test"]].tolist() == pytest.approx([len(rows) / 10] * 2, abs=1)


def test_by_time_no_moment_is_in_two_splits(log, tmp_path):
    times = labelled(log, tmp_path, SPLITS["time"]).groupby("split").time
    assert times.max()["train"] < times.min()["valid"] <= times.max()["valid"] < times.min()["test"]
    assert times.size()[["valid", "test"]].tolist() == pytest.approx([1000, 500], abs=15)
    expected = np.where(log.time >= "2024-01-25 12:00", "test", np.where(log.time >= "2024-01-20", "valid", "train"))
    assert labelled(log, tmp_path, SPLITS["dates"]).split.tolist() == expected.tolist()


def test_each_user_is_split_and_keeps_a_training_row(log, tmp_path):
    for _, rows in labelled(log, tmp_path, SPLITS["user"]).groupby("user"):
        assert (rows.split == "train").any()
        assert abs((rows.split == "test").sum() - len(rows) / 10) < 1
    for _, rows in labelled(log, tmp_path, SPLITS["last of each user"]).groupby("user"):
        order = rows.assign(rank=rows.split.map({"train": 0, "valid": 1, "test": 2})).sort_values(["time", "rank"])
        assert (
            order.split.tolist()
            == ["train"] * max(len(rows) - 3, 1) + ["valid", "test", "test"][max(4 - len(rows), 0) :]
        )


@pytest.mark.parametrize("method", [{}, {"user": "user"}, {"stratify": True}])
def test_folds_test_each_row_once(method, log, tmp_path):
    tested = pd.DataFrame(
        {n: labelled(log, tmp_path, method | {"folds": 4, "fold": n}).split == "test" for n in range(4)}
    )
    assert (tested.sum(axis=1) == 1).all()
    if method:
        counts = tested.groupby(log.user if "user" in method else log.click).sum()
        assert (counts.max(axis=1) - counts.min(axis=1)).max() == 1  # so whoever has 4 rows is in every fold


def test_evaluate_finds_a_splits_rows_again_without_the_cache(log, tmp_path):
    run = ctrdist.train(job_with(tmp_path, SPLITS["last of each user"]))
    (tmp_path / "cache").rename(tmp_path / "gone")
    found, rows = run.evaluate(by="user"), labelled(log, tmp_path, SPLITS["last of each user"])
    assert found["auc"] == run.metrics["test"]["auc"]
    expected = rows[rows.split == "test"].user.astype(str).value_counts().to_dict()
    assert {user: metrics["rows"] for user, metrics in found["by"].items()} == expected


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"time": "time", "valid": 0.0001}, "column time: no rows fall to valid"),
        ({"time": "time", "test_from": "2025-01-01"}, "no rows fall to test"),
        ({"time": "time", "valid_from": "2023-01-01"}, "leaves no rows to train on"),
        ({"time": "time", "valid_from": "2024-01-20", "test_from": "2024-01-10"}, "must be before test_from"),
        ({"time": "time", "test_from": "Friday"}, "data.split.test_from: 'Friday' is not a time"),
        ({"user": "usr"}, "there is no column usr"),
    ],
)
def test_splits_that_cannot_be_made(split, message, log, tmp_path):
    with pytest.raises(CtrdistError, match=message):
        store_for(job_with(tmp_path, split))
