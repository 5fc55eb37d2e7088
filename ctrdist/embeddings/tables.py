"""A model's tables while it trains: the small ones replicated and dense, the large ones sparse."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import torch
from torch import Tensor, nn

from ctrdist.config import TablesConfig
from ctrdist.embeddings.embedder import Lookup
from ctrdist.embeddings.layout import RowLayout
from ctrdist.embeddings.local import LocalRows, add_rows
from ctrdist.embeddings.sparse import SparseRows
from ctrdist.embeddings.stripes import collect, distribute, rounds
from ctrdist.workers import Workers

_SMALLEST_SCALE = 1e-6

T = TypeVar("T")


class Tables:
    """`dense` is trained by the caller's optimiser, with the tower; the sparse rows by `update_sparse`.

    Sparse rows are stored divided by one number. Shrinking that number decays every row, touched or not, for free.
    """

    def __init__(
        self, layout: RowLayout, config: TablesConfig, seed: int, workers: Workers, cached: float | None = None
    ) -> None:
        """With `cached`, the sparse rows lie in host memory, and that share of them in a cache on the GPU."""
        assert config.dense_below is not None
        self.layout, self.device, self._workers = layout, workers.device, workers
        self._learning_rate = config.learning_rate
        self.takes_filler = workers.size == 1 and self.device.type != "cpu"  # an exchange needs true counts
        self.dense_rows = layout.dense_rows(config.dense_below)
        dense = torch.empty(self.dense_rows, layout.shape.width, device=self.device)
        layout.fill_initial(dense, range(self.dense_rows), seed, config.init_std)
        self.dense = nn.Parameter(dense)
        self.sparse: SparseRows | None = None
        self._scale, self.waited = 1.0, 0.0
        if count := layout.rows - self.dense_rows:
            if workers.size == 1:
                self.sparse = LocalRows(count, layout.shape.width, config, self.device)
            else:
                from ctrdist.embeddings.sharded import ShardedRows  # an optional dependency, and slow to import

                self.sparse = ShardedRows(count, layout.shape.width, config, workers, cached)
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
            with self._exchanging():
                fetched = self.sparse.fetch(lookup.sparse)
            torch.mul(fetched, self._scale, out=values[len(lookup.dense) :])
        self._dense_fetched, self._fetched = lookup.dense, values.requires_grad_(torch.is_grad_enabled())
        return values

    def absorb_gradient(self, dense_gradient: Tensor) -> None:
        """Sets `dense_gradient` to this worker's gradient for the small tables."""
        if self._fetched.grad is None:  # the tower reads no table
            self._fetched.grad = torch.zeros_like(self._fetched)
        given = self._fetched.grad[: len(self._dense_fetched)]
        add_rows(dense_gradient.zero_(), self._dense_fetched, given)

    def update_sparse(self, decay: float) -> None:
        """Steps the fetched rows, then multiplies all sparse rows by exp(-decay)."""
        if not self.sparse:
            return
        assert self._fetched.grad is not None
        with self._exchanging():
            self.sparse.update(self._fetched.grad[len(self._dense_fetched) :])
        self._scale *= math.exp(-self._rate_factor * decay)
        if self._scale < _SMALLEST_SCALE:
            with self.sparse.exposed():
                self.sparse.held.mul_(self._scale)
            self._scale = 1.0

    def announce(self, lookup: Lookup) -> None:
        """Starts the exchange of the next step's ids, which then overlaps this step's tower."""
        if self.sparse:
            with self._exchanging():
                self.sparse.announce(lookup.sparse)

    def finish_exchanges(self) -> None:
        if self.sparse:
            self.sparse.finish_exchanges()

    def shards(self, rows_each: int) -> Iterator[tuple[int, Tensor]]:
        """Deals out all rows in consecutive runs, yielding this worker's with their numbers. All must iterate."""

        def read(rows: range, receiver: int) -> Tensor | None:
            pieces = [self.dense.detach()[rows.start : rows.stop]]
            if self.sparse and (wanted := self._sparse_part(rows)):
                stored = collect(self.sparse.held, wanted, receiver, self._workers)
                pieces += [] if stored is None else [stored * self._scale]
            return torch.cat(pieces).cpu() if receiver == self._workers.rank else None

        return self._deal(self.layout.rows, rows_each, read)

    def load_shards(self, rows_each: int, read: Callable[[int], Tensor]) -> None:
        """The reverse of `shards`. Each run is read by one worker, or by all if it has dense rows."""
        for number, start in enumerate(range(0, self.dense_rows, rows_each)):
            self.dense.detach()[start : start + rows_each] = read(number)[: self.dense_rows - start]

        def write(rows: range, run: Tensor | None, sender: int) -> None:
            if self.sparse and (wanted := self._sparse_part(rows)):
                distribute(
                    self.sparse.held, wanted, None if run is None else run[-len(wanted) :], sender, self._workers
                )

        self._scale = 1.0
        if self.sparse:
            self._undeal(self.layout.rows, rows_each, read, write)

    @property
    def scales(self) -> dict[str, float]:
        """The factors that go with `sparse_state`, whose tensors are as stored, so that they load bit for bit."""
        return {"rows": self._scale, "accumulators": 1 / self.sparse.accumulator_scale if self.sparse else 1.0}

    def sparse_state(self, rows_each: int) -> Iterator[tuple[int, dict[str, Tensor]]]:
        """Like `shards`, for the sparse rows and their optimiser's state."""

        def read(rows: range, receiver: int) -> dict[str, Tensor] | None:
            runs = {name: collect(stripe, rows, receiver, self._workers) for name, stripe in self._stripes.items()}
            return {name: run for name, run in runs.items() if run is not None} or None

        return self._deal(self.layout.rows - self.dense_rows, rows_each, read)

    def accumulators(self, rows_each: int) -> Iterator[tuple[int, Tensor]]:
        """Like `shards`, for the true values of Adagrad's sums. It yields nothing if there are none."""

        def read(rows: range, receiver: int) -> Tensor | None:
            run = collect(self._stripes["accumulators"], rows, receiver, self._workers)
            return None if run is None else run * self.scales["accumulators"]

        kept = self.sparse is not None and self.sparse.accumulators is not None
        return self._deal((self.layout.rows - self.dense_rows) * kept, rows_each, read)

    def load_sparse_state(
        self, rows_each: int, read: Callable[[int], dict[str, Tensor]], scales: dict[str, float]
    ) -> None:
        factors = {"rows": 1.0, "accumulators": scales["accumulators"] / self.scales["accumulators"]}

        def write(rows: range, runs: dict[str, Tensor] | None, sender: int) -> None:
            for name, stripe in self._stripes.items():
                if runs is not None and runs[name].shape != (len(rows), *stripe.shape[1:]):
                    raise KeyError(name)
                distribute(stripe, rows, None if runs is None else runs[name] * factors[name], sender, self._workers)

        self._scale = scales["rows"]
        self._undeal(self.layout.rows - self.dense_rows, rows_each, read, write)

    @property
    def _stripes(self) -> dict[str, Tensor]:
        assert self.sparse is not None
        accumulators = self.sparse.accumulators
        return {"rows": self.sparse.held} | ({} if accumulators is None else {"accumulators": accumulators})

    def _sparse_part(self, rows: range) -> range:
        return range(max(rows.start - self.dense_rows, 0), rows.stop - self.dense_rows)

    def _deal(self, rows: int, rows_each: int, read: Callable[[range, int], T | None]) -> Iterator[tuple[int, T]]:
        with self.sparse.exposed() if self.sparse else nullcontext():
            for runs in rounds(rows, rows_each, self._workers.size):
                # A whole round is exchanged before any is yielded, so that the workers write side by side.
                found = [(number, read(run, receiver)) for receiver, (number, run) in enumerate(runs)]
                yield from ((number, run) for number, run in found if run is not None)

    def _undeal(
        self, rows: int, rows_each: int, read: Callable[[int], T], write: Callable[[range, T | None, int], None]
    ) -> None:
        rank = self._workers.rank
        with self.sparse.exposed() if self.sparse else nullcontext():
            for runs in rounds(rows, rows_each, self._workers.size):
                mine = read(runs[rank][0]) if rank < len(runs) else None
                for sender, (_, run) in enumerate(runs):
                    write(run, mine if sender == rank else None, sender)

    @contextmanager
    def _exchanging(self) -> Iterator[None]:
        since = time.perf_counter()
        yield
        self.waited += time.perf_counter() - since
