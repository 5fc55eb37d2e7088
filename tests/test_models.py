"""Each model against its paper's equation, and on data."""

from dataclasses import replace
from unittest import mock

import equations
import numpy as np
import pytest
import torch
from interfaces import assert_all_interfaces_agree
from small_models import CLICK_TOWERS, small
from support import awkward_rows, click_rows, job_for, write_csv

import ctrdist
from ctrdist.config import ModelChoice
from ctrdist.errors import ConfigError
from ctrdist.layers import Embedded, FieldAwarePairs, Sequence
from ctrdist.layers.compression import CompressedInteractions
from ctrdist.models import Network, choose_tower
from ctrdist.schema import Field, Schema

VARIANTS = [
    ("fmfm", {"field_dims": {"f0": 2, "f2": 1}}),
    ("nfm", {"batch_norm": True}),
    ("xdeepfm", {"maps": (3,)}),
    ("xdeepfm", {"maps": (3, 2, 4)}),
    ("autoint", {"hidden": (), "scaled": True, "heads": 1}),
    ("destine", {"scaled": True}),
    ("dcn_v2", {"rank": 2, "structure": "stacked", "cross_layers": 2}),
    ("dcfm", {"branch_weights": (0.5, 2, 3)}),
    ("fgcnn", {"kernel_height": 2, "pool_height": 3, "new_maps": 2}),
    ("final_mlp", {"context": ("f0",), "second_context": ("f3", "f1")}),
    ("final_net", {"field_gate": True}),
    ("final_net", {"second_hidden": ()}),
    ("dlrm", {"interaction": "dcn_v2", "rank": 3}),
    ("masknet", {"structure": "parallel", "embedding_norm": False, "expansion": 0.5}),
    ("din", {"candidates": {"seen": "f0"}}),
    ("frnet", {"refine": {"heads": 2, "context_batch_norm": True}}),
    ("frnet", {"refine": {"attention": "disentangled"}}),
    ("frnet", {"refine": {"attention": "senet"}}),
    ("frcnn_f", {"fmfm": "per_pair", "refine": {"kernel_height": 4, "new_maps": 2}}),
    ("frcnn_f", {"field_dims": {"f1": 2, "f4": 3}}),
    ("frcnn_f", {"refine": {"name": "frnet"}}),
    ("frcnn_f", {"fmfm": None}),
    ("frcnn_f", {"fmfm": None, "refine": {"name": "frnet", "gate": False}}),
    ("frcnn_f", {"fmfm": None, "refine": {"name": "frnet", "gate": False, "context": False}}),
    ("frcnn_f", {"fmfm": None, "refine": None}),
    *(("faenn", {"attention": place}) for place in ("after", "both", "none")),
    ("deepfm", {"refine": {"name": "frcnn"}}),
    ("onn", {"refine": {"name": "frnet"}}),
]

# A PReLU's slope has no gradient while its inputs are positive.
IDLE = ("activation.weight",)


def network_for(model, count, outputs=1):
    """Its second field is a number, and its history shares the third's table."""
    fields = [Field(name=f"f{i}", kind="number" if i == 1 else "id", table=f"f{i}") for i in range(count)]
    tower, config = choose_tower(ModelChoice(**model))
    if tower.reads_sequences:
        fields.append(Field(name="seen", kind="sequence", table="f2", max_length=2))
    return Network(tower, config, Schema(fields=fields, tables={field.table: 1 for field in fields}), outputs), config


def inputs_for(network, dtype=torch.float32):
    """Three rows, whose histories have 0, 1 and 2 events."""
    shape, count = network.row_shape, len(network.fields)
    sizes = (count, shape.vectors, shape.dim), (count, shape.weights), (2, shape.dim)
    return [(0.5 * torch.randn(3, *size, dtype=dtype)).requires_grad_() for size in sizes]


def embedded(network, sets, weights, events):
    mask = torch.arange(2) < torch.arange(3).unsqueeze(1)
    changed = network.tower.per_id(sets.flatten(0, 1)).view_as(sets)
    x = Embedded(changed, weights, {"seen": Sequence(events * mask.unsqueeze(2), mask)})
    if pairs := network.pairs_from_rows:
        slots = torch.arange(3 * pairs.fields).view(3, -1)
        direct, products = pairs.from_rows(changed.flatten(2).flatten(0, 1), slots, sets.shape[3])
        return replace(x, vector_sets=direct.unsqueeze(2), products=products)
    return x


@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in CLICK_TOWERS), *VARIANTS], ids=str)
def test_value_and_gradient_match_the_equation(name, options):
    torch.manual_seed(0)
    network, config = network_for(small(name, **options), 5, outputs=2)
    network.double().eval()
    for key, weight in network.state_dict().items():
        if weight.is_floating_point():
            # Positive biases keep the ReLUs alive.
            weight.uniform_(0.5, 1) if key.endswith(("running_var", "bias")) else weight.normal_(std=0.3)
    sets, weights, events = inputs_for(network, torch.float64)

    def slowly(row):
        own = [list(vectors) for vectors in sets[row]]
        if network.refinement is not None:
            own = equations.refined(network.refinement, config.refine, own)
        given = [vectors[0] for vectors in own] if sets.shape[2] == 1 else own
        history = [events[row, :row]] if name == "din" else []
        return getattr(equations, name)(network.tower, config, given, list(weights[row]), *history) + network.bias

    fast, slow = network(embedded(network, sets, weights, events)), torch.stack([slowly(row) for row in range(3)])
    torch.testing.assert_close(fast, slow)
    learnt = {key: weight for key, weight in network.named_parameters() if weight.requires_grad}
    inputs, mix = learnt | {"sets": sets, "weights": weights, "events": events}, torch.randn_like(fast)
    found, expected = (
        dict(zip(inputs, torch.autograd.grad(out, list(inputs.values()), mix, materialize_grads=True), strict=True))
        for out in (fast, slow)
    )
    torch.testing.assert_close(found, expected)
    assert [key for key in learnt if not found[key].any() and not key.endswith(IDLE)] == []


@pytest.mark.parametrize("count", [3, 39])
@pytest.mark.parametrize("name", CLICK_TOWERS)
def test_default_models_work_with_few_fields_and_many_in_both_precisions(name, count):
    torch.manual_seed(0)
    network, _ = network_for({"name": name}, count)
    x = embedded(network.eval(), *inputs_for(network))
    x = replace(x, vector_sets=x.vector_sets / 5)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = network(x)
    rounded.sum().backward()
    torch.testing.assert_close(rounded, network(x), atol=0.1, rtol=0.05)
    assert all(weight.grad.isfinite().all() for weight in network.parameters() if weight.grad is not None)


@pytest.mark.parametrize("name", CLICK_TOWERS)
def test_a_model_compiles_as_one_graph(name):
    torch.compiler.reset()
    network, _ = network_for(small(name, **({"normalise_embeddings": True} if name == "ffm" else {})), 4)
    x = embedded(network.eval(), *inputs_for(network))
    x = replace(x, vector_sets=x.vector_sets.detach(), products=x.products.detach(), sequences={})
    if name == "din":
        x.sequences["seen"] = Sequence(torch.ones(3, 2, 4), torch.ones(3, 2).bool())
    torch.testing.assert_close(torch.compile(network, backend="eager", fullgraph=True)(x), network(x))


@pytest.mark.parametrize("name", CLICK_TOWERS)
def test_one_field_works_or_is_refused_with_the_reason(name):
    if CLICK_TOWERS[name].fewest_fields > 1:
        with pytest.raises(ConfigError, match="needs at least 2 features"):
            network_for(small(name), 1)
    else:
        network, _ = network_for(small(name), 1)
        network(embedded(network, *inputs_for(network))).sum().backward()
        assert network.bias.grad == 3


@pytest.mark.parametrize("name", [name for name in CLICK_TOWERS if name != "lr"])
def test_refinement_goes_before_any_model(name):
    torch.manual_seed(0)
    network, _ = network_for(small(name, refine={"name": "frcnn", "context": False}), 4)
    network.eval()(embedded(network, *inputs_for(network))).sum().backward()
    gates = [weight for key, weight in network.named_parameters() if key.endswith("refinement.gate.to_fields.weight")]
    assert [gate.grad.any() for gate in gates] == [True]


def test_field_aware_products_are_the_same_off_the_cpu_kernel():
    table, slots = torch.randn(9, 6 * 5 + 2, requires_grad=True), torch.randint(9, (7, 6))
    with mock.patch("ctrdist.layers.field_aware._WIDEST_FOR_KERNEL", 0):
        portable = FieldAwarePairs(6).from_rows(table, slots, 5)
    kernel, mix = FieldAwarePairs(6).from_rows(table, slots, 5), [torch.randn_like(part) for part in portable]
    torch.testing.assert_close(kernel, portable)
    torch.testing.assert_close(*(torch.autograd.grad(parts, table, mix) for parts in (kernel, portable)))


def test_compressed_interactions_are_the_same_in_pieces():
    layer, vectors = CompressedInteractions(39, (8, 8)), torch.randn(100, 39, 16)
    torch.testing.assert_close(layer(vectors), torch.cat([layer(row) for row in vectors.split(1)]), atol=1e-4, rtol=0)


QUICK = {"train.learning_rate": 0.02, "train.epochs": 5, "train.patience": None, "train.plateau_patience": None}
QUICK |= {"tables.init_std": 0.1, "tables.l2": 1e-4, "train.validations_per_epoch": 1}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return job_for(tmp_path_factory.mktemp("planted"), train_rows=2000)


@pytest.mark.parametrize("name", CLICK_TOWERS)
def test_a_planted_interaction_is_learnt_by_all_but_lr(name, planted, tmp_path):
    features = {"user": {}, "item": {}, "views": "log_buckets"}
    run = ctrdist.train(planted, QUICK | {"model": small(name), "data.features": features, "output": tmp_path})
    auc = run.metrics["valid"]["auc"]
    assert run.evaluate()["auc"] == pytest.approx(auc)
    assert auc < 0.65 if name == "lr" else auc > 0.85


@pytest.mark.parametrize("name", CLICK_TOWERS)
def test_every_kind_of_feature_trains_and_scores_alike_through_every_interface(name, planted, tmp_path):
    overrides = {"model": small(name), "train.epochs": 1, "train.batch_size": 512, "tables.init_std": 0.1}
    overrides |= {"train.validations_per_epoch": 1, "output": tmp_path / "run"}
    assert_all_interfaces_agree(ctrdist.train(planted, overrides), awkward_rows(), tmp_path)


@pytest.mark.parametrize("name", CLICK_TOWERS)
def test_the_default_penalty_leaves_no_model_stuck_at_zero(name, planted, tmp_path):
    rows = [row | {"click": row["user"] < "u4"} for row in click_rows(1500)]
    files = {"data.train": str(write_csv(tmp_path / "by-user.csv", rows)), "data.valid": None}
    settings = {
        "model": name,
        "data.features": {"user": {}, "item": {}},
        "train.epochs": 3,
        "output": tmp_path / "run",
    }
    assert ctrdist.train(planted, files | settings).metrics["valid"]["auc"] > 0.8


@pytest.mark.parametrize("name", ["ffm", "faenn"])
def test_products_taken_in_the_lookup_equal_those_of_gathered_vectors(name, planted, tmp_path):
    overrides = {"model": small(name), "train.epochs": 1, "train.optimizer": "sgd", "tables.init_std": 0.5}
    rows = click_rows(50, seed=3)
    fused = ctrdist.train(planted, overrides | {"output": tmp_path / "fused"}).predict(rows)
    with mock.patch.object(Network, "pairs_from_rows", None):
        gathered = ctrdist.train(planted, overrides | {"output": tmp_path / "gathered"}).predict(rows)
    assert fused == pytest.approx(gathered, abs=1e-5)


def test_din_finds_the_candidate_in_a_history_where_pooling_blurs_it(job, tmp_path):
    random = np.random.default_rng(0)
    for name, count in (("train", 6000), ("valid", 1000)):
        rows = []
        for click in random.integers(2, size=count):
            seen = random.permutation(20)
            rows.append({"click": click, "item": seen[0 if click else -1], "history": "|".join(map(str, seen[:10]))})
        write_csv(tmp_path / f"{name}.csv", rows)
    features = {"item": {}, "history": {"type": "sequence", "table": "item"}}
    settings = QUICK | {"data.features": features, "model.embedding_dim": 8, "train.epochs": 8, "model.hidden": [16]}
    attentive = ctrdist.train(job, settings | {"model.name": "din"})
    pooled = ctrdist.train(job, settings | {"model.name": "deepfm", "output": tmp_path / "pooled"})
    assert attentive.metrics["valid"]["auc"] > max(0.98, pooled.metrics["valid"]["auc"] + 0.05)
    assert np.isfinite(attentive.predict([{"item": "1", "history": ""}])).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"name": "fmfm", "field_dims": {"usr": 2}}, "model.field_dims: .* did you mean user"),
        ({"name": "fmfm", "field_dims": {"user": 17}}, "at least the widest"),
        ({"name": "final_mlp", "context": ["itm"]}, "model.context: .* did you mean item"),
        ({"name": "autoint", "heads": 5}, "heads must divide"),
        ({"name": "din", "candidates": {"tags": "item"}}, "tags is not a feature of type sequence"),
        ({"name": "dlrm", "rank": 4}, "need interaction: dcn_v2"),
        ({"name": "fm", "refine": {"gates": False}}, "did you mean model.refine.gate"),
        ({"name": "lr", "refine": "frnet"}, "unknown key model.refine"),
    ],
)
def test_wrong_options_are_named(model, message, planted, tmp_path):
    with pytest.raises(ConfigError, match=message):
        ctrdist.train(planted, {"model": model, "output": tmp_path / "run"})
    assert not (tmp_path / "run" / "run.json").exists()
