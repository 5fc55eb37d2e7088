"""Encoding keyed pieces into the store's parts."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from ctrdist.data.encoding.encoder import Encoder
from ctrdist.data.preparation.dataset import SPLITS
from ctrdist.data.preparation.manifest import SetSummary
from ctrdist.data.preparation.scanning import Pieces
from ctrdist.data.preparation.workshop import Workshop
from ctrdist.data.rows import LABELS, OTHER_LABEL, WEIGHTS, Rows
from ctrdist.data.store import PartWriter

# Fixed, because where blocks are cut decides the shuffle, which must not depend on the machine.
PART_ROWS = 2**18


class _Written(BaseModel):
    sets: dict[str, SetSummary]


def write_sets(
    encoder: Encoder, pieces: Mapping[str, Pieces], assigned: np.ndarray, shop: Workshop
) -> dict[str, SetSummary]:
    """Each run of PART_ROWS rows of a role's inputs becomes one part of each split that it has rows for."""

    def write(role: str, start: int, name: str) -> tuple[_Written, list[Path]]:
        sets, writers = dict[str, SetSummary](), dict[str, PartWriter]()
        with ExitStack() as stack:
            for rows, keyed in pieces[role].between(start, start + PART_ROWS):
                encoded = encoder.encode(keyed)
                splits = assigned[rows] if role == "train" else np.full(len(keyed), SPLITS.index(role))
                for number, split in enumerate(SPLITS):
                    if not len(chosen := encoded.where(splits == number)):
                        continue
                    if split not in writers:
                        writers[split] = stack.enter_context(closing(PartWriter(shop.folder / f"{split}-{name}.lmdb")))
                    writers[split].append(chosen)
                    sets.setdefault(split, SetSummary()).add(_summary(chosen, encoder))
            for split, writer in writers.items():
                sets[split].parts.append(writer.finish())
        return _Written(sets=sets), [shop.folder / part.file for summary in sets.values() for part in summary.parts]

    def run(task: tuple[str, int]) -> _Written:
        role, start = task
        name = f"{SPLITS.index(role)}-{start // PART_ROWS:05}"
        return shop.once(f"part-{name}", _Written, partial(write, role, start, name))

    tasks = [(role, start) for role in pieces for start in range(0, len(pieces[role]), PART_ROWS)]
    meter, totals = shop.meter("Encoding"), {split: SetSummary() for split in SPLITS}
    for done, written in enumerate(shop.map(run, tasks), 1):
        for split, summary in written.sets.items():
            totals[split].add(summary)
        meter.add(sum(summary.rows for summary in written.sets.values()), done / len(tasks))
    meter.finish()
    return totals


def _summary(rows: Rows, encoder: Encoder) -> SetSummary:
    positive = encoder.source.is_positive(rows.array(LABELS))
    weights = rows.array(WEIGHTS).astype(np.float64) if WEIGHTS in rows.columns else np.ones(len(rows))
    return SetSummary(
        positives=np.count_nonzero(positive),
        weight=weights.sum(),
        positive_weight=(weights * positive).sum(),
        other_positive_weights={
            label: (weights * rows.array(OTHER_LABEL + label)).sum() for label in encoder.source.other_labels
        },
        unknown=encoder.unknown(rows),
    )
