"""Each model against its paper's equation as slow loops, and the tower contract."""

from itertools import combinations, product
from unittest import mock

import numpy as np
import pytest
import torch
from example_towers import EXAMPLES
from support import FEATURES, click_rows, job_for, write_csv

import ctrdist
from ctrdist.layers import BatchNorm, BatchState, Dropout, Embedded
from ctrdist.models import TOWERS
from ctrdist.schema import Field, Fields

DIM = 3


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def affine(layer, x):
    return [dot(row, x) + (0 if layer.bias is None else layer.bias[i]) for i, row in enumerate(layer.weight)]


def deep(mlp, x, activate):
    for layer in mlp:
        if isinstance(layer, torch.nn.Linear):
            x = [activate(value) for value in affine(layer, x)]
    return x


def slow_lr(tower, vectors, weights):
    return sum(weights)


def slow_fm(tower, vectors, weights):
    return sum(weights) + sum(dot(a, b) for a, b in combinations(vectors, 2))


def slow_deepfm(tower, vectors, weights):
    return slow_fm(tower, vectors, weights) + affine(tower.logits, deep(tower.mlp, vectors.flatten(), torch.relu))[0]


def slow_dcn_v2(tower, vectors, weights):
    x = x0 = vectors.flatten()
    for layer in tower.cross.maps:
        mapped = affine(layer[1], affine(layer[0], x)) if isinstance(layer, torch.nn.Sequential) else affine(layer, x)
        x = [first * m + last for first, m, last in zip(x0, mapped, x, strict=True)]
    joined = deep(tower.mlp, x, torch.relu) if tower.stacked else x + deep(tower.mlp, x0, torch.relu)
    return affine(tower.logits, joined)[0]


def slow_dcfm(tower, vectors, weights):
    x = x0 = vectors.flatten()
    for w, b in zip(tower.cross.weight, tower.cross.bias, strict=True):
        along = dot(x, w)
        x = [x0[i] * along + b[i] + x[i] for i in range(len(x0))]
    fm = [*weights, *(sum(a[k] * b[k] for a, b in combinations(vectors, 2)) for k in range(DIM))]
    branches = zip(tower.branch_weights, (fm, x, deep(tower.mlp, x0, lambda value: value)), strict=True)
    return affine(tower.logits, [weight * value for weight, branch in branches for value in branch])[0]


SMALL = {"embedding_dim": DIM, "hidden": (5, 4)}


@pytest.mark.parametrize(
    ("name", "options", "equation"),
    [
        ("lr", {}, slow_lr),
        ("fm", {"embedding_dim": DIM}, slow_fm),
        ("deepfm", SMALL, slow_deepfm),
        ("dcn_v2", SMALL, slow_dcn_v2),
        ("dcn_v2", SMALL | {"rank": 2, "structure": "stacked", "cross_layers": 2}, slow_dcn_v2),
        ("dcfm", SMALL, slow_dcfm),
        ("dcfm", SMALL | {"branch_weights": (0.5, 2, 3)}, slow_dcfm),
    ],
)
def test_value_and_gradient_match_the_equation(name, options, equation):
    torch.manual_seed(0)
    fields = Fields(tuple(Field(name=f"f{i}", kind="id", table=f"f{i}") for i in range(4)))
    tower = TOWERS[name](TOWERS[name].Config(**options), fields, 1).double()
    for weight in tower.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    vectors, weights = (torch.randn(3, 4, size, dtype=torch.float64, requires_grad=True) for size in (DIM, 1))
    fast = tower(Embedded(vectors.unsqueeze(2), weights))[:, 0]
    slow = torch.stack([equation(tower, vectors[row], weights[row, :, 0]) for row in range(3)])
    torch.testing.assert_close(fast, slow)
    inputs, mix = [vectors, weights, *tower.parameters()], torch.randn(3, dtype=torch.float64)
    torch.testing.assert_close(
        *(torch.autograd.grad(out @ mix, inputs, materialize_grads=True) for out in (fast, slow))
    )


QUICK = {"train.learning_rate": 0.02, "train.epochs": 6, "train.patience": None, "train.plateau_patience": None}
QUICK |= {"tables.init_std": 0.1, "tables.l2": 1e-3}


@pytest.mark.parametrize("name", [*TOWERS, "field_aware"])
def test_a_planted_interaction_is_learnt_by_all_but_lr(name, tmp_path):
    job = job_for(tmp_path, train_rows=2000)
    with mock.patch.dict(TOWERS, EXAMPLES):
        run = ctrdist.train(job, QUICK | {"model": name, "data.features": {"user": {}, "item": {}}})
        auc = run.metrics["valid"]["auc"]
        assert run.evaluate()["auc"] == pytest.approx(auc)
    assert auc < 0.65 if name == "lr" else auc > 0.85


def test_a_sequence_tower_sees_order_that_pooling_loses(job, tmp_path):
    for name, seed in (("train", 0), ("valid", 1)):
        rows = [row for row in click_rows(3000, seed) if row["history"].count("|") > 2]
        for row in rows:
            row["click"] = (int(row["history"].split("|")[-1][1:]) + int(row["item"][1:])) % 2
        write_csv(tmp_path / f"{name}.csv", rows)
    settings = QUICK | {"data.features": {name: FEATURES[name] for name in ("item", "history")}, "train.epochs": 10}
    with mock.patch.dict(TOWERS, EXAMPLES):
        ordered = ctrdist.train(job, settings | {"model": "last_seen"})
        assert np.isfinite(ordered.predict([{"item": "i1", "history": ""}])).all()
    pooled = ctrdist.train(job, settings | {"model": "fm", "output": str(tmp_path / "pooled")})
    assert ordered.metrics["valid"]["auc"] > 0.98
    assert pooled.metrics["valid"]["auc"] < 0.85


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_keeps_the_mean_and_draws_independent_masks(rate):
    torch.manual_seed(0)
    layer, ones = Dropout(rate, 200), torch.ones(2000, 10, 20)
    BatchState(row_keys=torch.randint(2**32, (2000,))).attach(layer)
    first, second = layer(ones).flatten(1), layer(ones).flatten(1)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == 0).float().mean(0).numpy() == pytest.approx(rate, abs=0.05)
    for a, b in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert abs(np.corrcoef(a.flatten(), b.flatten())[0, 1]) < 0.02
    assert torch.equal(layer.eval()(ones), ones)


@pytest.mark.parametrize(("shape", "offset"), list(product([(30, 4), (30, 4, 5)], [0, 100])))
def test_shared_batch_norm_equals_torchs_when_one_worker_holds_all_rows(shape, offset):
    torch.manual_seed(0)
    ours, theirs = BatchNorm(4), torch.nn.BatchNorm1d(4).double()
    BatchState(shared=True).attach(ours)
    x, mix = (torch.randn(shape) + offset).requires_grad_(), torch.randn(shape)
    with mock.patch("ctrdist.layers.batch.sum_over_workers", lambda moments: moments):
        outputs = ours(x), theirs(x.double()).float()
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad((y * mix).sum(), x) for y in outputs), atol=1e-4, rtol=0)
    torch.testing.assert_close(ours.running_var, theirs.running_var.float())
