"""The learning rate over a run, which weights are the best, and when to stop."""

import math

from ctrdist.config import TrainConfig


class Plateau:
    """Counts validations since the best one."""

    def __init__(self, config: TrainConfig) -> None:
        self._config = config
        self._best, self._flat = -math.inf, 0
        self.rate_factor = 1.0

    def observe(self, merit: float) -> bool:
        """Returns whether this is the best validation so far."""
        if merit > self._best:
            self._best, self._flat = merit, 0
            return True
        self._flat += 1
        if self._config.plateau_patience and self._flat % self._config.plateau_patience == 0:
            self.rate_factor *= self._config.plateau_factor
        return False

    @property
    def state(self) -> tuple[float | None, int, float]:
        return self._best if self._best > -math.inf else None, self._flat, self.rate_factor

    @state.setter
    def state(self, state: tuple[float | None, int, float]) -> None:
        best, self._flat, self.rate_factor = state
        self._best = -math.inf if best is None else best

    @property
    def exhausted(self) -> bool:
        return self._config.patience is not None and self._flat >= self._config.patience


def annealing(config: TrainConfig, epochs_done: float) -> float:
    """The factor on all rates that depends on time alone."""
    start = config.warm_factor or 1.0
    return start * (1 + math.cos(math.pi * epochs_done / config.epochs)) / 2 if config.anneal else start


def validation_steps(steps_per_epoch: int, validations: int) -> set[int]:
    """The steps of an epoch, counted from 1, that a validation follows. The last is always one."""
    count = min(validations, steps_per_epoch)
    return {steps_per_epoch * number // count for number in range(1, count + 1)}
