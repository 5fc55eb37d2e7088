"""One node of a cluster, for as long as the command that asked for it lasts."""

import subprocess
import sys

import psutil

from ctrdist.cluster.driver import Call
from ctrdist.cluster.processes import in_session
from ctrdist.errors import ClusterError
from ctrdist.progress import Note

# Only shards on their way to or from a disk pass through it. Left alone, it would reserve a third of the memory.
_OBJECT_STORE_BYTES = 2**30


def serve(call: Call) -> None:
    ip, port, join = (call.request[key] for key in ("ip", "port", "join"))
    options = [f"--address={join}"] if join else ["--head", f"--port={port}", "--include-dashboard=false"]
    options += [f"--num-{kind}={call.request[kind]}" for kind in ("cpus", "gpus") if call.request[kind] is not None]
    options += [f"--node-ip-address={ip}", f"--temp-dir={call.private}", "--disable-usage-stats"]
    options += [f"--object-store-memory={min(_OBJECT_STORE_BYTES, psutil.virtual_memory().total // 10)}"]
    if subprocess.run(
        [sys.executable, "-m", "ray.scripts.scripts", "start", *options], stdin=subprocess.DEVNULL
    ).returncode:
        raise RuntimeError("Ray did not start")
    raylets = [process for process in in_session() if process.name() == "raylet"]
    call.tell(Note(f"ready {join or f'{ip}:{port}'}"))
    while not call.stop.wait(1):
        if not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in raylets):
            raise ClusterError(f"Ray has ended on {ip}, as it does when the head node is gone")
