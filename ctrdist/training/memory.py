"""Refusing a model that cannot fit, before the system would kill the process for it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

from ctrdist.config import Config
from ctrdist.data.preparation import Store
from ctrdist.data.rows import IDS
from ctrdist.data.store import BLOCK_ROWS
from ctrdist.embeddings.layout import RowLayout
from ctrdist.errors import InstallError
from ctrdist.layers import Document, Embedded, Sequence
from ctrdist.models import Network, choose_tower
from ctrdist.tasks import make_task

_CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
_MOST_BLOCKS_SAMPLED = 16
_OPTIMIZER_COPIES = {"sgd": 0, "adagrad": 1, "rmsprop": 1, "adam": 2}


def require_memory(config: Config, store: Store) -> None:
    """Leaves out temporary tensors, so that a job which would fit is not refused."""
    assert config.train.batch_size is not None and config.tables.dense_below is not None
    (tower, options), schema = choose_tower(config.model), store.schema
    with torch.device("meta"):
        network = Network(
            tower, options, schema, make_task(config.task, schema.ratings, config.train.negatives).outputs
        )
    layout, workers = RowLayout(schema, network.row_shape), config.cluster.workers
    dense = layout.dense_rows(config.tables.dense_below)
    # A dense weight comes with its gradient, its optimiser's state and its average, on every worker.
    copies = workers * (2 + _OPTIMIZER_COPIES[config.train.optimizer] + (config.train.average_steps > 1))
    weights = dict(network.named_parameters())
    largest = max(weights, key=lambda name: weights[name].numel())
    sizes = [key for key, value in options if _is_size(value)]
    shrink = "lower " + " or ".join(f"model.{key}" for key in sizes) if sizes else "use fewer features"
    narrow = "lower model.embedding_dim, " if network.row_shape.dim else ""
    rows = min(config.train.batch_size, len(store.rows("train")))
    needs = [
        (layout.bytes(layout.rows - dense), "the tables", f"{narrow}raise data.min_count, or set hash_buckets"),
        (copies * layout.bytes(dense), "the tables that train densely", "lower tables.dense_below"),
        (4 * copies * sum(map(Tensor.numel, weights.values())), f"the tower, most of all {largest}", shrink),
    ]
    ids, network = _distinct_ids(store, rows), network.eval()
    per_row = _kept_for_each(partial(_run_tower, network)) // (2 if config.train.precision == "bfloat16" else 1)
    if not (network.pairs_from_rows and config.cluster.device == "cpu"):
        per_row = max(per_row, layout.bytes(len(network.fields)))
    per_id = 2 * layout.bytes(1) + _kept_for_each(lambda count: network.per_id(_blank(count, layout.shape.width)))
    per_row *= 1 + (config.train.negatives or 0)
    needs.append((rows * per_row + ids * per_id, "a batch's activations", f"lower train.batch_size, or {shrink}"))
    total, memory = sum(size for size, _, _ in needs), _memory(config)
    if total > memory:
        size, part, advice = max(needs)
        raise InstallError(
            f"{config.model.name} needs at least {total / 1e9:,.1f} GB to train, and there are {memory / 1e9:,.1f} GB. "
            f"{size / 1e9:,.1f} GB is for {part}; {advice}"
        )


def _is_size(value: object) -> bool:
    return type(value) is int or (isinstance(value, tuple) and bool(value) and type(value[0]) is int)


def _distinct_ids(store: Store, rows: int) -> int:
    """About how many table rows a batch reads, judged by the first training rows."""
    train = store.rows("train")
    first = train.read(np.arange(min(-(-rows // BLOCK_ROWS), len(train.block_sizes), _MOST_BLOCKS_SAMPLED)))
    columns = zip(store.schema.single, first.array(IDS)[:rows].T, strict=True)
    return sum({field.table: len(np.unique(codes)) for field, codes in columns}.values())


def _blank(*sizes: int) -> Tensor:
    return torch.zeros(sizes, device="meta", requires_grad=True)


def _run_tower(network: Network, rows: int) -> Tensor:
    shape, fields, pairs = network.row_shape, network.fields, network.pairs_from_rows
    sequences = {
        each.name: Sequence(
            _blank(rows, each.max_length, shape.vectors * shape.dim), _blank(rows, each.max_length).bool()
        )
        for each in fields.sequences
    }
    vectors = _blank(rows, len(fields), 1 if pairs else shape.vectors, shape.dim)
    weights, products = _blank(rows, len(fields), shape.weights), _blank(rows, pairs.count if pairs else 0)
    values, text = {str(field.role): _blank(rows) for field in fields}, fields.text
    documents: dict[str, Document] = {
        side: Document(_blank(rows, text.max_length, text.word_size).detach(), _blank(rows, text.max_length).bool())
        for side in network.tower.documents
        if text
    }
    return network(Embedded(vectors, weights, sequences, fields.groups, products, values, documents))


def _kept_for_each(run: Callable[[int], Tensor]) -> int:
    """The bytes that `run` keeps for the backward pass, for each further row that it is given."""

    def kept(rows: int) -> int:
        storages: dict[int, torch.UntypedStorage] = {}

        def note(tensor: Tensor) -> Tensor:
            storages[id(tensor.untyped_storage())] = tensor.untyped_storage()
            return tensor

        # A user's tower may look at values, which the meta device lacks. What was kept up to then still counts.
        with suppress(RuntimeError), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            run(rows)
        return sum(storage.nbytes() for storage in storages.values())

    return (kept(4) - kept(2)) // 2


def _memory(config: Config) -> int:
    if config.cluster.device == "cuda":
        return sum(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(config.cluster.workers))
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])
