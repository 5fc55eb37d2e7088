"""Times the five papers' models beside plain versions of themselves.

The click models take synthetic rows of Criteo's shape. ACCDN and RPDFM take their recipes, and need their data sets.
"""

import multiprocessing
import statistics
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from harness import CONFIGS, print_row
from jobs import precisions
from plain import time_plain
from shapes import BASE, write_shape
from steps import time_ours_briefly
from stopwatch import Timing, in_own_process


def time_each(job: Path, overrides: list[str], seconds: float) -> list[Timing]:
    found = [in_own_process(time_plain, job, overrides, seconds, start="forkserver")]
    for precision in precisions():
        given = [*overrides, f"train.precision={precision}"]
        timed = in_own_process(time_ours_briefly, job, given, seconds, start="forkserver")
        found.append(timed[0] if timed else None)
    if None in found:
        raise SystemExit(f"{job} with {overrides} does not fit this machine's memory")
    return [each for each in found if each]


def main(
    movielens: Annotated[Path | None, typer.Option(help="MovieLens-1M's folder, for accdn.")] = None,
    amazon: Annotated[Path | None, typer.Option(help="The folder of one of Amazon's sets, for rpdfm.")] = None,
    seconds: Annotated[float, typer.Option(help="How long to time each case in a round.")] = 2,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    multiprocessing.set_forkserver_preload(["__main__", "torch._dynamo"])
    ours = [head for precision in precisions() for head in (f"ctrdist, {precision}", "GB", "Ratio")]
    print_row(["Model", "Plain, rows/s", "GB", *ours], heads=True)
    with tempfile.TemporaryDirectory(prefix="ctrdist-benchmark-") as scratch:
        synthetic = write_shape(Path(scratch, "job"), BASE)
        cases = {name: (synthetic, [f"model.name={name}"]) for name in ("frcnn_f", "faenn", "dcfm")}
        for name, data, root in (("accdn", "movielens_1m", movielens), ("rpdfm", "amazon", amazon)):
            if root:
                cases[name] = CONFIGS / data / f"{name}.yaml", [f"data.root={root}", f"data.cache={scratch}/cache"]
        if amazon:  # its recipe's batch is small, so it also takes the click models'
            cases["rpdfm, batch 1,000"] = cases["rpdfm"][0], [*cases["rpdfm"][1], f"train.batch_size={BASE.batch}"]
        for name, (job, overrides) in cases.items():
            overrides += ["cluster.device=cpu", "train.compile=false", f"output={scratch}/run"]
            runs = zip(*(time_each(job, overrides, seconds) for _ in range(rounds)), strict=True)
            plain, *timed = (Timing(*map(statistics.median, zip(*each, strict=True))) for each in runs)
            cells = [[*each.cells(), f"{each.rows_per_second / plain.rows_per_second:.1f}"] for each in timed]
            print_row([name, *plain.cells(), *(cell for each in cells for cell in each)])


if __name__ == "__main__":
    typer.run(main)
