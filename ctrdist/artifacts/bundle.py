"""The one saved format, of models and checkpoints: safetensors files, and a manifest with a version and checksums.

The manifest is written last, so a folder that has one is complete.
"""

import hashlib
import json
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import safetensors.torch
from torch import Tensor

from ctrdist.artifacts.storage import Storage
from ctrdist.errors import DamageError
from ctrdist.files import MANIFEST, versioned
from ctrdist.workers import Workers

DENSE = "dense.safetensors"
SHARD_BYTES = 32 * 2**20

Tensors = dict[str, Tensor]


def rows_in_a_shard(row_bytes: int) -> int:
    return max(SHARD_BYTES // row_bytes, 1)


def shard_name(number: int) -> str:
    return f"rows-{number:05}.safetensors"


@dataclass(frozen=True)
class Bundle:
    """One folder of a storage. All workers make each call, but for reading tensors, and get the same errors."""

    storage: Storage
    folder: str
    workers: Workers

    def __str__(self) -> str:
        return f"{self.storage}/{self.folder}"

    def write(self, files: Iterable[tuple[str, Tensors]], describe: Callable[[dict[str, str]], dict[str, Any]]) -> None:
        """Writes each worker's files. The leader then makes the manifest from their checksums. Raises an OSError."""
        self.workers.on_leader(partial(self.storage.remove, self.folder))
        mine, failures = dict[str, str](), list[OSError]()
        for name, tensors in files:  # to the end whatever happens, since the others wait for our rows
            content = safetensors.torch.save(
                {key: each.to("cpu", copy=True).contiguous() for key, each in tensors.items()}
            )
            try:
                if not failures:
                    self.storage.write(f"{self.folder}/{name}", content)
            except OSError as error:
                failures.append(error)
            mine[name] = hashlib.sha256(content).hexdigest()
        shares = self.workers.gather((mine, failures))

        def commit() -> None:
            try:
                for error in (error for _, errors in shares for error in errors):
                    raise error
                manifest = describe(dict(sorted(item for checksums, _ in shares for item in checksums.items())))
                self.storage.write(f"{self.folder}/{MANIFEST}", json.dumps(manifest, indent=2).encode() + b"\n")
            except OSError:
                self.storage.remove(self.folder)
                raise

        self.workers.on_leader(commit)

    def verified(self, newest: int, unchecked: Container[str] = ()) -> dict[str, Any]:
        """The manifest, once the workers between them have checked the files."""
        read = partial(self.storage.read, f"{self.folder}/{MANIFEST}")
        manifest = self.workers.on_leader(partial(versioned, read, f"{self}/{MANIFEST}", newest))
        if not isinstance(checksums := manifest.get("sha256"), dict):
            raise DamageError(f"{self}/{MANIFEST} is damaged (it has no checksums)")
        names = [name for name in checksums if name not in unchecked]
        mine = names[self.workers.rank :: self.workers.size]
        damaged = [name for name in mine if self._checksum(name) != checksums[name]]
        for name in (name for share in self.workers.everyones(damaged) for name in share):
            raise DamageError(f"{self}/{name} is missing or does not match its checksum")
        return manifest

    def tensors(self, name: str) -> Tensors:
        return safetensors.torch.load(self.storage.read(f"{self.folder}/{name}"))

    def shard(self, number: int) -> Tensors:
        return self.tensors(shard_name(number))

    def _checksum(self, name: str) -> str | None:
        try:
            return hashlib.sha256(self.storage.read(f"{self.folder}/{name}")).hexdigest()
        except FileNotFoundError:
            return None
