"""Bringing a store to this machine's own disk, since LMDB is unsafe on network file systems."""

import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from ctrdist.data.preparation.manifest import SPLITS_FILE
from ctrdist.errors import DataError, explained
from ctrdist.files import MANIFEST, replacing
from ctrdist.progress import Note, Progress

_BYTES_AT_ONCE = 16 * 2**20


def _sizes(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in folder.iterdir() if path.name != SPLITS_FILE}


def _read(path: Path, start: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(_BYTES_AT_ONCE)


def copy_files(folder: Path, copy: Path, home: Callable[..., Any], progress: Progress, what: str) -> None:
    """From `folder` on the machine where `home` calls functions. A copy cut short is taken up again."""
    copy.mkdir(parents=True, exist_ok=True)
    with FileLock(copy.with_suffix(".lock")):
        wanted = {name: size for name, size in home(_sizes, folder).items() if not (copy / name).exists()}
        if wanted:
            progress(Note(f"Copying {sum(wanted.values()) / 1e6:,.1f} MB of {what} to {socket.gethostname()}."))
        for name, size in wanted.items():
            with replacing(copy / name) as scratch, scratch.open("wb") as file:
                for start in range(0, size, _BYTES_AT_ONCE):
                    file.write(home(_read, folder / name, start))


def local_copy(folder: Path, home: Callable[..., Any], progress: Progress) -> Path:
    """The store at `folder` on the machine where `home` calls functions."""
    copy = folder.with_suffix(".copy")
    if (folder / MANIFEST).exists():
        return folder
    advice = "; data.cache must be a folder that every node can write, on its own disk"
    with explained(DataError, f"cannot copy the prepared data to {copy} on {socket.gethostname()}", advice):
        copy_files(folder, copy, home, progress, "prepared data")
    return copy
