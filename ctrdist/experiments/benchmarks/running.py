"""A benchmark from its suite to its tables."""

from pathlib import Path
from typing import Any

from ctrdist.api.training import resolved
from ctrdist.cluster import calls
from ctrdist.cluster.trials import TrialPlan
from ctrdist.config import Config, Overrides, load_config
from ctrdist.config.job import RANKING_METRICS
from ctrdist.errors import ConfigError
from ctrdist.experiments.benchmarks.results import gather_results
from ctrdist.experiments.benchmarks.runs import MEASURED
from ctrdist.experiments.benchmarks.suite import Cell, Suite, load_suite
from ctrdist.experiments.benchmarks.text import as_csv, as_markdown
from ctrdist.experiments.folders import EXPERIMENT_FORMAT, claimed
from ctrdist.experiments.jobs import Described
from ctrdist.experiments.resources import find_machines, find_slots, prepare_each
from ctrdist.files import read_json, write_json, write_text
from ctrdist.progress import Note, Progress, silent
from ctrdist.training.machines import Machine


def benchmark(
    suite: Described,
    overrides: Overrides = (),
    *,
    datasets: list[str] | None = None,
    models: list[str] | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Trains whichever of a suite's runs have not finished, and compares them all."""
    settings, cells = load_suite(suite, overrides, datasets, models)
    jobs, folder = [load_config(cell.job) for cell in cells], settings.output
    machines = find_machines(jobs)
    with claimed(folder, "benchmark"):
        write_json(folder / "benchmark.json", {"format": EXPERIMENT_FORMAT})
        prepare_each(jobs, progress)
        for cell, job in zip(cells, jobs, strict=True):
            if not resolved(job, machines)[1].manifest.sets["test"].rows:
                raise ConfigError(f"{cell.dataset} has no test rows to compare on; set data.test or data.split.test")
        ranking = any(metric in RANKING_METRICS for metric in settings.metrics or ())
        waiting = [(cell, job) for cell, job in zip(cells, jobs, strict=True) if not _is_measured(cell, ranking)]
        errors = _run(settings, waiting, machines, ranking, progress) if waiting else {}
        results = {"format": EXPERIMENT_FORMAT} | gather_results(settings, cells, errors)
        write_json(folder / "results.json", results)
        write_text(folder / "results.csv", as_csv(results))
        write_text(folder / "results.md", markdown := as_markdown(results))
    return results | {"output": str(folder), "markdown": markdown}


def _is_measured(cell: Cell, ranking: bool) -> bool:
    return (cell.folder / MEASURED).exists() and read_json(cell.folder / MEASURED)["ranking"] >= ranking


def _run(
    suite: Suite, waiting: list[tuple[Cell, Config]], machines: list[Machine], ranking: bool, progress: Progress
) -> dict[Path, str]:
    """Returns why runs failed, by their folders."""
    kinds = {(cell.dataset, cell.model): job for cell, job in waiting}
    slots = find_slots(list(kinds.values()), machines, suite.concurrency, len(waiting))
    address = waiting[0][1].cluster.address
    progress(Note(f"{len(waiting)} runs to go, {slots.count} at once."))
    where = "; ".join(sorted({machine.hardware for machine in machines}))
    shared = {
        "cpus": slots.cpus,
        "ranking": ranking,
        "blocks": not suite.folds,
        "metric": (suite.metrics or [])[0],
        "hardware": f"{where}; {slots.count} at once"
        + f", on {slots.cpus} core{'s' * (slots.cpus > 1)} each" * (not address),
    }
    repeat = "fold" if suite.folds else "seed"
    tasks = [
        shared | {"job": cell.job, "name": f"{cell.model} on {cell.dataset}, {repeat} {cell.repeat},"}
        for cell, _ in waiting
    ]
    code = "ctrdist.experiments.benchmarks.runs"
    plan = TrialPlan(f"{code}:Queue", {"tasks": tasks}, f"{code}:run_cell", address, slots, fresh_processes=True)
    errors = calls.run_trials(plan, suite.output / "ray.log", progress)
    return {waiting[number][0].folder: error for number, error in errors.items()}
