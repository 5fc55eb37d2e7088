"""Mistakes that a user can put right. The command line prints their message, without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class CtrdistError(Exception):
    """The base of every error whose message names the cause and the fix."""


class ConfigError(CtrdistError):
    """A setting is unknown or out of range."""


class DataError(CtrdistError):
    """An input file cannot be read as the config describes it."""


class ReadError(DataError):
    """An input file's bytes could not be had, which may not be so next time."""


class RunError(CtrdistError):
    """A run's folder is missing, damaged or taken, or training could not finish."""


class DamageError(RunError):
    """A saved file is missing, or is not as it was written."""


class StoppedError(RunError):
    """Training saved a checkpoint and left, as it was asked to."""


class ClusterError(CtrdistError):
    """A cluster cannot be reached, or cannot run the job."""


class InstallError(CtrdistError):
    """The installed packages or the hardware cannot do what was asked."""


@contextmanager
def explained(kind: type[CtrdistError], failure: str, advice: str = "") -> Iterator[None]:
    """Turns the system's refusal into one of ours, with its reason between the two texts."""
    try:
        yield
    except OSError as error:
        raise kind(f"{failure} ({error.strerror or error}){advice}") from None


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` most likely misspells, if any is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), by_lower, n=1)
    return by_lower[matches[0]] if matches else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest right one, or else the first few."""
    names = list(choices)
    if match := nearest(word, names):
        return f"did you mean {match}?"
    return "choose from " + ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
