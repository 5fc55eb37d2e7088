"""Raw inputs through a saved encoder."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ctrdist.config import Frame, Reading
from ctrdist.data.encoding.encoder import Encoder, UnknownTally
from ctrdist.data.encoding.parser import Parsed, Passed, RowParser
from ctrdist.data.reading.chunk import Block, Chunk
from ctrdist.data.reading.files import Input
from ctrdist.data.reading.inputs import read_inputs
from ctrdist.data.rows import Rows
from ctrdist.data.threads import in_parallel
from ctrdist.progress import Meter

_CORES_PER_READER = 4  # the tower needs the rest


class RawRows:
    """Yields chunks with their encoded rows, and afterwards knows what was unknown or skipped."""

    def __init__(self, encoder: Encoder, parser: RowParser, reading: Reading, meter: Meter) -> None:
        self._encoder, self._parser, self._reading, self._meter = encoder, parser, reading, meter
        self._unknown, self._passed = UnknownTally(), Passed()

    def read(
        self, inputs: Sequence[Input], chosen: np.ndarray | None = None, *, all_cores: bool = False, tally: bool = True
    ) -> Iterator[tuple[Chunk, Rows]]:
        """`chosen` is a mask over all the rows that are not skipped.

        `tally` counts unknown ids, which is a good part of the work for one row.
        """

        def encode(entry: tuple[int, Block]) -> tuple[int, float, list[tuple[Parsed, Rows]]]:
            number, block = entry
            return (
                number,
                block.fraction,
                [(each, self._encoder.encode(each.keyed)) for each in self._parser.parse(block)],
            )

        blocks = read_inputs(inputs, self._reading, self._parser.wanted, skips=self._reading.skip_bad_rows)
        threads = 0 if isinstance(inputs[0], Frame) else -(-pa.cpu_count() // (1 if all_cores else _CORES_PER_READER))
        current, start = -1, 0
        for number, fraction, pieces in in_parallel(encode, blocks, threads):
            for parsed, rows in pieces:
                self._passed = self._passed.then(parsed.passed, self._encoder.source.label, same_file=number == current)
                chunk, current = parsed.chunk, number
                self._meter.add(len(chunk), fraction)
                if chosen is not None:
                    keep, start = chosen[start : start + len(chunk)], start + len(chunk)
                    chunk, rows = chunk.where(keep), rows.where(keep)
                if len(chunk):
                    if tally:
                        self._unknown.add(self._encoder.unknown(rows))
                    yield chunk, rows
        self._meter.finish()

    def summary(self) -> dict[str, Any]:
        causes = {"bad": self._passed.bad.rows, "drop_labels": self._passed.dropped}
        skipped = {cause: rows for cause, rows in causes.items() if rows}
        example = {"first_bad_row": self._passed.bad.example} if self._passed.bad.rows else {}
        return {"unknown": self._unknown.shares} | ({"skipped_because": skipped} if skipped else {}) | example
