"""A whole job on generated data, with nothing to download."""

import tempfile
from pathlib import Path
from typing import Any

import yaml

from ctrdist.api.runs import FileName
from ctrdist.api.training import train
from ctrdist.data.synthetic import write_criteo_log
from ctrdist.errors import RunError
from ctrdist.progress import Note, Progress, silent
from ctrdist.stack import sharding_advice

_ROWS = 200_000


def demo(output: FileName | None = None, *, progress: Progress = silent) -> dict[str, Any]:
    """Trains on a synthetic click log and returns the metrics. With `output`, the log, config and run stay there."""
    if output is None:
        with tempfile.TemporaryDirectory(prefix="ctrdist-demo-") as scratch:
            return demo(scratch, progress=progress)
    folder = Path(output).expanduser().absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RunError(f"{folder} is not empty; choose a new folder for the demo")
    folder.mkdir(parents=True, exist_ok=True)
    progress(Note(f"Generating {_ROWS:,} synthetic rows in Criteo's layout. Metrics on them say nothing of real data."))
    write_criteo_log(folder / "clicks.tsv", _ROWS, max_ids=20_000, progress=progress)
    if advice := sharding_advice():
        progress(Note(f"Using one worker. Two need Ray and TorchRec, but {advice}"))
    config = {
        "data": {"preset": "criteo", "root": str(folder), "train": "clicks.tsv", "cache": str(folder / "cache")},
        "model": {"name": "deepfm", "hidden": [128, 128]},
        "train": {"epochs": 2, "validations_per_epoch": 2},
        "tables": {"dense_below": 20_000},
        "cluster": {"workers": 1 if advice else 2, "device": "cpu"},
        "output": str(folder / "run"),
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return train(folder / "job.yaml", progress=progress).metrics
