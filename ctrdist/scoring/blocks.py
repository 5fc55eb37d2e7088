"""Metrics on random blocks of rows, whose spread shows how much is down to the luck of those rows."""

import numpy as np

from ctrdist.data.rows import KEY
from ctrdist.data.store import RowSet
from ctrdist.hashing import mix_each, salt
from ctrdist.progress import Meter, silent
from ctrdist.scoring.ranker import Ranker
from ctrdist.scoring.scorer import Scorer, measure
from ctrdist.tasks import Metrics
from ctrdist.workers import Workers

BLOCKS = 40


def block_metrics(scorer: Scorer, rows: RowSet, ranked_users: int) -> list[Metrics]:
    """The blocks are the same for any model on these rows. A user's rows are alike, so they stay together."""
    alone, meter = Workers(), Meter("", silent)
    outputs, truth = scorer.score_share(rows, alone, meter)
    owners = truth.array(KEY["user"]) if KEY["user"] in truth.columns else np.arange(len(truth))
    places = mix_each(owners, salt("blocks")) % np.uint64(BLOCKS)
    masks = [places == block for block in range(BLOCKS)]
    found = [measure(scorer.task, outputs[mask], truth.where(mask)) if mask.any() else {} for mask in masks]
    if ranked_users:
        ranker = Ranker(scorer, alone)
        ranker.evaluate(truth, ranked_users, meter)
        ranked = np.isin(owners, ranker.users_ranked)
        for metrics, mask in zip(found, masks, strict=True):
            metrics |= ranker.evaluate(truth.where(mask & ranked), ranked_users, meter)
    return found
