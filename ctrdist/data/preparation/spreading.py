"""The pass over the raw inputs with each file parsed on another machine. Its pieces come back, and are the same."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from pydantic import BaseModel

from ctrdist.data.encoding.parser import RowParser
from ctrdist.data.preparation.scanning import Pieces, Scanned, join_blocks, write_block
from ctrdist.data.preparation.workshop import Workshop
from ctrdist.data.reading.files import File, Input
from ctrdist.data.reading.inputs import read_inputs
from ctrdist.data.threads import in_parallel
from ctrdist.errors import ReadError
from ctrdist.progress import Note

Delivery = tuple[Scanned, dict[str, bytes]]


class Elsewhere(Protocol):
    at_once: int

    def stream(self, work: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """Runs a generator on some machine."""


class _ScannedFile(BaseModel):
    blocks: list[Scanned]
    elsewhere: bool


def _parse(name: str, origin: Input, parser: RowParser) -> Iterator[Delivery]:
    blocks = read_inputs([origin], parser.source, parser.wanted, skips=parser.source.skip_bad_rows)
    for count, (_, block) in enumerate(blocks, 1):
        with tempfile.TemporaryDirectory(prefix="ctrdist-") as folder:
            scanned = write_block(Path(folder), f"{name}-{count}", block, parser)
            yield scanned, {file: Path(folder, file).read_bytes() for file in scanned.files}


def _parse_if_same(name: str, origin: File, parser: RowParser, notes: Path, content: str) -> Iterator[Delivery]:
    """A machine may lack the file, or have another under its name."""
    if origin.fingerprint(notes) != content:
        raise ReadError(f"{origin} differs here")
    yield from _parse(name, origin, parser)


def scan_elsewhere(
    role: str, inputs: list[Input], parser: RowParser, shop: Workshop, elsewhere: Elsewhere, cache: Path
) -> Pieces:
    def receive(deliveries: Iterator[Delivery]) -> list[Scanned]:
        blocks = []
        for scanned, files in deliveries:
            blocks.append(scanned)
            for file, content in files.items():
                (shop.scratch / file).write_bytes(content)
        return blocks

    def write(name: str, origin: Input) -> tuple[_ScannedFile, list[Path]]:
        assert isinstance(origin, File)
        notes, done = cache / "checksums", True
        try:
            blocks = receive(
                elsewhere.stream(partial(_parse_if_same, name, origin, parser, notes, origin.fingerprint(notes)))
            )
        except ReadError:
            blocks, done = receive(_parse(name, origin, parser)), False
        return _ScannedFile(blocks=blocks, elsewhere=done), [
            shop.scratch / file for each in blocks for file in each.files
        ]

    def run(number: int) -> _ScannedFile:
        return shop.once(f"{role}-{number}", _ScannedFile, partial(write, f"{role}-{number}", inputs[number]))

    def blocks() -> Iterator[tuple[int, float, Scanned]]:
        by_tasks = 0
        for number, found in enumerate(in_parallel(run, range(len(inputs)), elsewhere.at_once)):
            by_tasks += found.elsewhere
            yield from ((number, (number + 1) / len(inputs), block) for block in found.blocks)
        others = " The rest could not be read on other nodes, and were parsed here." * (by_tasks < len(inputs))
        shop.progress(Note(f"Tasks on the cluster parsed {by_tasks} of the {len(inputs)} {role} files.{others}"))

    return join_blocks(role, blocks(), parser.source.label, shop)
