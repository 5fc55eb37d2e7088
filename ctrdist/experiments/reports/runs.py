"""A report's part on runs: how they compare, and how each does on slices of its rows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ctrdist.api.runs import Run
from ctrdist.auc import grouped_auc
from ctrdist.data.rows import LABELS
from ctrdist.errors import CtrdistError
from ctrdist.experiments.reports.curves import calibration_curve, learning_curves, roc_curve
from ctrdist.experiments.tables import as_text, without_empty_columns
from ctrdist.pages.charts import Line, line_chart
from ctrdist.pages.page import Block, Gallery, Heading, Paragraph, Picture, Table
from ctrdist.progress import Note, Progress
from ctrdist.scoring.predictor import Scored

_METRICS = ("auc", "mean_auc", "grouped_auc", "logloss", "calibration", "mse", "mae", "ndcg@10", "hr@10")
_COSTS = ("epochs", "best_epoch", "seconds", "rows_per_second", "parameters", "workers")
_MOST_VALUES, _USUAL_COLUMNS = 20, 4


@dataclass
class _Findings:
    split: str = ""
    roc: Line | None = None
    calibration: Line | None = None
    blocks: list[Block] = field(default_factory=list)


def runs_blocks(runs: Sequence[Run], columns: Sequence[str] | None, progress: Progress) -> list[Block]:
    common = os.path.commonpath([run.path.parent for run in runs])
    named = {str(run.path.relative_to(common)): run for run in runs}
    blocks: list[Block] = [Heading("Runs"), *_comparison(named)]
    found = {name: _examine(run, columns, progress) for name, run in named.items()}
    pictures = learning_curves(named) + _score_charts(found)
    blocks += [Gallery(pictures), *_differences(named)]
    for name, findings in found.items():
        blocks += [Heading(name), *findings.blocks]
    return blocks


def run_blocks(run: Run, columns: Sequence[str] | None, progress: Progress) -> list[Block]:
    """Without headings, for a sweep's best trial."""
    found = _examine(run, columns, progress)
    return [Gallery(_score_charts({run.path.name: found})), *found.blocks]


def _comparison(runs: Mapping[str, Run]) -> list[Block]:
    rows = []
    for name, run in runs.items():
        metrics = run.metrics if run.finished else {}
        row: dict[str, Any] = {"run": name + " (unfinished)" * (not run.finished), "model": run.config.model.name}
        row |= {f"{split} {key}": metrics.get(split, {}).get(key) for split in ("valid", "test") for key in _METRICS}
        costs = {key: metrics.get("train", {}).get(key) for key in _COSTS}
        rows.append(
            row
            | {
                key.replace("_", " "): f"{v:.3g}" if isinstance(v, float) and v < 1000 else v
                for key, v in costs.items()
            }
        )
    blocks: list[Block] = [Table(without_empty_columns(rows))]
    if len({run.record["identity"]["data"] for run in runs.values()}) > 1:
        blocks.append(Paragraph("These runs differ in their data or its preparation, so they may not be comparable."))
    return blocks


def _differences(runs: Mapping[str, Run]) -> list[Block]:
    settings = [{key: as_text(value) for key, value in run.record["identity"].items()} for run in runs.values()]
    keys = [
        key for key in {k: None for each in settings for k in each} if len({each.get(key) for each in settings}) > 1
    ]
    rows = [[key, *(each.get(key) for each in settings)] for key in keys]
    return [Table([["setting", *runs], *rows], "Settings that differ")] if rows else []


def _score_charts(found: Mapping[str, _Findings]) -> list[Picture]:
    splits, pictures = " and ".join(sorted({each.split for each in found.values() if each.split})), []
    if rocs := {name: each.roc for name, each in found.items() if each.roc}:
        axis = "False positive rate", "True positive rate"
        pictures.append(line_chart(f"ROC, on {splits} rows", axis, rocs, diagonal=True))
    if bins := {name: each.calibration for name, each in found.items() if each.calibration}:
        axis = "Mean score", "Mean label"
        pictures.append(line_chart(f"Calibration, on {splits} rows", axis, bins, diagonal=True, marker="o"))
    return pictures


def _examine(run: Run, columns: Sequence[str] | None, progress: Progress) -> _Findings:
    """Test rows are read only for a run that has itself been tested."""
    split = "test" if run.finished and "test" in run.metrics else "valid"
    try:
        chosen = columns or _usual_columns(run)
        scored = run.predictor.score_labelled(run.own_split(split, chosen, progress), chosen)
    except CtrdistError as error:
        if columns:
            raise
        progress(Note(line := f"{run.path.name} could not be scored, so it has only its learning curves: {error}"))
        return _Findings(blocks=[Paragraph(line)])
    scores, labels, clicks = scored.scores, scored.truth.array(LABELS), run.config.with_task().task == "click"
    roc = roc_curve(scores, labels == 1) if clicks and labels.min() < labels.max() else None
    blocks: list[Block] = [Paragraph(f"{run.path}, on its {len(labels):,} {split} rows.", minor=True)]
    if clicks and chosen:
        groups = {name: scored.columns[name].indices.to_numpy() for name in chosen}
        rows = [[name, int(each.max()) + 1, grouped_auc(scores, labels == 1, each)] for name, each in groups.items()]
        blocks.append(Table([["grouped by", "groups", "grouped auc"], *rows], "AUC within groups"))
    blocks.append(Gallery([_slices(scored, name) for name in chosen]))
    return _Findings(split, roc, calibration_curve(scores, labels), blocks)


def _usual_columns(run: Run) -> list[str]:
    """The user, and the first few of the rows' own columns that have few values."""
    encoder = run.predictor.encoder
    source, sizes = encoder.source, encoder.schema.tables
    joined = {feature for join in source.joined.values() for feature in join.features}
    own = [name for name, feature in source.features.items() if feature.type == "categorical" and name not in joined]
    users = [source.user] if source.user else [source.column_of(name) for name in own if "user" in name.lower()][:1]
    small = [source.column_of(name) for name in own if 2 < sizes[source.table_of(name)] <= _MOST_VALUES + 1]
    return list(dict.fromkeys([*small[:_USUAL_COLUMNS], *users]))


def _slices(scored: Scored, column: str) -> Table:
    found, count = scored.by(column, _MOST_VALUES), len(scored.columns[column].dictionary)
    keys = ["rows", *(key for key in _METRICS if key in next(iter(found.values())) and key != "grouped_auc")]
    rows = [[value or "(missing)", *(metrics[key] for key in keys)] for value, metrics in found.items()]
    rest = f", the {_MOST_VALUES} commonest of {count:,}" * (count > _MOST_VALUES)
    return Table([["value", *keys], *rows], f"By {column}{rest}")
