"""Ending the processes that we started."""

import os
import time
from contextlib import suppress

import psutil

_PATIENCE_SECONDS = 10


def end_session(session: int) -> None:
    """Kills every other process of a session, and waits. Ray's workers leave its process group, but not its session."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        alive = False
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                ours = process.pid != os.getpid() and os.getsid(process.pid) == session
                if ours and process.status() != psutil.STATUS_ZOMBIE:
                    process.kill()
                    alive = True
        if not alive:
            return
        time.sleep(0.02)
