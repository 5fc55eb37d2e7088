"""Training on a private, loopback-only Ray that lasts as long as one call.

Ray runs under a driver in a session of its own. Its settings must be in the environment before it is imported, it
takes over Ctrl-C, and it logs freely; a separate process keeps all of that, and any Ray of the user's, apart.
"""

import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from ctrdist import errors
from ctrdist.cluster.messages import Failure, Finished, decode
from ctrdist.cluster.processes import end_session
from ctrdist.config import Config
from ctrdist.progress import Note, Progress

USER_HOME = "CTRDIST_USER_HOME"
JOB_FILE = "job.json"

# Ray puts sockets some 70 characters below its folder, and a socket's path may have 107.
_LONGEST_TEMP_PATH = 20


def ray_environment(private: Path) -> dict[str, str]:
    """Settings under which Ray contacts nothing, listens on loopback alone and serves only us."""
    # Unless it finds this file in its home, Ray asks cloud metadata addresses where it runs, usage stats on or off.
    (private / "ray_bootstrap_config.yaml").write_text("{}")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return inherited | {
        "HOME": str(private),
        USER_HOME: str(Path.home()),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process less to start; nothing drains a private Ray
        "RAY_TRAIN_METRICS_ENABLED": "0",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }


def train_on_workers(config: Config, store_folder: Path, cores: int, log: Path, progress: Progress) -> None:
    threads = max(cores // config.cluster.workers, 1)
    progress(Note(f"Starting {config.cluster.workers} Ray workers."))
    temp = tempfile.gettempdir()
    with (
        tempfile.TemporaryDirectory(prefix="cd", dir=temp if len(temp) <= _LONGEST_TEMP_PATH else "/tmp") as private,
        log.open("w") as log_file,
    ):
        Path(private, JOB_FILE).write_text(config.model_dump_json())
        driver = subprocess.Popen(
            [sys.executable, "-P", "-m", "ctrdist.cluster.driver", private, str(store_folder), str(threads)],
            env=ray_environment(Path(private)),
            stdin=subprocess.PIPE,  # never written to: it closes when we end, however we end
            stdout=subprocess.PIPE,
            stderr=log_file,
            text=True,
            start_new_session=True,
        )
        with driver:
            try:
                _follow(driver, log, progress)
            finally:
                end_session(driver.pid)


def _follow(driver: "subprocess.Popen[str]", log: Path, progress: Progress) -> None:
    assert driver.stdout is not None
    for message in map(decode, driver.stdout):
        if isinstance(message, Finished):
            return
        if isinstance(message, Failure):
            if message.kind:
                raise getattr(errors, message.kind)(message.text)
            raise errors.RunError(f"a worker failed: {message.text} (details are in {log})")
        progress(message)
    raise errors.RunError(f"Ray ended unexpectedly (details are in {log})")
