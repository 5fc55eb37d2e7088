"""Synthetic click logs in Criteo's layout, for demonstrations and speed tests. They say nothing about accuracy."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ctrdist.config.presets import CRITEO_COUNTS, CRITEO_IDS
from ctrdist.data.reading.files import compression_of
from ctrdist.files import replacing
from ctrdist.hashing import mix_each, salt, uniform
from ctrdist.progress import Meter, Progress, silent

KAGGLE_CARDINALITIES = (
    *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194),
    *(27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
)
_CHUNK_ROWS = 65_536
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def _hex_tokens(ids: np.ndarray, column: str) -> pa.Array:
    words = mix_each(ids, salt("token", column)).astype(np.uint32)
    digits = _HEX_DIGITS[(words[:, None] >> np.arange(0, 32, 4, dtype=np.uint32)) & 15]
    offsets = np.arange(0, 8 * len(ids) + 1, 8, dtype=np.int32)
    return pa.StringArray.from_buffers(len(ids), pa.py_buffer(offsets), pa.py_buffer(digits))


def zipf_ids(size: int, count: int, random: np.random.Generator) -> np.ndarray:
    return ((size + 1.0) ** random.random(count)).astype(np.int64) - 1


def _chunk(rows: int, cardinalities: Sequence[int], random: np.random.Generator) -> pa.Table:
    """Ids follow Zipf's law. Clicks follow an effect for each value, and products of effects between columns."""
    columns, logits = {}, np.full(rows, -1.4)
    for number, name in enumerate(CRITEO_COUNTS):
        normal = random.standard_normal(rows)
        logits += 0.15 * (-1) ** number * normal
        counts = np.exp(1 + number % 4 + 1.5 * normal).astype(np.int64)
        columns[name] = pa.array(counts, mask=random.random(rows) < 0.1 * (number % 5))
    previous = np.zeros(rows)
    for number, (name, size) in enumerate(zip(CRITEO_IDS, cardinalities, strict=True)):
        ids = zipf_ids(size, rows, random)
        effect = 2 * uniform(ids, salt("effect", name)) - 1
        logits += 0.3 * effect + 0.4 * effect * previous
        previous = effect
        missing = random.random(rows) < (0.3 if number % 6 == 5 else 0)
        columns[name] = pc.if_else(missing, None, _hex_tokens(ids, name))
    clicks = random.random(rows) < 1 / (1 + np.exp(-logits))
    return pa.table({"label": clicks.astype(np.int8), **columns})


def write_criteo_log(
    path: Path,
    rows: int,
    *,
    seed: int = 0,
    max_ids: int | None = None,
    header: bool = False,
    progress: Progress = silent,
) -> None:
    """Writes tab-separated rows, compressed if the name says so. Logs of any seed follow the same click model."""
    cardinalities = [min(size, max_ids or size) for size in KAGGLE_CARDINALITIES]
    random, meter = np.random.default_rng(seed), Meter("Generating", progress)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with replacing(path) as scratch, pa.output_stream(str(scratch), compression_of(path.name)) as stream:
        if header:
            stream.write("\t".join(["label", *CRITEO_COUNTS, *CRITEO_IDS]).encode() + b"\n")
        for start in range(0, rows, _CHUNK_ROWS):
            table = _chunk(min(_CHUNK_ROWS, rows - start), cardinalities, random)
            pyarrow.csv.write_csv(table, stream, options)
            meter.add(len(table), (start + len(table)) / rows)
    meter.finish()
