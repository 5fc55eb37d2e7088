"""Towers that users write, and name by import path."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import FEATURES, REPOSITORY, click_rows, write_csv

import ctrdist
from ctrdist.config import load_config
from ctrdist.errors import ConfigError


def test_the_documented_tower_trains_from_the_working_directory_but_a_run_cannot_import_from_it(job, tmp_path):
    code = re.search(r"```python\n(.*?)```", (REPOSITORY / "docs/towers.md").read_text(), re.DOTALL)[1]
    assert len(code.splitlines()) < 30
    (tmp_path / "gated.py").write_text(code)
    (tmp_path / "job.yaml").write_text(load_config(job).model_dump_json())

    def command(*arguments, **environment):
        program = Path(sys.executable).with_name("ctrdist")
        options = {"cwd": tmp_path, "env": os.environ | environment, "capture_output": True, "text": True}
        return subprocess.run([program, *arguments], **options)

    assert command("train", "job.yaml", "model.name=gated:GatedFM", "model.temperature=2").returncode == 0
    refused = command("predict", "run", "valid.csv", "-o", "scores.csv")
    assert (refused.returncode, "PYTHONPATH" in refused.stderr) == (2, True)
    assert command("predict", "run", "valid.csv", "-o", "scores.csv", PYTHONPATH=".").returncode == 0
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 201


def test_a_sequence_tower_sees_order_that_pooling_loses(job, tmp_path):
    for name, seed in (("train", 0), ("valid", 1)):
        rows = [row for row in click_rows(3000, seed) if row["history"].count("|") > 2]
        for row in rows:
            row["click"] = (int(row["history"].split("|")[-1][1:]) + int(row["item"][1:])) % 2
        write_csv(tmp_path / f"{name}.csv", rows)
    settings = {"train.learning_rate": 0.02, "train.epochs": 10, "train.patience": None, "tables.init_std": 0.1}
    settings |= {"train.plateau_patience": None, "tables.l2": 1e-3}
    settings |= {"data.features": {name: FEATURES[name] for name in ("item", "history")}}
    ordered = ctrdist.train(job, settings | {"model": "example_towers.LastSeen"})
    assert np.isfinite(ordered.predict([{"item": "i1", "history": ""}])).all()
    pooled = ctrdist.train(job, settings | {"model": "fm", "output": str(tmp_path / "pooled")})
    assert ordered.metrics["valid"]["auc"] > 0.98
    assert pooled.metrics["valid"]["auc"] < 0.85


def test_a_tower_may_read_values(job):
    assert ctrdist.train(job, {"model": "example_towers:Peeking"}).metrics["valid"]["rows"] == 200


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("nowhere:Tower", "cannot import nowhere:Tower"),
        ("example_towers:Missing", "has no attribute 'Missing'"),
        ("os:getcwd", "is not a subclass"),
        ("unittest.__main__:X", "would run a program"),
        ("example_towers:Flat", r"Flat.forward must return \(batch, outputs\)"),
        ({"name": "example_towers:Flat", "embeding_dim": 3}, "did you mean model.embedding_dim"),
    ],
)
def test_mistakes_are_named(model, message, job):
    with pytest.raises(ConfigError, match=message):
        ctrdist.train(job, {"model": model})
