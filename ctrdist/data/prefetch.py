"""Producing the next item while the caller works on this one."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetch(items: Iterable[T]) -> Iterator[T]:
    """Yields `items`, computed one ahead on a thread. Their errors are raised in the caller."""
    iterator = iter(items)

    def advance() -> list[T]:
        for item in iterator:
            return [item]
        return []

    with ThreadPoolExecutor(1, "ctrdist-prefetch") as thread:
        upcoming = thread.submit(advance)
        while ready := upcoming.result():
            upcoming = thread.submit(advance)
            yield ready[0]
