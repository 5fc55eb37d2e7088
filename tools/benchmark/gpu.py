"""Checks training on a GPU against the CPU, and times the reference job there beside FuxiCTR. The rows are synthetic.

It starts neither Ray nor TorchRec. The exit status is 1 if a check fails.
"""

import json
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated

import torch
import typer
from harness import HERE, PEERS, install_peers, print_row
from jobs import REFERENCE_MAX_IDS, export_for_peers, time_peer, write_job
from shapes import SHAPES, write_shape
from steps import start, time_ours_briefly

import ctrdist

_STEPS, _TOLERANCE, _TOLERANCE_ROUNDED, _BATCHES = 5, 0.01, 0.1, (4096, 65_536)
_ROWS, _BLOCKS_FOR_THE_PEER = 2**23, 256  # several shuffling windows, so that reading them counts
# An adaptive rate would hide a gradient of the wrong scale, and blow up rounding errors. A large eps stops both.
_STEADY = ["train.optimizer=sgd", "train.learning_rate=0.01", "tables.eps=1", "tables.init_std=0.05"]
_MODES = {"eager": [], "compiled": ["train.compile=true"], "graphs": ["train.compile=true", "train.cuda_graphs=true"]}


@contextmanager
def _no_waiting(device: str) -> Iterator[None]:
    """Within it, torch raises an error if the host waits for the GPU."""
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")


def learnt(job: Path, overrides: list[str], device: str) -> list[torch.Tensor]:
    """How a few steps change the tables, and the tower."""
    learner, inputs = start(job, ["tables.dense_below=5000", *_STEADY, *overrides, f"cluster.device={device}"])

    def weights() -> list[torch.Tensor]:
        parts = [run for _, run in learner.tables.shards(2**20)], list(learner.network.parameters())
        return [torch.cat([each.detach().cpu().flatten() for each in part]) for part in parts]

    before = weights()
    for given in islice(inputs, _STEPS - 1):  # these may compile and record
        learner.step(given, 1.0)
    with _no_waiting(device):
        learner.step(next(inputs), 1.0)
    return [now - then for now, then in zip(weights(), before, strict=True)]


def check(job: Path, device: str, modes: dict[str, list[str]]) -> bool:
    cases = [(model["name"], "eager", "float32") for model in ctrdist.list_models() if model["task"] == "click"]
    cases += [("deepfm", mode, precision) for mode in modes for precision in ("float32", "bfloat16")][1:]
    print_row(["Model", "Mode", "Precision", "Error, as a share of the change on CPU", "Passed"], heads=True)
    passed = True
    for name, mode, precision in cases:
        model = f"model={json.dumps({'name': name})}"
        expected = learnt(job, [model, "tables.decay=0", "train.precision=float32"], "cpu")
        try:
            found = learnt(job, [model, "tables.decay=0", f"train.precision={precision}", *modes[mode]], device)
            error = max(float((a - b).norm() / b.norm()) for a, b in zip(found, expected, strict=True))
            shown = f"{error:.1e}"
        except RuntimeError as failure:
            error, shown = math.inf, str(failure).splitlines()[0]
        sound = error <= (_TOLERANCE if precision == "float32" else _TOLERANCE_ROUNDED)
        print_row([f"`{name}`", mode, precision, shown, "yes" if sound else "NO"])
        passed &= sound
    return passed


def time_reference(job: Path, device: str, modes: dict[str, list[str]], python: Path) -> None:
    export_for_peers(job, _BLOCKS_FOR_THE_PEER)
    theirs = time_peer([python, HERE / "fuxictr_peer.py", job.parent, 0 if device == "cuda" else -1]).rows_per_second
    print()
    print_row(["", "Batch", "Rows/s", "Ratio"], heads=True)
    print_row(["FuxiCTR", f"{_BATCHES[0]:,}", f"{theirs:,.0f}", ""])
    for batch in _BATCHES:
        for mode, settings in modes.items():
            overrides = [f"train.batch_size={batch}", f"cluster.device={device}", "train.compile=false", *settings]
            rate = time_ours_briefly(job, overrides, 5)[0].rows_per_second
            print_row(
                [f"ctrdist, {mode}", f"{batch:,}", f"{rate:,.0f}", f"{rate / theirs:.1f}" * (batch == _BATCHES[0])]
            )


def main(
    device: Annotated[str, typer.Option(help="cpu tries the script itself.")] = "cuda",
    python: Annotated[Path | None, typer.Option(help="One that has FuxiCTR; by default, the peers' is made.")] = None,
) -> None:
    modes = {mode: settings for mode, settings in _MODES.items() if device == "cuda" or mode != "graphs"}
    print(torch.cuda.get_device_name() if device == "cuda" else device, "torch", torch.__version__, end="\n\n")
    with tempfile.TemporaryDirectory(prefix="ctrdist-benchmark-") as scratch:
        shape = replace(SHAPES["small tables"], lists=2, batch=256)
        passed = check(write_shape(Path(scratch, "check"), shape), device, modes)
        job = write_job(Path(scratch, "reference"), _ROWS, 3, REFERENCE_MAX_IDS, 16, _BATCHES[0])
        time_reference(job, device, modes, python or install_peers(PEERS))
    raise typer.Exit(not passed)


if __name__ == "__main__":
    typer.run(main)
