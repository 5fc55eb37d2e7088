"""What a preparation works with: threads, memory, and a scratch folder in which finished work outlives a kill."""

import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from pydantic import BaseModel

from ctrdist.data.threads import in_parallel
from ctrdist.files import fresh_folder, read_json, write_json
from ctrdist.progress import Meter, Progress

_INTERPRETER_BYTES = 300 * 10**6
_THREAD_BYTES = 150 * 10**6

T = TypeVar("T")
R = TypeVar("R")
M = TypeVar("M", bound=BaseModel)


class Workshop:
    """The store is put together in `folder`, and `scratch` within it is removed at the end."""

    def __init__(self, folder: Path, memory_limit: int, progress: Progress) -> None:
        self.folder, self.scratch, self.progress = folder, folder / "scratch", progress
        # Half of the memory is for the rows that threads hold, and half for sorting.
        self.sort_bytes = (memory_limit - _INTERPRETER_BYTES) // 2
        self.threads = max(min(pa.cpu_count(), self.sort_bytes // _THREAD_BYTES), 1)
        self.reused = 0
        self._spool_numbers = itertools.count()
        fresh_folder(self.scratch / "spools")

    def meter(self, stage: str) -> Meter:
        return Meter(stage, self.progress)

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return in_parallel(work, items, self.threads)

    def spool_path(self) -> Path:
        """A new name, for a file or folder that a later attempt will not reuse."""
        return self.scratch / "spools" / str(next(self._spool_numbers))

    def once(self, name: str, kind: type[M], work: Callable[[], tuple[M, list[Path]]]) -> M:
        """Does work that returns a result and the files that it wrote, unless an earlier attempt finished it.

        Checksums catch files that a power cut left unwritten.
        """
        marker = self.scratch / f"{name}.json"
        with suppress(OSError, ValueError, KeyError):
            done: dict[str, Any] = read_json(marker)
            if all(_crc(self.folder / file) == crc for file, crc in done["files"].items()):
                self.reused += 1
                return kind.model_validate(done["result"])
        result, paths = work()
        files = {str(path.relative_to(self.folder)): _crc(path) for path in paths}
        write_json(marker, {"files": files, "result": result.model_dump(mode="json")})
        return result


def _crc(path: Path) -> int:
    with pa.memory_map(str(path)) as file:
        return zlib.crc32(file.read_buffer())
