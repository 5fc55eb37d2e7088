"""Using a trained model, from a run or an export."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ctrdist.config import ClusterConfig, Frame, Overrides, Reading, Split, load_data_settings, validate
from ctrdist.data.encoding.parser import RowParser
from ctrdist.data.reading.chunk import Chunk
from ctrdist.data.reading.files import File, Input, find_inputs
from ctrdist.data.rows import Rows
from ctrdist.errors import ConfigError
from ctrdist.progress import Meter, Note, Progress, silent
from ctrdist.scoring.output import write_recommendations, write_scores
from ctrdist.scoring.predictor import Predictor
from ctrdist.scoring.ranker import Ranker
from ctrdist.scoring.raw_rows import RawRows
from ctrdist.scoring.recommender import Recommender
from ctrdist.tasks import Metrics
from ctrdist.training.machines import local_device
from ctrdist.workers import Workers

FileName = str | PathLike[str]


@dataclass(frozen=True)
class Labelled:
    """Rows to measure a model on, not yet read. `split` names them, if they are a run's own."""

    raw: RawRows
    inputs: Sequence[Input]
    chosen: np.ndarray | None = None
    split: str | None = None

    def __iter__(self) -> Iterator[tuple[Chunk, Rows]]:
        return self.raw.read(self.inputs, self.chosen)


class Model:
    """What a run and an export can both do.

    Rows are given as a file, glob, folder or URL or a list of those, a data frame, an Arrow table or a list of dicts.
    `overrides`, such as `{"data.encoding": "latin-1"}`, say how they are written, where that is not as in training.
    """

    def __init__(self, path: FileName, device: str | None = None) -> None:
        self.path = Path(path).expanduser().absolute()
        self._device = torch.device(local_device(validate(ClusterConfig, {"device": device}).device))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    @property
    def model_folder(self) -> Path:
        return self.path

    @cached_property
    def predictor(self) -> Predictor:
        """The loaded model, for ctrdist's own use."""
        return Predictor(self.model_folder, self._device)

    def predict(self, rows: Any, overrides: Overrides = (), *, progress: Progress = silent) -> np.ndarray:
        """A float32 score for each row, in input order."""
        reading = self._reading(overrides, labelled=False)
        if reading.skip_bad_rows:
            raise ConfigError("scores could not be matched to rows if some were skipped; use predict_to_file with keep")
        raw = self._raw_rows(reading, Meter("Scoring", progress))
        scored = self.predictor.predict(raw.read(_inputs(rows)))
        return np.concatenate([np.empty(0, np.float32), *(scores for _, scores in scored)])

    def predict_to_file(
        self,
        rows: Any,
        output: FileName,
        overrides: Overrides = (),
        *,
        keep: Sequence[str] = (),
        progress: Progress = silent,
    ) -> dict[str, Any]:
        """Streams scores to a .csv or .parquet file. Returns the row count and each feature's share of unknown ids."""
        inputs, keep = _inputs(rows), list(dict.fromkeys([keep] if isinstance(keep, str) else keep))
        path = _output_path(output, inputs)
        raw = self._raw_rows(self._reading(overrides, labelled=False), Meter("Scoring", progress), extra=keep)
        count = write_scores(self.predictor.predict(raw.read(inputs)), keep, path)
        return {"output": str(path), "rows": count} | raw.summary()

    def recommend(
        self, users: Any, n: int = 10, *, events: Any = None, overrides: Overrides = (), progress: Progress = silent
    ) -> list[dict[str, Any]]:
        """The n best unseen items for one user, or for each of several. `events` are rows of actions since training."""
        tables = self._recommender(users, n, events, overrides, progress).tables(n, Meter("Ranking", progress, "users"))
        return [row for table in tables for row in table.to_pylist()]

    def recommend_to_file(
        self,
        output: FileName,
        n: int = 10,
        *,
        users: Any = None,
        events: Any = None,
        overrides: Overrides = (),
        progress: Progress = silent,
    ) -> dict[str, Any]:
        """Streams the lists of `users`, or of all users, to a .csv or .parquet file."""
        path = _output_path(output, [] if events is None else _inputs(events))
        recommender = self._recommender(users, n, events, overrides, progress)
        count = write_recommendations(
            recommender.tables(n, Meter("Ranking", progress, "users")), recommender.schema, path
        )
        return {"output": str(path), "users": len(recommender), "rows": count}

    def _recommender(self, users: Any, n: int, events: Any, overrides: Overrides, progress: Progress) -> Recommender:
        if n < 1:
            raise ConfigError(f"n must be at least 1, not {n}")
        if overrides and events is None:
            raise ConfigError("overrides say how the events are written, and there are none")
        if (reading := self._reading(overrides, labelled=False)).skip_bad_rows:
            raise ConfigError("events are never skipped; mend the bad rows")
        listed = users if users is None or (isinstance(users, Iterable) and not isinstance(users, str)) else [users]
        names = None if listed is None else [str(user) for user in listed]
        recommender = Recommender(self.predictor.scorer, names, [] if events is None else _inputs(events), reading)
        if count := recommender.unknown_items:
            progress(Note(f"{count:,} of the events are of items that this run does not know."))
        return recommender

    def evaluate(
        self,
        rows: Any = None,
        overrides: Overrides = (),
        *,
        by: str | None = None,
        ranked_users: int | None = None,
        progress: Progress = silent,
    ) -> Metrics:
        """Metrics on labelled rows. By default those are a run's test split or, if it has none, validation.

        `ranked_users` takes the place of a run's `train.ranked_users`.
        """
        ranked, columns = self._ranked_users(ranked_users), [by] if by else []
        labelled = self.labelled(rows, overrides, columns, progress)
        scored = self.predictor.score_labelled(labelled, columns)
        metrics = ({"split": labelled.split} if labelled.split else {}) | scored.metrics()
        if ranked:
            ranker = Ranker(self.predictor.scorer, Workers())
            metrics |= ranker.evaluate(scored.truth, ranked, Meter("Ranking", progress, "users"))
        return metrics | ({"by": scored.by(by)} if by else {}) | labelled.raw.summary()

    def labelled(self, rows: Any, overrides: Overrides, extra: Sequence[str], progress: Progress) -> Labelled:
        """For ctrdist's own use. `extra` names raw columns to read besides the model's."""
        if rows is None:
            raise ConfigError(f"{self.path} is an export, which has no rows of its own; name a file")
        reading, meter = self._reading(overrides, labelled=True), Meter("Evaluating", progress)
        return Labelled(self._raw_rows(reading, meter, extra=extra, labelled=True), _inputs(rows))

    def _ranked_users(self, given: int | None) -> int:
        if given and (given < 0 or not self.predictor.scorer.pairer):
            raise ConfigError(
                "ranked_users must be positive, and needs a model that trained with data.user and data.item"
            )
        return given or 0

    def _reading(self, overrides: Overrides, *, labelled: bool) -> Reading:
        """Every row to be scored gets a score or an error, unless this very call asks to skip."""
        keys = set(Reading.model_fields) - (set() if labelled else {"skip_bad_rows"})
        return load_data_settings(Reading, self.predictor.encoder.source.model_dump(include=keys), overrides)

    def _raw_rows(
        self,
        reading: Reading,
        meter: Meter,
        *,
        extra: Sequence[str] = (),
        labelled: bool = False,
        split: Split | None = None,
    ) -> RawRows:
        encoder = self.predictor.encoder
        parser = RowParser(encoder.source, encoder.sides, labelled=labelled, split=split, extra=extra)
        return RawRows(encoder, parser, reading, meter)


def _inputs(rows: Any) -> list[Input]:
    names = rows if isinstance(rows, list | tuple) and rows else [rows]
    return find_inputs(map(str, names)) if all(isinstance(name, str | PathLike) for name in names) else [Frame(rows)]


def _output_path(output: FileName, inputs: Sequence[Input]) -> Path:
    if "://" in str(output):
        raise ConfigError(f"{output}: the results must go to a local file")
    path = Path(output).expanduser()
    local = [origin.path for origin in inputs if isinstance(origin, File) and not origin.system]
    if path.exists() and any(map(path.samefile, local)):
        raise ConfigError(f"{path} is also the input; choose another name for the results")
    return path
