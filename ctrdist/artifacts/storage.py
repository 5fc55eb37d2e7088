"""Folders that saved files go to: on a disk, in an object store, or on another machine's disk."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from ctrdist.files import replacing

Home = Callable[..., Any]
"""`home(function, *arguments)` calls a function on the machine where the command runs."""


def here(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


class Storage(Protocol):
    """Names are relative paths. Every failure is an OSError."""

    def read(self, name: str) -> bytes: ...

    def write(self, name: str, content: bytes) -> None:
        """The file appears whole or not at all."""

    def remove(self, folder: str) -> None: ...

    def folders(self) -> list[str]: ...


@dataclass(frozen=True)
class Disk:
    root: Path

    def __str__(self) -> str:
        return str(self.root)

    def read(self, name: str) -> bytes:
        return (self.root / name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.root / name) as scratch, scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # older files are about to be deleted on the strength of this one

    def remove(self, folder: str) -> None:
        shutil.rmtree(self.root / folder, ignore_errors=True)

    def folders(self) -> list[str]:
        return [entry.name for entry in self.root.glob("*") if entry.is_dir()]


@cache
def _object_store(url: str) -> tuple[Any, str]:
    from pyarrow import fs  # slow to import

    try:
        return tuple(fs.FileSystem.from_uri(url))
    except ValueError as error:
        raise OSError(error) from None


@dataclass(frozen=True)
class Objects:
    url: str
    below: str

    def __str__(self) -> str:
        return f"{self.url.partition('?')[0].rstrip('/')}/{self.below}"

    @property
    def _system(self) -> Any:
        return _object_store(self.url)[0]

    def _path(self, name: str) -> str:
        return f"{_object_store(self.url)[1].rstrip('/')}/{self.below}/{name}".rstrip("/")

    def read(self, name: str) -> bytes:
        with self._system.open_input_file(self._path(name)) as file:
            return bytes(file.read())

    def write(self, name: str, content: bytes) -> None:
        with self._system.open_output_stream(self._path(name), compression=None) as file:
            file.write(content)

    def remove(self, folder: str) -> None:
        with suppress(OSError):
            self._system.delete_dir(self._path(folder))

    def folders(self) -> list[str]:
        from pyarrow import fs

        entries = self._system.get_file_info(fs.FileSelector(self._path(""), allow_not_found=True))
        return [entry.base_name for entry in entries if not entry.is_file]


@dataclass(frozen=True)
class Relayed:
    """A disk that this machine cannot see, reached through the one that can."""

    disk: Disk
    home: Home

    def __str__(self) -> str:
        return str(self.disk)

    def read(self, name: str) -> bytes:
        return bytes(self.home(self.disk.read, name))

    def write(self, name: str, content: bytes) -> None:
        self.home(self.disk.write, name, content)

    def remove(self, folder: str) -> None:
        self.home(self.disk.remove, folder)

    def folders(self) -> list[str]:
        return list(self.home(self.disk.folders))


def reach(path: Path, home: Home) -> Storage:
    """The folder `path` of the command's machine: directly, if a file that is put there shows here."""
    disk, probe = Disk(path), f".probe-{os.urandom(8).hex()}"
    if home is here:
        return disk
    home(disk.write, f"{probe}/file", b"")
    shared = (path / probe / "file").exists()
    home(disk.remove, probe)
    return disk if shared else Relayed(disk, home)
