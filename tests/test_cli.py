"""The command, run as users run it."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys

import pandas as pd
import pytest
import yaml
from support import cli, click_rows, write_csv

from ctrdist.models import TOWERS
from ctrdist.stack import sharding_advice


@pytest.fixture
def config(job, tmp_path):
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    return tmp_path / "job.yaml"


def imported(*arguments):
    result = cli(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0, result.stderr
    return {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


def test_prepare_train_evaluate_predict(config, tmp_path):
    assert json.loads(cli("prepare", config, "--json").stdout)["splits"]["train"]["rows"] == 600
    trained = cli("train", config, "train.epochs=1", "--json")
    metrics = json.loads(trained.stdout)
    assert metrics == json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["train"]["epochs"] == 1
    assert "rows/s" in trained.stderr
    table = cli("evaluate", tmp_path / "run", tmp_path / "valid.csv", "--by", "user").stdout
    assert f"{metrics['valid']['auc']:.4f}" in table
    assert "u11" in table
    write_csv(tmp_path / "new.csv", [row | {"item": "unseen"} for row in click_rows(7)])
    scored = cli("predict", tmp_path / "run", tmp_path / "new.csv", "-o", tmp_path / "out.csv", "--keep", "user")
    assert "Wrote 7 scores" in scored.stdout
    assert "item 100.0%" in scored.stdout
    assert list(pd.read_csv(tmp_path / "out.csv")) == ["user", "score"]


def test_mistakes_are_one_line_and_status_2(config, tmp_path):
    write_csv(tmp_path / "bad.csv", [*click_rows(3), click_rows(1)[0] | {"click": "maybe"}])
    for arguments, message in [
        (["train", config, "train.epoch=1"], "did you mean train.epochs?"),
        (["train", tmp_path / "none.yaml"], "cannot read the config"),
        (["prepare", config, "data.train=bad.csv"], "bad.csv, line 5, column click"),
        (["prepare", config, f"data.cache={config}/below-a-file"], "below-a-file"),
        (["evaluate", tmp_path], "is not a run's folder"),
    ]:
        result = cli(*arguments)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result.stderr
        assert message in result.stderr


def test_each_command_imports_only_what_it_needs(config):
    assert not imported("--help") & {"torch", "numpy", "pydantic"}
    assert "torch" not in imported("prepare", config)
    one_worker = imported("train", config, "tables.dense_below=0")
    assert "torch" in one_worker
    assert not one_worker & {"ray", "torchrec", "fbgemm_gpu"}


def test_models_and_doctor():
    listed = json.loads(cli("models", "--json").stdout)
    tasks = {model["name"]: model["task"] for model in listed}
    assert list(tasks) == list(TOWERS)
    assert [tasks[name] for name in ("deepfm", "accdn", "rpdfm")] == ["click", "grades", "rating"]
    assert f"more workers  {sharding_advice() or 'ready'}" in cli("doctor").stdout


def test_a_terminal_gets_bars_with_speed_and_time_left(config):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "ctrdist", "train", config]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError):  # how Linux reports that the terminal has closed
            while piece := os.read(ours, 65536):
                screen += piece
    os.close(ours)
    assert re.search(r"Epoch 1/2.*━.*rows/s.* left", screen.decode())
