"""Synthetic jobs of several shapes. Each differs from Criteo's in one way."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import yaml

import ctrdist
from ctrdist.data.synthetic import KAGGLE_CARDINALITIES, zipf_ids

_MOST_IDS, _LIST_LENGTH, _BATCHES = 108_000, 20, 8
_CRITEO = (*[50] * 13, *KAGGLE_CARDINALITIES)
_AVAZU = (24, 7, 7, 4737, 7745, 26, 8552, 559, 36, 2686408, 6729486, 8251, 5, 4, 2626, 8, 9, 435, 4, 68, 172, 60)
_MOVIELENS_TAG = (17045, 23743, 49657)
_FRAPPE = (957, 4082, 7, 7, 2, 3, 2, 9, 80, 233)


@dataclass(frozen=True)
class Shape:
    ids: tuple[int, ...] = _CRITEO
    """How many each field has."""
    most_ids: int = _MOST_IDS
    dim: int = 10
    batch: int = 1000
    lists: int = 0
    """So many of the last fields hold lists."""


BASE = Shape()
SHAPES = {
    "criteo": BASE,
    "22 fields": replace(BASE, ids=_AVAZU),
    "3 fields": replace(BASE, ids=_MOVIELENS_TAG),
    "200 fields": replace(BASE, ids=(_CRITEO * 6)[:200], most_ids=500),  # more would not fit field-aware models
    "d 64": replace(BASE, dim=64, most_ids=10_000),
    "batch 256": replace(BASE, batch=256),
    "batch 16,384": replace(BASE, batch=16_384),
    "lists": replace(BASE, lists=4),
    "small tables": replace(BASE, ids=_FRAPPE),
}


def write_shape(folder: Path, shape: Shape) -> Path:
    """Hashing gives the tables their full size, however few rows there are. The labels are noise."""
    folder.mkdir()
    random, rows = np.random.default_rng(0), max(_BATCHES * shape.batch, 64_000) // shape.batch * shape.batch
    columns = {"label": pa.array(random.random(rows) < 0.25)}
    features: dict[str, dict[str, object]] = {}
    for number, size in enumerate(min(size, shape.most_ids) for size in shape.ids):
        name = f"f{number}"
        if number < len(shape.ids) - shape.lists:
            columns[name], features[name] = pa.array(zipf_ids(size, rows, random)), {"hash_buckets": size}
            continue
        ends = np.cumsum(np.append(0, random.integers(1, _LIST_LENGTH + 1, rows)))
        columns[name] = pa.ListArray.from_arrays(ends, zipf_ids(size, ends[-1], random))
        features[name] = {"hash_buckets": size, "type": "list", "max_length": _LIST_LENGTH}
    pyarrow.parquet.write_table(pa.table(columns), folder / "train.parquet")
    data = {"root": str(folder), "train": "train.parquet", "cache": str(folder / "cache"), "label": "label"}
    config = {
        "data": data | {"features": features, "split": {"valid": 0, "test": 0}},
        "model": {"embedding_dim": shape.dim},
        "train": {"batch_size": shape.batch, "compile": False},
        "cluster": {"device": "cpu"},
        "output": str(folder / "run"),
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    ctrdist.prepare(folder / "job.yaml")
    return folder / "job.yaml"
