"""Preparing data. This module needs no torch, so `ctrdist prepare` starts quickly."""

from typing import Any

from ctrdist.config import ConfigLike, Overrides, load_config
from ctrdist.data import preparation
from ctrdist.progress import Progress, silent


def prepare(config: ConfigLike, overrides: Overrides = (), *, progress: Progress = silent) -> dict[str, Any]:
    """Encodes a config's files into the cache, unless they are there, and describes the result."""
    store = preparation.prepare(load_config(config, overrides).data, progress)
    manifest = store.manifest
    return {
        "store": str(store.folder),
        "splits": {name: {"rows": s.rows, "positives": s.positives} for name, s in manifest.sets.items() if s.rows},
        "tables": store.schema.tables,
        "unknown": manifest.unknown,
    }
