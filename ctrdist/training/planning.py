"""Placement, memory and traffic for a job on machines that need not exist."""

from typing import Any

from ctrdist.config import Config
from ctrdist.errors import InstallError
from ctrdist.training.machines import Machine
from ctrdist.training.memory import Footprint

# Rough sizes: the interpreter with torch; Ray and TorchRec besides; and shards being saved.
_PROCESS_BYTES, _SHARDING_BYTES, _SAVING_BYTES = 350 * 10**6, 250 * 10**6, 250 * 10**6
_TEMPORARY_SHARE = 1.0  # of a batch's activations, for their gradients


def describe_plan(config: Config, footprint: Footprint, machine: Machine, shuffling: int) -> dict[str, Any]:
    workers, layout, on_gpu = config.cluster.workers, footprint.layout, config.cluster.device == "cuda"
    try:
        cached, problem = footprint.place([machine]), None
    except InstallError as error:
        cached, problem = None, str(error)
    large = "striped" if workers > 1 else "sparse"
    large += f", in host memory with {cached:.0%} cached on the GPU" if cached else ""
    tables = [
        {"name": name, "rows": len(rows), "bytes": layout.bytes(len(rows))}
        | {"placement": "replicated" if rows.start < footprint.dense_rows else large}
        for name, rows in reversed(layout.tables.items())
    ]
    device = {part: need.bytes for part, need in footprint.needs.items()}
    device["batch"] += int(_TEMPORARY_SHARE * device["batch"])
    host = {"process": _PROCESS_BYTES + _SHARDING_BYTES * (workers > 1) + _SAVING_BYTES, "shuffling": shuffling}
    if cached:
        host["large_tables"] = device["large_tables"]
        device["large_tables"] = int(cached * host["large_tables"])
    memory = {"gpu": device, "host": host} if on_gpu else {"host": device | host}
    elsewhere = (workers - 1) / workers
    row_bytes = int(footprint.sparse_ids * elsewhere * 4 * footprint.stored_width)
    traffic = {
        "ids": int(footprint.sparse_ids * elsewhere * 12),  # a row's number, and a bag's length
        "rows": row_bytes,
        "row_gradients": row_bytes,
        "dense_gradients": int(2 * elsewhere * footprint.dense_bytes),  # by a ring
    }
    return {
        "model": config.model.name,
        "workers": workers,
        "device": config.cluster.device,
        "batch_size": config.train.batch_size,
        "tables": tables,
        "memory": {place: parts | {"total": sum(parts.values())} for place, parts in memory.items()},
        "sent_per_step": traffic | {"total": sum(traffic.values())},
        "problem": problem,
    }
