"""The processes that train one model together, as one of them sees the others."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    """One worker needs no set-up; several come from `join`, and must all make the same calls."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @classmethod
    @contextmanager
    def join(cls, rendezvous: Path, rank: int, size: int, device: torch.device) -> Iterator["Workers"]:
        """Starts the process group. Workers meet through a file, since torch's TCP store listens on every interface."""
        if device.type == "cpu" and hasattr(os, "SCHED_BATCH"):
            # Gloo's threads inherit this. Without it they interrupt the very thread that they are waiting for, which
            # makes small exchanges several times slower when every core is busy.
            with suppress(PermissionError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=dist.FileStore(str(rendezvous), size), rank=rank, world_size=size)
        yield cls(rank, size, device)
        dist.destroy_process_group()  # not after an error, when it could wait for ever on the others

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def total(self, tensor: Tensor) -> Tensor:
        return sum_over_workers(tensor) if self.size > 1 else tensor

    def gather(self, value: T) -> list[T]:
        """Every worker's value on the leader, and an empty list elsewhere."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size if self.leads else []
        dist.gather_object(value, values or None)
        return values

    def from_leader(self, value: T) -> T:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]


# A custom operator, so that it is differentiable and torch.compile need not break its graph there.
@torch.library.custom_op("ctrdist::sum_over_workers", mutates_args=())
def sum_over_workers(tensor: Tensor) -> Tensor:
    total = tensor.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


sum_over_workers.register_fake(lambda tensor: tensor.new_empty(tensor.shape))
sum_over_workers.register_autograd(lambda _, gradient: sum_over_workers(gradient))
