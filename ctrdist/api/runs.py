"""A run's folder: its model, and how that was trained."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ctrdist.api.models import FileName, Labelled, Model
from ctrdist.artifacts.model import read_manifest
from ctrdist.artifacts.run import RunFolder
from ctrdist.config import Config, Overrides, load_config
from ctrdist.data import preparation
from ctrdist.data.preparation.dataset import SPLITS, Dataset
from ctrdist.errors import ConfigError, RunError
from ctrdist.files import MANIFEST
from ctrdist.progress import Meter, Progress


class Run(Model):
    def __init__(self, path: FileName, device: str | None = None) -> None:
        super().__init__(path, device)
        self._folder = RunFolder(self.path)
        self._folder.record()

    @property
    def config(self) -> Config:
        """The settings that the run trained with, each `auto` replaced by what it came to."""
        return self._folder.config()

    @property
    def record(self) -> dict[str, Any]:
        """The run's identity, its inputs' checksums, each split's rows, and the packages' versions."""
        return self._folder.record()

    @property
    def finished(self) -> bool:
        return self._folder.finished

    @property
    def metrics(self) -> dict[str, Any]:
        return self._folder.metrics()

    @property
    def curves(self) -> list[dict[str, Any]]:
        """One entry for each validation."""
        return self._folder.curves()

    @property
    def model_folder(self) -> Path:
        if not self._folder.model.exists():
            raise RunError(f"{self.path} has no saved model; train it first")
        return self._folder.model

    @property
    def cached_store(self) -> preparation.Store | None:
        """The prepared data that it trained on, unless that has left the cache. For ctrdist's own use."""
        return preparation.cached(self.config.data.cache, self.record.get("store"))

    def labelled(self, rows: Any, overrides: Overrides, extra: Sequence[str], progress: Progress) -> Labelled:
        if rows is not None:
            return super().labelled(rows, overrides, extra, progress)
        if overrides:
            raise ConfigError("overrides apply to rows that you name; the run's own are read as in training")
        return self.own_split("test" if self.record["rows"]["test"] else "valid", extra, progress)

    def own_split(self, name: str, extra: Sequence[str], progress: Progress) -> Labelled:
        """For ctrdist's own use."""
        config = self.config.data
        dataset = Dataset(config)
        if dataset.fingerprint(dataset.contents()) != self.record["identity"]["data"]:
            raise RunError(f"the data of {self.path} has changed since it trained; name the file to evaluate on")
        inputs, split, chosen = dataset.inputs[name], None, None
        if not inputs:
            inputs, split = dataset.inputs["train"], config.split
            chosen = (self.cached_store or preparation.prepare(config, progress)).splits() == SPLITS.index(name)
        reading, meter = self._reading((), labelled=True), Meter("Evaluating", progress)
        return Labelled(
            self.predictor.raw_rows(reading, meter, extra=extra, labelled=True, split=split), inputs, chosen, name
        )

    def _ranked_users(self, given: int | None) -> int:
        changes = [] if given is None else [f"train.ranked_users={given}", "train.monitor=auto"]
        return (load_config(self.config, changes) if changes else self.config).train.ranked_users or 0


def load(path: FileName, *, device: str | None = None) -> Any:
    """Opens a `Run`, or an export as a `Model`. It scores on a GPU if there is one, unless `device` is "cpu"."""
    folder = Path(path).expanduser()
    if not (folder / MANIFEST).exists() and not any(folder.glob("*.safetensors")):
        return Run(path, device)
    read_manifest(folder)
    return Model(path, device)
