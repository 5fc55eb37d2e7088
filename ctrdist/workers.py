"""The processes that train one model together, as one of them sees the others."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    """With `size` above 1, torch's default process group must be running, and every worker makes the same calls."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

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
