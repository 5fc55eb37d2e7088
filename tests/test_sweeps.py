"""Sweeps: the space and the search on their own, then with real Ray Tune."""

import csv
import json
import os
import time
from collections import Counter
from dataclasses import replace
from unittest import mock

import psutil
import pytest
import yaml
from isolation import alive, private_folders, started, to_the_end
from support import REPOSITORY, click_rows, needs_sharding, store_for, write_csv

import ctrdist
from ctrdist.config import load_config
from ctrdist.errors import CtrdistError
from ctrdist.experiments.jobs import checked
from ctrdist.experiments.sweeps.log import TrialLog
from ctrdist.experiments.sweeps.search import Search
from ctrdist.experiments.sweeps.settings import load_sweep
from ctrdist.experiments.sweeps.space import build_space, default_space
from ctrdist.models import TOWERS
from ctrdist.training.machines import this_machine

WITH_TOWERS = {"env": os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")}}


def search_over(job, folder, space, **changes):
    settings = load_sweep({"base": job, "space": space}, ())
    built, _ = build_space(settings.base, settings.space)
    plan = {"folder": folder, "monitor": "auc", "trials": None, "keep_models": None, "seed": 0, "cpus": 1}
    folder.mkdir(exist_ok=True)
    return Search(plan | {"space": built.model_dump()} | changes, lambda _: None)


def play(search, trials, merit):
    """Stands in for training. Returns each trial's config."""
    configs = []
    for _ in range(trials):
        trial = search.next_trial()
        configs.append(load_config(trial.task["job"]))
        search.measured(trial, 1.0, merit(configs[-1]))
        search.ended(trial, {"status": "finished"})
    return configs


def test_each_kind_of_dimension_draws_what_it_says(job, tmp_path):
    space = {
        "train.learning_rate": {"log_uniform": ["1e-5", 0.1]},
        "model.dropout": {"uniform": [0, 0.5]},
        "model.embedding_dim": {"uniform": [2, 4]},
        "model.hidden": [[4], [4, 4]],
        "model.name": {"grid": ["deepfm", "fm"]},
    }
    search = search_over(job, tmp_path / "sweep", space)
    configs = [load_config(search.next_trial().task["job"]) for _ in range(60)]
    assert [config.model.name for config in configs] == ["deepfm", "fm"] * 30
    assert 20 < sum(config.train.learning_rate < 1e-3 for config in configs) < 40
    assert {config.model.embedding_dim for config in configs} == {2, 3, 4}
    assert {tuple(config.model.hidden) for config in configs[::2]} == {(4,), (4, 4)}
    assert len({config.model.dropout for config in configs[::2]}) > 20
    assert all(config.model.model_extra.keys() == {"embedding_dim"} for config in configs[1::2])
    assert not any(config.train.test for config in configs)


def test_a_grid_has_no_point_twice_when_a_model_lacks_an_option(job):
    grids = {"model.name": {"grid": ["fm", "deepfm"]}, "model.dropout": {"grid": [0, 0.1, 0.2]}}
    settings = load_sweep({"base": job, "space": grids}, ())
    assert len(build_space(settings.base, settings.space)[0].grid) == 1 + 3


def test_the_search_closes_in_and_a_resumed_one_draws_the_same(job, tmp_path):
    space = {"model.dropout": {"uniform": [0, 0.9]}}

    def merit(config):
        return -abs(config.model.model_extra.get("dropout", 0) - 0.7)

    whole = play(search_over(job, tmp_path / "whole", space), 30, merit)
    assert "dropout" not in whole[0].model.model_extra  # the base comes first
    assert sorted(map(merit, whole[20:]))[5] > -0.1  # at random, the median would be -0.25
    parts = play(search_over(job, tmp_path / "parts", space), 12, merit)
    search_over(job, tmp_path / "parts", space).next_trial()
    with (tmp_path / "parts" / "trials.jsonl").open("a") as log:
        log.write('{"trial": 12, "ela')
    parts += play(search_over(job, tmp_path / "parts", space), 18, merit)
    assert [config.model for config in parts] == [config.model for config in whole]
    assert len(TrialLog(tmp_path / "parts").ranked()) == 30


@pytest.mark.parametrize("name", TOWERS)
def test_every_model_has_a_space_that_it_accepts(name):
    base = {"data": {"preset": "movielens_1m"}, "model": {"name": name}}
    dimensions = default_space(checked(base), has_large_tables=False)
    assert {f"model.{key}" for key in TOWERS[name].search_space} <= build_space(base, dimensions)[0].dimensions.keys()


@needs_sharding
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space.train.learning_rat": [0.1]}, "did you mean train.learning_rate"),
        ({"space.model.drop_out": [0.1]}, "did you mean model.dropout"),
        ({"space.model.name": ["fm", "deepfn"]}, "did you mean deepfm"),
        ({"space.model.dropout": {"uniform": [0, 1]}}, "model.dropout: should be less than 1"),
        ({"space.model.dropout": {"normal": [0, 1]}}, "unknown key space.model.dropout.normal"),
        ({"space.tables.l2": {"log_uniform": [0, 1]}}, "greater than 0"),
        ({"space.data.split.seed": [0, 1]}, "must be the same in every trial"),
        ({"space.data.root": ["a", "b"]}, "must be the same in every trial"),
        ({"space.data.train": ["a.csv", "b.csv"], "data.valid": None}, "only if no rows are held out"),
        ({"train.seed": 3}, "train.seed is in the space"),
        ({"trails": 3}, "did you mean trials"),
        ({"cluster.workers": 1000}, "a trial needs 1000 CPUs"),
        ({"space.cluster.workers": [1, 1000]}, "a trial needs 1000 CPUs"),
        ({"cluster.device": "cuda", "cluster.workers": 99}, "each worker needs a GPU"),
        ({"concurrency": 1000}, "concurrency is 1000"),
        ({"model.embedding_dim": 10**9}, "needs at least"),
        ({"data.valid": None, "data.split.valid": 0}, "there are none"),
    ],
)
def test_mistakes_fail_before_any_trial(job, tmp_path, changes, message):
    sweep = {"base": job, "space": {"train.seed": [0, 1]}, "output": tmp_path / "sweep"}
    with pytest.raises(CtrdistError, match=message):
        ctrdist.sweep(sweep, changes)
    assert not (tmp_path / "sweep").exists()


@needs_sharding
@pytest.mark.skipif(os.cpu_count() < 2, reason="two trials need two cores")
@pytest.mark.parametrize(("dims", "at_once"), [([4, 8], 2), ([4, 64], 1), ([4, 4096], 1)])
def test_trials_run_side_by_side_only_if_the_largest_would_fit(job, tmp_path, dims, at_once):
    machine = replace(this_machine(), cpus=2, memory=4 * 10**9)
    job["data"]["features"], job["model"] = {"user": {"hash_buckets": 10**7}, "item": {}}, {"embedding_dim": 4}
    space = {"model.name": ["lr", "fm"], "model.embedding_dim": dims}
    with (
        mock.patch("ctrdist.experiments.resources.machines_for", return_value=[machine]),
        mock.patch("ctrdist.cluster.calls.run_trials", side_effect=RuntimeError) as run_trials,
        pytest.raises(RuntimeError),
    ):
        ctrdist.sweep({"base": job, "space": space, "output": tmp_path / "sweep"})
    assert run_trials.call_args.args[0].slots.count == at_once


def test_the_shipped_sweeps_load():
    for path in (REPOSITORY / "configs" / "sweeps").glob("*.yaml"):
        settings = load_sweep(path, ())
        assert len(build_space(settings.base, settings.space)[0].dimensions) > 1


@needs_sharding
def test_a_sweep_outlives_bad_trials_stops_poor_ones_and_frees_everything(job, tmp_path):
    write_csv(tmp_path / "test.csv", click_rows(100, seed=2))
    job["data"]["test"], job["model"] = "test.csv", {"name": "example_towers:Unreliable"}
    job["train"] |= {"epochs": 4, "optimizer": "sgd"}
    test_parts = {path: path.read_bytes() for path in store_for(job).folder.glob("test-*")}
    for path in test_parts:
        path.write_bytes(b"no trial may read this")
    space = {"model.fault": {"grid": ["none", "raises", "dies"]}, "train.learning_rate": {"grid": [0.1, 1e-3, 1e38]}}
    sweep = {
        "base": job,
        "space": space,
        "trials": 7,
        "concurrency": 1,
        "keep_models": 1,
        "output": str(tmp_path / "sweep"),
    }
    sweep["settings"] = {"train.monitor": "logloss"}
    (file := tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep, sort_keys=False))

    found, _ = to_the_end("sweep", file, "trials=4", **WITH_TOWERS)
    assert found["statuses"] == {"finished": 1, "stopped": 1, "failed": 2}
    # The second command must judge its trial by the first one's, and survive the death of a process.
    (log := tmp_path / "sweep" / "trials.jsonl").write_text(
        "".join(line for line in log.read_text().splitlines(True) if json.loads(line)["trial"] != 1 or "drawn" in line)
    )
    found, _ = to_the_end("sweep", file, **WITH_TOWERS)
    with (tmp_path / "sweep" / "trials.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert [row["status"] for row in rows] == ["finished", "stopped", *["failed"] * 5]
    assert 0 < float(rows[1]["epochs"]) < 1
    assert "diverged" in rows[2]["error"] and "=1+1" in rows[3]["error"] and "died" in rows[6]["error"]
    assert [path.parent.name for path in (tmp_path / "sweep" / "trials").glob("*/model")] == ["0000"]

    assert ctrdist.sweep(file) == found  # at once, and without Ray
    with pytest.raises(CtrdistError, match=r"holds a sweep with another train\.epochs"):
        ctrdist.sweep(file, ["train.epochs=5"])
    page = ctrdist.report(tmp_path / "sweep", tmp_path / "page.html")["output"]
    assert "=1+1 &lt;b&gt;" in (tmp_path / page).read_text()
    for path, content in test_parts.items():
        path.write_bytes(content)
    best = ctrdist.train(found["best_config"]).metrics
    assert best["valid"]["logloss"] == pytest.approx(found["best"]["value"], abs=1e-6) and best["test"]["rows"] == 100


@needs_sharding
@pytest.mark.skipif(os.cpu_count() < 2, reason="two workers need two cores")
def test_a_sweep_killed_in_a_two_worker_trial_resumes_without_repeating_any(job, tmp_path):
    job["tables"] = {"dense_below": 0}
    sweep = {"base": job, "space": {"cluster.workers": {"grid": [1, 2]}}, "early_stopping": None, "concurrency": 1}
    (file := tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep | {"output": str(tmp_path / "sweep")}))
    with started("sweep", file) as (process, descendants):
        assert any("Trial 0 finished" in line for line in process.stderr)
        while not (tmp_path / "sweep" / "trials" / "0001" / "ray.log").exists():
            time.sleep(0.1)
        time.sleep(0.2)
        family = descendants()
        private = private_folders(family)
        process.kill()
        assert not alive(psutil.wait_procs(family, 60)[1])
        assert private and not any(map(os.path.exists, private))
    first = (tmp_path / "sweep" / "trials" / "0000" / "metrics.json").stat().st_mtime_ns

    found, log = to_the_end("sweep", file)
    assert found["statuses"] == {"finished": 2} and "Trial 0 finished" not in log
    events = [json.loads(line) for line in (tmp_path / "sweep" / "trials.jsonl").read_text().splitlines()]
    assert Counter(event["trial"] for event in events if "status" in event) == {0: 1, 1: 1}
    assert (tmp_path / "sweep" / "trials" / "0000" / "metrics.json").stat().st_mtime_ns == first
    alone, second = (ctrdist.load(tmp_path / "sweep" / "trials" / name).metrics for name in ("0000", "0001"))
    assert second["train"]["workers"] == 2
    assert second["valid"]["logloss"] == pytest.approx(alone["valid"]["logloss"], abs=1e-4)


@needs_sharding
def test_a_plain_config_is_swept_over_its_model_s_space_until_time_runs_out(job, tmp_path):
    job["train"] |= {"epochs": 10**6, "patience": None, "compile": False}
    (file := tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    # The log counts the time of earlier commands, and holds a result in case this machine is too slow for one.
    with pytest.raises(RuntimeError), mock.patch("ctrdist.cluster.calls.run_trials", side_effect=RuntimeError):
        ctrdist.sweep(file, ["minutes=10"])
    log = TrialLog(tmp_path / "run-sweep")
    log.add(0, 597, drawn={}, settings={})
    log.add(0, 597, epoch=0.1, merit=0.5)
    found, _ = to_the_end("sweep", file, "minutes=10", "concurrency=1")
    assert found["statuses"] == {"interrupted": 1} and found["seconds"] < 660
    assert "model.hidden" in (tmp_path / "run-sweep" / "trials.csv").read_text()
