"""Exporting a run, and checking the export against it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from ctrdist.api.models import FileName
from ctrdist.api.runs import Run
from ctrdist.artifacts.export import copy_model, replacing_export, write_manifest
from ctrdist.artifacts.model import ONNX
from ctrdist.data.encoding.samples import random_rows
from ctrdist.data.rows import LABELS, Rows
from ctrdist.errors import ConfigError, RunError
from ctrdist.files import checksum
from ctrdist.progress import Note, Progress, silent
from ctrdist.scoring.onnx import onnx_scorer, require_onnx, tower_inputs, write_onnx
from ctrdist.scoring.scorer import Scorer, measure

_CHECKED_BLOCKS, _BLOCKS_WITH_DOCUMENTS, _MADE_UP_ROWS, _ONNX_ROWS = 64, 1, 1024, 128
# Shares of the scores' range. 8 bits may move a single score further, so their limit is on the mean.
_TOLERANCE, _ONNX_TOLERANCE, _QUANTISED_TOLERANCE = 1e-5, 1e-4, 1e-2


def export(
    run: Run | FileName,
    output: FileName,
    *,
    bits: int = 32,
    onnx: bool = False,
    force: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Writes a folder that `load` and `serve` open without the run or its data. It appears only if it scores alike."""
    if bits not in (8, 32):
        raise ConfigError(f"bits must be 32 or 8, not {bits}")
    if onnx:
        require_onnx()
    source, target = Run(run.path if isinstance(run, Run) else run, "cpu"), Path(output).expanduser().resolve()
    if target.is_relative_to(source.model_folder.resolve()):
        raise ConfigError(f"{target} is within the run's own model; choose another with -o")
    original, rows = source.predictor.scorer, _rows_to_check(source)
    with replacing_export(target, force=force) as folder:
        manifest = copy_model(source.model_folder, folder, bits)
        exported = Scorer.load(folder, torch.device("cpu"))
        check = _compare(original, exported, rows, bits)
        if onnx:
            progress(Note("Tracing the tower for ONNX."))
            check["onnx_largest_difference"] = _add_onnx(exported, rows, folder / ONNX)
            manifest.sha256[ONNX] = checksum(folder / ONNX)
        calibration = {
            "keep_negatives": source.config.data.keep_negatives,
            "on_validation": manifest.validation.get("valid", {}).get("calibration"),
        }
        manifest.export = {"run": source.record.get("id"), "bits": bits, "calibration": calibration, "check": check}
        write_manifest(folder, manifest)
    size = sum(path.stat().st_size for path in target.iterdir())
    return {"output": str(target), "bytes": size, "onnx": onnx} | manifest.export


def _rows_to_check(run: Run) -> Rows:
    """Validation rows from all over the store, if that is still in the cache."""
    if not ((store := run.cached_store) and len(valid := store.rows("valid"))):
        return random_rows(run.predictor.encoder, _MADE_UP_ROWS)
    most = _BLOCKS_WITH_DOCUMENTS if run.predictor.scorer.network.tower.documents else _CHECKED_BLOCKS
    return valid.read_spread(most)


def _scale(scorer: Scorer) -> float:
    ratings = scorer.encoder.ratings
    return (ratings.high - ratings.low or 1.0) if ratings else 1.0


def _compare(original: Scorer, exported: Scorer, rows: Rows, bits: int) -> dict[str, Any]:
    task, outputs = original.task, {"run": original.outputs(rows), "export": exported.outputs(rows)}
    gaps, real = np.abs(task.scores(outputs["export"]) - task.scores(outputs["run"])), LABELS in rows.columns
    gap, limit = (gaps.mean(), _QUANTISED_TOLERANCE) if bits == 8 else (gaps.max(), _TOLERANCE)
    if not gap <= limit * _scale(original):
        advice = "; this model needs its tables in 32 bits" * (bits == 8)
        raise RunError(f"the export's scores differ from the run's by {gap:.2g}, so it was not kept{advice}")
    check: dict[str, Any] = {"rows": len(rows), "from": "validation" if real else "made up"}
    check |= {"largest_difference": float(gaps.max()), "mean_difference": float(gaps.mean())}
    if real:
        metric = task.headline[0]
        check["metric"] = {"name": metric} | {k: measure(task, each, rows.truth)[metric] for k, each in outputs.items()}
    return check


def _add_onnx(scorer: Scorer, rows: Rows, path: Path) -> float:
    """Checks it at batch sizes other than the traced one."""
    write_onnx(scorer, random_rows(scorer.encoder, 7), path)
    run, gaps = onnx_scorer(path), []
    for batch in (rows.between(0, 1), rows.between(0, _ONNX_ROWS)):
        gaps.append(np.abs(run(tower_inputs(scorer, batch)) - scorer.task.scores(scorer.outputs(batch))).max())
    if not (gap := float(np.max(gaps))) <= _ONNX_TOLERANCE * _scale(scorer):
        raise RunError(f"ONNX Runtime's scores differ from the run's by {gap:.2g}, so the export was not kept")
    return gap
