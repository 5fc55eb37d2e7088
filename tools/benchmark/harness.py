"""What the benchmarks share: the peers' environment, and running a command under watch."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import psutil
import typer

from ctrdist.cluster.processes import end_session

HERE = Path(__file__).parent
CTRDIST = [sys.executable, "-m", "ctrdist"]
CONFIGS = HERE.parents[1] / "configs"
PEERS = Path(".venv-peers")
Peers = Annotated[Path, typer.Option(help="The peers' environment, made if need be.")]


@dataclass(frozen=True)
class Finished:
    last_line: str
    seconds: float
    peak_gb: tuple[float, float]
    """Of all processes together, and of the largest."""


def install_peers(environment: Path) -> Path:
    python, done = environment / "bin" / "python", environment / "installed"
    if not done.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        for arguments in (
            ["-r", HERE / "peers.txt"],
            ["--no-deps", "torchrec==1.8.0"],
            # The last release whose package holds the models. It asks for Python 3.6, and runs on later ones.
            ["--no-deps", "--ignore-requires-python", "--target", environment / "zoo", "fuxictr==1.2.2"],
        ):
            subprocess.run([python, "-m", "pip", "install", "-q", *arguments], check=True)
        done.touch()
    return python


def print_row(cells: Sequence[str], *, heads: bool = False) -> None:
    """Of a Markdown table."""
    print(f"| {' | '.join(cells)} |" + f"\n{'|---' * len(cells)}|" * heads, flush=True)


def anonymous_gb(process: psutil.Process) -> list[float]:
    """Leaves out mapped files, which count as resident though the system can drop them."""
    sizes = []
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            memory = member.memory_info()
            sizes.append((memory.rss - memory.shared) / 1e9)
    return sizes


def _machine_gb() -> float:
    """All anonymous memory. A sum over processes would count a page once for each fork that shares it."""
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return int(fields["AnonPages:"]) * 1024 / 1e9


def seconds_until(command: list[Any], awaited: Callable[[str], object]) -> float | None:
    """From its start to the first such line of its output or log, if one comes. The command is then ended."""
    started, arguments = time.perf_counter(), list(map(str, command))
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    ) as process:
        try:
            assert process.stdout is not None
            return next((time.perf_counter() - started for line in process.stdout if awaited(line)), None)
        finally:
            process.terminate()
            process.communicate()
            end_session(process.pid)


def run(command: list[Any], environment: dict[str, str] | None = None, status: int = 0) -> Finished:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        started, before, peak = time.perf_counter(), _machine_gb(), (0.0, 0.0)
        process = psutil.Popen(
            list(map(str, command)), stdout=output, stderr=log, env=environment, start_new_session=True
        )
        try:
            while process.poll() is None:
                peak = max(peak[0], _machine_gb() - before), max([peak[1], *anonymous_gb(process)])
                with suppress(psutil.TimeoutExpired):
                    process.wait(0.2)
            seconds = time.perf_counter() - started
        finally:
            end_session(process.pid)
        output.seek(0)
        log.seek(0)
        if process.returncode != status:
            sys.exit(f"{command} failed:\n{log.read()[-3000:]}")
        return Finished((output.read().splitlines() or [""])[-1], seconds, peak)
