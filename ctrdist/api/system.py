"""What this installation offers."""

import platform
import subprocess
import sys
from typing import Any

import psutil
import torch

from ctrdist.config.tasks import usual_task
from ctrdist.models import TOWERS
from ctrdist.stack import how_to_install, installed_versions, sharding_advice
from ctrdist.training.hardware import has_compiler, has_fast_bfloat16
from ctrdist.training.machines import local_device


def list_models() -> list[dict[str, Any]]:
    """Each model's name, task, one-line description and options with their defaults."""
    return [
        {
            "name": name,
            "task": usual_task(name),
            "description": (tower.__doc__ or "").partition("\n")[0],
            "options": tower.Config().model_dump(mode="json"),
        }
        for name, tower in TOWERS.items()
    ]


def doctor() -> dict[str, Any]:
    """The versions and hardware here, what `auto` would choose, and what keeps several workers from training."""
    device = local_device(None)
    return {
        "versions": {"python": platform.python_version()} | installed_versions("ctrdist"),
        "threads": torch.get_num_threads(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
        "gpus": [torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count())],
        "device": device,
        "precision": "bfloat16" if has_fast_bfloat16(device) else "float32",
        "compiler": has_compiler(device),
        "sharding_problem": sharding_advice(on_gpu=device == "cuda") or _import_problem(),
    }


def _import_problem() -> str | None:
    """Versions can agree and a library still not load. A fresh process finds out, since that can crash it."""
    trial = [sys.executable, "-c", "import ctrdist.embeddings.sharded, ctrdist.cluster.worker"]
    result = subprocess.run(trial, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return None
    cause = (result.stderr.strip().splitlines() or [f"exit status {result.returncode}"])[-1]
    return f"TorchRec or Ray does not import ({cause}). {how_to_install()}"
