"""A sweep from its file to `best.yaml`."""

from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from ctrdist.api.data import prepared
from ctrdist.api.planning import plan
from ctrdist.artifacts.run import FOR_SPEED
from ctrdist.cluster import calls
from ctrdist.cluster.trials import Halving, TrialPlan
from ctrdist.config import Config, Overrides, load_config
from ctrdist.errors import ConfigError, RunError
from ctrdist.experiments.folders import EXPERIMENT_FORMAT, claimed
from ctrdist.experiments.jobs import Described, anchored, checked, dotted
from ctrdist.experiments.resources import find_machines, find_slots, host_bytes
from ctrdist.experiments.sweeps.log import INTERRUPTED, TrialLog, as_metric
from ctrdist.experiments.sweeps.search import SearchPlan
from ctrdist.experiments.sweeps.settings import Sweep, load_sweep
from ctrdist.experiments.sweeps.space import Space, build_space, default_space
from ctrdist.experiments.tables import csv_text
from ctrdist.files import write_json, write_text
from ctrdist.progress import Note, Progress, silent

_USUAL_TRIALS = 24
_FIRST_SHARE = 0.1  # of a trial's epochs, after which it may first be stopped


def sweep(described: Described, overrides: Overrides = (), *, progress: Progress = silent) -> dict[str, Any]:
    """Runs trials until the budget is spent, going on from any that are in the output folder. Returns a summary."""
    settings = load_sweep(described, overrides)
    base = checked(settings.base)
    dimensions = settings.space
    if dimensions is None:
        find_machines([base])
        large = any(table["placement"] != "replicated" for table in plan(base, progress=progress)["tables"])
        dimensions = default_space(base, has_large_tables=large)
    space, jobs = build_space(anchored(settings.base), dimensions)
    machines, monitor, trials = find_machines(jobs), str(base.with_task().train.monitor), _budget(settings, space)
    halving, manifest = _halving(settings, space, jobs), prepared(base, progress).manifest
    if not manifest.sets["valid"].rows:
        raise ConfigError("a sweep judges trials on validation rows, and there are none; set data.split.valid")
    sized = [base, *(job for job in jobs if job.cluster != base.cluster)]
    largest = 0 if settings.concurrency or base.cluster.address else space.largest(host_bytes)
    slots = find_slots(sized, machines, settings.concurrency, trials, largest)
    with claimed(settings.output, "sweep") as earlier:
        _refuse_another(earlier, identity := _identity(settings, space, base, manifest.fingerprint), settings.output)
        record = {"identity": identity, "monitor": monitor, "space": space.model_dump(mode="json")}
        write_json(settings.output / "sweep.json", {"format": EXPERIMENT_FORMAT} | record)
        log = TrialLog(settings.output)
        ended = sum(entry.status != INTERRUPTED for entry in log.entries.values() if entry.trial < (trials or 10**9))
        seconds = settings.minutes and 60 * settings.minutes - log.elapsed
        try:
            if ended != trials and (seconds is None or seconds > 0):
                progress(Note(f"Running {slots.count} at once.{f' {ended} trials have already ended.' * bool(ended)}"))
                search = SearchPlan(
                    space=space,
                    folder=settings.output,
                    monitor=monitor,
                    trials=trials,
                    cpus=slots.cpus,
                    **settings.model_dump(include={"keep_models", "seed"}),
                )
                code = "ctrdist.experiments.sweeps.search"
                tuning = TrialPlan(
                    f"{code}:Search",
                    search.model_dump(mode="json"),
                    f"{code}:run_trial",
                    base.cluster.address,
                    slots,
                    halving,
                    seconds,
                )
                calls.run_trials(tuning, settings.output / "ray.log", progress)
        finally:
            _write_results(log := TrialLog(settings.output), space, monitor)
    return _summary(log, space, monitor)


def _budget(settings: Sweep, space: Space) -> int | None:
    only_grids = all(dimension.grid for dimension in space.dimensions.values())
    if only_grids:  # a point twice would be the same run
        return min(settings.trials or len(space.grid), len(space.grid))
    return settings.trials or (None if settings.minutes else max(_USUAL_TRIALS, len(space.grid)))


def _halving(settings: Sweep, space: Space, jobs: list[Config]) -> Halving | None:
    if not (stopping := settings.early_stopping):
        return None
    epochs = min(job.train.epochs for job in jobs["train.epochs" in space.dimensions :])
    first = stopping.after_epochs or _FIRST_SHARE * epochs
    if first >= epochs:
        raise ConfigError(f"early_stopping.after_epochs must be below train.epochs, which is {epochs}")
    # To stop a trial that is nearly done would save little, and lose its result.
    return Halving(first, stopping.keep_one_in, max(first, 0.6 * epochs))


def _identity(settings: Sweep, space: Space, base: Config, data: str) -> dict[str, Any]:
    """What trials must share to be compared. The budget and the cluster may change."""
    job = dotted(base.model_dump(mode="json", include={"task", "model", "train", "tables"}, exclude_defaults=True))
    dimensions = {
        f"space.{key}": each.model_dump(mode="json", exclude_none=True) for key, each in space.dimensions.items()
    }
    own = settings.model_dump(mode="json", include={"seed", "early_stopping"})
    return {"data": data} | {key: value for key, value in job.items() if key not in FOR_SPEED} | dimensions | own


def _refuse_another(earlier: dict[str, Any] | None, wanted: dict[str, Any], folder: Path) -> None:
    stored = earlier["identity"] if earlier and TrialLog(folder).entries else wanted
    for key in (key for key in stored | wanted if stored.get(key, ...) != wanted.get(key, ...)):
        change = "other data" if key == "data" else f"another {key}"
        raise RunError(f"{folder} holds a sweep with {change}; choose another with output=DIR, or delete it")


def _write_results(log: TrialLog, space: Space, monitor: str) -> None:
    rows: list[list[Any]] = [["trial", "status", monitor, "epochs", "seconds", *space.dimensions, "error"]]
    for entry in log.entries.values():
        value = None if entry.merit is None else as_metric(entry.merit, monitor)
        settings = [
            "null" if entry.settings.get(key, 0) is None else entry.settings.get(key) for key in space.dimensions
        ]
        seconds = entry.seconds and round(entry.seconds, 1)
        rows.append([entry.trial, entry.status, value, entry.epochs, seconds, *settings, entry.error])
    write_text(log.folder / "trials.csv", csv_text(rows))
    for best in log.ranked()[:1]:
        job = space.job(best.settings | {"output": str(log.folder / f"best-{best.trial}")})
        heading = f"# Trial {best.trial}, with a validation {monitor} of {as_metric(best.merit or 0, monitor):.4f}.\n"
        write_text(log.folder / "best.yaml", heading + yaml.safe_dump(job, sort_keys=False, allow_unicode=True))


def _summary(log: TrialLog, space: Space, monitor: str) -> dict[str, Any]:
    entries = list(log.entries.values())
    if not (ranked := log.ranked()):
        cause = next((f"trial {e.trial} failed: {e.error}" for e in entries if e.error), "raise minutes")
        raise RunError(f"no trial has a result; {cause}")
    best, sound = ranked[0], [entry for entry in entries if entry.status != "failed"]
    return {
        "output": str(log.folder),
        "monitor": monitor,
        "best": {
            "trial": best.trial,
            "value": as_metric(best.merit or 0, monitor),
            "settings": best.settings,
            "run": str(log.run_folder(best.trial)),
        },
        "best_config": str(log.folder / "best.yaml"),
        "statuses": dict(Counter(entry.status for entry in entries)),
        "epochs": sum(entry.epochs for entry in sound),
        "epochs_allowed": sum(load_config(space.job(entry.settings)).train.epochs for entry in sound),
        "seconds": log.elapsed,
    }
