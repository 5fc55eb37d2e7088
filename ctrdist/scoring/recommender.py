"""Recommendations from a saved model, as tables of text."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrdist.config import Reading
from ctrdist.data.log.events import read_events, with_events
from ctrdist.data.reading.files import Input
from ctrdist.data.rows import KEY, NAME, TITLE
from ctrdist.data.values.tokens import MISSING_KEY, bytes_as_text, token_keys
from ctrdist.errors import ConfigError, DataError
from ctrdist.progress import Meter
from ctrdist.scoring.ranker import Ranker
from ctrdist.scoring.scorer import Scorer
from ctrdist.workers import Workers

_COLUMNS = {
    "user": "string",
    "rank": "int64",
    "item": "string",
    "title": "string",
    "score": "float32",
    "basis": "string",
}


class Recommender:
    """Recommends to `users` or, without any, to all that the model or the events know."""

    def __init__(self, scorer: Scorer, users: Sequence[str] | None, events: Sequence[Input], reading: Reading) -> None:
        if scorer.pairer is None:
            raise ConfigError("this run cannot recommend: it trained without the columns data.user and data.item")
        encoder, self._log = scorer.pairer.encoder, scorer.pairer.log
        pieces = list(read_events(events, encoder, reading, users[0] if users and len(users) == 1 else None))
        if users is None:
            known = self._log.users.text(NAME, 1 + np.arange(len(self._log.users)))
            added = [bytes_as_text(piece.rows.ragged(NAME + "user")) for piece in pieces]
            names = pa.concat_arrays([known, *added])
            names = names.take(np.unique(token_keys(names), return_index=True)[1])
            by_length = pa.table({"length": pc.binary_length(names), "name": names})  # so that 2 comes before 10
            self._names = names.take(pc.sort_indices(by_length, [("length", "ascending"), ("name", "ascending")]))
        else:
            self._names = pa.array(users, pa.string())
        self._keys = token_keys(self._names)
        if (self._keys == MISSING_KEY).any():
            raise ConfigError("a user's id cannot be empty")
        if pieces:
            acted = np.concatenate([piece.rows.array(KEY["user"]) for piece in pieces])
            if len(acted) and not np.isin(acted, self._keys).any():
                raise DataError(
                    f"{events[0]}: none of the events is by the user{'s' * (len(self._keys) > 1)} asked for"
                )
            scorer = scorer.with_encoder(with_events(encoder, pieces))
        self.unknown_items = sum(int((self._log.items.find(p.rows.array(KEY["item"])) == 0).sum()) for p in pieces)
        self._ranker = Ranker(scorer, Workers())
        self.schema = pa.schema(
            {name: kind for name, kind in _COLUMNS.items() if name != "title" or encoder.source.title}
        )

    def __len__(self) -> int:
        return len(self._keys)

    def tables(self, n: int, meter: Meter) -> Iterator[pa.Table]:
        """Up to n rows for each user, best first."""
        start = 0
        for lists in self._ranker.lists(self._keys, n, meter, hide_held_out=True):
            users, places = np.nonzero(lists.items)
            items = lists.items[users, places]
            texts = [
                self._log.items.text(column, items)
                for column in (NAME, TITLE)
                if column in self._log.items.rows.columns
            ]
            bases = pa.array(["popularity", "model"]).take(lists.personal[users].astype(np.int8))
            columns = [self._names.take(start + users), places + 1, *texts, lists.scores[users, places], bases]
            yield pa.table(columns, schema=self.schema)
            start += len(lists.items)
