"""A moving average of weights, which is steadier and better calibrated than the weights after any one step."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

# Early on, the average looks back over about this share of the steps so far, so that it soon forgets the start.
_EARLY_SHARE = 0.25


class WeightAverage:
    def __init__(self, weights: Iterable[Tensor], steps: int) -> None:
        self._live = [weight.detach() for weight in weights if steps > 1]
        self._averages = [weight.clone() for weight in self._live]
        self._horizon, self._updates = steps, torch.zeros((), dtype=torch.int64)

    @property
    def state(self) -> dict[str, Tensor]:
        """The tensors themselves, so that they can be loaded in place."""
        return {"updates": self._updates} | {str(number): each for number, each in enumerate(self._averages)}

    def restart(self) -> None:
        for live, average in zip(self._live, self._averages, strict=True):
            average.copy_(live)

    def update(self) -> None:
        self._updates += 1
        if self._live:
            looks_back = min(self._horizon, 1 + _EARLY_SHARE * int(self._updates))
            torch._foreach_lerp_(self._averages, self._live, 1 / looks_back)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Puts the averages where the weights are, for validation and saving."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for live, average in zip(self._live, self._averages, strict=True):
            kept = live.clone()
            live.copy_(average)
            average.copy_(kept)
