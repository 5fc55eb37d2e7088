"""Tables that are only read."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ctrdist.embeddings.embedder import Lookup
from ctrdist.embeddings.layout import RowLayout


class FrozenTables:
    """Rows in equal consecutive shards, which may be memory-mapped: only fetched rows are copied to the device."""

    dense_rows = 0

    def __init__(self, layout: RowLayout, shards: Sequence[Tensor], device: torch.device) -> None:
        self.layout, self.device, self._shards = layout, device, shards

    def fetch(self, lookup: Lookup) -> Tensor:
        rows, rows_each = lookup.sparse.cpu(), len(self._shards[0])
        if len(self._shards) == 1:
            return self._shards[0].index_select(0, rows).to(self.device)
        ascending, order = rows.sort()
        numbers, counts = (ascending // rows_each).unique_consecutive(return_counts=True)
        values = torch.empty(len(rows), self.layout.shape.width)
        for number, positions in zip(numbers.tolist(), order.split(counts.tolist()), strict=True):
            values[positions] = self._shards[number].index_select(0, rows[positions] % rows_each)
        return values.to(self.device)
