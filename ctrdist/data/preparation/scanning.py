"""The one pass over the raw inputs, which leaves their rows on disk as keyed pieces."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import BaseModel

from ctrdist.data.encoding.keyed import Keyed
from ctrdist.data.encoding.parser import Passed, RowParser
from ctrdist.data.preparation.workshop import Workshop
from ctrdist.data.reading.chunk import Block
from ctrdist.data.reading.files import Input
from ctrdist.data.reading.inputs import read_inputs

R = TypeVar("R")


class Scanned(BaseModel):
    """One block's pieces, by file name, with their numbers of rows."""

    pieces: dict[str, int]
    unlabelled: list[str]
    passed: Passed

    @property
    def files(self) -> list[str]:
        return [*self.pieces, *self.unlabelled]


@dataclass(frozen=True)
class Pieces:
    """The rows of the inputs of one role, numbered in order. Those that were skipped have no number."""

    paths: list[Path]
    starts: np.ndarray
    passed: Passed
    unlabelled: list[Path]
    """The users and items of rows with one of `drop_labels`."""

    def __len__(self) -> int:
        return int(self.starts[-1])

    def map(self, work: Callable[[slice, Keyed], R], shop: Workshop, stage: str) -> Iterator[R]:
        """Works on each piece, given with its rows' numbers, and yields the results in order."""

        def run(number: int) -> R:
            return work(slice(*self.starts[number : number + 2].tolist()), Keyed.load(self.paths[number]))

        meter = shop.meter(stage)
        for number, result in enumerate(shop.map(run, range(len(self.paths)))):
            yield result
            meter.add(int(self.starts[number + 1] - self.starts[number]), self.starts[number + 1] / len(self))
        meter.finish()

    def between(self, start: int, stop: int) -> Iterator[tuple[slice, Keyed]]:
        for number in range(np.searchsorted(self.starts, start, "right") - 1, np.searchsorted(self.starts[:-1], stop)):
            first, last = self.starts[number : number + 2].tolist()
            rows = slice(max(start, first), min(stop, last))
            yield rows, Keyed.load(self.paths[number]).between(rows.start - first, rows.stop - first)


def write_block(folder: Path, name: str, block: Block, parser: RowParser) -> Scanned:
    pieces, unlabelled, passed = dict[str, int](), list[str](), Passed()
    for parsed in parser.parse(block):
        passed = passed.then(parsed.passed, parser.source.label)
        if len(parsed.chunk):
            path = folder / f"{name}-{len(pieces)}.safetensors"
            parsed.keyed.save(path)
            pieces[path.name] = len(parsed.chunk)
        if parsed.unlabelled is not None:
            unlabelled.append(f"{name}-unlabelled-{len(unlabelled)}.safetensors")
            Keyed(parsed.unlabelled, {}).save(folder / unlabelled[-1])
    return Scanned(pieces=pieces, unlabelled=unlabelled, passed=passed)


def scan(role: str, inputs: list[Input], parser: RowParser, shop: Workshop) -> Pieces:
    source, counts = parser.source, Counter[int]()

    def named_blocks() -> Iterator[tuple[int, str, Block]]:
        for number, block in read_inputs(inputs, source, parser.wanted, skips=source.skip_bad_rows):
            counts[number] += 1
            yield number, f"{role}-{number}-{counts[number]}", block

    def write(name: str, block: Block) -> tuple[Scanned, list[Path]]:
        scanned = write_block(shop.scratch, name, block, parser)
        return scanned, [shop.scratch / file for file in scanned.files]

    def run(entry: tuple[int, str, Block]) -> tuple[int, float, Scanned]:
        number, name, block = entry
        return number, block.fraction, shop.once(name, Scanned, lambda: write(name, block))

    return join_blocks(role, shop.map(run, named_blocks()), source.label, shop)


def join_blocks(role: str, blocks: Iterable[tuple[int, float, Scanned]], label: str, shop: Workshop) -> Pieces:
    """Each block comes with its input's number, and the share of all inputs that has been read with it."""
    meter, sizes, passed, current = shop.meter(f"Reading {role}"), dict[str, int](), Passed(), -1
    unlabelled: list[Path] = []
    for number, fraction, scanned in blocks:
        passed, current = passed.then(scanned.passed, label, same_file=number == current), number
        sizes |= scanned.pieces
        unlabelled += [shop.scratch / file for file in scanned.unlabelled]
        meter.add(sum(scanned.pieces.values()), fraction)
    meter.finish()
    return Pieces([shop.scratch / file for file in sizes], np.cumsum([0, *sizes.values()]), passed, unlabelled)
