"""What long jobs tell their caller while they run."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Advance:
    """A stage is `fraction` done, after `rows` rows."""

    stage: str
    fraction: float
    rows: int
    rows_per_second: float
    unit: str = "rows"


@dataclass(frozen=True)
class Note:
    """A line for the log."""

    text: str


@dataclass(frozen=True)
class Validated(Note):
    """The line about a validation. `merit` is the monitored metric, negated if it is a loss."""

    epoch: float
    merit: float


Event = Advance | Note
Progress = Callable[[Event], None]


def silent(event: Event) -> None:
    """Discards progress."""


class Meter:
    """Counts a stage's rows and reports them a few times a second."""

    def __init__(self, stage: str, progress: Progress, unit: str = "rows") -> None:
        self._stage, self._progress, self._unit = stage, progress, unit
        self._started = time.perf_counter()
        self._next_report = 0.0
        self.rows = 0

    def add(self, rows: int, fraction: float) -> None:
        self.rows += rows
        if fraction < 1 and time.perf_counter() >= self._next_report:
            self._report(fraction)

    def finish(self) -> None:
        self._report(1.0)

    def _report(self, fraction: float) -> None:
        now = time.perf_counter()
        self._next_report = now + 0.5
        self._progress(Advance(self._stage, fraction, self.rows, self.rows / (now - self._started), self._unit))
