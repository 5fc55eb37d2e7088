"""Writing files so that a reader sees the old version or the whole new one."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ctrdist.errors import DamageError, RunError

LOCK, MANIFEST = ".lock", "manifest.json"
FORMULA_START = r"^([=+\-@\t\r])"
"""What makes a spreadsheet evaluate a cell."""


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_checksums(folder: Path, names: Sequence[str], expected: Mapping[str, str]) -> None:
    def is_sound(name: str) -> bool:
        return (folder / name).is_file() and checksum(folder / name) == expected.get(name)

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as threads:
        for name in (name for name, sound in zip(names, threads.map(is_sound, names), strict=True) if not sound):
            raise DamageError(f"{folder / name} is missing or cut short, or does not match its checksum; copy it again")


def digest(value: Any) -> str:
    """A short fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which takes the place of `path` only if the block succeeds."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def versioned(read: Callable[[], bytes], name: object, newest: int) -> dict[str, Any]:
    """Reads a JSON file with a format version, refusing one that a later release wrote."""
    try:
        content = json.loads(read())
        if content["format"] <= newest:
            return dict(content)
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
        raise DamageError(f"{name} is missing or damaged ({error})") from None
    raise RunError(f"{name} has format {content['format']}, and this ctrdist reads up to {newest}; upgrade ctrdist")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise RunError(f"another process is training in {folder}; wait, or choose another output") from None
    with held:
        yield


def holds_other_files(folder: Path, marker: str) -> bool:
    """Whether there is something at `folder` that writing there could harm, and that has no file named `marker`."""
    if not folder.exists() or (folder / marker).exists():
        return False
    return not folder.is_dir() or any(entry.name != LOCK for entry in folder.iterdir())


def fresh_folder(path: Path) -> None:
    """Makes `path` an empty folder, clearing what an interrupted writer left there."""
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
