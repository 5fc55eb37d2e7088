"""Raw rows to keyed rows: the label, the features, and what side files add."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from ctrdist.config import SIDES, Meaning, Source, Split
from ctrdist.data.encoding.features import Columns, Step, feature_steps, run_steps, spelt_columns, text_steps
from ctrdist.data.encoding.keyed import KEYS, NUMBER, TIME, USER, Keyed
from ctrdist.data.encoding.sides import SideTable
from ctrdist.data.reading.chunk import Block, Chunk, Skipped, Wanted
from ctrdist.data.rows import JOINED, KEY, LABELS, MOMENT, NAME, OTHER_LABEL, SCALES, TITLE, VECTOR, WEIGHTS, Rows
from ctrdist.data.values.base import refuse
from ctrdist.data.values.labels import parse_labels, parse_sample_weights
from ctrdist.data.values.times import parse_times
from ctrdist.data.values.tokens import token_keys
from ctrdist.errors import DataError

_PARSED_BYTES = 24 * 2**20
_MOST_ROWS = 2**16


class Passed(BaseModel, frozen=True):
    """What reading some rows of a file passed over or came across."""

    bad: Skipped = Skipped()
    dropped: int = 0
    """Rows with one of `drop_labels`."""
    negatives: dict[int, str] = {}
    """Where a negative was first spelt 0, and -1, in that order."""

    def then(self, later: "Passed", label: str, *, same_file: bool = True) -> "Passed":
        """Adds later rows. In one file, -1, 0 and 1 together are three classes."""
        negatives = dict(self.negatives) if same_file else {}
        for spelling, place in later.negatives.items():
            if negatives and spelling not in negatives:
                raise DataError(
                    f"{place}, column {label}: the label '{spelling}' is not binary, since earlier rows have "
                    f"{-1 - spelling}; see data.drop_labels and data.label_threshold"
                )
            negatives.setdefault(spelling, place)
        return Passed(bad=self.bad + later.bad, dropped=self.dropped + later.dropped, negatives=negatives)


@dataclass(frozen=True)
class Parsed:
    """The same rows, raw and keyed."""

    chunk: Chunk
    keyed: Keyed
    passed: Passed
    unlabelled: Rows | None = None
    """The user and the item of each row with one of `drop_labels`: such a user has still seen the item."""


class RowParser:
    """With a `split` the rows are training files': they must have their weights and the split's columns.

    Only `logged` rows, which may join the log of actions, have their reviews, titles and ids' text read.
    """

    def __init__(
        self,
        source: Source,
        sides: Mapping[str, SideTable],
        *,
        labelled: bool,
        split: Split | None = None,
        logged: bool = False,
        extra: Sequence[str] = (),
    ) -> None:
        self.source, self._sides, self._labelled, self._split = source, sides, labelled, split or Split()
        self._joined = [feature for join in source.joined.values() for feature in join.features]
        self._own = [name for name in source.in_rows if name not in self._joined]
        self._pair = {KEY[side]: str(getattr(source, side)) for side in SIDES if source.user}
        self._shown = {NAME + side: column for side, column in self._pair.items() if logged}
        if logged:
            self._own += filter(None, [source.named("reviews")])
            if source.title and not any(join.has_titles for join in source.joined.values()):
                self._shown[TITLE] = source.title
        self._weight = [source.weight] if labelled and source.weight else []
        self.wanted = self._wanted(extra, weights_required=split is not None)
        # A few bytes of text can become a long row, through a join, a history or a missing vector.
        row_bytes = sum(side.rows.nbytes / len(side.rows) for side in sides.values()) + sum(
            8 + 4 * (feature.size or 0) + 24 * feature.kept_length * (feature.type == "history")
            for feature in source.features.values()
        )
        self._rows_at_once = int(np.clip(_PARSED_BYTES / row_bytes, 16, _MOST_ROWS))

    def _wanted(self, extra: Sequence[str], *, weights_required: bool) -> Wanted:
        source, split = self.source, self._split
        times = [(f.time, f.format) for f in source.histories.values()] + [(split.time, split.time_format)]
        required = [
            *source.labels * self._labelled,
            *(column for name in self._own for column in source.columns_of(name)),
            *(join.key for join in source.joined.values()),
            *(feature.user for feature in source.histories.values()),
            *(column for column, _ in times),
            *[*self._pair.values(), *self._shown.values(), *[source.time] * self._labelled],
            *[split.user, *self._weight * weights_required, *extra],
        ]
        optional = [*self._weight, *(column for name in self._joined for column in source.columns_of(name))]
        optional += filter(None, [source.time])
        times.append((source.time, source.time_format))
        numbers, dates = spelt_columns(source, source.features)
        numbers += [*self._weight, *[source.label] * (source.label_threshold is not None or bool(source.scale))]
        dates += [column for column, pattern in times if column and not pattern]
        return Wanted(
            source.label,
            list(dict.fromkeys(filter(None, required))),
            optional,
            numbers,
            dates,
            self._labelled,
            source.other_labels,
        )

    def parse(self, block: Block) -> Iterator[Parsed]:
        """Yields at least once, and may yield no rows."""
        for piece in block.parse().slices(self._rows_at_once):
            chunk, dropped, pairs = piece, 0, None
            if self._labelled and self.source.drop_labels:
                chunk, columns = run_steps(chunk, lambda chunk: [self._label_step(chunk)])
                unlabelled = np.isnan(np.asarray(columns[LABELS]))
                if self._pair and unlabelled.any():
                    pairs = Rows(run_steps(chunk.where(unlabelled), self._pair_steps)[1])
                chunk, dropped = chunk.where(~unlabelled), int(unlabelled.sum())
            chunk, columns = run_steps(chunk, self._steps)
            negatives = {}
            if self._labelled and not self.source.scale:
                labels = np.asarray(columns[LABELS])
                firsts = sorted((int(np.argmax(labels == s)), s) for s in (0, -1) if (labels == s).any())
                negatives = {spelling: chunk.place_of(row) for row, spelling in firsts}
                columns[LABELS] = np.maximum(labels, 0)
            for name in self._sides:
                self._join(name, chunk, columns)
            passed = Passed(bad=chunk.skipped, dropped=dropped, negatives=negatives)
            yield Parsed(chunk, Keyed.of(columns), passed, pairs)

    def parse_partial(self, chunk: Chunk) -> Iterator[Keyed]:
        """Parses rows that have only some of the columns, as if the others were empty."""
        blanks = dict.fromkeys(self.wanted.required, pa.nulls(len(chunk), pa.string()))
        filled = replace(chunk, columns=blanks | chunk.columns)
        return (parsed.keyed for parsed in self.parse(Block(lambda: filled, 1.0)))

    def _pair_steps(self, chunk: Chunk) -> list[Step]:
        return [(column, partial(_keys, name, chunk, column)) for name, column in self._pair.items()]

    def _label_step(self, chunk: Chunk) -> Step:
        label = self.source.label
        return label, lambda: {LABELS: parse_labels(chunk.columns[label], self.source, chunk.spelling)}

    def _steps(self, chunk: Chunk) -> list[Step]:
        source, split = self.source, self._split
        steps = [self._label_step(chunk)] if self._labelled else []
        steps += [(label, partial(_other_label, chunk, label)) for label in source.other_labels * self._labelled]
        steps += [(column, partial(_weights, chunk, column)) for column in self._weight]
        steps += feature_steps(chunk, source, [*self._own, *self._given_in(chunk)])
        steps += [(join.key, partial(_keys, JOINED + name, chunk, join.key)) for name, join in source.joined.items()]
        steps += self._pair_steps(chunk) + text_steps(chunk, self._shown)
        if self._pair:
            steps.append((str(source.time), partial(self._moments, chunk)))
        for name, user, time, pattern in [
            *((name, feature.user, feature.time, feature.format) for name, feature in source.histories.items()),
            ("", split.user, split.time, split.time_format),
        ]:
            if user:
                steps.append((user, partial(_keys, USER + name, chunk, user)))
            if time:
                steps.append((time, partial(self._instants, TIME + name, chunk, time, pattern)))
        return steps

    def _moments(self, chunk: Chunk) -> Columns:
        if (column := self.source.time) is None or column not in chunk.columns:
            return {MOMENT: np.full(len(chunk), np.inf)}
        return self._instants(MOMENT, chunk, column, self.source.time_format)

    def _instants(self, name: str, chunk: Chunk, column: str, pattern: str | None) -> Columns:
        instants = parse_times(chunk.columns[column], pattern, chunk.spelling, counters=True).instants
        if self._labelled and name != MOMENT:
            refuse(np.isnan(instants), lambda _: "the time is missing")
        return {name: np.nan_to_num(instants, nan=np.inf)}  # a row to score that has no time is of now

    def _given_in(self, chunk: Chunk) -> list[str]:
        """The side files' features for which the rows have columns of their own."""
        return [name for name in self._joined if all(map(chunk.columns.__contains__, self.source.columns_of(name)))]

    def _join(self, name: str, chunk: Chunk, columns: Columns) -> None:
        """Adds a side file's features. A row's own value comes first, so that a new item can bring its attributes."""
        side, given = self._sides[name], self._given_in(chunk)
        found = side.find(np.asarray(columns[JOINED + name]))
        columns[JOINED + name] = found > 0
        for feature in self.source.joined[name].features:
            names = [prefix + feature for prefix in (KEYS, NUMBER, SCALES, VECTOR)]
            rows = side.rows.only(*names).take(found)
            if feature in given:
                has_own = chunk.columns[self.source.column_of(feature)].is_valid().to_numpy(zero_copy_only=False)
                rows = Rows.concat([rows, Rows(columns).only(*names)]).take(
                    np.arange(len(found)) + len(found) * has_own
                )
            columns |= {each: rows.column(each) for each in rows.columns}


def _keys(name: str, chunk: Chunk, column: str) -> Columns:
    return {name: token_keys(chunk.columns[column])}


def _other_label(chunk: Chunk, label: str) -> Columns:
    parsed = parse_labels(chunk.columns[label], Meaning(label=label), chunk.spelling, advises=False)
    refuse(
        (parsed == -1) & (parsed == 0).any(),
        lambda _: "the label '-1' is not binary, since other rows have 0",
        skippable=False,
    )
    return {OTHER_LABEL + label: np.maximum(parsed, 0)}


def _weights(chunk: Chunk, column: str) -> Columns:
    if column not in chunk.columns:
        return {WEIGHTS: np.ones(len(chunk), np.float32)}
    return {WEIGHTS: parse_sample_weights(chunk.columns[column], chunk.spelling)}
