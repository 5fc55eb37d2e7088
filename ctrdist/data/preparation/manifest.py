"""A prepared data set, and the record of what is in it."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel

from ctrdist.data.encoding.encoder import Encoder, UnknownTally
from ctrdist.data.store import Part, RowSet
from ctrdist.files import MANIFEST
from ctrdist.schema import Schema

STORE_FORMAT = 2
SPLITS_FILE = "splits.bin"


class SetSummary(BaseModel):
    parts: list[Part] = []
    positives: int = 0
    weight: float = 0.0
    positive_weight: float = 0.0
    other_positive_weights: dict[str, float] = {}
    unknown: UnknownTally = UnknownTally()

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def positive_shares(self) -> np.ndarray:
        """For each label, by weight."""
        return np.array([self.positive_weight, *self.other_positive_weights.values()]) / self.weight

    def add(self, other: "SetSummary") -> None:
        self.parts += other.parts
        self.positives += other.positives
        self.weight += other.weight
        self.positive_weight += other.positive_weight
        for label, weight in other.other_positive_weights.items():
            self.other_positive_weights[label] = self.other_positive_weights.get(label, 0) + weight
        self.unknown.add(other.unknown)


class RowCounts(BaseModel):
    """Rows read equal rows used plus rows skipped."""

    read: int
    used: int
    skipped: int
    skipped_because: dict[str, int]


class Manifest(BaseModel):
    format: int
    fingerprint: str
    files: list[dict[str, str]]
    encoded: Schema
    sets: dict[str, SetSummary]
    rows: RowCounts
    warnings: list[str]


class Store:
    """A folder with the encoder's files, the sets of encoded rows, and the split of each training file's row."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
        self.schema = self.manifest.encoded

    def encoder(self) -> Encoder:
        return Encoder.load(self.folder)

    def rows(self, name: str) -> RowSet:
        return RowSet(self.folder, self.manifest.sets[name].parts)

    def splits(self) -> np.ndarray:
        return np.memmap(self.folder / SPLITS_FILE, np.uint8, "r")
