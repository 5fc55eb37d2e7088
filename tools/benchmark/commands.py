"""Times each command on the reference model, from a shell and from Python, on a small and a large synthetic log.

`serve` is timed by scoring.py. Python's times leave out starting it and importing.
"""

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
import yaml
from harness import CTRDIST, Finished, print_row, run, seconds_until
from jobs import REFERENCE_MAX_IDS, write_job

import ctrdist

_GROWING = ("train", "predict")
Case = tuple[list[Any], Callable[[], object]]


def write_inputs(folder: Path, rows: int) -> None:
    job, random = write_job(folder, rows, 1, REFERENCE_MAX_IDS, 16, 4096), np.random.default_rng(0)
    config = yaml.safe_load(job.read_text())
    config["data"]["test"], config["data"]["cache"] = "valid.tsv", str(folder / "out" / "cache")
    config["train"]["compile"], config["output"] = False, str(folder / "out" / "run")
    columns = {"user": rows // 100, "item": 4000, "rating": 5}
    pd.DataFrame({name: 1 + random.integers(size, size=rows) for name, size in columns.items()}).to_csv(
        folder / "ratings.csv", index=False
    )
    roles = {"label": "rating", "user": "user", "item": "item", "features": {"user": {}, "item": {}}}
    ratings = {"train": folder / "ratings.csv", "cache": folder / "cache", "scale": [1, 5], **roles}
    train = {"epochs": 1, "ranked_users": 0}
    ctrdist.train({"data": ratings, "model": {"name": "pmf"}, "train": train, "output": folder / "ratings"})
    files = {
        "job": config,
        "sweep": {"base": "job.yaml", "space": {"model.dropout": {"grid": [0, 0.1]}}, "output": f"{folder}/out/sweep"},
        "suite": {
            "datasets": {"log": {"recipe": "job.yaml"}},
            "models": {"deepfm": None, "dcn": None},
            "seeds": 1,
            "output": f"{folder}/out/suite",
        },
    }
    for name, content in files.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(content))


def cases(folder: Path) -> dict[str, Case]:
    """In an order in which each finds what it needs."""
    job, log, out, ratings = (folder / name for name in ("job.yaml", "train.tsv", "out", "ratings"))
    trained, scores, page, table = out / "run", out / "scores.csv", out / "report.html", folder / "ratings.csv"
    return {
        "init": (
            [table, "--label", "rating", "-o", out / "draft.yaml"],
            lambda: ctrdist.init(table, "rating", out / "draft.yaml"),
        ),
        "plan": ([job], lambda: ctrdist.plan(job)),
        "prepare": ([job], lambda: ctrdist.prepare(job)),
        "train": ([job], lambda: ctrdist.train(job)),
        "evaluate": ([trained, log], lambda: ctrdist.load(trained).evaluate(log)),
        "predict": ([trained, log, "-o", scores], lambda: ctrdist.load(trained).predict_to_file(log, scores)),
        "recommend": ([ratings, "-o", scores], lambda: ctrdist.load(ratings).recommend_to_file(scores)),
        "export": ([trained, "-o", out / "export"], lambda: ctrdist.export(trained, out / "export")),
        "explain": ([trained, "-o", out / "why"], lambda: ctrdist.explain(trained, None, out / "why")),
        "report": ([trained, "-o", page], lambda: ctrdist.report([trained], page)),
        "sweep": ([folder / "sweep.yaml"], lambda: ctrdist.sweep(folder / "sweep.yaml")),
        "benchmark": ([folder / "suite.yaml"], lambda: ctrdist.benchmark(folder / "suite.yaml")),
    }


def cleared(folder: Path) -> dict[str, Case]:
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()
    return cases(folder)


def from_shell(folder: Path, only: tuple[str, ...] = ()) -> dict[str, Finished]:
    chosen = {name: case for name, case in cleared(folder).items() if name in only or not only}
    return {name: run([*CTRDIST, name, *arguments]) for name, (arguments, _) in chosen.items()}


def from_python(folder: Path) -> dict[str, float]:
    found = {}
    for name, (_, call) in cleared(folder).items():
        started = time.perf_counter()
        call()
        found[name] = time.perf_counter() - started
    return found


def print_starts(folder: Path, rounds: int) -> None:
    job = folder / "job.yaml"

    def first_step(workers: int, *prefix: str) -> float:
        cleared(folder)
        command = [*prefix, *CTRDIST, "train", job, f"cluster.workers={workers}", "checkpoint.stop_at_step=1"]
        return seconds_until(command, lambda line: "stopped at step 1" in line) or float("nan")

    starts: dict[str, Callable[[], float]] = {
        "`--help`": lambda: run([*CTRDIST, "--help"]).seconds,
        "Refusing a misspelt key": lambda: run([*CTRDIST, "train", job, "train.epoch=1"], status=2).seconds,
        "Refusing a model's misspelt option": lambda: run([*CTRDIST, "train", job, "model.hiden=1"], status=2).seconds,
        "`models`": lambda: run([*CTRDIST, "models"]).seconds,
        "`doctor`": lambda: run([*CTRDIST, "doctor"]).seconds,
        "From raw rows to a checkpoint of the first step, one worker": lambda: first_step(1),
        "The same, with no kernel compiled yet": lambda: first_step(1, "env", f"NUMBA_CACHE_DIR={folder}/out/numba"),
        "The same, two workers": lambda: first_step(2),
        "`demo`": lambda: run([*CTRDIST, "demo"]).seconds,
    }
    print_row(["", "Seconds"], heads=True)
    for name, start in starts.items():
        print_row([name, f"{statistics.median(start() for _ in range(rounds)):.2f}"])


def main(
    small: Annotated[int, typer.Option(min=5000, help="Rows.")] = 10_000,
    large: Annotated[
        int, typer.Option(min=5000, help="Training and prediction also take ten times these.")
    ] = 1_000_000,
    rounds: Annotated[int, typer.Option(min=1, help="Of the starts.")] = 3,
) -> None:
    with tempfile.TemporaryDirectory(prefix="ctrdist-benchmark-") as scratch:
        folders = [Path(scratch, name) for name in ("small", "large", "larger")]
        for folder, rows in zip(folders, (small, large, 10 * large), strict=True):
            write_inputs(folder, rows)
        from_python(folders[0])  # imports, and compiles the kernels, which happens once in an installation's life
        print_starts(folders[0], rounds)
        timed = [(from_shell(folder), from_python(folder)) for folder in folders[:2]]
        larger = from_shell(folders[2], ("prepare", *_GROWING))
    print()
    print_row(["", *(head for rows in (small, large) for head in (f"{rows:,} rows, s", "GB", "In Python"))], heads=True)
    for name in timed[0][0]:
        cells = [(shell[name].seconds, shell[name].peak_gb[0], python[name]) for shell, python in timed]
        print_row([f"`{name}`", *(f"{cell:.1f}" for each in cells for cell in each)])
    for name in _GROWING:
        before, after = timed[1][0][name], larger[name]
        print(f"{name}, {10 * large:,} rows: {after.seconds / before.seconds:.1f}x the time, {after.peak_gb[0]:.1f} GB")


if __name__ == "__main__":
    typer.run(main)
