"""Progress on standard error: bars on a terminal, and an occasional line in a log file."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from ctrdist.progress import Advance, Event, Note, Progress

_SECONDS_BETWEEN_LINES = 10


def _status(event: Advance) -> str:
    status = f"{event.fraction:4.0%}  {event.rows:,} {event.unit}  {event.rows_per_second:,.0f} {event.unit}/s"
    if not (event.fraction and event.rows):
        return status
    seconds_left = event.rows / event.rows_per_second * (1 - event.fraction) / event.fraction
    return f"{status}  {timedelta(seconds=round(seconds_left))} left"


class _Lines:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Note) or time.monotonic() - self._last > _SECONDS_BETWEEN_LINES:
            print(event.text if isinstance(event, Note) else f"{event.stage} {_status(event)}", file=sys.stderr)
            self._last = time.monotonic()


@contextmanager
def progress_bars() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich import console, progress

    terminal = console.Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(24),
        progress.TextColumn("{task.fields[status]}"),
    )
    tasks: dict[str, progress.TaskID] = {}
    with progress.Progress(*columns, console=terminal, transient=True, refresh_per_second=4) as bars:

        def show(event: Event) -> None:
            if isinstance(event, Note):
                terminal.print(event.text)
            elif event.fraction < 1:
                if event.stage not in tasks:
                    tasks[event.stage] = bars.add_task(event.stage, total=1, status=_status(event))
                bars.update(tasks[event.stage], completed=event.fraction, status=_status(event))
            elif event.stage in tasks:
                bars.remove_task(tasks.pop(event.stage))

        yield show
