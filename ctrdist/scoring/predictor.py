"""A saved model over raw rows."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from ctrdist.data.reading.chunk import Chunk
from ctrdist.data.rows import Rows
from ctrdist.data.values.base import BadValues
from ctrdist.data.values.tokens import as_text
from ctrdist.errors import DataError
from ctrdist.progress import Meter, Progress
from ctrdist.scoring.ranker import Ranker
from ctrdist.scoring.scorer import TRUTH_COLUMNS, Scorer, measure
from ctrdist.tasks import Metrics
from ctrdist.workers import Workers


class Predictor:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.scorer = Scorer.load(folder, device)
        self.encoder = self.scorer.encoder

    def predict(self, encoded: Iterable[tuple[Chunk, Rows]]) -> Iterator[tuple[Chunk, np.ndarray]]:
        for chunk, rows in encoded:
            yield chunk, self.scorer.task.scores(self.scorer.outputs(rows))

    def evaluate(
        self, encoded: Iterable[tuple[Chunk, Rows]], by: str | None, ranked_users: int, progress: Progress
    ) -> Metrics:
        """Metrics over all rows and, with `by`, over the rows of each value of that column, the commonest first."""
        outputs, truths, slices = [], [], []
        for chunk, rows in encoded:
            outputs.append(self.scorer.outputs(rows))
            truths.append(rows.only(*TRUTH_COLUMNS))
            if by:
                try:
                    slices.append(as_text(chunk.columns[by]).fill_null("").cast(pa.large_string()))
                except BadValues as error:
                    chunk.without([(by, error)])
        if not outputs:
            raise DataError("there are no rows to evaluate")
        all_outputs, truth, task = np.concatenate(outputs), Rows.concat(truths), self.scorer.task
        metrics = measure(task, all_outputs, truth)
        if ranked_users:
            metrics |= Ranker(self.scorer, Workers()).evaluate(truth, ranked_users, Meter("Ranking", progress, "users"))
        if by:
            values = pa.concat_arrays(slices).dictionary_encode()
            codes = values.indices.to_numpy()
            members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
            named = sorted(zip(values.dictionary.to_pylist(), members, strict=True), key=lambda s: (-len(s[1]), s[0]))
            metrics["by"] = {value: measure(task, all_outputs[rows], truth.take(rows)) for value, rows in named}
        return metrics
