"""Drafting configs and preparing data. This module needs no torch, so these commands start quickly."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from ctrdist.cluster import calls
from ctrdist.config import (
    Config,
    ConfigLike,
    DataConfig,
    Frame,
    Meaning,
    Overrides,
    load_config,
    load_data_settings,
    validate,
)
from ctrdist.data import preparation
from ctrdist.data.drafting.draft import draft_config
from ctrdist.data.drafting.text import draft_as_yaml
from ctrdist.data.reading.files import find_inputs
from ctrdist.errors import ConfigError
from ctrdist.files import write_text
from ctrdist.progress import Progress, silent
from ctrdist.stack import require_ray


def init(
    data: Any,
    label: str | Sequence[str],
    output: str | PathLike[str] | None = None,
    overrides: Overrides = (),
    *,
    rows: int = 500_000,
    force: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Profiles up to `rows` rows of a file or table. Returns the profile, and a `config` that `train` takes as it is.

    With `output`, the config is also written there as commented YAML.
    """
    path = None if output is None else Path(output).expanduser()
    given = load_data_settings(Meaning, {"label": label}, overrides)
    named = validate(DataConfig, {"train": data, "label": label}, "data").train
    inputs = find_inputs(named)
    if path and path.suffix.lower() not in (".yaml", ".yml"):
        raise ConfigError(f"{path}: a config's name must end in .yaml")
    if path and path.exists() and not force:
        raise ConfigError(f"{path} exists; choose another name with -o, or replace it with --force")
    draft = draft_config(inputs, given, max(rows, 1), progress)
    files = [str(n if isinstance(n, Frame) or "://" in n else Path(n).expanduser().absolute()) for n in named]
    text = draft_as_yaml(draft, files[0] if len(files) == 1 else files, f"runs/{path.stem if path else 'first'}")
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, text)
    config = yaml.safe_load(text)
    if Frame.NAME in files:
        config["data"]["train"] = data
    summary = {"rows": draft.rows, "complete": draft.complete, "columns": draft.columns}
    return {"output": path and str(path), **summary, "config": config}


def prepared(job: Config, progress: Progress) -> preparation.Store:
    """On a cluster, its nodes parse the files, if there are several."""
    parent = preparation.Parent.of(job)
    spread = job.cluster.address and not job.data.in_memory and len(find_inputs(job.data.train, job.data.root)) > 1
    if spread and not preparation.is_prepared(job.data, parent):
        require_ray()
        calls.prepare_on_cluster(job, progress)
    return preparation.prepare(job.data, progress, parent)


def prepare(config: ConfigLike, overrides: Overrides = (), *, progress: Progress = silent) -> dict[str, Any]:
    """Encodes a config's files into the cache, unless they are there, and describes the result."""
    store = prepared(load_config(config, overrides), progress)
    manifest = store.manifest
    return {
        "store": str(store.folder),
        "splits": {
            name: {"rows": s.rows} | ({} if store.schema.ratings else {"positives": s.positives})
            for name, s in manifest.sets.items()
            if s.rows
        },
        "rows": manifest.rows.model_dump(),
        "tables": store.schema.tables,
        "unknown": {name: s.unknown.shares for name, s in manifest.sets.items() if s.rows},
        "warnings": manifest.warnings,
    }
