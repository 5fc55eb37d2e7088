"""Using a trained run."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ctrdist.artifacts.run import RunFolder
from ctrdist.config import (
    ClusterConfig,
    Config,
    Frame,
    Overrides,
    Reading,
    Split,
    load_config,
    load_data_settings,
    validate,
)
from ctrdist.data import preparation
from ctrdist.data.encoding.parser import RowParser
from ctrdist.data.preparation.dataset import SPLITS, Dataset
from ctrdist.data.reading.files import File, Input, find_inputs
from ctrdist.errors import ConfigError, RunError
from ctrdist.progress import Meter, Note, Progress, silent
from ctrdist.scoring.output import write_recommendations, write_scores
from ctrdist.scoring.predictor import Predictor
from ctrdist.scoring.raw_rows import RawRows
from ctrdist.scoring.recommender import Recommender
from ctrdist.scoring.scorer import Scorer
from ctrdist.tasks import Metrics
from ctrdist.training.machines import local_device

FileName = str | PathLike[str]


class Run:
    """A run's folder.

    Rows are given as a file, glob, folder or URL or a list of those, a data frame, an Arrow table or a list of dicts.
    `overrides`, such as `{"data.encoding": "latin-1"}`, say how they are written, where that is not as in training.
    """

    def __init__(self, path: FileName, device: str | None = None) -> None:
        self.path = Path(path).expanduser().absolute()
        self._folder = RunFolder(self.path)
        self._folder.record()
        self._device = torch.device(local_device(validate(ClusterConfig, {"device": device}).device))

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def config(self) -> Config:
        """The settings that the run trained with, each `auto` replaced by what it came to."""
        return self._folder.config()

    @property
    def record(self) -> dict[str, Any]:
        """The run's identity, its inputs' checksums, each split's rows, and the packages' versions."""
        return self._folder.record()

    @property
    def metrics(self) -> dict[str, Any]:
        return self._folder.metrics()

    @property
    def curves(self) -> list[dict[str, Any]]:
        """One entry for each validation."""
        return self._folder.curves()

    def predict(self, rows: Any, overrides: Overrides = (), *, progress: Progress = silent) -> np.ndarray:
        """A float32 score for each row, in input order."""
        reading = self._reading(overrides, labelled=False)
        if reading.skip_bad_rows:
            raise ConfigError("scores could not be matched to rows if some were skipped; use predict_to_file with keep")
        raw = self._raw_rows(reading, Meter("Scoring", progress))
        scored = self._predictor.predict(raw.read(_inputs(rows)))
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
        count = write_scores(self._predictor.predict(raw.read(inputs)), keep, path)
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
        recommender = Recommender(self._predictor.scorer, names, [] if events is None else _inputs(events), reading)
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
        """Metrics on labelled rows. By default those are the run's test split or, if it has none, validation.

        `ranked_users` takes the place of the run's `train.ranked_users`.
        """
        given = [] if ranked_users is None else [f"train.ranked_users={ranked_users}", "train.monitor=auto"]
        ranked = load_config(self.config, given).train.ranked_users or 0
        if rows is None:
            if overrides:
                raise ConfigError("overrides apply to rows that you name; the run's own are read as in training")
            return self._evaluate_own_split(by, ranked, progress)
        reading, meter = self._reading(overrides, labelled=True), Meter("Evaluating", progress)
        raw = self._raw_rows(reading, meter, extra=[by] if by else [], labelled=True)
        return self._predictor.evaluate(raw.read(_inputs(rows)), by, ranked, progress) | raw.summary()

    def _evaluate_own_split(self, by: str | None, ranked: int, progress: Progress) -> Metrics:
        config = self.config.data
        dataset = Dataset(config)
        if dataset.fingerprint(dataset.contents()) != self._folder.record()["identity"]["data"]:
            raise RunError(f"the data of {self.path} has changed since it trained; name the file to evaluate on")
        name = "test" if self._folder.record()["rows"]["test"] else "valid"
        inputs, split, chosen = dataset.inputs[name], None, None
        if not inputs:
            inputs, split = dataset.inputs["train"], config.split
            chosen = preparation.prepare(config, progress).splits() == SPLITS.index(name)
        reading, meter = self._reading((), labelled=True), Meter("Evaluating", progress)
        raw = self._raw_rows(reading, meter, extra=[by] if by else [], labelled=True, split=split)
        return (
            {"split": name} | self._predictor.evaluate(raw.read(inputs, chosen), by, ranked, progress) | raw.summary()
        )

    @property
    def scorer(self) -> Scorer:
        """The model over encoded rows, for ctrdist's own use."""
        return self._predictor.scorer

    @cached_property
    def _predictor(self) -> Predictor:
        if not self._folder.model.exists():
            raise RunError(f"{self.path} has no saved model yet; train it first")
        return Predictor(self._folder.model, self._device)

    def _reading(self, overrides: Overrides, *, labelled: bool) -> Reading:
        """Every row to be scored gets a score or an error, unless this very call asks to skip."""
        keys = set(Reading.model_fields) - (set() if labelled else {"skip_bad_rows"})
        return load_data_settings(Reading, self._predictor.encoder.source.model_dump(include=keys), overrides)

    def _raw_rows(
        self,
        reading: Reading,
        meter: Meter,
        *,
        extra: Sequence[str] = (),
        labelled: bool = False,
        split: Split | None = None,
    ) -> RawRows:
        encoder = self._predictor.encoder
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


def load(path: FileName, *, device: str | None = None) -> Run:
    """Opens a run. It scores on a GPU if there is one, unless `device` is "cpu"."""
    return Run(path, device)
