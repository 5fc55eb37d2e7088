"""Moving runs of consecutive rows to and from workers, each of which holds every n-th row."""

from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import Tensor

from ctrdist.workers import Workers


def rounds(rows: int, rows_each: int, workers: int) -> Iterator[list[tuple[int, range]]]:
    """Numbered runs of all rows, in groups with one for each worker by rank."""
    runs = list(enumerate(range(start, min(start + rows_each, rows)) for start in range(0, rows, rows_each)))
    return (runs[first : first + workers] for first in range(0, len(runs), workers))


def _places(rows: range, rank: int, size: int) -> tuple[slice, slice]:
    """Where a worker's rows of a run lie in its stripe, and in the run."""
    offset = (rank - rows.start) % size
    first = (rows.start + offset) // size
    return slice(first, first + len(rows[offset::size])), slice(offset, None, size)


def collect(stripe: Tensor, rows: range, receiver: int, workers: Workers) -> Tensor | None:
    """The run, on the receiver only."""
    size, own = workers.size, stripe[_places(rows, workers.rank, workers.size)[0]]
    if size == 1:
        return own
    mine = stripe.new_empty(-(-len(rows) // size), *stripe.shape[1:])
    mine[: len(own)] = own
    parts = [torch.empty_like(mine) for _ in range(size)] if workers.rank == receiver else None
    dist.gather(mine, parts, receiver)
    if parts is None:
        return None
    run = stripe.new_empty(len(rows), *stripe.shape[1:])
    for rank, part in enumerate(parts):
        target = run[_places(rows, rank, size)[1]]
        target.copy_(part[: len(target)])
    return run


def distribute(stripe: Tensor, rows: range, run: Tensor | None, sender: int, workers: Workers) -> None:
    """The reverse of `collect`."""
    size, own = workers.size, stripe[_places(rows, workers.rank, workers.size)[0]]
    if size == 1:
        assert run is not None
        own.copy_(run)
        return
    mine, parts = stripe.new_empty(-(-len(rows) // size), *stripe.shape[1:]), None
    if run is not None:
        parts = [torch.zeros_like(mine) for _ in range(size)]
        for rank, part in enumerate(parts):
            source = run[_places(rows, rank, size)[1]]
            part[: len(source)] = source
    dist.scatter(mine, parts, sender)
    own.copy_(mine[: len(own)])
