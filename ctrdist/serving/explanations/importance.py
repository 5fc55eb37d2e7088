"""How much worse a model does when one field's values are shuffled among the rows (Breiman, 2001)."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ctrdist.config.job import LOSSES
from ctrdist.data.reading.chunk import Chunk
from ctrdist.data.rows import DOCUMENT, IDS, LIST, NUMBERS, SCALES, VECTOR, Rows
from ctrdist.errors import DataError
from ctrdist.progress import Meter
from ctrdist.scoring.scorer import Scorer, measure


def sample_rows(encoded: Iterable[tuple[Chunk, Rows]], count: int) -> Rows:
    """An even sample in random order, however the input is sorted. It holds no more than that and one chunk."""
    random, kept, draws = np.random.default_rng(0), list[Rows](), np.empty(0)
    for _, rows in encoded:
        draws = np.append(draws, random.random(len(rows)))
        lowest = np.argsort(draws)[:count]
        kept, draws = [Rows.concat([*kept, rows]).take(lowest)], draws[lowest]
    if not kept:
        raise DataError("there are no rows to explain")
    return kept[0]


def _columns_of_fields(scorer: Scorer) -> dict[str, dict[str, int | None]]:
    """For each input of the tower, its columns of encoded rows; and its place in those that several fields share."""
    schema, columns = scorer.encoder.schema, dict[str, dict[str, int | None]]()
    numbers = [field for field in schema.single if field.kind == "number"]
    for field in schema.fields:
        if field.single:
            columns[field.name] = {IDS: schema.single.index(field)}
            columns[field.name] |= {NUMBERS: numbers.index(field)} if field in numbers else {}
        else:
            columns[field.name] = dict.fromkeys(prefix + field.name for prefix in (LIST, SCALES, VECTOR))
    for side in scorer.network.tower.documents:
        columns[f"the {side}'s reviews"] = {DOCUMENT + side: None}
    return columns


def _shuffled(rows: Rows, columns: dict[str, int | None], order: np.ndarray) -> Rows:
    changed = dict(rows.only(*(name for name, place in columns.items() if place is None)).take(order).columns)
    for name, place in columns.items():
        if place is not None:
            changed[name] = matrix = rows.array(name).copy()
            matrix[:, place] = matrix[order, place]
    return rows.updated(changed)


def permutation_importance(scorer: Scorer, rows: Rows, repeats: int, meter: Meter) -> dict[str, Any]:
    """`rows` are in random order, so a shuffle within each batch is as good as one over all."""
    fields, random, plain = _columns_of_fields(scorer), np.random.default_rng(0), []
    shuffled: dict[str, list[list[np.ndarray]]] = {name: [[] for _ in range(repeats)] for name in fields}
    for start in range(0, len(rows), scorer.rows_at_once):
        batch = scorer.described(rows.between(start, start + scorer.rows_at_once))
        plain.append(scorer.forward(batch))
        for name, columns in fields.items():
            for outputs in shuffled[name]:
                outputs.append(scorer.forward(_shuffled(batch, columns, random.permutation(len(batch)))))
            meter.add(len(batch) * repeats, meter.rows / (len(rows) * len(fields) * repeats))
    meter.finish()
    base = measure(scorer.task, np.concatenate(plain), rows.truth)
    metrics, entries = [key for key in scorer.task.headline if base[key] is not None], []
    for name, runs in shuffled.items():
        found = [measure(scorer.task, np.concatenate(each), rows.truth) for each in runs]
        entry: dict[str, Any] = {"field": name}
        for key in metrics:
            harm = np.array([each[key] - base[key] for each in found]) * (1 if key in LOSSES else -1)
            entry |= {key: float(harm.mean()), f"{key}_deviation": float(harm.std(ddof=1)) if repeats > 1 else None}
        entries.append(entry)
    entries.sort(key=lambda entry: -float(entry[metrics[0]]))
    return {"metrics": {key: base[key] for key in metrics}, "importance": entries}
