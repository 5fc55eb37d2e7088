"""Actions that came after training, added to a copy of a model's log."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from ctrdist.config import Reading
from ctrdist.data.encoding.encoder import Encoder
from ctrdist.data.encoding.features import Columns, Step, run_steps
from ctrdist.data.encoding.histories import events_in
from ctrdist.data.encoding.keyed import Keyed
from ctrdist.data.encoding.parser import RowParser
from ctrdist.data.log.reviews import as_records
from ctrdist.data.log.timeline import Timeline
from ctrdist.data.reading.chunk import Chunk
from ctrdist.data.reading.files import Input
from ctrdist.data.reading.inputs import read_inputs
from ctrdist.data.rows import KEY, LABELS, MOMENT, Rows
from ctrdist.data.values.base import blank_missing, refuse, through_entries
from ctrdist.data.values.labels import parse_labels
from ctrdist.data.values.tokens import MISSING_KEY, as_text, token_keys


def read_events(inputs: Sequence[Input], encoder: Encoder, reading: Reading, user: str | None) -> Iterator[Keyed]:
    """Each row needs an item, and a user unless `user` stands for all. Its label is NaN if it has none."""
    source, parser = encoder.source, RowParser(encoder.source, encoder.sides, labelled=False, logged=True)
    pair = [str(source.item), str(source.user)]
    required = pair if user is None else pair[:1]
    others = [name for name in parser.wanted.names if name not in required]
    wanted = replace(parser.wanted, required=required, optional=list(dict.fromkeys(others)))

    def named(chunk: Chunk, column: str) -> Columns:
        refuse(token_keys(chunk.columns[column]) == MISSING_KEY, lambda _: "the id is missing")
        return {}

    def labels(chunk: Chunk) -> Columns:
        found = np.full(len(chunk), np.nan, np.float32)
        if source.label in chunk.columns:
            values = chunk.columns[source.label]
            given = blank_missing(as_text(values)).is_valid().to_numpy(zero_copy_only=False)
            with through_entries(given):
                found[given] = parse_labels(values.filter(given), source, chunk.spelling)
        return {LABELS: found if source.scale else np.maximum(found, 0)}

    def steps(chunk: Chunk) -> list[Step]:
        return [*((column, partial(named, chunk, column)) for column in pair), (source.label, partial(labels, chunk))]

    for _, block in read_inputs(inputs, reading, wanted):
        chunk = block.parse().without_empty_rows()
        chunk = replace(chunk, columns={pair[1]: pa.repeat(pa.scalar(user, pa.string()), len(chunk))} | chunk.columns)
        chunk, columns = run_steps(chunk, steps)
        start = 0
        for keyed in parser.parse_partial(chunk):
            yield Keyed(keyed.rows.updated({LABELS: columns[LABELS][start : start + len(keyed)]}), keyed.distinct)
            start += len(keyed)


def with_events(encoder: Encoder, pieces: Sequence[Keyed]) -> Encoder:
    """An encoder whose histories, interests, documents and seen items include these events."""
    assert encoder.log is not None
    source, log = encoder.source, encoder.log
    changed, parts = copy.copy(encoder), []
    changed.events = dict(encoder.events)
    for keyed in pieces:
        for history, events in changed.events.items():
            codes = np.asarray(encoder.codes(keyed, history))
            changed.events[history] = events.adding(*events_in(keyed, codes, source, history))
        parts.append(keyed.rows.only(*KEY.values(), MOMENT, LABELS).updated({"words": encoder.review_codes(keyed)}))
    rows = Rows.concat(parts)
    keys, reviews = {side: rows.array(column) for side, column in KEY.items()}, rows.ragged("words")
    numbers, times = -1 - np.arange(len(rows)), log.timelines["user"].times
    # In a log with times, an action without one is as recent as any.
    newest = max(np.max(each, where=each < np.inf, initial=-np.inf) for each in (times, rows.array(MOMENT)))
    moments = np.minimum(rows.array(MOMENT), newest if newest > -np.inf else np.inf)
    timelines = {}
    for side, timeline in log.timelines.items():
        others = keys["item" if side == "user" else "user"]
        new = Timeline(keys[side], moments, others, rows.array(LABELS), numbers, reviews.lengths)
        timelines[side] = timeline.adding(new, np.ones(len(rows), bool))
    changed.log = replace(
        log,
        timelines=timelines,
        seen=log.seen.adding(keys["user"], log.items.find(keys["item"])),
        reviews=log.reviews and replace(log.reviews, added=as_records(numbers, reviews)),
    )
    return changed
