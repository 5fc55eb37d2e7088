"""Measures the largest process while workers start, train, save, load and test, beside what `ctrdist plan` expects.

The rows are synthetic, and the tables have the sizes of Criteo Kaggle's: 4.3 GB with the default width.
"""

import sys
import tempfile
from pathlib import Path

import typer
from harness import run
from jobs import write_job

import ctrdist

BATCH, STEPS, STOPPED = 4096, 10, 75


def main(workers: int = 4, embedding_dim: int = 31) -> None:
    with tempfile.TemporaryDirectory(prefix="ctrdist-benchmark-") as scratch:
        job = write_job(Path(scratch, "job"), STEPS * BATCH, 1, None, embedding_dim, BATCH)
        settings = [f"cluster.workers={workers}", "tables.dense_below=0", f"output={scratch}/run"]
        planned = ctrdist.plan(job, settings)["memory"]["host"]
        print(f"A worker's share of the tables is {planned['large_tables'] / 1e9:.2f} GB.")
        print(f"The plan expects {planned['total'] / 1e9:.2f} GB for each worker.")
        command = [sys.executable, "-m", "ctrdist", "train", job, *settings]
        saving = run([*command, f"checkpoint.stop_at_step={STEPS // 2}"], status=STOPPED)
        print(f"From the start to a checkpoint, the largest process took {saving.peak_gb[1]:.2f} GB.", flush=True)
        print(f"From loading it to the end, {run(command).peak_gb[1]:.2f} GB.")


if __name__ == "__main__":
    typer.run(main)
