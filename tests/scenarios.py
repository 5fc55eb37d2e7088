"""Work that `test_workers` has done by 1, 2 and 3 real processes, over gloo and TorchRec."""

import os
import shutil
from contextlib import suppress
from itertools import chain, count, islice
from unittest import mock

import numpy as np
import torch
from ratings_support import REVIEWS
from small_models import CLICK_TOWERS, RECOMMENDERS, small
from support import store_for

from ctrdist.artifacts.checkpoints import Checkpoints
from ctrdist.artifacts.run import RunFolder
from ctrdist.artifacts.storage import Disk
from ctrdist.config import load_config
from ctrdist.data.batches import Shuffler
from ctrdist.data.preparation import Parent
from ctrdist.data.rows import Rows
from ctrdist.errors import StoppedError
from ctrdist.progress import Meter, silent
from ctrdist.scoring.scorer import global_metrics
from ctrdist.tasks import Click
from ctrdist.training.defaults import resolve_for_data, resolve_hardware
from ctrdist.training.learner import Learner
from ctrdist.training.loop import run_training
from ctrdist.training.machines import this_machine
from ctrdist.training.warm_start import write_start
from ctrdist.workers import Workers

HERE = [this_machine(look_for_gpus=False)]
_SGD = {"train.optimizer": "sgd", "tables.optimizer": "sgd", "train.learning_rate": 0.05, "tables.learning_rate": 0.1}
_NORMED = {"model.batch_norm": True, "tables.init_std": 0.1, "train.batch_size": 16}
_SPARSE, _MIXED = {"tables.dense_below": 0}, {"tables.dense_below": 250}
_GENTLE = _SGD | _SPARSE | {"tables.init_std": 0.3, "train.learning_rate": 0.005, "tables.learning_rate": 0.01}
_RICH = {
    "data.train": "rich.csv",
    "data.valid": None,
    "data.weight": "weight",
    "data.keep_negatives": 0.8,
    "data.features.liked": {"type": "list", "weighted": True, "table": "item"},
    "data.features.picture": {"type": "vector", "size": 3},
}

# The data has 53 rows, so batches of 16, 17 and 13 end an epoch with 5, 2 and 1 rows.
PLAIN_CASES = {
    "sgd": _NORMED | _SGD | _SPARSE,
    "sgd, some tables dense": _NORMED | _SGD | _MIXED,
    "sgd, all tables dense": _NORMED | _SGD,
    "sgd, last batch of two": _NORMED | _SGD | _SPARSE | {"train.batch_size": 17, "train.learning_rate": 0.01},
    "sgd, last batch of one": _NORMED | _SGD | _SPARSE | {"train.batch_size": 13},
    "sgd, weights, vectors and sampling": _NORMED | _SGD | _SPARSE | _RICH,
    "default optimisers": _NORMED | _SPARSE,
    "default optimisers, some tables dense": _NORMED | _MIXED,
    "decay strong enough to rescale the rows": _NORMED
    | _SGD
    | _SPARSE
    | {"tables.decay": 3, "tables.learning_rate": 0.02},
}
OTHER_CASES = {
    "dropout": _NORMED | _SGD | _MIXED | {"model.dropout": 0.3},
    "own tower": _SGD | _MIXED | {"model": "example_towers:LastSeen", "tables.init_std": 0.3, "train.batch_size": 13},
    "refined": _GENTLE | {"model": small("ffm", normalise_embeddings=True, refine={"context_dropout": 0.2})},
    **{name: _GENTLE | {"model": small(name)} for name in CLICK_TOWERS},
}
_RATED = _GENTLE | {"train.batch_size": 29, "train.learning_rate": 0.001}  # an epoch ends with a batch of one
RATING_CASES = {name: _RATED | REVIEWS | {"model": small(name)} for name in RECOMMENDERS}
# Every model is tried on two workers. These few, which differ in how they use the batch and the tables, also on three.
ON_THREE = ("dropout", "own tower", "refined", "dlrm", "din", "faenn", "frcnn_f", "accdn", "cfn", "rpdfm")


def cases_for(size, cases):
    return {name: case for name, case in cases.items() if size < 3 or name in ON_THREE}


COMPILED = OTHER_CASES["dropout"] | {"train.compile": True}
TINY = {"2 rows": "two.csv", "12 rows": "twelve.csv", "13 rows": "thirteen.csv", "files of 0, 1, 100": "part-*.csv"}


def resolved(job, overrides):
    store = store_for(job, overrides)
    config = resolve_hardware(load_config(job, overrides), HERE)
    return resolve_for_data(config, store.schema, len(store.rows("train")), HERE), store


def endless(shuffler, rank=0, workers=1):
    return chain.from_iterable(shuffler.epoch(epoch, rank, workers) for epoch in count())


def weights(learner, workers):
    shards = dict(chain.from_iterable(workers.everyones(list(learner.tables.shards(7)))))
    rows = torch.cat([shards[number] for number in range(len(shards))])
    tables = {f"table.{name}": rows[span.start : span.stop] for name, span in learner.tables.layout.tables.items()}
    return tables | {name: weight.clone() for name, weight in learner.network.state_dict().items()}


def take_steps(job, overrides, workers, rates, looks):
    """The weights after each number of steps in `looks`."""
    config, store = resolved(job, overrides)
    shuffler = Shuffler(store.rows("train"), config.train.batch_size, config.train.seed)
    learner = Learner(config, store, shuffler.steps_per_epoch, workers)
    seen = {0: weights(learner, workers)}
    for step, batch in enumerate(islice(endless(shuffler, workers.rank, workers.size), len(rates))):
        learner.step(learner.prepare(batch, step), rates[step])
        if step + 1 in looks:
            seen[step + 1] = weights(learner, workers)
    sparse = learner.tables.sparse
    return seen | {"engine": type(sparse).__name__, "rows held": len(sparse.held) if sparse else 0}


def whole_run(job, overrides, workers):
    """Trains to the end, and returns the metrics and the ids of the rows that this worker stepped on."""
    config, store = resolved(job, overrides)
    folder, stepped = RunFolder(config.output), []
    if workers.leads:
        folder.path.mkdir(exist_ok=True)
        folder.begin(config, {})
        if parent := Parent.of(config):
            write_start(parent.folder, config, store, silent)
    original = Learner.step

    def watched(self, given, *others):
        stepped.extend(given.batch.rows.array("ids")[: len(given.batch.span), 0].tolist())
        return original(self, given, *others)

    workers.from_leader(None)
    with mock.patch.object(Learner, "step", watched), suppress(StoppedError):
        run_training(config, store.folder, workers, silent)
    return {"stepped": stepped, "metrics": folder.metrics() if workers.leads and folder.finished else None}


RESUMED = _NORMED | _MIXED | {"model.dropout": 0.2, "train.epochs": 3, "checkpoint.keep": 9}
SERIAL = {"data.train": "part-*.csv", "data.valid": "valid-serial.csv", "data.features": {"serial": {}, "item": {}}}


def stop_and_resume(job, folder, workers):
    """Two workers stop a run at step 9. They and then each other count finish a copy of it."""
    overrides, output = RESUMED | SERIAL, folder / f"resumed-{workers.size}"
    results = {"whole": whole_run(job, overrides | {"output": str(folder / f"unbroken-{workers.size}")}, workers)}
    if workers.size == 2:
        stopped = {"output": str(folder / "stopped"), "checkpoint.stop_at_step": 9}
        results["before"] = whole_run(job, overrides | stopped, workers)
    if (folder / "stopped").exists():
        workers.on_leader(lambda: shutil.copytree(folder / "stopped", output))
        config, store = resolved(job, overrides)
        learner = Learner(config, store, 1, workers)
        Checkpoints(Disk(output / "checkpoints"), 9, workers, silent).load_latest(
            learner.load_dense_state, learner.tables
        )
        parts = dict(chain.from_iterable(workers.everyones(list(learner.tables.sparse_state(5)))))
        sparse = {
            name: torch.cat([parts[n][name] for n in sorted(parts)]) * scale
            for name, scale in learner.tables.scales.items()
        }
        results["loaded"] = sparse | {name: tensor.clone() for name, tensor in learner.dense_state().items()}
        results["after"] = whole_run(job, overrides | {"output": str(output)}, workers)
    return results


KEYED = {
    "data.user": "user",
    "data.item": "serial",
    "data.features": {"user": {}, "serial": {}},
    "data.test": "keyed.csv",
}
KEYED |= {
    "data.train": "part-*.csv",
    "data.valid": "serial.csv",
    "tables.init_std": 0.5,
    "train.ranked_users": 0,
} | _SPARSE


def keyed_scores(job, workers):
    """An untrained model's outputs, by the key of each row that this worker scored, and the metrics of all workers'."""
    config, store = resolved(job, KEYED)
    scorer, meter = Learner(config, store, 1, workers).scorer, Meter("", silent)
    shares = {split: scorer.score_share(store.rows(split), workers, meter) for split in ("valid", "test")}
    found = {
        split: list(
            zip(*(rows.array(key).tolist() for key in ("user", "item", "labels")), outputs[:, 0].tolist(), strict=True)
        )
        for split, (outputs, rows) in shares.items()
    }
    return found | {"metrics": scorer.evaluate(store.rows("test"), workers, meter)}


def run_worker(rank, size, job, rated, folder, compile_too):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    with Workers.join(
        torch.distributed.FileStore(str(folder / f"meet-{size}"), size), rank, size, torch.device("cpu")
    ) as workers:
        results = step_all(workers, job, rated, compile_too) | run_all(workers, job, rated, folder)
    torch.save(results, folder / f"results-{size}-{rank}.pt")


def step_all(workers, job, rated, compile_too):
    size, results = workers.size, {}
    others = cases_for(size, OTHER_CASES) | ({"compiled": COMPILED} if compile_too else {})
    for name, overrides in (PLAIN_CASES | others).items():
        results[name] = take_steps(job, overrides, workers, [1.0] * 20, {3, 20})
    for name, overrides in cases_for(size, RATING_CASES).items():
        results[name] = take_steps(rated, overrides, workers, [1.0] * 20, {20})
    results["rates"] = take_steps(job, _NORMED | _MIXED, workers, [0.0, 0.1, 0.0], {1, 2, 3})
    return results


def run_all(workers, job, rated, folder):
    rank, size, results = workers.rank, workers.size, {}
    for name in ("accdn", "rpdfm"):
        overrides = RATING_CASES[name] | {"output": str(folder / f"{name}-{size}")}
        results[f"whole {name}"] = whole_run(rated, overrides, workers)
    for name, files in TINY.items():
        overrides = {"data.train": files, "data.features": {"serial": {}, "item": {}}, "train.batch_size": 4}
        overrides |= {"train.epochs": 1, "data.valid": "valid-serial.csv", "output": str(folder / f"{name}-{size}")}
        results[name] = whole_run(job, _NORMED | _SPARSE | overrides, workers)
    with mock.patch("ctrdist.artifacts.bundle.SHARD_BYTES", 200):
        overrides = {"data.test": "test.csv", "output": str(folder / f"saved-{size}")}
        results["saved"] = whole_run(job, PLAIN_CASES["sgd, some tables dense"] | overrides, workers)
    with mock.patch("ctrdist.artifacts.bundle.SHARD_BYTES", 200):
        results["resumed"] = stop_and_resume(job, folder, workers)
        warm = {"train.warm_start": str(folder / "unbroken-2"), "data.train": "serial.csv", "train.epochs": 1}
        if (folder / "unbroken-2").exists():
            results["warm"] = whole_run(
                job, RESUMED | SERIAL | warm | {"output": str(folder / f"warm-{size}")}, workers
            )
    results["keyed"] = keyed_scores(job, workers)
    mine = np.array_split(np.array([[0.1, 0], [0.2, 1], [0.8, 0], [0.9, 1]]), size)[rank]
    logits, truth = np.log(mine[:, :1] / (1 - mine[:, :1])), Rows({"labels": mine[:, 1]})
    results["auc"] = global_metrics(Click(), logits, truth, workers)["auc"]
    return results
