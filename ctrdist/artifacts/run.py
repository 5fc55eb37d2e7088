"""A run's folder, and the rule for when a job may write into it."""

import json
import secrets
import shutil
import time
from pathlib import Path
from typing import Any

import yaml

from ctrdist.artifacts.storage import Objects
from ctrdist.artifacts.tensorboard import event_record
from ctrdist.config import Config, load_config
from ctrdist.errors import RunError
from ctrdist.files import holds_other_files, read_json, versioned, write_json, write_text

RUN_FORMAT = 1
MODEL, OPTIMIZER, START = "model", "optimizer", "start"
_CHANGES = {"data": "other data", "warm_start": "another train.warm_start"}
_AUTOMATIC = {
    "train.batch_size",
    "train.warm_factor",
    "tables.l2",
    "tables.dense_below",
    "tables.dense_boost",
    "train.ranked_users",
}
FOR_SPEED = ("train.compile", "train.cuda_graphs")
"""Settings that may change while a run or a sweep goes on."""


def identity(config: Config) -> dict[str, Any]:
    """The settings that decide what a run learns, by dotted key, but for those still on `auto`."""
    sections = config.model_dump(mode="json", include={"model", "train", "tables"})
    del sections["train"]["warm_start"]  # what counts is that model, not where it lies
    settings = {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}
    return {"task": config.task} | {
        key: value
        for key, value in settings.items()
        if key not in FOR_SPEED and (value is not None or key not in _AUTOMATIC)
    }


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model, self.next_model, self._last_model = (
            path / f"{MODEL}{end}" for end in ("", ".partial", ".previous")
        )
        self._checkpoints, self._tensorboard = path / "checkpoints", path / "tensorboard"
        self.ray_log = path / "ray.log"
        self._record, self._config = path / "run.json", path / "config.yaml"
        self._metrics, self._curves = path / "metrics.json", path / "curves.jsonl"

    @property
    def finished(self) -> bool:
        return self._metrics.exists()

    @property
    def holds_results(self) -> bool:
        saved = [self.model, self._last_model, *self._checkpoints.glob("step-*")]
        return self._record.exists() and (self.finished or any(map(Path.exists, saved)))

    def record(self) -> dict[str, Any]:
        if not self._record.exists():
            raise RunError(f"{self.path} is not a run's folder: it has no {self._record.name}")
        return versioned(self._record.read_bytes, self._record, RUN_FORMAT)

    def config(self) -> Config:
        return load_config(self._config)

    def metrics(self) -> dict[str, Any]:
        if not self.finished:
            raise RunError(f"{self.path} has not finished training, so it has no metrics")
        return dict(read_json(self._metrics))

    def curves(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._curves.read_text().splitlines()]

    def refuse_if_taken(self, wanted: dict[str, Any]) -> None:
        """Raises if the folder holds other files, or the results of a job that differs in any key of `wanted`."""
        if holds_other_files(self.path, self._record.name):
            raise RunError(f"{self.path} exists and is not a run's folder; choose another with output=DIR")
        if self.holds_results:
            stored = self.record()["identity"]
            for key, value in wanted.items():
                if stored.get(key, value) != value:
                    change = _CHANGES.get(key, f"{key}={stored[key]}, not {value}")
                    raise RunError(
                        f"{self.path} holds a run with {change}; choose another with output=DIR, or delete it"
                    )

    def begin(self, config: Config, record: dict[str, Any]) -> None:
        earlier = self.record() if self._record.exists() else {}
        same_job = "id" in earlier and earlier.get("identity") == record.get("identity")
        write_json(
            self._record, {"format": RUN_FORMAT, "id": earlier["id"] if same_job else secrets.token_hex(8)} | record
        )
        values = config.model_dump(mode="json")
        write_text(self._config, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))

    def checkpoint_place(self, given: str | None) -> Path | Objects:
        """Elsewhere, each run has a folder of its own, so that no other job's checkpoints are ever loaded."""
        if given is None:
            return self._checkpoints
        own = f"run-{self.record()['id']}"
        return Objects(given, own) if "://" in given else Path(given, own)

    def rewind(self, curves: list[dict[str, Any]]) -> None:
        """Goes back to these curves, and mends a change of model that was cut short."""
        if self._last_model.exists() and not self.model.exists():
            self._last_model.rename(self.model)
        for folder in (self._last_model, self.next_model, self._tensorboard):
            shutil.rmtree(folder, ignore_errors=True)
        self._tensorboard.mkdir()
        (self._tensorboard / f"events.out.tfevents.{time.time_ns()}").write_bytes(b"".join(map(event_record, curves)))
        write_text(self._curves, "".join(json.dumps(point) + "\n" for point in curves))

    def promote_model(self) -> None:
        if self.model.exists():
            self.model.rename(self._last_model)
        self.next_model.rename(self.model)
        shutil.rmtree(self._last_model, ignore_errors=True)

    def add_to_curves(self, point: dict[str, Any]) -> None:
        with self._curves.open("a") as file:
            file.write(json.dumps(point) + "\n")
        for events in self._tensorboard.glob("events.*"):
            with events.open("ab") as binary:
                binary.write(event_record(point))

    def finish(self, metrics: dict[str, Any]) -> None:
        write_json(self._metrics, metrics)
        shutil.rmtree(self.path / START, ignore_errors=True)
