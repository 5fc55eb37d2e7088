"""The one encoder, from keyed rows to table codes, for training, evaluation and prediction."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from ctrdist.config import Feature, Source
from ctrdist.data.arrays import map_arrays, save_arrays, under
from ctrdist.data.encoding.histories import Events
from ctrdist.data.encoding.keyed import KEYS, NUMBER, TIME, USER, Keyed
from ctrdist.data.encoding.scaler import Scaler
from ctrdist.data.encoding.sides import SideTable
from ctrdist.data.encoding.vocabulary import UNKNOWN, Vocabulary
from ctrdist.data.log.log import Log
from ctrdist.data.log.reviews import REVIEWS_FILE
from ctrdist.data.rows import (
    IDS,
    JOINED,
    LIST,
    MOMENT,
    NUMBERS,
    SCALES,
    VECTOR,
    Column,
    Ragged,
    Rows,
    flat,
    shaped_like,
)
from ctrdist.data.values.lists import is_weighted
from ctrdist.files import write_json
from ctrdist.schema import Field, FieldKind, Ratings, Schema, Text

SPEC_FILE, ARRAYS_FILE = "encoder.json", "encoder.safetensors"

_KINDS: dict[str, FieldKind] = {
    "numeric": "number",
    "list": "list",
    "sequence": "sequence",
    "history": "sequence",
    "vector": "vector",
    "interest": "vector",
    "match": "vector",
    "popularity": "vector",
    "rated": "list",
}

_EVENT_PARTS = ("users", "times", "codes")

Arrays = Mapping[str, np.ndarray]


def encoder_files(schema: Schema) -> list[str]:
    return [SPEC_FILE, ARRAYS_FILE, *[REVIEWS_FILE] * bool(schema.text)]


class UnknownTally(BaseModel):
    """For each feature, how many ids had no row of their own; and for each side file, how many keys were not in it."""

    counts: dict[str, tuple[int, int]] = {}

    def add(self, other: "UnknownTally") -> None:
        for name, (unknown, total) in other.counts.items():
            before = self.counts.get(name, (0, 0))
            self.counts[name] = before[0] + unknown, before[1] + total

    @property
    def shares(self) -> dict[str, float]:
        return {name: unknown / max(total, 1) for name, (unknown, total) in self.counts.items()}


class Lineage(BaseModel):
    """What a later warm start needs to know of the training rows."""

    rows: int = 0
    """With those of the runs that this one started from."""
    earlier_rows: int = 0
    """Those runs' alone."""
    files: list[str] = []
    """Their checksums, if there is a log."""


class _Spec(BaseModel):
    source: Source
    scalers: dict[str, Scaler]
    ratings: Ratings | None = None
    lineage: Lineage = Lineage()


class Encoder:
    """All that was fitted. Any of its arrays may be memory-mapped."""

    def __init__(
        self,
        source: Source,
        scalers: dict[str, Scaler],
        keys: Arrays,
        edges: Arrays,
        sides: Mapping[str, SideTable],
        ratings: Ratings | None = None,
    ) -> None:
        self.ratings = ratings
        self.source, self.sides, self.scalers, self.edges = source, sides, scalers, edges
        self.vocabularies = {name: Vocabulary(ascending) for name, ascending in keys.items()}
        self.events: dict[str, Events] = {}
        self.log: Log | None = None
        self.lineage = Lineage()
        self.ages: Arrays = {}
        """After a warm start, the number of runs for which each key of a vocabulary has gone unseen."""

    @cached_property
    def schema(self) -> Schema:
        features, text = dict(self.source.features), None
        if self.log and self.log.reviews:
            length = features.pop(str(self.source.named("reviews"))).kept_length
            text = Text(max_length=length, word_size=self.log.reviews.vectors.shape[1])
        tables = {name: self._table_rows(name, each) for name, each in features.items() if not each.table}
        fields, items = tuple(map(self._field, features)), len(self.log.items) if self.log else None
        labels = self.source.labels if self.source.other_labels else ()
        return Schema(fields=fields, tables=tables, ratings=self.ratings, text=text, items=items, labels=labels)

    def _field(self, name: str) -> Field:
        source, feature = self.source, self.source.features[name]
        kind = _KINDS.get(feature.type, "id")
        is_key = feature.type == "categorical" and source.column_of(name) in (source.user, source.item)
        return Field(
            name=name,
            kind=kind,
            table=source.table_of(name),
            group=feature.group,
            max_length=feature.kept_length if kind in ("list", "sequence") else 1,
            weighted=is_weighted(feature) or feature.type == "rated",
            side=source.side_of(name) if source.user else None,
            role=feature.type if feature.from_log else "key" if is_key else None,
        )

    def _table_rows(self, name: str, feature: Feature) -> int:
        """Row 0 stands for a missing number or vector. Each of their numbers scales a row of its own."""
        if feature.type in ("numeric", "vector", "match", "popularity"):
            return 1 + (feature.size or 1)
        if feature.type == "interest":
            return self.rows_of(str(feature.of))
        if feature.type == "rated":
            assert self.log is not None
            return len(self.log.items.rows)
        if feature.type == "quantile_buckets":
            return 2 + len(self.edges[name])
        return feature.hash_buckets or len(self.vocabularies[name])

    def rows_of(self, feature: str) -> int:
        table = self.source.table_of(feature)
        return self._table_rows(table, self.source.features[table])

    def vocabulary_of(self, table: str) -> Vocabulary | None:
        """What numbers a table's rows. None if they mean the same whatever the data."""
        feature = self.source.features[table]
        if feature.type == "interest":
            return self.vocabulary_of(self.source.table_of(str(feature.of)))
        return Vocabulary(self.log.items.keys) if self.log and feature.type == "rated" else self.vocabularies.get(table)

    def codes(self, keyed: Keyed, feature: str) -> Column:
        """The table rows of a feature's keys."""
        table, keys = self.source.table_of(feature), keyed.distinct[KEYS + feature]
        if buckets := self.source.features[table].hash_buckets:
            codes = (keys % np.uint64(buckets)).astype(np.int32)
        else:
            codes = self.vocabularies[table].codes(keys)
        slots = keyed.rows.column(KEYS + feature)
        return shaped_like(slots, codes.take(flat(slots)))

    def review_codes(self, keyed: Keyed) -> Ragged:
        """The words of each logged row's review that are in the vocabulary."""
        if not (name := self.source.named("reviews")):
            return Ragged(np.empty(0, np.int32), np.zeros(len(keyed), np.int32))
        codes = self.codes(keyed, name)
        assert isinstance(codes, Ragged)
        return codes.where(codes.values != UNKNOWN)

    def encode(self, keyed: Keyed) -> Rows:
        rows = keyed.rows
        carried = rows.only(MOMENT, *(JOINED + name for name in self.sides))
        columns, ids, numbers = {**rows.truth.columns, **carried.columns}, [], []
        for name in self.source.in_rows:
            if (feature := self.source.features[name]).type == "numeric":
                values = self.scalers[name].scale(rows.array(NUMBER + name))
                ids.append(~np.isnan(values))
                numbers.append(np.nan_to_num(values, nan=1.0))
            elif feature.type == "quantile_buckets":
                values = rows.array(NUMBER + name)
                ids.append(np.where(np.isnan(values), 0, 1 + np.searchsorted(self.edges[name], values)))
            elif feature.type == "vector":
                values = self.scalers[name].scale(rows.array(VECTOR + name))
                columns[VECTOR + name] = np.hstack([np.isnan(values[:, :1]), np.nan_to_num(values)], dtype=np.float32)
            elif feature.type == "history":
                users, times = rows.array(USER + name), rows.array(TIME + name)
                columns[LIST + name] = self.events[name].before(users, times, feature.kept_length)
            elif isinstance(codes := self.codes(keyed, name), Ragged):
                columns |= {LIST + name: codes, **rows.only(SCALES + name).columns}
            else:
                ids.append(codes)
        columns[IDS] = np.array(ids, np.int32).reshape(len(ids), len(rows)).T.copy()
        if numbers:
            columns[NUMBERS] = np.array(numbers, np.float32).T.copy()
        return Rows(columns)

    def unknown(self, rows: Rows) -> UnknownTally:
        zeros = (rows.array(IDS) == UNKNOWN).sum(0, dtype=np.int32).tolist()
        counts = {field.name: (count, len(rows)) for field, count in zip(self.schema.single, zeros, strict=True)}
        for field in self.schema.fields:
            if field.ragged and not field.role:
                codes = rows.ragged(LIST + field.name).values
                counts[field.name] = len(codes) - int(np.count_nonzero(codes)), len(codes)
        counts = {name: counts[name] for name in self.source.in_rows if self.source.table_of(name) in self.vocabularies}
        for name in self.sides:
            counts[f"joins.{name}"] = len(rows) - int(rows.array(JOINED + name).sum()), len(rows)
        return UnknownTally(counts=counts)

    def save(self, folder: Path) -> None:
        spec = _Spec(source=self.source, scalers=self.scalers, ratings=self.ratings, lineage=self.lineage)
        write_json(folder / SPEC_FILE, spec.model_dump(mode="json", exclude_none=True))
        arrays = {f"keys/{name}": vocabulary.keys for name, vocabulary in self.vocabularies.items()}
        arrays |= {f"edges/{name}": edges for name, edges in self.edges.items()}
        arrays |= {f"ages/{name}": ages for name, ages in self.ages.items()}
        for number, name in enumerate(self.source.joined):
            arrays |= {f"side/{number}/{key}": array for key, array in self.sides[name].arrays.items()}
        for name, events in self.events.items():
            arrays |= {
                f"event_{part}/{name}": array for part, array in zip(_EVENT_PARTS, events.arrays.values(), strict=True)
            }
        if self.log:
            arrays |= {f"log/{key}": array for key, array in self.log.arrays.items()}
        save_arrays(folder / ARRAYS_FILE, arrays)

    @classmethod
    def load(cls, folder: Path) -> "Encoder":
        spec, arrays = _Spec.model_validate_json((folder / SPEC_FILE).read_bytes()), map_arrays(folder / ARRAYS_FILE)
        sides = {name: SideTable(under(arrays, f"side/{number}/")) for number, name in enumerate(spec.source.joined)}
        encoder = cls(spec.source, spec.scalers, under(arrays, "keys/"), under(arrays, "edges/"), sides, spec.ratings)
        encoder.lineage, encoder.ages = spec.lineage, under(arrays, "ages/")
        for name in spec.source.histories:
            encoder.events[name] = Events(*(arrays[f"event_{part}/{name}"] for part in _EVENT_PARTS))
        if spec.source.user:
            encoder.log = Log.from_arrays(under(arrays, "log/"), folder)
        return encoder
