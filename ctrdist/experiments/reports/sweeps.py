"""A report's part on a sweep: its trials, and the effect of each parameter."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ctrdist.api.runs import Run
from ctrdist.experiments.reports.runs import run_blocks
from ctrdist.experiments.sweeps.log import Entry, TrialLog, as_metric
from ctrdist.experiments.sweeps.settings import Dimension
from ctrdist.experiments.sweeps.space import Space
from ctrdist.experiments.tables import as_text
from ctrdist.pages.charts import COLOURS, label, picture
from ctrdist.pages.page import Block, Gallery, Heading, Paragraph, Table
from ctrdist.progress import Progress

_MOST_TRIALS, _PARTS = 200, 3
_STOPPED = "#aaaaaa"


def sweep_blocks(
    folder: Path, record: dict[str, Any], columns: Sequence[str] | None, progress: Progress
) -> list[Block]:
    log, space, monitor = TrialLog(folder), Space.model_validate(record["space"]), record["monitor"]
    ranked, blocks = log.ranked(), list[Block]([Heading(f"Sweep {folder.name}")])
    failures = [Paragraph(f"Trial {e.trial} failed: {e.error}", minor=True) for e in log.entries.values() if e.error]
    if not ranked:
        return [*blocks, Paragraph("No trial has a result."), *failures[:_MOST_TRIALS]]
    best = ranked[0]
    summary = (
        f"The best of {len(log.entries)} trials is trial {best.trial}, with a validation {monitor} of "
        f"{_value(best, monitor):.4f}. Grey trials did not finish, so they show less than their settings can reach."
    )
    overview = [
        picture("Each trial's validations", partial(_draw_curves, ranked[:_MOST_TRIALS], monitor)),
        picture("The best so far", partial(_draw_progress, ranked, monitor)),
    ]
    tried = {key: entries for key in space.dimensions if (entries := [e for e in ranked if key in e.drawn])}
    effects = [
        picture(key, partial(_draw_effect, key, space.dimensions[key], entries, monitor))
        for key, entries in tried.items()
    ]
    parts = [row for key, entries in tried.items() for row in _parts(key, space.dimensions[key], entries, monitor)]
    trials = [
        [
            e.trial,
            e.status,
            _value(e, monitor),
            f"{e.epochs:.3g}",
            *(as_text(e.settings.get(k, "")) for k in space.dimensions),
        ]
        for e in ranked[:_MOST_TRIALS]
    ]
    return [
        *blocks,
        Paragraph(summary),
        Gallery(overview),
        Heading("The effect of each parameter", 3),
        Paragraph("The search varies all at once, and favours what has done well, so read these as hints.", minor=True),
        Gallery(effects),
        Table([["parameter", "values", "trials", "finished", f"median {monitor}", f"best {monitor}"], *parts]),
        Heading("Trials, best first", 3),
        Table([["trial", "status", monitor, "epochs", *space.dimensions], *trials]),
        *failures[:_MOST_TRIALS],
        Heading(f"Trial {best.trial}", 3),
        *run_blocks(Run(log.run_folder(best.trial)), columns, progress),
    ]


def _value(entry: Entry, monitor: str) -> float:
    return as_metric(entry.merit or 0, monitor)


def _colours(entries: Sequence[Entry]) -> list[str]:
    """The first is the best."""
    return [COLOURS[not n] if not n or entry.status == "finished" else _STOPPED for n, entry in enumerate(entries)]


def _draw_curves(ranked: Sequence[Entry], monitor: str, axes: Axes) -> None:
    for entry, colour in reversed(list(zip(ranked, _colours(ranked), strict=True))):
        epochs, merits = zip(*entry.curve, strict=True)
        values = [as_metric(merit, monitor) for merit in merits]
        axes.plot(epochs, values, "-", color=colour, linewidth=1, marker=".", markersize=4, markevery=[-1])
    axes.set(xlabel="Epoch", ylabel=monitor)


def _draw_progress(ranked: Sequence[Entry], monitor: str, axes: Axes) -> None:
    axes.scatter([e.trial for e in ranked], [_value(e, monitor) for e in ranked], 16, _colours(ranked))
    ordered = sorted(ranked, key=lambda entry: entry.trial)
    best = [as_metric(merit, monitor) for merit in np.maximum.accumulate([e.merit or 0 for e in ordered])]
    axes.step([entry.trial for entry in ordered], best, where="post", color=COLOURS[1], linewidth=1)
    axes.set(xlabel="Trial", ylabel=monitor)


def _draw_effect(key: str, dimension: Dimension, entries: Sequence[Entry], monitor: str, axes: Axes) -> None:
    places = np.array([entry.drawn[key] for entry in entries], float)
    if options := dimension.options:
        places += [(entry.trial % 7 - 3) * 0.04 for entry in entries]  # so that points do not hide each other
        names = [label(as_text(each), 16) for each in options]
        axes.set_xticks(range(len(options)), names, rotation=45 * (sum(map(len, names)) > 40))
        axes.set_xlim(-0.5, len(options) - 0.5)
    elif dimension.log_uniform:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    axes.scatter(places, [_value(entry, monitor) for entry in entries], 16, _colours(entries))
    axes.set(ylabel=monitor)


def _parts(key: str, dimension: Dimension, entries: Sequence[Entry], monitor: str) -> list[list[Any]]:
    """A row for each choice, or for each third of a range."""
    drawn = np.array([entry.drawn[key] for entry in entries])
    if dimension.options:
        names, places = list(map(as_text, dimension.options)), drawn
    else:
        assert dimension.bounds is not None
        edges = (np.geomspace if dimension.log_uniform else np.linspace)(*dimension.bounds, _PARTS + 1)
        names, places = (
            [f"{low:.3g} to {high:.3g}" for low, high in pairwise(edges)],
            np.searchsorted(edges[1:-1], drawn),
        )
    rows = []
    for number, name in enumerate(names):
        if members := [entry for entry, place in zip(entries, places, strict=True) if place == number]:
            values, finished = [_value(e, monitor) for e in members], sum(e.status == "finished" for e in members)
            rows.append([key, name, len(members), finished, float(np.median(values)), values[0]])
    return rows
