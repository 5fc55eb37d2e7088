"""Sizing a job before running it."""

from dataclasses import replace
from typing import Any

from pydantic import ByteSize, PositiveInt

from ctrdist.config import ConfigLike, Overrides, Settings, load_config, validate
from ctrdist.data import preparation
from ctrdist.data.batches import shuffling_bytes
from ctrdist.data.outline import outline
from ctrdist.errors import InstallError
from ctrdist.models.catalog import search_working_directory
from ctrdist.progress import Progress, silent
from ctrdist.stack import sharding_advice
from ctrdist.training.defaults import resolve_for_data, resolve_hardware
from ctrdist.training.hardware import shuffling_threads
from ctrdist.training.machines import this_machine
from ctrdist.training.memory import Footprint, footprint_on
from ctrdist.training.planning import describe_plan

_UNKNOWN_ROWS, _USUAL_GPU_BYTES, _USUAL_GPUS = 10**9, 80 * 10**9, 8


class _Node(Settings):
    gpu_memory: ByteSize | None
    host_memory: ByteSize | None
    workers_per_node: PositiveInt | None


def plan(
    config: ConfigLike,
    overrides: Overrides = (),
    *,
    gpu_memory: int | str | None = None,
    host_memory: int | str | None = None,
    workers_per_node: int | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Where each table would lie, each worker's memory, and what it would send in a step. Sizes are in bytes.

    What is not given is as on this machine; or, for GPUs that it lacks, eight of 80 GB on a node.
    """
    job, local = load_config(config, overrides), this_machine()
    node = validate(_Node, {"gpu_memory": gpu_memory, "host_memory": host_memory, "workers_per_node": workers_per_node})
    device = job.cluster.device or ("cuda" if node.gpu_memory or local.gpus else "cpu")
    on_gpu, workers = device == "cuda", job.cluster.workers
    if on_gpu and workers > 1 and (advice := sharding_advice()):
        raise InstallError(f"a plan for several GPUs needs TorchRec's planner, but {advice}")
    sharing = min(node.workers_per_node or ((local.gpus or _USUAL_GPUS) if on_gpu else workers), workers)
    machine = replace(local, name="a node", cpus=sharing, memory=node.host_memory or local.memory)
    if on_gpu:
        gpu = node.gpu_memory or local.gpu_memory or _USUAL_GPU_BYTES
        machine = replace(machine, gpus=sharing, gpu_memory=gpu, bfloat16={device: True}, compiler={device: True})
    search_working_directory(job.model)
    # With an address, a machine takes as many workers as it has room for, and not all of them.
    cluster = job.cluster.model_copy(update={"device": device, "cpus_per_worker": 1, "address": "auto"})
    job = resolve_hardware(job.model_copy(update={"cluster": cluster}), [machine])
    parent = preparation.Parent.of(job)
    if not preparation.is_prepared(job.data, parent, missing_ok=True) and (schema := outline(job.data)):
        job = resolve_for_data(job, schema, _UNKNOWN_ROWS, [machine])
        rows = -(-(job.train.batch_size or 1) // workers)
        most = {field.table: min(rows * field.max_length, schema.tables[field.table]) for field in schema.fields}
        footprint, size = Footprint(job, schema, rows, most), (_UNKNOWN_ROWS, 4.0 * (1 + len(schema.fields)))
        basis = "the largest tables that the config allows, with no id repeated in a batch"
    else:
        store = preparation.prepare(job.data, progress, parent)
        train, basis = store.rows("train"), "the prepared data"
        job = resolve_for_data(job, store.schema, len(train), [machine], store.encoder().lineage)
        footprint, size = footprint_on(job, store), (len(train), train.bytes_per_row)
    nodes = {
        "workers_per_node": sharing,
        "host_memory": int(machine.memory),
        "gpu_memory": int(machine.gpu_memory) * on_gpu,
    }
    shuffling = shuffling_bytes(*size, shuffling_threads(device))
    return describe_plan(job, footprint, machine, shuffling) | nodes | {"basis": basis}
