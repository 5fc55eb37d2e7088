"""Events in order of time, for each user or for each item."""

from dataclasses import dataclass, fields
from typing import Self

import numba
import numpy as np

from ctrdist.data.rows import Ragged


@numba.njit(nogil=True, cache=True)
def _earlier(owners: np.ndarray, times: np.ndarray, owner: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, ...]:
    starts, stops = np.searchsorted(owners, owner), np.searchsorted(owners, owner, "right")
    for row in range(len(owner)):
        if time[row] < np.inf:
            stops[row] = starts[row] + np.searchsorted(times[starts[row] : stops[row]], time[row])
    return starts, stops


@numba.njit(nogil=True, cache=True)
def _latest(
    starts: np.ndarray,
    stops: np.ndarray,
    others: np.ndarray,
    own: np.ndarray,
    sizes: np.ndarray,
    largest: int,
    most: int,
) -> tuple[np.ndarray, np.ndarray]:
    found, counts = np.empty(np.minimum(stops - starts, most).sum(), np.int64), np.zeros(len(starts), np.int32)
    end = len(found)
    for row in range(len(starts) - 1, -1, -1):
        event, total = stops[row] - 1, 0
        while event >= starts[row] and total < most:
            size = min(sizes[event], largest) if largest else 1
            if size and others[event] != own[row]:
                end, total = end - 1, total + size
                found[end] = event
                counts[row] += 1
            event -= 1
    return found[end:], counts


@dataclass(frozen=True)
class Ordered:
    """Events sorted by owner, then time. Those without a time have an infinite one."""

    owners: np.ndarray
    times: np.ndarray

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def earlier(self, owners: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, ...]:
        """The stretch of each owner's events that came strictly before a time. Without a time, that is all of them."""
        return _earlier(self.owners, self.times, np.array(owners), np.array(times))

    def adding(self, new: Self, chosen: np.ndarray) -> Self:
        """A copy with the chosen of some unsorted events. Each goes after those of the same owner and time."""
        order = np.flatnonzero(chosen)[np.lexsort([new.times[chosen], new.owners[chosen]])]
        places = self.earlier(new.owners[order], np.nextafter(new.times[order], np.inf))[1]
        merged = [np.insert(old, places, new.arrays[name][order]) for name, old in self.arrays.items()]
        for array in merged:
            array.flags.writeable = False  # as when they are mapped, so that Numba compiles each kernel once
        return type(self)(*merged)


@dataclass(frozen=True)
class Timeline(Ordered):
    """The training rows of each user, with their items' keys as `others`; or the other way round."""

    others: np.ndarray
    labels: np.ndarray
    rows: np.ndarray
    """Numbers in the training files, under which the reviews are stored."""
    words: np.ndarray
    """Each review's length."""

    def latest(self, owners: np.ndarray, own: np.ndarray, most: int, review_length: int = 0) -> Ragged:
        """The positions of each owner's last `most` events, oldest first, leaving out all those with `own`.

        With `review_length`, `most` counts words instead, up to that many for each event.
        """
        starts, stops = self.earlier(owners, np.full(len(owners), np.inf))
        return Ragged(*_latest(starts, stops, self.others, np.array(own), self.words, review_length, most))
