"""A saved model over raw rows."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from ctrdist.artifacts.model import load_model
from ctrdist.data.chunk import Chunk
from ctrdist.data.encoder import Encoder, UnknownTally
from ctrdist.data.rows import LABELS
from ctrdist.data.tokens import as_text
from ctrdist.data.values import LabelParser
from ctrdist.errors import DataError
from ctrdist.scoring.scorer import Scorer
from ctrdist.tasks import Metrics


class Predictor:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self._scorer = Scorer(*load_model(folder, device))
        self._encoder = Encoder.load(folder)
        self.source = self._encoder.source

    def predict(self, chunks: Iterable[Chunk], unknown: UnknownTally) -> Iterator[tuple[Chunk, np.ndarray]]:
        for chunk in chunks:
            yield chunk, self._scorer.task.scores(self._scorer.outputs(self._encoder.encode(chunk, unknown)))

    def evaluate(self, chunks: Iterable[Chunk], by: str | None = None) -> Metrics:
        """Metrics over all rows and, with `by`, over the rows of each value of that column, the commonest first."""
        unknown, parser = UnknownTally(), LabelParser()
        outputs, labels, slices = [], [], []
        for chunk in chunks:
            rows = self._encoder.encode(chunk, unknown, parser)
            outputs.append(self._scorer.outputs(rows))
            labels.append(rows.array(LABELS))
            if by:
                slices.append(chunk.parse(by, as_text).fill_null("").cast(pa.large_string()))
        if not outputs:
            raise DataError("there are no rows to evaluate")
        all_outputs, all_labels, task = np.concatenate(outputs), np.concatenate(labels), self._scorer.task
        metrics = task.metrics(all_outputs, all_labels) | {"unknown": unknown.shares}
        if by:
            values = pa.concat_arrays(slices).dictionary_encode()
            codes = values.indices.to_numpy()
            members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
            named = sorted(zip(values.dictionary.to_pylist(), members, strict=True), key=lambda s: (-len(s[1]), s[0]))
            metrics["by"] = {value: task.metrics(all_outputs[rows], all_labels[rows]) for value, rows in named}
        return metrics
