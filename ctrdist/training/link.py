"""What ties a worker to the command that started it, and how that command is asked to stop."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctrdist.artifacts.storage import Home, here
from ctrdist.errors import StoppedError
from ctrdist.training.machines import Machine


@dataclass(frozen=True)
class Link:
    store: Path
    """The prepared data on the command's machine."""
    stop_asked: Callable[[], bool] = lambda: False
    home: Home = here
    machines: Sequence[Machine] = ()


@contextmanager
def deferred_signals() -> Iterator[Callable[[], bool]]:
    """Holds back Ctrl-C or SIGTERM until the block ends, and yields a test for one. A second acts at once."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    usual = {
        number: handler for number in numbers if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
    }
    held: list[signal.Signals] = []

    def release() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def hold(number: int, _: Any) -> None:
        held.append(signal.Signals(number))
        release()

    for number in usual:
        signal.signal(number, hold)
    try:
        yield lambda: bool(held)
    except StoppedError:
        release()
        for number in held:
            signal.raise_signal(number)
        raise
    finally:
        release()
    for number in held:
        signal.raise_signal(number)
