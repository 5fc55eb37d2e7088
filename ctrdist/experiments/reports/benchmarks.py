"""A report's part on a benchmark: its tables, and each model's first run's learning curves."""

from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from ctrdist.api.runs import Run
from ctrdist.errors import RunError
from ctrdist.experiments.benchmarks import text
from ctrdist.experiments.folders import EXPERIMENT_FORMAT
from ctrdist.experiments.reports.curves import learning_curves
from ctrdist.files import versioned
from ctrdist.pages.charts import label, picture
from ctrdist.pages.page import Block, Gallery, Heading, Paragraph, Table

_MOST_CURVES = 12


def benchmark_blocks(folder: Path) -> list[Block]:
    if not (path := folder / "results.json").exists():
        raise RunError(f"the benchmark in {folder} has no results yet; run it to its end")
    results = versioned(path.read_bytes, path, EXPERIMENT_FORMAT)
    blocks: list[Block] = [Heading(results["title"]), Paragraph(text.method(results))]
    for name, dataset in results["datasets"].items():
        models, metric = dataset["models"], results["metrics"][0]
        first_runs = {model: folder / each["runs"][0] for model, each in list(models.items())[:_MOST_CURVES]}
        pictures = learning_curves({model: Run(run, "cpu") for model, run in first_runs.items() if run.exists()})
        if gaps := {model: gap for model, each in models.items() if (gap := each.get("less_baseline", {}).get(metric))}:
            title = f"Test {metric} less {results['baseline']}'s"
            pictures.insert(0, picture(title, partial(_draw_gaps, gaps), (4.0, max(3.1, 0.2 * len(gaps) + 0.7))))
        blocks += [Heading(name, 3), Gallery(list(map(Table, text.tables(results, dataset)))), Gallery(pictures)]
        blocks += [Paragraph(line, minor=True) for line in text.provenance(dataset)]
    return [*blocks, *map(Paragraph, text.failures(results))]


def _draw_gaps(gaps: dict[str, dict[str, Any]], axes: Axes) -> None:
    means, margins = ([gap[key] or 0 for gap in gaps.values()] for key in ("mean", "interval"))
    axes.errorbar(means, range(len(gaps)), xerr=margins, fmt="o", markersize=4, linewidth=1)
    axes.axvline(0, color="#bbbbbb", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(gaps)), [label(name, 24) for name in gaps])
    axes.locator_params("x", nbins=5)
    axes.invert_yaxis()
