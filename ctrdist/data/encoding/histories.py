"""Each user's events in the training rows, from which any row's history is cut."""

from dataclasses import dataclass

import numba
import numpy as np

from ctrdist.data.rows import Ragged, spans


@numba.njit(nogil=True, cache=True)
def _earlier(users: np.ndarray, times: np.ndarray, user: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each user and time, the stretch of that user's events which came strictly before."""
    starts, stops = np.searchsorted(users, user), np.searchsorted(users, user, "right")
    for row in range(len(user)):
        stops[row] = starts[row] + np.searchsorted(times[starts[row] : stops[row]], time[row])
    return starts, stops


@dataclass(frozen=True)
class Events:
    """Sorted by user, then time, then code."""

    users: np.ndarray
    times: np.ndarray
    codes: np.ndarray

    def before(self, users: np.ndarray, times: np.ndarray, most: int) -> Ragged:
        """The last `most` codes, oldest first."""
        starts, stops = _earlier(self.users, self.times, np.array(users), np.array(times))
        lengths = np.minimum(stops - starts, most).astype(np.int32)
        return Ragged(self.codes[spans(stops - lengths, lengths)], lengths)
