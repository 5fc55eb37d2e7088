"""Made-up encoded rows, to try a model on where there are no real ones."""

import numpy as np

from ctrdist.data.encoding.encoder import Encoder
from ctrdist.data.rows import IDS, KEY, LIST, MOMENT, NUMBERS, SCALES, VECTOR, Column, Ragged, Rows

_LONGEST_LIST = 8


def random_rows(encoder: Encoder, count: int) -> Rows:
    """Every code is as likely as any other."""
    schema, random = encoder.schema, np.random.default_rng(0)
    sizes = np.array([schema.tables[field.table] for field in schema.single], np.int64)
    columns: dict[str, Column] = {IDS: random.integers(sizes, size=(count, len(sizes)), dtype=np.int32)}
    if numbers := sum(field.kind == "number" for field in schema.single):
        columns[NUMBERS] = random.standard_normal((count, numbers), np.float32)
    for field in (field for field in schema.fields if not field.single and field.name in encoder.source.in_rows):
        size = schema.tables[field.table]
        if not field.ragged:
            columns[VECTOR + field.name] = random.standard_normal((count, size), np.float32) / size**0.5
            continue
        lengths = random.integers(min(field.max_length, _LONGEST_LIST) + 1, size=count, dtype=np.int32)
        columns[LIST + field.name] = Ragged(random.integers(size, size=lengths.sum(), dtype=np.int32), lengths)
        if field.weighted:
            columns[SCALES + field.name] = Ragged(random.random(lengths.sum(), np.float32), lengths)
    if log := encoder.log:
        columns |= {
            KEY["user"]: random.choice(log.users.keys, count),
            KEY["item"]: random.choice(log.items.keys, count),
        }
        columns[MOMENT] = np.full(count, np.inf)
    return Rows(columns)
