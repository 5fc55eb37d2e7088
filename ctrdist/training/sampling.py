"""What is drawn at random for a training step. Each draw is a function of the seed, the step and the row's place."""

from dataclasses import dataclass

import numpy as np

from ctrdist.config import TrainConfig
from ctrdist.data.batches import Batch
from ctrdist.data.log.pairing import Pairer
from ctrdist.data.rows import KEY, LIST, WEIGHTS, Rows
from ctrdist.hashing import mix_each, salt, uniform
from ctrdist.models import Network


@dataclass(frozen=True)
class Examples:
    """A batch's rows, each followed by its sampled items, whose labels are NaN."""

    rows: Rows
    labels: np.ndarray
    weights: np.ndarray | None
    keys: np.ndarray
    """A random number of 32 bits for each."""


class Sampler:
    def __init__(self, network: Network, pairer: Pairer | None, config: TrainConfig, labels: tuple[str, ...]) -> None:
        self._pairer, self._each, self._seed = pairer, 1 + (config.negatives or 0), config.seed
        self._labels, self._masking = labels, network.tower.masking
        self._lists = [LIST + field.name for field in network.fields if field.plain_list and self._masking]

    def draw(self, batch: Batch, step: int) -> Examples:
        rows, places = batch.rows, batch.span.start * self._each + np.arange(len(batch.rows) * self._each)
        labels, weights = rows.labels(self._labels), rows.array(WEIGHTS) if WEIGHTS in rows.columns else None
        if self._pairer and self._each > 1:
            words = mix_each(places, salt("unseen", self._seed, step)).reshape(len(rows), -1)[:, 1:]
            log = self._pairer.log
            drawn = log.seen.draw_unseen(rows.array(KEY["user"]), words, len(log.items))
            labels = np.column_stack([labels, np.full(drawn.shape, np.nan, np.float32)]).ravel()
            counted = np.column_stack([np.ones(len(rows), np.float32), drawn > 0])
            weights = (counted if weights is None else counted * weights[:, None]).ravel()
            rows = _with_items(self._pairer, rows, drawn)
        elif self._pairer:
            rows = self._pairer.describe(rows)
        keys = (mix_each(places, salt("dropout", self._seed, step)) >> np.uint64(32)).view(np.int64)
        for name in self._lists:
            base, index = rows.unshared(name)
            lists = base.ragged(name) if index is None else base.ragged(name).take(index)
            owners = lists.owners
            entries = (keys[owners] << 20) + np.arange(len(owners)) - lists.starts[owners]
            rows = rows.updated({name: lists.where(uniform(entries, salt("masking", name)) >= self._masking)})
        return Examples(rows, labels, weights, keys)


def _with_items(pairer: Pairer, rows: Rows, drawn: np.ndarray) -> Rows:
    catalogue = pairer.log.items.features
    distinct, slots = np.unique(drawn, return_inverse=True)
    items = pairer.describe_items(Rows.concat([catalogue.take(distinct), rows.only(*catalogue.columns)]))
    each = np.arange(len(rows))
    right = np.column_stack([len(distinct) + each, slots.reshape(drawn.shape)]).ravel()
    return pairer.combine(pairer.describe_users(rows), each.repeat(1 + drawn.shape[1]), items, right)
