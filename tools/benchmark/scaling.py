"""Times the reference job, on synthetic rows, on 1, 2, 4, 8... workers that each take as many rows in a step."""

import statistics
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from jobs import write_job

import ctrdist


def main(
    overrides: Annotated[list[str] | None, typer.Argument(help="Such as cluster.address=auto.")] = None,
    most: Annotated[int, typer.Option(min=1, help="The largest number of workers.")] = 2,
    rows_each: Annotated[int, typer.Option(min=2, help="A worker's rows in a step.")] = 4096,
    steps: Annotated[int, typer.Option(min=2, help="In an epoch of the most workers.")] = 20,
) -> None:
    print("| Workers | Rows/s | Speed-up | Data wait | Busiest and idlest worker |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="ctrdist-benchmark-") as scratch:
        job, rates = write_job(Path(scratch, "job"), steps * rows_each * most, 3, 150_000, 16, rows_each), []
        for workers in (2**power for power in range(most.bit_length())):
            settings = [f"cluster.workers={workers}", f"train.batch_size={rows_each * workers}", "cluster.device=auto"]
            points = ctrdist.train(job, [*settings, *(overrides or ()), f"output={scratch}/{workers}"]).curves[1:]
            rates.append(statistics.median(point["rows_per_second"] for point in points))
            last = points[-1]
            busy = f"{last['slowest_busy']:.0%}, {last['fastest_busy']:.0%}" if workers > 1 else ""
            print(
                f"| {workers} | {rates[-1]:,.0f} | {rates[-1] / rates[0]:.2f} | {last['data_wait']:.0%} | {busy} |",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
