"""Times the reference model on raw synthetic rows: a file beside FuxiCTR, HTTP, and a large export's start."""

import csv
import http.client
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import typer
from harness import CTRDIST, HERE, PEERS, Peers, install_peers, run
from jobs import REFERENCE_MAX_IDS

import ctrdist
from ctrdist.cluster.environment import for_private_ray
from ctrdist.config.presets import CRITEO_COUNTS, CRITEO_IDS
from ctrdist.data.synthetic import write_criteo_log

TRAINING_ROWS, REQUESTS = 400_000, 1000


def exported(rows: Any, folder: Path) -> Path:
    data = {
        "preset": "criteo",
        "train": rows,
        "min_count": 1,
        "split": {"valid": 0, "test": 0},
        "cache": folder / "cache",
    }
    train = {"epochs": 1, "batch_size": 4096, "compile": False}
    trained = ctrdist.train({"data": data, "train": train, "cluster": {"device": "cpu"}, "output": folder / "run"})
    print(f"A model with {sum(trained.predictor.encoder.schema.tables.values()):,} table rows")
    return Path(ctrdist.export(trained, folder / "export")["output"])


@contextmanager
def served(export: Path) -> Iterator[Callable[[bytes], float]]:
    """Yields a function that posts a body, and returns the seconds until its answer."""
    with subprocess.Popen(
        [*CTRDIST, "serve", export, "--port", "0", "--device", "cpu"], stdout=subprocess.PIPE
    ) as server:
        try:
            assert server.stdout is not None
            port = re.findall(rb"127\.0\.0\.1:(\d+)", server.stdout.readline())[0]
            connection = http.client.HTTPConnection("127.0.0.1", int(port))

            def post(body: bytes) -> float:
                started = time.perf_counter()
                connection.request("POST", "/predict", body)
                assert json.load(connection.getresponse())["scores"]
                return time.perf_counter() - started

            yield post
        finally:
            server.terminate()


def bodies(log: Path, size: int) -> Iterator[bytes]:
    """Counts are sent as numbers and missing values as null, and no row twice."""
    with log.open() as file:
        rows = (
            {k: None if not v else int(v) if k in CRITEO_COUNTS else v for k, v in row.items() if k != "label"}
            for row in csv.DictReader(file, delimiter="\t")
        )
        while batch := list(islice(rows, size)):
            yield json.dumps({"rows": batch}).encode()


def time_file(export: Path, train: Path, log: Path, peers: Path, rounds: int) -> None:
    model, scores, found = ctrdist.load(export, device="cpu"), log.with_name("scores.csv"), []
    model.predict(json.loads(next(bodies(log, 1)))["rows"])
    for _ in range(rounds):
        with tempfile.TemporaryDirectory(prefix="cd", dir="/tmp") as home:
            environment = for_private_ray(Path(home)) | {"PYTHONPATH": ""}
            run([install_peers(peers), HERE / "fuxictr_predict.py", train, log, home], environment)
            theirs = json.loads(Path(home, "seconds.json").read_text())
        started = time.perf_counter()
        rows = model.predict_to_file(log, scores)["rows"]
        ours, command = time.perf_counter() - started, run([*CTRDIST, "predict", export, log, "-o", scores])
        found.append([*map(theirs.get, ("stock", "direct", "prediction")), ours, command.seconds, command.peak_gb[0]])
    stock, direct, prediction, ours, whole, peak = np.median(found, 0)
    print(f"{rows:,} rows. ctrdist: {ours:.1f} s; the whole command {whole:.1f} s, in {peak:.1f} GB")
    for name, encoding in (("as it is", stock), ("without Ray and Parquet", direct)):
        print(f"FuxiCTR {name}: {encoding:.1f} s + {prediction:.1f} s, or {(encoding + prediction) / ours:.1f}x")


def time_requests(export: Path, log: Path) -> None:
    with served(export) as post:
        for size in (1, 20, 200, 2000):
            waits = [1000 * post(body) for body in list(islice(bodies(log, size), min(REQUESTS, 200_000 // size)))]
            print(
                f"{size:5,} rows over HTTP: median {np.median(waits):.2f} ms, 99% within {np.quantile(waits, 0.99):.2f}"
            )


def time_start(export: Path, log: Path, rounds: int) -> None:
    body, waits = next(bodies(log, 1)), []
    for _ in range(rounds):
        started = time.perf_counter()
        with served(export) as post:
            post(body)
            waits.append(time.perf_counter() - started)
    print(
        f"From the command to the first answer: {statistics.median(waits):.2f} s ({min(waits):.2f} to {max(waits):.2f})"
    )


def distinct_ids(count: int) -> pa.Table:
    rows = -(-count // len(CRITEO_IDS))
    counts = dict.fromkeys(CRITEO_COUNTS, np.arange(rows) % 100)
    return pa.table({"label": np.arange(rows) % 2} | counts | dict.fromkeys(CRITEO_IDS, np.arange(rows)))


def main(
    rows: Annotated[int, typer.Option(min=2000)] = 1_000_000,
    ids: Annotated[int, typer.Option(min=0, help="Of the large export; 0 leaves it out.")] = 30_000_000,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
    peers: Peers = PEERS,
) -> None:
    with tempfile.TemporaryDirectory(prefix="ctrdist-benchmark-") as scratch:
        train, log = Path(scratch, "train.csv"), Path(scratch, "new.csv")
        for seed, (path, count) in enumerate([(train, TRAINING_ROWS), (log, rows)]):
            write_criteo_log(path, count, seed=seed, max_ids=REFERENCE_MAX_IDS, header=True)
        export = exported(train, Path(scratch, "reference"))
        time_requests(export, log)
        time_start(export, log, rounds)
        time_file(export, train, log, peers, rounds)
        if ids:
            time_start(export := exported(distinct_ids(ids), Path(scratch, "large")), log, rounds)
            time_requests(export, log)


if __name__ == "__main__":
    typer.run(main)
