"""A run that is stopped, killed or let down by its disk ends as if it had not been."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
import safetensors.torch
import yaml
from ratings_support import REVIEWS, ratings_job
from small_models import small
from support import snapshot
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ctrdist
from ctrdist.artifacts.run import RunFolder
from ctrdist.errors import RunError, StoppedError
from ctrdist.files import checksum
from ctrdist.progress import Note
from ctrdist.training.learner import Learner

# An epoch has ten steps, of which the last has one row. Rates are cut, and the run stops early.
BUSY = {"model.batch_norm": True, "model.dropout": 0.2, "tables.dense_below": 250, "train.learning_rate": 0.05}
BUSY |= {"train.batch_size": 66, "train.epochs": 6, "train.plateau_patience": 1, "train.plateau_factor": 0.8}
BUSY |= {"train.patience": 4, "train.monitor": "logloss", "tables.learning_rate": 0.3}


class Killed(BaseException):
    """Nothing catches it, as nothing would catch the death of the process."""


def outcome(run):
    curves = [
        (point["step"], pytest.approx(point["train_loss"]), point["rate_factor"], point["valid"])
        for point in run.curves
    ]
    counters = [run.metrics["train"][key] for key in ("rows", "steps", "epochs", "best_epoch")]
    return snapshot(run.path / "model"), curves, run.metrics["valid"], counters


def stop_at(step, job, overrides):
    with pytest.raises(StoppedError, match=f"stopped at step {step},"):
        ctrdist.train(job, overrides | {"checkpoint.stop_at_step": step})


def finish(job, overrides):
    events = []
    run = ctrdist.train(job, overrides, progress=events.append)
    return outcome(run), " ".join(event.text for event in events if isinstance(event, Note))


def saved_steps(job):
    return sorted(int(path.name[5:]) for path in Path(job["output"], "checkpoints").glob("step-*"))


@pytest.fixture
def whole(job, tmp_path):
    return outcome(ctrdist.train(job, BUSY | {"output": tmp_path / "whole"}))


def test_a_stop_at_any_step_changes_nothing(job, whole):
    last = whole[3][1]
    assert 12 < last < 60
    assert whole[1][-1][2] < 1
    for step in (1, 4, 5, 9, 10, 11, last - 1, last):
        stop_at(step, job, BUSY)
    found, notes = finish(job, BUSY)
    assert found == whole
    assert f"Going on from step {last}" in notes
    assert not Path(job["output"], "checkpoints").exists()
    board = EventAccumulator(str(Path(job["output"], "tensorboard"))).Reload()
    assert [(event.step, event.value) for event in board.Scalars("valid/auc")] == [
        (step, pytest.approx(valid["auc"])) for step, _, _, valid in whole[1]
    ]


@pytest.mark.parametrize(
    "overrides",
    [
        *({"train.optimizer": name, "train.learning_rate": 0.01} for name in ("sgd", "adagrad", "rmsprop")),
        {"tables.optimizer": "sgd", "tables.decay": 20, "tables.dense_below": 0, "train.anneal": "cosine"},
        {"model": "example_towers:Noisy", "train.average_steps": 1},
    ],
    ids=str,
)
def test_other_optimisers_and_torchs_generator_resume_exactly(overrides, job, tmp_path):
    stop_at(4, job, overrides)
    assert finish(job, overrides)[0] == outcome(ctrdist.train(job, overrides | {"output": tmp_path / "whole"}))


@pytest.mark.parametrize("name", ["accdn", "rpdfm"])
def test_rating_models_resume_exactly(name, tmp_path):
    job, overrides = ratings_job(tmp_path), REVIEWS | {"model": small(name), "train.epochs": 2}
    stop_at(13, job, overrides)
    assert finish(job, overrides)[0] == outcome(ctrdist.train(job, overrides | {"output": tmp_path / "whole"}))


def test_a_kill_at_any_write_changes_nothing(job, whole):
    """Each attempt dies a few renames later than the one before, so kills fall within saves of both kinds."""
    overrides, kills = BUSY | {"checkpoint.every_steps": 3}, 0
    for allowed in range(3, 200):
        left = iter(range(allowed))

        def dying(original, left=left):
            def rename(*arguments):
                if next(left, None) is None:
                    raise Killed
                return original(*arguments)

            return rename

        with suppress(Killed), mock.patch.multiple(Path, rename=dying(Path.rename), replace=dying(Path.replace)):
            ctrdist.train(job, overrides)
            break
        kills += 1
        assert len(saved_steps(job)) <= 3
    assert kills > 10
    assert outcome(ctrdist.load(job["output"])) == whole


def test_checkpoints_by_time_are_pruned_and_can_lie_elsewhere(job, whole, tmp_path):
    overrides = BUSY | {"checkpoint": {"every_seconds": 1e-9, "keep": 3, "path": str(tmp_path / "elsewhere")}}
    stop_at(8, job, overrides)
    assert sorted(path.name[-1] for path in tmp_path.glob("elsewhere/run-*/step-*")) == ["6", "7", "8"]
    other = overrides | {"train.seed": 1, "output": tmp_path / "other"}
    assert "Going on" not in finish(job, other)[1]
    found, notes = finish(job, overrides)
    assert (found, "Going on from step 8" in notes) == (whole, True)
    assert list(tmp_path.glob("elsewhere/*")) == []


DAMAGE = {
    "a flipped bit": ("rows-00000.safetensors", lambda raw: raw[:-1] + bytes([raw[-1] ^ 1])),
    "a short file": ("dense.safetensors", lambda raw: raw[:100]),
    "a lost file": ("dense.safetensors", None),
    "a short manifest": ("manifest.json", lambda raw: raw[:50]),
    "a wrong position": ("manifest.json", lambda raw: raw.replace(b'"steps": 6', b'"steps": 7')),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(damage, job, whole):
    stop_at(6, job, BUSY | {"checkpoint.every_steps": 3})
    name, change = DAMAGE[damage]
    path = Path(job["output"], "checkpoints", f"step-{6:012}", name)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    stop_at(4, job, BUSY)
    assert saved_steps(job) == [3, 4, 6]  # the damaged one has not taken a sound one's place
    found, notes = finish(job, BUSY)
    assert found == whole
    assert f"{path} " in notes
    assert "Going on from step 4" in notes


def test_a_missing_key_or_a_later_format_is_an_error(job):
    stop_at(2, job, BUSY)
    (folder,) = Path(job["output"], "checkpoints").iterdir()
    manifest, dense = json.loads((folder / "manifest.json").read_text()), folder / "dense.safetensors"
    (folder / "manifest.json").write_text(json.dumps(manifest | {"format": 2}))
    with pytest.raises(RunError, match="upgrade ctrdist"):
        ctrdist.train(job, BUSY)
    tensors = safetensors.torch.load(dense.read_bytes())
    del tensors["optimizer/1/exp_avg"]
    safetensors.torch.save_file(tensors, dense)
    manifest["sha256"][dense.name] = checksum(dense)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(RunError, match="optimizer/1/exp_avg is missing"):
        ctrdist.train(job, BUSY)


def test_a_full_disk_is_named_and_loses_nothing(job, whole, tmp_path):
    (disk := tmp_path / "small").mkdir()
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", disk], capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted here")
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    settings = [
        f"{key}={value}" for key, value in (BUSY | {"checkpoint.every_steps": 3, "checkpoint.path": disk}).items()
    ]
    command = [sys.executable, "-m", "ctrdist", "train", tmp_path / "job.yaml", *settings]
    script = 'mount -t tmpfs -o size=24k none "$0"; "$@"; echo status $?; ls "$0"/*; cp -r "$0" "$0-freed"'
    result = subprocess.run(["unshare", "-rm", "sh", "-c", script, disk, *command], capture_output=True, text=True)
    assert result.stdout.split() == ["status", "2", f"step-{3:012}"], result.stderr
    assert "(No space left on device). Nothing was deleted" in result.stderr
    assert f"the same command goes on from step-{3:012}" in result.stderr
    found, notes = finish(job, BUSY | {"checkpoint.path": f"{disk}-freed"})
    assert (found, "Going on from step 3" in notes) == (whole, True)


def test_a_model_that_cannot_be_saved_leaves_the_one_before(job, whole):
    stop_at(2, job, BUSY)
    before = snapshot(Path(job["output"], "model"))
    with (
        mock.patch("os.fsync", side_effect=OSError(28, "No space left on device")),
        pytest.raises(RunError, match="No space"),
    ):
        ctrdist.train(job, BUSY)
    assert snapshot(Path(job["output"], "model")) == before
    assert not RunFolder(Path(job["output"])).next_model.exists()
    assert finish(job, BUSY)[0] == whole


@pytest.mark.parametrize(("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, Killed)])
def test_a_signal_saves_first_and_then_acts_as_usual(number, error, job, whole):
    def die(*_):
        raise Killed

    def step(self, *arguments, steps=iter(range(100)), original=Learner.step):  # noqa: B008
        if next(steps) == 3:
            os.kill(os.getpid(), number)
        return original(self, *arguments)

    usual = signal.signal(signal.SIGTERM, die)
    try:
        with mock.patch.object(Learner, "step", step), pytest.raises(error):
            ctrdist.train(job, BUSY)
        assert signal.getsignal(signal.SIGTERM) is die
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert saved_steps(job) == [5]
    assert finish(job, BUSY)[0] == whole
