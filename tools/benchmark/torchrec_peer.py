"""The reference job as TorchRec's tutorials build it: a table a field, its planner, fused row-wise Adagrad.

Runs in the peers' environment, with the rows already in memory.
"""

import json
import os
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, Topology
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.optimizers import in_backward_optimizer_filter


class DeepFM(nn.Module):
    def __init__(self, tables: dict[str, int], dim: int, hidden: list[int], bfloat16: bool) -> None:
        super().__init__()
        self.dim, self.autocast = dim, bfloat16
        # The first-order weight rides in the same row, which saves the peer a second lookup.
        configs = [
            EmbeddingBagConfig(name=f"t_{name}", feature_names=[name], num_embeddings=rows, embedding_dim=dim + 4)
            for name, rows in tables.items()
        ]
        self.tables = EmbeddingBagCollection(configs, device=torch.device("meta"))
        sizes = [len(tables) * dim, *hidden]
        layers = [layer for shape in pairwise(sizes) for layer in (nn.Linear(*shape), nn.ReLU())]
        self.mlp = nn.Sequential(*layers, nn.Linear(sizes[-1], 1))

    def forward(self, ids: KeyedJaggedTensor) -> Tensor:
        rows = self.tables(ids).values().unflatten(1, (-1, self.dim + 4))
        vectors, weights = rows[..., : self.dim], rows[..., self.dim]
        pairs = (vectors.sum(1).square() - vectors.square().sum(1)).sum(1) / 2
        with torch.autocast("cpu", torch.bfloat16, enabled=self.autocast):
            deep = self.mlp(vectors.flatten(1))
        return weights.sum(1) + pairs + deep.float().squeeze(1)


def work(rank: int, workers: int, threads: int, folder: Path, bfloat16: bool, rendezvous: str) -> None:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", LOCAL_WORLD_SIZE=str(workers))
    torch.set_num_threads(threads)
    dist.init_process_group("gloo", store=dist.FileStore(rendezvous, workers), rank=rank, world_size=workers)
    job, stored = json.loads((folder / "peer_job.json").read_text()), np.load(folder / "peer_rows.npz")
    names, batch_size = list(job["tables"]), job["batch_size"]
    ids = torch.from_numpy(np.stack([stored[name] for name in names], 1))
    labels = torch.from_numpy(stored["label"]).float()

    module = DeepFM(job["tables"], job["embedding_dim"], job["hidden"], bfloat16)
    _apply_optimizer_in_backward(RowWiseAdagrad, module.tables.parameters(), {"lr": 0.01})
    sharders = [EmbeddingBagCollectionSharder()]
    planner = EmbeddingShardingPlanner(Topology(workers, "cpu"), batch_size=batch_size // workers)
    plan = planner.collective_plan(module, sharders, dist.GroupMember.WORLD)
    model = DistributedModelParallel(module, device=torch.device("cpu"), plan=plan, sharders=sharders)
    optimizer = torch.optim.Adam(weight for _, weight in in_backward_optimizer_filter(model.named_parameters()))

    rates = []
    for epoch in range(job["epochs"]):
        started = time.perf_counter()
        batches = torch.randperm(len(ids), generator=torch.Generator().manual_seed(epoch)).split(batch_size)
        whole = [batch for batch in batches if len(batch) == batch_size]
        for batch in whole:
            mine = batch[rank::workers]
            values = ids[mine].T.flatten().long()
            logits = model(KeyedJaggedTensor(keys=names, values=values, lengths=torch.ones_like(values).int()))
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, labels[mine]).backward()
            optimizer.step()
        rates.append(len(whole) * batch_size / (time.perf_counter() - started))
    if rank == 0:
        print(json.dumps(rates))
    dist.destroy_process_group()


if __name__ == "__main__":
    count = int(sys.argv[2])
    with tempfile.TemporaryDirectory() as scratch:
        settings = count, max(torch.get_num_threads() // count, 1), Path(sys.argv[1]), sys.argv[3] == "bfloat16"
        torch.multiprocessing.start_processes(work, (*settings, f"{scratch}/rendezvous"), nprocs=count)
