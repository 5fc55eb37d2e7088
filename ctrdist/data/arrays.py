"""Arrays that may be larger than memory."""

import json
import mmap
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import DTypeLike

_HELD_BYTES = 2**16
_TYPES = {"BOOL": "?", "U8": "u1", "U16": "<u2", "I32": "<i4", "I64": "<i8", "U64": "<u8", "F32": "<f4", "F64": "<f8"}


class Spool:
    """An array that is built by appending, in a file unless it stays small."""

    def __init__(self, path: Path, dtype: DTypeLike, shape: tuple[int, ...] = ()) -> None:
        self._path, self._held = path, np.empty((0, *shape), dtype)
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def append(self, values: np.ndarray) -> None:
        in_memory = len(self._held) == self._length
        self._length += len(values)
        if in_memory and self._held.nbytes + values.nbytes <= _HELD_BYTES:
            self._held = np.concatenate([self._held, values], dtype=self._held.dtype)
            return
        with self._path.open("wb" if in_memory else "ab") as file:
            for part in (self._held, np.ascontiguousarray(values, self._held.dtype)):
                file.write(part.reshape(-1).view(np.uint8).data)
        self._held = self._held[:0].copy()

    def array(self) -> np.ndarray:
        """Read-only, and memory-mapped if it is large."""
        if len(self._held) == self._length:
            return np.frombuffer(self._held.tobytes(), self._held.dtype).reshape(self._held.shape)
        return np.frombuffer(_map(self._path), self._held.dtype).reshape(self._length, *self._held.shape[1:])

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)


def _map(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def under(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """The arrays whose names have this prefix, without it."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def pack_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes a safetensors file straight from the arrays, without a copy in memory."""
    try:
        safetensors.numpy.save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path)
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot write {path}: {error}") from None
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors would keep it from other users of a shared cache


def map_arrays(path: Path) -> dict[str, np.ndarray]:
    """Memory-maps a safetensors file. Its own NumPy loader would copy every array."""
    content = _map(path)
    start = 8 + int.from_bytes(content[:8], "little")
    arrays = {}
    for name, entry in json.loads(content[8:start]).items():
        first, last = entry["data_offsets"]
        raw = np.frombuffer(content, np.uint8, last - first, start + first)
        arrays[name] = raw.view(_TYPES[entry["dtype"]]).reshape(entry["shape"])
    return arrays
