"""Times ctrdist's training steps for a few seconds, from the store, as the training loop takes them."""

import math
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import torch
from stopwatch import Timing, time_steps
from torch.utils._python_dispatch import TorchDispatchMode

from ctrdist.api.training import machines_for, resolved
from ctrdist.config import Config, load_config
from ctrdist.data.batches import Batch, Shuffler
from ctrdist.data.preparation import Store
from ctrdist.training.hardware import read_ahead, shuffling_threads, tuned_process
from ctrdist.training.learner import Learner, StepInput
from ctrdist.training.memory import footprint_on
from ctrdist.workers import Workers

_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "_linear_pointwise", "convolution", "convolution_backward"}


def set_up(job: Path, overrides: list[str]) -> tuple[Config, Store, Learner]:
    """Raises an InstallError if the model would not fit."""
    asked = load_config(job, overrides)
    machines = machines_for(asked)
    config, store = resolved(asked, machines)
    footprint_on(config, store).place(machines)
    steps = -(-len(store.rows("train")) // (config.train.batch_size or 1))
    return config, store, Learner(config, store, steps, Workers(device=torch.device(config.cluster.device or "cpu")))


def endless_batches(config: Config, store: Store) -> Iterator[Batch]:
    """Only the full ones."""
    threads = shuffling_threads(str(config.cluster.device))
    shuffler = Shuffler(store.rows("train"), config.train.batch_size or 1, config.train.seed, threads=threads)
    return (batch for epoch in count() for batch in shuffler.epoch(epoch) if batch.size == config.train.batch_size)


def start(job: Path, overrides: list[str]) -> tuple[Learner, Iterator[StepInput]]:
    config, store, learner = set_up(job, overrides)
    return learner, (learner.prepare(batch, step) for step, batch in enumerate(endless_batches(config, store)))


class _ProductsWatch(TorchDispatchMode):
    seconds = 0.0

    def __torch_dispatch__(self, operator: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        started = time.perf_counter()
        result = operator(*arguments, **options or {})
        self.seconds += (time.perf_counter() - started) * (operator.overloadpacket.__name__ in _PRODUCTS)
        return result


def time_ours_briefly(job: Path, overrides: list[str], seconds: float) -> tuple[Timing, float]:
    """Also returns the share of a step on CPU that torch's matrix products take, which no tuning here can shorten."""
    learner, inputs = start(job, overrides)
    ahead = read_ahead(inputs, Workers(device=learner.tables.device))

    def step() -> int:
        learner.step(given := next(ahead), 1.0)
        return given.batch.size

    with tuned_process():
        timing = time_steps(step, seconds, compiles=True)
        if not learner.tables.dense.is_cpu:
            return timing, math.nan
        with _ProductsWatch() as watch:
            started, rows = time.perf_counter(), 0
            while time.perf_counter() - started < seconds / 8:
                rows += step()
    return timing, watch.seconds / rows * timing.rows_per_second
