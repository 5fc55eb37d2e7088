"""A job on synthetic Criteo-shaped rows, and the time that ctrdist or a peer takes over it."""

import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from harness import run

import ctrdist
from ctrdist.config import load_config
from ctrdist.config.presets import CRITEO_IDS
from ctrdist.data.preparation import prepare
from ctrdist.data.rows import IDS, LABELS
from ctrdist.data.synthetic import KAGGLE_CARDINALITIES, write_criteo_log

HIDDEN = [400, 400, 400]


@dataclass(frozen=True)
class Result:
    rows_per_second: float
    peak_gb: tuple[float, float] = (0, 0)
    """Of all processes together, and of the largest."""


def write_job(folder: Path, rows: int, epochs: int, max_ids: int | None, dim: int, batch: int) -> Path:
    """Hashing gives the tables their full size, however few rows the log has."""
    folder.mkdir()
    write_criteo_log(folder / "train.tsv", rows, max_ids=max_ids)
    write_criteo_log(folder / "valid.tsv", 2 * batch, seed=1, max_ids=max_ids)
    sizes = zip(CRITEO_IDS, KAGGLE_CARDINALITIES, strict=True)
    features = {name: {"hash_buckets": min(size, max_ids or size)} for name, size in sizes}
    files = {"root": str(folder), "train": "train.tsv", "valid": "valid.tsv", "cache": str(folder / "cache")}
    config = {
        "data": {"preset": "criteo", "features": features, **files},
        "model": {"name": "deepfm", "embedding_dim": dim, "hidden": HIDDEN},
        "train": {"epochs": epochs, "batch_size": batch, "validations_per_epoch": 1, "patience": None},
        "cluster": {"device": "cpu"},
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(config))
    ctrdist.prepare(folder / "job.yaml")
    return folder / "job.yaml"


def export_for_peers(job: Path) -> None:
    config = load_config(job)
    store = prepare(config.data)
    train = store.rows("train")
    rows = train.read(np.arange(len(train.block_sizes)))
    columns: dict[str, Any] = dict(zip(store.schema.tables, rows.array(IDS).T, strict=True))
    np.savez(job.with_name("peer_rows.npz"), label=rows.array(LABELS).astype(np.int32), **columns)
    settings = config.model.model_dump() | config.train.model_dump(include={"batch_size", "epochs"}) | {"l2": 1e-5}
    job.with_name("peer_job.json").write_text(json.dumps({"tables": store.schema.tables, **settings}))


def time_ours(job: Path, workers: int, precision: str, compiled: bool, *more: str) -> Result:
    with tempfile.TemporaryDirectory(dir=job.parent) as output:
        settings = f"cluster.workers={workers} train.precision={precision} train.compile={compiled}".split()
        peak = run([sys.executable, "-m", "ctrdist", "train", job, f"output={output}", *settings, *more]).peak_gb
        return Result(statistics.median(point["rows_per_second"] for point in ctrdist.load(output).curves[1:]), peak)


def time_peer(command: list[Any]) -> Result:
    finished = run(command)
    return Result(statistics.median(json.loads(finished.last_line)[1:]), finished.peak_gb)
