"""Plans for GPUs, which need none."""

import json

import pytest
import torch
from support import REPOSITORY, cli, needs_sharding

import ctrdist
from ctrdist.config import TablesConfig
from ctrdist.embeddings.layout import RowLayout
from ctrdist.models import Network, choose_tower

TERABYTE = REPOSITORY / "configs" / "criteo_terabyte" / "dlrm.yaml"
STRIPED_BYTES = 204_184_588 * (128 + 1) * 4


@needs_sharding
@pytest.mark.parametrize("gpus", [8, 64])
def test_criteo_terabyte_is_planned_without_its_files(gpus):
    plan = ctrdist.plan(TERABYTE, {"cluster.workers": gpus}, host_memory="1TB")
    placements = {table["name"]: table["placement"] for table in plan["tables"]}
    assert (placements["C1"], placements["C6"], plan["problem"]) == ("striped", "replicated", None)
    assert plan["memory"]["gpu"]["large_tables"] == pytest.approx(STRIPED_BYTES / gpus, rel=1e-3)
    assert 0 < plan["sent_per_step"]["rows"] <= 26 * 65536 / gpus * 128 * 4


@needs_sharding
def test_tables_go_to_host_memory_when_the_gpus_are_small_and_are_refused_when_that_is_too():
    plans = [
        ctrdist.plan(TERABYTE, gpu_memory=gpu, host_memory=host) for gpu, host in [("12GB", "1TB"), ("12GB", "64GB")]
    ]
    assert "in host memory with" in plans[0]["tables"][0]["placement"]
    assert 6e9 < plans[0]["memory"]["gpu"]["total"] < 12e9
    assert plans[0]["memory"]["host"]["large_tables"] == pytest.approx(STRIPED_BYTES / 8, rel=1e-3)
    assert "12.0 GB on a GPU and 8.0 GB on its host" in plans[1]["problem"]


@needs_sharding
@pytest.mark.parametrize(("cached", "kernel"), [(None, "fused"), (0.2, "fused_uvm_caching")])
def test_a_cuda_plan_puts_one_fused_stripe_on_each_gpu(cached, kernel):
    from ctrdist.embeddings.sharded import sharding_plan

    bags, _, plan = sharding_plan(
        204_184_588, 129, TablesConfig(), [torch.device("cuda", n % 8) for n in range(64)], cached
    )
    assert all(weight.is_meta for weight in bags.parameters())
    shards = [shard for stripe in plan.values() for shard in stripe.sharding_spec.shards]
    assert [str(shard.placement) for shard in shards] == [f"rank:{rank}/cuda:{rank % 8}" for rank in range(64)]
    assert {
        (stripe.compute_kernel, *shard.shard_sizes) for stripe, shard in zip(plan.values(), shards, strict=True)
    } == {(kernel, 3_190_385, 132)}


def test_a_plan_for_prepared_data_counts_the_weights_that_training_has(job):
    plan = ctrdist.plan(job, {"tables.dense_below": 250})
    run = ctrdist.train(job)
    manifest = json.loads((run.path / "model" / "manifest.json").read_text())
    schema = ctrdist.schema.Schema.model_validate(manifest["encoded"])
    network = Network(*choose_tower(run.config.model), schema, 1)
    assert plan["memory"]["host"]["tower"] == 5 * 4 * sum(map(torch.numel, network.parameters()))
    assert sum(table["bytes"] for table in plan["tables"]) == 4 * 5 * RowLayout(schema, network.row_shape).rows
    assert {table["placement"] for table in plan["tables"]} == {"replicated", "sparse"}
    assert plan["sent_per_step"]["total"] == 0


def test_the_command_says_what_does_not_fit():
    result = cli("plan", TERABYTE, "cluster.workers=1", "--gpu-memory", "80GB")
    assert "It does not fit: dlrm needs at least" in result.stdout
    assert "40,000,000" in result.stdout
