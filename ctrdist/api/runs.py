"""Using a trained run."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ctrdist.artifacts.run import RunFolder
from ctrdist.config import ClusterConfig, Config, validate
from ctrdist.data.chunk import Chunk, Wanted
from ctrdist.data.dataset import Dataset, read_files
from ctrdist.data.encoder import UnknownTally
from ctrdist.data.reading import find_files, read_frame
from ctrdist.errors import ConfigError, RunError
from ctrdist.progress import Meter, Progress, silent
from ctrdist.scoring.output import write_scores
from ctrdist.scoring.predictor import Predictor
from ctrdist.tasks import Metrics
from ctrdist.training.hardware import choose_device

FileName = str | PathLike[str]


class Run:
    """A run's folder. Rows are given as a file, glob or folder, a data frame, an Arrow table or a list of dicts."""

    def __init__(self, path: FileName, device: str | None = None) -> None:
        self.path = Path(path).expanduser().absolute()
        self._folder = RunFolder(self.path)
        self._folder.record()
        self._device = torch.device(choose_device(validate(ClusterConfig, {"device": device})))

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def config(self) -> Config:
        """The settings that the run trained with, each `auto` replaced by what it came to."""
        return self._folder.config()

    @property
    def metrics(self) -> dict[str, Any]:
        return self._folder.metrics()

    @property
    def curves(self) -> list[dict[str, Any]]:
        """One entry for each validation."""
        return self._folder.curves()

    def predict(self, rows: Any, *, progress: Progress = silent) -> np.ndarray:
        """A float32 score for each row, in input order."""
        scored = self._predictor.predict(self._read(rows, [], Meter("Scoring", progress)), UnknownTally())
        return np.concatenate([np.empty(0, np.float32), *(scores for _, scores in scored)])

    def predict_to_file(
        self, rows: Any, output: FileName, *, keep: Sequence[str] = (), progress: Progress = silent
    ) -> dict[str, Any]:
        """Streams scores to a .csv or .parquet file. Returns the row count and each feature's share of unknown ids."""
        path, keep = Path(output).expanduser(), list(dict.fromkeys([keep] if isinstance(keep, str) else keep))
        if _names_files(rows) and path.exists() and any(map(path.samefile, find_files([str(rows)], Path()))):
            raise ConfigError(f"{path} is also the input; choose another name for the scores")
        unknown = UnknownTally()
        scored = self._predictor.predict(self._read(rows, keep, Meter("Scoring", progress)), unknown)
        return {"output": str(path), "rows": write_scores(scored, keep, path), "unknown": unknown.shares}

    def evaluate(self, rows: Any = None, *, by: str | None = None, progress: Progress = silent) -> Metrics:
        """Metrics on labelled rows. By default those are the run's test split or, if it has none, validation."""
        meter, extra = Meter("Evaluating", progress), [by] if by else []
        if rows is not None:
            return self._predictor.evaluate(self._read(rows, extra, meter, labelled=True), by)
        dataset = Dataset(self.config.data)
        if dataset.fingerprint(dataset.checksums()) != self._folder.record()["identity"]["data"]:
            raise RunError(f"the data of {self.path} has changed since it trained; name the file to evaluate on")
        split = "test" if any("test" in file.splits for file in dataset.files) else "valid"
        return {"split": split} | self._predictor.evaluate(dataset.read(split, meter, extra), by)

    @cached_property
    def _predictor(self) -> Predictor:
        if not self._folder.model.exists():
            raise RunError(f"{self.path} has no saved model yet; train it first")
        return Predictor(self._folder.model, self._device)

    def _read(self, rows: Any, extra: Sequence[str], meter: Meter, *, labelled: bool = False) -> Iterator[Chunk]:
        source = self._predictor.source
        wanted = Wanted.of(source, extra, labelled=labelled)
        if not _names_files(rows):
            return read_frame(rows, wanted.columns)
        return (chunk for _, chunk in read_files(find_files([str(rows)], Path()), source, wanted, meter))


def _names_files(rows: Any) -> bool:
    return isinstance(rows, str | PathLike)


def load(path: FileName, *, device: str | None = None) -> Run:
    """Opens a run. It scores on a GPU if there is one, unless `device` is "cpu"."""
    return Run(path, device)
