"""Doing the next pieces of work on other threads while the caller uses this one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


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


def in_parallel(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`, results and errors in order, with few items in hand at once. No threads means the caller's."""
    if not threads:
        yield from map(work, items)
        return
    pool, iterator = ThreadPoolExecutor(threads, "ctrdist-data"), iter(items)
    started: deque[Future[R]] = deque()
    try:
        while True:
            try:
                started.append(pool.submit(work, next(iterator)))
            except StopIteration:
                break
            except Exception:
                yield from (future.result() for future in started)  # an earlier item's error comes first
                raise
            if len(started) > threads + 1:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
