"""How the steps of ctrdist and of its peers are timed. Both environments import it."""

import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, TypeVar

import psutil
import torch

_STRETCHES = 5
LONGEST_STEP = 20  # seconds
_SLOWEST_WARM_UP = 10  # seconds; beside such a step its one-off costs are small, so it is the one that is timed
_USABLE_MEMORY = 0.85

T = TypeVar("T")


class Timing(NamedTuple):
    rows_per_second: float
    peak_gb: float

    def cells(self) -> list[str]:
        return [f"{self.rows_per_second:,.0f}", f"{self.peak_gb:.1f}"]


def time_steps(step: Callable[[], int], seconds: float, *, compiles: bool = False) -> Timing:
    """`step` returns its rows. The rate is the median over stretches of whole steps, after one that warms up."""

    def stretch() -> float:
        started, rows = time.perf_counter(), 0
        while not rows or time.perf_counter() - started < seconds / _STRETCHES:
            rows += step()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return rows / (time.perf_counter() - started)

    started, rates = time.perf_counter(), [stretch()]
    if compiles or time.perf_counter() - started < _SLOWEST_WARM_UP:
        started, rates = time.perf_counter(), [stretch()]
    while time.perf_counter() - started < seconds:
        rates.append(stretch())
    mapped = psutil.Process().memory_info().shared
    return Timing(statistics.median(rates), (1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - mapped) / 1e9)


def in_own_process(work: Callable[..., T], *arguments: Any, start: str = "fork") -> T | None:
    """So that each case has its own peak of memory. Returns None if the machine has too little."""
    with ProcessPoolExecutor(1, multiprocessing.get_context(start)) as process:
        return process.submit(_within_memory, work, *arguments).result()


def _within_memory(work: Callable[..., T], *arguments: Any) -> T | None:
    limit = int(_USABLE_MEMORY * psutil.virtual_memory().available)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))  # an error is better than the system's killing at random
    try:
        return work(*arguments)
    except Exception as error:
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            return None
        raise
