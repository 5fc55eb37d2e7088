"""A saved model over raw rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from ctrdist.data.reading.chunk import Chunk
from ctrdist.data.rows import Rows
from ctrdist.data.values.base import BadValues
from ctrdist.data.values.tokens import as_text
from ctrdist.errors import DataError
from ctrdist.scoring.scorer import TRUTH_COLUMNS, Scorer, measure
from ctrdist.tasks import Metrics, Task


@dataclass(frozen=True)
class Scored:
    """Labelled rows with the model's outputs, and some of their raw columns."""

    task: Task
    outputs: np.ndarray
    truth: Rows
    columns: dict[str, pa.DictionaryArray]

    @property
    def scores(self) -> np.ndarray:
        return self.task.scores(self.outputs)

    def metrics(self) -> Metrics:
        return measure(self.task, self.outputs, self.truth)

    def by(self, column: str, most: int | None = None) -> dict[str, Metrics]:
        """Metrics over the rows of each value of a column, the commonest first."""
        values = self.columns[column]
        codes = values.indices.to_numpy()
        members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        named = sorted(zip(values.dictionary.to_pylist(), members, strict=True), key=lambda s: (-len(s[1]), s[0]))
        return {value: measure(self.task, self.outputs[rows], self.truth.take(rows)) for value, rows in named[:most]}


class Predictor:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.scorer = Scorer.load(folder, device)
        self.encoder = self.scorer.encoder

    def predict(self, encoded: Iterable[tuple[Chunk, Rows]]) -> Iterator[tuple[Chunk, np.ndarray]]:
        for chunk, rows in encoded:
            yield chunk, self.scorer.task.scores(self.scorer.outputs(rows))

    def score_labelled(self, encoded: Iterable[tuple[Chunk, Rows]], columns: Sequence[str]) -> Scored:
        outputs, truths, texts = [], [], {name: list[pa.Array]() for name in columns}
        for chunk, rows in encoded:
            outputs.append(self.scorer.outputs(rows))
            truths.append(rows.only(*TRUTH_COLUMNS))
            for name, pieces in texts.items():
                try:
                    pieces.append(as_text(chunk.columns[name]).fill_null("").cast(pa.large_string()))
                except BadValues as error:
                    chunk.without([(name, error)])
        if not outputs:
            raise DataError("there are no rows to evaluate")
        kept = {name: pa.concat_arrays(pieces).dictionary_encode() for name, pieces in texts.items()}
        return Scored(self.scorer.task, np.concatenate(outputs), Rows.concat(truths), kept)
