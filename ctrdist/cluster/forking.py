"""Starts a private Ray's Python processes as forks of one that has already imported what they need.

Ray Train starts four helpers besides the workers, mostly one after another, and each would take seconds to import.
"""

import gc
import importlib
import json
import os
import runpy
import shlex
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ctrdist.cluster.environment import restore_home


@dataclass(frozen=True)
class Preload:
    modules: Sequence[str]
    """None may start CUDA as it is imported, since a fork could then not use it."""
    threads: int
    """For the libraries that count their threads as they are imported."""


def start_server(private: Path, preload: Preload) -> str:
    """Returns the command for Ray to run in Python's place."""
    address = str(private / "forks")
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        command = [sys.executable, "-P", "-m", __name__, *preload.modules]
        subprocess.Popen(command, stdin=listener.fileno(), env=os.environ | {"OMP_NUM_THREADS": str(preload.threads)})
    return shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("stand_in.py")), address])


def _import_ahead(modules: Sequence[str]) -> None:
    restore_home()
    gc.disable()
    for module in modules:
        with suppress(Exception):  # the process that needs it will meet the error again, and can report it
            importlib.import_module(module)
    gc.freeze()  # a collection in a fork would copy every page that it walks
    gc.enable()


def _fork_for_each_stand_in() -> socket.socket:
    """Returns only in a fork, with its connection."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as listener, Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
        while True:
            connection, _ = listener.accept()
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return connection
            connection.close()


def _become(connection: socket.socket) -> None:
    def end_with_the_stand_in() -> None:
        connection.recv(1)
        os._exit(1)

    os.setpgid(0, 0)  # Ray kills a worker's whole group
    with connection.makefile() as request:
        sys.argv, environment = json.loads(request.readline())
    os.environ.clear()
    os.environ.update(environment)
    if drawing := sys.modules.get("numpy.random"):  # unlike Python's, it would repeat itself in every fork
        drawing.seed()
    threading.Thread(target=end_with_the_stand_in, daemon=True).start()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _import_ahead(sys.argv[1:])
    _become(_fork_for_each_stand_in())
