"""Rows as a model takes them: a user's side and an item's side, each with what the log says of it.

These features are worked out for each batch and never stored, since sampled and ranked items need them too.
"""

from functools import cached_property

import numpy as np

from ctrdist.config import Side
from ctrdist.data.encoding.encoder import Encoder
from ctrdist.data.log.interests import Interests, matches
from ctrdist.data.rows import (
    DOCUMENT,
    IDS,
    KEY,
    LIST,
    MOMENT,
    NUMBERS,
    SCALES,
    VECTOR,
    Column,
    Ragged,
    Rows,
    Shared,
)

_USER, _ITEM = KEY["user"], KEY["item"]


class Pairer:
    """Documents are assembled only for the sides in `documents`."""

    def __init__(self, encoder: Encoder, documents: tuple[Side, ...]) -> None:
        assert encoder.log is not None
        self.log, self.encoder, self._source, self._documents = encoder.log, encoder, encoder.source, documents
        schema = encoder.schema
        self._single = [field.name for field in schema.single]
        numbers = [field for field in schema.single if field.kind == "number"]
        self._of_item = {
            name: np.flatnonzero([field.side == "item" for field in fields])
            for name, fields in ((IDS, schema.single), (NUMBERS, numbers))
        }
        self._columns = {
            side: [
                prefix + field.name
                for field in schema.fields
                if field.side == side
                for prefix in (LIST, SCALES, VECTOR)
            ]
            + [DOCUMENT + side]
            for side in KEY
        }

    def describe(self, rows: Rows) -> Rows:
        """Adds the log's features to rows of a user and an item."""
        rows, each = self.describe_items(self.describe_users(rows)), np.arange(len(rows))
        return rows.updated(self._match(rows, each, rows, each))

    def combine(self, users: Rows, left: np.ndarray, items: Rows, right: np.ndarray) -> Rows:
        """The pairs of `users[left]` and `items[right]`, from rows that have been described."""
        columns: dict[str, Column | Shared] = {_USER: Shared(users.array(_USER), left)}
        for name in users.only(IDS, NUMBERS).columns:
            columns[name] = matrix = users.array(name).take(left, 0)
            matrix[:, self._of_item[name]] = items.array(name)[:, self._of_item[name]].take(right, 0)
        for side, rows, index in (("user", users, left), ("item", items, right)):
            columns |= {name: Shared(rows.column(name), index) for name in rows.only(*self._columns[side]).columns}
        return Rows(columns).updated(self._match(users, left, items, right))

    def users_now(self, keys: np.ndarray) -> Rows:
        """Described rows for these users, with no item, as of now."""
        rows, now = self.log.users.features.take(self.log.users.find(keys)), np.full(len(keys), np.inf)
        columns: dict[str, Column] = {_USER: keys, MOMENT: now}
        for name, feature in self._source.histories.items():
            if feature.user == self._source.user:
                columns[LIST + name] = self.encoder.events[name].before(keys, now, feature.kept_length)
        return self.describe_users(rows.updated(columns))

    def describe_users(self, rows: Rows) -> Rows:
        source, users, own = self._source, rows.array(_USER), rows.array(_ITEM)
        columns = self._document("user", users, own)
        if name := source.named("interest"):
            given = source.features[name].preferences
            preferences = self._listed(rows, given) if given else None
            columns[VECTOR + name] = self._interests.at(
                users, rows.array(MOMENT), self.log.items.find(own), preferences
            )
        if name := source.named("rated"):
            timeline, ratings = self.log.timelines["user"], self.encoder.ratings
            events = timeline.latest(users, own, source.features[name].kept_length)
            labels = np.nan_to_num(timeline.labels[events.values], nan=ratings.mean if ratings else 1)
            worth = ratings.worth(labels) if ratings else 2 * labels - 1
            scales = worth / np.sqrt(events.lengths)[events.owners]
            columns[LIST + name] = Ragged(self._items_acted_on[events.values], events.lengths)
            columns[SCALES + name] = Ragged(scales.astype(np.float32), events.lengths)
        return rows.updated(columns)

    def describe_items(self, rows: Rows) -> Rows:
        columns = self._document("item", rows.array(_ITEM), rows.array(_USER))
        if name := self._source.named("popularity"):
            columns[VECTOR + name] = self._popularity[self.log.items.find(rows.array(_ITEM))]
        return rows.updated(columns)

    def _match(self, users: Rows, left: np.ndarray, items: Rows, right: np.ndarray) -> dict[str, Column]:
        if not (name := self._source.named("match")):
            return {}
        interest = str(self._source.named("interest"))
        categories = self._listed(items, str(self._source.features[interest].of))
        return {VECTOR + name: matches(users.array(VECTOR + interest), left, categories, right)}

    def _document(self, side: Side, owners: np.ndarray, own: np.ndarray) -> dict[str, Column]:
        if side not in self._documents:
            return {}
        assert self.log.reviews is not None
        feature = self._source.features[str(self._source.named("reviews"))]
        codes = self.log.reviews.documents(self.log.timelines[side], owners, own, feature)
        return {DOCUMENT + side: codes}

    def _listed(self, rows: Rows, feature: str) -> Ragged:
        if feature in self._single:
            return Ragged(rows.array(IDS)[:, self._single.index(feature)], np.ones(len(rows), np.int32))
        return rows.ragged(LIST + feature)

    @cached_property
    def _items_acted_on(self) -> np.ndarray:
        return self.log.items.find(self.log.timelines["user"].others)

    @cached_property
    def _interests(self) -> Interests:
        feature = self._source.features[str(self._source.named("interest"))]
        categories, width = (
            self._listed(self.log.items.features, str(feature.of)),
            self.encoder.rows_of(str(feature.of)),
        )
        return Interests(self.log.timelines["user"], self._items_acted_on, categories, width, feature.kept_length)

    @cached_property
    def _popularity(self) -> np.ndarray:
        """No flag of a missing value, and the logarithm of each item's count over the mean count."""
        smoothed = self.log.items.counts + 0.5
        return np.stack([np.zeros(len(smoothed)), np.log(smoothed / smoothed.mean())], 1, dtype=np.float32)
