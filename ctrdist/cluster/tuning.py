"""Running trials with Ray Tune. Tune's own saved state is a pickle, so it is thrown away; the director keeps a log."""

import gc
import json
import logging
import os
import pkgutil
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ray
import ray.tune
from pydantic import TypeAdapter
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from ctrdist.cluster import joining
from ctrdist.cluster.driver import Call
from ctrdist.cluster.environment import restore_home
from ctrdist.cluster.processes import spare_full_collections
from ctrdist.cluster.trials import Curve, Director, Halving, Outcome, Trial, TrialPlan

_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "TUNE_FUNCTION_THREAD_TIMEOUT_S": "120",  # for a stopped trial to end its workers
}
_GOAL = {"metric": "merit", "mode": "max"}


class _Unsaved:
    """Tune pickles all that it is given, for a restore that we never ask for."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Suggestions(_Unsaved, Searcher):
    def __init__(self, director: Director) -> None:
        super().__init__(**_GOAL)
        self._director, self.trials = director, dict[str, Trial]()

    def suggest(self, trial_id: str) -> Any:
        if (trial := self._director.next_trial()) is None:
            return Searcher.FINISHED
        self.trials[trial_id] = trial
        return {"task": json.dumps(trial.task)}  # as text, since Tune would flatten its keys and rebuild them

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass


class _Listener(_Unsaved, ray.tune.Callback):
    def __init__(self, director: Director, trials: dict[str, Trial], stopped: set[str]) -> None:
        self._director, self._trials, self._stopped = director, trials, stopped
        self.errors: dict[int, str] = {}

    def _end(self, name: str, outcome: Outcome) -> None:
        trial = self._trials.pop(name)
        if "error" in outcome:
            self.errors[trial.number] = outcome["error"]
        self._director.ended(trial, outcome)

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any) -> None:
        if "outcome" in result:
            self._end(trial.trial_id, json.loads(result["outcome"]))
            return
        self._director.measured(self._trials[trial.trial_id], result["epoch"], result["merit"])
        if trial.trial_id in self._stopped:
            self._end(trial.trial_id, {"status": "stopped"})

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if trial.trial_id in self._trials:
            self._end(trial.trial_id, {"status": "failed", "error": "its process died, perhaps for lack of memory"})


class _Halving(ASHAScheduler):
    """ASHA that can be told what earlier commands measured."""

    def __init__(self, halving: Halving, trials: dict[str, Trial], stopped: set[str]) -> None:
        rungs = {"grace_period": halving.first, "reduction_factor": halving.factor, "max_t": halving.last}
        super().__init__("epoch", **_GOAL, **rungs, stop_last_trials=False)
        self._trials, self._stopped = trials, stopped

    def replay(self, name: str, curve: Curve) -> None:
        trial = SimpleNamespace(trial_id=name)
        super().on_trial_add(None, trial)
        for epoch, merit in curve:
            super().on_trial_result(None, trial, {"epoch": epoch, "merit": merit})

    def on_trial_add(self, controller: Any, trial: Any) -> None:
        self.replay(trial.trial_id, self._trials[trial.trial_id].earlier)

    def on_trial_result(self, controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if (decision := super().on_trial_result(controller, trial, result)) == self.STOP:
            self._stopped.add(trial.trial_id)
        return str(decision)


def _run(work: str, directory: Path, search_path: list[str], cpus: int, config: dict[str, str]) -> None:
    restore_home()
    spare_full_collections()
    gc.collect()  # the last trial's tables
    os.chdir(directory)
    sys.path += [entry for entry in search_path if entry not in sys.path]
    os.environ["OMP_NUM_THREADS"] = str(cpus or 1)
    outcome = pkgutil.resolve_name(work)(
        json.loads(config["task"]), lambda epoch, merit: ray.tune.report({"epoch": epoch, "merit": merit})
    )
    ray.tune.report({"outcome": json.dumps(outcome)})


def tune(call: Call) -> dict[int, str]:
    plan = TypeAdapter(TrialPlan).validate_python(call.request)
    slots = plan.slots
    os.environ.update(_SETTINGS)
    logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)  # it would miss the files that we turn off
    joining.join_or_start(plan.address, call, slots.count * slots.cpus, on_gpu=bool(slots.gpus))
    director = pkgutil.resolve_name(plan.director)(plan.arguments, call.tell)
    suggestions, scheduler, stopped = _Suggestions(director), None, set[str]()
    if plan.halving:
        scheduler = _Halving(plan.halving, suggestions.trials, stopped)
        for number, curve in enumerate(director.earlier_curves()):
            scheduler.replay(f"earlier-{number}", curve)
    # On a cluster a trial stays here, where its files are, and only watches over workers that may run anywhere.
    here = {f"node:{ray.util.get_node_ip_address()}": 0.001}
    needs = here if plan.address else {"CPU": slots.cpus, "GPU": slots.gpus}
    run = partial(_run, plan.work, Path.cwd(), sys.path, slots.cpus)
    listener = _Listener(director, suggestions.trials, stopped)
    ray.tune.Tuner(
        ray.tune.with_resources(lambda config: run(config), ray.tune.PlacementGroupFactory([needs])),
        tune_config=ray.tune.TuneConfig(
            search_alg=suggestions,
            scheduler=scheduler,
            num_samples=-1,
            max_concurrent_trials=slots.count,
            time_budget_s=plan.seconds,
            reuse_actors=not plan.fresh_processes,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=ray.tune.RunConfig(
            name="tune",
            storage_path=str(call.private),
            verbose=0,
            callbacks=[listener],
        ),
    ).fit()
    return listener.errors
