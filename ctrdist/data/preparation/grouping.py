"""Bringing each user's records together, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np

from ctrdist.data.arrays import Spool
from ctrdist.data.preparation.workshop import Workshop

_BYTES_PER_RECORD = 160  # while a group is sorted and worked on
_MOST_RECORDS = 2**21

R = TypeVar("R")


def records(**fields: np.ndarray) -> np.ndarray:
    return np.asarray(np.rec.fromarrays(list(fields.values()), [(name, f.dtype) for name, f in fields.items()]))


def by_user(batches: Iterable[np.ndarray], most: int, work: Callable[[np.ndarray], R], shop: Workshop) -> Iterator[R]:
    """Deals up to `most` records into groups by their `user` key, and works on each. Groups ascend by user."""
    capacity = min(shop.sort_bytes // _BYTES_PER_RECORD // (shop.threads + 1), _MOST_RECORDS)
    count, groups, held = max(-(-most // capacity), 1), dict[int, Spool](), list[np.ndarray]()

    def deal() -> None:
        joined = np.concatenate(held)
        held.clear()
        numbers = ((joined["user"] >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)).view(np.int64)
        for number, members in enumerate(np.split(joined[np.argsort(numbers)], np.cumsum(np.bincount(numbers)))):
            if len(members):
                groups.setdefault(number, Spool(shop.spool_path(), members.dtype)).append(members)

    def run(number: int) -> R:
        result = work(groups[number].array())
        groups[number].discard()
        return result

    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) > capacity:
            deal()
    if held:
        deal()
    return shop.map(run, sorted(groups))


def sorted_by_user(
    batches: Iterable[np.ndarray], most: int, then: Sequence[str], shop: Workshop, distinct: str | None = None
) -> list[np.ndarray]:
    """Each field of the records, sorted by user and `then`. With `distinct`, a user's first for each of its values."""

    def sort(group: np.ndarray) -> np.ndarray:
        group = group[np.lexsort([group[name] for name in ("user", *then)][::-1])]
        if distinct:
            repeats = [group[name][1:] == group[name][:-1] for name in ("user", distinct)]
            group = group[np.append(True, ~np.all(repeats, 0))]
        return group

    batches = iter(batches)
    first = next(batches)
    spools = {name: Spool(shop.spool_path(), first.dtype[name]) for name in first.dtype.names or ()}
    for group in by_user(chain([first], batches), most, sort, shop):
        for name, spool in spools.items():
            spool.append(group[name])
    return [spool.array() for spool in spools.values()]
