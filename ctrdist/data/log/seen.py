"""Which items each user has seen."""

from dataclasses import dataclass

import numba
import numpy as np

from ctrdist.data.rows import Ragged, spans
from ctrdist.hashing import mix_each

_DRAWS = 32


@numba.njit(nogil=True, cache=True)
def _trained_on(
    users: np.ndarray, items: np.ndarray, held_out: np.ndarray, user: np.ndarray, item: np.ndarray
) -> np.ndarray:
    found, start, stop = np.zeros(len(user), np.bool_), 0, 0
    for row in range(len(user)):
        if row == 0 or user[row] != user[row - 1]:
            start, stop = np.searchsorted(users, user[row]), np.searchsorted(users, user[row], "right")
        place = start + np.searchsorted(items[start:stop], item[row])
        found[row] = place < stop and items[place] == item[row] and not held_out[place]
    return found


@dataclass(frozen=True)
class Seen:
    """Distinct pairs of a user's key and an item's position, in order.

    Those that only validation or test rows have are `held_out`. Recommendations leave them out too, but training and
    metrics must not know of them.
    """

    users: np.ndarray
    items: np.ndarray
    held_out: np.ndarray

    def of(self, users: np.ndarray, *, held_out: bool) -> Ragged:
        starts, stops = np.searchsorted(self.users, users), np.searchsorted(self.users, users, "right")
        places = Ragged(spans(starts, stops - starts), stops - starts)
        places = places if held_out else places.where(~self.held_out[places.values])
        return Ragged(self.items[places.values], places.lengths)

    def trained_on(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return _trained_on(self.users, self.items, self.held_out, users, items)

    def draw_unseen(self, users: np.ndarray, words: np.ndarray, items: int) -> np.ndarray:
        """For each of (users, n) random words, an item that the user has not trained on; or 0 if none turns up."""
        drawn, wanting = np.zeros(words.size, np.int32), np.arange(words.size)
        for attempt in range(_DRAWS if items else 0):
            tried = (1 + mix_each(words.flat[wanting], np.uint64(attempt)) % np.uint64(items)).astype(np.int32)
            seen = self.trained_on(users[wanting // words.shape[1]], tried)
            drawn[wanting[~seen]] = tried[~seen]
            if not len(wanting := wanting[seen]):
                break
        return drawn.reshape(words.shape)

    def adding(self, users: np.ndarray, items: np.ndarray) -> "Seen":
        """A copy with more pairs. A user's items are then in no order, so it serves `of` alone."""
        order = np.argsort(users)
        places = np.searchsorted(self.users, users[order])
        added = zip(vars(self).values(), (users[order], items[order], np.zeros(1, bool)), strict=True)
        return Seen(*(np.insert(old, places, new) for old, new in added))
