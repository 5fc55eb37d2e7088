"""Synthetic data and small helpers for the tests."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ctrdist.config import load_config
from ctrdist.data.preparation import Parent, prepare
from ctrdist.data.rows import Ragged
from ctrdist.stack import sharding_advice

REPOSITORY = Path(__file__).parent.parent
REAL_DATA = REPOSITORY.parent / "shared" / "data"

needs_real_data = pytest.mark.skipif(not REAL_DATA.is_dir(), reason="the real data sets are not beside the checkout")
needs_sharding = pytest.mark.skipif(sharding_advice() is not None, reason="Ray and TorchRec are not installed")

FEATURES = {
    "user": {"group": "user"},
    "item": {"group": "item"},
    "price": {"type": "numeric", "group": "item"},
    "views": "log_buckets",
    "tags": {"type": "list", "max_length": 3},
    "history": {"type": "sequence", "table": "item", "max_length": 4},
}


def click_rows(count, seed=0):
    """Synthetic rows. A click is likely when the user's and the item's numbers are both odd or both even."""
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        user, item = random.integers(12), random.integers(20)
        rows.append(
            {
                "click": int(random.random() < (0.9 if (user + item) % 2 == 0 else 0.1)),
                "user": f"u{user}",
                "item": f"i{item}",
                "price": "" if random.random() < 0.1 else round(random.normal(50, 10), 2),
                "views": int(random.exponential(20)),
                "tags": "|".join(f"t{tag}" for tag in random.integers(7, size=random.integers(5))),
                "history": "|".join(f"i{seen}" for seen in random.integers(20, size=random.integers(7))),
            }
        )
    return rows


def awkward_rows():
    """Twenty rows, among them null and unknown values, and empty and overlong lists."""
    rows = click_rows(20, seed=3)
    rows[0] |= dict.fromkeys(FEATURES)
    rows[1] |= {"user": "never seen", "item": 2**70, "tags": "new|t1", "views": 1e12}
    rows[2] |= {"tags": "", "history": "", "price": None}
    rows[3] |= {"tags": "|".join(["t1", "t2"] * 99), "history": "|".join(f"i{n}" for n in range(99))}
    return rows


def write_csv(path, rows, columns=None, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns or list(rows[0]), **{"lineterminator": "\n"} | dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def job_for(folder, train_rows=600):
    write_csv(folder / "train.csv", click_rows(train_rows))
    write_csv(folder / "valid.csv", click_rows(200, seed=1))
    return {
        "data": {
            "root": str(folder),
            "train": "train.csv",
            "valid": "valid.csv",
            "label": "click",
            "features": FEATURES,
            "min_count": 1,
            "cache": str(folder / "cache"),
        },
        "model": {"name": "deepfm", "embedding_dim": 4, "hidden": [16, 8]},
        "train": {"epochs": 2, "batch_size": 64, "precision": "float32"},
        "cluster": {"device": "cpu"},
        "output": str(folder / "run"),
    }


def store_for(job, overrides=()):
    config = load_config(job, overrides)
    return prepare(config.data, parent=Parent.of(config))


def all_rows(store, split="train"):
    rows = store.rows(split)
    return rows.read(np.arange(len(rows.block_sizes)))


def contents(store, split="train"):
    return {
        name: (column.values.tolist(), column.lengths.tolist()) if isinstance(column, Ragged) else column.tolist()
        for name, column in all_rows(store, split).columns.items()
    }


def lists_in(ragged):
    return [part.tolist() for part in np.split(ragged.values, np.cumsum(ragged.lengths)[:-1])]


def job_on(folder, train, features, **data):
    """A job that trains on all the rows of a file in `folder`, or of a table."""
    split = {} if "valid" in data else {"split": {"valid": 0, "test": 0}}
    given = {"root": str(folder), "train": train, "label": "click", "features": features, "min_count": 1}
    return {
        "data": given | {"cache": str(folder / "cache")} | split | data,
        "model": {"name": "deepfm", "embedding_dim": 4, "hidden": [16]},
        "train": {"epochs": 1, "precision": "float32"},
        "cluster": {"device": "cpu"},
        "output": str(folder / "run"),
    }


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cli(*arguments, **options):
    command = [sys.executable, "-m", "ctrdist", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
