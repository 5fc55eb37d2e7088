"""A model's tables while it trains: the small ones replicated and dense, the large ones sparse."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ctrdist.config import TablesConfig
from ctrdist.embeddings.embedder import Lookup
from ctrdist.embeddings.layout import RowLayout
from ctrdist.embeddings.local import LocalRows
from ctrdist.embeddings.sparse import SparseRows
from ctrdist.workers import Workers

_SMALLEST_SCALE = 1e-6


class Tables:
    """`dense` is trained by the caller's optimiser, with the tower; the sparse rows by `update_sparse`.

    Sparse rows are stored divided by one number. Shrinking that number decays every row, touched or not, for free.
    """

    def __init__(self, layout: RowLayout, config: TablesConfig, seed: int, workers: Workers) -> None:
        assert config.dense_below is not None
        self.layout, self.device, self._workers = layout, workers.device, workers
        self._learning_rate = config.learning_rate
        self.dense_rows = layout.dense_rows(config.dense_below)
        dense = torch.empty(self.dense_rows, layout.shape.width, device=self.device)
        layout.fill_initial(dense, range(self.dense_rows), seed, config.init_std)
        self.dense = nn.Parameter(dense)
        self.sparse: SparseRows | None = None
        self._scale = 1.0
        if count := layout.rows - self.dense_rows:
            if workers.size == 1:
                self.sparse = LocalRows(count, layout.shape.width, config, self.device)
            else:
                from ctrdist.embeddings.sharded import ShardedRows  # an optional dependency, and slow to import

                self.sparse = ShardedRows(count, layout.shape.width, config, workers)
            mine = range(self.dense_rows + workers.rank, layout.rows, workers.size)
            layout.fill_initial(self.sparse.held, mine, seed, config.init_std)

    def begin_step(self, rate_factor: float) -> None:
        """Scales this step's learning rate and decay for the sparse rows."""
        self._rate_factor = rate_factor
        if self.sparse:
            self.sparse.set_rate(rate_factor * self._learning_rate / self._scale)

    def fetch(self, lookup: Lookup) -> Tensor:
        """The lookup's rows. With gradients on, call `absorb_gradient` after the backward pass."""
        values = torch.empty(len(lookup.dense) + len(lookup.sparse), self.layout.shape.width, device=self.device)
        torch.index_select(self.dense.detach(), 0, lookup.dense, out=values[: len(lookup.dense)])
        if self.sparse:
            torch.mul(self.sparse.fetch(lookup.sparse), self._scale, out=values[len(lookup.dense) :])
        self._dense_fetched, self._fetched = lookup.dense, values.requires_grad_(torch.is_grad_enabled())
        return values

    def absorb_gradient(self) -> None:
        """Passes this worker's gradient for the small tables on to `dense.grad`, which must be zero."""
        assert self.dense.grad is not None
        if self._fetched.grad is None:  # the tower reads no table
            self._fetched.grad = torch.zeros_like(self._fetched)
        self.dense.grad.index_copy_(0, self._dense_fetched, self._fetched.grad[: len(self._dense_fetched)])

    def update_sparse(self, decay: float) -> None:
        """Steps the fetched rows, then multiplies all sparse rows by exp(-decay)."""
        if not self.sparse:
            return
        assert self._fetched.grad is not None
        self.sparse.update(self._fetched.grad[len(self._dense_fetched) :])
        self._scale *= math.exp(-self._rate_factor * decay)
        if self._scale < _SMALLEST_SCALE:
            self.sparse.held.mul_(self._scale)
            self._scale = 1.0

    def shards(self, rows_each: int) -> Iterator[tuple[int, Tensor]]:
        """Deals out all rows in consecutive runs, yielding this worker's with their numbers. All must iterate."""
        starts, size = range(0, self.layout.rows, rows_each), self._workers.size
        for first in range(0, len(starts), size):
            # A whole round is exchanged before any is yielded, so that the workers write side by side.
            runs = [
                self._collect(range(start, min(start + rows_each, self.layout.rows)), receiver)
                for receiver, start in enumerate(starts[first : first + size])
            ]
            yield from ((first + receiver, run) for receiver, run in enumerate(runs) if run is not None)

    def _collect(self, rows: range, receiver: int) -> Tensor | None:
        pieces = [self.dense.detach()[rows.start : rows.stop]]
        if self.sparse and rows.stop > self.dense_rows:
            wanted = range(max(rows.start - self.dense_rows, 0), rows.stop - self.dense_rows)
            if (stored := self.sparse.collect(wanted, receiver)) is not None:
                pieces.append(stored * self._scale)
        return torch.cat(pieces).cpu() if receiver == self._workers.rank else None
