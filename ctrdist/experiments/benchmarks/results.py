"""A benchmark's figures, from its runs' folders."""

import hashlib
import statistics
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ctrdist.api.runs import Run
from ctrdist.config.job import LOSSES
from ctrdist.data.reading.files import File, find_inputs
from ctrdist.experiments.benchmarks.intervals import paired_interval, verdict
from ctrdist.experiments.benchmarks.runs import MEASURED
from ctrdist.experiments.benchmarks.suite import Cell, Published, Suite
from ctrdist.files import read_json

COSTS = ("rows_per_second", "seconds_to_best", "best_epoch", "peak_memory", "peak_gpu_memory", "parameters")
LOWER_IS_BETTER = (*LOSSES, "normalized_entropy", "rmse")


@dataclass(frozen=True)
class _Measured:
    run: Run
    metrics: dict[str, Any]
    blocks: list[dict[str, Any]]
    hardware: str


Repeats = dict[int, _Measured]


def gather_results(suite: Suite, cells: list[Cell], errors: dict[Path, str]) -> dict[str, Any]:
    found: dict[str, dict[str, Repeats]] = {dataset: {} for dataset in suite.datasets}
    failures = []
    for cell in cells:
        if cell.folder in errors:
            failures.append(
                {"dataset": cell.dataset, "model": cell.model, "repeat": cell.repeat, "error": errors[cell.folder]}
            )
            continue
        run, measured = Run(cell.folder, "cpu"), read_json(cell.folder / MEASURED)
        repeats = found[cell.dataset].setdefault(cell.model, {})
        repeats[cell.repeat] = _Measured(run, run.metrics, measured["blocks"], measured["hardware"])
    return {
        "title": suite.title,
        "repeated_by": "folds" if suite.folds else "seeds",
        "repeats": suite.repeats,
        "metrics": suite.metrics,
        "baseline": suite.baseline,
        "datasets": {name: _dataset(suite, name, models) for name, models in found.items() if models},
        "failures": failures,
    }


def _dataset(suite: Suite, name: str, models: dict[str, Repeats]) -> dict[str, Any]:
    metrics, runs = suite.metrics or [], [each for repeats in models.values() for each in repeats.values()]
    record, published = runs[0].run.record, suite.published.get(name)
    figures = published.figures if published and _same_files(published, runs) else {}
    entries = {}
    for model in filter(models.__contains__, suite.models):
        entries[model] = _model(models[model], metrics, suite.output)
        entries[model]["published"] = {metric: each[model] for metric, each in figures.items() if model in each}
        if model != suite.baseline:
            baseline = models.get(str(suite.baseline), {})
            entries[model]["less_baseline"] = {each: _difference(models[model], baseline, each) for each in metrics}
    return {
        "rows": record["rows"],
        "files": record["files"],
        "hardware": sorted({each.hardware for each in runs}),
        "versions": record["versions"],
        "published": published and {"source": published.source, "same_split": bool(figures)},
        "models": entries,
        "claims": _claims(suite, models),
    }


def _model(repeats: Repeats, metrics: list[str], folder: Path) -> dict[str, Any]:
    runs = list(repeats.values())
    splits = {
        split: {metric: _spread([each.metrics.get(split, {}).get(metric) for each in runs]) for metric in metrics}
        for split in ("valid", "test")
    }
    costs = {key: _spread([each.metrics["train"].get(key) for each in runs])["mean"] for key in COSTS}
    config = runs[0].run.config.model_dump(mode="json")
    return splits | costs | {"runs": [str(each.run.path.relative_to(folder)) for each in runs], "config": config}


def _spread(values: list[float | None]) -> dict[str, Any]:
    known = [value for value in values if value is not None]
    deviation = statistics.stdev(known) if len(known) > 1 else None
    return {"mean": statistics.fmean(known) if known else None, "deviation": deviation, "values": values}


def _difference(ours: Repeats, theirs: Repeats, metric: str) -> dict[str, Any] | None:
    """On the test rows, between runs of the same seed or fold."""
    pairs = [(ours[repeat], theirs[repeat]) for repeat in ours if repeat in theirs]

    def gaps(first: list[dict[str, Any]], second: list[dict[str, Any]]) -> np.ndarray:
        return np.subtract(*(np.array([each.get(metric) for each in side], float) for side in (first, second)))

    by_repeat = gaps(*([pair[side].metrics["test"] for pair in pairs] for side in (0, 1)))
    if not len(by_repeat := by_repeat[np.isfinite(by_repeat)]):
        return None
    # Blocks pair up only if both models were tested on the same rows, cut the same way.
    alike = all(_cuts(first) == _cuts(second) for first, second in pairs)
    by_block = np.mean([gaps(first.blocks, second.blocks) for first, second in pairs], 0) if alike else np.empty(0)
    return {"mean": float(by_repeat.mean()), "interval": paired_interval(by_repeat, by_block), "pairs": len(by_repeat)}


def _cuts(run: _Measured) -> list[int]:
    return [block.get("rows", 0) for block in run.blocks]


def _claims(suite: Suite, models: dict[str, Repeats]) -> list[dict[str, Any]]:
    found = []
    for claim in suite.claims:
        metric = claim.metric or (suite.metrics or [])[0]
        for rival in claim.beats:
            if difference := _difference(models.get(claim.model, {}), models.get(rival, {}), metric):
                gain, interval = difference["mean"] * (-1 if metric in LOWER_IS_BETTER else 1), difference["interval"]
                facts = {"model": claim.model, "beats": rival, "metric": metric, "claimed": claim.by, "gain": gain}
                found.append(facts | {"interval": interval, "verdict": verdict(gain, interval, claim.by)})
    return found


def _same_files(published: Published, runs: list[_Measured]) -> bool:
    """Whether every run trained, validated and was tested on exactly the published files, in that order."""
    if any(each.run.config.data.holds_rows_out or each.run.config.data.drop_labels for each in runs):
        return False
    listed = {tuple((file["role"], file["path"]) for file in each.run.record["files"]) for each in runs}
    roles, paths = zip(*listed.pop(), strict=True)
    if listed or roles != ("train", "valid", "test"):
        return False
    return [_md5(path) for path in paths] == published.md5


def _md5(name: str) -> str:
    (file,) = find_inputs([name])
    assert isinstance(file, File)
    with file.open() as content:
        return hashlib.file_digest(content, partial(hashlib.md5, usedforsecurity=False)).hexdigest()
