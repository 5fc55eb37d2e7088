"""Each user's best unseen items, from a score for every item."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ctrdist.config.job import CUTOFFS
from ctrdist.data.rows import KEY, LABELS, Rows
from ctrdist.data.values.tokens import MISSING_KEY
from ctrdist.errors import RunError
from ctrdist.progress import Meter
from ctrdist.scoring.scorer import DIVERGED, Scorer
from ctrdist.tasks import Metrics
from ctrdist.tasks.ranking import ranking_metrics
from ctrdist.workers import Workers

PAIR_COLUMNS = (*KEY.values(), LABELS)
_MOST_SCORES = 2**24


@dataclass(frozen=True)
class Lists:
    """(users, n) positions of items, best first, and their scores. Position 0 fills a list that ran out."""

    items: np.ndarray
    scores: np.ndarray
    personal: np.ndarray
    """For each user, whether the model ranked. If it knows nothing of them, popularity does."""


class Ranker:
    def __init__(self, scorer: Scorer, workers: Workers) -> None:
        assert scorer.pairer is not None
        self._scorer, self._workers, self._pairer, self._log = scorer, workers, scorer.pairer, scorer.pairer.log
        self._lists: dict[int, np.ndarray] = {}
        # Pairs are scored in square tiles, so that what depends on one side alone is shared by many.
        side = 16 if scorer.network.tower.compares_documents else 128
        self._users_at_once = int(np.clip(_MOST_SCORES // max(len(self._log.items), 1), 1, side))
        self._items_at_once = side if scorer.network.tower.documents else None

    def lists(self, users: np.ndarray, n: int, meter: Meter, *, hide_held_out: bool) -> Iterator[Lists]:
        """The lists of some of the users at a time, in order. Every worker must iterate, and gets them all."""
        workers = self._workers
        each = min(self._users_at_once, -(-len(users) // workers.size)) or 1
        for start in range(0, len(users), each * workers.size):
            keys = users[start : start + each * workers.size]
            mine = np.resize(keys, (workers.size, each))[workers.rank]  # sharded tables need equal calls from all
            shares = workers.everyones(self._best(mine, n, hide_held_out))
            yield Lists(*(np.concatenate(parts)[: len(keys)] for parts in zip(*shares, strict=True)))
            meter.add(len(keys), (start + len(keys)) / len(users))
        meter.finish()

    def _best(self, users: np.ndarray, n: int, hide_held_out: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        log, scores = self._log, self._score_all(users)
        personal = log.users.find(users) > 0
        if self._scorer.follows_actions:
            personal |= np.subtract(*log.timelines["user"].earlier(users, np.full(len(users), np.inf))) < 0
        scores[~personal] = log.items.counts / max(len(log.users), 1)
        if not np.isfinite(scores).all():
            raise RunError(DIVERGED)
        seen = log.seen.of(users, held_out=hide_held_out)
        scores[:, 0] = scores[seen.owners, seen.values] = -np.inf
        best = np.argsort(-scores, axis=1, kind="stable")[:, :n]
        scores = np.take_along_axis(scores, best, 1)
        return np.where(scores > -np.inf, best, 0), scores, personal

    def _score_all(self, users: np.ndarray) -> np.ndarray:
        pairer, catalogue = self._pairer, self._log.items.features
        described, scores = pairer.users_now(users), np.empty((len(users), len(catalogue)), np.float32)
        step = self._items_at_once or max(2 * self._scorer.rows_at_once // len(users), 1)
        for start in range(0, len(catalogue), step):
            items = pairer.describe_items(catalogue.between(start, start + step))
            left, right = np.divmod(np.arange(len(users) * len(items)), len(items))
            outputs = self._scorer.forward(pairer.combine(described, left, items, right))
            scores[:, start : start + step] = self._scorer.task.appeal(outputs).reshape(len(users), -1)
        return scores

    def evaluate(self, rows: Rows, most_users: int, meter: Meter) -> Metrics:
        """Ranking metrics for held-out rows. A user's list is made once, so the weights must not change between calls.

        Keys are hashes, so the users with the lowest are a random sample, and the same one in every run.
        """
        users, items = self._relevant(rows)
        chosen, relevant = (part[:most_users] for part in np.unique(users, return_counts=True))
        new = np.array([user for user in chosen.tolist() if user not in self._lists], np.uint64)
        made = (each for lists in self.lists(new, max(CUTOFFS), meter, hide_held_out=False) for each in lists.items)
        self._lists |= dict(zip(new.tolist(), made, strict=True))
        hits = np.zeros((len(chosen), max(CUTOFFS)), bool)
        for row, (user, wanted) in enumerate(zip(chosen.tolist(), np.split(items, np.cumsum(relevant)), strict=False)):
            hits[row, : len(self._lists[user])] = np.isin(self._lists[user], wanted[wanted > 0])
        return ranking_metrics(hits, relevant)

    @property
    def users_ranked(self) -> np.ndarray:
        return np.array(list(self._lists), np.uint64)

    def _relevant(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The distinct rated or clicked pairs, by user, but for those seen in training, which no list can hold."""
        users, items = (rows.array(column) for column in KEY.values())
        counted = (users != MISSING_KEY) & (items != MISSING_KEY)
        if not self._pairer.encoder.ratings:
            counted &= rows.array(LABELS) == 1
        order = np.flatnonzero(counted)[np.lexsort([items[counted], users[counted]])]
        users, items = users[order], items[order]
        first = np.append(True, (users[1:] != users[:-1]) | (items[1:] != items[:-1]))[: len(users)]
        users, positions = users[first], self._log.items.find(items[first])
        unseen = ~self._log.seen.trained_on(users, positions)
        return users[unseen], positions[unseen]
