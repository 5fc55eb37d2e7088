"""What a sweep or a benchmark passes down to Ray Tune. Code is named by import path, as it runs in other processes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

Curve = list[tuple[float, float]]
"""The epoch and the merit of each validation."""
Report = Callable[[float, float], None]
"""Takes a point of a curve. If that ends the trial, it raises SystemExit."""
Outcome = dict[str, Any]
"""`status` is `finished`, `stopped` or `failed`; a failure has an `error`."""


@dataclass(frozen=True)
class Trial:
    number: int
    task: dict[str, Any]
    earlier: Curve = field(default_factory=list)
    """What it had reported when it was interrupted."""


class Director(Protocol):
    """Made from `TrialPlan.arguments` and a progress callback. It chooses the trials, and hears how they go."""

    def earlier_curves(self) -> Iterable[Curve]:
        """Those of the trials that an earlier command saw to their end."""

    def next_trial(self) -> Trial | None:
        """None once there are no more."""

    def measured(self, trial: Trial, epoch: float, merit: float) -> None: ...

    def ended(self, trial: Trial, outcome: Outcome) -> None: ...


@dataclass(frozen=True)
class Slots:
    """How many trials run at once, and what each takes of this machine. On a cluster, its workers take their own."""

    count: int
    cpus: int = 0
    gpus: int = 0


@dataclass(frozen=True)
class Halving:
    """At `first` epochs, and at each `factor` times as many up to `last`, one in `factor` trials goes on."""

    first: float
    factor: float
    last: float


@dataclass(frozen=True)
class TrialPlan:
    director: str
    arguments: dict[str, Any]
    work: str
    """A function of a trial's task and a `Report`, which returns an `Outcome`."""
    address: str | None
    slots: Slots
    halving: Halving | None = None
    seconds: float | None = None
    fresh_processes: bool = False
    """Whether each trial starts its own, which takes seconds, so that its memory and time are its own too."""
