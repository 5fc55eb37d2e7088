"""Refusing a model that cannot fit, before the system would kill the process for it."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch
from torch import Tensor

from ctrdist.config import Config
from ctrdist.embeddings.layout import RowLayout
from ctrdist.errors import InstallError
from ctrdist.layers import Embedded, Sequence
from ctrdist.models import Network, choose_tower
from ctrdist.schema import Schema
from ctrdist.tasks import TASKS

_CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
_OPTIMIZER_COPIES = {"sgd": 0, "adagrad": 1, "rmsprop": 1, "adam": 2}


def require_memory(config: Config, schema: Schema, train_rows: int) -> None:
    """Counts only what is certain to be held, so a job that would fit is never refused."""
    assert config.train.batch_size is not None and config.tables.dense_below is not None
    tower, options = choose_tower(config.model)
    with torch.device("meta"):
        network = Network(tower, options, schema, TASKS[tower.task].outputs)
    layout, workers = RowLayout(schema, network.row_shape), config.cluster.workers
    dense = layout.dense_rows(config.tables.dense_below)
    # A dense weight comes with its gradient, its optimiser's state and its average, on every worker.
    copies = workers * (2 + _OPTIMIZER_COPIES[config.train.optimizer] + (config.train.average_steps > 1))
    weights = dict(network.named_parameters())
    largest = max(weights, key=lambda name: weights[name].numel())
    sizes = [key for key, value in options if _is_size(value)]
    shrink = "lower " + " or ".join(f"model.{key}" for key in sizes) if sizes else "use fewer features"
    narrow = "lower model.embedding_dim, " if network.row_shape.dim else ""
    rows = min(config.train.batch_size, train_rows)
    needs = [
        (layout.bytes(layout.rows - dense), "the tables", f"{narrow}raise data.min_count, or set hash_buckets"),
        (copies * layout.bytes(dense), "the tables that train densely", "lower tables.dense_below"),
        (4 * copies * sum(map(Tensor.numel, weights.values())), f"the tower, most of all {largest}", shrink),
    ]
    batch_advice = f"lower train.batch_size, or {shrink}"
    if not (network.pairs_from_rows and config.cluster.device == "cpu"):
        _refuse_beyond([*needs, (layout.bytes(rows * len(network.fields)), "a batch's vectors", batch_advice)], config)
    kept = (_kept_bytes(network, 4) - _kept_bytes(network, 2)) // 2
    if config.train.precision == "bfloat16":
        kept //= 2
    _refuse_beyond([*needs, (kept * rows, "a batch's activations", batch_advice)], config)


def _is_size(value: object) -> bool:
    return type(value) is int or (isinstance(value, tuple) and bool(value) and type(value[0]) is int)


def _kept_bytes(network: Network, rows: int) -> int:
    """What a forward pass over so many rows keeps for the backward pass."""
    shape, fields, kept = network.row_shape, network.fields, {}

    def keep(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        kept[id(storage)] = storage
        return tensor

    def given(*sizes: int) -> Tensor:
        return torch.zeros(rows, *sizes, device="meta", requires_grad=True)

    sequences = {
        field.name: Sequence(given(field.max_length, shape.vectors * shape.dim), given(field.max_length).bool())
        for field in fields.sequences
    }
    pairs = network.pairs_from_rows
    vectors, weights = given(len(fields), 1 if pairs else shape.vectors, shape.dim), given(len(fields), shape.weights)
    # A user's tower may look at values, which the meta device lacks. What was kept up to then still counts.
    with suppress(NotImplementedError, RuntimeError), torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        network.eval()(Embedded(vectors, weights, sequences, fields.groups, given(pairs.count if pairs else 0)))
    return sum(storage.nbytes() for storage in kept.values())


def _refuse_beyond(needs: list[tuple[int, str, str]], config: Config) -> None:
    total, memory = sum(size for size, _, _ in needs), _memory(config)
    if total > memory:
        size, part, advice = max(needs)
        raise InstallError(
            f"{config.model.name} needs at least {total / 1e9:,.1f} GB to train, and there are {memory / 1e9:,.1f} GB. "
            f"{size / 1e9:,.1f} GB is for {part}; {advice}"
        )


def _memory(config: Config) -> int:
    if config.cluster.device == "cuda":
        return sum(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(config.cluster.workers))
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])
