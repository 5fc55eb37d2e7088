"""Finding input files, on disk or in an object store."""

import glob
import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from ctrdist.config import Frame
from ctrdist.errors import ConfigError, DataError, ReadError
from ctrdist.files import checksum, digest, write_text

_URL = re.compile(r"(?P<store>(?P<scheme>\w+)://[^/?]*)/?(?P<path>.*?)(?P<options>\?\w+=.*)?")
_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "file")
_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
_UNREADABLE = {".zip", ".tar", ".tgz", ".xz", ".7z", ".xls", ".xlsx"}
_REMEMBER_CHECKSUM_BYTES = 64 * 2**20


def compression_of(name: str) -> str | None:
    return _COMPRESSIONS.get(PurePosixPath(name.lower()).suffix)


@dataclass(frozen=True, order=True)
class File:
    name: str
    """A path or a URL, as messages show it."""
    path: str
    size: int
    system: Any = field(default=None, compare=False)
    """The pyarrow file system of an object store."""

    def __str__(self) -> str:
        return self.name

    @classmethod
    def local(cls, path: Path) -> "File":
        return cls(str(path), str(path.resolve()), path.stat().st_size)

    @property
    def suffix(self) -> str:
        """The ending that says what the file holds, beneath any compression."""
        path = PurePosixPath(self.name.lower())
        return (path.with_suffix("") if compression_of(self.name) else path).suffix

    def open(self) -> pa.NativeFile:
        if self.suffix in _UNREADABLE:
            raise DataError(f"{self}: cannot read this kind of file; extract it, or save it as CSV or Parquet")
        return self.system.open_input_file(self.path) if self.system else pa.OSFile(self.path)

    def fingerprint(self, notes: Path) -> str:
        """Changes whenever the content does. Large files are read again only if they may have changed."""
        with naming_errors(self):
            if self.system:
                with self.open() as file:
                    if tag := file.metadata().get("ETag"):
                        return f"etag:{tag.decode().strip(chr(34))}:{file.size()}"
                    content = hashlib.sha256()
                    while block := file.read(8 * 2**20):
                        content.update(block)
                    return f"sha256:{content.hexdigest()}"
            status = Path(self.path).stat()
            if status.st_size < _REMEMBER_CHECKSUM_BYTES:
                return f"sha256:{checksum(Path(self.path))}"
        # Any write changes ctime, which cannot be set back.
        note = notes / digest([self.path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
        if not note.exists():
            notes.mkdir(parents=True, exist_ok=True)
            write_text(note, checksum(Path(self.path)))
        return f"sha256:{note.read_text()}"


Input = File | Frame


@contextmanager
def naming_errors(origin: object) -> Iterator[None]:
    """Names the file in errors from the disk, the network, the decompressor or the Parquet reader."""
    try:
        yield
    except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise ReadError(f"cannot read {origin}: {' '.join(str(error).split())}") from None


def find_inputs(names: Iterable[str | Frame], root: str = ".") -> list[Input]:
    """Expands files, globs and folders, each in sorted order."""
    inputs: list[Input] = []
    for name in names:
        if isinstance(name, Frame):
            inputs.append(name)
            continue
        if name == Frame.NAME:
            raise DataError("the rows were a table in memory, which is not saved; pass them again")
        if "://" not in name and "://" in root and not name.startswith(("/", "~")):
            folder, mark, options = root.partition("?")
            name = f"{folder.rstrip('/')}/{name}{mark}{options}"
        with naming_errors(name):
            found = sorted(_find_objects(name) if "://" in name else _find_local(Path(name).expanduser(), Path(root)))
        if not found:
            raise DataError(f"found no file at {name if '://' in name else Path(root, name)}")
        inputs.extend(found)
    return inputs


def _is_bookkeeping(path: PurePosixPath | Path) -> bool:
    """Hidden files, and markers such as Spark's _SUCCESS."""
    return any(part.startswith((".", "_")) for part in path.parts)


def _find_local(pattern: Path, root: Path) -> Iterator[File]:
    exact = root / pattern
    matches = [exact] if exact.exists() else [root / m for m in glob.glob(str(pattern), root_dir=root, recursive=True)]  # noqa: PTH207
    files = {path for path in matches if path.is_file() and (path == exact or path.name != "_SUCCESS")}
    for folder in filter(Path.is_dir, matches):
        files.update(path for path in folder.rglob("*") if not _is_bookkeeping(path.relative_to(folder)))
    return (File.local(path) for path in files if path.is_file())


def _find_objects(url: str) -> Iterator[File]:
    from pyarrow import fs  # slow to import

    parts = _URL.fullmatch(url)
    if not parts or parts["scheme"] not in _SCHEMES:
        raise ConfigError(f"{url}: a URL must start with one of {', '.join(f'{s}://' for s in _SCHEMES)}")
    system, bucket = fs.FileSystem.from_uri(f"{parts['store']}/{parts['options'] or ''}")
    prefix, segments = f"{bucket.rstrip('/')}/", PurePosixPath(parts["path"]).parts
    fixed = next((depth for depth, segment in enumerate(segments) if glob.has_magic(segment)), len(segments))
    base = (prefix + "/".join(segments[:fixed])).rstrip("/")
    entries = [system.get_file_info(base)]
    if not entries[0].is_file:
        entries = system.get_file_info(fs.FileSelector(base, allow_not_found=True, recursive=True))
    for entry in entries:
        below = PurePosixPath(entry.path).relative_to(base)
        if entry.is_file and not _is_bookkeeping(below) and _starts_with(below.parts, segments[fixed:]):
            yield File(f"{parts['store']}/{entry.path.removeprefix(prefix)}", entry.path, entry.size, system)


def _starts_with(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """Whether a path, or a folder above it, matches a glob."""
    if not (pattern and parts):
        return not pattern
    if pattern[0] == "**":
        return _starts_with(parts, pattern[1:]) or _starts_with(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _starts_with(parts[1:], pattern[1:])
