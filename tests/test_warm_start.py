"""Going on from an earlier run, on new rows."""

import shutil
from unittest import mock

import pytest
import torch
from ratings_support import REVIEWS, rating_rows, ratings_job
from small_models import small
from support import FEATURES, click_rows, job_on, lists_in, write_csv

import ctrdist
from ctrdist.errors import CtrdistError, StoppedError
from ctrdist.training.learner import Learner

FROZEN = {"train.learning_rate": 0, "tables.learning_rate": 0, "tables.decay": 0, "train.epochs": 1}


def later(job, folder, name, rows, parent, **changes):
    settings = {"data.train": str(write_csv(folder / f"{name}.csv", rows)), "output": folder / name}
    return ctrdist.train(job, settings | {"train.warm_start": parent} | changes)


def with_new_ids(rows):
    return [
        row | ({"user": f"new{n % 40}", "tags": "t1|fresh", "price": 500} if n % 2 else {})
        for n, row in enumerate(rows)
    ]


@pytest.mark.parametrize("dense_below", [0, 500, 10**6])  # at 500, the users' table grows from small to large
def test_every_row_keeps_its_score_before_the_first_step(job, tmp_path, dense_below):
    job["tables"] = {"dense_below": dense_below, "init_std": 0.1}
    job["data"]["features"] = FEATURES | {
        "band": {"type": "quantile_buckets", "column": "price"},
        "hashed": {"column": "user", "hash_buckets": 7},
    }
    with mock.patch("ctrdist.artifacts.bundle.SHARD_BYTES", 200):
        old = ctrdist.train(job)
        new = later(job, tmp_path, "next", with_new_ids(click_rows(300, seed=5)), old.path, **FROZEN)
    assert new.predictor.encoder.schema.tables["user"] == old.predictor.encoder.schema.tables["user"] + 20
    rows = with_new_ids(click_rows(100, seed=6))
    assert new.predict(rows) == pytest.approx(old.predict(rows), abs=1e-6)
    assert new.metrics["before"]["valid"] == pytest.approx(old.metrics["valid"], rel=1e-5)


def state_by_id(run, learner, ids):
    """All that an optimiser keeps for each row's user."""
    tables, ((_, rows),) = learner.tables, run._unlabelled(ids, (), lambda _: None)
    places = rows.array("ids")[:, 0] + tables.layout.tables["user"].start
    if tables.sparse:
        return tables.sparse.accumulators[places, None]
    state = learner._tables_optimizer.state[0]
    return torch.cat([state["exp_avg"][places], state["exp_avg_sq"][places]], 1)


@pytest.mark.parametrize("dense_below", [0, 10**6])
def test_old_ids_keep_their_optimiser_state_and_new_ones_have_none(job, tmp_path, dense_below):
    job["tables"], learners, step = {"dense_below": dense_below}, [], Learner.step

    def watched(self, *arguments):
        learners.append(self)
        return step(self, *arguments)

    def halted(self, *arguments):
        learners.append(self)
        raise StoppedError

    with mock.patch.object(Learner, "step", watched):
        old = ctrdist.train(job)
    with mock.patch.object(Learner, "step", halted), pytest.raises(StoppedError):
        later(job, tmp_path, "next", with_new_ids(click_rows(300, seed=5)), old.path)
    before, after, new = learners[0], learners[-1], ctrdist.load(tmp_path / "next")
    known, fresh = ([click_rows(1)[0] | {"user": name} for name in names] for names in (["u0", "u5", "u11"], ["new1"]))
    assert state_by_id(old, before, known).abs().min() > 0
    assert torch.equal(state_by_id(new, after, known), state_by_id(old, before, known))
    assert not state_by_id(new, after, fresh).any()
    torch.testing.assert_close(after._optimizer.state, before._optimizer.state, atol=0, rtol=0)


def test_new_ids_are_learnt_and_the_run_outlives_its_parent(job, tmp_path):
    job["train"] |= {"learning_rate": 0.03, "epochs": 4}
    job["data"] |= {"valid": None, "split": {"valid": 0.2, "test": 0.2}}
    old = ctrdist.train(job)
    rows = [row | {"user": f"n{n % 2}", "click": n % 2} for n, row in enumerate(click_rows(400, seed=5))]
    with pytest.raises(StoppedError):
        later(job, tmp_path, "next", rows, old.path, **{"checkpoint.stop_at_step": 5})
    new = later(job, tmp_path, "next", rows, old.path)
    assert new.metrics["before"]["test"]["auc"] < 0.7 and new.metrics["test"]["auc"] > 0.95
    assert new.config.tables.l2 == min(100 / (old.record["rows"]["train"] + new.record["rows"]["train"]), 0.02)
    assert new.curves[0]["rate_factor"] == new.config.train.warm_factor == pytest.approx(240 / 600, abs=0.02)
    assert not (new.path / "start").exists()
    with pytest.raises(CtrdistError, match=r"holds a run with another train\.warm_start"):
        later(job, tmp_path, "next", rows, None, **{"tables.l2": new.config.tables.l2})
    shutil.rmtree(old.path)
    shutil.rmtree(tmp_path / "cache")
    assert new.evaluate()["auc"] == new.metrics["test"]["auc"]


def test_ids_expire_after_so_many_runs_unseen_or_when_the_table_is_full(tmp_path):
    def known(run):
        names = list("abcdef")
        shares = [run.evaluate([{"user": name, "click": 1}])["unknown"]["user"] for name in names]
        return "".join(name for name, share in zip(names, shares, strict=True) if not share)

    def day(name, users, parent, **changes):
        rows = [{"user": user, "click": n % 2} for n, user in enumerate(users)]
        job = job_on(tmp_path, "unused.csv", {"user": {}}, min_count=2) | {"model": "lr", "tables": {"expire_after": 2}}
        return later(job, tmp_path, name, rows, parent and parent.path, **changes)

    first = day("1", "aabbcc", None)
    second = day("2", "aabdde", first)  # once is enough to stay, but not to come in
    third = day("3", "ffaa", second)
    assert [known(run) for run in (first, second, third)] == ["abc", "abcd", "abdf"]
    assert (
        known(day("full", "eeffb", second, **{"data.features.user.max_size": 3, "tables.expire_after": None})) == "bef"
    )


def test_histories_go_on_from_the_earlier_run_s_without_repeats(tmp_path):
    features = {
        "item": {},
        "seen": {"type": "history", "column": "item", "table": "item", "user": "user", "time": "time"},
    }
    events = [
        {"user": "u", "item": item, "time": time, "click": int(item != "x")} for time, item in enumerate("abxcdxe")
    ]
    job = job_on(tmp_path, "unused.csv", features)
    new = later(job, tmp_path, "2", events[3:], later(job, tmp_path, "1", events[:4], None).path)
    ((_, rows),) = new._unlabelled([event | {"time": 99} for event in events if event["click"]], (), lambda _: None)
    assert lists_in(rows.ragged("list:seen"))[0] == rows.array("ids")[:, 0].tolist()


def test_a_recommender_needs_its_old_files_and_then_keeps_its_rows(tmp_path):
    job = ratings_job(tmp_path) | {"model": small("cfn"), "tables": {"init_std": 0.1}}
    old = ctrdist.train(job)
    added = [row | {"user": "newcomer", "item": f"new{n}"} for n, row in enumerate(rating_rows(seed=1)[:9])]
    with pytest.raises(CtrdistError, match="must list the earlier run's files"):
        later(job, tmp_path, "next", added, old.path)
    new = later(job, tmp_path, "next", added, old.path, **FROZEN, **{"data.train": ["train.csv", "next.csv"]})
    assert new.predict(tmp_path / "test.csv") == pytest.approx(old.predict(tmp_path / "test.csv"), abs=1e-5)
    with pytest.raises(CtrdistError, match="does not work with reviews"):
        later(job, tmp_path, "text", added, old.path, **REVIEWS)


def test_an_export_can_be_the_start(job, trained, tmp_path):
    exported = ctrdist.export(trained[0], tmp_path / "export")["output"]
    job["model"]["batch_norm"] = True
    new = later(job, tmp_path, "next", click_rows(100, seed=5), exported)
    assert new.metrics["before"]["valid"] == pytest.approx(trained[0].metrics["valid"], rel=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.embedding_dim": 8}, "model.embedding_dim was 4"),
        ({"model": "fm"}, "model.name was deepfm"),
        ({"data.features.views": "numeric"}, "data.features.views is not as in"),
        ({"data.features": dict(reversed(FEATURES.items()))}, "in the earlier model's order"),
        ({"train.warm_start": "nowhere"}, "neither a run"),
    ],
)
def test_what_cannot_carry_over_is_refused_before_preparing(trained, tmp_path, changes, message):
    settings = {"train.warm_start": trained[0].path, "output": tmp_path / "run", "data.cache": tmp_path / "cache"}
    with pytest.raises(CtrdistError, match=message):
        ctrdist.train(trained[0].config, settings | changes)
    assert not list(tmp_path.iterdir())
