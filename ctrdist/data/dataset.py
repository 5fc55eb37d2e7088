"""A config's raw files, and which split each of their rows belongs to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ctrdist.config import DataConfig, Source
from ctrdist.data.chunk import Chunk, Wanted
from ctrdist.data.prefetch import prefetch
from ctrdist.data.presets import describe_source
from ctrdist.data.reading import find_files, read_file
from ctrdist.errors import ConfigError
from ctrdist.files import checksum, digest, write_text
from ctrdist.hashing import salt, uniform
from ctrdist.progress import Meter

SPLITS = ("train", "valid", "test")
_REMEMBER_CHECKSUM_BYTES = 64 * 2**20


@dataclass(frozen=True)
class InputFile:
    """A file listed under the split `role`, of which `held_out` shares go to other splits."""

    path: Path
    role: str
    held_out: dict[str, float]
    stream: np.uint64

    @property
    def splits(self) -> list[str]:
        return [*self.held_out, self.role]

    def assign(self, chunk: Chunk) -> dict[str, np.ndarray]:
        """Masks of the rows that go to each split: a function of the seed and the row's place alone."""
        chosen = np.searchsorted(np.cumsum(list(self.held_out.values())), uniform(chunk.records, self.stream), "right")
        return {split: chosen == number for number, split in enumerate(self.splits)}


def read_files(paths: Sequence[Path], source: Source, wanted: Wanted, meter: Meter) -> Iterator[tuple[int, Chunk]]:
    """Chunks of several files with each one's file number, parsed ahead of the caller."""
    sizes = np.array([max(path.stat().st_size, 1) for path in paths])
    starts, total = np.cumsum(sizes) - sizes, sizes.sum()
    chunks = ((number, chunk) for number, path in enumerate(paths) for chunk in read_file(path, source, wanted))
    for number, chunk in prefetch(chunks):
        yield number, chunk
        meter.add(len(chunk), float((starts[number] + chunk.fraction * sizes[number]) / total))
    meter.finish()


class Dataset:
    def __init__(self, config: DataConfig) -> None:
        self.config = config
        self.files: list[InputFile] = []
        roles: dict[Path, str] = {}
        for role in SPLITS:
            for number, path in enumerate(sorted(find_files(getattr(config, role) or (), config.root))):
                # The same file for valid and test is the user's choice; training on either is a leak.
                if (earlier := roles.get(path.resolve())) in ("train", role):
                    also = "twice" if earlier == role else f"and in data.{role}"
                    raise ConfigError(f"{path} is in data.{earlier} {also}; list each file once")
                roles[path.resolve()] = role
                held_out = config.held_out if role == "train" else {}
                self.files.append(InputFile(path, role, held_out, salt("split", config.split.seed, number)))
        self.source = describe_source(config, [file.path for file in self.files if file.role == "train"])

    def read(self, split: str, meter: Meter, extra_columns: Sequence[str] = ()) -> Iterator[Chunk]:
        files = [file for file in self.files if split in file.splits]
        wanted = Wanted.of(self.source, extra_columns)
        for number, chunk in read_files([file.path for file in files], self.source, wanted, meter):
            if len(rows := chunk.where(files[number].assign(chunk)[split])):
                yield rows

    def check_heads(self) -> None:
        """Fails at once on a wrong layout in any file, not after hours spent on those before it."""
        for file in self.files:
            next(read_file(file.path, self.source, Wanted.of(self.source)), None)

    def checksums(self) -> list[str]:
        return [_remembered_checksum(file.path, self.config.cache / "checksums") for file in self.files]

    def fingerprint(self, checksums: list[str]) -> str:
        """Names the files' contents and every setting that shapes the encoded rows, but not where the files lie."""
        contents = [(file.role, content) for file, content in zip(self.files, checksums, strict=True)]
        split = [self.config.held_out, self.config.split.seed] if self.config.held_out else None
        return digest([self.source.model_dump(mode="json", exclude_none=True), split, contents])


def _remembered_checksum(path: Path, folder: Path) -> str:
    """Reads a large file again only if it may have changed. Any write changes ctime, which cannot be set back."""
    status = path.stat()
    if status.st_size < _REMEMBER_CHECKSUM_BYTES:
        return checksum(path)
    note = folder / digest([str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    if not note.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_text(note, checksum(path))
    return note.read_text()
