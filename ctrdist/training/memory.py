"""What a worker needs in memory, worked out before anything is allocated."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ctrdist import layers
from ctrdist.config import Config
from ctrdist.data.preparation import Store
from ctrdist.data.rows import IDS
from ctrdist.data.store import BLOCK_ROWS
from ctrdist.embeddings.layout import RowLayout, padded_width
from ctrdist.errors import InstallError
from ctrdist.layers import Document, Embedded
from ctrdist.models import Network, choose_tower
from ctrdist.schema import Schema
from ctrdist.tasks import make_task
from ctrdist.training.machines import Machine, room
from ctrdist.training.optimizer import OPTIMIZER_STATE

_MOST_BLOCKS_SAMPLED = 16
_MOST_WEIGHTS_TRIED = 2**23


@dataclass(frozen=True)
class Need:
    bytes: int
    part: str
    advice: str


class Footprint:
    """One worker's needs. They leave out temporary tensors, so that a job which would fit is not refused.

    `distinct` is about how many rows of each table a worker's part of a batch reads.
    """

    def __init__(self, config: Config, schema: Schema, rows: int, distinct: Mapping[str, int]) -> None:
        assert config.tables.dense_below is not None
        (tower, options), workers, self._config = choose_tower(config.model), config.cluster.workers, config
        build = partial(Network, tower, options, schema, make_task(config.task, schema, config.train.negatives).outputs)
        with torch.device("meta"):
            network = build()
        self.layout = layout = RowLayout(schema, network.row_shape)
        self.dense_rows = layout.dense_rows(config.tables.dense_below)
        self.stripe_rows = -(-(layout.rows - self.dense_rows) // workers)
        self.stored_width = padded_width(layout.shape.width) if workers > 1 else layout.shape.width
        self.sparse_ids = sum(count for name, count in distinct.items() if layout.tables[name].start >= self.dense_rows)
        weights = {name: weight.numel() for name, weight in network.named_parameters()}
        self.dense_bytes = 4 * sum(weights.values()) + layout.bytes(self.dense_rows)
        # A dense weight comes with its gradient, its optimiser's state and its average.
        copies = 2 + len(OPTIMIZER_STATE[config.train.optimizer]) + (config.train.average_steps > 1)
        sizes = [key for key, value in options if _is_size(value)]
        shrink = "lower " + " or ".join(f"model.{key}" for key in sizes) if sizes else "use fewer features"
        narrow = "lower model.embedding_dim, " if network.row_shape.dim else ""
        stripe = 4 * self.stripe_rows * (self.stored_width + (config.tables.optimizer == "rowwise_adagrad"))
        # The CPU's kernels keep less than the plain forms on the meta device, which also take a second to import.
        built_in = tower.__module__.startswith("ctrdist.")  # a user's may not take rows of zeros
        if config.cluster.device == "cpu" and built_in and sum(weights.values()) <= _MOST_WEIGHTS_TRIED:
            with torch.random.fork_rng(devices=[]):
                network = build()
        batch = _activations(network.eval(), config, rows, sum(distinct.values()))
        self.needs = {
            "large_tables": Need(stripe, "the tables", f"{narrow}raise data.min_count, or set hash_buckets"),
            "small_tables": Need(
                copies * layout.bytes(self.dense_rows), "the tables that train densely", "lower tables.dense_below"
            ),
            "tower": Need(
                4 * copies * sum(weights.values()),
                f"the tower, most of all {max(weights, key=weights.__getitem__)}",
                shrink,
            ),
            "batch": Need(batch, "a batch's activations", f"lower train.batch_size, or {shrink}"),
        }

    @property
    def total(self) -> int:
        return sum(need.bytes for need in self.needs.values())

    def place(self, machines: Sequence[Machine]) -> float | None:
        """None if every worker's share fits its device; or else the share of the large tables that a GPU can cache.

        Refuses a job that fits neither way, before the system would kill it.
        """
        cluster = self._config.cluster
        used = [(machine, count) for machine in machines if (count := room(machine, cluster))]
        host, sharing = min(used, key=lambda entry: entry[0].memory / entry[1])
        if cluster.device == "cpu":
            if self.total * sharing > host.memory:
                raise self._refusal(sharing, host.memory, f" on {host.name}" * bool(cluster.address))
            return None
        gpu = min(machine.gpu_memory for machine, _ in used)
        if cluster.workers == 1 or not self.stripe_rows:
            if self.total > gpu:
                raise self._refusal(1, gpu, " on a GPU")
            return None
        from ctrdist.embeddings.sharded import plan_cache  # an optional dependency, and slow to import

        free, width = gpu - self.total + self.needs["large_tables"].bytes, self.layout.shape.width
        try:
            return plan_cache(
                self.stripe_rows, width, self._config.tables, self.sparse_ids, free, host.memory // sharing
            )
        except MemoryError:
            raise self._refusal(1, gpu, f" on a GPU and {host.memory / sharing / 1e9:,.1f} GB on its host") from None

    def _refusal(self, workers: int, memory: int, where: str) -> InstallError:
        need = max(self.needs.values(), key=lambda need: need.bytes)
        return InstallError(
            f"{self._config.model.name} needs at least {workers * self.total / 1e9:,.1f} GB to train, and there are "
            f"{memory / 1e9:,.1f} GB{where}. {workers * need.bytes / 1e9:,.1f} GB is for {need.part}; {need.advice}"
        )


def footprint_on(config: Config, store: Store) -> Footprint:
    """Judges how many ids a batch holds by the first training rows."""
    assert config.train.batch_size is not None
    train = store.rows("train")
    rows = -(-min(config.train.batch_size, len(train)) // config.cluster.workers)
    first = train.read(np.arange(min(-(-rows // BLOCK_ROWS), len(train.block_sizes), _MOST_BLOCKS_SAMPLED)))
    columns = zip(store.schema.single, first.array(IDS)[:rows].T, strict=True)
    return Footprint(config, store.schema, rows, {field.table: len(np.unique(codes)) for field, codes in columns})


def _activations(network: Network, config: Config, rows: int, ids: int) -> int:
    width = network.row_shape.width
    per_row = _kept_for_each(partial(_run_tower, network)) // (2 if config.train.precision == "bfloat16" else 1)
    if not (network.pairs_from_rows and config.cluster.device == "cpu"):
        per_row = max(per_row, 4 * width * len(network.fields))
    per_id = 8 * width + _kept_for_each(lambda count: network.per_id(_blank(network, count, width)))
    return rows * (1 + (config.train.negatives or 0)) * per_row + ids * per_id


def _is_size(value: object) -> bool:
    return type(value) is int or (isinstance(value, tuple) and bool(value) and type(value[0]) is int)


def _blank(network: Network, *sizes: int) -> Tensor:
    return network.bias.new_zeros(sizes).requires_grad_()


def _run_tower(network: Network, rows: int) -> Tensor:
    shape, fields, pairs = network.row_shape, network.fields, network.pairs_from_rows
    blank = partial(_blank, network, rows)
    sequences = {
        each.name: layers.Sequence(blank(each.max_length, shape.vectors * shape.dim), blank(each.max_length) == 0)
        for each in fields.sequences
    }
    vectors = blank(len(fields), 1 if pairs else shape.vectors, shape.dim)
    weights, products = blank(len(fields), shape.weights), blank(pairs.count if pairs else 0)
    values, text = {str(field.role): blank() for field in fields}, fields.text
    documents: dict[str, Document] = {
        side: Document(blank(text.max_length, text.word_size).detach(), blank(text.max_length) == 0)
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
