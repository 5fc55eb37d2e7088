"""A network and its tables over encoded rows, always in float32."""

import numpy as np
import torch

from ctrdist.data.batches import in_order
from ctrdist.data.rows import LABELS, WEIGHTS, Rows
from ctrdist.data.store import BLOCK_ROWS, RowSet
from ctrdist.data.threads import prefetch
from ctrdist.embeddings.embedder import Embedder, Lookup, RowSource
from ctrdist.errors import RunError
from ctrdist.models import Network
from ctrdist.progress import Meter
from ctrdist.tasks import TASKS, Metrics, Task
from ctrdist.workers import Workers

DIVERGED = "training diverged to numbers that are not finite; lower train.learning_rate or tables.learning_rate"
_NARROW_ROW = 1024


class Scorer:
    def __init__(self, network: Network, tables: RowSource) -> None:
        self._network, self._embedder = network, Embedder(network, tables)
        # Large batches save little on wide rows, and would leave the processor's cache.
        self._blocks = 4 if len(network.fields) * network.row_shape.width <= _NARROW_ROW else 1
        self.task = TASKS[network.tower.task]

    def outputs(self, rows: Rows) -> np.ndarray:
        size = self._blocks * BLOCK_ROWS
        batches = (rows.between(start, start + size) for start in range(0, len(rows), size))
        return np.concatenate([self._forward(self._embedder.plan(batch)) for batch in batches])

    def evaluate(self, rows: RowSet, workers: Workers, meter: Meter) -> Metrics:
        """Exact metrics over all rows. Each worker scores a share, and all get the result."""
        outputs, truths = [], []
        batches = in_order(rows, self._blocks, workers.rank, workers.size)
        for batch, lookup in prefetch((batch, self._embedder.plan(batch.rows)) for batch in batches):
            outputs.append(self._forward(lookup)[: len(batch.span)])
            truths.append(batch.rows.only(LABELS, WEIGHTS).between(0, len(batch.span)))
            meter.add(batch.size, (meter.rows + batch.size) / len(rows))
        metrics = global_metrics(self.task, np.concatenate(outputs), Rows.concat(truths), workers)
        meter.finish()
        return metrics

    @torch.no_grad()
    def _forward(self, lookup: Lookup) -> np.ndarray:
        self._network.eval()
        return self._network(self._embedder(lookup)).cpu().numpy()


def measure(task: Task, outputs: np.ndarray, truth: Rows) -> Metrics:
    """Every row counts once. If they have weights, the same metrics under those are added as `weighted`."""
    metrics = task.metrics(outputs, truth.array(LABELS))
    if WEIGHTS in truth.columns and truth.array(WEIGHTS).any():
        metrics["weighted"] = task.metrics(outputs, truth.array(LABELS), truth.array(WEIGHTS))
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
