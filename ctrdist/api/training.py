"""Training."""

import platform
from typing import Any

import torch

from ctrdist.api.data import prepared
from ctrdist.api.runs import Run
from ctrdist.artifacts.run import RunFolder, identity
from ctrdist.cluster import calls
from ctrdist.config import Config, ConfigLike, Overrides, load_config
from ctrdist.data import preparation
from ctrdist.errors import ConfigError, StoppedError
from ctrdist.files import locked
from ctrdist.models.catalog import search_working_directory
from ctrdist.progress import Note, Progress, silent
from ctrdist.stack import installed_versions, require_ray, require_sharding
from ctrdist.training.defaults import resolve_for_data, resolve_hardware
from ctrdist.training.link import Link, deferred_signals
from ctrdist.training.loop import run_training
from ctrdist.training.machines import Machine, fit_to, this_machine
from ctrdist.training.memory import footprint_on
from ctrdist.training.warm_start import refuse_other_model, write_start
from ctrdist.workers import Workers


def train(config: ConfigLike, overrides: Overrides = (), *, progress: Progress = silent) -> Run:
    """Prepares the data if need be, trains, and tests the best weights.

    A run that was interrupted goes on from its last checkpoint, and a finished one is returned as it is.
    """
    asked = load_config(config, overrides)
    search_working_directory(asked.model)
    folder, machines = RunFolder(asked.output), machines_for(asked)
    job, store = resolved(asked, machines, progress)
    wanted = _identity(job, store)
    with locked(folder.path):
        folder.refuse_if_taken(wanted)
        if folder.finished:
            progress(Note(f"{folder.path} has already finished; these are its results."))
        else:
            sharded = True
            # A cluster's head may have no GPU, without which TorchRec's planner for them does not load.
            if not (job.cluster.address and job.cluster.device == "cuda"):
                footprint = footprint_on(job, store)
                footprint.place(machines)
                sharded = footprint.stripe_rows > 0
            # Saved as it was asked for, so that the run's config can go on with other workers.
            folder.begin(job.model_copy(update={"cluster": asked.cluster}), _record(wanted, store))
            if parent := preparation.Parent.of(job):
                write_start(parent.folder, job, store, progress)
            _launch(job, store, folder, machines, progress, sharded=sharded)
    return Run(folder.path, None if job.cluster.address else job.cluster.device)


def resolved(asked: Config, machines: list[Machine], progress: Progress = silent) -> tuple[Config, preparation.Store]:
    """The job with no `auto` left, and its data. Refuses one whose output folder holds another's results."""
    folder = RunFolder(asked.output)
    precision = folder.record()["identity"]["train.precision"] if folder.holds_results else None
    job = resolve_hardware(asked.model_copy(update={"cluster": fit_to(asked.cluster, machines)}), machines, precision)
    if job.cluster.workers > 1 and not job.cluster.address:
        require_sharding(on_gpu=job.cluster.device == "cuda")
    # What is already settled is compared before any data is read, and the rest after.
    folder.refuse_if_taken(identity(job))
    if parent := preparation.Parent.of(job):
        refuse_other_model(parent.folder, job)
    store = prepared(job, progress)
    job = resolve_for_data(job, store.schema, store.manifest.sets["train"].rows, machines, store.encoder().lineage)
    folder.refuse_if_taken(_identity(job, store))
    return job, store


def _identity(job: Config, store: preparation.Store) -> dict[str, Any]:
    parent = preparation.Parent.of(job)
    return {"data": store.manifest.fingerprint, "warm_start": parent and parent.digest} | identity(job)


def machines_for(job: Config) -> list[Machine]:
    if job.cluster.address:
        require_ray()
        return calls.survey(job.cluster)
    if job.cluster.cpus_per_worker and job.cluster.workers == 1:
        raise ConfigError("cluster.cpus_per_worker is for workers that Ray starts; for one, set OMP_NUM_THREADS")
    return [this_machine(look_for_gpus=job.cluster.device != "cpu")]


def _record(wanted: dict[str, Any], store: preparation.Store) -> dict[str, Any]:
    return {
        "identity": wanted,
        "store": store.folder.name,
        "files": store.manifest.files,
        "rows": {name: summary.rows for name, summary in store.manifest.sets.items()},
        "warnings": store.manifest.warnings,
        "versions": {"python": platform.python_version()} | installed_versions("ctrdist"),
    }


def _launch(
    job: Config,
    store: preparation.Store,
    folder: RunFolder,
    machines: list[Machine],
    progress: Progress,
    *,
    sharded: bool,
) -> None:
    with deferred_signals() as stop_asked:
        try:
            if job.cluster.uses_ray:
                calls.train_on_workers(
                    job, store.folder, folder.ray_log, progress, stop_asked, machines, sharded=sharded
                )
            else:
                alone = Workers(device=torch.device(job.cluster.device or "cpu"))
                run_training(job, store.folder, alone, progress, Link(store.folder, stop_asked))
        except StoppedError as stop:
            progress(Note(f"{stop} The same command goes on from the last checkpoint."))
            raise
