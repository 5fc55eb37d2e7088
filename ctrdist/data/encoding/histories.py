"""Each user's events in the training rows, from which any row's history is cut."""

from dataclasses import dataclass

import numpy as np

from ctrdist.config import Source
from ctrdist.data.encoding.keyed import KEYS, TIME, USER, Keyed
from ctrdist.data.log.timeline import Ordered
from ctrdist.data.rows import LABELS, Ragged, spans
from ctrdist.data.values.tokens import MISSING_KEY


@dataclass(frozen=True)
class Events(Ordered):
    """Sorted by user, then time, then code."""

    codes: np.ndarray

    def before(self, users: np.ndarray, times: np.ndarray, most: int) -> Ragged:
        """The last `most` codes, oldest first."""
        starts, stops = self.earlier(users, times)
        lengths = np.minimum(stops - starts, most).astype(np.int32)
        return Ragged(self.codes[spans(stops - lengths, lengths)], lengths)


def events_in(keyed: Keyed, codes: np.ndarray, source: Source, name: str) -> tuple[Events, np.ndarray]:
    """Each row as an event of the history `name`, unsorted, and a mask of those that count. A NaN label counts."""
    users, labels = keyed.rows.array(USER + name), keyed.rows.array(LABELS)
    counts = (keyed.distinct[KEYS + name] != MISSING_KEY)[keyed.rows.array(KEYS + name)] & (users != MISSING_KEY)
    if source.features[name].events == "positive":
        counts &= source.is_positive(labels) | np.isnan(labels)
    return Events(users, keyed.rows.array(TIME + name), codes), counts
