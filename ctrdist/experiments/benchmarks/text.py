"""A benchmark's results as tables."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any

from ctrdist.experiments.benchmarks.results import COSTS
from ctrdist.experiments.tables import csv_text, markdown_table, markdown_text, without_empty_columns

Table = list[list[str]]
_COST_COLUMNS = {
    "rows_per_second": ("Rows/s", 1, ",.0f"),
    "best_epoch": ("Best epoch", 1, ".3g"),
    "seconds_to_best": ("Seconds to best", 1, ",.1f"),
    "peak_memory": ("Peak GB", 1e9, ".2f"),
    "peak_gpu_memory": ("Peak GPU GB", 1e9, ".2f"),
    "parameters": ("Parameters", 1, ",.0f"),
}


def _figure(value: float | None, margin: float | None = None, sign: str = "") -> str:
    if value is None:
        return ""
    return f"{value:{sign}.4f}" + ("" if margin is None else f" ± {margin:.4f}")


def _difference(found: Mapping[str, Any] | None) -> str:
    return _figure(found["mean"], found["interval"], "+") if found else ""


def tables(results: Mapping[str, Any], dataset: Mapping[str, Any]) -> list[Table]:
    """Accuracy, cost, and the claims if there are any."""
    models = dataset["models"].items()
    accuracy = [{"Model": name} | _accuracy(results, model) for name, model in models]
    costs = [{"Model": name} | _costs(model) for name, model in models]
    claims = list(map(_claim, dataset["claims"]))
    return [without_empty_columns(rows) for rows in (accuracy, costs, claims) if rows]


def _accuracy(results: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, str]:
    first = results["metrics"][0]
    row = {f"Validation {first}": _figure(model["valid"][first]["mean"])}
    for key, each in model["test"].items():
        row[f"Test {key}"] = _figure(each["mean"], each["deviation"])
        if key == first:
            row[f"Less {results['baseline']}'s"] = _difference(model.get("less_baseline", {}).get(key))
        row[f"Published {key}"] = _figure(model["published"].get(key))
    return row | {"Runs": str(len(model["runs"])) * (len(model["runs"]) < results["repeats"])}


def _costs(model: Mapping[str, Any]) -> dict[str, str]:
    return {
        title: "" if model[key] is None else format(model[key] / unit, form)
        for key, (title, unit, form) in _COST_COLUMNS.items()
    }


def _claim(claim: Mapping[str, Any]) -> dict[str, str]:
    margin = f" by {claim['claimed']:g}" * bool(claim["claimed"])
    return {
        "Claim": f"{claim['model']} beats {claim['beats']} in {claim['metric']}{margin}",
        "Gain": _figure(claim["gain"], claim["interval"], "+"),
        "Verdict": claim["verdict"],
    }


def method(results: Mapping[str, Any]) -> str:
    count, by_folds = results["repeats"], results["repeated_by"] == "folds"
    noise = "the folds" if by_folds else "seeds and test rows" if count > 1 else "test rows alone"
    spread = f"Means over {count} {results['repeated_by']}, ± their standard deviation." if count > 1 else "One seed."
    return f"{spread} Differences are paired, ± a 95% interval over {noise}."


def provenance(dataset: Mapping[str, Any]) -> Iterator[str]:
    yield "Rows: " + ", ".join(f"{count:,} {split}" for split, count in dataset["rows"].items())
    yield from (f"{file['role']}: {file['path']}, {file['content']}" for file in dataset["files"])
    yield from (f"Hardware: {each}" for each in dataset["hardware"])
    yield "Versions: " + ", ".join(f"{name} {version}" for name, version in dataset["versions"].items())
    if published := dataset["published"]:
        left_out = " are left out, since these are not its files" * (not published["same_split"])
        yield f"Published figures from {published['source']}{left_out}"


def failures(results: Mapping[str, Any]) -> list[str]:
    repeat = results["repeated_by"].removesuffix("s")
    return [
        f"{f['model']} on {f['dataset']}, {repeat} {f['repeat']}, failed: {f['error']}" for f in results["failures"]
    ]


def as_markdown(results: Mapping[str, Any]) -> str:
    def listed(lines: Iterable[str]) -> str:
        return "\n".join(f"- {markdown_text(line)}" for line in lines)

    parts = [f"# {markdown_text(results['title'])}", method(results)]
    for name, dataset in results["datasets"].items():
        parts += [
            f"## {markdown_text(name)}",
            *map(markdown_table, tables(results, dataset)),
            listed(provenance(dataset)),
        ]
    return "\n\n".join(filter(None, [*parts, listed(failures(results))])) + "\n"


def as_csv(results: Mapping[str, Any]) -> str:
    """A row for each data set, model and metric."""
    figures = ["valid_mean", "valid_deviation", "test_mean", "test_deviation", "less_baseline", "interval", "published"]
    rows: list[list[Any]] = [["dataset", "model", "metric", "runs", *figures, *COSTS]]
    for dataset, found in results["datasets"].items():
        for (name, model), metric in product(found["models"].items(), results["metrics"]):
            spreads = [model[split][metric][key] for split in ("valid", "test") for key in ("mean", "deviation")]
            difference = model.get("less_baseline", {}).get(metric) or {}
            beside = [difference.get("mean"), difference.get("interval"), model["published"].get(metric)]
            rows.append([dataset, name, metric, len(model["runs"]), *spreads, *beside, *map(model.get, COSTS)])
    return csv_text(rows)
