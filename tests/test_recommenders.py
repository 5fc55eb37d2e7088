"""Each rating model against its equation, and on data."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import rating_equations
import torch
from interfaces import assert_all_interfaces_agree
from ratings_support import REVIEWS, rating_rows, ratings_job
from safetensors.torch import load_file
from scenarios import resolved, weights
from small_models import RECOMMENDERS, small

import ctrdist
from ctrdist.config import ModelChoice
from ctrdist.data.batches import Shuffler
from ctrdist.errors import ConfigError
from ctrdist.layers import Document, Embedded
from ctrdist.models import TOWERS, Network, choose_tower
from ctrdist.schema import Field, Schema, Text
from ctrdist.training.learner import Learner
from ctrdist.workers import Workers

VARIANTS = [
    *(("accdn", {option: False}) for option in ("behaviour", "skip", "convolution", "ids")),
    ("accdn", {"products": True, "blocks": 1}),
    ("cfm", {"embedding_dim": 5}),
    ("bias", {"item_shrinkage": 4}),
    ("convmf", {"biases": None, "window": 2}),
    *(("rpdfm", {"branches": [branch]}) for branch in ("explicit", "implicit", "fm")),
    ("rpdfm", {"attention": False, "biases": None, "maps": (3, 2, 2)}),
]
FIELDS = {
    "user": ("id", "user", "key"),
    "item": ("id", "item", "key"),
    "age": ("id", "user", None),
    "genres": ("list", "item", None),
    "interest": ("vector", "user", "interest"),
    "match": ("vector", "item", "match"),
    "rated": ("list", "user", "rated"),
    "popularity": ("vector", "item", "popularity"),
}


@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in RECOMMENDERS), *VARIANTS], ids=str)
def test_value_and_gradient_match_the_equation(name, options):
    torch.manual_seed(0)
    fields = [Field(name=n, table=n, kind=kind, side=side, role=role) for n, (kind, side, role) in FIELDS.items()]
    schema = Schema(fields=fields, tables=dict.fromkeys(FIELDS, 1), text=Text(max_length=4, word_size=3))
    tower, config = choose_tower(
        ModelChoice(**small(name, **({"biases": "joint"} if TOWERS[name].documents else {}) | options))
    )
    network = Network(tower, config, schema, 2).double().eval()
    for key, weight in network.state_dict().items():
        weight.uniform_(0.3, 0.6) if key.endswith("bias") else weight.normal_(std=0.3)
    shape = network.row_shape
    sizes = {"sets": (8, shape.vectors, shape.dim), "weights": (8, shape.weights), "values": (2,)}
    given = {key: (0.7 * torch.randn(3, *size).double()).requires_grad_() for key, size in sizes.items()}
    # The first user's document is empty, and the last two rows share an item's.
    lengths, index = {"user": [0, 4, 2], "item": [3, 1]}, {"user": [0, 1, 2], "item": [1, 0, 0]}
    masks = {side: torch.arange(4) < torch.tensor(each).unsqueeze(1) for side, each in lengths.items()}
    words = {side: torch.randn(*mask.shape, 3).double() * mask.unsqueeze(2) for side, mask in masks.items()}
    documents = {side: Document(words[side], masks[side], torch.tensor(index[side])) for side in masks}

    def slowly(row):
        sets = dict(zip(FIELDS, given["sets"][row], strict=True))
        r = SimpleNamespace(sets=sets, w=dict(zip(FIELDS, given["weights"][row], strict=True)))
        r.v, (r.match, r.popularity) = {n: each[0] for n, each in sets.items() if len(each)}, given["values"][row]
        r.words = {side: list(words[side][at[row]][: lengths[side][at[row]]]) for side, at in index.items()}
        return getattr(rating_equations, name)(network.tower, config, r) + network.bias

    values = dict(zip(("match", "popularity"), given["values"].unbind(1), strict=True))
    fast = network(Embedded(given["sets"], given["weights"], values=values, documents=documents))
    slow = torch.stack([slowly(row) for row in range(3)])
    torch.testing.assert_close(fast, slow)
    learnt = dict(network.named_parameters())
    inputs, mix = learnt | given, torch.randn_like(fast)
    found, expected = (
        dict(zip(inputs, torch.autograd.grad(out, list(inputs.values()), mix, materialize_grads=True), strict=True))
        for out in (fast, slow)
    )
    torch.testing.assert_close(found, expected)
    assert [key for key in learnt if not found[key].any()] == []


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return ratings_job(tmp_path_factory.mktemp("ratings"))


@pytest.mark.parametrize(
    ("options", "rows_per_user"),
    [
        *(({"masking": 0} | each, 4) for each in ({"products": True}, {"skip": False}, {"hidden": []}, {"ids": False})),
        ({"masking": 0, "activation": "relu", "normalise_embeddings": True}, 1),
        ({"masking": 0, "activation": "relu"}, 4),
        ({"masking": 0.5}, 1),  # of one of the user's lists, so each row has its own
    ],
)
def test_accdn_learns_the_same_when_it_reads_each_user_once(job, options, rows_per_user):
    plain = {"train.optimizer": "sgd", "train.negatives": 3, "tables.init_std": 0.5, "train.learning_rate": 0.1}
    config, store = resolved(job, plain | {"model": small("accdn", **options)})

    def learnt(**changes):
        learner = Learner(config, store, 8, Workers())
        for step, batch in enumerate(Shuffler(store.rows("train"), 128, 0).epoch(0)):
            given = learner.prepare(batch, step)
            assert given.lookup.rows_per_user == rows_per_user
            learner.step(replace(given, lookup=replace(given.lookup, **changes)), 1.0)
        return weights(learner, Workers())

    torch.testing.assert_close(learnt(), learnt(rows_per_user=1))


def settings_for(name, output, **options):
    reviews = REVIEWS if TOWERS[name].documents else {}
    quick = {"train.epochs": 8, "train.learning_rate": 0.01, "train.patience": None, "train.plateau_patience": None}
    return reviews | quick | {"model": small(name, **options), "output": output, "tables.l2": 1e-3}


@pytest.mark.parametrize("name", ["accdn", "ncf", "cfm", "cfn", "fm", "deepfm", "xdeepfm"])
def test_a_users_taste_is_learnt_where_popularity_is_blind(name, job, tmp_path):
    def trained(model):
        longer = (
            {"train.epochs": 20, "train.learning_rate": 0.03, "model.embedding_dim": 8}
            if model in ("accdn", "ncf")
            else {}
        )
        settings = {"task": "grades", "tables.init_std": 0.3} | longer
        return ctrdist.train(job, settings_for(model, tmp_path / model) | settings)

    run = trained(name)
    assert run.metrics["valid"]["ndcg@10"] > 2 * trained("popular").metrics["valid"]["ndcg@10"]
    again = run.evaluate()
    assert {key: again[key] for key in run.metrics["test"]} == pytest.approx(run.metrics["test"], abs=1e-6)


@pytest.mark.parametrize("task", ["grades", "rating"])
@pytest.mark.parametrize("name", ["bias", "pmf", "convmf", "carl", "daml", "rpdfm", "fm", "final_net", "accdn"])
def test_good_items_are_learnt_and_rows_score_alike_alone_and_in_a_batch(name, task, job, tmp_path):
    settings = settings_for(name, tmp_path) | {
        "task": task,
        "train.negatives": 0,
        "train.ranked_users": 0,
        "tables.dense_boost": 10,
    }
    run, rows = ctrdist.train(job, settings | {"tables.init_std": 0.1}), rating_rows(1, seed=5)[:6]
    assert run.metrics["valid"]["mse"] < 0.75 * np.var([row["rating"] for row in rating_rows(10)])
    rows = [{key: row[key] for key in ("user", "item")} for row in [*rows, {"user": "new", "item": "new"}]]
    scores = run.predict(rows)
    assert scores == pytest.approx(np.concatenate([run.predict([row]) for row in rows]), abs=1e-5)
    assert ((scores >= 1) & (scores <= 5)).all()


@pytest.mark.parametrize("name", ["convmf", "carl", "daml", "rpdfm"])
def test_text_models_rank_as_they_predict_and_train_in_bfloat16(name, job, tmp_path):
    settings = settings_for(name, tmp_path) | {"train.epochs": 1, "train.precision": "bfloat16", "tables.init_std": 0.1}
    run = ctrdist.train(job, settings | {"train.ranked_users": 3})
    listed = run.recommend("u3", 50)
    scores = run.predict([{key: row[key] for key in ("user", "item")} for row in listed])
    assert np.clip([row["score"] for row in listed], 1, 5) == pytest.approx(scores, abs=1e-5)
    assert run.metrics["valid"]["ranked_users"] == 3


def test_residual_biases_leave_the_text_to_learn_as_it_would_without_them(job, tmp_path):
    weights = {}
    for biases in ("residual", "joint", None):
        settings = settings_for("rpdfm", tmp_path / str(biases), biases=biases) | {"train.epochs": 1}
        # One step, as the output's shared bias then moves differently.
        run = ctrdist.train(job, settings | {"train.batch_size": 320, "train.optimizer": "sgd", "tables.init_std": 0.5})
        weights[biases] = load_file(run.path / "model" / "network.safetensors")["tower.logits.weight"]
    torch.testing.assert_close(weights["residual"], weights[None], atol=0, rtol=0.02)
    assert not torch.allclose(weights["joint"], weights[None], atol=0, rtol=0.02)


def test_rpdfm_learns_from_the_text_alone(job, tmp_path):
    run = ctrdist.train(job, settings_for("rpdfm", tmp_path, biases=None, dropout=0, filters=8, embedding_dim=8))
    assert run.metrics["valid"]["mse"] < 0.5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.scale": None}, "needs data.scale"),
        ({"task": "click"}, "set task to grades or rating"),
        ({"task": "rating", "train.negatives": 2}, "train.negatives needs task: grades"),
        ({"train.monitor": "auc"}, "choose from mse, mae, logloss, hr@5"),
        ({"model": "rpdfm"}, "needs a feature of type reviews"),
        ({"model": "pmf", "data.features": {"item": {}, "age": {}, "genres": "list"}}, "the user's id"),
        ({"data.features": {"user": {}, "age": {}, "genres": "list"}}, "a feature of type interest"),
        ({"data.features.review": "categorical"}, "features.review: say whether it changes with the item"),
        ({"data.features.interest.of": "likes"}, "likes must describe the item"),
        ({"data.features.likes": "list"}, "must name a list feature with table: genres"),
        ({"data.item": None}, "user needs item"),
        ({"data.keep_negatives": 0.5}, "keep_negatives is for clicks"),
    ],
    ids=str,
)
def test_wrong_settings_are_named(overrides, message, job, tmp_path):
    with pytest.raises(ConfigError, match=message):
        ctrdist.train(job, overrides | {"output": tmp_path})


@pytest.mark.parametrize("name", RECOMMENDERS)
def test_raw_rows_score_alike_through_every_interface(name, tmp_path):
    settings = {"model": small(name), "tables.init_std": 0.1, "train.ranked_users": 0}
    run = ctrdist.train(ratings_job(tmp_path), settings | (REVIEWS if TOWERS[name].documents else {}))
    rows = rating_rows(seed=1)[:20]
    for row, changes in zip(
        rows, [{"user": None, "item": None}, {"user": "new"}, {"item": "new"}, {"time": None}], strict=False
    ):
        row |= changes
    assert_all_interfaces_agree(run, rows, tmp_path)
