"""Raw rows through a saved model."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from support import FEATURES, click_rows, write_csv

import ctrdist
from ctrdist.errors import ConfigError, DataError, RunError


def test_predictions_reproduce_the_reported_metrics(trained):
    run, folder = trained
    labels, scores = pd.read_csv(folder / "test.csv").click, run.predict(folder / "test.csv")
    assert scores.dtype == np.float32
    assert roc_auc_score(labels, scores) == pytest.approx(run.metrics["test"]["auc"], abs=1e-9)
    assert log_loss(labels, scores) == pytest.approx(run.metrics["test"]["logloss"], abs=1e-6)
    assert run.evaluate()["auc"] == pytest.approx(run.metrics["test"]["auc"], abs=1e-9)


def test_every_kind_of_input_scores_alike(trained, tmp_path):
    run, folder = trained
    frame, expected = pd.read_csv(folder / "test.csv"), run.predict(folder / "test.csv")
    rearranged = frame.drop(columns="click").iloc[:, ::-1].assign(extra=1).rename(columns=str.upper)
    rearranged.to_parquet(tmp_path / "rows.parquet")
    for rows in (frame, rearranged, pa.Table.from_pandas(frame), frame.to_dict("list"), frame.to_dict("records")):
        np.testing.assert_allclose(run.predict(rows), expected, atol=1e-6)
    np.testing.assert_allclose(run.predict(tmp_path / "rows.parquet"), expected, atol=1e-6)
    assert run.predict([]).shape == run.predict(frame[:0]).shape == (0,)


def test_unseen_missing_and_empty_values_score_and_are_reported(trained, tmp_path):
    run, known = trained[0], click_rows(1)[0] | {"tags": "t1", "history": "i1"}
    rows = [known, known | {"user": "never seen"}, known | {"price": "inf", "history": "|".join(["i1"] * 99)}]
    rows += [dict.fromkeys(known, ""), dict.fromkeys(known)]
    summary = run.predict_to_file(write_csv(tmp_path / "odd.csv", rows), tmp_path / "scores.csv", keep=["click"])
    scores = pd.read_csv(tmp_path / "scores.csv").score
    assert summary["rows"] == len(scores) == 5
    assert scores.between(0, 1).all()
    assert (summary["unknown"]["user"], summary["unknown"]["item"], summary["unknown"]["tags"]) == (0.6, 0.4, 0)
    np.testing.assert_allclose([run.predict([row])[0] for row in rows], scores, atol=1e-6)
    np.testing.assert_allclose(run.predict(rows), scores, atol=1e-6)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_kept_columns_stay_with_their_rows_as_written(suffix, trained, tmp_path):
    rows = [row | {"key": f'00{2**64 + number},"x"'} for number, row in enumerate(click_rows(101))] * 700
    output = tmp_path / "new" / f"scores.{suffix}"
    trained[0].predict_to_file(write_csv(tmp_path / "keyed.csv", rows), output, keep=["key"])
    written = pd.read_csv(output) if suffix == "csv" else pd.read_parquet(output)
    assert list(written) == ["key", "score"]
    assert written.key.tolist() == [row["key"] for row in rows]
    np.testing.assert_allclose(written.score, np.tile(trained[0].predict(rows[:101]), 700), atol=1e-6)


def test_a_failed_prediction_leaves_files_as_they_were(trained, tmp_path):
    run, output = trained[0], tmp_path / "scores.csv"
    output.write_text("earlier")
    bad = write_csv(tmp_path / "bad.csv", [*click_rows(100) * 1500, click_rows(1)[0] | {"price": "free"}])
    with pytest.raises(DataError, match="line 150002, column price"):
        run.predict_to_file(bad, output)
    with pytest.raises(ConfigError, match="is also the input"):
        run.predict_to_file(bad, bad)
    with pytest.raises(DataError, match="the table: there is no column item"):
        run.predict_to_file([{"user": "u1"}], output)
    assert output.read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.csv", "scores.csv"]


def test_rows_in_a_shape_that_would_be_misread_are_refused(trained):
    row = click_rows(1)[0]
    for rows, message in [
        (row, "one value, not a column"),
        ({name: [value] for name, value in row.items()} | {"user": ["a", "b"]}, "differ in length"),
        (np.zeros((2, 6)), "cannot read rows from a ndarray"),
    ]:
        with pytest.raises(DataError, match=message):
            trained[0].predict(rows)


def test_ids_of_mixed_types_in_a_frame_mean_what_they_would_in_a_file(job, tmp_path):
    users = [2**64 - 1, 2**70, "x", 5, None]
    rows = [{"click": number % 2, "user": user} for number, user in enumerate(users)]
    path = write_csv(tmp_path / "train.csv", rows * 20)
    run = ctrdist.train(job, {"data.features": {"user": {}}})
    assert len(set(run.predict(rows))) == 5
    np.testing.assert_allclose(run.predict(pd.DataFrame(rows)), run.predict(path)[:5], atol=1e-6)


def test_metrics_by_a_column(trained):
    run, folder = trained
    frame = pd.read_csv(folder / "test.csv").assign(score=run.predict(folder / "test.csv"))
    found = run.evaluate(by="user")["by"]
    expected = {user: roc_auc_score(rows.click, rows.score) for user, rows in frame.groupby("user")}
    assert {user: metrics["auc"] for user, metrics in found.items()} == pytest.approx(expected)


def test_a_run_scores_after_moving_and_without_its_data(job, tmp_path):
    rows = [{name: row[name] for name in FEATURES} for row in click_rows(5)]
    expected = ctrdist.train(job).predict(rows)
    shutil.rmtree(tmp_path / "cache")
    write_csv(tmp_path / "valid.csv", click_rows(9))
    moved = ctrdist.load((tmp_path / "run").rename(tmp_path / "moved"))
    assert moved.predict(rows).tolist() == expected.tolist()
    with pytest.raises(RunError, match="has changed since it trained"):
        moved.evaluate()
