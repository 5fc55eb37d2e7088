"""Two streaming passes, to count and then to encode, from raw files to a cached store."""

import shutil
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from ctrdist.config import DataConfig
from ctrdist.data.chunk import Chunk, Wanted
from ctrdist.data.dataset import SPLITS, Dataset, read_files
from ctrdist.data.encoder import Encoder, UnknownTally
from ctrdist.data.rows import LABELS
from ctrdist.data.store import Part, PartWriter, RowSet
from ctrdist.data.values import LabelParser
from ctrdist.errors import DataError
from ctrdist.files import fresh_folder, write_json
from ctrdist.progress import Meter, Note, Progress, silent
from ctrdist.schema import Schema

STORE_FORMAT = 1
_MANIFEST = "manifest.json"


class SetSummary(BaseModel):
    parts: list[Part] = []
    positives: int = 0

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)


class Manifest(BaseModel):
    format: int
    fingerprint: str
    files: list[dict[str, str]]
    encoded: Schema
    sets: dict[str, SetSummary]
    unknown: dict[str, dict[str, float]]
    """The share of unknown ids in each feature, for the files listed under each split."""


class Store:
    """A prepared data set: its encoder's files, and its sets of encoded rows."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.model_validate_json((folder / _MANIFEST).read_bytes())
        self.schema = self.manifest.encoded

    def rows(self, name: str) -> RowSet:
        return RowSet(self.folder, self.manifest.sets[name].parts)


def prepare(config: DataConfig, progress: Progress = silent) -> Store:
    dataset = Dataset(config)
    checksums = dataset.checksums()
    folder = config.cache / f"v{STORE_FORMAT}-{dataset.fingerprint(checksums)}"
    if not (folder / _MANIFEST).exists():
        config.cache.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_suffix(".lock"))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            progress(Note("Waiting for another process that is preparing the same data."))
            lock.acquire()
        try:
            if not (folder / _MANIFEST).exists():
                _build(dataset, checksums, folder, progress)
        finally:
            lock.release()
    return Store(folder)


def _build(dataset: Dataset, checksums: list[str], folder: Path, progress: Progress) -> None:
    dataset.check_heads()
    scratch = folder.with_suffix(".partial")
    fresh_folder(scratch)
    try:
        encoder = Encoder.fit(dataset.source, _with_good_labels(dataset, Meter("Counting", progress)))
        encoder.save(scratch)
        sets, unknown = _encode(dataset, encoder, scratch, Meter("Encoding", progress))
        _require_both_classes(dataset, sets["train"])
        if dataset.checksums() != checksums:
            raise DataError("an input file changed while it was being read; run again once it is complete")
        files = [
            {"path": str(file.path), "split": file.role, "sha256": content}
            for file, content in zip(dataset.files, checksums, strict=True)
        ]
        manifest = Manifest(
            format=STORE_FORMAT,
            fingerprint=dataset.fingerprint(checksums),
            files=files,
            encoded=encoder.schema,
            sets=sets,
            unknown=unknown,
        )
        write_json(scratch / _MANIFEST, manifest.model_dump(mode="json"))
        shutil.rmtree(folder, ignore_errors=True)
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _with_good_labels(dataset: Dataset, meter: Meter) -> Iterator[Chunk]:
    """The training rows, stopping at a bad label now and not a whole pass later."""
    labels = LabelParser()
    for chunk in dataset.read("train", meter):
        chunk.parse(dataset.source.label, labels)
        yield chunk


def _encode(
    dataset: Dataset, encoder: Encoder, folder: Path, meter: Meter
) -> tuple[dict[str, SetSummary], dict[str, dict[str, float]]]:
    sets = {split: SetSummary() for split in SPLITS}
    unknown = {file.role: UnknownTally() for file in dataset.files}
    chunks = read_files([file.path for file in dataset.files], dataset.source, Wanted.of(dataset.source), meter)
    for number, numbered_chunks in groupby(chunks, lambda pair: pair[0]):
        file, labels = dataset.files[number], LabelParser()
        writers = {split: PartWriter(folder / f"{split}-{number:05}.lmdb") for split in file.splits}
        try:
            for _, chunk in numbered_chunks:
                rows = encoder.encode(chunk, unknown[file.role], labels)
                for split, mask in file.assign(chunk).items():
                    chosen = rows if mask.all() else rows.take(mask.nonzero()[0])
                    writers[split].append(chosen)
                    sets[split].positives += int(chosen.array(LABELS).sum())
            for split, writer in writers.items():
                sets[split].parts.append(writer.finish())
        finally:
            for writer in writers.values():
                writer.close()
    return sets, {role: tally.shares for role, tally in unknown.items()}


def _require_both_classes(dataset: Dataset, train: SetSummary) -> None:
    files = ", ".join(str(dataset.config.root / name) for name in dataset.config.train)
    if not train.rows:
        raise DataError(f"{files}: there are no rows to train on")
    if train.positives in (0, train.rows):
        kind = "positive" if train.positives else "negative"
        raise DataError(f"{files}, column {dataset.source.label}: all {train.rows} training rows are {kind}")
