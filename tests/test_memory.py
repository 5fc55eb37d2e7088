"""A model that cannot fit is refused before it is allocated."""

from pathlib import Path
from unittest import mock

import pyarrow as pa
import pytest
from support import job_on

import ctrdist
from ctrdist.errors import InstallError

HUGE = {"data.features.c0": {"hash_buckets": 2**31 - 1}}
CASES = [
    (HUGE | {"model": "ffm"}, "the tables; lower model.embedding_dim"),
    ({"model": "ffm", "data.features.c0": {"hash_buckets": 10**7}, "tables.dense_below": 10**12}, "tables.dense_below"),
    ({"model.hidden": [10**6, 10**6]}, "most of all tower.mlp.linear1.weight; lower .*model.hidden"),
    ({"model": {"name": "fibinet", "embedding_dim": 256}}, "the tower, most of all tower.mlp.linear0.weight"),
    ({"model": {"name": "afm", "attention_dim": 10**6}}, "activations; lower train.batch_size.*model.attention_dim"),
]


@pytest.fixture
def wide(tmp_path):
    rows = {f"c{column}": [str(row % 5) for row in range(64)] for column in range(100)}
    job = job_on(
        tmp_path, pa.table(rows | {"click": [row % 2 for row in range(64)]}), dict.fromkeys(rows, "categorical")
    )
    (tmp_path / "memory.max").write_text(f"{8 * 10**9}\n")
    with mock.patch("ctrdist.training.machines._CONTAINER_LIMITS", [tmp_path / "memory.max"]):
        yield job


@pytest.mark.parametrize(("overrides", "advice"), CASES)
def test_the_size_and_the_setting_are_named(overrides, advice, wide):
    with pytest.raises(InstallError, match=rf"needs at least [\d,.]+ GB to train, and there are [\d.]+ GB.*{advice}"):
        ctrdist.train(wide, overrides)
    assert not Path(wide["output"], "run.json").exists()


def test_a_batch_is_counted_only_as_far_as_there_are_rows(wide):
    assert ctrdist.train(wide, {"model": "afm", "train.batch_size": 10**7}).metrics["train"]["rows"] == 64


def test_what_the_kernels_never_store_is_not_counted(wide):
    cpu, gpu = (
        ctrdist.plan(wide, {"model": "afm", "train.batch_size": 64, "cluster.device": device})["memory"][kind]["batch"]
        for device, kind in [("cpu", "host"), ("cuda", "gpu")]
    )
    every_pairs_product = 64 * (100 * 99 // 2) * 10 * 2
    assert cpu < every_pairs_product < gpu
