"""Standardising numbers."""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

MAX_DEVIATIONS = 10.0


class Scaler(BaseModel, frozen=True):
    mean: float
    deviation: float

    def scale(self, numbers: np.ndarray) -> np.ndarray:
        reach = MAX_DEVIATIONS * self.deviation
        return np.clip(numbers - self.mean, -reach, reach) / self.deviation


@dataclass(frozen=True)
class Moments:
    """Of finite values. Those of two sets of values add up to those of both."""

    count: int = 0
    mean: float = 0.0
    squared_deviations: float = 0.0

    @classmethod
    def of(cls, numbers: np.ndarray) -> "Moments":
        finite = numbers[np.abs(numbers) < 1e100]  # beyond this a square overflows
        return cls(len(finite), float(finite.mean()), float(finite.var()) * len(finite)) if len(finite) else cls()

    def __add__(self, other: "Moments") -> "Moments":
        total, shift = self.count + other.count, other.mean - self.mean
        share = other.count / max(total, 1)
        squares = self.squared_deviations + other.squared_deviations + shift**2 * self.count * share
        return Moments(total, self.mean + shift * share, squares)

    def scaler(self, *, centred: bool = True) -> Scaler:
        """Rounded to eight digits of the spread, which hides the order that the values were added in."""
        variance = self.squared_deviations / max(self.count, 1)
        mean, deviation = (self.mean, variance**0.5) if centred else (0.0, (variance + self.mean**2) ** 0.5)
        if deviation <= 1e-13 * abs(mean):  # a constant column, but for rounding
            return Scaler(mean=float(f"{mean:.12g}"), deviation=max(abs(mean) * 1e-3, 1.0))
        digits = 7 - math.floor(math.log10(deviation))
        return Scaler(mean=round(mean, digits) + 0.0, deviation=round(deviation, digits))
