"""Epochs of steps with validations between them, then the test of the best weights."""

import math
import time
from pathlib import Path
from typing import Any

import torch

from ctrdist.artifacts.model import ModelWriter
from ctrdist.artifacts.run import RunFolder
from ctrdist.config import Config
from ctrdist.data.batches import Shuffler
from ctrdist.data.preparation import Store
from ctrdist.data.threads import prefetch
from ctrdist.errors import RunError
from ctrdist.progress import Meter, Note, Progress, silent
from ctrdist.scoring.ranker import PAIR_COLUMNS, Ranker
from ctrdist.scoring.scorer import DIVERGED, Scorer
from ctrdist.tasks import Metrics, merit
from ctrdist.training.defaults import users_in_a_validation
from ctrdist.training.hardware import tuned_process
from ctrdist.training.learner import Learner
from ctrdist.training.schedule import Plateau, annealing, validation_steps
from ctrdist.workers import Workers


def run_training(config: Config, store_folder: Path, workers: Workers, progress: Progress) -> None:
    """What every worker runs. The leader reports progress and writes the curves and metrics."""
    training = _Training(config, Store(store_folder), workers, progress if workers.leads else silent)
    with tuned_process():  # only now, so that what setting up the tables frees goes back to the system
        training.run()


class _Training:
    def __init__(self, config: Config, store: Store, workers: Workers, progress: Progress) -> None:
        assert config.train.batch_size is not None
        self._started = time.perf_counter()
        self._config, self._store, self._workers, self._progress = config, store, workers, progress
        self._folder = RunFolder(config.output)
        self._shuffler = Shuffler(store.rows("train"), config.train.batch_size, config.train.seed)
        self._steps_per_epoch = self._shuffler.steps_per_epoch
        self._learner = Learner(config, store, self._steps_per_epoch, workers)
        self._scorer = self._learner.scorer
        self._writer = ModelWriter(self._folder.model, config, store.schema, store.folder, workers)
        self._plateau = Plateau(config.train)
        self._steps = self._rows = 0
        self._step_seconds = 0.0
        self._best: dict[str, Any] = {}

    def run(self) -> None:
        self._describe()
        for epoch in range(self._config.train.epochs):
            self._run_epoch(epoch)
            if self._plateau.exhausted:
                self._progress(Note(f"Stopping: no gain in the last {self._config.train.patience} validations."))
                break
        metrics = {"valid": self._best["valid"]} if self._best else {}
        if not self._best:
            self._progress(Note("There are no validation rows, so the last weights are kept."))
            with self._learner.settled():
                self._writer.save(self._learner.network, self._learner.tables)
        del self._learner, self._scorer  # frees the tables before the saved ones are mapped
        saved = Scorer.load(self._folder.model, self._workers.device, verify=False)
        if len(test := self._store.rows("test")):
            metrics["test"] = saved.evaluate(test, self._workers, Meter("Testing", self._progress))
        if users := self._config.train.ranked_users:
            ranker = Ranker(saved, self._workers)
            metrics = {split: found | self._rank(ranker, split, users) for split, found in metrics.items()}
        metrics["data"] = self._store.manifest.rows.model_dump()
        metrics["train"] = {
            "rows_per_second": self._rows / self._step_seconds,
            "seconds": time.perf_counter() - self._started,
            "rows": self._rows,
            "steps": self._steps,
            "epochs": self._steps / self._steps_per_epoch,
            "best_epoch": self._best.get("epoch"),
            "workers": self._workers.size,
            "precision": self._config.train.precision,
        }
        if self._workers.leads:
            self._folder.finish(metrics)

    def _rank(self, ranker: Ranker, split: str, users: int) -> Metrics:
        pairs = self._store.rows(split).read_columns(*PAIR_COLUMNS)
        return ranker.evaluate(pairs, users, Meter("Ranking", self._progress, "users"))

    @property
    def _rate_factor(self) -> float:
        return self._plateau.rate_factor * annealing(self._config.train, self._steps / self._steps_per_epoch)

    def _describe(self) -> None:
        tables, train, size = self._learner.tables, self._config.train, self._workers.size
        placement = "sharded by TorchRec" if size > 1 and tables.sparse else "sparse"
        self._progress(
            Note(
                f"Training {self._config.model.name} on {size} {self._workers.device.type} worker{'s' * (size > 1)} "
                f"in {train.precision}{', compiled' * bool(train.compile)}, batch {train.batch_size:,}. "
                f"Table rows: {tables.dense_rows:,} dense, {tables.layout.rows - tables.dense_rows:,} {placement}."
            )
        )
        if self._store.schema.text and not self._learner.network.tower.documents:
            self._progress(Note(f"{self._config.model.name} does not read the reviews."))

    def _run_epoch(self, epoch: int) -> None:
        workers, learner = self._workers, self._learner
        checks = validation_steps(self._steps_per_epoch, self._config.train.validations_per_epoch)
        batches = enumerate(self._shuffler.epoch(epoch, workers.rank, workers.size), self._steps)
        meter = Meter(f"Epoch {epoch + 1}/{self._config.train.epochs}", self._progress)
        loss, rows, since = torch.zeros((), dtype=torch.float64, device=workers.device), 0, time.perf_counter()
        for step, given in enumerate(prefetch(learner.prepare(batch, number) for number, batch in batches), 1):
            loss += learner.step(given, self._rate_factor)
            rows += given.batch.size
            self._steps += 1
            meter.add(given.batch.size, step / self._steps_per_epoch)
            if step in checks:
                mean_loss = float(workers.total(loss)) / rows  # waits for the device, so the time below is true
                seconds = time.perf_counter() - since
                with learner.settled():
                    self._check(mean_loss, rows, seconds)
                if self._plateau.exhausted:
                    break
                loss, rows, since = loss.zero_(), 0, time.perf_counter()
        meter.finish()

    def _check(self, loss: float, rows: int, seconds: float) -> None:
        """Validates after a stretch of training, and saves the weights if they are the best so far."""
        if not math.isfinite(loss):
            raise RunError(DIVERGED)
        self._rows += rows
        self._step_seconds += seconds
        point: dict[str, Any] = {
            "step": self._steps,
            "epoch": self._steps / self._steps_per_epoch,
            "train_loss": loss,
            "rate_factor": self._rate_factor,
            "rows_per_second": rows / seconds,
        }
        line = f"epoch {point['epoch']:5.2f}  train loss {loss:.4f}"
        if len(valid := self._store.rows("valid")):
            point["valid"] = metrics = self._scorer.evaluate(valid, self._workers, Meter("Validating", self._progress))
            if users := users_in_a_validation(self._config, self._store.schema):
                metrics |= self._rank(Ranker(self._scorer, self._workers), "valid", users)
            metrics, monitor = metrics | metrics.get("weighted", {}), str(self._config.train.monitor)
            shown = dict.fromkeys([*self._scorer.task.headline, monitor])
            line += "".join(f"  valid {key} {metrics[key]:.4f}" for key in shown if metrics.get(key) is not None)
            if self._plateau.observe(merit(metrics, monitor)):
                self._writer.save(self._learner.network, self._learner.tables)
                self._best = point
        self._progress(Note(f"{line}  {rows / seconds:,.0f} rows/s{'  best' * (self._best is point)}"))
        if self._workers.leads:
            self._folder.add_to_curves(point)
