"""Choosing each trial's settings with Optuna."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState
from pydantic import BaseModel

from ctrdist.cluster.trials import Curve, Outcome, Report, Trial
from ctrdist.experiments.sweeps.log import INTERRUPTED, Entry, TrialLog, as_metric
from ctrdist.experiments.sweeps.space import MODEL, Space
from ctrdist.experiments.trial import recording_failure, train_in_slot
from ctrdist.hashing import salt
from ctrdist.progress import Note, Progress

_RANDOM_TRIALS = 8


class SearchPlan(BaseModel):
    space: Space
    folder: Path
    monitor: str
    trials: int | None
    keep_models: int | None
    seed: int
    cpus: int


@recording_failure
def run_trial(task: dict[str, Any], report: Report) -> Outcome:
    return {"training_seconds": train_in_slot(task, report).metrics["train"]["seconds"]}


class Search:
    """Trial 0 is the base as it is, unless there are grids. Then trial n takes their points in turn."""

    def __init__(self, arguments: dict[str, Any], progress: Progress) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._plan = plan = SearchPlan.model_validate(arguments)
        self._space, self._grid, self._progress = plan.space, plan.space.grid, progress
        self._log = log = TrialLog(plan.folder)
        self._unfinished = [entry for entry in log.entries.values() if entry.status == INTERRUPTED]
        self._origin, self._chosen = time.monotonic() - log.elapsed, dict[int, float]()

    def earlier_curves(self) -> Iterable[Curve]:
        return [entry.curve for entry in self._log.entries.values() if entry.status != INTERRUPTED]

    def next_trial(self) -> Trial | None:
        number = self._unfinished.pop(0).trial if self._unfinished else len(self._log.entries)
        if self._plan.trials and number >= self._plan.trials:
            return None
        if number not in self._log.entries:
            drawn = self._draw(number) if number or self._grid[0] else {}
            self._add(number, drawn=drawn, settings={key: self._value(key, each) for key, each in drawn.items()})
        entry, self._chosen[number] = self._log.entries[number], time.monotonic()
        job = self._space.job(entry.settings | {"train.test": False, "output": str(self._log.run_folder(number))})
        return Trial(number, {"job": job, "cpus": self._plan.cpus}, entry.curve)

    def measured(self, trial: Trial, epoch: float, merit: float) -> None:
        self._add(trial.number, epoch=epoch, merit=merit)

    def ended(self, trial: Trial, outcome: Outcome) -> None:
        self._add(trial.number, **outcome, seconds=time.monotonic() - self._chosen[trial.number])
        entry, ranked, monitor = self._log.entries[trial.number], self._log.ranked(), self._plan.monitor
        line = f"Trial {entry.trial} {entry.status} after {entry.epochs:.3g} epochs"
        if entry.error or entry.merit is None:
            line += f": {entry.error}"
        else:
            own, best = (as_metric(each.merit or 0, monitor) for each in (entry, ranked[0]))
            line += f", with {monitor} {own:.4f}. The best so far is trial {ranked[0].trial}, with {best:.4f}."
        self._progress(Note(line))
        self._log.discard_models(self._plan.keep_models)

    def _add(self, number: int, **facts: Any) -> None:
        self._log.add(number, time.monotonic() - self._origin, **facts)

    def _draw(self, number: int) -> dict[str, float]:
        """A function of the seed, the number and the log, so that resuming needs nothing else."""
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS,
            multivariate=True,
            constant_liar=True,
            seed=int(salt("sweep", self._plan.seed, number)) % 2**32,
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials([self._as_optuna_has_it(entry) for entry in self._log.entries.values() if entry.drawn])
        study.enqueue_trial(self._grid[number % len(self._grid)])
        asked, drawn, model = study.ask(), dict[str, float](), None
        for key in self._space.dimensions:
            if not self._space.applies(key, model):
                continue
            match self._distribution(key):
                case CategoricalDistribution(choices=choices):
                    drawn[key] = int(asked.suggest_categorical(key, choices))  # type: ignore[arg-type]
                case IntDistribution(low=low, high=high, log=log):
                    drawn[key] = asked.suggest_int(key, low, high, log=log)
                case FloatDistribution(low=least, high=most, log=log):
                    drawn[key] = min(max(float(f"{asked.suggest_float(key, least, most, log=log):.3g}"), least), most)
            model = self._value(key, drawn[key]) if key == MODEL else model
        return drawn

    def _as_optuna_has_it(self, entry: Entry) -> optuna.trial.FrozenTrial:
        """Optuna ranks a pruned trial by how far it came, and then by its merit there. It would pass over a failure."""
        states = {"finished": TrialState.COMPLETE, INTERRUPTED: TrialState.RUNNING}
        state = states.get(entry.status, TrialState.PRUNED)
        reached = {round(100 * entry.epochs): entry.curve[-1][1]} if entry.status == "stopped" else {}
        return optuna.trial.create_trial(
            state=state,
            value=entry.merit if state == TrialState.COMPLETE else None,
            params=entry.drawn,
            distributions={key: self._distribution(key) for key in entry.drawn},
            intermediate_values=reached,
        )

    def _distribution(self, key: str) -> BaseDistribution:
        dimension = self._space.dimensions[key]
        if dimension.options:
            return CategoricalDistribution(range(len(dimension.options)))
        assert dimension.bounds is not None
        (low, high), log = dimension.bounds, bool(dimension.log_uniform)
        if key in self._space.whole_numbers:
            return IntDistribution(int(low), int(high), log=log)
        return FloatDistribution(low, high, log=log)

    def _value(self, key: str, drawn: float) -> Any:
        options = self._space.dimensions[key].options
        return options[int(drawn)] if options else drawn
