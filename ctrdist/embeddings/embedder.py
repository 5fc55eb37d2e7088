"""From a batch's codes to a tower's input, through each distinct row once."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctrdist.config import SIDES
from ctrdist.data.rows import DOCUMENT, IDS, KEY, LIST, NUMBERS, SCALES, VECTOR, Rows
from ctrdist.embeddings.distinct import distinct_on_device, distinct_on_host, transposed
from ctrdist.embeddings.gathering import gather
from ctrdist.embeddings.layout import RowLayout
from ctrdist.embeddings.pooling import pool
from ctrdist.errors import DataError
from ctrdist.hashing import distinct
from ctrdist.layers import Document, Embedded, FieldAwarePairs, Sequence, chosen
from ctrdist.schema import Field, Fields


@dataclass(frozen=True)
class Bags:
    """A list field's slots end to end, with its lists' edges. A vector has the same slots in every row, so none."""

    slots: Tensor
    edges: Tensor | None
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
    rows_per_user: int
    """Each run of so many rows is alike in all the user's fields."""


class RowSource(Protocol):
    """Tables, wherever they are: being trained, here or over workers, or saved."""

    layout: RowLayout
    dense_rows: int
    device: torch.device
    takes_filler: bool
    """Whether a lookup may repeat rows, with no slot and so no gradient for the repeats."""

    def fetch(self, lookup: Lookup) -> Tensor:
        """The values of the lookup's distinct rows."""


class RowReader(Protocol):
    """The network that the rows are for."""

    fields: Fields
    learns_pooling: bool

    @property
    def pairs_from_rows(self) -> FieldAwarePairs | None:
        """Given if field-aware products are all that it needs of the vectors v_ij."""

    @property
    def fields_by_side(self) -> tuple[list[int], list[int]] | None: ...

    @property
    def takes_rounded(self) -> bool: ...

    def per_id(self, rows: Tensor) -> Tensor: ...


class Embedder:
    def __init__(self, reader: RowReader, source: RowSource, word_vectors: np.ndarray | None = None) -> None:
        self._reader, fields, self._word_vectors = reader, reader.fields, word_vectors
        self._fields, self._source, self._groups = fields, source, fields.groups
        self._single = [field for field in fields if field.single]
        self._others = [field for field in (*fields, *fields.sequences) if not field.single]
        self._numeric = [position for position, field in enumerate(self._single) if field.kind == "number"]
        tables = [source.layout.tables[field.table] for field in (*self._single, *self._others)]
        self._starts, self._sizes = np.array([(table.start, len(table)) for table in tables], np.int64).T
        self._by_table = np.argsort(self._starts, kind="stable")

    def plan(self, rows: Rows) -> Lookup:
        """The part of a lookup that can run ahead of the step, on another thread."""
        bases = [rows.unshared(*(prefix + field.name for prefix in (LIST, SCALES, VECTOR))) for field in self._others]
        codes = [rows.array(IDS)]
        for field, (base, _) in zip(self._others, bases, strict=True):
            size = len(self._source.layout.tables[field.table])
            codes.append(base.ragged(LIST + field.name).values if field.ragged else np.arange(size, dtype=np.int32))
        dense, sparse, slots = (self._on_device if self._source.takes_filler else self._on_host)(codes)
        single, *listed = slots.split([each.size for each in codes]) if self._others else (slots,)
        scales = None
        if self._numeric:
            scales = np.ones((len(rows), len(self._single)), np.float32)
            scales[:, self._numeric] = rows.array(NUMBERS)
        return Lookup(
            dense=dense,
            sparse=sparse,
            slots=single.view(len(rows), len(self._single)),
            scales=None if scales is None else self._to_device(scales),
            others={
                field.name: self._bags(field, each, *base)
                for field, each, base in zip(self._others, listed, bases, strict=True)
            },
            documents={side: self._document(side, rows) for side in SIDES if DOCUMENT + side in rows.columns},
            rows_per_user=self._rows_per_user(rows, [index for _, index in bases]),
        )

    def _rows_per_user(self, rows: Rows, indexes: list[np.ndarray | None]) -> int:
        if not self._reader.fields_by_side:
            return 1
        users, index = rows.unshared(KEY["user"])
        # A list is no longer shared once each row has had its own ids masked.
        if index is None or any(i is None for f, i in zip(self._others, indexes, strict=True) if f.side == "user"):
            return 1
        each = len(index) // len(users)
        return each if np.array_equal(index, np.arange(len(users)).repeat(each)) else 1

    def _on_host(self, codes: list[np.ndarray]) -> tuple[Tensor, Tensor, Tensor]:
        ids, *lists = codes
        uses = self._uses(codes)
        runs = np.column_stack([uses.cumsum() - uses, uses.cumsum(), self._starts, self._sizes])[self._by_table]
        by_field = transposed(np.ascontiguousarray(ids)).ravel()
        joined = np.concatenate([by_field, *lists]) if lists else by_field
        found, slots, dense = distinct_on_host(joined, runs, self._source.dense_rows)
        if dense < 0:
            self._refuse_stray(codes)
        slots[: ids.size] = transposed(slots[: ids.size].reshape(ids.shape[::-1])).ravel()
        sparse = found[dense:] - self._source.dense_rows
        return self._to_device(found[:dense]), self._to_device(sparse), self._to_device(slots)

    def _on_device(self, codes: list[np.ndarray]) -> tuple[Tensor, Tensor, Tensor]:
        self._refuse_stray(codes)
        source, singles, starts = self._source, len(self._single), self._starts
        moved = self._to_device(starts.astype(np.int32 if source.layout.rows < 2**31 else np.int64))
        offsets = moved.split([singles, *[1] * len(self._others)])
        rows = torch.cat([(self._to_device(each) + by).flatten() for each, by in zip(codes, offsets, strict=True)])
        uses = self._uses(codes)
        return distinct_on_device(
            rows, int(uses[starts < source.dense_rows].sum()), source.dense_rows, source.layout.rows
        )

    def _uses(self, codes: list[np.ndarray]) -> np.ndarray:
        """How many codes each field has."""
        return np.array([len(codes[0])] * len(self._single) + [len(each) for each in codes[1:]])

    def _refuse_stray(self, codes: list[np.ndarray]) -> None:
        """Unchecked, a stray code would train another table's row."""
        fields, first = [*self._single, *self._others], 0
        for columns in (codes[0], *(each[:, None] for each in codes[1:])):
            sizes = self._sizes[first : first + columns.shape[1]]
            if (outside := columns.view(np.uint32) >= sizes.astype(np.uint32)).any():  # so is a negative one
                row, column = np.argwhere(outside)[0]
                raise DataError(
                    f"field {fields[first + column].name}: code {columns[row, column]} is outside its table of "
                    f"{sizes[column]} rows; the prepared data is damaged, so delete it from the cache"
                )
            first += columns.shape[1]

    def _bags(self, field: Field, slots: Tensor, rows: Rows, index: np.ndarray | None) -> Bags:
        shared = None if index is None else self._to_device(index)
        if not field.ragged:
            return Bags(slots, None, self._to_device(rows.array(VECTOR + field.name)), shared)
        scales = self._to_device(rows.ragged(SCALES + field.name).values) if field.weighted else None
        edges = np.append(0, rows.ragged(LIST + field.name).lengths).cumsum(dtype=np.int32)
        return Bags(slots, self._to_device(edges), scales, shared)

    def _document(self, side: str, rows: Rows) -> Document:
        assert self._word_vectors is not None
        base, index = rows.unshared(DOCUMENT + side)
        codes = base.array(DOCUMENT + side)
        words, slots = distinct(codes.ravel())
        vectors, mask = self._to_device(self._word_vectors.take(words, 0)), self._to_device(codes > 0)
        shared = None if index is None else self._to_device(index)
        return Document(vectors, mask, shared, self._to_device(slots.reshape(codes.shape)))

    def __call__(self, lookup: Lookup, *, rounded: bool = False) -> Embedded:
        """`rounded` says that products will be in bfloat16."""
        table, shape = self._reader.per_id(self._source.fetch(lookup)), self._source.layout.shape
        cut = shape.vectors * shape.dim
        pooled, values = [], {}
        for field in (field for field in self._fields if not field.single):
            bags, learnt = lookup.others[field.name], self._reader.learns_pooling and field.plain_list
            pooled.append((_learnt_mean(table, bags) if learnt else _pooled(table, bags), bags.index))
            if field.role in ("match", "popularity") and bags.scales is not None:
                values[str(field.role)] = bags.for_rows(bags.scales[:, 1])
        sequences = {
            field.name: _padded(table, lookup.others[field.name], field.max_length, cut)
            for field in self._fields.sequences
        }
        rounded = rounded and self._reader.takes_rounded
        if (wanted := self._reader.fields_by_side) and lookup.rows_per_user > 1:
            users, others = (
                _gather_some(table, lookup, pooled, positions, every, cut, rounded)
                for positions, every in zip(wanted, (lookup.rows_per_user, 1), strict=True)
            )
            vectors, weights = table.new_empty(len(others), 0, 1, cut), table.new_empty(len(others), 0, shape.weights)
            return Embedded(
                vectors, weights, sequences, values=values, documents=lookup.documents, sides=(users, others)
            )
        table, slots, scales = _with_pooled(table, lookup, pooled)
        if pairs := self._reader.pairs_from_rows:
            own, products = pairs.from_rows(table, slots, shape.dim)
            if scales is not None:
                own, products = (
                    own * scales.unsqueeze(2),
                    products * pairs.of(scales.unsqueeze(2) * scales.unsqueeze(1)),
                )
            vectors, weights = own.split([shape.dim, shape.weights], 2)
            return Embedded(vectors.unsqueeze(2), weights, sequences, self._groups, products, values, lookup.documents)
        vectors, weights, pairwise = gather(table, slots, cut, scales, rounded)
        sets = vectors.unflatten(2, (shape.vectors, shape.dim))
        embedded = Embedded(sets, weights, sequences, self._groups, values=values, documents=lookup.documents)
        return embedded.knowing(pairwise if shape.vectors == 1 else None)

    def _to_device(self, array: np.ndarray) -> Tensor:
        return to_device(array, self._source.device)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU does not make the host wait."""
    if device.type != "cuda":
        return torch.from_numpy(array).to(device)
    with torch.cuda.device(device):
        return torch.from_numpy(array).pin_memory().to(device, non_blocking=True)


def _with_pooled(
    table: Tensor, lookup: Lookup, pooled: list[tuple[Tensor, Tensor | None]]
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The table, slots and scales, with each pooled list as a row of its own."""
    if not pooled:
        return table, lookup.slots, lookup.scales
    columns, taken = [], len(table)
    for rows, index in pooled:
        columns.append(taken + (torch.arange(len(rows), device=table.device) if index is None else index))
        taken += len(rows)
    slots = torch.cat([lookup.slots, torch.stack(columns, 1).int()], 1)
    scales = None if lookup.scales is None else functional.pad(lookup.scales, (0, len(pooled)), value=1)
    return torch.cat([table, *(rows for rows, _ in pooled)]), slots, scales


def _gather_some(
    table: Tensor,
    lookup: Lookup,
    pooled: list[tuple[Tensor, Tensor | None]],
    positions: list[int],
    every: int,
    cut: int,
    rounded: bool,
) -> Tensor:
    """The vectors of these fields, in every so many rows."""
    singles = lookup.slots.shape[1]
    table, slots, scales = _with_pooled(table, lookup, [pooled[n - singles] for n in positions if n >= singles])
    columns = [*(n for n in positions if n < singles), *range(singles, slots.shape[1])]
    scales = None if scales is None else chosen(scales[::every], columns)
    return gather(table, chosen(slots[::every], columns), cut, scales, rounded).vectors


def _pooled(table: Tensor, bags: Bags) -> Tensor:
    if bags.edges is None:
        assert bags.scales is not None
        return bags.scales @ table.index_select(0, bags.slots)
    return pool(table, bags.slots, bags.edges, bags.scales)


def _learnt_mean(table: Tensor, bags: Bags) -> Tensor:
    """Weighs each id by the exponential of its row's last number."""
    weights = table[:, -1:].clamp(-10, 10).exp()
    sums, totals = _pooled(torch.cat([table[:, :-1] * weights, weights], 1), bags).split([table.shape[1] - 1, 1], 1)
    return functional.pad(sums / totals.clamp_min(1e-6), (0, 1))


def _padded(table: Tensor, bags: Bags, max_length: int, cut: int) -> Sequence:
    assert bags.edges is not None
    places = bags.edges[:-1, None] + torch.arange(max_length, device=table.device)
    mask = places < bags.edges[1:, None]
    if len(bags.slots):  # the padding reads any row, times zero
        slots = bags.slots[places.clamp_max(len(bags.slots) - 1)]
        vectors = gather(table, slots, cut, mask.to(table.dtype)).vectors
    else:
        vectors = table.new_zeros(*mask.shape, cut)
    return Sequence(bags.for_rows(vectors), bags.for_rows(mask))
