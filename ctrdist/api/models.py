"""Using a trained model, from a run or an export."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ctrdist.cluster import calls
from ctrdist.config import ClusterConfig, Frame, Overrides, Reading, load_data_settings, validate
from ctrdist.data.reading.chunk import Chunk
from ctrdist.data.reading.files import File, Input, find_inputs
from ctrdist.data.rows import Rows
from ctrdist.errors import ConfigError, DataError
from ctrdist.progress import Meter, Note, Progress, silent
from ctrdist.scoring.onnx import tower_inputs
from ctrdist.scoring.output import write_recommendations
from ctrdist.scoring.predictor import Predictor
from ctrdist.scoring.ranker import Ranker
from ctrdist.scoring.raw_rows import RawRows
from ctrdist.scoring.recommender import Recommender
from ctrdist.stack import require_ray
from ctrdist.tasks import Metrics
from ctrdist.training.machines import fit_to, local_device, this_machine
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
        self._asked_device = validate(ClusterConfig, {"device": device}).device
        self._device = torch.device(local_device(self._asked_device))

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
        """A float32 score for each row, in input order; with several labels, a column for each."""
        scored = self.predictor.predict(self._unlabelled(rows, overrides, progress))
        labels = self.predictor.scorer.task.labels
        nothing = np.empty((0, len(labels)) if labels else 0, np.float32)
        return np.concatenate([nothing, *(scores for _, scores in scored)])

    def onnx_inputs(self, rows: Any, overrides: Overrides = ()) -> dict[str, np.ndarray]:
        """Encodes rows and looks their ids up, which gives what an export's `tower.onnx` takes."""
        if not (encoded := [each for _, each in self._unlabelled(rows, overrides, silent)]):
            raise DataError("there are no rows")
        return tower_inputs(self.predictor.scorer, Rows.concat(encoded))

    def _unlabelled(self, rows: Any, overrides: Overrides, progress: Progress) -> Iterator[tuple[Chunk, Rows]]:
        reading = self._reading(overrides, labelled=False)
        if reading.skip_bad_rows:
            raise ConfigError("scores could not be matched to rows if some were skipped; use predict_to_file with keep")
        return self.predictor.raw_rows(reading, Meter("Scoring", progress)).read(_inputs(rows), tally=False)

    def predict_to_file(
        self,
        rows: Any,
        output: FileName,
        overrides: Overrides = (),
        *,
        keep: Sequence[str] = (),
        workers: int = 1,
        address: str | None = None,
        progress: Progress = silent,
    ) -> dict[str, Any]:
        """Streams scores to a .csv or .parquet file. Returns the row count and each feature's share of unknown ids.

        With several `workers`, or the `address` of a cluster, Ray runs the model and this machine reads and writes.
        """
        inputs, keep = _inputs(rows), list(dict.fromkeys([keep] if isinstance(keep, str) else keep))
        path, reading = _output_path(output, inputs), self._reading(overrides, labelled=False)
        cluster = validate(ClusterConfig, {"workers": workers, "address": address, "device": self._asked_device})
        if not cluster.uses_ray:
            return self.predictor.to_file(inputs, reading, keep, path, progress)
        if isinstance(inputs[0], Frame):
            raise ConfigError("workers score files; for a table that is already in memory, leave workers at 1")
        require_ray()
        machines = calls.survey(cluster) if address else [this_machine()]
        cluster = fit_to(cluster, [replace(machine, sharding_problem=None) for machine in machines])
        request = {"model": str(self.model_folder), "inputs": _names(rows), "keep": keep, "output": str(path)}
        return calls.predict_on_workers(cluster, request | {"reading": reading.model_dump(mode="json")}, progress)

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
        names = user_names(users)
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
        return Labelled(self.predictor.raw_rows(reading, meter, extra=extra, labelled=True), _inputs(rows))

    def _ranked_users(self, given: int | None) -> int:
        if given and (given < 0 or not self.predictor.scorer.pairer):
            raise ConfigError(
                "ranked_users must be positive, and needs a model that trained with data.user and data.item"
            )
        return given or 0

    def _reading(self, overrides: Overrides, *, labelled: bool) -> Reading:
        """Every row to be scored gets a score or an error, unless this very call asks to skip."""
        usual = self._as_in_training if labelled else self._as_in_training.model_copy(update={"skip_bad_rows": False})
        return load_data_settings(Reading, usual.model_dump(), overrides) if overrides else usual

    @cached_property
    def _as_in_training(self) -> Reading:
        return Reading(**self.predictor.encoder.source.model_dump(include=set(Reading.model_fields)))


def user_names(users: Any) -> list[str] | None:
    """One user's id, or several, as text."""
    if users is None:
        return None
    return list(map(str, users if isinstance(users, Iterable) and not isinstance(users, str) else [users]))


def _names(rows: Any) -> list[str] | None:
    listed = rows if isinstance(rows, list | tuple) and rows else [rows]
    return list(map(str, listed)) if all(isinstance(name, str | PathLike) for name in listed) else None


def _inputs(rows: Any) -> list[Input]:
    return find_inputs(names) if (names := _names(rows)) else [Frame(rows)]


def _output_path(output: FileName, inputs: Sequence[Input]) -> Path:
    if "://" in str(output):
        raise ConfigError(f"{output}: the results must go to a local file")
    path = Path(output).expanduser()
    local = [origin.path for origin in inputs if isinstance(origin, File) and not origin.system]
    if path.exists() and any(map(path.samefile, local)):
        raise ConfigError(f"{path} is also the input; choose another name for the results")
    return path
