"""How far a run has come: all of a checkpoint that is not a tensor. Data order and random draws follow from `steps`."""

from typing import Any

from pydantic import BaseModel


class Stretch(BaseModel):
    """Training since the last validation, or in all."""

    rows: int = 0
    seconds: float = 0.0
    loss: float = 0.0


class Position(BaseModel):
    steps: int = 0
    seconds: float = 0.0
    peak_memory: dict[str, int] = {}
    before: dict[str, Any] = {}
    """After a warm start, the metrics of the model that it started from."""
    validated: Stretch = Stretch()
    latest: Stretch = Stretch()
    plateau: tuple[float | None, int, float] = (None, 0, 1.0)
    curves: list[dict[str, Any]] = []
