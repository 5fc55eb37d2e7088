"""Times the reference job in ctrdist, FuxiCTR and stock TorchRec, one after another, on the same encoded rows.

The job: DeepFM, 39 Criteo-shaped fields of synthetic data, 1.2 million table rows, d 16, 3 x 400, batch 4096, on CPU.
A run's rate is the median over whole epochs after the first, which warms up and compiles. It leaves out validation.
"""

import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from harness import HERE, PEERS, Peers, install_peers
from jobs import HIDDEN, REFERENCE_MAX_IDS, Result, export_for_peers, precisions, time_ours, time_peer, write_job

from ctrdist.layers.dense import product as matrix_product
from ctrdist.training.hardware import has_compiler, tuned_process

DIM, BATCH = 16, 4096
LIMIT = "matrix products alone"


def time_matrix_products(precision: str) -> Result:
    """The tower's nine products and nothing else: no trainer that does them in this precision can be faster."""
    shapes = [((BATCH, m), (n, m), (BATCH, n)) for m, n in pairwise([39 * DIM, *HIDDEN])]
    layers = [[torch.randn(shape).to(getattr(torch, precision)) for shape in layer] for layer in shapes]
    rates = []
    with tuned_process():
        for _ in range(30):
            started = time.perf_counter()
            for inputs, weight, gradient in layers:
                _ = (
                    matrix_product(inputs, weight.T),
                    matrix_product(gradient, weight),
                    matrix_product(gradient.T, inputs),
                )
            rates.append(BATCH / (time.perf_counter() - started))
    return Result(statistics.median(rates))


def print_case(name: str, runs: list[Result]) -> float:
    """Prints the median rate with its range and the peak memory, and returns the median."""
    rates = [result.rows_per_second for result in runs]
    total, largest = np.max([result.peak_gb for result in runs], axis=0)
    memory = f"{total:.1f} GB in all, {largest:.1f} in one process" if total else ""
    print(f"{name:44} {statistics.median(rates):8,.0f} rows/s ({min(rates):,.0f} to {max(rates):,.0f})  {memory}")
    return statistics.median(rates)


def print_ratios(rates: dict[str, float], best: str, mode: str) -> None:
    def ours(workers: int, precision: str) -> str:
        return f"ctrdist, {workers} x {precision}, {mode}"

    pairs = [(ours(1, precision), "FuxiCTR, 1 x float32") for precision in (best, "float32")]
    pairs += [(ours(2, a), f"TorchRec, 2 x {b}") for a, b in ((best, "float32"), (best, best), ("float32", "float32"))]
    pairs += [(ours(1, best), f"{LIMIT}, {best}"), (f"{LIMIT}, {best}", "FuxiCTR, 1 x float32")]
    pairs += [(f"{ours(workers, best)}, 33.8M rows", ours(workers, best)) for workers in (1, 2)]
    print()
    for above, below in dict.fromkeys(pairs):
        if above in rates and below in rates:
            print(f"{rates[above] / rates[below]:5.2f}x  {above} / {below}")
    if best == "float32":
        print("This processor has no bfloat16 products, so every ratio is at the same precision, float32.")


def main(
    rows: Annotated[int, typer.Option(min=BATCH)] = 40 * BATCH,
    epochs: Annotated[int, typer.Option(min=2)] = 3,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
    only: Annotated[str, typer.Option(help="Run the cases whose names match this regular expression.")] = "",
    peers: Peers = PEERS,
) -> None:
    best = precisions()[0]
    mode = "compiled" if has_compiler("cpu") else "eager"
    with tempfile.TemporaryDirectory(prefix="ctrdist-benchmark-") as scratch:
        job = write_job(Path(scratch, "reference"), rows, epochs, REFERENCE_MAX_IDS, DIM, BATCH)
        full = write_job(Path(scratch, "full"), rows, epochs, None, DIM, BATCH)
        export_for_peers(job)

        def peer(script: str, *arguments: Any) -> Result:
            return time_peer([install_peers(peers), HERE / script, job.parent, *arguments])

        cases: dict[str, Callable[[], Result]] = {"FuxiCTR, 1 x float32": partial(peer, "fuxictr_peer.py")}
        for precision in precisions():
            cases[f"{LIMIT}, {precision}"] = partial(time_matrix_products, precision)
            cases[f"TorchRec, 2 x {precision}"] = partial(peer, "torchrec_peer.py", 2, precision)
            for workers, how in product((1, 2), dict.fromkeys([mode, "eager"])):
                name, settings = f"ctrdist, {workers} x {precision}, {how}", (workers, precision, how == "compiled")
                cases[name] = partial(time_ours, job, *settings)
                if (precision, how) == (best, mode):
                    cases[f"{name}, 33.8M rows"] = partial(time_ours, full, *settings)

        print(f"{rows:,} synthetic rows, {epochs} epochs, {torch.get_num_threads()} threads, torch {torch.__version__}")
        results: dict[str, list[Result]] = {name: [] for name in filter(re.compile(only).search, cases)}
        # In rounds, so that a machine whose speed drifts slows every case alike.
        for number, name in product(range(rounds), results):
            results[name].append(cases[name]())
            print(f"round {number + 1}: {name}: {results[name][-1].rows_per_second:,.0f} rows/s", file=sys.stderr)
    print_ratios({name: print_case(name, runs) for name, runs in results.items()}, best, mode)


if __name__ == "__main__":
    typer.run(main)
