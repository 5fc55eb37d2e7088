"""When CPU kernels are used, and how compiled models come to use them too."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


def can_fuse(x: Tensor) -> bool:
    """Whether kernels can take x. If not, the caller uses plain torch."""
    known = x.dtype in (torch.float32, torch.bfloat16)
    exporting = not torch.compiler.is_dynamo_compiling() and torch.compiler.is_exporting()  # 2.11 confuses the two
    return not exporting and x.is_cpu and known and x.numel() > 0


def product_type(x: Tensor) -> torch.dtype:
    """What a matrix product with x would now be done in."""
    return torch.get_autocast_dtype(x.device.type) if x.is_cpu and torch.is_autocast_enabled("cpu") else x.dtype


def operator(name: str, fake: Callable[..., Any]) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Makes a function a custom operator for torch.compile, to which `fake` gives the results' shapes.

    Eager calls go straight to the function: the first call of any custom operator takes seconds, for its imports.
    """

    def wrap(function: Callable[..., T]) -> Callable[..., T]:
        opaque = torch.library.custom_op(f"ctrdist::{name}", function, mutates_args=())
        opaque.register_fake(fake)
        return lambda *given: opaque(*given) if torch.compiler.is_compiling() else function(*given)

    return wrap


def like(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Contiguous room for each one's gradient."""
    return tuple(each.new_empty(each.shape) for each in tensors)
