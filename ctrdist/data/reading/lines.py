"""Text files as blocks of whole lines, which can then be parsed side by side."""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ctrdist.data.reading.files import File, compression_of
from ctrdist.errors import DataError

MAX_LINE_BYTES = 8 * 2**20
BLOCK_BYTES = MAX_LINE_BYTES  # so only a line that crosses into the next block can be too long
HEAD_LINES = 50
_HEAD_BYTES = 2**16

RecordEnd = Callable[[bytes], int]
"""Where the last whole record of some lines ends."""


@dataclass(frozen=True)
class Lines:
    """`count` lines, the first of them numbered `first`, in UTF-8 and each ending in a line feed."""

    text: bytes
    first: int
    count: int
    file: File
    encoding: str
    fraction: float

    def place(self, line: int) -> str:
        return f"{self.file}, line {line}"

    def check_encoding(self) -> None:
        if not self.text.isascii():
            self.split()

    def split(self) -> list[str]:
        try:
            return self.text.decode().split("\n")[:-1]
        except UnicodeDecodeError as error:
            raise _not_text(self.place(self.first + self.text.count(b"\n", 0, error.start)), self.encoding) from None


def _not_text(place: str, encoding: str) -> DataError:
    return DataError(f"{place}: not {encoding} text; set data.encoding, for example to latin-1 or utf-16")


def _units(file: File, encoding: str, size: int) -> Iterator[tuple[bytes, float]]:
    """The file in UTF-8 with line feeds alone, and the share of it read so far."""
    with file.open() as raw:
        stream = pa.input_stream(raw, compression_of(file.name), buffer_size=size if file.system else None)
        stream, after_return, at_start = pa.transcoding_input_stream(stream, encoding, "utf-8"), False, True
        try:
            while unit := stream.read(size):
                unit = unit.removeprefix(codecs.BOM_UTF8) if at_start else unit
                unit, after_return, at_start = unit.removeprefix(b"\n" * after_return), unit.endswith(b"\r"), False
                if b"\r" in unit:
                    unit = unit.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                yield unit, raw.tell() / max(file.size, 1)
        except UnicodeError:
            raise _not_text(str(file), encoding) from None


def read_lines(
    file: File, encoding: str, *, skip: int = 0, record_end: RecordEnd = len, size: int | None = None
) -> Iterator[Lines]:
    """Passes over the first `skip` lines. `record_end` keeps a record of several lines within one block."""
    line, rest = 1, b""

    def cut(unit: bytes, fraction: float) -> Iterator[Lines]:
        nonlocal line, rest
        whole = unit.rfind(b"\n") + 1
        if len(rest) + (unit.find(b"\n") if whole else len(unit)) > MAX_LINE_BYTES:
            cause = "; is a quote left open?" if b"\n" in rest else ""
            raise DataError(f"{file}, line {line}: longer than the limit of {MAX_LINE_BYTES // 2**20} MB{cause}")
        if not whole:
            rest += unit
            return
        text, rest = b"".join([rest, memoryview(unit)[:whole]]), unit[whole:]
        while line <= skip and text:
            text, line = text[text.index(b"\n") + 1 :], line + 1
        end = record_end(text)
        text, rest = text[:end], text[end:] + rest
        if count := int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))):
            yield Lines(text, line, count, file, encoding, fraction)
            line += count

    for unit, fraction in _units(file, encoding, size or BLOCK_BYTES):
        yield from cut(unit, fraction)
    if rest:
        yield from cut(b"\n", 1.0)
    if rest:
        raise DataError(
            f"{file}, line {line}: a quoted value is not closed; if quotes are plain text, set data.quotes=false"
        )


def read_head(file: File, encoding: str) -> list[tuple[int, str]]:
    """The first lines that are not blank, with their numbers."""
    head: list[tuple[int, str]] = []
    for lines in read_lines(file, encoding, size=_HEAD_BYTES):
        head += [(number, line) for number, line in enumerate(lines.split(), lines.first) if line.strip(" ")]
        if len(head) >= HEAD_LINES or sum(len(line) for _, line in head) > MAX_LINE_BYTES // 4:
            break
    return head[:HEAD_LINES]
