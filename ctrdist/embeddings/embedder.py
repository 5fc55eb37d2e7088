"""From a batch's codes to a tower's input, through each distinct row once."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctrdist.data.rows import IDS, NUMBERS, Rows, ragged_column
from ctrdist.embeddings.kernels import distinct, gather
from ctrdist.embeddings.layout import RowLayout
from ctrdist.errors import DataError
from ctrdist.layers import Embedded, Sequence
from ctrdist.schema import Field, Fields


@dataclass(frozen=True)
class Lookup:
    """A batch's distinct table rows, and where each of its ids falls among them. It holds no weights."""

    dense: Tensor
    sparse: Tensor
    """Counted from the first sparse row."""
    slots: Tensor
    """(batch, fields with one id), as positions in `dense` followed by `sparse`."""
    scales: Tensor | None
    lists: dict[str, tuple[Tensor, Tensor]]
    """Each list field's slots, end to end, and its lengths."""


class RowSource(Protocol):
    """Tables, wherever they are: being trained, here or over workers, or saved."""

    layout: RowLayout
    dense_rows: int
    device: torch.device

    def fetch(self, lookup: Lookup) -> Tensor:
        """The values of the lookup's distinct rows."""


class Embedder:
    def __init__(self, fields: Fields, source: RowSource) -> None:
        self._fields, self._source, self._groups = fields, source, fields.groups
        self._single = [field for field in fields if not field.ragged]
        self._ragged = [field for field in (*fields, *fields.sequences) if field.ragged]
        self._numeric = [position for position, field in enumerate(self._single) if field.kind == "number"]

    def plan(self, rows: Rows) -> Lookup:
        """The part of a lookup that can run ahead of the step, on another thread."""
        lists = [rows.ragged(ragged_column(field.name)) for field in self._ragged]
        pieces = [self._table_rows(rows.array(IDS), self._single)]
        pieces += [
            self._table_rows(ids.values[:, None], [field]) for field, ids in zip(self._ragged, lists, strict=True)
        ]
        found, slots, dense = distinct(np.concatenate(pieces) if lists else pieces[0], self._source.dense_rows)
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
            lists={
                field.name: (field_slots, self._to_device(ids.lengths.astype(np.int64)))
                for field, field_slots, ids in zip(self._ragged, listed, lists, strict=True)
            },
        )

    def __call__(self, lookup: Lookup) -> Embedded:
        table, shape = self._source.fetch(lookup), self._source.layout.shape
        cut = shape.vectors * shape.dim
        vectors, weights = (part.unflatten(0, lookup.slots.shape) for part in gather(table, lookup.slots.view(-1), cut))
        if lookup.scales is not None:
            vectors, weights = vectors * lookup.scales.unsqueeze(2), weights * lookup.scales.unsqueeze(2)
        if means := [_mean(table, *lookup.lists[field.name]) for field in self._fields if field.ragged]:
            pooled = torch.stack(means, 1)
            vectors, weights = torch.cat([vectors, pooled[..., :cut]], 1), torch.cat([weights, pooled[..., cut:]], 1)
        sequences = {
            field.name: _padded(table, *lookup.lists[field.name], field.max_length, cut)
            for field in self._fields.sequences
        }
        return Embedded(vectors.unflatten(2, (shape.vectors, shape.dim)), weights, sequences, self._groups)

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


def _mean(table: Tensor, slots: Tensor, lengths: Tensor) -> Tensor:
    return functional.embedding_bag(slots, table, lengths.cumsum(0) - lengths, mode="mean")


def _padded(table: Tensor, slots: Tensor, lengths: Tensor, max_length: int, cut: int) -> Sequence:
    mask = torch.arange(max_length, device=lengths.device) < lengths.unsqueeze(1)
    return Sequence(table.new_zeros(*mask.shape, cut).index_put((mask,), gather(table, slots, cut)[0]), mask)
