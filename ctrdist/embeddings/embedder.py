"""From a batch's codes to a tower's input, through each distinct row once."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctrdist.config import SIDES
from ctrdist.data.rows import DOCUMENT, IDS, LIST, NUMBERS, SCALES, VECTOR, WORDS, Rows
from ctrdist.embeddings.kernels import distinct_in_two, gather
from ctrdist.embeddings.layout import RowLayout
from ctrdist.errors import DataError
from ctrdist.layers import Document, Embedded, FieldAwarePairs, Sequence
from ctrdist.schema import Field, Fields


@dataclass(frozen=True)
class Bags:
    """A list field's slots end to end, with its lengths. A vector has the same slots in every row, so no lengths."""

    slots: Tensor
    lengths: Tensor | None
    scales: Tensor | None
    index: Tensor | None
    """Each row's list, if rows share them."""

    def for_rows(self, values: Tensor) -> Tensor:
        return values if self.index is None else values.index_select(0, self.index)


@dataclass(frozen=True)
class Lookup:
    """A batch's distinct table rows, and where each of its ids falls among them. It holds no weights."""

    dense: Tensor
    sparse: Tensor
    """Counted from the first sparse row."""
    slots: Tensor
    """(batch, fields with one id), as positions in `dense` followed by `sparse`."""
    scales: Tensor | None
    others: dict[str, Bags]
    """The fields that are lists or vectors."""
    documents: dict[str, Document]


class RowSource(Protocol):
    """Tables, wherever they are: being trained, here or over workers, or saved."""

    layout: RowLayout
    dense_rows: int
    device: torch.device

    def fetch(self, lookup: Lookup) -> Tensor:
        """The values of the lookup's distinct rows."""


class RowReader(Protocol):
    """The network that the rows are for."""

    fields: Fields
    learns_pooling: bool

    @property
    def pairs_from_rows(self) -> FieldAwarePairs | None:
        """Given if field-aware products are all that it needs of the vectors v_ij."""

    def per_id(self, rows: Tensor) -> Tensor: ...


class Embedder:
    def __init__(self, reader: RowReader, source: RowSource) -> None:
        self._reader, fields = reader, reader.fields
        self._fields, self._source, self._groups = fields, source, fields.groups
        self._single = [field for field in fields if field.single]
        self._others = [field for field in (*fields, *fields.sequences) if not field.single]
        self._numeric = [position for position, field in enumerate(self._single) if field.kind == "number"]

    def plan(self, rows: Rows) -> Lookup:
        """The part of a lookup that can run ahead of the step, on another thread."""
        pieces = [self._table_rows(rows.array(IDS), self._single)]
        bases = [rows.unshared(*(prefix + field.name for prefix in (LIST, SCALES, VECTOR))) for field in self._others]
        for field, (base, _) in zip(self._others, bases, strict=True):
            table = self._source.layout.tables[field.table]
            codes = base.ragged(LIST + field.name).values if field.ragged else np.arange(len(table), dtype=np.int32)
            pieces.append(self._table_rows(codes[:, None], [field]))
        found, slots, dense = distinct_in_two(
            np.concatenate(pieces) if self._others else pieces[0], self._source.dense_rows
        )
        single, *listed = self._to_device(slots).split([len(piece) for piece in pieces])
        scales = None
        if self._numeric:
            scales = np.ones((len(rows), len(self._single)), np.float32)
            scales[:, self._numeric] = rows.array(NUMBERS)
        return Lookup(
            dense=self._to_device(found[:dense]),
            sparse=self._to_device(found[dense:] - self._source.dense_rows),
            slots=single.view(len(rows), len(self._single)),
            scales=None if scales is None else self._to_device(scales),
            others={
                field.name: self._bags(field, each, *base)
                for field, each, base in zip(self._others, listed, bases, strict=True)
            },
            documents={side: self._document(side, rows) for side in SIDES if DOCUMENT + side in rows.columns},
        )

    def _bags(self, field: Field, slots: Tensor, rows: Rows, index: np.ndarray | None) -> Bags:
        shared = None if index is None else self._to_device(index)
        if not field.ragged:
            return Bags(slots, None, self._to_device(rows.array(VECTOR + field.name)), shared)
        scales = self._to_device(rows.ragged(SCALES + field.name).values) if field.weighted else None
        return Bags(slots, self._to_device(rows.ragged(LIST + field.name).lengths.astype(np.int64)), scales, shared)

    def _document(self, side: str, rows: Rows) -> Document:
        base, index = rows.unshared(DOCUMENT + side, WORDS + side)
        words, mask = (self._to_device(base.array(prefix + side)) for prefix in (DOCUMENT, WORDS))
        return Document(words, mask, None if index is None else self._to_device(index))

    def __call__(self, lookup: Lookup) -> Embedded:
        table, shape = self._reader.per_id(self._source.fetch(lookup)), self._source.layout.shape
        cut = shape.vectors * shape.dim
        others, values = [], {}
        for field in (field for field in self._fields if not field.single):
            bags, learnt = lookup.others[field.name], self._reader.learns_pooling and field.plain_list
            others.append(bags.for_rows(_learnt_mean(table, bags) if learnt else _pooled(table, bags)))
            if field.role in ("match", "popularity") and bags.scales is not None:
                values[str(field.role)] = bags.for_rows(bags.scales[:, 1])
        sequences = {
            field.name: _padded(table, lookup.others[field.name], field.max_length, cut)
            for field in self._fields.sequences
        }
        if pairs := self._reader.pairs_from_rows:
            own, products = _field_aware(pairs, table, lookup, others, shape.dim)
            vectors, weights = own.split([shape.dim, shape.weights], 2)
            return Embedded(vectors.unsqueeze(2), weights, sequences, self._groups, products, values, lookup.documents)
        vectors, weights = (part.unflatten(0, lookup.slots.shape) for part in gather(table, lookup.slots.view(-1), cut))
        if lookup.scales is not None:
            vectors, weights = vectors * lookup.scales.unsqueeze(2), weights * lookup.scales.unsqueeze(2)
        if others:
            pooled = torch.stack(others, 1)
            vectors, weights = torch.cat([vectors, pooled[..., :cut]], 1), torch.cat([weights, pooled[..., cut:]], 1)
        sets = vectors.unflatten(2, (shape.vectors, shape.dim))
        return Embedded(sets, weights, sequences, self._groups, values=values, documents=lookup.documents)

    def _table_rows(self, codes: np.ndarray, fields: list[Field]) -> np.ndarray:
        tables = [self._source.layout.tables[field.table] for field in fields]
        # Unchecked, a stray code would train another table's row. As unsigned, a negative one is too large.
        outside = codes.view(np.uint32) >= np.array([len(table) for table in tables], np.uint32)
        if outside.any():
            row, column = np.argwhere(outside)[0]
            raise DataError(
                f"field {fields[column].name}: code {codes[row, column]} is outside its table of {len(tables[column])} "
                "rows; the prepared data is damaged, so delete it from the cache"
            )
        return (codes + np.array([table.start for table in tables], np.int64)).ravel()

    def _to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._source.device)


def _field_aware(
    pairs: FieldAwarePairs, table: Tensor, lookup: Lookup, pooled: list[Tensor], dim: int
) -> tuple[Tensor, Tensor]:
    slots = lookup.slots
    if pooled:  # each becomes a row of its own
        added = len(table) + torch.arange(len(pooled) * len(slots), device=slots.device).view(len(pooled), -1)
        table, slots = torch.cat([table, *pooled]), torch.cat([slots, added.T], 1)
    own, products = pairs.from_rows(table, slots, dim)
    if lookup.scales is None:
        return own, products
    scales = functional.pad(lookup.scales, (0, len(pooled)), value=1).unsqueeze(2)
    return own * scales, products * pairs.of(scales * scales.mT)


def _pooled(table: Tensor, bags: Bags) -> Tensor:
    if bags.lengths is None:
        assert bags.scales is not None
        return bags.scales @ table.index_select(0, bags.slots)
    starts, mode = bags.lengths.cumsum(0) - bags.lengths, "mean" if bags.scales is None else "sum"
    return functional.embedding_bag(bags.slots, table, starts, mode=mode, per_sample_weights=bags.scales)


def _learnt_mean(table: Tensor, bags: Bags) -> Tensor:
    """Weighs each id by the exponential of its row's last number."""
    weights = table[:, -1:].clamp(-10, 10).exp()
    sums, totals = _pooled(torch.cat([table[:, :-1] * weights, weights], 1), bags).split([table.shape[1] - 1, 1], 1)
    return functional.pad(sums / totals.clamp_min(1e-6), (0, 1))


def _padded(table: Tensor, bags: Bags, max_length: int, cut: int) -> Sequence:
    assert bags.lengths is not None
    mask = torch.arange(max_length, device=table.device) < bags.lengths.unsqueeze(1)
    vectors = table.new_zeros(*mask.shape, cut).index_put((mask,), gather(table, bags.slots, cut)[0])
    return Sequence(bags.for_rows(vectors), bags.for_rows(mask))
