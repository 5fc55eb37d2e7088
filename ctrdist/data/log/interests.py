"""ACCDN's interest vectors: how much a user has lately acted on items of each category."""

import numba
import numpy as np

from ctrdist.data.log.timeline import Timeline
from ctrdist.data.rows import Ragged

MAX_CATEGORIES = 10_000


@numba.njit(nogil=True, cache=True, fastmath={"reassoc"})
def _accumulate(
    totals: np.ndarray,
    stretches: tuple[np.ndarray, np.ndarray],
    own: np.ndarray,
    events: tuple[np.ndarray, np.ndarray],
    categories: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    (times, items), (codes, starts, lengths) = events, categories
    for row in range(len(totals)):
        first, stop = stretches[0][row], stretches[1][row]
        undated = first + np.searchsorted(times[first:stop], np.inf)
        latest = times[undated - 1] if undated > first else 0.0
        span = latest - times[first] if undated > first else 0.0
        time, weight = np.nan, 1.0
        for event in range(first, stop):
            if event >= undated and items[event] == own[row]:
                continue
            if times[event] != time:
                time = times[event]
                weight = np.exp((time - latest) / span) if event < undated and span > 0 else 1.0
            for entry in range(starts[items[event]], starts[items[event]] + lengths[items[event]]):
                totals[row, codes[entry]] += weight


class Interests:
    """`items` are the positions of the timeline's items, and `categories` has a list for each position."""

    def __init__(self, timeline: Timeline, items: np.ndarray, categories: Ragged, width: int, most: int) -> None:
        self._timeline, self._items, self._width, self._most = timeline, items, width, most
        self._categories = np.array(categories.values), categories.starts, np.array(categories.lengths)

    def at(self, users: np.ndarray, times: np.ndarray, own: np.ndarray, preferences: Ragged | None) -> np.ndarray:
        """(rows, categories), the largest scaled to 1. Column 0, of the unknown category, is 1 if all others are 0.

        A row with a time sees the events strictly before it. One without sees all, but for undated ones of its `own`
        item, which may be the row itself.
        """
        starts, stops = self._timeline.earlier(users, times)
        totals = np.zeros((len(users), self._width), np.float32)
        if preferences is not None:
            totals[preferences.owners, preferences.values] = 1
        stretches = np.maximum(starts, stops - self._most), stops
        _accumulate(totals, stretches, own, (self._timeline.times, self._items), self._categories)
        totals[:, 0] = 0
        largest = totals.max(1, keepdims=True)
        totals[:, :1] = largest == 0
        return totals / np.where(largest > 0, largest, 1)


@numba.njit(nogil=True, cache=True)
def _matches(
    interests: np.ndarray, users: np.ndarray, codes: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    result = np.zeros((len(users), 2), np.float32)
    for pair in range(len(users)):
        total, known = 0.0, 0
        for entry in range(starts[pair], starts[pair] + lengths[pair]):
            if codes[entry]:
                total, known = total + interests[users[pair], codes[entry]], known + 1
        if known and not interests[users[pair], 0]:
            result[pair, 1] = 2 * total / known - 1
        else:
            result[pair, 0] = 1
    return result


def matches(interests: np.ndarray, users: np.ndarray, categories: Ragged, items: np.ndarray) -> np.ndarray:
    """For each pair, (1, 0) if there is no telling; else 0 and the mean interest in its categories, from -1 to 1."""
    return _matches(interests, users, np.array(categories.values), categories.starts[items], categories.lengths[items])
