"""The actor, on the command's machine, through which workers report and reach its disk."""

import time
from collections.abc import Callable
from typing import Any

import ray

from ctrdist.cluster.messages import Message
from ctrdist.cluster.watch import Beat
from ctrdist.errors import CtrdistError


def through(desk: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function on the desk's machine."""
    result, error = ray.get(desk.call.remote(function, *arguments))
    if error:
        raise error
    return result


class Desk:
    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._beats: dict[int, tuple[Beat, float]] = {}
        self._stop = False

    def tell(self, message: Message) -> None:
        self._messages.append(message)

    def beat(self, beat: Beat) -> bool:
        """Returns whether to save and stop."""
        self._beats[beat.rank] = beat, time.monotonic()
        return self._stop

    def call(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, Exception | None]:
        try:
            return function(*arguments), None
        except (OSError, CtrdistError) as error:
            return None, error

    def collect(self, stop: bool) -> tuple[list[Message], list[tuple[Beat, float]]]:
        """New messages, and the last beat of each worker of the latest attempt, with its age in seconds."""
        self._stop, count, now = stop, len(self._messages), time.monotonic()
        messages = [self._messages.pop(0) for _ in range(count)]
        beats = sorted(self._beats.copy().values(), key=lambda entry: entry[1])
        return messages, [(beat, now - heard) for beat, heard in beats if beat.attempt == beats[-1][0].attempt]
