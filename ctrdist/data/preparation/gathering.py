"""Building the log: timelines of the training rows, rosters of users and items, and who has seen what."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import chain

import numpy as np
import pyarrow as pa

from ctrdist.config import Side
from ctrdist.data.encoding.encoder import Encoder
from ctrdist.data.encoding.keyed import Keyed
from ctrdist.data.encoding.parser import RowParser
from ctrdist.data.log.log import Log
from ctrdist.data.log.reviews import REVIEWS_FILE, Reviews, as_records
from ctrdist.data.log.roster import COUNT, Roster
from ctrdist.data.log.seen import Seen
from ctrdist.data.log.timeline import Timeline
from ctrdist.data.preparation.grouping import records, sorted_by_user
from ctrdist.data.preparation.scanning import Pieces
from ctrdist.data.preparation.splitting import in_training
from ctrdist.data.preparation.word_vectors import word_vectors
from ctrdist.data.preparation.workshop import Workshop
from ctrdist.data.reading.chunk import Chunk
from ctrdist.data.reading.files import File
from ctrdist.data.rows import KEY, LABELS, MOMENT, NAME, TITLE, WEIGHTS, Ragged, Rows
from ctrdist.data.store import RecordWriter
from ctrdist.data.values.tokens import MISSING_KEY, bytes_as_text

_OTHER: dict[Side, Side] = {"user": "item", "item": "user"}


def gather_log(
    encoder: Encoder, pieces: Mapping[str, Pieces], assigned: np.ndarray, vectors: File | None, shop: Workshop
) -> Log:
    gatherer = _Gatherer(encoder, pieces["train"], assigned, shop)
    timelines = {side: gatherer.timeline(side) for side in _OTHER}
    users, items = (gatherer.roster(side, timeline) for side, timeline in timelines.items())
    reviews = gatherer.reviews(vectors) if encoder.source.named("reviews") else None
    kept: dict[str, Timeline] = {side: each for side, each in timelines.items() if reviews or side == "user"}
    return Log(users, items, gatherer.seen(pieces, items), kept, reviews)


class _Gatherer:
    def __init__(self, encoder: Encoder, pieces: Pieces, assigned: np.ndarray, shop: Workshop) -> None:
        self._encoder, self._pieces, self._assigned, self._shop = encoder, pieces, assigned, shop

    def timeline(self, side: Side) -> Timeline:
        def describe(rows: slice, keyed: Keyed) -> np.ndarray:
            owners, others = (keyed.rows.array(KEY[each]) for each in (side, _OTHER[side]))
            events = records(
                user=owners,
                times=keyed.rows.array(MOMENT),
                others=others,
                labels=keyed.rows.array(LABELS),
                rows=np.arange(rows.start, rows.stop),
                words=self._encoder.review_codes(keyed).lengths,
            )
            return events[in_training(self._assigned[rows]) & (owners != MISSING_KEY) & (others != MISSING_KEY)]

        described = self._pieces.map(describe, self._shop, f"Gathering each {side}'s rows")
        return Timeline(*sorted_by_user(described, len(self._pieces), ["times", "rows"], self._shop))

    def roster(self, side: Side, timeline: Timeline) -> Roster:
        """Each one's features are those of its latest training row or, if it has none, of the side files."""
        encoder, source = self._encoder, self._encoder.source
        keys, firsts, counts = np.unique(timeline.owners, return_index=True, return_counts=True)
        latest = np.sort(timeline.rows[firsts + counts - 1])

        def pick(rows: slice, keyed: Keyed) -> Rows:
            chosen = latest[np.searchsorted(latest, rows.start) : np.searchsorted(latest, rows.stop)] - rows.start
            keyed = Keyed(keyed.rows.take(chosen), keyed.distinct)
            return self._entries(side, keyed)

        names = [pa.nulls(1, pa.string())]
        for name, join in source.joined.items():
            if join.key == getattr(source, side):
                names.append(bytes_as_text(encoder.sides[name].rows.ragged(NAME))[1:])
        listed = pa.concat_arrays(names)
        chunk = Chunk({getattr(source, side): listed}, np.arange(len(listed)), str)
        parser = RowParser(source, encoder.sides, labelled=False, logged=True)
        from_side_files = [self._entries(side, keyed) for keyed in parser.parse_partial(chunk)]
        entries = Rows.concat([*self._pieces.map(pick, self._shop, f"Listing {side}s"), *from_side_files])
        found, first = np.unique(entries.array(KEY[side]), return_index=True)
        known = found != MISSING_KEY
        entries, found = entries.take(np.append(first[~known], first[known])), found[known]
        tally = np.zeros(len(entries), np.int64)
        tally[1 + np.searchsorted(found, keys)] = counts
        return Roster({"keys": found, **entries.updated({COUNT: tally}).to_arrays()})

    def _entries(self, side: Side, keyed: Keyed) -> Rows:
        encoded, source = self._encoder.encode(keyed), self._encoder.source
        columns = {name: column for name, column in encoded.columns.items() if name not in (LABELS, WEIGHTS)}
        columns |= {KEY[_OTHER[side]]: np.full(len(keyed), MISSING_KEY), NAME: keyed.rows.ragged(NAME + side)}
        if side == "item" and source.title:
            joins = [self._encoder.sides[name] for name, join in source.joined.items() if join.has_titles]
            titles = joins[0].rows.only(TITLE).take(joins[0].find(keyed.rows.array(KEY[side]))) if joins else keyed.rows
            columns[TITLE] = titles.ragged(TITLE)
        return Rows(columns)

    def seen(self, pieces: Mapping[str, Pieces], items: Roster) -> Seen:
        def pairs(rows: Rows, held_out: np.ndarray | bool) -> np.ndarray:
            users, found = rows.array(KEY["user"]), items.find(rows.array(KEY["item"]))
            every = records(user=users, item=found, held_out=np.broadcast_to(held_out, len(rows)))
            return every[(users != MISSING_KEY) & (found > 0)]

        def of_role(role: str) -> Iterator[np.ndarray]:
            def describe(rows: slice, keyed: Keyed) -> np.ndarray:
                return pairs(keyed.rows, role != "train" or ~in_training(self._assigned[rows]))

            yield from pieces[role].map(describe, self._shop, "Gathering seen items")
            yield from (pairs(Keyed.load(path).rows, role != "train") for path in pieces[role].unlabelled)

        most = sum(len(each) + each.passed.dropped for each in pieces.values())
        every = chain.from_iterable(map(of_role, pieces))
        return Seen(*sorted_by_user(every, most, ["item", "held_out"], self._shop, distinct="item"))

    def reviews(self, vectors: File | None) -> Reviews:
        def describe(rows: slice, keyed: Keyed) -> tuple[np.ndarray, Ragged]:
            chosen = np.flatnonzero(in_training(self._assigned[rows]))
            return rows.start + chosen, self._encoder.review_codes(keyed).take(chosen)

        def each_piece() -> Iterator[tuple[np.ndarray, Ragged]]:
            return self._pieces.map(describe, self._shop, "Reading reviews")

        with closing(RecordWriter(self._shop.folder / REVIEWS_FILE)) as writer:
            for numbers, reviews in each_piece():
                writer.write(as_records(numbers, reviews))
            writer.sync()
        name = str(self._encoder.source.named("reviews"))
        vocabulary, size = self._encoder.vocabularies[name], self._encoder.source.features[name].size
        return Reviews(writer.path, word_vectors(vocabulary, lambda: (r for _, r in each_piece()), size, vectors))
