"""Tables that are only read, in float32 or in 8 bits."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ctrdist.embeddings.embedder import Lookup
from ctrdist.embeddings.layout import RowLayout

Shard = Mapping[str, np.ndarray]
"""`rows`; and if those are bytes, `ranges`: the value of byte 0 and the step, for each row."""


def quantised(rows: np.ndarray) -> Shard:
    low = rows.min(1, keepdims=True)
    step = (rows.max(1, keepdims=True) - low) / 255
    levels = np.rint((rows - low) / np.where(step > 0, step, 1)).clip(0, 255)
    return {"rows": levels.astype(np.uint8), "ranges": np.hstack([low, step])}


def _read(shard: Shard, rows: np.ndarray) -> np.ndarray:
    values = shard["rows"].take(rows, 0)
    if "ranges" not in shard:
        return values
    ranges = shard["ranges"].take(rows, 0)
    return values * ranges[:, 1:] + ranges[:, :1]


class FrozenTables:
    """Rows in equal consecutive shards, which may be memory-mapped: only fetched rows are copied to the device."""

    dense_rows, takes_filler = 0, False

    def __init__(self, layout: RowLayout, shards: Sequence[Shard], device: torch.device) -> None:
        self.layout, self.device, self.shards = layout, device, shards

    def fetch(self, lookup: Lookup) -> Tensor:
        return torch.from_numpy(self.rows(lookup.sparse.cpu().numpy())).to(self.device)

    def rows(self, wanted: np.ndarray) -> np.ndarray:
        if len(self.shards) == 1:
            return _read(self.shards[0], wanted)
        numbers, places = np.divmod(wanted, len(self.shards[0]["rows"]))
        order, counts = (
            np.argsort(numbers.astype(np.min_scalar_type(len(self.shards))), kind="stable"),
            np.bincount(numbers),
        )
        values, start = np.empty((len(wanted), self.layout.shape.width), np.float32), 0
        for number in np.flatnonzero(counts).tolist():
            positions, start = order[start : start + counts[number]], start + counts[number]
            values[positions] = _read(self.shards[number], places[positions])
        return values
