"""Noticing that workers have come to a halt, and which of them is the cause."""

from dataclasses import dataclass

BEAT_SECONDS = 0.5
SILENT_SECONDS = 10 * BEAT_SECONDS


@dataclass(frozen=True)
class Beat:
    attempt: str
    rank: int
    size: int
    host: str
    work_done: int
    """Rises with each exchange that the worker enters, so the one that holds the others up has the lowest."""


class Watch:
    def __init__(self, timeout: float, now: float) -> None:
        self._timeout, self._since, self._state = timeout, now, set[tuple[str, int, int]]()

    def verdict(self, beats: list[tuple[Beat, float]], now: float) -> str | None:
        """Why the run has made no progress for too long, if it has not."""
        if (state := {(beat.attempt, beat.rank, beat.work_done) for beat, _ in beats}) != self._state:
            self._since, self._state = now, state
        if now - self._since < self._timeout:
            return None
        limit = f"for {self._timeout:g} s, which is cluster.timeout"
        silent = [beat for beat, age in beats if age > SILENT_SECONDS]
        if len(silent) == len(beats) and (len(beats) != 1 or beats[0][0].size > 1):
            return f"no workers have been running {limit}"
        if missing := set(range(beats[0][0].size)) - {beat.rank for beat, _ in beats}:
            return f"worker {min(missing)} has not started {limit}"
        stuck = min(silent or [beat for beat, _ in beats], key=lambda beat: (beat.work_done, beat.rank))
        return f"worker {stuck.rank} on {stuck.host} has {'not answered' if silent else 'been stuck'} {limit}"
