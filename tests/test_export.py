"""Exports, and what earlier releases stored."""

import json
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from isolation import to_the_end
from ratings_support import REVIEWS, rating_rows, ratings_job
from small_models import small
from support import REPOSITORY, awkward_rows, cli, click_rows, needs_sharding, snapshot, write_csv

import ctrdist
from ctrdist.embeddings.frozen import FrozenTables, quantised
from ctrdist.errors import CtrdistError

FORMAT_1 = REPOSITORY / "tests" / "fixtures" / "format_1"


def test_an_export_scores_without_the_run_its_data_ray_or_torchrec(job, tmp_path):
    with mock.patch("ctrdist.artifacts.bundle.SHARD_BYTES", 200):
        run = ctrdist.train(job)
    expected = run.predict(rows := awkward_rows())
    shutil.rmtree(tmp_path / "cache")
    assert ctrdist.export(run, tmp_path / "export")["check"]["from"] == "made up"
    shutil.rmtree(run.path)
    assert {path.suffix for path in (tmp_path / "export").iterdir()} == {".json", ".safetensors"}
    assert len(list((tmp_path / "export").glob("rows-*"))) > 3
    program = (
        "import ctrdist, json, sys; sys.modules.update(ray=None, torchrec=None, fbgemm_gpu=None);"
        "model = ctrdist.load(sys.argv[1]); print(model.predict(json.load(sys.stdin)).tolist());"
        "assert sys.platform != 'linux' or 'rows-00001' in open('/proc/self/maps').read()"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "export"], input=json.dumps(rows), text=True
    )
    assert json.loads(printed) == pytest.approx(expected, abs=1e-6)


@given(arrays(np.float32, (5, 3), elements=st.floats(-100, 100, width=32)))
def test_8_bits_are_within_half_a_step(rows):
    restored = FrozenTables(None, [quantised(rows)], None).rows(np.arange(5))
    assert (np.abs(restored - rows) <= np.ptp(rows, 1, keepdims=True) / 510 + 2e-5).all()


def test_an_export_that_scores_otherwise_is_not_kept(trained, tmp_path):
    check = ctrdist.export(trained[0], tmp_path / "small", bits=8)["check"]
    assert 0 < check["largest_difference"] < 0.01
    assert check["metric"]["export"] == ctrdist.load(tmp_path / "small").evaluate(trained[1] / "valid.csv")["auc"]
    before = snapshot(tmp_path)
    broken = mock.patch("ctrdist.artifacts.export.quantised", lambda rows: quantised(1000 * rows))
    with broken, pytest.raises(CtrdistError, match="differ from the run's"):
        ctrdist.export(trained[0], tmp_path / "small", bits=8, force=True)
    assert snapshot(tmp_path) == before


def test_nothing_but_an_export_is_replaced_and_that_only_if_asked(trained, tmp_path):
    run = trained[0]
    ctrdist.export(run, tmp_path / "export")
    with pytest.raises(CtrdistError, match="--force"):
        ctrdist.export(run, tmp_path / "export")
    assert ctrdist.export(run, tmp_path / "export", bits=8, force=True)["bits"] == 8
    (tmp_path / "export" / "notes.txt").write_text("mine")
    for target in (tmp_path / "export", run.path, run.path / "model", tmp_path / "export" / "notes.txt"):
        with pytest.raises(CtrdistError, match="choose another"):
            ctrdist.export(run, target, force=True)


@pytest.mark.parametrize("name", ["din", "faenn", "accdn", "rpdfm"])
def test_onnx_runtime_gives_the_run_s_scores(name, job, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    if name in ("accdn", "rpdfm"):
        job, rows = ratings_job(tmp_path), rating_rows(seed=1)[:20]
    else:
        rows = awkward_rows()
    settings = {"model": small(name), "tables.init_std": 0.1, "train.epochs": 1} | (REVIEWS if name == "rpdfm" else {})
    run = ctrdist.train(job, settings)
    exported = ctrdist.load(ctrdist.export(run, tmp_path / "export", onnx=True)["output"])
    session = runtime.InferenceSession(tmp_path / "export" / "tower.onnx")
    for batch in (rows, rows[:1]):
        assert session.run(["scores"], exported.onnx_inputs(batch))[0] == pytest.approx(run.predict(batch), abs=1e-5)
    assert str(REPOSITORY).encode() not in (tmp_path / "export" / "tower.onnx").read_bytes()


def test_any_file_cut_short_or_missing_is_named(tmp_path):
    for path in sorted((FORMAT_1 / "export").iterdir()):
        for number, damage in enumerate([lambda f: f.write_bytes(f.read_bytes()[:-9]), lambda f: f.unlink()]):
            copy = shutil.copytree(FORMAT_1 / "export", tmp_path / f"{path.name}-{number}")
            damage(copy / path.name)
            with pytest.raises(CtrdistError, match=f"{path.name} is missing or"):
                ctrdist.load(copy).predict(FORMAT_1 / "valid.csv")


def test_a_later_format_is_refused_in_one_line(tmp_path):
    manifest = shutil.copytree(FORMAT_1 / "export", tmp_path / "export") / "manifest.json"
    manifest.write_text(json.dumps({"format": 99, "all": "new"}))
    result = cli("serve", tmp_path / "export")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "has format 99" in result.stderr and "upgrade ctrdist" in result.stderr


def test_format_1_opens_whole(tmp_path):
    """These files are never made again: a later format must still read them."""
    stored, expected = shutil.copytree(FORMAT_1, tmp_path / "stored"), pd.read_csv(FORMAT_1 / "scores.csv")
    for name in ("run", "export"):
        assert ctrdist.load(stored / name).predict(stored / "valid.csv") == pytest.approx(expected[name], abs=1e-6)
    run, here = ctrdist.load(stored / "run"), {"data.root": stored, "data.cache": tmp_path / "cache"}
    assert run.evaluate(stored / "valid.csv")["auc"] == run.metrics["valid"]["auc"]
    assert len(run.curves) == 2 and run.config.model.name == "deepfm"
    resumed = ctrdist.train(
        stored / "stopped" / "config.yaml", here | {"output": stored / "stopped"}, progress=(log := []).append
    )
    assert any("Going on from step 3" in getattr(event, "text", "") for event in log)
    assert resumed.predict(stored / "valid.csv") == pytest.approx(expected["run"], abs=1e-3)
    warm = ctrdist.train(
        run.config, here | {"train.warm_start": run.path, "output": tmp_path / "warm"}, progress=log.append
    )
    assert warm.metrics["before"]["valid"]["logloss"] == pytest.approx(run.metrics["valid"]["logloss"], abs=1e-6)
    assert not any("afresh" in getattr(event, "text", "") for event in log)


@needs_sharding
def test_ray_workers_keep_scores_with_their_rows(trained, tmp_path):
    rows = click_rows(101)
    frame = pd.DataFrame(rows * 2000).astype(str).rename_axis("key").reset_index()
    frame.to_parquet(tmp_path / "rows.parquet")
    output = tmp_path / "scores.csv"
    summary, _ = to_the_end(
        "predict", trained[0].path, tmp_path / "rows.parquet", "-o", output, "--keep", "key", "--workers", 2
    )
    written = pd.read_csv(output)
    assert summary["rows"] == len(frame) and written.key.tolist() == frame.key.tolist()
    np.testing.assert_allclose(
        written.score, np.tile(trained[0].predict(write_csv(tmp_path / "few.csv", rows)), 2000), atol=1e-6
    )
