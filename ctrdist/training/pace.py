"""Where the time of training steps goes: to waiting for data, or for the slowest worker."""

import socket
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ctrdist.workers import Workers

T = TypeVar("T")


class Pace:
    """`waits` gives the seconds that this worker has spent in exchanges with the others."""

    def __init__(self, workers: Workers, waits: Callable[[], float]) -> None:
        self._workers, self._waits = workers, waits
        self._seconds = self._for_data = self._for_others = 0.0

    def resume(self) -> None:
        self._since, self._waited = time.perf_counter(), self._waits()

    def pause(self) -> float:
        """Returns the seconds since `resume`."""
        seconds = time.perf_counter() - self._since
        self._seconds, self._for_others = self._seconds + seconds, self._for_others + self._waits() - self._waited
        return seconds

    def timing(self, inputs: Iterator[T]) -> Iterator[T]:
        asked = time.perf_counter()
        for given in inputs:
            self._for_data += time.perf_counter() - asked
            yield given
            asked = time.perf_counter()

    def report(self) -> tuple[dict[str, Any], str]:
        """For the curves and for the log, since the last report. The slowest worker is the one that waited least."""
        mine = self._for_data / self._seconds, 1 - self._for_others / self._seconds, socket.gethostname()
        self._seconds = self._for_data = self._for_others = 0.0
        waits, busy, hosts = zip(*self._workers.everyones(mine), strict=True)
        values, text = {"data_wait": max(waits)}, f"data wait {max(waits):.0%}"
        if len(busy) > 1:
            rank = busy.index(max(busy))
            values |= {"slowest_worker": rank, "slowest_busy": max(busy), "fastest_busy": min(busy)}
            text += f"  slowest worker {rank} on {hosts[rank]}: busy {max(busy):.0%} against {min(busy):.0%}"
        return values, text
