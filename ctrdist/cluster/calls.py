"""What the rest of ctrdist asks of Ray. Each call is served by a driver in a session of its own.

Ray's settings must be in the environment before it is imported, it takes over Ctrl-C, and it logs freely; a separate
process keeps all of that, and any Ray of the user's, apart.
"""

import json
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ctrdist import errors
from ctrdist.cluster import environment
from ctrdist.cluster.driver import REQUEST_FILE
from ctrdist.cluster.forking import Preload
from ctrdist.cluster.messages import Failure, Finished, decode
from ctrdist.cluster.processes import end_session
from ctrdist.cluster.trials import TrialPlan
from ctrdist.config import ClusterConfig, Config
from ctrdist.progress import Note, Progress, silent
from ctrdist.training.machines import Machine

# Ray puts sockets some 70 characters below its folder, and a socket's path may have 107.
_LONGEST_TEMP_PATH = 20
_SECONDS_TO_ANSWER = 5


def survey(cluster: ClusterConfig) -> list[Machine]:
    """The nodes at `cluster.address`."""
    _require_listener(str(cluster.address), "cluster.address")
    found = _call("survey", {"cluster": cluster.model_dump(mode="json")}, _settings_for(cluster.address), silent)
    return [Machine(**each) for each in found]


def prepare_on_cluster(config: Config, progress: Progress) -> None:
    _require_listener(str(config.cluster.address), "cluster.address")
    _call("prepare", config.model_dump(mode="json"), _settings_for(config.cluster.address), progress)


def train_on_workers(
    config: Config,
    store: Path,
    log: Path,
    progress: Progress,
    stop_asked: Callable[[], bool],
    machines: list[Machine],
    *,
    sharded: bool,
) -> None:
    cluster, modules = config.cluster, ["ctrdist.cluster.fitting", "ctrdist.training.loop"]
    modules += ["ctrdist.embeddings.sharded"] * (sharded and cluster.device == "cpu")  # TorchRec would start CUDA
    progress(Note(f"Starting {cluster.workers} Ray worker{'s' * (cluster.workers > 1)}."))
    request = {"config": config.model_dump(mode="json"), "store": str(store), "machines": list(map(asdict, machines))}
    preload = _preload(cluster.address, modules, cluster.cpus_per_worker)
    _call("train", request, _settings_for(cluster.address), progress, log, stop_asked, preload)


def predict_on_workers(cluster: ClusterConfig, request: dict[str, Any], progress: Progress) -> dict[str, Any]:
    progress(Note(f"Starting {cluster.workers} Ray worker{'s' * (cluster.workers > 1)}."))
    whole = request | {"cluster": cluster.model_dump(mode="json")}
    preload = _preload(cluster.address, ["ctrdist.cluster.predicting"], cluster.cpus_per_worker)
    return dict(_call("predict", whole, _settings_for(cluster.address), progress, preload=preload))


def run_trials(plan: TrialPlan, log: Path, progress: Progress) -> dict[int, str]:
    """Returns why trials failed, by their numbers."""
    modules = ["ctrdist.cluster.tuning", "ctrdist.api.training", plan.work.partition(":")[0]]
    preload = _preload(plan.address, modules, plan.slots.cpus)
    failures = _call("tune", asdict(plan), _settings_for(plan.address), progress, log, preload=preload)
    return {int(number): error for number, error in failures.items()}


def run_node(options: dict[str, Any], token: str, progress: Progress, stop_asked: Callable[[], bool]) -> None:
    if options["join"]:
        _require_listener(options["join"], "--join")
    _call("node", options, lambda private: environment.for_node(private, token), progress, None, stop_asked)


def _settings_for(address: str | None) -> Callable[[Path], dict[str, str]]:
    return (lambda _: environment.for_client()) if address else environment.for_private_ray


def _preload(address: str | None, modules: list[str], threads: int | None) -> Preload | None:
    """A cluster's nodes start their own processes."""
    return None if address else Preload(modules, threads or 1)


def _require_listener(address: str, key: str) -> None:
    """Ray itself would try for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), _SECONDS_TO_ANSWER).close()
    except (OSError, ValueError, OverflowError) as error:
        raise errors.ClusterError(f"{key}: no cluster answers at {address} ({error})") from None


def _call(
    name: str,
    request: dict[str, Any],
    settings: Callable[[Path], dict[str, str]],
    progress: Progress,
    log: Path | None = None,
    stop_asked: Callable[[], bool] = lambda: False,
    preload: Preload | None = None,
) -> Any:
    temp, ended = tempfile.gettempdir(), threading.Event()
    with (
        tempfile.TemporaryDirectory(prefix="cd", dir=temp if len(temp) <= _LONGEST_TEMP_PATH else "/tmp") as private,
        log.open("a") if log else tempfile.TemporaryFile("w+", errors="replace") as log_file,
    ):
        Path(private, REQUEST_FILE).write_text(json.dumps([request, preload and asdict(preload)]))
        driver = subprocess.Popen(
            [sys.executable, "-P", "-m", "ctrdist.cluster.driver", name, private],
            env=settings(Path(private)),
            stdin=subprocess.PIPE,  # a byte asks it to stop; and it closes when we end, however we end
            stdout=subprocess.PIPE,
            stderr=log_file,
            bufsize=0,
            start_new_session=True,
        )

        def pass_on_a_stop() -> None:
            while not (ended.wait(0.1) or stop_asked()):
                pass
            with suppress(OSError, ValueError):
                assert driver.stdin is not None
                driver.stdin.write(b"!")

        threading.Thread(target=pass_on_a_stop, daemon=True).start()
        with driver:
            try:
                ending = _follow(driver, progress)
            finally:
                ended.set()
                end_session(driver.pid)
        if isinstance(ending, Finished):
            return ending.result
        if ending and ending.kind:
            raise getattr(errors, ending.kind)(ending.text)
        cause = ending.text if ending else "Ray ended unexpectedly"
        if log:
            raise errors.RunError(f"{cause} (details are in {log})")
        log_file.seek(0)
        raise errors.ClusterError(f"{cause}: {' '.join(log_file.read().split())[-400:]}")


def _follow(driver: "subprocess.Popen[bytes]", progress: Progress) -> Finished | Failure | None:
    assert driver.stdout is not None
    for message in (decode(line.decode()) for line in driver.stdout):
        if isinstance(message, Finished | Failure):
            return message
        progress(message)
    return None
