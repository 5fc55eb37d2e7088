"""Training."""

import platform
from typing import Any

import torch

from ctrdist.api.runs import Run
from ctrdist.artifacts.run import RunFolder, identity
from ctrdist.cluster.embedded import train_on_workers
from ctrdist.config import Config, ConfigLike, Overrides, load_config
from ctrdist.data import preparation
from ctrdist.models.catalog import search_working_directory
from ctrdist.progress import Note, Progress, silent
from ctrdist.stack import installed_versions, require_sharding
from ctrdist.training.defaults import resolve_for_data, resolve_hardware
from ctrdist.training.loop import run_training
from ctrdist.training.memory import require_memory
from ctrdist.workers import Workers


def train(config: ConfigLike, overrides: Overrides = (), *, progress: Progress = silent) -> Run:
    """Prepares the data if need be, trains, and tests the best weights. A finished run is returned as it is."""
    job = load_config(config, overrides)
    search_working_directory(job.model)
    folder = RunFolder(job.output)
    job = resolve_hardware(job, folder.record()["identity"]["train.precision"] if folder.holds_results else None)
    if job.cluster.workers > 1:
        require_sharding(on_gpu=job.cluster.device == "cuda")
    # What is already settled is compared before any data is read, and the rest after.
    folder.refuse_if_taken(identity(job))
    store = preparation.prepare(job.data, progress)
    job = resolve_for_data(job, store.schema, store.manifest.sets["train"].rows)
    wanted = {"data": store.manifest.fingerprint} | identity(job)
    with folder.locked():
        folder.refuse_if_taken(wanted)
        if folder.finished:
            progress(Note(f"{folder.path} has already finished; these are its results."))
        else:
            require_memory(job, store)
            if folder.holds_results:
                progress(Note(f"{folder.path} did not finish, so its training starts again."))
            folder.begin(job, _record(wanted, store))
            _launch(job, store, folder, progress)
    return Run(folder.path, job.cluster.device)


def _record(wanted: dict[str, Any], store: preparation.Store) -> dict[str, Any]:
    return {
        "identity": wanted,
        "files": store.manifest.files,
        "rows": {name: summary.rows for name, summary in store.manifest.sets.items()},
        "warnings": store.manifest.warnings,
        "versions": {"python": platform.python_version()} | installed_versions("ctrdist"),
    }


def _launch(job: Config, store: preparation.Store, folder: RunFolder, progress: Progress) -> None:
    if job.cluster.workers == 1:
        run_training(job, store.folder, Workers(device=torch.device(job.cluster.device or "cpu")), progress)
    else:
        train_on_workers(job, store.folder, torch.get_num_threads(), folder.ray_log, progress)
