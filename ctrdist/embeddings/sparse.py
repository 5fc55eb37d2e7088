"""The interface to the rows of large tables, of which a step touches few."""

from contextlib import AbstractContextManager
from typing import Protocol

from torch import Tensor


class SparseRows(Protocol):
    """Rows numbered from 0, with their optimiser. Worker r holds rows r, r + workers, and so on.

    Row-wise Adagrad keeps one accumulator a row: a += mean(g^2), then w -= rate * g / (sqrt(a) + eps), where g is
    the row's gradient summed over all workers.
    """

    held: Tensor
    """This worker's rows. Use them, and the accumulators, only within `exposed`."""
    accumulators: Tensor | None
    accumulator_scale: float
    """What the accumulators are stored multiplied by."""

    def exposed(self) -> AbstractContextManager[None]: ...

    def announce(self, rows: Tensor) -> None:
        """Starts to send the numbers of the rows that a later `fetch` will be given, as this very tensor."""

    def finish_exchanges(self) -> None: ...

    def set_rate(self, rate: float) -> None:
        """Sets the next update's learning rate. It comes before `fetch`, which is when FBGEMM reads it."""

    def fetch(self, rows: Tensor) -> Tensor:
        """The values of distinct rows, outside autograd."""

    def update(self, gradient: Tensor) -> None:
        """Takes one optimiser step on the rows last fetched."""
