"""Times the whole command that prepares a synthetic Criteo-shaped log, in FuxiCTR, in ctrdist, and on 10x the rows.

Both read the same file, bucket its counts, and number the ids seen ten times. ctrdist also splits the rows.
"""

import os
import shutil
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
import yaml
from harness import CTRDIST, HERE, PEERS, Finished, Peers, install_peers, run

from ctrdist.cluster.environment import for_private_ray
from ctrdist.data.synthetic import write_criteo_log


def time_ours(log: Path, memory_limit: str) -> Finished:
    job, cache = log.with_suffix(".yaml"), log.with_suffix(".cache")
    data = {"preset": "criteo", "train": str(log), "cache": str(cache), "memory_limit": memory_limit}
    job.write_text(yaml.safe_dump({"data": data}))
    finished = run([*CTRDIST, "prepare", job])
    shutil.rmtree(cache)
    return finished


def time_fuxictr(log: Path, peers: Path) -> Finished:
    with (
        tempfile.TemporaryDirectory(prefix="cd", dir="/tmp") as home,
        tempfile.TemporaryDirectory(dir=log.parent) as out,
    ):
        environment = for_private_ray(Path(home)) | {"PYTHONPATH": ""}
        return run([install_peers(peers), HERE / "fuxictr_prepare.py", log, out], environment)


def main(
    rows: Annotated[int, typer.Option(min=1000)] = 2_000_000,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
    memory_limit: str = "4GB",
    peers: Peers = PEERS,
) -> None:
    install_peers(peers)
    with tempfile.TemporaryDirectory(prefix="ctrdist-benchmark-") as scratch:
        warm, small, large = (Path(scratch, f"{name}.csv") for name in ("warm", "small", "large"))
        for log, size in ((warm, 1000), (small, rows), (large, 10 * rows)):
            write_criteo_log(log, size, header=True)
        time_ours(warm, memory_limit)  # compiles the kernels, which happens once in an installation's life
        cases: dict[str, Callable[[], Finished]] = {
            f"FuxiCTR, {rows:,} rows": lambda: time_fuxictr(small, peers),
            f"ctrdist, {rows:,} rows": lambda: time_ours(small, memory_limit),
            f"ctrdist, {10 * rows:,} rows": lambda: time_ours(large, memory_limit),
        }
        results: dict[str, list[Finished]] = {name: [] for name in cases}
        for _ in range(rounds):
            for name, case in cases.items():
                os.sync()  # so that no case pays for writing out another's files
                results[name].append(case())
    medians = []
    for name, runs in results.items():
        seconds, peak = [each.seconds for each in runs], max(each.peak_gb[0] for each in runs)
        medians.append(statistics.median(seconds))
        print(f"{name:28} {medians[-1]:6.1f} s ({min(seconds):.1f} to {max(seconds):.1f})  {peak:.2f} GB")
    print(
        f"{medians[0] / medians[1]:5.1f}x  FuxiCTR's speed\n{medians[2] / medians[1]:5.1f}x  the time for 10x the rows"
    )


if __name__ == "__main__":
    typer.run(main)
