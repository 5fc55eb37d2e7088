"""The one encoder, from raw columns to table codes, for training, evaluation and prediction."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from ctrdist.config import Source
from ctrdist.data.chunk import Chunk
from ctrdist.data.rows import IDS, LABELS, NUMBERS, Column, Ragged, Rows, ragged_column
from ctrdist.data.values import DEFAULT_MAX_LENGTH, LabelParser, feature_keys, parse_numbers
from ctrdist.data.vocabulary import UNKNOWN, KeyCounter, Vocabulary
from ctrdist.files import write_json
from ctrdist.schema import Field, Schema

ENCODER_FILES = SPEC_FILE, VOCABULARY_FILE = "encoder.json", "vocabulary.safetensors"
MAX_DEVIATIONS = 10.0


class Scaler(BaseModel):
    """The running mean and spread of a numeric feature's finite values."""

    count: int = 0
    mean: float = 0.0
    squared_deviations: float = 0.0

    def add(self, numbers: np.ndarray) -> None:
        finite = numbers[np.abs(numbers) < 1e100]  # beyond this a square overflows
        if len(finite):
            total, shift = self.count + len(finite), float(finite.mean()) - self.mean
            self.squared_deviations += float(finite.var()) * len(finite) + shift**2 * self.count * len(finite) / total
            self.mean += shift * len(finite) / total
            self.count = total

    def scale(self, numbers: np.ndarray) -> np.ndarray:
        deviation = (self.squared_deviations / max(self.count, 1)) ** 0.5 or 1.0
        reach = MAX_DEVIATIONS * deviation
        return np.clip(numbers - self.mean, -reach, reach) / deviation


class UnknownTally:
    """How many of each feature's ids had no row of their own."""

    def __init__(self) -> None:
        self._unknown: Counter[str] = Counter()
        self._total: Counter[str] = Counter()

    def add(self, feature: str, codes: np.ndarray) -> None:
        self._unknown[feature] += int(np.count_nonzero(codes == UNKNOWN))
        self._total[feature] += len(codes)

    @property
    def shares(self) -> dict[str, float]:
        return {feature: self._unknown[feature] / max(total, 1) for feature, total in self._total.items()}


class _Spec(BaseModel):
    source: Source
    scalers: dict[str, Scaler]


def _keys(chunk: Chunk, source: Source, name: str) -> np.ndarray | Ragged:
    return chunk.parse(source.column_of(name), partial(feature_keys, feature=source.features[name]))


def _flat(keys: np.ndarray | Ragged) -> np.ndarray:
    return keys.values if isinstance(keys, Ragged) else keys


class Encoder:
    def __init__(self, source: Source, vocabularies: dict[str, Vocabulary], scalers: dict[str, Scaler]) -> None:
        self.source, self._vocabularies, self._scalers = source, vocabularies, scalers

    @classmethod
    def fit(cls, source: Source, training_rows: Iterable[Chunk]) -> "Encoder":
        scalers = {name: Scaler() for name, feature in source.features.items() if feature.type == "numeric"}
        counters = {
            name: KeyCounter()
            for name, feature in source.features.items()
            if not (name in scalers or feature.table or feature.hash_buckets)
        }
        for chunk in training_rows:
            for name in source.features:
                if name in scalers:
                    scalers[name].add(chunk.parse(source.column_of(name), parse_numbers))
                elif source.table_of(name) in counters:
                    counters[source.table_of(name)].add(_flat(_keys(chunk, source, name)))
        vocabularies = {
            name: Vocabulary(counter.frequent(source.features[name].min_count or source.min_count))
            for name, counter in counters.items()
        }
        return cls(source, vocabularies, scalers)

    @property
    def schema(self) -> Schema:
        fields, tables = [], {}
        for name, feature in self.source.features.items():
            table = self.source.table_of(name)
            field = Field(name=name, kind="number" if name in self._scalers else "id", table=table, group=feature.group)
            if feature.type in ("list", "sequence"):
                length = feature.max_length or DEFAULT_MAX_LENGTH
                field = field.model_copy(update={"kind": feature.type, "max_length": length})
            fields.append(field)
            if name == table:
                # A number has two rows: one for when it is missing, and one that it scales.
                tables[name] = 2 if name in self._scalers else feature.hash_buckets or len(self._vocabularies[name])
        return Schema(fields=tuple(fields), tables=tables)

    def encode(self, chunk: Chunk, unknown: UnknownTally, labels: LabelParser | None = None) -> Rows:
        """Encodes the features, and the label too when given a parser for it."""
        columns: dict[str, Column] = {}
        if labels:
            columns[LABELS] = chunk.parse(self.source.label, labels)
        ids, numbers = [], []
        for name in self.source.features:
            if name in self._scalers:
                values = self._scalers[name].scale(chunk.parse(self.source.column_of(name), parse_numbers))
                ids.append(~np.isnan(values))
                numbers.append(np.nan_to_num(values, nan=1.0))
                continue
            keys, table = _keys(chunk, self.source, name), self.source.table_of(name)
            if buckets := self.source.features[table].hash_buckets:
                codes = (_flat(keys) % np.uint64(buckets)).astype(np.int32)
            else:
                codes = self._vocabularies[table].codes(_flat(keys))
                unknown.add(name, codes)
            if isinstance(keys, Ragged):
                columns[ragged_column(name)] = Ragged(codes, keys.lengths)
            else:
                ids.append(codes)
        columns[IDS] = np.array(ids, np.int32).reshape(len(ids), len(chunk)).T.copy()
        if numbers:
            columns[NUMBERS] = np.array(numbers, np.float32).T.copy()
        return Rows(columns)

    def save(self, folder: Path) -> None:
        spec = _Spec(source=self.source, scalers=self._scalers)
        write_json(folder / SPEC_FILE, spec.model_dump(mode="json", exclude_none=True))
        keys = {f"keys/{name}": vocabulary.keys for name, vocabulary in self._vocabularies.items()}
        (folder / VOCABULARY_FILE).write_bytes(safetensors.numpy.save(keys))

    @classmethod
    def load(cls, folder: Path) -> "Encoder":
        spec = _Spec.model_validate_json((folder / SPEC_FILE).read_bytes())
        stored = safetensors.numpy.load_file(folder / VOCABULARY_FILE)
        return cls(spec.source, {name.removeprefix("keys/"): Vocabulary(k) for name, k in stored.items()}, spec.scalers)
