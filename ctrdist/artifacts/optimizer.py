"""The optimisers' state at the end of a run, which a warm start goes on from."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ctrdist.artifacts.bundle import DENSE, SHARD_BYTES, Bundle, Tensors, shard_name
from ctrdist.artifacts.run import OPTIMIZER
from ctrdist.artifacts.storage import Disk, Storage
from ctrdist.embeddings.tables import Tables
from ctrdist.errors import RunError, explained
from ctrdist.workers import Workers

OPTIMIZER_FORMAT = 1


@dataclass(frozen=True)
class SavedOptimizer:
    name: str
    dense_rows: int
    dense: Tensors
    """Named as in a checkpoint."""
    accumulators: Tensor
    """For each row of the large tables; none if they were trained by SGD."""


def save_optimizer(run: Storage, workers: Workers, name: str, dense: Tensors, tables: Tables) -> None:
    def describe(checksums: dict[str, str]) -> dict[str, Any]:
        return {"format": OPTIMIZER_FORMAT, "optimizer": name, "dense_rows": tables.dense_rows, "sha256": checksums}

    shards = ((shard_name(number), {"accumulators": run}) for number, run in tables.accumulators(SHARD_BYTES // 4))
    kept = {key: tensor for key, tensor in dense.items() if key.startswith("optimizer/")}
    with explained(RunError, f"cannot save the optimiser in {run}", "; once that is mended, the same command goes on"):
        Bundle(run, OPTIMIZER, workers).write(chain(shards, [(DENSE, kept)] * workers.leads), describe)


def load_optimizer(run: Path) -> SavedOptimizer | None:
    if not (run / OPTIMIZER).exists():
        return None
    bundle = Bundle(Disk(run), OPTIMIZER, Workers())
    manifest = bundle.verified(OPTIMIZER_FORMAT)
    shards = [bundle.shard(number)["accumulators"] for number in range(len(manifest["sha256"]) - 1)]
    accumulators = torch.cat([torch.empty(0), *shards])
    return SavedOptimizer(manifest["optimizer"], manifest["dense_rows"], bundle.tensors(DENSE), accumulators)
