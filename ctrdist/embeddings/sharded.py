"""Sparse rows striped over workers, through TorchRec's DistributedModelParallel and FBGEMM's fused optimisers.

Each worker owns one fused table, which holds every n-th row of all large tables together. That balances memory and
load whatever the tables' sizes, and makes one exchange serve them all.
"""

import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode
from fbgemm_gpu.split_table_batched_embeddings_ops_training import SplitTableBatchedEmbeddingBagsCodegen
from torch import Tensor
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.comm_ops import set_gradient_division
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
from torchrec.distributed.types import ShardingPlan

from ctrdist.config import TablesConfig
from ctrdist.workers import Workers

_OPTIMIZERS = {"rowwise_adagrad": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "sgd": EmbOptimType.EXACT_SGD}


class ShardedRows:
    def __init__(self, count: int, width: int, config: TablesConfig, workers: Workers) -> None:
        self._workers, self._width = workers, width
        self._padded_width = -(-width // 4) * 4
        # FBGEMM averages squared gradients over the padding too. Scaling the rate and eps undoes that exactly.
        self._padding_scale = (width / self._padded_width) ** 0.5 if config.optimizer == "rowwise_adagrad" else 1.0
        self._stripes = [f"stripe_{rank}" for rank in range(workers.size)]
        tables = [
            EmbeddingBagConfig(
                name=stripe,
                feature_names=[stripe],
                num_embeddings=-(-count // workers.size),
                embedding_dim=self._padded_width,
                init_fn=torch.nn.init.zeros_,
            )
            for stripe in self._stripes
        ]
        # On the meta device, so that each worker allocates its own stripe and no other.
        bags = EmbeddingBagCollection(tables, device=torch.device("meta"))
        sharder = EmbeddingBagCollectionSharder(
            fused_params={
                "optimizer": _OPTIMIZERS[config.optimizer],
                "eps": config.eps * self._padding_scale,
                "bounds_check_mode": BoundsCheckMode.FATAL,
            }
        )
        # Without "fused", a plan silently takes the dense kernel and the tables never move.
        placement = {stripe: table_wise(rank, compute_kernel="fused") for rank, stripe in enumerate(self._stripes)}
        plan = construct_module_sharding_plan(
            bags, placement, sharder, local_size=workers.size, world_size=workers.size, device_type=workers.device.type
        )
        set_gradient_division(False)  # the loss is already divided by the global batch's size
        self._bags = DistributedModelParallel(
            bags, device=workers.device, plan=ShardingPlan({"": plan}), sharders=[sharder], init_data_parallel=False
        )
        (self._kernel,) = (
            module
            for lookup in self._bags.module._lookups
            for module in lookup.modules()
            if isinstance(module, SplitTableBatchedEmbeddingBagsCodegen)
        )
        self.held = self._kernel.split_embedding_weights()[0][: len(range(workers.rank, count, workers.size)), :width]

    def set_rate(self, rate: float) -> None:
        self._kernel.set_learning_rate(rate * self._padding_scale)

    def fetch(self, rows: Tensor) -> Tensor:
        """Asks each stripe for its rows as bags of one, padded with empty bags to a common count."""
        size = self._workers.size
        owners = rows % size
        # As bytes, the owners sort several times faster.
        sorted_owners, order = owners.to(torch.uint8 if size <= 256 else torch.int16).sort(stable=True)
        counts = torch.bincount(sorted_owners, minlength=size)
        per_stripe = counts.tolist()
        bags = max(*per_stripe, 1)
        positions = torch.empty_like(rows).index_copy_(0, order, torch.arange(len(rows), device=rows.device))
        self._cells = (positions - (counts.cumsum(0) - counts).index_select(0, owners)) * size + owners
        request = KeyedJaggedTensor(
            keys=self._stripes,
            values=rows.index_select(0, order) // size,
            lengths=(torch.arange(bags, device=rows.device) < counts.unsqueeze(1)).int().view(-1),
            stride=bags,
            length_per_key=per_stripe,
        )
        self._answer = self._bags(request).wait().values().view(bags * size, self._padded_width)
        return self._answer.detach().index_select(0, self._cells)[:, : self._width]

    def update(self, gradient: Tensor) -> None:
        padded = torch.zeros_like(self._answer)
        padded[:, : self._width].index_copy_(0, self._cells, gradient)
        self._answer.backward(padded)  # the fused optimiser steps here

    def collect(self, rows: range, receiver: int) -> Tensor | None:
        size, rank = self._workers.size, self._workers.rank
        first, stop = rows.start // size, -(-rows.stop // size)
        mine = self._kernel.split_embedding_weights()[0][first:stop, : self._width].contiguous()
        stripes = [torch.empty_like(mine) for _ in range(size)] if rank == receiver else None
        dist.gather(mine, stripes, receiver)
        if stripes is None:
            return None
        return torch.stack(stripes, 1).flatten(0, 1)[rows.start - first * size :][: len(rows)]
