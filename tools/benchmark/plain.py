"""A model as one would first write it: plain eager PyTorch in float32, one dense table, and torch's Adam on all.

It has ctrdist's tower, with no kernel, and ctrdist's batches. Every use of an id or a word reads its own row.
"""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from steps import endless_batches, set_up
from stopwatch import Timing, time_steps
from torch import Tensor, nn

from ctrdist.data.rows import Rows, Shared
from ctrdist.data.threads import prefetch
from ctrdist.embeddings.embedder import Embedder, Lookup
from ctrdist.embeddings.layout import RowLayout
from ctrdist.training.sampling import Examples, Sampler


class _DenseTable(nn.Embedding):
    takes_filler, device = False, torch.device("cpu")

    def __init__(self, layout: RowLayout) -> None:
        super().__init__(layout.rows, layout.shape.width)
        nn.init.normal_(self.weight, std=0.01)
        self.layout: RowLayout = layout
        self.dense_rows: int = layout.rows

    def fetch(self, lookup: Lookup) -> Tensor:
        return self(lookup.dense)


class _EveryUse(Embedder):
    def _on_host(self, codes: list[np.ndarray]) -> tuple[Tensor, Tensor, Tensor]:
        singles, lists = np.split(self._starts, [codes[0].shape[1]])
        rows = np.concatenate([(each + start).ravel() for each, start in zip(codes, [singles, *lists], strict=True)])
        return torch.from_numpy(rows), torch.empty(0), torch.arange(len(rows), dtype=torch.int32)


def _written_out(rows: Rows) -> Rows:
    shared = {name: column for name, column in rows.columns.items() if isinstance(column, Shared)}
    return rows.updated({name: column.base.take(column.index, 0) for name, column in shared.items()})


def time_plain(job: Path, overrides: list[str], seconds: float) -> Timing:
    config, store, learner = set_up(job, overrides)
    network, table, log = learner.network, _DenseTable(learner.tables.layout), learner.scorer.encoder.log
    embedder = _EveryUse(network, table, log.reviews.vectors if log and log.reviews else None)
    sampler = Sampler(network, learner.scorer.pairer, config.train, learner.task.labels)
    optimizer = torch.optim.Adam([*network.parameters(), table.weight], config.train.learning_rate)

    def planned() -> Iterator[tuple[Examples, Lookup]]:
        for number, batch in zip(count(), endless_batches(config, store)):
            drawn = sampler.draw(batch, number)
            yield drawn, embedder.plan(_written_out(drawn.rows))

    def step() -> int:
        drawn, lookup = next(ahead)
        weights = None if drawn.weights is None else torch.from_numpy(drawn.weights)
        members, labels = network.members(embedder(lookup)), torch.from_numpy(drawn.labels)
        optimizer.zero_grad()
        (torch.stack([learner.task.loss_sum(member, labels, weights) for member in members]).sum() / size).backward()
        optimizer.step()
        return size

    ahead, size = prefetch(planned()), config.train.batch_size or 0
    with patch("torch.compiler.is_exporting", lambda: True):  # an export takes no kernel either
        return time_steps(step, seconds)
