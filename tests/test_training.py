"""The loop's decisions, and the run's folder."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from support import all_rows, click_rows, snapshot, write_csv

import ctrdist
from ctrdist.artifacts.model import load_model
from ctrdist.config import TrainConfig
from ctrdist.data.preparation import prepare
from ctrdist.embeddings.embedder import Embedder
from ctrdist.errors import DataError, InstallError, RunError
from ctrdist.files import locked
from ctrdist.layers import Logits
from ctrdist.progress import Advance, Note
from ctrdist.training.averaging import WeightAverage
from ctrdist.training.learner import Learner
from ctrdist.training.schedule import Plateau


def test_plateau_cuts_the_rate_and_then_stops():
    plateau = Plateau(TrainConfig(plateau_patience=2, plateau_factor=0.5, patience=5))
    steps = [(plateau.observe(merit), plateau.rate_factor, plateau.exhausted) for merit in (1, 0, 1, 2, 2, 0, 0, 0, 0)]
    assert [best for best, _, _ in steps] == [True, False, False, True, False, False, False, False, False]
    assert [rate for _, rate, _ in steps] == [1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.125, 0.125]
    assert [stop for _, _, stop in steps] == [False] * 8 + [True]


def test_the_average_follows_its_formula_and_is_swapped_back():
    weight, expected = torch.zeros(1), 0.0
    average = WeightAverage([weight], steps=3)
    for step in range(1, 20):
        weight += 1
        average.update()
        expected += (step - expected) / min(3, 1 + step / 4)
    with average.in_place():
        assert weight.item() == pytest.approx(expected)
    assert weight.item() == 19


def test_batch_norm_is_validated_with_the_true_statistics_of_the_saved_weights(job):
    settings = {"model.normalise_embeddings": True, "train.epochs": 1, "train.validations_per_epoch": 1}
    run = ctrdist.train(job, settings | {"data.features": {"user": {}, "item": {}}})
    network, tables, _ = load_model(run.path / "model", torch.device("cpu"))
    embedder = Embedder(network, tables)
    vectors = embedder(embedder.plan(all_rows(prepare(run.config.data)))).vectors.flatten(1)
    torch.testing.assert_close(network.norm.running_mean, vectors.mean(0), atol=1e-6, rtol=0)
    torch.testing.assert_close(network.norm.running_var, vectors.var(0), atol=0, rtol=0.05)


def test_cosine_annealing_takes_the_rates_to_zero(job):
    settings = {"train.anneal": "cosine", "train.plateau_patience": None, "train.patience": None}
    with mock.patch.object(Learner, "step", autospec=True, side_effect=Learner.step) as step:
        ctrdist.train(job, settings)
    expected = (1 + np.cos(np.pi * np.arange(20) / 20)) / 2
    assert [call.args[2] for call in step.call_args_list] == pytest.approx(expected)


@pytest.mark.parametrize("optimizer", ["adagrad", "rmsprop"])
def test_other_optimisers_learn_and_the_towers_penalty_shrinks_it(optimizer, job, tmp_path):
    def trained(l2):
        settings = {"train.optimizer": optimizer, "train.learning_rate": 0.03, "train.l2": l2, "train.epochs": 12}
        run = ctrdist.train(job, settings | {"train.patience": None, "output": tmp_path / str(l2)})
        return run.curves, load_model(run.path / "model", torch.device("cpu"))[0].tower.mlp.linear0.weight.norm()

    (curves, free), (_, penalised) = trained(0), trained(1)
    assert curves[-1]["train_loss"] < curves[0]["train_loss"] - 0.02
    assert penalised < free / 2


def test_validating_does_not_disturb_training(job, tmp_path):
    def last_validation(count):
        settings = {"train.validations_per_epoch": count, "train.plateau_patience": None, "train.patience": None}
        settings |= {"model.batch_norm": True, "model.dropout": 0.2, "tables.dense_below": 250}
        return ctrdist.train(job, settings | {"output": tmp_path / str(count)}).curves[-1]["valid"]

    assert last_validation(1) == last_validation(5)


def test_overfitting_is_caught_within_an_epoch_and_the_best_weights_are_kept(job):
    settings = {"train.epochs": 50, "train.learning_rate": 0.03, "tables.dense_below": 0, "tables.learning_rate": 0.2}
    settings |= {"train.monitor": "logloss", "train.patience": 9, "train.plateau_factor": 0.9}
    with mock.patch.object(Learner, "step", autospec=True, side_effect=Learner.step) as step:
        run = ctrdist.train(job, settings)
    losses = [point["valid"]["logloss"] for point in run.curves]
    assert [point["step"] for point in run.curves[:5]] == [2, 5, 7, 10, 12]
    assert len(losses) == np.argmin(losses) + 10 < 200
    assert run.metrics["valid"]["logloss"] == min(losses) < losses[-1] - 1e-3
    assert run.evaluate()["logloss"] == pytest.approx(min(losses), abs=1e-6)
    assert step.call_args.args[2] == run.curves[-1]["rate_factor"] <= 0.9**2


def test_a_seed_fixes_the_result_and_leaves_the_callers_generator_alone(job, tmp_path):
    state = torch.get_rng_state()
    settings = [
        {"model.dropout": 0.2, "train.seed": seed, "output": tmp_path / str(n)} for n, seed in enumerate((0, 0, 1))
    ]
    first, again, other = (snapshot(ctrdist.train(job, each).path / "model") for each in settings)
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


def test_bfloat16_is_for_hidden_layers_while_training_only(job, tmp_path):
    seen = set()

    def note_types(module, inputs, output):
        if isinstance(module, torch.nn.Linear) and module.training == torch.is_grad_enabled():
            seen.add((isinstance(module, Logits), module.training, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note_types):
        low = ctrdist.train(job, {"train.precision": "bfloat16", "model.batch_norm": True})
    assert {entry for entry in seen if entry[2] != torch.float32} == {(False, True, torch.bfloat16)}
    assert len(seen) == 4
    full = ctrdist.train(job, {"output": tmp_path / "full", "model.batch_norm": True})
    assert low.curves[-1]["train_loss"] == pytest.approx(full.curves[-1]["train_loss"], abs=0.01)
    assert (
        ctrdist.train(job, {"train.precision": "auto", "model.batch_norm": True}).config.train.precision == "bfloat16"
    )


def test_divergence_is_an_error_that_saves_nothing_and_frees_the_folder(job, tmp_path):
    with pytest.raises(RunError, match="diverged"):
        ctrdist.train(job, {"train.learning_rate": 1e20})
    assert not (tmp_path / "run" / "model").exists()
    assert ctrdist.train(job).metrics["valid"]["rows"] == 200


def test_validation_with_one_class_or_no_rows(job, tmp_path):
    write_csv(tmp_path / "valid.csv", [row | {"click": 0} for row in click_rows(9)])
    assert "undefined" in ctrdist.train(job).metrics["valid"]["note"]
    events = []
    overrides = {"data.valid": None, "data.split.valid": 0, "output": tmp_path / "other"}
    assert set(ctrdist.train(job, overrides, progress=events.append).metrics) == {"test", "data", "train"}
    assert Note("There are no validation rows, so the last weights are kept.") in events
    finished = [event.stage for event in events if isinstance(event, Advance) and event.fraction == 1]
    assert finished == ["Reading train", "Splitting", "Counting", "Encoding", "Epoch 1/2", "Epoch 2/2", "Testing"]


def test_a_folder_takes_only_its_own_job(job, tmp_path):
    run = ctrdist.train(job)
    before = snapshot(run.path)
    write_csv(tmp_path / "other.csv", click_rows(600, seed=5))
    write_csv(tmp_path / "bad.csv", [*click_rows(5), click_rows(1)[0] | {"click": 7}])
    for overrides, message in [
        ({"model": "fm"}, "model.name=deepfm, not fm"),
        ({"model.dropout": 0.5}, "model.dropout=0.0, not 0.5"),
        ({"train.epochs": 3}, "train.epochs=2, not 3"),
        ({"train.patience": None}, "train.patience=8, not None"),
        ({"train.batch_size": "auto"}, "train.batch_size=64, not 32"),
        ({"data.train": "other.csv"}, "other data"),
        ({"data.min_count": 5}, "other data"),
    ]:
        with pytest.raises(RunError, match=message):
            ctrdist.train(job, overrides)
    with pytest.raises(DataError, match=r"bad\.csv, line 7, column click"):
        ctrdist.train(job, {"data.train": "bad.csv"})
    with mock.patch("ctrdist.api.training.require_sharding"):
        assert ctrdist.train(job, {"cluster.workers": 2, "data.cache": tmp_path / "moved"}).metrics == run.metrics
    assert ctrdist.train(run.path / "config.yaml").metrics == run.metrics
    assert snapshot(run.path) == before


def test_other_files_and_other_processes_are_not_written_over(job, tmp_path):
    with pytest.raises(RunError, match="is not a run's folder"):
        ctrdist.train(job, {"output": tmp_path})
    with locked(tmp_path / "run"), pytest.raises(RunError, match="another process is training"):
        ctrdist.train(job)


def test_an_interrupted_run_keeps_its_best_model_and_finishes_on_the_same_command(job, tmp_path):
    def interrupt(event):
        if isinstance(event, Advance) and event.stage == "Epoch 2/2":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ctrdist.train(job, progress=interrupt)
    assert ctrdist.load(job["output"]).evaluate()["rows"] == 200
    with pytest.raises(RunError, match="holds a run with"):
        ctrdist.train(job, {"train.seed": 1})
    assert ctrdist.train(job).metrics["valid"] == ctrdist.train(job, {"output": tmp_path / "whole"}).metrics["valid"]


def test_impossible_requests_fail_at_once(job):
    with pytest.raises(InstallError, match="each worker needs a GPU"):
        ctrdist.train(job, {"cluster": {"device": "cuda", "workers": 999}})


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model/rows-00000.safetensors", lambda raw: raw[:-1] + bytes([raw[-1] ^ 1]), "does not match its checksum"),
        ("model/encoder.safetensors", lambda raw: raw[:-8], "does not match its checksum"),
        ("model/manifest.json", lambda raw: raw[:40], "damaged"),
        ("model/manifest.json", lambda raw: raw.replace(b'"batch_norm": true', b'"batch_norm": false'), "do not fit"),
        ("model/manifest.json", lambda raw: json.dumps(json.loads(raw) | {"format": 2}).encode(), "upgrade ctrdist"),
        ("run.json", lambda raw: json.dumps(json.loads(raw) | {"format": 2}).encode(), "upgrade ctrdist"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(name, change, message, trained, tmp_path):
    copy = shutil.copytree(trained[0].path, tmp_path / "copy")
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    with pytest.raises(RunError, match=message):
        ctrdist.load(copy).predict(click_rows(1))
