"""Every user, or every item, that the training rows or a side file name."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ctrdist.data.encoding.vocabulary import Vocabulary
from ctrdist.data.rows import NAME, TITLE, Rows
from ctrdist.data.values.tokens import bytes_as_text

COUNT = "count"


class Roster:
    """`rows` has each one's encoded features, id as text, title and count of training rows, in the order of `keys`.

    They start at position 1. Position 0 stands for any other, and has every value missing.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays, self.keys, self.rows = arrays, arrays["keys"], Rows.from_arrays(arrays)
        self.counts = self.rows.array(COUNT)
        self.features = Rows({name: c for name, c in self.rows.columns.items() if name not in (NAME, TITLE, COUNT)})
        self.find = Vocabulary(self.keys).codes

    def __len__(self) -> int:
        return len(self.keys)

    def text(self, column: str, positions: np.ndarray) -> pa.Array:
        return bytes_as_text(self.rows.ragged(column).take(positions))
