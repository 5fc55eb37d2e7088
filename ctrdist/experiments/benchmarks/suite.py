"""What a suite's file holds, and the runs that it stands for."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveInt

from ctrdist.config import Overrides, Settings, validate
from ctrdist.config.base import Auto, LocalPath
from ctrdist.config.loading import overridden, read_yaml
from ctrdist.errors import ConfigError, suggestion
from ctrdist.experiments.jobs import (
    Described,
    Values,
    anchored,
    applies,
    checked,
    dotted,
    for_model,
    model_of,
    options_of,
    read_described,
    refuse_unused,
    split_overrides,
)
from ctrdist.files import digest

METRICS = {
    "click": ("auc", "logloss", "grouped_auc", "normalized_entropy", "rmse", "accuracy", "precision", "recall", "f1"),
    "grades": ("mse", "mae", "rmse", "accuracy", "logloss"),
    "rating": ("mse", "mae", "rmse", "accuracy"),
}
MOST_RUNS = 100_000
_RECIPE = "recipe"
Layer = dict[str, Any] | None


class Claim(Settings):
    """That `model` is better than each of `beats`; with `by`, by at least that much."""

    model: str
    beats: Annotated[list[str], Field(min_length=1)]
    metric: str | None = None
    by: NonNegativeFloat = 0.0


class Published(Settings):
    """Others' test figures, by metric and model, for the files with these MD5 sums."""

    source: str
    md5: Annotated[list[str], Field(min_length=1)]
    figures: dict[str, dict[str, float]]


class Suite(Settings):
    title: str = "Results"
    datasets: Annotated[dict[str, Layer], Field(min_length=1)]
    models: Annotated[dict[str, Layer], Field(min_length=1)]
    settings: dict[str, Any] = Field(default_factory=dict)
    seeds: PositiveInt | None = None
    folds: Annotated[int, Field(ge=2)] | None = None
    baseline: str | None = None
    metrics: Annotated[list[str], Field(min_length=1)] | None = None
    claims: list[Claim] = Field(default_factory=list)
    published: dict[str, Published] = Field(default_factory=dict)
    concurrency: Auto[PositiveInt] = None
    output: LocalPath = Path("runs/benchmark")

    @property
    def repeats(self) -> int:
        return self.folds or self.seeds or 3


@dataclass(frozen=True)
class Cell:
    """One run of a suite."""

    dataset: str
    model: str
    repeat: int
    job: Values

    @property
    def folder(self) -> Path:
        return Path(self.job["output"])


def load_suite(
    described: Described, overrides: Overrides, datasets: list[str] | None, models: list[str] | None
) -> tuple[Suite, list[Cell]]:
    """The suite, cut down to the chosen data sets and models, and its runs, a repeat at a time."""
    (values, folder), (own, for_jobs) = read_described(described), split_overrides(overrides)
    for key in ("datasets", "models"):
        if isinstance(values.get(key), list):
            values[key] = dict.fromkeys(map(str, values[key]))
    whole = validate(Suite, overridden(values, own))
    _check_names(whole)
    for key in for_jobs.keys() & {"data.split.fold" if whole.folds else "train.seed", "train.test"}:
        raise ConfigError(f"a benchmark sets {key} itself; see seeds and folds")
    chosen = {
        "datasets": _chosen(whole.datasets, datasets, "data set"),
        "models": _chosen(whole.models, models, "model"),
    }
    suite = whole.model_copy(update=chosen)
    if len(suite.datasets) * len(suite.models) * suite.repeats > MOST_RUNS:
        raise ConfigError(f"the suite has over {MOST_RUNS:,} runs; lower seeds or folds")
    if "data.root" in for_jobs and len(suite.datasets) > 1:
        first = next(iter(suite.datasets))
        raise ConfigError(
            f"the suite has several data sets; give each its folder, as in datasets.{first}.data.root=DIR, "
            "or choose one with --dataset"
        )
    jobs = {
        (dataset, model): _job(whole, dataset, model, for_jobs, folder)
        for dataset in suite.datasets
        for model in whole.models
    }
    shared = [dotted(layer or {}) for layer in (suite.settings, *suite.datasets.values())]
    refuse_unused(
        (key for layer in (*shared, for_jobs) for key in layer), [options_of(model_of(j)) for j in jobs.values()]
    )
    cells = [
        Cell(dataset, model, repeat, overridden(job, _repeated(suite, dataset, model, repeat)))
        for repeat in range(suite.repeats)
        for (dataset, model), job in jobs.items()
        if model in suite.models
    ]
    return _with_metrics(suite, cells), cells


def _check_names(suite: Suite) -> None:
    if suite.seeds and suite.folds:
        raise ConfigError("give only one of seeds and folds")
    named = [("baseline", suite.baseline)] * bool(suite.baseline)
    named += [("claims", name) for claim in suite.claims for name in (claim.model, *claim.beats)]
    for key, name in named:
        if name not in suite.models:
            raise ConfigError(f"{key}: the suite has no model {name}; {suggestion(str(name), suite.models)}")
    for name in suite.published.keys() - suite.datasets.keys():
        raise ConfigError(f"published: the suite has no data set {name}; {suggestion(name, suite.datasets)}")


def _chosen(layers: dict[str, Layer], names: list[str] | None, kind: str) -> dict[str, Layer]:
    for name in (name for name in names or () if name not in layers):
        raise ConfigError(f"the suite has no {kind} {name}; {suggestion(name, layers)}")
    return {name: layer for name, layer in layers.items() if not names or name in names}


def _job(suite: Suite, dataset: str, label: str, for_jobs: Values, folder: Path) -> Values:
    """A recipe, then the suite's settings, the data set's, the model's own, and the command's."""
    common, for_data, own = (
        dotted(each or {}) for each in (suite.settings, suite.datasets[dataset], suite.models[label])
    )
    recipes = [layer.pop(_RECIPE) for layer in (common, for_data, own) if _RECIPE in layer]
    model = str((common | for_data | own).get("model.name", label))
    name = str(recipes[-1]).replace("{dataset}", dataset).replace("{model}", model) if recipes and recipes[-1] else None
    job = read_yaml(folder / Path(name).expanduser()) if name else {}
    options = options_of(model)
    layers = [
        {key: value for key, value in layer.items() if applies(key, options)} for layer in (common, for_data, for_jobs)
    ]
    job = for_model(job, model, options) if model_of(job) != model or not name else job
    for layer in (*layers[:2], own, layers[2], {"data.split.folds": suite.folds} if suite.folds else {}):
        job = overridden(job, layer)
    checked(job, f"{label} on {dataset}: ")
    return anchored(job)


def _repeated(suite: Suite, dataset: str, model: str, repeat: int) -> Values:
    folder = suite.output / "runs" / _file_name(dataset) / f"{_file_name(model)}-{repeat}"
    return {"data.split.fold" if suite.folds else "train.seed": repeat, "train.test": True, "output": str(folder)}


def _file_name(label: str) -> str:
    plain = re.sub(r"[^a-z0-9_]+", "-", label.lower()).strip("-")[:60]
    return plain if plain == label else f"{plain}-{digest(label)[:6]}".lstrip("-")


def _with_metrics(suite: Suite, cells: list[Cell]) -> Suite:
    configs = [checked(cell.job).with_task() for cell in cells if not cell.repeat]
    first = configs[0]
    metrics = suite.metrics or list(dict.fromkeys([str(first.train.monitor), *METRICS[str(first.task)][:2]]))
    for config in configs:
        known = config.metrics_beside(METRICS[str(config.task)])
        for name in (name for name in metrics if name not in known):
            raise ConfigError(f"metrics: {config.model.name} does not measure {name} here; {suggestion(name, known)}")
    for claim in (claim for claim in suite.claims if claim.metric and claim.metric not in metrics):
        raise ConfigError(f"claims: {claim.metric} is not among the suite's metrics")
    baseline = suite.baseline if suite.baseline in suite.models else next(iter(suite.models))
    return suite.model_copy(update={"metrics": metrics, "baseline": baseline})
