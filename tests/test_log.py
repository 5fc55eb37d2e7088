"""What a row takes from the log of training rows, against slow loops; and that no label or review leaks."""

import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ratings_support import GENRES, REVIEWS, item_rows, rating_rows, ratings_job
from small_models import small
from support import all_rows, lists_in, store_for, write_csv

import ctrdist
from ctrdist.config import Feature, ModelChoice, TrainConfig
from ctrdist.data.batches import Batch
from ctrdist.data.log.pairing import Pairer
from ctrdist.data.store import read_records
from ctrdist.data.values.tokens import token_keys
from ctrdist.data.values.words import parse_words
from ctrdist.errors import DataError
from ctrdist.models import Network, choose_tower
from ctrdist.training.sampling import Sampler

EVERYTHING = REVIEWS | {"data.features.rated": "rated", "data.features.popularity": "popularity"}
CATEGORIES = {row["item"]: row["genres"].split("|") if row["genres"] else [] for row in item_rows()}


def described(job, overrides=(), split="train"):
    store = store_for(job, overrides)
    encoder = store.encoder()
    return Pairer(encoder, ("user", "item") * bool(store.schema.text)).describe(all_rows(store, split)), encoder


def codes(encoder, table, words):
    return encoder.vocabularies[table].codes(token_keys(pa.array(words, pa.string()))).tolist()


def slow_interest(row, events):
    mine = [event for event in events if event["user"] == row["user"]]
    if row["time"] == "":
        mine = [event for event in mine if event["time"] != "" or event["item"] != row["item"]]
    else:
        mine = [event for event in mine if event["time"] != "" and event["time"] < row["time"]]
    times, number = [event["time"] for event in mine if event["time"] != ""], int(row["user"][1:])
    totals = dict.fromkeys([*GENRES, "old"], 0.0) | ({GENRES[number % 4]: 1.0} if number % 2 else {})
    for event in mine:
        decays = event["time"] != "" and max(times) > min(times)
        for genre in CATEGORIES[event["item"]]:
            totals[genre] += math.exp(-(max(times) - event["time"]) / (max(times) - min(times))) if decays else 1
    return {genre: total / (max(totals.values()) or 1) for genre, total in totals.items()}


@pytest.mark.parametrize("undated", [0, 0.3, 1])
def test_interest_and_match_use_earlier_events_only(undated, tmp_path):
    random = np.random.default_rng(0)
    rows = rating_rows(6) + rating_rows(2, seed=1)  # some pairs repeat
    rows = [row | {"time": ""} if random.random() < undated else row for row in rows]
    job, tenth = ratings_job(tmp_path, rows), len(rows) // 10
    for split, part in {"train": rows[2 * tenth :], "valid": rows[:tenth]}.items():
        found, encoder = described(job, split=split)
        for row, interest, match in zip(part, found.array("vector:interest"), found.array("vector:match"), strict=True):
            expected, genres = slow_interest(row, rows[2 * tenth :]), CATEGORIES[row["item"]]
            assert interest[codes(encoder, "genres", list(expected))] == pytest.approx(
                list(expected.values()), abs=1e-6
            )
            assert interest[0] == (not any(expected.values()))
            telling = genres and any(expected.values())
            wanted = [0, 2 * np.mean([expected[genre] for genre in genres]) - 1] if telling else [1, 0]
            assert match == pytest.approx(wanted, abs=1e-6)


def test_documents_are_the_other_training_reviews_in_order_cut_last(tmp_path):
    rows = rating_rows(4) + rating_rows(1, seed=1)
    rows = [row | {"review": " ".join(f"w{n}x{k}" for k in range(n % 6))} for n, row in enumerate(rows)]
    job, tenth = ratings_job(tmp_path, rows), len(rows) // 10
    feature = REVIEWS["data.features.reviews"] | {"max_length": 7, "review_length": 4}
    training = sorted(rows[2 * tenth :], key=lambda row: row["time"])
    for split, part in {"train": rows[2 * tenth :], "test": rows[tenth : 2 * tenth]}.items():
        found, encoder = described(job, {"data.features.reviews": feature}, split)
        for side, other in (("user", "item"), ("item", "user")):
            for row, document in zip(part, found.array(f"document:{side}"), strict=True):
                others = [each for each in training if each[side] == row[side] and each[other] != row[other]]
                words = [word for each in others for word in each["review"].split()[:4]][-7:]
                assert np.array_equal(document[: len(words)], codes(encoder, "reviews", words))
                assert not document[len(words) :].any()
    stored = read_records(encoder.log.reviews.path, range(len(rows)), bytes)
    words = [row["review"].split() for row in rows[2 * tenth :]]
    assert [len(record) // 4 for record in stored] == [*map(len, words), *[0] * 2 * tenth]
    assert len(encoder.vocabularies["reviews"]) == 1 + sum(map(len, words))


@pytest.mark.parametrize("timed", [True, False])
def test_a_training_rows_own_rating_and_review_never_reach_its_inputs(timed, tmp_path):
    (tmp_path / "vectors.txt").write_text(
        "".join(f"{w} {n} {n * n}\n" for n, w in enumerate(("superb", "awful", *GENRES)))
    )
    overrides = EVERYTHING | {
        "data.features.reviews": {"type": "reviews", "column": "review", "vectors": "vectors.txt"}
    }
    rows, inputs = rating_rows(10), []
    for change in ({"rating": 1, "review": "awful awful"}, {"rating": 5, "review": "superb"}):
        # The pair has two rows, and neither may see the other's.
        job = ratings_job(tmp_path, [*rows[:-2], rows[-1] | change, rows[-1] | change])
        inputs.append(described(job, overrides | ({} if timed else {"data.time": None}))[0])
    last = [each.take(np.array([len(each) - 1])).to_arrays() for each in inputs]
    assert [name for name in last[0] if not np.array_equal(last[0][name], last[1][name])] == ["array/labels"]
    assert not np.array_equal(*(each.ragged("scales:rated").values for each in inputs))


@pytest.mark.parametrize("name", ["accdn", "cfn", "rpdfm"])
def test_changing_test_ratings_and_reviews_changes_no_prediction(name, tmp_path):
    rows, results = rating_rows(10), []
    job = ratings_job(tmp_path)
    overrides = REVIEWS | {"model": small(name), "data.valid": None, "data.test": None, "data.split": {"user": "user"}}
    overrides |= {"data.train": str(write_csv(tmp_path / "all.csv", rows))}
    in_test = store_for(job, overrides).splits() == 2
    for attempt in range(2):
        run = ctrdist.train(job, overrides | {"output": tmp_path / str(attempt)})
        results.append(
            (run.predict(rows).tolist(), run.recommend(["u1", "u2"]), run.metrics["valid"], run.metrics["test"])
        )
        changed = {"rating": 2.5, "review": "entirely different awful words"}
        rows = [row | changed if tested else row for row, tested in zip(rows, in_test, strict=True)]
        write_csv(tmp_path / "all.csv", rows)
    assert results[0][:3] == results[1][:3]
    assert results[0][3]["mse"] != results[1][3]["mse"]


def test_sampled_items_are_unseen_uniform_and_masked_at_the_stated_rate(tmp_path):
    store = store_for(ratings_job(tmp_path))
    pairer, rows = Pairer(store.encoder(), ()), all_rows(store)
    network = Network(*choose_tower(ModelChoice(name="accdn")), store.schema, 5)
    drawn = Sampler(network, pairer, TrainConfig(negatives=50), ()).draw(Batch(rows, range(len(rows)), len(rows)), 0)
    users, items = drawn.rows.array("ids")[:, :2].T.reshape(2, len(rows), 51)
    assert np.array_equal(drawn.labels.reshape(-1, 51)[:, 0], rows.array("labels"))
    assert np.isnan(drawn.labels.reshape(-1, 51)[:, 1:]).all()
    assert np.array_equal(np.c_[users[:, 0], items[:, 0]], rows.array("ids")[:, :2])
    trained = set(zip(users[:, 0], items[:, 0], strict=True))
    assert not trained & set(zip(users[:, 1:].flat, items[:, 1:].flat, strict=True))
    assert {tuple(pair) for pair in all_rows(store, "test").array("ids")[:, :2]} & set(
        zip(users.flat, items.flat, strict=True)
    )
    counts = np.bincount(items[:, 1:].ravel())[1:]
    assert counts.min() > 0.6 * counts.mean()
    whole = np.mean([len(genres) for genres in CATEGORIES.values()])
    assert drawn.rows.ragged("list:genres").lengths.mean() == pytest.approx(0.7 * whole, rel=0.04)


def test_a_user_who_has_seen_everything_gets_no_false_negatives(tmp_path):
    rows = [{"user": "a", "item": n, "rating": 1 + n} for n in range(3)]
    data = {"train": pa.Table.from_pylist(rows), "label": "rating", "scale": [1, 3], "user": "user", "item": "item"}
    data |= {"features": {"user": {}, "item": {}}, "cache": tmp_path / "cache", "split": {"valid": 0, "test": 0}}
    run = ctrdist.train({"data": data, "model": "ncf", "output": tmp_path / "run"}, ["train.epochs=1"])
    assert run.recommend("a") == []
    assert run.curves[0]["train_loss"] < math.log(3 * 5) + 0.5


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It's NOT the best; I don’t like it!!", ["not", "best", "don't", "like"]),  # noqa: RUF001
        ("Très bon, ОТЛИЧНО: 'good'", ["très", "bon", "отлично", "good"]),
        ("很好用abc 👍", ["很", "好", "用", "abc", "👍"]),
        ("बहुत अच्छा", ["बहुत", "अच्छा"]),
        ("... -- ", []),
        (None, []),
    ],
)
def test_words_in_any_language(text, words):
    found = parse_words([pa.array([text, "other"], pa.string())], Feature(type="reviews"))
    assert lists_in(found)[0] == token_keys(pa.array(words, pa.string())).tolist()


@given(st.lists(st.text(max_size=30), min_size=1, max_size=5))
@settings(max_examples=60)
def test_a_reviews_words_do_not_depend_on_the_rows_beside_it(texts):
    def parsed(some):
        return lists_in(parse_words([pa.array(some, pa.string())], Feature(type="reviews")))

    assert parsed(texts) == [parsed([text])[0] for text in texts]


@pytest.mark.parametrize("form", ["glove.txt", "word2vec.txt", "word2vec.bin"])
def test_word_vectors_from_a_file(form, tmp_path):
    vectors = {"Superb": [1.0, 2.0], "superb": [9.0, 9.0], "awful": [3.0, -2.0], "unused": [5.0, 5.0]}
    if form.endswith("bin"):
        lines = [word.encode() + b" " + np.array(each, "<f4").tobytes() for word, each in vectors.items()]
    else:
        lines = [f"{word} {x} {y}".encode() for word, (x, y) in vectors.items()]
    (tmp_path / form).write_bytes(b"\n".join([*[b"4 2"] * form.startswith("word2vec"), *lines, b""]))
    overrides = {"data.features.reviews": {"type": "reviews", "column": "review", "vectors": form}}
    encoder = store_for(job := ratings_job(tmp_path), overrides).encoder()
    found = encoder.log.reviews.vectors[codes(encoder, "reviews", ["superb", "awful", "solid"])]
    assert found * 2.5**0.5 == pytest.approx(np.array([[-1, 2], [1, -2], [0, 0]]), abs=1e-6)
    (tmp_path / form).write_text("not vectors at all\nx\n")
    with pytest.raises(DataError, match=f"{form}: not word vectors"):
        store_for(job, overrides)


AWKWARD = {
    "no review has words": lambda n, row: row | {"review": ""},
    "empty and foreign reviews": lambda n, row: row | {"review": ["", "很好", "très bon", "the"][n % 4]},
    "half stars": lambda n, row: row | {"rating": max(row["rating"] - 0.5 * (n % 2), 1)},
    "one rating throughout": lambda n, row: row | {"rating": 4},
    "repeated pairs": lambda n, row: row | {"item": f"i{n % 3}"},
    "missing times and ids": lambda n, row: row | {["time", "user", "item", "time", "review"][n % 5]: ""},
}


@pytest.mark.parametrize("name", ["accdn", "rpdfm"])
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_data_trains_predicts_and_recommends(case, name, tmp_path):
    rows = [AWKWARD[case](n, row) for n, row in enumerate(rating_rows(4))]
    run = ctrdist.train(ratings_job(tmp_path, rows), (REVIEWS if name == "rpdfm" else {}) | {"model": small(name)})
    scores, ratings = run.predict(rows), [row["rating"] for row in rows]
    assert run.metrics["data"]["used"] == len(rows)
    assert min(ratings) - 1e-5 <= scores.min() <= scores.max() <= max(ratings) + 1e-5
    assert run.metrics["valid"]["mse"] == pytest.approx(np.mean((scores - ratings)[: len(rows) // 10] ** 2), abs=1e-6)
    assert len(run.recommend("u1")) == 10


@pytest.mark.parametrize("rating", [6, 0.5, -1, "good", ""])
def test_a_rating_off_the_scale_names_its_row(rating, tmp_path):
    rows = rating_rows(10)
    rows[85] |= {"rating": rating}
    problem = f"'{rating}' is not a (rating from 1 to 5|number)" if rating != "" else "the label is missing"
    with pytest.raises(DataError, match=f"train.csv, line 7, column rating: .*{problem}"):
        ctrdist.prepare(ratings_job(tmp_path, rows))
