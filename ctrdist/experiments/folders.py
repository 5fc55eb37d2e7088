"""The folder of a sweep or a benchmark."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from ctrdist.errors import RunError
from ctrdist.files import holds_other_files, locked, versioned

EXPERIMENT_FORMAT = 1
Kind = Literal["sweep", "benchmark"]


def record_of(folder: Path, kind: Kind) -> dict[str, Any] | None:
    path = folder / f"{kind}.json"
    return versioned(path.read_bytes, path, EXPERIMENT_FORMAT) if path.exists() else None


@contextmanager
def claimed(folder: Path, kind: Kind) -> Iterator[dict[str, Any] | None]:
    """Locks a folder that is empty, or holds an experiment of this kind. Yields that one's record."""
    if holds_other_files(folder, f"{kind}.json"):
        raise RunError(f"{folder} exists and is not a {kind}'s folder; choose another with output=DIR")
    with locked(folder):
        yield record_of(folder, kind)
