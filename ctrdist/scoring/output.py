"""Writing scores and recommendations to a file."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from ctrdist.data.reading.chunk import Chunk
from ctrdist.errors import ConfigError, DataError
from ctrdist.files import FORMULA_START, replacing

SCORE = "score"


def score_columns(labels: Sequence[str]) -> list[str]:
    return [SCORE, *(f"{SCORE}_{label}" for label in labels[1:])]


def write_scores(
    scored: Iterable[tuple[Chunk, np.ndarray]], keep: Sequence[str], labels: Sequence[str], path: Path
) -> int:
    """Writes the kept columns and the scores, and returns the row count. On an error the old file stays."""
    names = score_columns(labels)
    for name in (name for name in names if name in keep):
        raise ConfigError(f"cannot keep a column named {name}, since the scores take that name")
    tables = (
        pa.table([*(chunk.columns[name] for name in keep), *scores.reshape(len(chunk), -1).T], [*keep, *names])
        for chunk, scores in scored
    )
    return _write(tables, pa.schema(dict.fromkeys(keep, pa.string()) | dict.fromkeys(names, pa.float32())), path)


def write_recommendations(tables: Iterator[pa.Table], schema: pa.Schema, path: Path) -> int:
    """In a CSV file, a title that a spreadsheet would take for a formula gets an apostrophe before it."""

    def guarded(table: pa.Table) -> pa.Table:
        titles = pc.replace_substring_regex(table["title"], FORMULA_START, r"'\1")
        return table.set_column(schema.get_field_index("title"), "title", titles)

    return _write(
        map(guarded, tables) if "title" in schema.names and path.suffix.lower() == ".csv" else tables, schema, path
    )


def _write(tables: Iterator[pa.Table], if_none: pa.Schema, path: Path) -> int:
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise ConfigError(f"{path}: the output's name must end in .csv or .parquet")
    first = next(tables, if_none.empty_table())
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = 0
    try:
        with replacing(path) as scratch, _open_writer(scratch, first.schema, suffix) as writer:
            for table in chain([first], tables):
                writer.write_table(table.cast(first.schema))
                rows += len(table)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(f"cannot write the kept columns to {path}: {error}") from None
    return rows


def _open_writer(path: Path, schema: pa.Schema, suffix: str) -> pyarrow.csv.CSVWriter | pyarrow.parquet.ParquetWriter:
    if suffix == ".parquet":
        return pyarrow.parquet.ParquetWriter(path, schema)
    plain_names = not any(mark in name for name in schema.names for mark in ',"\r\n')
    options = pyarrow.csv.WriteOptions(quoting_header="none" if plain_names else "needed")
    return pyarrow.csv.CSVWriter(str(path), schema, write_options=options)
