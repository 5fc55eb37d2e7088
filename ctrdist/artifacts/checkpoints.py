"""Checkpoints: all that training needs to go on, at any worker count."""

import re
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

from ctrdist.artifacts.bundle import DENSE, Bundle, Tensors, rows_in_a_shard, shard_name
from ctrdist.artifacts.storage import Storage
from ctrdist.embeddings.tables import Tables
from ctrdist.errors import DamageError, RunError, explained
from ctrdist.files import MANIFEST, digest
from ctrdist.progress import Note, Progress
from ctrdist.workers import Workers

CHECKPOINT_FORMAT = 1
_NAME = re.compile(r"step-\d{12}")


class Checkpoints:
    """The folders `step-N` of a storage. All workers make each call."""

    def __init__(self, storage: Storage, keep: int, workers: Workers, progress: Progress) -> None:
        self._storage, self._keep, self._workers, self._progress = storage, keep, workers, progress
        self._sound: list[str] = []

    def save(self, step: int, position: dict[str, Any], dense: Tensors, tables: Tables) -> None:
        """`dense` is what every worker holds, and `position` anything that JSON can."""
        name, rows_each = f"step-{step:012}", rows_in_a_shard(tables.layout.bytes(1))
        state = {"position": position, "tables": tables.scales, "rows_in_a_shard": rows_each}

        def describe(checksums: dict[str, str]) -> dict[str, Any]:
            return {"format": CHECKPOINT_FORMAT, "state": state, "state_digest": digest(state), "sha256": checksums}

        shards = ((shard_name(number), tensors) for number, tensors in tables.sparse_state(rows_each))
        start = self._sound[-1] if self._sound else "the start"
        advice = f". Nothing was deleted; once that is mended, the same command goes on from {start}"
        with explained(RunError, f"cannot write the checkpoint {self._storage}/{name}", advice):
            Bundle(self._storage, name, self._workers).write(
                chain(shards, [(DENSE, dense)] * self._workers.leads), describe
            )
        self._sound = [*self._sound, name][-self._keep :]
        self._workers.on_leader(self._prune)

    def load_latest(self, load_dense: Callable[[Tensors], None], tables: Tables) -> dict[str, Any] | None:
        """Loads the newest sound checkpoint, if there is one, and returns its position."""
        with explained(RunError, f"cannot read the checkpoints in {self._storage}"):
            names = self._workers.on_leader(self._complete)
        while names:
            bundle = Bundle(self._storage, names[-1], self._workers)
            try:
                manifest = bundle.verified(CHECKPOINT_FORMAT)
                if digest(state := manifest.get("state")) != manifest.get("state_digest"):
                    raise DamageError(f"{bundle}/{MANIFEST} does not match its checksum")
            except DamageError as error:
                names.pop()
                self._progress(Note(f"A checkpoint is damaged: {error}. Going back to {(names or ['the start'])[-1]}."))
                continue
            assert state is not None
            try:
                load_dense(bundle.tensors(DENSE))
                tables.load_sparse_state(state["rows_in_a_shard"], bundle.shard, state["tables"])
            except KeyError as error:
                raise RunError(f"{bundle} does not fit this job: {error.args[0]} is missing or differs") from None
            self._sound = names
            return dict(state["position"])
        return None

    def clear(self) -> None:
        self._workers.on_leader(partial(self._storage.remove, ""))

    def _complete(self) -> list[str]:
        """Those with a manifest, oldest first. Any other is a save that was cut short."""
        complete = []
        for name in sorted(filter(_NAME.fullmatch, self._storage.folders())):
            try:
                self._storage.read(f"{name}/{MANIFEST}")
                complete.append(name)
            except FileNotFoundError:
                pass
        return complete

    def _prune(self) -> None:
        for name in filter(_NAME.fullmatch, self._storage.folders()):
            if name < self._sound[-1] and name not in self._sound:
                self._storage.remove(name)
