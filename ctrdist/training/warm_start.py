"""Starting from an earlier model: its weights and its optimisers' state, moved to the new data's rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctrdist.artifacts.bundle import DENSE, Bundle, Tensors, rows_in_a_shard, shard_name
from ctrdist.artifacts.checkpoints import CHECKPOINT_FORMAT
from ctrdist.artifacts.model import load_model, read_manifest
from ctrdist.artifacts.optimizer import SavedOptimizer, load_optimizer
from ctrdist.artifacts.run import MODEL, START
from ctrdist.artifacts.storage import Disk, Storage
from ctrdist.config import Config
from ctrdist.data.encoding.encoder import Encoder
from ctrdist.data.encoding.vocabulary import UNKNOWN
from ctrdist.data.preparation import Store
from ctrdist.embeddings.layout import RowLayout
from ctrdist.errors import ConfigError, RunError, explained
from ctrdist.models import choose_tower
from ctrdist.progress import Note, Progress
from ctrdist.training.learner import Learner
from ctrdist.training.optimizer import OPTIMIZER_STATE
from ctrdist.workers import Workers

_TRAINING_ONLY = {"dropout", "masking"}


def refuse_other_model(folder: Path, job: Config) -> None:
    old = read_manifest(folder)
    before, now = (
        {"task": task, "train.negatives": bool(negatives), "model.name": model.name}
        | {f"model.{key}": value for key, value in choose_tower(model)[1].model_dump(exclude=_TRAINING_ONLY).items()}
        for model, task, negatives in ((old.model, old.task, old.negatives), (job.model, job.task, job.train.negatives))
    )
    for key in (key for key in now if before.get(key) != now[key]):
        raise ConfigError(f"train.warm_start: {key} was {before.get(key)} in the earlier model, and cannot change")


class _Origins:
    """Where each row of the new tables was in the old."""

    def __init__(self, old: Encoder, old_layout: RowLayout, new: Encoder, layout: RowLayout) -> None:
        self._old_tables, self._tables = old_layout.tables, layout.tables
        self._vocabularies = {name: (old.vocabulary_of(name), new.vocabulary_of(name)) for name in layout.tables}

    def of(self, rows: range) -> tuple[np.ndarray, np.ndarray]:
        """Old rows, and whether each is the same id's. A new id has that of the unknown id, which it was until now."""
        origins, kept = [np.empty(0, np.int64)], [np.empty(0, bool)]
        for name, table in self._tables.items():
            codes = found = np.arange(max(rows.start, table.start), min(rows.stop, table.stop)) - table.start
            old, new = self._vocabularies[name]
            if old and new:
                found = np.zeros(len(codes), np.int64)
                found[codes != UNKNOWN] = old.codes(new.keys[codes[codes != UNKNOWN] - 1])
            origins.append(self._old_tables[name].start + found)
            kept.append((found != UNKNOWN) | (codes == UNKNOWN))
        return np.concatenate(origins), np.concatenate(kept)


def _moved(state: Tensor, first_row: int, origins: np.ndarray, kept: np.ndarray) -> Tensor:
    """`state` is of the old rows from `first_row` on. Any other row, and any new id, starts at zero."""
    places = origins - first_row
    covered = kept & (places >= 0) & (places < len(state))
    moved = state.new_zeros(len(origins), *state.shape[1:])
    moved[torch.from_numpy(covered)] = state[torch.from_numpy(places[covered])]
    return moved


def write_start(folder: Path, job: Config, store: Store, progress: Progress) -> None:
    """Saves the state before the first step, a shard at a time, for any number of workers to load."""
    network, tables, _ = load_model(folder, torch.device("cpu"))
    layout = RowLayout(store.schema, network.row_shape)
    saved = load_optimizer(folder.parent) if folder.name == MODEL else None
    origins = _Origins(Encoder.load(folder), tables.layout, store.encoder(), layout)
    dense_rows, rows_each, carried = layout.dense_rows(job.tables.dense_below or 0), rows_in_a_shard(layout.bytes(1)), 0

    def files() -> Iterator[tuple[str, Tensors]]:
        nonlocal carried
        for number, start in enumerate(range(dense_rows, layout.rows, rows_each)):
            old, kept = origins.of(range(start, min(start + rows_each, layout.rows)))
            sums = _moved(saved.accumulators, saved.dense_rows, old, kept) if saved else torch.zeros(len(old))
            carried += int(kept.sum())
            yield shard_name(number), {"rows": torch.from_numpy(tables.rows(old)), "accumulators": sums}
        old, kept = origins.of(range(dense_rows))
        carried += int(kept.sum())
        dense = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
        dense["tables"] = torch.from_numpy(tables.rows(old))
        if saved and saved.name == job.train.optimizer:
            dense |= _dense_optimizer(saved, sum(weight.requires_grad for weight in network.parameters()), old, kept)
        yield DENSE, dense

    def describe(checksums: dict[str, str]) -> dict[str, Any]:
        return {"format": CHECKPOINT_FORMAT, "sha256": checksums}

    with explained(RunError, f"cannot write in {job.output}"):
        Bundle(Disk(job.output), START, Workers()).write(files(), describe)
    counts = f"{carried:,} table rows are kept, {layout.rows - carried:,} are new"
    progress(Note(f"Starting from {job.train.warm_start}: {counts}, and {tables.layout.rows - carried:,} have gone."))
    if not saved or saved.name != job.train.optimizer:
        progress(Note(f"It has no saved state of {job.train.optimizer}, so that starts afresh."))


def _dense_optimizer(saved: SavedOptimizer, weights: int, origins: np.ndarray, kept: np.ndarray) -> Tensors:
    """The tower's `weights` come first, and then the small tables, as one."""
    prefix = f"optimizer/{weights}/"
    state = {name: tensor for name, tensor in saved.dense.items() if len(origins) or not name.startswith(prefix)}
    for name in state.keys() & {prefix + part for part in OPTIMIZER_STATE[saved.name]}:
        state[name] = _moved(state[name], 0, origins, kept)
    return state


def load_start(run: Storage, learner: Learner, workers: Workers) -> None:
    bundle, tables = Bundle(run, START, workers), learner.tables
    bundle.verified(CHECKPOINT_FORMAT)
    learner.start_from(bundle.tensors(DENSE))
    tables.load_sparse_state(rows_in_a_shard(tables.layout.bytes(1)), bundle.shard, {"rows": 1.0, "accumulators": 1.0})
