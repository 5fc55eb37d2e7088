"""Runs a Numba kernel on torch's own threads.

They spin for a while after each operator, so any other pool would compete with them for the cores.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import torch

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# Looked up through torch's library, so it is the OpenMP that torch uses.
_start_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
if _start_team is not None:
    _start_team.argtypes, _start_team.restype = [_Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None


def in_threads(kernel: Callable[..., None], *arguments: Any) -> None:
    """Calls `kernel(part, parts, *arguments)` for each part, one per thread. Tensors are passed as arrays."""
    given = [each.detach().contiguous().numpy() if isinstance(each, torch.Tensor) else each for each in arguments]
    parts = torch.get_num_threads()
    if parts == 1 or _start_team is None:
        kernel(0, 1, *given)
        return
    waiting, errors = iter(range(parts)), []

    def work(_: int | None) -> None:
        try:
            for part in waiting:  # OpenMP may give fewer threads than asked for
                kernel(part, parts, *given)
        except BaseException as error:  # ctypes would only print it
            errors.append(error)

    _start_team(_Task(work), None, parts, 0)
    if errors:
        raise errors[0]
