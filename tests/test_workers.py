"""Nothing that is learnt, measured or saved depends on the worker count."""

from functools import cache
from itertools import islice

import numpy as np
import pytest
import torch
from plain_pytorch import train_plainly
from ratings_support import ratings_job
from scenarios import (
    OTHER_CASES,
    PLAIN_CASES,
    RATING_CASES,
    TINY,
    cases_for,
    endless,
    resolved,
    run_all,
    run_worker,
    step_all,
)
from sklearn.metrics import roc_auc_score
from support import all_rows, click_rows, job_for, needs_sharding, snapshot, write_csv

import ctrdist
from ctrdist.artifacts.model import load_model
from ctrdist.artifacts.optimizer import load_optimizer
from ctrdist.data.batches import Shuffler
from ctrdist.stack import sharding_advice
from ctrdist.training.hardware import has_compiler
from ctrdist.workers import Workers

SEVERAL = [pytest.param(2, marks=needs_sharding), pytest.param(3, marks=needs_sharding)]
ANY = [1, *SEVERAL]
# Batch norm over two rows, or over rows that have decayed to nearly nothing, magnifies float32's rounding.
ILL_CONDITIONED = ("sgd, last batch of two", "decay strong enough to rescale the rows")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("workers")


@pytest.fixture(scope="module")
def job(folder):
    rows = [row | {"serial": number, "click": number % 2} for number, row in enumerate(click_rows(101))]
    files = {"two": rows[:2], "twelve": rows[:12], "thirteen": rows[:13], "valid-serial": rows[:9]}
    for name, part in (files | {"part-0": [], "part-1": rows[:1], "part-2": rows[1:]}).items():
        write_csv(folder / f"{name}.csv", part, list(rows[0]))
    rich = [
        row
        | {
            "weight": n % 4,
            "liked": f"i{n % 5}:{n % 3}|i{n % 7}:2" * (n % 6 > 0),
            "picture": f"{n % 9}|1|-2" * (n % 8 > 0),
        }
        for n, row in enumerate(rows)
    ]
    write_csv(folder / "rich.csv", rich)
    write_csv(folder / "test.csv", click_rows(2500, seed=2))
    write_csv(folder / "serial.csv", rows)
    write_csv(folder / "keyed.csv", [row | {"serial": n % 101} for n, row in enumerate(click_rows(2500, seed=2))])
    return job_for(folder, train_rows=53)


@pytest.fixture(scope="module")
def rated(folder):
    (folder / "rated").mkdir()
    return ratings_job(folder / "rated")


@pytest.fixture(scope="module")
def results(job, rated, folder):
    """Each worker's results, for a worker count."""
    alone = step_all(Workers(), job, rated, False)  # first, so that each kernel is compiled once, not by every worker

    @cache
    def run(size):
        if size != 2 and sharding_advice() is None:
            run(2)  # which leaves a checkpoint for the others
        if size == 1:
            return [alone | run_all(Workers(), job, rated, folder)]
        compile_too = size == 2 and has_compiler("cpu")
        torch.multiprocessing.start_processes(run_worker, (size, job, rated, folder, compile_too), size)
        return [torch.load(folder / f"results-{size}-{rank}.pt") for rank in range(size)]

    return run


def assert_agree(found, expected, tolerance=1e-5):
    found, expected = ({k: v for k, v in side.items() if "num_batches" not in k} for side in (found, expected))
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("size", ANY)
@pytest.mark.parametrize("case", PLAIN_CASES)
def test_weights_match_plain_pytorch(case, size, job, results):
    config, store = resolved(job, PLAIN_CASES[case])
    shuffler = Shuffler(store.rows("train"), config.train.batch_size, config.train.seed)
    start, mean_weight = results(1)[0][case][0], np.mean(all_rows(store).columns.get("weights", 1), dtype=float)
    for steps in (3, 20):
        batches = [batch.rows for batch in islice(endless(shuffler), steps)]
        expected = train_plainly(config, store.schema, start, batches, shuffler.steps_per_epoch, mean_weight)
        assert_agree(results(size)[0][case][steps], expected, 3e-4 if case in ILL_CONDITIONED else 1e-5)
    assert (expected["table.user"] - start["table.user"]).abs().max() > 1e-2


@needs_sharding
@pytest.mark.parametrize(
    ("case", "size"), [(case, n) for n in (2, 3) for case in cases_for(n, OTHER_CASES | RATING_CASES)]
)
def test_other_towers_and_dropout_match_one_worker(case, size, results):
    assert_agree(results(size)[0][case][20], results(1)[0][case][20])


@pytest.mark.parametrize("size", SEVERAL)
@pytest.mark.parametrize("name", ["accdn", "rpdfm"])
def test_ratings_and_rankings_measure_as_on_one_worker(name, size, results):
    metrics, alone = (results(count)[0][f"whole {name}"]["metrics"] for count in (size, 1))
    for split in ("valid", "test"):
        assert metrics[split] == pytest.approx(alone[split], abs=1e-4)
    assert metrics["test"]["ranked_users"] > 20


@needs_sharding
@pytest.mark.skipif(not has_compiler("cpu"), reason="there is no C++ compiler")
def test_compiled_workers_match_one_eager_worker(results):
    assert_agree(results(2)[0]["compiled"][20], results(1)[0]["dropout"][20])


@pytest.mark.parametrize("size", SEVERAL)
def test_tables_are_really_sharded(size, results):
    total, held = results(1)[0]["sgd"]["rows held"], [worker["sgd"]["rows held"] for worker in results(size)]
    assert {worker["sgd"]["engine"] for worker in results(size)} == {"ShardedRows"}
    assert sum(held) == total
    assert max(held) - min(held) <= 1
    assert 0 < results(1)[0]["sgd, some tables dense"]["rows held"] < total


@pytest.mark.parametrize("size", ANY)
def test_starting_weights_ignore_worker_count_and_placement(size, results):
    for case in ("sgd", "sgd, some tables dense", "sgd, all tables dense"):
        assert_agree(results(size)[0][case][0], results(1)[0]["sgd"][0], tolerance=0)


@pytest.mark.parametrize("size", SEVERAL)
def test_replicas_stay_equal(size, results):
    for worker in results(size)[1:]:
        for case in PLAIN_CASES | cases_for(size, OTHER_CASES):
            assert_agree(worker[case][20], results(size)[0][case][20], tolerance=0)


@pytest.mark.parametrize("size", ANY)
def test_every_weight_moves_when_the_rate_is_above_zero_and_only_then(size, results):
    after = results(size)[0]["rates"]
    for name in after[0]:
        if "running" not in name and "num_batches" not in name:
            moved = [not torch.equal(after[step][name], after[step - 1][name]) for step in (1, 2, 3)]
            assert moved == [False, True, False], name


@pytest.mark.parametrize("size", ANY)
@pytest.mark.parametrize(("case", "rows"), list(zip(TINY, (2, 12, 13, 101), strict=True)))
def test_tiny_data_ends_with_each_row_seen_once(case, rows, size, results):
    assert sorted(code for worker in results(size) for code in worker[case]["stepped"]) == list(range(1, rows + 1))
    assert results(size)[0][case]["metrics"]["valid"]["rows"] == 9


@needs_sharding
@pytest.mark.parametrize("size", [1, 2, 3])
def test_what_two_workers_saved_goes_on_at_any_count_with_no_row_skipped_or_repeated(size, folder, results):
    saver, found = results(2)[0]["resumed"], results(size)[0]["resumed"]
    assert {"accumulators", "optimizer/0/exp_avg", "average/0"} < set(found["loaded"])
    torch.testing.assert_close(found["loaded"], saver["loaded"], rtol=1e-6, atol=0)
    stepped = [code for worker in results(2) for code in worker["resumed"]["before"]["stepped"]]
    stepped += [code for worker in results(size) for code in worker["resumed"]["after"]["stepped"]]
    assert sorted(stepped) == sorted(3 * list(range(1, 102)))
    resumed, unbroken = (ctrdist.load(folder / name) for name in (f"resumed-{size}", "unbroken-2"))
    assert resumed.curves[-1]["valid"] == pytest.approx(
        unbroken.curves[-1]["valid"], abs=0 if size == 2 else 1e-4, rel=0
    )
    if size == 2:
        assert snapshot(resumed.path / "model") == snapshot(unbroken.path / "model")


@pytest.mark.parametrize("size", SEVERAL)
def test_a_warm_start_from_two_workers_learns_alike_at_any_count(size, folder, results):
    found, old = results(size)[0]["warm"]["metrics"], results(2)[0]["resumed"]["whole"]["metrics"]
    assert found["before"]["valid"] == pytest.approx(old["valid"], abs=1e-5) and results(1)
    ours, alone = (ctrdist.load(folder / f"warm-{count}").curves[-1] for count in (size, 1))
    assert ours["valid"]["logloss"] == pytest.approx(alone["valid"]["logloss"], abs=1e-4)
    sums = [load_optimizer(folder / f"warm-{count}").accumulators for count in (size, 1)]
    torch.testing.assert_close(*sums, rtol=1e-3, atol=1e-7)
    earlier = load_optimizer(folder / "unbroken-2").accumulators
    assert (sums[0] > earlier)[earlier > 0].all() and (earlier > 0).sum() > 100


@pytest.mark.parametrize("size", SEVERAL)
def test_each_keyed_row_is_scored_once_and_grouped_auc_spans_workers(size, results):
    shares, alone = [worker["keyed"] for worker in results(size)], results(1)[0]["keyed"]
    scored = [(item, output) for share in shares for _, item, _, output in share["valid"]]
    assert len(scored) == len(dict(scored)) == 101
    assert dict(scored) == pytest.approx({item: output for _, item, _, output in alone["valid"]}, abs=1e-5)

    assert set.intersection(*({row[0] for row in share["test"]} for share in shares))
    rows = [row for share in shares for row in share["test"]]
    users = [np.array([row[2:] for row in rows if row[0] == user]) for user in {row[0] for row in rows}]
    expected = np.average([roc_auc_score(*each.T) for each in users], weights=list(map(len, users)))
    assert [share["metrics"]["grouped_auc"] for share in shares] == pytest.approx([expected] * size, abs=1e-4)


@pytest.mark.parametrize("size", ANY)
def test_auc_is_over_all_workers_rows(size, results):
    assert [worker["auc"] for worker in results(size)] == [0.75] * size


@pytest.mark.parametrize("size", SEVERAL)
def test_saved_model_ignores_worker_count(size, folder, results):
    metrics, alone = (results(count)[0]["saved"]["metrics"] for count in (size, 1))
    for split in ("valid", "test"):
        assert metrics[split] == pytest.approx(alone[split], abs=1e-4)
    paths = [folder / f"saved-{count}" / "model" for count in (size, 1)]
    sizes = [{file.name: file.stat().st_size for file in path.glob("*.safetensors")} for path in paths]
    assert sizes[0] == sizes[1]
    assert len(sizes[0]) > 6
    rows = [
        torch.from_numpy(np.concatenate([s["rows"] for s in load_model(path, torch.device("cpu"))[1].shards]))
        for path in paths
    ]
    torch.testing.assert_close(*rows, rtol=0, atol=1e-5)
    again = ctrdist.load(folder / f"saved-{size}").evaluate(folder / "valid.csv")
    assert again["logloss"] == pytest.approx(metrics["valid"]["logloss"], abs=1e-6)
