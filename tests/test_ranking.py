"""Ratings' metrics, ranking metrics and recommendations, against scikit-learn and plain sorting."""

import csv
import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from ratings_support import ITEMS, REVIEWS, USERS, rating_rows, ratings_job
from sklearn import metrics as sklearn
from small_models import small
from support import cli, click_rows, write_csv

import ctrdist
from ctrdist.errors import ConfigError, DataError
from ctrdist.schema import Ratings
from ctrdist.tasks.ratings import Grades

ROWS = rating_rows(10)
VALID, TEST, TRAIN = ROWS[:40], ROWS[40:80], ROWS[80:]
CATALOGUE = [f"i{n}" for n in range(ITEMS + 2)]
LEARNS = {"train.epochs": 8, "train.learning_rate": 0.01, "tables.init_std": 0.3, "train.patience": None}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return ratings_job(tmp_path_factory.mktemp("ranking"))


@pytest.fixture(scope="module")
def run(job):
    """Without ids, it can follow a user only through their interest."""
    return ctrdist.train(job, LEARNS | {"model.ids": False, "model.products": True})


def items_of(user, rows):
    return {row["item"] for row in rows if row["user"] == user}


def listed(run, *arguments, **options):
    return [row["item"] for row in run.recommend(*arguments, **options)]


@pytest.mark.parametrize("negatives", [0, 3])
def test_grades_start_at_their_shares_and_match_scikit_learn(negatives):
    ratings = Ratings(low=1, high=3, mean=2.25, deviation=1, grades=(1, 2.5, 3), counts=(3, 3, 4))
    task, random = Grades(ratings, negatives), np.random.default_rng(0)
    assert task.scores(np.zeros((1, 3), np.float32)) == pytest.approx([2.25])
    outputs, labels = random.normal(size=(50, 3)).astype(np.float32), random.choice(np.float32([1, 2.5, 3]), 50)

    def chances(label):
        losses = [task.loss_sum(torch.tensor(row[None]), torch.tensor([label]), None) for row in outputs]
        return np.exp(-np.array(losses))

    table = np.stack([chances(grade) for grade in (1.0, 2.5, 3.0)], 1)
    assert table.sum(1) + (chances(np.nan) if negatives else 0) == pytest.approx(1, abs=1e-5)
    assert task.appeal(outputs) == pytest.approx(table @ [0.2, 0.8, 1], abs=1e-5)
    table, weights = table / table.sum(1, keepdims=True), random.random(50)
    classes, expected = np.searchsorted([1, 2.5, 3], labels), table @ [1, 2.5, 3]
    assert task.metrics(outputs, labels, weights) == pytest.approx(
        {
            "mse": sklearn.mean_squared_error(labels, expected, sample_weight=weights),
            "rmse": sklearn.root_mean_squared_error(labels, expected, sample_weight=weights),
            "mae": sklearn.mean_absolute_error(labels, expected, sample_weight=weights),
            "accuracy": sklearn.accuracy_score(classes, table.argmax(1), sample_weight=weights),
            "logloss": sklearn.log_loss(classes, table, sample_weight=weights),
            "rows": 50,
        },
        abs=1e-5,
    )


def test_ranking_metrics_match_scikit_learn_over_all_unseen_items(job, tmp_path):
    run = ctrdist.train(job, {"model": small("pmf"), "tables.init_std": 0.3, "output": tmp_path})
    found = {"ndcg": [], "recall": [], "hr": []}
    for user in {row["user"] for row in TEST}:
        unseen = [item for item in CATALOGUE if item not in items_of(user, TRAIN)]
        scores, truth = (
            run.predict({"user": [user] * len(unseen), "item": unseen}),
            np.isin(unseen, [*items_of(user, TEST)]),
        )
        hits = [truth[np.argsort(-scores)[:k]].sum() for k in (5, 10, 20, 30)]
        found["ndcg"].append([sklearn.ndcg_score([truth], [scores], k=k) for k in (5, 10, 20, 30)])
        found["recall"].append(np.array(hits) / truth.sum())
        found["hr"].append(np.array(hits) > 0)
    expected = {
        f"{n}@{k}": mean for n, v in found.items() for k, mean in zip((5, 10, 20, 30), np.mean(v, 0), strict=True)
    }
    expected |= {"ranked_users": len(found["hr"])}
    expected["mse"] = sklearn.mean_squared_error([row["rating"] for row in TEST], scores := run.predict(TEST))
    expected["accuracy"] = sklearn.accuracy_score([row["rating"] for row in TEST], scores.round())
    for metrics in (run.metrics["test"], run.evaluate(), run.evaluate(TEST + TEST)):
        assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert run.evaluate(ranked_users=7)["ranked_users"] == 7
    assert "hr@5" not in run.evaluate(ranked_users=0)
    assert run.evaluate(TRAIN)["ndcg@10"] is None


def test_popular_and_unknown_users_get_the_most_rated_items(run, job, tmp_path):
    counts = Counter(row["item"] for row in TRAIN)
    popular = ctrdist.train(job, {"model": "popular", "output": tmp_path})
    for model, user in ((popular, "u1"), (popular, "stranger"), (run, "stranger")):
        unseen = sorted((counts[item] for item in CATALOGUE if item not in items_of(user, ROWS)), reverse=True)
        assert [counts[item] for item in listed(model, user, 100)] == unseen
    assert [run.recommend(user, 1)[0]["basis"] for user in ("stranger", "u1")] == ["popularity", "model"]


def test_a_list_has_titles_and_nothing_that_the_user_has_seen_in_any_split(run):
    for user in ("u0", "u7"):
        rows = run.recommend(user, 1000)
        assert {row["item"] for row in rows} == set(CATALOGUE) - items_of(user, ROWS)
        assert [(row["user"], row["rank"], row["title"]) for row in rows] == [
            (user, rank, f"Item {row['item'][1:]}") for rank, row in enumerate(rows, 1)
        ]
        assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)


def genres(items):
    return Counter(int(item[1:]) % 4 for item in items).most_common(1)[0][0]


def test_sign_up_preferences_steer_a_user_who_has_done_nothing(run):
    assert genres(listed(run, f"u{USERS + 1}", 5)) == (USERS + 1) % 4


def test_events_change_the_list_and_not_the_run(run, tmp_path):
    before = run.recommend("u0", 5)
    events = [{"item": f"i{n}", "time": 1000} for n in (2, 6, 10, 14, 18, 22)]
    assert genres(row["item"] for row in before) == 0
    for user in ("u0", "stranger"):
        after = listed(run, user, 5, events=events)
        assert genres(after) == 2
        assert not set(after) & {event["item"] for event in events}
    assert run.recommend("u0", 5) == before

    path = tmp_path / "events.csv"
    lines = [f"u0;{event['item']};1000;{rating}" for event, rating in zip(events, ["4", "", *"1234"], strict=True)]
    path.write_text("\n".join(["New actions", "User;Item;Time;Rating", *lines, ";;;", "u1;unheard of;5;5"]))
    notes = []
    assert run.recommend("u0", 5, events=path, progress=notes.append) == run.recommend("u0", 5, events=events)
    assert "1 of the events are of items that this run does not know" in str(notes)
    assert listed(run, ["u0", "u4"], 5, events=path)[5:] == listed(run, "u4", 5)
    assert "stranger" in set(
        pd.read_csv(
            run.recommend_to_file(tmp_path / "all.csv", events=[{"user": "stranger", "item": "i1"}])["output"]
        ).user
    )


def test_events_give_what_training_on_them_would_have_logged(job, tmp_path):
    """Nothing is learnt, and every id is in both vocabularies, so only the two logs could differ."""
    (tmp_path / "words.txt").write_text("superb 1 2\nawful 3 -1\nred 0 5\n")
    history = {"type": "history", "column": "item", "table": "item", "user": "user", "time": "time"}
    reviews = {"type": "reviews", "column": "review", "vectors": str(tmp_path / "words.txt")}
    added = [row | {"user": "u3", "time": 100 + n} for n, row in enumerate(TRAIN[:6])]
    for name in ("din", "accdn", "cfn", "convmf", "daml"):
        settings = {"model": small(name), "task": "rating", "train.learning_rate": 0, "tables.init_std": 0.5}
        settings |= {"data.features.seen": history, "data.features.reviews": reviews, "train.ranked_users": 0}
        settings |= {"model.activation": "relu"} if name == "din" else {}
        scores = []
        for logged, events in ((TRAIN, added), (TRAIN + added, None)):
            files = {
                "data.train": str(write_csv(tmp_path / "train.csv", logged)),
                "output": tmp_path / f"{name}{len(logged)}",
            }
            rows = ctrdist.train(job, settings | files).recommend("u3", 20, events=events)
            mean, deviation = np.mean([row["rating"] for row in logged]), np.std([row["rating"] for row in logged])
            scores.append({row["item"]: (row["score"] - mean) / deviation for row in rows})
        assert scores[0] == pytest.approx(scores[1], abs=1e-4), name


@pytest.mark.parametrize(
    ("users", "events", "message"),
    [
        ("u0", [{"user": "u1", "item": "i1"}], "none of the events is by the user asked for"),
        ("u0", [{"film": "i1"}], "there is no column item"),
        (["u0", "u1"], [{"item": "i1"}], "there is no column user"),
        ("u0", [{"item": "i1", "rating": None}, {"item": "i2", "rating": 9}], "row 2, column rating: .* from 1 to 5"),
        ("u0", [{"item": "", "time": 4}], "column item: the id is missing"),
    ],
)
def test_wrong_events_are_named(users, events, message, run):
    with pytest.raises(DataError, match=message):
        run.recommend(users, events=events)


def test_all_users_to_a_file_from_a_copy_without_the_data(job, tmp_path):
    rows = [row | {"rating": -1} if row["user"] == "u2" and n % 2 else row for n, row in enumerate(ROWS)]
    (data := tmp_path / "data").mkdir()
    job = ratings_job(data, rows)
    (data / "items.csv").write_text((data / "items.csv").read_text().replace("Item 1,", "=1+1,"))
    ctrdist.train(job, REVIEWS | {"model": small("rpdfm"), "data.drop_labels": [-1]})
    run = ctrdist.load(shutil.move(data / "run", tmp_path / "moved"))
    shutil.rmtree(data)
    assert not set(listed(run, "u2", 100)) & items_of("u2", rows)  # watched, though not rated

    result = cli("recommend", run.path, "-n", 100, "-o", tmp_path / "all.csv")
    written = list(csv.DictReader((tmp_path / "all.csv").open()))
    assert f"{len(written):,} recommendations for {USERS + 2} users" in result.stdout
    assert list(dict.fromkeys(row["user"] for row in written)) == [f"u{n}" for n in range(USERS + 2)]
    assert [row["item"] for row in written if row["user"] == "u9"][:5] == listed(run, "u9", 5)
    assert {row["title"] for row in written if row["item"] == "i1"} == {"'=1+1"}
    run.recommend_to_file(tmp_path / "some.parquet", 100, users=["stranger"])
    assert "=1+1" in set(pd.read_parquet(tmp_path / "some.parquet").title)


def test_the_command_prints_a_list(run):
    expected = run.recommend("u1", 3)
    lines = cli("recommend", run.path, "--user", "u1", "--user", "stranger", "-n", 3).stdout.splitlines()
    assert lines[2].split()[:4] == ["1", expected[0]["item"], *expected[0]["title"].split()]
    assert "most popular" in lines[5]
    assert json.loads(cli("recommend", run.path, "--user", "u1", "-n", 3, "--json").stdout) == expected


def test_a_click_model_recommends_if_its_data_names_users_and_items(trained, tmp_path):
    with pytest.raises(ConfigError, match=r"without the columns data\.user and data\.item"):
        trained[0].recommend("u1")
    rows = click_rows(150)
    features = {
        "user": {},
        "item": {},
        "price": {"type": "numeric", "group": "item"},
        "tags": {"type": "list", "group": "user"},
    }
    data = {
        "train": pd.DataFrame(rows).astype(str),
        "label": "click",
        "user": "user",
        "item": "item",
        "features": features,
    }
    data |= {"cache": tmp_path / "cache", "split": {"valid": 0, "test": 0}}
    run = ctrdist.train({"data": data, "model": small("onn"), "output": tmp_path / "run"}, ["tables.init_std=0.3"])
    prices, tags = {row["item"]: str(row["price"]) for row in rows}, {row["user"]: row["tags"] for row in rows}
    found = run.recommend("u1", 4)
    latest = [{"user": "u1", "item": row["item"], "price": prices[row["item"]], "tags": tags["u1"]} for row in found]
    assert [row["score"] for row in found] == pytest.approx(run.predict(latest), abs=1e-6)


def test_a_drafted_config_for_ratings_trains_and_recommends(tmp_path):
    rows = [
        {"User": row["user"], "item": row["item"], "stars": row["rating"], "name": f"The {row['item']}"}
        | {"colour": f"c{int(row['item'][1:]) % 3}", "country": f"k{int(row['user'][1:]) % 4}"}
        for row in ROWS
    ]
    given = {"data.scale": [1, 5], "data.user": "user", "data.item": "item", "data.title": "name"}
    config = ctrdist.init(write_csv(tmp_path / "flat.csv", rows), "stars", overrides=given)["config"]
    assert [config["data"]["features"][name]["group"] for name in ("colour", "country")] == ["item", "user"]
    run = ctrdist.train(config, {"data.cache": tmp_path / "cache", "output": tmp_path / "run", "train.epochs": 1})
    assert [row["title"] == f"The {row['item']}" for row in run.recommend("u1", 3)] == [True] * 3
    assert run.config.task == "grades"


def test_a_short_header_serves_where_training_files_had_none(job, tmp_path):
    lines = ["::".join(map(str, row.values())) for row in TRAIN]
    (tmp_path / "ratings.dat").write_text("\n".join(lines))
    files = {"data.train": str(tmp_path / "ratings.dat"), "data.columns": list(TRAIN[0]), "output": tmp_path / "run"}
    run = ctrdist.train(job, files)
    (tmp_path / "pairs.csv").write_text("user,item\nu1,i2\n")
    (tmp_path / "items.csv").write_text("item\ni2\n")
    assert run.predict(tmp_path / "pairs.csv") == run.predict([{"user": "u1", "item": "i2"}])
    for name in ("pairs.csv", "items.csv"):
        assert run.recommend("u1", events=tmp_path / name) == run.recommend("u1", events=[{"item": "i2"}])
