"""A network and its tables over encoded rows, always in float32."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from ctrdist.artifacts.model import load_model
from ctrdist.auc import grouped_auc
from ctrdist.data.batches import in_order
from ctrdist.data.encoding.encoder import Encoder
from ctrdist.data.log.pairing import Pairer
from ctrdist.data.rows import KEY, LABELS, WEIGHTS, Rows
from ctrdist.data.store import BLOCK_ROWS, RowSet
from ctrdist.data.threads import prefetch
from ctrdist.data.values.tokens import MISSING_KEY
from ctrdist.embeddings.embedder import Embedder, Lookup, RowSource
from ctrdist.errors import RunError
from ctrdist.layers import Embedded
from ctrdist.models import Network
from ctrdist.progress import Meter
from ctrdist.tasks import Metrics, Task, make_task
from ctrdist.workers import Workers

DIVERGED = "training diverged to numbers that are not finite; lower train.learning_rate or tables.learning_rate"
_NARROW_ROW = 1024
_ROWS_WITH_DOCUMENTS = 128
_ROWS_ON_A_CPU = 2048  # outside training, the allocator would map larger activations afresh for each batch
_BYTES_WORTH_KEEPING = 31 * 2**20  # glibc adapts only up to 32 MiB


class Scorer:
    def __init__(self, network: Network, tables: RowSource, task: Task, encoder: Encoder) -> None:
        self.network, self._tables, self.task, self.encoder = network, tables, task, encoder
        reviews = encoder.log.reviews if encoder.log else None
        self.embedder = Embedder(network, tables, reviews.vectors if reviews else None)
        self.pairer = Pairer(encoder, network.tower.documents) if encoder.log else None
        # Large batches save little on wide rows, and would leave the processor's cache.
        self._blocks = 4 if len(network.fields) * network.row_shape.width <= _NARROW_ROW else 1
        self.rows_at_once = _ROWS_WITH_DOCUMENTS if network.tower.documents else self._blocks * BLOCK_ROWS

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Scorer":
        # Once glibc has freed a block this large, it keeps smaller ones, instead of mapping them afresh for each batch.
        np.empty(_BYTES_WORTH_KEEPING, np.uint8)
        network, tables, manifest = load_model(folder, device)
        task = make_task(manifest.task, manifest.encoded, manifest.negatives)
        return cls(network, tables, task, Encoder.load(folder))

    def with_encoder(self, encoder: Encoder) -> "Scorer":
        return Scorer(self.network, self._tables, self.task, encoder)

    @property
    def follows_actions(self) -> bool:
        """Whether the model is given what a user has done, and not only who they are."""
        source = self.encoder.source
        return (
            bool(source.histories or source.named("interest") or source.named("rated"))
            or "user" in self.network.tower.documents
        )

    def outputs(self, rows: Rows) -> np.ndarray:
        size = min(self.rows_at_once, _ROWS_ON_A_CPU) if self._tables.device.type == "cpu" else self.rows_at_once
        batches = (rows.between(start, start + size) for start in range(0, len(rows), size))
        return np.concatenate([self._run(self._plan(batch)) for batch in batches])

    def described(self, rows: Rows) -> Rows:
        """With the features that come from the log."""
        return self.pairer.describe(rows) if self.pairer else rows

    def forward(self, described: Rows) -> np.ndarray:
        """The outputs for one batch of rows that already have the log's features."""
        return self._run(self.embedder.plan(described))

    @torch.no_grad()
    def embedded(self, rows: Rows) -> Embedded:
        """What the network would be given for these rows."""
        return self.embedder(self._plan(rows))

    def evaluate(self, rows: RowSet, workers: Workers, meter: Meter) -> Metrics:
        """Exact metrics over all rows. Each worker scores a share, and all get the result."""
        return global_metrics(self.task, *self.score_share(rows, workers, meter), workers)

    def score_share(self, rows: RowSet, workers: Workers, meter: Meter) -> tuple[np.ndarray, Rows]:
        """The outputs for this worker's share, with those rows' labels, weights and keys."""
        outputs, truths = [], []

        def planned() -> Iterator[tuple[Rows, Lookup]]:
            for batch in in_order(rows, self._blocks, workers.rank, workers.size):
                # Every worker makes as many calls, on a filler row if need be.
                calls = -(-min(batch.size, self._blocks * BLOCK_ROWS) // self.rows_at_once)
                for start, stop in pairwise(len(batch.span) * call // calls for call in range(calls + 1)):
                    piece = batch.rows.between(start, stop)
                    yield piece.truth, self._plan(piece if len(piece) else batch.rows.between(0, 1))

        for truth, lookup in prefetch(planned()):
            outputs.append(self._run(lookup)[: len(truth)])
            truths.append(truth)
            meter.add(len(truth) * workers.size, meter.rows / len(rows))
        meter.finish()
        return np.concatenate(outputs), Rows.concat(truths)

    def _plan(self, rows: Rows) -> Lookup:
        return self.embedder.plan(self.described(rows))

    @torch.no_grad()
    def _run(self, lookup: Lookup) -> np.ndarray:
        if self.network.training:
            self.network.eval()
        return self.network(self.embedder(lookup)).cpu().numpy()


def measure(task: Task, outputs: np.ndarray, truth: Rows) -> Metrics:
    """Every row counts once. If they have weights, the same metrics under those are added as `weighted`."""
    metrics = task.metrics(outputs, labels := truth.labels(task.labels))
    if "auc" in metrics and KEY["user"] in truth.columns:
        known = truth.array(KEY["user"]) != MISSING_KEY
        columns = task.appeal(outputs), truth.array(LABELS) == 1, truth.array(KEY["user"])
        metrics["grouped_auc"] = grouped_auc(*(column[known] for column in columns))
    if WEIGHTS in truth.columns and truth.array(WEIGHTS).any():
        metrics["weighted"] = task.metrics(outputs, labels, truth.array(WEIGHTS))
    return metrics


def global_metrics(task: Task, outputs: np.ndarray, truth: Rows, workers: Workers) -> Metrics:
    """Metrics of all workers' rows together. An average of each worker's AUC would be a different number."""
    metrics = None
    if shares := workers.gather((outputs, truth)):
        outputs, truth = np.concatenate([share[0] for share in shares]), Rows.concat([share[1] for share in shares])
        metrics = measure(task, outputs, truth) if np.isfinite(outputs).all() else None
    if (metrics := workers.from_leader(metrics)) is None:
        raise RunError(DIVERGED)
    return metrics
