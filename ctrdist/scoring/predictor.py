"""A saved model over raw rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ctrdist.config import Reading, Split
from ctrdist.data.encoding.parser import RowParser
from ctrdist.data.reading.chunk import Chunk
from ctrdist.data.reading.files import Input
from ctrdist.data.rows import Rows
from ctrdist.data.values.base import BadValues
from ctrdist.data.values.tokens import as_text
from ctrdist.errors import DataError
from ctrdist.progress import Meter, Progress
from ctrdist.scoring.output import write_scores
from ctrdist.scoring.raw_rows import RawRows
from ctrdist.scoring.scorer import Scorer, measure
from ctrdist.tasks import Metrics, Task

Encoded = Iterable[tuple[Chunk, Rows]]


@dataclass(frozen=True)
class Scored:
    """Labelled rows with the model's outputs, and some of their raw columns."""

    task: Task
    outputs: np.ndarray
    truth: Rows
    columns: dict[str, pa.DictionaryArray]

    @property
    def scores(self) -> np.ndarray:
        """Of the first label."""
        return self.task.scores(self.outputs).reshape(len(self.outputs), -1)[:, 0]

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
        self.parser = RowParser(self.encoder.source, self.encoder.sides, labelled=False)

    def raw_rows(
        self,
        reading: Reading,
        meter: Meter,
        *,
        extra: Sequence[str] = (),
        labelled: bool = False,
        split: Split | None = None,
    ) -> RawRows:
        if extra or labelled:
            parser = RowParser(self.encoder.source, self.encoder.sides, labelled=labelled, split=split, extra=extra)
            return RawRows(self.encoder, parser, reading, meter)
        return RawRows(self.encoder, self.parser, reading, meter)

    def predict(self, encoded: Encoded) -> Iterator[tuple[Chunk, np.ndarray]]:
        for chunk, rows in encoded:
            yield chunk, self.scorer.task.scores(self.scorer.outputs(rows))

    def to_file(
        self,
        inputs: Sequence[Input],
        reading: Reading,
        keep: Sequence[str],
        path: Path,
        progress: Progress,
        elsewhere: Callable[[Encoded], Iterator[tuple[Chunk, np.ndarray]]] | None = None,
    ) -> dict[str, Any]:
        """`elsewhere` takes the place of `predict`, and reading may then have all the cores."""
        raw = self.raw_rows(reading, Meter("Scoring", progress), extra=keep)
        scored = (elsewhere or self.predict)(raw.read(inputs, all_cores=bool(elsewhere)))
        return {"output": str(path), "rows": write_scores(scored, keep, self.scorer.task.labels, path)} | raw.summary()

    def score_labelled(self, encoded: Encoded, columns: Sequence[str]) -> Scored:
        outputs, truths, texts = [], [], {name: list[pa.Array]() for name in columns}
        for chunk, rows in encoded:
            outputs.append(self.scorer.outputs(rows))
            truths.append(rows.truth)
            for name, pieces in texts.items():
                try:
                    pieces.append(as_text(chunk.columns[name]).fill_null("").cast(pa.large_string()))
                except BadValues as error:
                    chunk.without([(name, error)])
        if not outputs:
            raise DataError("there are no rows to evaluate")
        kept = {name: pa.concat_arrays(pieces).dictionary_encode() for name, pieces in texts.items()}
        return Scored(self.scorer.task, np.concatenate(outputs), Rows.concat(truths), kept)
