"""Sparse rows for one worker, in plain torch."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from ctrdist.config import TablesConfig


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
        self._rows, self._values = rows, self.held.index_select(0, rows)
        return self._values

    def update(self, gradient: Tensor) -> None:
        if self.accumulators is None:
            moved = self._values.add_(gradient, alpha=-self._rate)
        else:
            squares = torch.linalg.vector_norm(gradient, dim=1).square_() / gradient.shape[1]
            totals = self.accumulators.index_select(0, self._rows).add_(squares)
            self.accumulators.index_copy_(0, self._rows, totals)
            moved = self._values.addcdiv_(gradient, totals.sqrt_().add_(self._eps).unsqueeze(1), value=-self._rate)
        self.held.index_copy_(0, self._rows, moved)

    def exposed(self) -> AbstractContextManager[None]:
        return nullcontext()

    def announce(self, rows: Tensor) -> None:
        """There is no one to tell."""

    def finish_exchanges(self) -> None:
        """There are none."""
