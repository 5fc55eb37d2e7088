"""A sweep's own record of its trials: a line of JSON for each thing that happened, from which it resumes."""

import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ctrdist.cluster.trials import Curve
from ctrdist.config.job import LOSSES
from ctrdist.errors import DamageError

INTERRUPTED = "interrupted"


@dataclass
class Entry:
    trial: int
    settings: dict[str, Any] = field(default_factory=dict)
    drawn: dict[str, float] = field(default_factory=dict)
    """The settings as the sampler knows them: a choice is its position."""
    curve: Curve = field(default_factory=list)
    status: str = INTERRUPTED
    error: str | None = None
    seconds: float | None = None
    """From its being chosen to its end."""
    training_seconds: float | None = None

    @property
    def merit(self) -> float | None:
        return max((merit for _, merit in self.curve), default=None)

    @property
    def epochs(self) -> float:
        return self.curve[-1][0] if self.curve else 0.0


def as_metric(merit: float, monitor: str) -> float:
    return -merit if monitor in LOSSES else merit


class TrialLog:
    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / "trials.jsonl"
        self.entries: dict[int, Entry] = {}
        self.elapsed = 0.0
        """Seconds of searching, over all commands."""
        *lines, torn = (self._path.read_bytes() if self._path.exists() else b"").split(b"\n")
        self._sound_bytes = sum(len(line) + 1 for line in lines) if torn else None
        for number, line in enumerate(lines, 1):
            try:
                self._apply(json.loads(line))
            except (ValueError, KeyError, TypeError):
                raise DamageError(f"{self._path}, line {number}, is damaged; delete that line") from None

    def add(self, trial: int, elapsed: float, **facts: Any) -> None:
        event = {"trial": trial, "elapsed": round(elapsed, 3)} | facts
        if self._sound_bytes is not None:  # a kill cut the last line short
            os.truncate(self._path, self._sound_bytes)
            self._sound_bytes = None
        with self._path.open("a") as file:
            file.write(json.dumps(event) + "\n")
        self._apply(event)

    def _apply(self, event: dict[str, Any]) -> None:
        entry, self.elapsed = self.entries.setdefault(event["trial"], Entry(event["trial"])), event["elapsed"]
        if "epoch" in event:  # one that resumed may have gone back
            entry.curve = [*(p for p in entry.curve if p[0] < event["epoch"]), (event["epoch"], event["merit"])]
        vars(entry).update({key: value for key, value in event.items() if key in vars(entry)})

    def run_folder(self, trial: int) -> Path:
        return self.folder / "trials" / f"{trial:04}"

    def discard_models(self, keep: int | None) -> None:
        """Frees the disk of the weights of all but the best ended trials. Their configs and curves stay."""
        best = [entry.trial for entry in self.ranked() if entry.status != INTERRUPTED][:keep]
        for entry in (entry for entry in self.entries.values() if entry.status != INTERRUPTED):
            for part in [
                "checkpoints",
                "start",
                *["model", "optimizer"] * (keep is not None and entry.trial not in best),
            ]:
                shutil.rmtree(self.run_folder(entry.trial) / part, ignore_errors=True)

    def ranked(self) -> list[Entry]:
        """Best first. A trial that failed is left out, since its settings would fail again."""
        sound = (entry for entry in self.entries.values() if entry.curve and entry.status != "failed")
        return sorted(sound, key=lambda entry: -(entry.merit or 0))
