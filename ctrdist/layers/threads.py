"""Runs a Numba kernel on torch's own threads.

They spin for a while after each operator, so any other pool would compete with them for the cores.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

PIECES = 64
"""A weight's gradient is summed in so many pieces of a batch, so that the number of threads does not change it."""
_WORK_FOR_A_THREAD = 2**17
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# Looked up through torch's library, so it is the OpenMP that torch uses.
_start_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
if _start_team is not None:
    _start_team.argtypes, _start_team.restype = [_Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None


def pieces_of(batch: int) -> int:
    """Fewer for a small batch, since each must be cleared and added up."""
    return min(-(-batch // 64), PIECES)


def _array(tensor: torch.Tensor) -> np.ndarray:
    tensor = (tensor.detach() if tensor.requires_grad else tensor).contiguous()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def in_threads(kernel: Callable[..., None], *arguments: Any, work: int = _WORK_FOR_A_THREAD**2) -> None:
    """Calls `kernel(part, parts, *arguments)` for each part, one per thread. Tensors are passed as arrays.

    `work` is about how many numbers it goes through. Few are not worth waking threads for.
    """
    given = [_array(each) if isinstance(each, torch.Tensor) else each for each in arguments]
    parts = min(torch.get_num_threads(), 1 + work // _WORK_FOR_A_THREAD)
    if parts == 1 or _start_team is None:
        kernel(0, 1, *given)
        return
    waiting, errors = iter(range(parts)), []

    def take_parts(_: int | None) -> None:
        try:
            for part in waiting:  # OpenMP may give fewer threads than asked for
                kernel(part, parts, *given)
        except BaseException as error:  # ctypes would only print it
            errors.append(error)

    _start_team(_Task(take_parts), None, parts, 0)
    if errors:
        raise errors[0]


def on_each_thread(action: Callable[[], object]) -> None:
    if _start_team is None:
        action()
    else:
        _start_team(_Task(lambda _: action()), None, torch.get_num_threads(), 0)
