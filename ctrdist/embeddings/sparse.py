"""The interface to the rows of large tables, of which a step touches few."""

from typing import Protocol

from torch import Tensor


class SparseRows(Protocol):
    """Rows numbered from 0, with their optimiser. Worker r holds rows r, r + workers, and so on.

    Row-wise Adagrad keeps one accumulator a row: a += mean(g^2), then w -= rate * g / (sqrt(a) + eps), where g is
    the row's gradient summed over all workers.
    """

    held: Tensor
    """This worker's rows."""

    def set_rate(self, rate: float) -> None:
        """Sets the next update's learning rate. It comes before `fetch`, which is when FBGEMM reads it."""

    def fetch(self, rows: Tensor) -> Tensor:
        """The values of distinct rows, outside autograd."""

    def update(self, gradient: Tensor) -> None:
        """Takes one optimiser step on the rows last fetched."""

    def collect(self, rows: range, receiver: int) -> Tensor | None:
        """Consecutive rows, on the worker `receiver` only."""
