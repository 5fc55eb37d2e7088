"""Checking, on a user's own devices and nodes, that several workers learn what one does and resume exactly."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ctrdist.api.training import train
from ctrdist.config import Overrides, load_config
from ctrdist.data.synthetic import write_criteo_log
from ctrdist.errors import ConfigError, StoppedError
from ctrdist.progress import Note, Progress, silent

_ROWS, _STOP_AT_STEP = 5000, 7
_TOLERANCE = 1e-4


def check_cluster(overrides: Overrides = (), *, progress: Progress = silent) -> dict[str, Any]:
    """Trains a small synthetic job three times and compares the weights. Overrides set the `cluster` and the cache."""
    with tempfile.TemporaryDirectory(prefix="ctrdist-check-") as scratch:
        folder = Path(scratch)
        data = {"preset": "criteo", "root": scratch, "train": "log.tsv", "min_count": 1, "cache": folder / "cache"}
        base = {
            "data": data | {"split": {"valid": 0, "test": 0.1}},
            "model": {
                "name": "deepfm",
                "embedding_dim": 8,
                "hidden": [32],
                "activation": "tanh",
                "batch_norm": True,
                "dropout": 0.1,
            },
            # SGD, since an adaptive rate would hide a gradient of the wrong scale.
            "train": {
                "epochs": 1,
                "batch_size": 257,
                "optimizer": "sgd",
                "learning_rate": 0.05,
                "precision": "float32",
            },
            "tables": {"dense_below": 2000, "init_std": 0.05, "optimizer": "sgd", "learning_rate": 0.2},
            "cluster": {"workers": max(torch.cuda.device_count(), 2)},
        }
        job = load_config(base, overrides)
        if job.model != load_config(base).model:
            raise ConfigError("the check has its own model; set only cluster keys, and data.cache or checkpoint.path")
        write_criteo_log(folder / "log.tsv", _ROWS, max_ids=500)

        def weights(name: str, changes: dict[str, Any]) -> torch.Tensor:
            run = train(job, {"output": folder / name} | changes, progress=progress)
            files = sorted(path for path in (run.path / "model").glob("*.safetensors") if path.stem != "encoder")
            return torch.cat(
                [each.flatten() for path in files for _, each in sorted(safetensors.torch.load_file(path).items())]
            )

        progress(Note("Training one worker on this machine's CPU, as the reference."))
        alone, together = weights("alone", {"cluster": {"device": "cpu"}}), weights("together", {})
        with suppress(StoppedError):
            weights("resumed", {"checkpoint.stop_at_step": _STOP_AT_STEP})
        gaps = {"parity": together - alone, "resume": weights("resumed", {}) - together}
    checks = {name: float(gap.abs().max()) for name, gap in gaps.items()}
    passed = all(gap <= _TOLERANCE for gap in checks.values())
    return {"workers": job.cluster.workers, "largest_differences": checks, "tolerance": _TOLERANCE, "passed": passed}
