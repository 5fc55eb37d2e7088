"""What this machine can do, and process settings that make training faster on it."""

import ctypes
import os
import platform
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import torch

from ctrdist.config import ClusterConfig
from ctrdist.errors import InstallError

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -2, -3, -4
_USUAL_MMAP_MAX = 65536


def choose_device(cluster: ClusterConfig) -> Literal["cpu", "cuda"]:
    gpus = torch.cuda.device_count() if cluster.device != "cpu" and torch.cuda.is_available() else 0
    device = cluster.device or ("cuda" if gpus else "cpu")
    if device == "cuda" and gpus < cluster.workers:
        raise InstallError(
            f"each worker needs a GPU, and torch finds {gpus} for {cluster.workers}; "
            f"set {f'cluster.workers={gpus} or ' if gpus else ''}cluster.device=cpu"
        )
    return device


def has_fast_bfloat16(device: str) -> bool:
    """Whether bfloat16 products are done in hardware. Emulated, they are many times slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def has_compiler(device: str) -> bool:
    """Whether torch.compile has what it needs: a C++ compiler, Python's headers and, for a GPU, Triton."""
    headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    compiler = shutil.which(os.environ.get("CXX", "clang++" if platform.system() == "Darwin" else "g++"))
    return headers and compiler is not None and (device == "cpu" or find_spec("triton") is not None)


@contextmanager
def tuned_process() -> Iterator[None]:
    libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
    if libc:
        # Otherwise each large tensor is mapped afresh and faulted in page by page, in every step.
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(_M_TOP_PAD, 64 * 2**20)  # the same for the heaps of other threads, on which Ray trains
    # Decay drives unused rows towards denormal numbers, on which some processors are very slow.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        if libc:
            libc.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)
            libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # where glibc would raise it to, had it been left alone
            libc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
            libc.malloc_trim(0)
