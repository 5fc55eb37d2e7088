"""Sparse rows for one worker."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from ctrdist.config import TablesConfig
from ctrdist.layers.lanes import LANES, load_first, repeated, store_first, summed
from ctrdist.layers.matrices import kernel
from ctrdist.layers.operators import can_fuse
from ctrdist.layers.threads import in_threads


@kernel
def _step_rows(
    part: int,
    parts: int,
    held: np.ndarray,
    sums: np.ndarray,
    rows: np.ndarray,
    gradient: np.ndarray,
    rate: float,
    eps: float,
) -> None:
    """Row-wise Adagrad on distinct rows; or without `sums`, SGD."""
    width = held.shape[1]
    for i in range(len(rows) * part // parts, len(rows) * (part + 1) // parts):
        row, factor = rows[i], np.float32(-rate)
        if len(sums):
            squares = repeated(0)
            for j in range(0, width, LANES):
                value = load_first(gradient, i, j, width - j)
                squares = squares + value * value
            sums[row] += summed(squares) / np.float32(width)
            factor /= np.sqrt(sums[row]) + np.float32(eps)
        for j in range(0, width, LANES):
            step = repeated(factor) * load_first(gradient, i, j, width - j)
            store_first(held, row, j, load_first(held, row, j, width - j) + step, width - j)


def add_rows(held: Tensor, rows: Tensor, values: Tensor) -> None:
    """On CPU the rows must be distinct."""
    if can_fuse(held):
        in_threads(
            _step_rows, held, held.new_empty(0), rows, values, -1.0, 0.0, work=len(rows) * max(held.shape[1], LANES)
        )
    else:
        held.index_add_(0, rows, values)


class LocalRows:
    accumulator_scale = 1.0

    def __init__(self, count: int, width: int, config: TablesConfig, device: torch.device) -> None:
        if device.type == "cpu":
            # NumPy asks the system for huge pages, which speed up both filling a large table and reading it at random.
            self.held = torch.from_numpy(np.empty((count, width), np.float32))
        else:
            self.held = torch.empty(count, width, device=device)
        self._eps = config.eps
        self.accumulators = torch.zeros(count, device=device) if config.optimizer == "rowwise_adagrad" else None

    def set_rate(self, rate: float) -> None:
        self._rate = rate

    def fetch(self, rows: Tensor) -> Tensor:
        self._rows = rows
        return self.held.index_select(0, rows)

    def update(self, gradient: Tensor) -> None:
        if not can_fuse(self.held):
            return self._update_on_device(gradient)
        sums, work = self.held.new_empty(0) if self.accumulators is None else self.accumulators, 4 * gradient.numel()
        return in_threads(_step_rows, self.held, sums, self._rows, gradient, self._rate, self._eps, work=work)

    def _update_on_device(self, gradient: Tensor) -> None:
        """Only by adding, so that filler rows, whose gradient is zero, change nothing."""
        if self.accumulators is not None:
            self.accumulators.index_add_(0, self._rows, gradient.square().mean(1))
            gradient = gradient / self.accumulators.index_select(0, self._rows).sqrt_().add_(self._eps).unsqueeze(1)
        self.held.index_add_(0, self._rows, gradient, alpha=-self._rate)

    def exposed(self) -> AbstractContextManager[None]:
        return nullcontext()

    def announce(self, rows: Tensor) -> None:
        """There is no one to tell."""

    def finish_exchanges(self) -> None:
        """There are none."""
