"""Epochs of steps with validations and checkpoints between them, then the test of the best weights."""

import math
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from ctrdist.artifacts.checkpoints import Checkpoints
from ctrdist.artifacts.model import BestModel
from ctrdist.artifacts.optimizer import save_optimizer
from ctrdist.artifacts.run import RunFolder
from ctrdist.artifacts.storage import Objects, reach
from ctrdist.config import Config
from ctrdist.data.batches import Shuffler
from ctrdist.data.preparation import Store
from ctrdist.errors import RunError, StoppedError
from ctrdist.progress import Meter, Note, Progress, Validated, silent
from ctrdist.scoring.ranker import PAIR_COLUMNS, Ranker
from ctrdist.scoring.scorer import DIVERGED
from ctrdist.tasks import Metrics, merit
from ctrdist.training.defaults import users_in_a_validation
from ctrdist.training.hardware import memory_in_use, read_ahead, shuffling_threads, thrifty, tuned_process
from ctrdist.training.learner import Learner, StepInput
from ctrdist.training.link import Link
from ctrdist.training.memory import footprint_on
from ctrdist.training.pace import Pace
from ctrdist.training.position import Position, Stretch
from ctrdist.training.schedule import Plateau, annealing, validation_steps
from ctrdist.training.warm_start import load_start
from ctrdist.workers import Workers


def run_training(config: Config, store: Path, workers: Workers, progress: Progress, link: Link | None = None) -> None:
    """What every worker runs, from the last checkpoint if there is one. The leader reports and writes the results."""
    training = _Training(config, Store(store), workers, progress if workers.leads else silent, link or Link(store))
    gpus = [workers.device] * (workers.device.type == "cuda")
    # Only now, so that what setting up the tables frees goes back to the system.
    with tuned_process(), torch.random.fork_rng(gpus):
        with thrifty():
            training.resume()
        training.run()


class _Training:
    def __init__(self, config: Config, store: Store, workers: Workers, progress: Progress, link: Link) -> None:
        assert config.train.batch_size is not None
        self._started = self._checkpointed = time.perf_counter()
        self._config, self._store, self._workers, self._progress, self._link = config, store, workers, progress, link
        self._folder = RunFolder(config.output)
        threads = shuffling_threads(workers.device.type)
        self._shuffler = Shuffler(store.rows("train"), config.train.batch_size, config.train.seed, threads=threads)
        self._steps_per_epoch = self._shuffler.steps_per_epoch
        cached = None
        if workers.device.type == "cuda" and link.machines:  # only now is it known how many workers an elastic job has
            started = config.model_copy(update={"cluster": config.cluster.model_copy(update={"workers": workers.size})})
            cached = workers.on_leader(lambda: footprint_on(started, store).place(link.machines))
        self._learner = Learner(config, store, self._steps_per_epoch, workers, cached)
        self._model = BestModel(config, store.schema, reach(config.output, link.home), link.home, link.store, workers)
        place = link.home(self._folder.checkpoint_place, config.checkpoint.path)
        storage = place if isinstance(place, Objects) else reach(place, link.home)
        self._checkpoints = Checkpoints(storage, config.checkpoint.keep, workers, progress)
        self._plateau, self._at, self._pace = Plateau(config.train), Position(), Pace(workers, self._learner.waits)
        self._loss = torch.zeros((), dtype=torch.float64, device=workers.device)
        self._best: dict[str, Any] = {}

    def resume(self) -> None:
        learner, workers = self._learner, self._workers
        self._describe()
        if found := self._checkpoints.load_latest(learner.load_dense_state, learner.tables):
            self._at = Position.model_validate(found)
            self._plateau.state, self._started = self._at.plateau, self._started - self._at.seconds
            learner.remember(self._inputs(max(self._at.steps - learner.steps_remembered, 0), self._at.steps))
            self._progress(Note(f"Going on from step {self._at.steps:,}, at epoch {self._epochs:.2f}."))
        elif self._config.train.warm_start:
            load_start(self._model.run, learner, workers)
        # The model may be from after the checkpoint. It is replaced only by a better one.
        workers.on_leader(partial(self._link.home, self._folder.rewind, self._at.curves))
        self._best = self._model.validation()

    def run(self) -> None:
        config, learner = self._config, self._learner
        if config.train.warm_start and not self._at.steps:
            self._judge_start()
        while self._epochs < config.train.epochs and not self._plateau.exhausted:
            self._run_epoch()
        if self._plateau.exhausted:
            self._progress(Note(f"Stopping: no gain in the last {config.train.patience} validations."))
        validated = bool(len(self._store.rows("valid")))
        if not self._best:
            cause = "No sound model was saved" if validated else "There are no validation rows"
            self._progress(Note(f"{cause}, so the last weights are kept."))
            with learner.settled():
                point = self._validate({"step": self._at.steps, "epoch": self._epochs}) if validated else {}
                self._keep(point)
        with thrifty():
            optimizer = config.train.optimizer, learner.dense_state(), learner.tables
            save_optimizer(self._model.run, self._workers, *optimizer)
            self._model.restore(learner.network, learner.tables)
        metrics = {"valid": self._best["valid"]} if self._best else {}
        metrics |= self._test()
        if users := config.train.ranked_users:
            ranker = Ranker(learner.scorer, self._workers)
            metrics = {split: found | self._rank(ranker, split, users) for split, found in metrics.items()}
        metrics |= {"before": self._at.before} if self._at.before else {}
        metrics["data"] = self._store.manifest.rows.model_dump()
        metrics["train"] = self._summary()
        self._workers.on_leader(partial(self._link.home, self._folder.finish, metrics))
        self._checkpoints.clear()

    def _judge_start(self) -> None:
        """The earlier model on the new rows. It stays the best until training does better."""
        point: dict[str, Any] = {"step": 0, "epoch": 0.0}
        if len(self._store.rows("valid")):
            self._progress(Note(f"before training{self._judge(point)[0]}"))
        self._at.before = {"valid": point["valid"]} if "valid" in point else {}
        self._at.before |= self._test()

    def _test(self) -> dict[str, Metrics]:
        if not (self._config.train.test and len(rows := self._store.rows("test"))):
            return {}
        return {"test": self._learner.scorer.evaluate(rows, self._workers, Meter("Testing", self._progress))}

    def _summary(self) -> dict[str, Any]:
        at, layout = self._at, self._learner.tables.layout
        best = next((point for point in at.curves if point["step"] == self._best.get("step")), {})
        return {
            "rows_per_second": at.validated.rows / at.validated.seconds,
            "seconds": time.perf_counter() - self._started,
            "rows": at.validated.rows,
            "steps": at.steps,
            "epochs": self._epochs,
            "best_epoch": self._best.get("epoch"),
            "seconds_to_best": best.get("seconds"),
            "parameters": layout.rows * layout.shape.width + sum(map(torch.numel, self._learner.network.parameters())),
            "workers": self._workers.size,
            "precision": self._config.train.precision,
        } | at.peak_memory

    @property
    def _epochs(self) -> float:
        return self._at.steps / self._steps_per_epoch

    @property
    def _rate_factor(self) -> float:
        return self._plateau.rate_factor * annealing(self._config.train, self._epochs)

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

    def _inputs(self, first: int, stop: int) -> Iterator[StepInput]:
        """Those of the steps from `first` up to `stop`, counted over all epochs."""
        while first < stop:
            epoch, start = divmod(first, self._steps_per_epoch)
            for batch in islice(
                self._shuffler.epoch(epoch, self._workers.rank, self._workers.size, start), stop - first
            ):
                yield self._learner.prepare(batch, first)
                first += 1

    def _run_epoch(self) -> None:
        at, learner, settings, steps = self._at, self._learner, self._config.checkpoint, self._steps_per_epoch
        checks = validation_steps(steps, self._config.train.validations_per_epoch)
        epoch, done = divmod(at.steps, steps)
        meter = Meter(f"Epoch {epoch + 1}/{self._config.train.epochs}", self._progress)
        inputs = self._pace.timing(read_ahead(self._inputs(at.steps, (epoch + 1) * steps), self._workers))
        self._pace.resume()
        for step, (given, upcoming) in enumerate(_with_next(inputs), done + 1):
            overdue = time.perf_counter() - self._checkpointed >= (settings.every_seconds or math.inf)
            due = bool(settings.every_steps and (at.steps + 1) % settings.every_steps == 0)
            learner.wishes = overdue, self._link.stop_asked() or at.steps + 1 == settings.stop_at_step
            self._loss += learner.step(given, self._rate_factor, upcoming)
            at.steps, at.latest.rows = at.steps + 1, at.latest.rows + given.batch.size
            meter.add(given.batch.size, step / steps)
            overdue, stops = learner.wishes
            if not (step in checks or due or overdue or stops):
                continue
            self._close_stretch()
            if step in checks:
                with learner.settled():
                    self._check()
            if stops or overdue or due:
                self._checkpoint(stops=stops)
            if self._plateau.exhausted:
                break
            self._pace.resume()
        learner.tables.finish_exchanges()
        meter.finish()

    def _close_stretch(self) -> None:
        self._at.latest.loss += float(self._workers.total(self._loss))  # waits for the device, so the time is true
        self._at.latest.seconds += self._pace.pause()
        self._loss.zero_()
        peaks = [self._at.peak_memory, *self._workers.everyones(memory_in_use(self._workers.device))]
        self._at.peak_memory = {key: max(each.get(key, 0) for each in peaks) for key in peaks[-1]}
        if not math.isfinite(self._at.latest.loss):
            raise RunError(DIVERGED)

    def _checkpoint(self, *, stops: bool) -> None:
        at, learner = self._at, self._learner
        at.plateau, at.seconds = self._plateau.state, time.perf_counter() - self._started
        with thrifty():
            self._checkpoints.save(at.steps, at.model_dump(mode="json"), learner.dense_state(), learner.tables)
        self._checkpointed = time.perf_counter()
        if stops:
            learner.tables.finish_exchanges()
            raise StoppedError(f"Training stopped at step {at.steps:,}, and saved a checkpoint there.")

    def _check(self) -> None:
        """Ends a stretch of training with a validation, and a point of the curves."""
        at, stretch = self._at, self._at.latest
        at.validated = Stretch(rows=at.validated.rows + stretch.rows, seconds=at.validated.seconds + stretch.seconds)
        at.latest, speed = Stretch(), stretch.rows / stretch.seconds
        point: dict[str, Any] = {"step": at.steps, "epoch": self._epochs}
        timing, pace = self._pace.report()
        training = {
            "train_loss": stretch.loss / stretch.rows,
            "rate_factor": self._rate_factor,
            "rows_per_second": speed,
        }
        shown, found, best = self._judge(point) if len(self._store.rows("valid")) else ("", None, False)
        at.curves.append(point | training | timing | {"seconds": time.perf_counter() - self._started})
        self._workers.on_leader(partial(self._link.home, self._folder.add_to_curves, at.curves[-1]))
        line = f"epoch {self._epochs:5.2f}  train loss {training['train_loss']:.4f}{shown}  {speed:,.0f} rows/s  {pace}"
        line += "  best" * best
        self._progress(Note(line) if found is None else Validated(line, self._epochs, found))

    def _judge(self, point: dict[str, Any]) -> tuple[str, float, bool]:
        """Validates, and saves the best weights so far. Returns a text, the merit, and whether it is a new best."""
        metrics, monitor = self._monitored(self._validate(point)), str(self._config.train.monitor)
        shown = dict.fromkeys([*self._learner.task.headline, monitor])
        best = self._plateau.observe(found := merit(metrics, monitor))
        if not self._best or found > merit(self._monitored(self._best), monitor):
            self._keep(point)
        return (
            "".join(f"  valid {key} {metrics[key]:.4f}" for key in shown if metrics.get(key) is not None),
            found,
            best,
        )

    def _keep(self, point: dict[str, Any]) -> None:
        with thrifty():
            self._model.save(self._learner.network, self._learner.tables, point)
        self._best = point

    def _validate(self, point: dict[str, Any]) -> dict[str, Any]:
        scorer = self._learner.scorer
        point["valid"] = scorer.evaluate(self._store.rows("valid"), self._workers, Meter("Validating", self._progress))
        if users := users_in_a_validation(self._config, self._store.schema):
            point["valid"] |= self._rank(Ranker(scorer, self._workers), "valid", users)
        return point

    @staticmethod
    def _monitored(point: dict[str, Any]) -> Metrics:
        return dict(point["valid"] | point["valid"].get("weighted", {}))

    def _rank(self, ranker: Ranker, split: str, users: int) -> Metrics:
        pairs = self._store.rows(split).read_columns(*PAIR_COLUMNS)
        return ranker.evaluate(pairs, users, Meter("Ranking", self._progress, "users"))


def _with_next(inputs: Iterator[StepInput]) -> Iterator[tuple[StepInput, StepInput | None]]:
    current = next(inputs, None)
    while current is not None:
        upcoming = next(inputs, None)
        yield current, upcoming
        current = upcoming
