"""Reviews, each stored once, and the documents that are assembled from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import lmdb
import numpy as np

from ctrdist.config import Feature
from ctrdist.data.log.timeline import Timeline
from ctrdist.data.rows import Ragged
from ctrdist.data.store import read_records
from ctrdist.errors import DataError

REVIEWS_FILE = "reviews.lmdb"


def as_records(numbers: np.ndarray, reviews: Ragged) -> dict[int, bytes]:
    """Each review that has words, as its int32 codes."""
    spans = zip(numbers.tolist(), reviews.starts.tolist(), reviews.lengths.tolist(), strict=True)
    return {number: reviews.values[start : start + length].tobytes() for number, start, length in spans if length}


@dataclass(frozen=True)
class Reviews:
    path: Path
    vectors: np.ndarray
    """A row for each word's code. Row 0 is zero, and pads documents."""
    added: Mapping[int, bytes] = field(default_factory=dict)
    """Reviews that came after training, under negative numbers."""

    def documents(self, timeline: Timeline, owners: np.ndarray, own: np.ndarray, feature: Feature) -> np.ndarray:
        """(owners, longest) codes: the end of each owner's reviews in order, once those of the pair are taken out."""
        events = timeline.latest(owners, own, feature.kept_length, feature.review_length)
        numbers, first, slots = np.unique(timeline.rows[events.values], return_index=True, return_inverse=True)
        reviews = self._read(numbers, timeline.words[events.values[first]]).first(feature.review_length).take(slots)
        joined = Ragged(reviews.values, Ragged(reviews.lengths, events.lengths).sums()).last(feature.kept_length)
        codes = np.zeros((len(owners), joined.lengths.max(initial=1)), np.int32)
        codes[np.arange(codes.shape[1]) < joined.lengths[:, None]] = joined.values
        return codes

    def _read(self, numbers: np.ndarray, lengths: np.ndarray) -> Ragged:
        try:
            stored = read_records(self.path, numbers[numbers >= 0].tolist(), bytes)
        except lmdb.Error:
            stored = []
        content = b"".join([*(self.added[number] for number in numbers[numbers < 0].tolist()), *stored])
        if len(content) != 4 * lengths.sum():
            raise DataError(f"{self.path} is missing or damaged; delete the cache, or copy the run again")
        return Ragged(np.frombuffer(content, np.int32), lengths)
