"""A job on synthetic Criteo-shaped rows, and the time that ctrdist or a peer takes over it."""

import json
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from harness import CTRDIST, run

import ctrdist
from ctrdist.config import load_config
from ctrdist.config.presets import CRITEO_IDS
from ctrdist.data.preparation import prepare
from ctrdist.data.rows import IDS, LABELS, LIST
from ctrdist.data.synthetic import KAGGLE_CARDINALITIES, write_criteo_log
from ctrdist.training.hardware import has_fast_bfloat16

HIDDEN = [400, 400, 400]
REFERENCE_MAX_IDS = 153_000  # brings Kaggle's 33.8 million ids down to 1.2 million


@dataclass(frozen=True)
class Result:
    rows_per_second: float
    peak_gb: tuple[float, float] = (0, 0)
    """Of all processes together, and of the largest."""


def precisions() -> list[str]:
    """Those worth timing on this processor, the default first."""
    return ["bfloat16", "float32"] if has_fast_bfloat16("cpu") else ["float32"]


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


def export_for_peers(job: Path, most_blocks: int | None = None) -> None:
    """The encoded rows. Lists are padded with the code after their table's last."""
    config = load_config(job)
    store = prepare(config.data)
    train = store.rows("train")
    rows = train.read(np.arange(len(train.block_sizes))[:most_blocks])
    columns: dict[str, Any] = dict(zip((field.table for field in store.schema.single), rows.array(IDS).T, strict=True))
    for field in (field for field in store.schema.fields if field.ragged):
        lists = rows.ragged(LIST + field.name)
        columns[field.table] = np.full((len(rows), lists.lengths.max()), store.schema.tables[field.table], np.int32)
        columns[field.table][np.arange(lists.lengths.max()) < lists.lengths[:, None]] = lists.values
    np.savez(job.with_name("peer_rows.npz"), label=rows.array(LABELS).astype(np.int32), **columns)
    settings = config.model.model_dump() | config.train.model_dump(include={"batch_size", "epochs"}) | {"l2": 1e-5}
    job.with_name("peer_job.json").write_text(json.dumps({"tables": store.schema.tables, **settings}))


def time_ours(job: Path, workers: int, precision: str, compiled: bool, *more: str) -> Result:
    with tempfile.TemporaryDirectory(dir=job.parent) as output:
        settings = f"cluster.workers={workers} train.precision={precision} train.compile={compiled}".split()
        peak = run([*CTRDIST, "train", job, f"output={output}", *settings, *more]).peak_gb
        return Result(statistics.median(point["rows_per_second"] for point in ctrdist.load(output).curves[1:]), peak)


def time_peer(command: list[Any]) -> Result:
    finished = run(command)
    return Result(statistics.median(json.loads(finished.last_line)[1:]), finished.peak_gb)
