"""Cuts a recipe's training file into days, and compares a warm start on the last with retraining on all.

Both are judged on the recipe's own validation and test files. Times are those of `train`, preparation included.
"""

import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import typer

import ctrdist
from ctrdist.config import load_config
from ctrdist.data.reading.files import find_inputs


def cut_into_days(job: Any, days: int, header: bool, folder: Path) -> list[str]:
    (file,) = find_inputs(job.data.train, job.data.root)
    lines = pa.input_stream(str(file)).read().splitlines(keepends=True)
    names = [str(folder / f"day-{day}{getattr(file, 'suffix', '')}") for day in range(days)]
    for name, part in zip(names, np.array_split(np.arange(header, len(lines)), days), strict=True):
        Path(name).write_bytes(b"".join(lines[:header] + lines[part[0] : part[-1] + 1]))
    return names


def main(
    recipe: Path,
    overrides: Annotated[list[str] | None, typer.Argument(help="key=value, for every run.")] = None,
    days: Annotated[int, typer.Option(min=2)] = 5,
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    header: Annotated[bool, typer.Option(help="Whether the file's first line is one.")] = False,
) -> None:
    job, found = load_config(recipe, overrides or ()), dict[str, list[list[float]]]()
    with tempfile.TemporaryDirectory(prefix="ctrdist-benchmark-") as scratch:
        files = cut_into_days(job, days, header, Path(scratch))
        for seed in range(seeds):
            folder = Path(scratch, str(seed))
            cases = {
                "the earlier days": (files[:-1], []),
                "all days, from scratch": (files, []),
                "the last day, warm": (files[-1:], [f"train.warm_start={folder / 'the earlier days'}"]),
            }
            for name, (train, more) in cases.items():
                settings = {
                    "data.train": train,
                    "data.cache": folder / "cache",
                    "train.seed": seed,
                    "output": folder / name,
                }
                started = time.perf_counter()
                metrics = ctrdist.train(load_config(job, more), settings).metrics
                found.setdefault(name, []).append(
                    [metrics["valid"]["auc"], metrics["test"]["auc"], time.perf_counter() - started]
                )
    print("| Trained on | Validation AUC | Test AUC | Seconds |\n|---|---|---|---|")
    for name, runs in found.items():
        valid, test, seconds = np.mean(runs, 0)
        print(f"| {name} | {valid:.4f} | {test:.4f} | {seconds:.1f} |")


if __name__ == "__main__":
    typer.run(main)
