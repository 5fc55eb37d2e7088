"""The `ctrdist` command."""

import os
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated, Any

import typer

import ctrdist
from ctrdist.cli import printing
from ctrdist.cli.bars import progress_bars
from ctrdist.cluster.processes import spare_full_collections
from ctrdist.errors import StoppedError

_STOPPED_EARLY = 75  # EX_TEMPFAIL: run it again

app = typer.Typer(
    help="Train click-through-rate and recommendation models, from a laptop to a cluster, with one config.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML config.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.epochs=3.")]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="The output folder of a training run.")]
ModelPath = Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run, or of an export.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="How the file is written, as in data.encoding=latin-1. May repeat."
    ),
]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ctrdist {version('ctrdist')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Keep the data, config and run here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train on a generated click log with two workers, offline."""
    with progress_bars() as progress:
        metrics = ctrdist.demo(output, progress=progress)
    printing.show(metrics, as_json, printing.run_metrics)


@app.command()
def init(
    file: Annotated[str, typer.Argument(help="Labelled rows: a file, glob, folder or URL.")],
    label: Annotated[
        list[str],
        typer.Option(metavar="COL", help="The column to predict; may repeat. Without a header: label, or column_N."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the config.")] = Path("job.yaml"),
    settings: Settings = None,
    rows: Annotated[int, typer.Option(min=1, help="Look at no more than this many rows.")] = 500_000,
    force: Annotated[bool, typer.Option("--force", help="Replace the config if there is one.")] = False,
    as_json: AsJson = False,
) -> None:
    """Profile a file's columns, and draft a config that trains on it."""
    with progress_bars() as progress:
        draft = ctrdist.init(file, label, output, settings or (), rows=rows, force=force, progress=progress)
    printing.show(draft, as_json, printing.drafted)


@app.command()
def prepare(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Encode raw files into the cache. `train` does this when needed."""
    with progress_bars() as progress:
        summary = ctrdist.prepare(config, overrides or (), progress=progress)
    printing.show(summary, as_json, printing.prepared)


@app.command()
def train(config: ConfigFile, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Prepare, train, and test the best weights."""
    from ctrdist.config import load_config

    job = load_config(config, overrides or ())  # a mistake shows before torch is loaded
    with progress_bars() as progress:
        run = ctrdist.train(job, progress=progress)
    printing.show(run.metrics, as_json, lambda metrics: f"{printing.run_metrics(metrics)}\nThe run is in {run.path}")


@app.command()
def evaluate(
    run: ModelPath,
    file: Annotated[str | None, typer.Argument(help="Labelled rows. By default, the run's test split.")] = None,
    by: Annotated[str | None, typer.Option(metavar="COL", help="Also give metrics for each value of a column.")] = None,
    ranked_users: Annotated[int | None, typer.Option(min=0, help="Rank all items for this many users.")] = None,
    settings: Settings = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Measure a run's best model on labelled rows."""
    with progress_bars() as progress:
        loaded = ctrdist.load(run, device=device)
        metrics = loaded.evaluate(file, settings or (), by=by, ranked_users=ranked_users, progress=progress)
    printing.show(metrics, as_json, printing.evaluation)


@app.command()
def predict(
    run: ModelPath,
    file: Annotated[str, typer.Argument(help="Raw rows, with or without labels: a file, glob, folder or URL.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .csv or .parquet file for the scores.")],
    keep: Annotated[list[str] | None, typer.Option(metavar="COL", help="Copy this column too. May repeat.")] = None,
    workers: Annotated[int, typer.Option(min=1, help="Run the model on this many Ray workers.")] = 1,
    address: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Of a cluster for them.")] = None,
    settings: Settings = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Write a score for each row, in input order."""
    with progress_bars() as progress:
        loaded = ctrdist.load(run, device=device)
        options = {"keep": keep or (), "workers": workers, "address": address, "progress": progress}
        summary = loaded.predict_to_file(file, output, settings or (), **options)
    printing.show(summary, as_json, printing.prediction)


@app.command()
def recommend(
    run: ModelPath,
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="May repeat. With -o, all by default.")] = None,
    n: Annotated[int, typer.Option("-n", min=1, help="Items for each user.")] = 10,
    events: Annotated[str | None, typer.Option(metavar="FILE", help="Actions since training, as rows.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .csv or .parquet file for the lists.")
    ] = None,
    settings: Settings = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """List the best items that a user has not seen."""
    if not (user or output):
        raise ctrdist.CtrdistError("name a user with --user ID, or a file for all users' lists with -o FILE")
    result: Any
    with progress_bars() as progress:
        loaded = ctrdist.load(run, device=device)
        options: dict[str, Any] = {"events": events, "overrides": settings or (), "progress": progress}
        if output:
            result = loaded.recommend_to_file(output, n, users=user or None, **options)
        else:
            result = loaded.recommend(user, n, **options)
    printing.show(result, as_json, printing.recommended_to_file if output else printing.recommendations)


@app.command()
def export(
    run: RunPath,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A new folder for the export.")],
    bits: Annotated[int, typer.Option(help="32, or 8 for smaller tables.")] = 32,
    onnx: Annotated[bool, typer.Option("--onnx", help="Also write the tower for ONNX Runtime.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the export if there is one.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a run's model as a folder that scores raw rows anywhere."""
    with progress_bars() as progress:
        summary = ctrdist.export(run, output, bits=bits, onnx=onnx, force=force, progress=progress)
    printing.show(summary, as_json, printing.exported)


@app.command()
def serve(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of an export, or of a run.")],
    host: Annotated[str, typer.Option(help="Any address but loopback needs a token, in CTRDIST_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    max_rows: Annotated[int, typer.Option(min=1, help="In one request.")] = 10_000,
    max_body: Annotated[str, typer.Option(metavar="SIZE", help="Of one request.")] = "16MB",
    device: Device = "auto",
) -> None:
    """Answer /predict, /recommend and /health over HTTP, until stopped."""
    limits: dict[str, Any] = {"max_rows": max_rows, "max_body": max_body}
    token = os.environ.get("CTRDIST_TOKEN") or None
    ctrdist.serve(run, host=host, port=port, token=token, device=device, progress=printing.note, **limits)


@app.command()
def explain(
    run: ModelPath,
    file: Annotated[str | None, typer.Argument(help="Labelled rows. By default, the run's validation split.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="For the pictures and numbers.")] = Path(
        "explanation"
    ),
    rows: Annotated[int | None, typer.Option(min=2, help="Sample this many; 20,000, or 1,000 with reviews.")] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Shuffles of each field.")] = 3,
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="Whose interests to draw. May repeat.")] = None,
    settings: Settings = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Show which fields matter, where attention goes, and users' interests."""
    with progress_bars() as progress:
        options: dict[str, Any] = {"sample": rows, "repeats": repeats, "users": user, "progress": progress}
        found = ctrdist.explain(ctrdist.load(run, device=device), file, output, settings or (), **options)
    printing.show(found, as_json, printing.explained)


@app.command()
def sweep(
    sweep: Annotated[Path, typer.Argument(metavar="SWEEP", help="A YAML file with a base config and a space.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Search for the settings that validate best. The same command again resumes."""
    with progress_bars() as progress:
        found = ctrdist.sweep(sweep, overrides or (), progress=progress)
    printing.show(found, as_json, printing.swept)


@app.command()
def benchmark(
    suite: Annotated[Path, typer.Argument(metavar="SUITE", help="A YAML file of models and data sets.")],
    overrides: Overrides = None,
    dataset: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this one. May repeat.")] = None,
    model: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this one. May repeat.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare models over data sets, and seeds or folds. The same command again resumes."""
    with progress_bars() as progress:
        results = ctrdist.benchmark(suite, overrides or (), datasets=dataset, models=model, progress=progress)
    printing.show(results, as_json, printing.benchmarked)
    raise typer.Exit(int(bool(results["failures"])))


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Folders of runs, sweeps or benchmarks.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the page.")] = Path("report.html"),
    by: Annotated[list[str] | None, typer.Option(metavar="COL", help="Slice by this column. May repeat.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write one HTML page of curves, metrics and comparisons."""
    with progress_bars() as progress:
        written = ctrdist.report(runs, output, by=by, progress=progress)
    printing.show(written, as_json, lambda found: f"Wrote {found['output']}")


@app.command()
def models(as_json: AsJson = False) -> None:
    """List the models and their options."""
    printing.show(ctrdist.list_models(), as_json, printing.models)


@app.command()
def plan(
    config: ConfigFile,
    overrides: Overrides = None,
    gpu_memory: Annotated[str | None, typer.Option(metavar="SIZE", help="Of each GPU, as in 80GB.")] = None,
    host_memory: Annotated[str | None, typer.Option(metavar="SIZE", help="Of each node.")] = None,
    workers_per_node: Annotated[int | None, typer.Option(min=1)] = None,
    as_json: AsJson = False,
) -> None:
    """Show placement, memory and traffic, for a cluster that need not exist."""
    node: dict[str, Any] = {"gpu_memory": gpu_memory, "host_memory": host_memory, "workers_per_node": workers_per_node}
    with progress_bars() as progress:
        found = ctrdist.plan(config, overrides or (), **node, progress=progress)
    printing.show(found, as_json, printing.planned)


@app.command()
def node(
    ip: Annotated[str, typer.Option(help="This machine's address on the cluster's network.")],
    join: Annotated[str | None, typer.Option(metavar="IP:PORT", help="The head. Without it, this is the head.")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The head's own; 6379 by default.")] = None,
    cpus: Annotated[int | None, typer.Option(min=0, help="How many to offer; all by default.")] = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="How many to offer; all by default.")] = None,
    stdin: Annotated[bool, typer.Option("--stdin", help="Read the token from input, and end when it closes.")] = False,
) -> None:
    """Be a node of a cluster, until stopped. It prints `ready` once it is."""
    from ctrdist.api.nodes import run_node

    if join and port:
        raise ctrdist.CtrdistError("--port is for the head; a node that joins gives the head's in --join")
    token, closed = sys.stdin.readline().strip() if stdin else os.environ.get("RAY_AUTH_TOKEN", ""), threading.Event()

    def wait_for_the_end() -> None:
        while os.read(sys.stdin.fileno(), 4096):
            pass
        closed.set()

    if stdin:
        threading.Thread(target=wait_for_the_end, daemon=True).start()
    options: dict[str, Any] = {"join": join, "port": port or 6379, "cpus": cpus, "gpus": gpus}
    run_node(ip, token, **options, progress=printing.note, stop_asked=closed.is_set)


@app.command()
def doctor(
    overrides: Overrides = None,
    cluster: Annotated[
        bool, typer.Option("--cluster", help="Check that workers learn as one does, and resume.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check the installation, and show what this machine will use."""
    if not cluster:
        if overrides:
            raise ctrdist.CtrdistError("settings such as cluster.workers=8 need --cluster")
        printing.show(ctrdist.doctor(), as_json, printing.checkup)
        return
    with progress_bars() as progress:
        report = ctrdist.check_cluster(overrides or (), progress=progress)
    printing.show(report, as_json, printing.cluster_checkup)
    raise typer.Exit(int(not report["passed"]))


def main() -> None:
    spare_full_collections()
    # Schedulers stop jobs with SIGTERM. Leaving by an exception ends the workers and clears scratch files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="ctrdist")
    except StoppedError:
        sys.exit(_STOPPED_EARLY)
    except (ctrdist.CtrdistError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
