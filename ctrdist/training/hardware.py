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
from typing import TypeVar

import psutil
import torch

from ctrdist.data.threads import prefetch
from ctrdist.layers.threads import on_each_thread
from ctrdist.workers import Workers

T = TypeVar("T")

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -2, -3, -4
_USUAL_MMAP_MAX = 65536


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


def processor_name() -> str:
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()}, {os.cpu_count()} cores)"


def shuffling_threads(device: str) -> int:
    """A GPU takes rows faster than one thread can shuffle them."""
    return 2 * (device == "cuda")


def read_ahead(items: Iterator[T], workers: Workers) -> Iterator[T]:
    """On a thread, if there are waits or a spare core for it. Otherwise it would only hold up one of torch's."""
    busy = workers.size == 1 and workers.device.type == "cpu" and torch.get_num_threads() >= (os.cpu_count() or 1)
    return items if busy else prefetch(items)


def memory_in_use(device: torch.device) -> dict[str, int]:
    """Within `tuned_process`, which keeps what a step frees, this is about the peak. Mapped files do not count."""
    host = psutil.Process().memory_info()
    used = {"peak_memory": host.rss - getattr(host, "shared", 0)}
    return used | ({"peak_gpu_memory": torch.cuda.memory_reserved(device)} if device.type == "cuda" else {})


def _keep_freed_memory(keep: bool) -> None:
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    if keep:
        # Otherwise each large tensor is mapped afresh and faulted in page by page, in every step.
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(_M_TOP_PAD, 64 * 2**20)  # the same for the heaps of other threads, on which Ray trains
    else:
        libc.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)
        libc.mallopt(_M_MMAP_THRESHOLD, 16 * 2**20)  # below a saved shard, and about where glibc would raise it to
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
        libc.malloc_trim(0)


def _flush_denormals(flush: bool) -> None:
    """It is a setting of each thread."""
    on_each_thread(lambda: torch.set_flush_denormal(flush))


@contextmanager
def tuned_process() -> Iterator[None]:
    _keep_freed_memory(True)
    # Decay drives unused rows towards denormal numbers, on which some processors are very slow.
    _flush_denormals(True)
    try:
        yield
    finally:
        _flush_denormals(False)
        _keep_freed_memory(False)


@contextmanager
def thrifty() -> Iterator[None]:
    """Within `tuned_process`, for saving and loading, whose shards would leave the heap far larger than steps need."""
    _keep_freed_memory(False)
    try:
        yield
    finally:
        _keep_freed_memory(True)
