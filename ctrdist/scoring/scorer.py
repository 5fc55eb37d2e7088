"""A network and its tables over encoded rows, always in float32."""

import numpy as np
import torch

from ctrdist.data.batches import in_order
from ctrdist.data.prefetch import prefetch
from ctrdist.data.rows import LABELS, Rows
from ctrdist.data.store import BLOCK_ROWS, RowSet
from ctrdist.embeddings.embedder import Embedder, Lookup, RowSource
from ctrdist.errors import RunError
from ctrdist.models import Network
from ctrdist.progress import Meter
from ctrdist.tasks import TASKS, Metrics, Task
from ctrdist.workers import Workers

DIVERGED = "training diverged to numbers that are not finite; lower train.learning_rate or tables.learning_rate"
_BLOCKS_PER_BATCH = 4


class Scorer:
    def __init__(self, network: Network, tables: RowSource) -> None:
        self._network, self._embedder = network, Embedder(network.fields, tables)
        self.task = TASKS[network.tower.task]

    def outputs(self, rows: Rows) -> np.ndarray:
        size = _BLOCKS_PER_BATCH * BLOCK_ROWS
        batches = (rows.between(start, start + size) for start in range(0, len(rows), size))
        return np.concatenate([self._forward(self._embedder.plan(batch)) for batch in batches])

    def evaluate(self, rows: RowSet, workers: Workers, meter: Meter) -> Metrics:
        """Exact metrics over all rows. Each worker scores a share, and all get the result."""
        outputs, labels = [], []
        batches = in_order(rows, _BLOCKS_PER_BATCH, workers.rank, workers.size)
        for batch, lookup in prefetch((batch, self._embedder.plan(batch.rows)) for batch in batches):
            outputs.append(self._forward(lookup)[: len(batch.span)])
            labels.append(batch.rows.array(LABELS)[: len(batch.span)])
            meter.add(batch.size, (meter.rows + batch.size) / len(rows))
        metrics = global_metrics(self.task, np.concatenate(outputs), np.concatenate(labels), workers)
        meter.finish()
        return metrics

    @torch.no_grad()
    def _forward(self, lookup: Lookup) -> np.ndarray:
        self._network.eval()
        return self._network(self._embedder(lookup)).cpu().numpy()


def global_metrics(task: Task, outputs: np.ndarray, labels: np.ndarray, workers: Workers) -> Metrics:
    """Metrics of all workers' rows together. An average of each worker's AUC would be a different number."""
    metrics = None
    if shares := workers.gather((outputs, labels)):
        outputs, labels = map(np.concatenate, zip(*shares, strict=True))
        metrics = task.metrics(outputs, labels) if np.isfinite(outputs).all() else None
    if (metrics := workers.from_leader(metrics)) is None:
        raise RunError(DIVERGED)
    return metrics
