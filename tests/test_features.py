"""What each type of feature, the label and the weights become."""

import math
from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import StandardScaler
from support import all_rows, job_on, lists_in, store_for

import ctrdist
from ctrdist.config import Feature
from ctrdist.data.encoding.scaler import Moments
from ctrdist.data.values.base import BadValues, Spelling
from ctrdist.data.values.lists import parse_list
from ctrdist.data.values.numbers import log_buckets
from ctrdist.data.values.times import parse_times
from ctrdist.data.values.tokens import token_keys
from ctrdist.errors import DataError


def encoded(folder, features, data=(), **columns):
    count = len(next(iter(columns.values())))
    table = pa.table({"click": np.arange(count) % 2} | columns)
    return all_rows(store_for(job_on(folder, table, features, **dict(data))))


def keys(*ids):
    return token_keys(pa.array(ids)).tolist()


@given(st.lists(st.floats(-1e6, 1e6).map(round), min_size=2, max_size=30), st.integers(1, 5))
def test_scaler_equals_scikit_learn(numbers, pieces):
    numbers = np.array([*numbers, np.nan])
    scaler = sum(map(Moments.of, np.array_split(numbers, pieces)), Moments()).scaler()
    np.testing.assert_allclose(scaler.scale(numbers), StandardScaler().fit_transform(numbers[:, None])[:, 0], atol=1e-6)


@given(st.lists(st.floats(-1e9, 1e9) | st.integers(-5000, 5000).map(float)))
def test_log_buckets(numbers):
    expected = [math.copysign(2 + int(math.log(abs(x)) ** 2) if abs(x) > 2 else int(abs(x)), x) for x in numbers]
    assert log_buckets(np.array(numbers * 2)).tolist() == expected * 2


def test_quantile_buckets_follow_numpy(tmp_path):
    numbers = np.random.default_rng(0).normal(size=1000).round(1)
    edges = np.unique(np.quantile(numbers, np.arange(1, 8) / 8, method="inverted_cdf"))
    rows = encoded(tmp_path, {"x": {"type": "quantile_buckets", "buckets": 8}}, x=[*numbers, None])
    assert rows.array("ids")[:, 0].tolist() == [*(1 + np.digitize(numbers, edges, right=True)), 0]


def test_a_cap_keeps_the_commonest_ids(tmp_path):
    ids = [*"aaaabbbccddeef"]
    codes = dict(zip(ids, encoded(tmp_path, {"x": {"max_size": 3}}, x=ids).array("ids")[:, 0], strict=True))
    assert {name for name, code in codes.items() if code} == {"a", "b", min("cde", key=keys)}


@given(st.lists(st.datetimes(datetime(1995, 1, 1), datetime(2032, 1, 1)), min_size=1), st.integers(-12, 12))
def test_times_follow_datetime(times, hours):
    zoned = [time.replace(microsecond=0, tzinfo=timezone(timedelta(hours=hours))) for time in times]
    for column, pattern in [
        (pa.array([time.isoformat() for time in zoned]), None),
        (pa.array(zoned), None),
        (pa.array([time.strftime("%S %M %H %j %Y %z") for time in zoned]), "%S %M %H %j %Y %z"),
    ]:
        parsed = parse_times(column, pattern, Spelling())
        assert parsed.instants.tolist() == [time.timestamp() for time in zoned]
        assert parsed.part("hour").tolist() == [time.hour for time in times]
        assert parsed.part("weekday").tolist() == [time.weekday() for time in times]
        assert parsed.part("weekend").tolist() == [time.weekday() >= 5 for time in times]


@pytest.mark.parametrize("text", ["2024-02-30", "2024-01-31 25:00", "2024013112", "14102100", "31/01/24", "soon", "7"])
def test_what_is_not_plainly_a_time_is_refused(text):
    with pytest.raises(BadValues):
        parse_times(pa.array(["2024-01-01", text]), None, Spelling())


@pytest.mark.parametrize(("kind", "kept"), [("list", ["a", "b"]), ("sequence", ["b", "c"])])
def test_lists_keep_their_start_and_sequences_their_end(kind, kept):
    for column in (
        ["a|b||c", None, "", "d"],
        [["a", "b", None, "c"], None, [], ["d"]],
        ['["a", "b","c"]', "[]", "", "[d]"],
    ):
        lists, _ = parse_list(pa.array(column), None, Feature(type=kind, max_length=2), Spelling())
        assert lists_in(lists) == [keys(*kept), [], [], keys("d")]


def test_weights_of_a_list_inline_in_a_column_or_in_a_map(tmp_path):
    pairs = pa.array([[("a", 1.0), ("b", 3.0)], [], [("a", 0.0)]], pa.map_(pa.string(), pa.float64()))
    for options, columns in [
        ({"weighted": True}, {"x": ["a|b:3", "", "a:0"]}),
        ({"weighted": True}, {"x": pairs}),
        ({"weights": "w"}, {"x": ["a|b", "", "a"], "w": [[1, 3], None, [0]]}),
    ]:
        for pooling, scales in (("mean", [0.25, 0.75]), ("sum", [1, 3])):
            rows = encoded(tmp_path, {"x": {"type": "list", "pooling": pooling, **options}}, **columns)
            assert lists_in(rows.ragged("scales:x")) == [scales, [], [0]]
            assert pd.factorize(rows.ragged("list:x").values)[0].tolist() == [0, 1, 0]
    with pytest.raises(DataError, match="row 2, column x: 2 ids have 1 weights"):
        encoded(tmp_path, {"x": {"type": "list", "weights": "w"}}, x=["a", "a|b"], w=["1", "2"])


def test_vectors_as_lists_or_text(tmp_path):
    feature = {"x": {"type": "vector", "size": 2}}
    for column in ([[3.0, 4.0], None, [0, -5]], ["3|4", "", "0|-5"], ["[3.0, 4.0]", None, "[0,-5e0]"]):
        np.testing.assert_allclose(
            encoded(tmp_path, feature, x=column).array("vector:x"), [[0, 0.6, 0.8], [1, 0, 0], [0, 0, -1]]
        )
    with pytest.raises(DataError, match="row 2, column x: the vector has 3 numbers, not 2"):
        encoded(tmp_path, feature, x=["1|2", "1|2|3"])


def test_a_model_learns_from_a_vector_alone(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(3000, 8))
    table = pa.table({"click": vectors[:, 0] > vectors[:, 5], "x": list(vectors)})
    run = ctrdist.train(job_on(tmp_path, table, {"x": {"type": "vector", "size": 8}}, split={}), ["train.epochs=3"])
    assert run.metrics["test"]["auc"] > 0.98


def test_empty_lists_zero_weights_and_infinities_give_no_nan(tmp_path):
    awkward = {
        "tags": ["", "a:0|b:0", "a:inf|b:-inf", "a:1e308|b:1e308", "a:nan"],
        "x": [math.inf, -math.inf, 1e308, None, 1.0],
        "v": [[math.inf, 0], [math.nan, 1], None, [0, 0], [1e300, -1e300]],
        "w": [0, 0, 0, 1, 2],
    }
    frame = pd.DataFrame({name: values * 8 for name, values in awkward.items()}).assign(click=np.arange(40) % 2)
    features = {kind: {"type": kind, "column": "x"} for kind in ("numeric", "log_buckets", "quantile_buckets")}
    features |= {how: {"type": "list", "column": "tags", "weighted": True, "pooling": how} for how in ("mean", "sum")}
    job = job_on(tmp_path, frame, features | {"v": {"type": "vector", "size": 2}}, valid=frame[:3].copy(), weight="w")
    run = ctrdist.train(job, ["train.batch_size=2"])
    assert np.isfinite([*run.predict(frame), *(point["train_loss"] for point in run.curves)]).all()


def test_labels_by_threshold_or_by_name(tmp_path):
    def labels(values, **rule):
        return encoded(tmp_path, {"x": {}}, rule, x=["a"] * len(values), click=values).array("labels").tolist()

    assert (
        labels([3.5, 4.0, 5.0, 1.0], label_threshold=4)
        == labels(["3,5", "4", "4,5", "0"], label_threshold=4)
        == [0, 1, 1, 0]
    )
    assert labels(["7", "-1.0", "9", "?"], label_threshold=8, drop_labels=[-1, "?"]) == [0, 1]
    assert labels(["Ham", "spam ", "ham"], label_values=["ham", "spam"]) == [0, 1, 0]
    with pytest.raises(DataError, match="row 3, column click: the label 'eggs' is not ham or spam"):
        labels(["ham", "spam", "eggs"], label_values=["ham", "spam"])
    with pytest.raises(DataError, match="row 2, column click: the label is missing"):
        labels([5, None, 1], label_threshold=4)


def test_sample_weights_shape_the_scores_and_the_weighted_metrics(tmp_path):
    number = np.arange(4000)
    frame = pd.DataFrame({"click": number % 2, "x": number // 2 % 2})
    frame["w"] = 1000 * np.where(frame.click == frame.x, 3, 1)
    job = job_on(tmp_path, frame, {"x": {}}, valid=frame.copy(), weight="w")
    run = ctrdist.train(
        job, ["model=lr", "train.learning_rate=0.02", "train.monitor=logloss", "tables.l2=0", "train.epochs=3"]
    )
    scores, weighted = run.predict(frame[["x"]]), run.metrics["valid"]["weighted"]
    assert scores[[0, 2]] == pytest.approx([0.25, 0.75], abs=0.01)
    assert run.metrics["valid"]["auc"] == 0.5
    assert weighted["auc"] == pytest.approx(roc_auc_score(frame.click, scores, sample_weight=frame.w))
    assert weighted["logloss"] == pytest.approx(log_loss(frame.click, scores, sample_weight=frame.w), abs=1e-6)
    with pytest.raises(DataError, match="row 1, column w: the weight '-3000' is negative"):
        store_for(job, {"data.train": frame.assign(w=-frame.w)})


def test_scores_are_corrected_for_dropped_negatives_and_validation_keeps_them(tmp_path):
    random = np.random.default_rng(0)
    x = random.integers(2, size=200_000)
    table = pa.table({"x": x, "click": random.random(len(x)) < np.where(x, 0.03, 0.01)})
    job = job_on(tmp_path, table, {"x": {}}, split={}, keep_negatives=0.1)
    run = ctrdist.train(job, ["train.monitor=logloss", "train.epochs=4", "train.learning_rate=0.003"])
    assert run.predict(table).mean() == pytest.approx(0.02, abs=0.002)
    assert run.predict({"x": [0, 1]}) == pytest.approx([0.01, 0.03], rel=0.2)
    sampled, whole = (store_for(job, {"data.keep_negatives": share}).manifest for share in (0.1, 1))
    train = sampled.sets["train"]
    assert train.positives == whole.sets["train"].positives == pytest.approx(0.17 * train.rows, rel=0.05)
    assert [sampled.sets[name].rows for name in ("valid", "test")] == [
        whole.sets[name].rows for name in ("valid", "test")
    ]
    assert sampled.rows.read == sampled.rows.used + sampled.rows.skipped_because["keep_negatives"] == len(x)


@pytest.mark.parametrize("events", ["positive", "all"])
def test_a_history_holds_only_strictly_earlier_training_events(events, tmp_path):
    random = np.random.default_rng(0)
    log = pd.DataFrame(
        {name: random.integers(size, size=600) for name, size in [("user", 9), ("item", 30), ("t", 25), ("click", 2)]}
    )
    log["user"] = log.user.astype(str).replace("0", "")
    history = {"type": "history", "column": "item", "table": "item", "user": "user", "time": "t", "max_length": 4}
    job = job_on(tmp_path, log[:400], {"item": {}, "seen": history | {"events": events}}, valid=log[400:])
    store = store_for(job)
    known = log[:400].assign(code=all_rows(store).array("ids")[:, 0]).sort_values(["t", "code"])
    known = known[(known.user != "") & (known.click.astype(bool) | (events == "all"))]
    for split, rows in (("train", log[:400]), ("valid", log[400:])):
        expected = [known.code[(known.user == row.user) & (known.t < row.t)].tolist()[-4:] for row in rows.itertuples()]
        assert lists_in(all_rows(store, split).ragged("list:seen")) == expected
    run = ctrdist.train(job)
    assert roc_auc_score(log.click[400:], run.predict(log[400:].drop(columns="click"))) == pytest.approx(
        run.metrics["valid"]["auc"]
    )
    assert run.predict(log.assign(t=None)).tolist() == run.predict(log.assign(t=99)).tolist()


def test_a_copy_of_the_label_is_pointed_out(job, tmp_path):
    frame = pd.read_csv(tmp_path / "train.csv")
    assert not ctrdist.prepare(job)["warnings"]
    leaky = frame.assign(
        user=frame.click.map({0: "left", 1: "stayed"}), price=frame.price.fillna(50) + 100 * frame.click
    )
    assert ctrdist.prepare(job, {"data.train": leaky})["warnings"] == [
        "The feature user is a likely leak: it is a copy of the label.",
        "The feature price is a likely leak: it alone predicts the label, with AUC 1.000.",
    ]
