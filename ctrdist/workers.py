"""The processes that train one model together, as one of them sees the others."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ctrdist.errors import CtrdistError

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    """One worker needs no set-up; several come from `join`, and must all make the same calls."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @classmethod
    @contextmanager
    def join(cls, store: dist.Store, rank: int, size: int, device: torch.device) -> Iterator["Workers"]:
        """Starts the process group. It has no timeout to speak of: whoever started the workers watches them."""
        if device.type == "cpu" and hasattr(os, "SCHED_BATCH"):
            # Gloo's threads inherit this. Without it they interrupt the very thread that they are waiting for, which
            # makes small exchanges several times slower when every core is busy.
            with suppress(PermissionError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timedelta(days=7))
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

    def everyones(self, value: T) -> list[T]:
        return self.from_leader(self.gather(value))

    def on_leader(self, work: Callable[[], T]) -> T:
        """Does the work on the leader alone. Every worker gets its result, or its failure with a file."""
        outcome: Any = None
        if self.leads:
            try:
                outcome = work(), None
            except (OSError, CtrdistError) as error:
                outcome = None, error
        result, failure = self.from_leader(outcome)
        if failure:
            raise failure
        return result


# A custom operator, so that it is differentiable and torch.compile need not break its graph there.
@torch.library.custom_op("ctrdist::sum_over_workers", mutates_args=())
def sum_over_workers(tensor: Tensor) -> Tensor:
    total = tensor.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


sum_over_workers.register_fake(lambda tensor: tensor.new_empty(tensor.shape))
sum_over_workers.register_autograd(lambda _, gradient: sum_over_workers(gradient))
