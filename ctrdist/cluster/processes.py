"""The processes that we start: setting them up, and ending them."""

import atexit
import gc
import os
import time
from contextlib import suppress

import psutil

_PATIENCE_SECONDS = 10


def in_session(session: int | None = None) -> list[psutil.Process]:
    """The other living processes of a session, by default ours. Ray's workers leave its process group, but not that."""
    found, session = [], session or os.getsid(0)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and os.getsid(process.pid) == session:
                found += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return found


def end_session(session: int) -> None:
    """Kills them, and waits."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (alive := in_session(session)) and time.monotonic() < deadline:
        for process in alive:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def spare_full_collections() -> None:
    """For a process of ctrdist's own. Each walks all of torch, which would add seconds to importing and to leaving."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 200)
    atexit.register(gc.freeze)
