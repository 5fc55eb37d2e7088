"""Sparse rows striped over workers, through TorchRec's DistributedModelParallel and FBGEMM's fused optimisers.

Each worker owns one fused table, which holds every n-th row of all large tables together. That balances memory and
load whatever the tables' sizes, and makes one exchange serve them all.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode
from fbgemm_gpu.split_table_batched_embeddings_ops_training import SplitTableBatchedEmbeddingBagsCodegen
from torch import Tensor
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.comm_ops import set_gradient_division
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.stats import NoopEmbeddingStats
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation
from torchrec.distributed.planner.types import PlannerError
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
from torchrec.distributed.types import ShardingPlan
from torchrec.optim import RowWiseAdagrad

from ctrdist.config import TablesConfig
from ctrdist.embeddings.layout import padded_width
from ctrdist.workers import Workers

_OPTIMIZERS = {"rowwise_adagrad": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "sgd": EmbOptimType.EXACT_SGD}
_CACHED_SHARES = (0.8, 0.6, 0.4, 0.2, 0.1, 0.05, 0.02, 0.01)
_SPARE_SHARE = 0.1


def _stripes(count: int, width: int, workers: int) -> EmbeddingBagCollection:
    """On the meta device, so that each worker allocates its own stripe and no other."""
    tables = [
        EmbeddingBagConfig(
            name=f"stripe_{rank}",
            feature_names=[f"stripe_{rank}"],
            num_embeddings=-(-count // workers),
            embedding_dim=padded_width(width),
            init_fn=torch.nn.init.zeros_,
        )
        for rank in range(workers)
    ]
    return EmbeddingBagCollection(tables, device=torch.device("meta"))


def _sharder(config: TablesConfig, width: int, cached: float | None) -> EmbeddingBagCollectionSharder:
    options = {"optimizer": _OPTIMIZERS[config.optimizer], "bounds_check_mode": BoundsCheckMode.FATAL}
    options |= {"eps": config.eps * _padding_scale(config, width)} | ({"cache_load_factor": cached} if cached else {})
    return EmbeddingBagCollectionSharder(fused_params=options)


def _padding_scale(config: TablesConfig, width: int) -> float:
    """FBGEMM averages squared gradients over the padding too. Scaling the rate and eps by this undoes that exactly."""
    return float((width / padded_width(width)) ** 0.5) if config.optimizer == "rowwise_adagrad" else 1.0


def sharding_plan(
    count: int, width: int, config: TablesConfig, devices: list[torch.device], cached: float | None
) -> tuple[EmbeddingBagCollection, EmbeddingBagCollectionSharder, Any]:
    """Stripe r on worker r's device, which need not exist."""
    workers = len(devices)
    bags, sharder = _stripes(count, width, workers), _sharder(config, width, cached)
    # Without a fused kernel, a plan silently takes the dense one and the tables never move.
    kernel = "fused_uvm_caching" if cached else "fused"
    placement = {f"stripe_{rank}": table_wise(rank, compute_kernel=kernel) for rank in range(workers)}
    plan = construct_module_sharding_plan(bags, placement, sharder, workers, workers, devices[0].type)
    # TorchRec would work out each GPU's number from the rank, which holds only if all nodes are alike.
    for rank, device in enumerate(devices):
        (shard,) = plan[f"stripe_{rank}"].sharding_spec.shards
        shard.placement = torch.distributed._remote_device(f"rank:{rank}/{device}")
    return bags, sharder, plan


def plan_cache(rows: int, width: int, config: TablesConfig, ids: int, gpu_bytes: int, host_bytes: int) -> float | None:
    """Asks TorchRec's planner where one stripe can lie: None if on the GPU, or else the share that its cache can hold.

    Raises a MemoryError if it fits nowhere.
    """
    logging.getLogger(Topology.__module__).setLevel(logging.ERROR)  # it warns of any topology that it did not detect
    bags = _stripes(rows, width, 1)
    if config.optimizer == "rowwise_adagrad":
        for weight in bags.parameters():
            weight._optimizer_classes = [RowWiseAdagrad]  # how the planner learns of the accumulators
    for cached in (None, *_CACHED_SHARES):
        limits = ParameterConstraints(
            sharding_types=["table_wise"], compute_kernels=["fused_uvm_caching" if cached else "fused"]
        )
        planner = EmbeddingShardingPlanner(
            Topology(1, "cuda", hbm_cap=max(gpu_bytes, 1), ddr_cap=max(host_bytes, 1), local_world_size=1),
            batch_size=max(ids, 1),
            constraints={"stripe_0": limits},
            storage_reservation=FixedPercentageStorageReservation(_SPARE_SHARE),
            stats=NoopEmbeddingStats(),
        )
        with suppress(PlannerError):
            planner.plan(bags, [_sharder(config, width, cached)])
            return cached
    raise MemoryError


class ShardedRows:
    def __init__(self, count: int, width: int, config: TablesConfig, workers: Workers, cached: float | None) -> None:
        self._workers, self._width, self._padded_width, self._cached = workers, width, padded_width(width), cached
        self._padding_scale = _padding_scale(config, width)
        self._keys = [f"stripe_{rank}" for rank in range(workers.size)]
        bags, sharder, plan = sharding_plan(count, width, config, workers.everyones(workers.device), cached)
        set_gradient_division(False)  # the loss is already divided by the global batch's size
        self._bags = DistributedModelParallel(
            bags, device=workers.device, plan=ShardingPlan({"": plan}), sharders=[sharder], init_data_parallel=False
        ).module
        (self._kernel,) = (
            module
            for lookup in self._bags._lookups
            for module in lookup.modules()
            if isinstance(module, SplitTableBatchedEmbeddingBagsCodegen)
        )
        mine = len(range(workers.rank, count, workers.size))
        self.held = self._kernel.split_embedding_weights()[0][:mine, :width]
        self.accumulators: Tensor | None = None
        if config.optimizer == "rowwise_adagrad":
            self.accumulators = self._kernel.split_optimizer_states()[0][0][:mine]
        self.accumulator_scale = self._padding_scale**2
        self._announced: _Request | None = None

    def set_rate(self, rate: float) -> None:
        self._kernel.set_learning_rate(rate * self._padding_scale)

    def announce(self, rows: Tensor) -> None:
        self._announced = self._request(rows)

    def finish_exchanges(self) -> None:
        if self._announced:
            self._announced.ids.wait()
            self._announced = None

    def fetch(self, rows: Tensor) -> Tensor:
        if (request := self._announced) and request.rows is rows:
            self._announced = None
        else:
            request = self._request(rows)
        answer = self._bags.compute_and_output_dist(request.context, request.ids.wait())
        self._cells, self._answer = request.cells, answer.wait().values().view(-1, self._padded_width)
        return self._answer.detach().index_select(0, self._cells)[:, : self._width]

    def _request(self, rows: Tensor) -> "_Request":
        """Asks each stripe for its rows as bags of one, padded with empty bags to a common count."""
        size = self._workers.size
        owners = rows % size
        # As bytes, the owners sort several times faster.
        sorted_owners, order = owners.to(torch.uint8 if size <= 256 else torch.int16).sort(stable=True)
        counts = torch.bincount(sorted_owners, minlength=size)
        per_stripe = counts.tolist()
        bags = max(*per_stripe, 1)
        positions = torch.empty_like(rows).index_copy_(0, order, torch.arange(len(rows), device=rows.device))
        cells = (positions - (counts.cumsum(0) - counts).index_select(0, owners)) * size + owners
        wanted = KeyedJaggedTensor(
            keys=self._keys,
            values=rows.index_select(0, order) // size,
            lengths=(torch.arange(bags, device=rows.device) < counts.unsqueeze(1)).int().view(-1),
            stride=bags,
            length_per_key=per_stripe,
        )
        context = self._bags.create_context()
        return _Request(rows, cells, context, self._bags.input_dist(context, wanted).wait())

    def update(self, gradient: Tensor) -> None:
        padded = torch.zeros_like(self._answer)
        padded[:, : self._width].index_copy_(0, self._cells, gradient)
        self._answer.backward(padded)  # the fused optimiser steps here

    @contextmanager
    def exposed(self) -> Iterator[None]:
        if self._cached:
            self._kernel.flush()
        yield
        if self._cached:
            self._kernel.reset_cache_states()


@dataclass(frozen=True)
class _Request:
    rows: Tensor
    cells: Tensor
    """Where each row will lie in the answer."""
    context: Any
    ids: Any
    """The ids that the others ask of this worker, on their way."""
