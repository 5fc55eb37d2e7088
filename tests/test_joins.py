"""Side files give what merging them beforehand gives."""

import numpy as np
import pandas as pd
import pytest
from support import contents, job_on, store_for

import ctrdist
from ctrdist.errors import CtrdistError

FEATURES = {
    "user": {},
    "age": "numeric",
    "brand": {"min_count": 5},
    "price": "quantile_buckets",
    "tags": {"type": "list", "weighted": True},
    "picture": {"type": "vector", "size": 2},
    "brands": {"type": "history", "column": "brand", "table": "brand", "user": "user", "time": "t"},
}
JOINS = {
    "users": {"file": "users.csv", "key": "user"},
    "items": {"file": "items.parquet", "key": "item", "file_key": "id"},
}


@pytest.fixture
def tables(tmp_path):
    random, ids = np.random.default_rng(0), range(9000)
    log = pd.DataFrame(
        {
            name: random.integers(size, size=500)
            for name, size in [("user", 12), ("item", 9500), ("t", 50), ("click", 2)]
        }
    )
    users = pd.DataFrame({"user": range(10), "age": random.integers(18, 70, 10) + 0.5, "email": "someone@example.com"})
    items = pd.DataFrame({"id": ids, "brand": [f"b{n % 40}" for n in ids], "price": random.random(9000)})
    items = items.assign(tags=[f"a:{n % 3}|t{n % 5}" * (n % 2) for n in ids], picture=list(random.random((9000, 2))))
    log.to_csv(tmp_path / "log.csv", index=False)
    users.to_csv(tmp_path / "users.csv", sep=";", decimal=",", index=False)
    items.sample(frac=1, random_state=0).to_parquet(tmp_path / "items.parquet")
    return log, log.merge(users, "left", "user").merge(items, "left", left_on="item", right_on="id")


def test_joining_equals_merging_and_the_model_carries_the_side_rows(tables, tmp_path):
    (log, merged), job = tables, job_on(tmp_path, "log.csv", FEATURES, joins=JOINS)
    joined = contents(store_for(job))
    assert joined.pop("joined:users") == (log.user < 10).tolist()
    assert joined.pop("joined:items") == (log.item < 9000).tolist()
    assert joined == contents(store_for(job_on(tmp_path, merged, FEATURES)))
    run = ctrdist.train(job, ["tables.init_std=0.3"])
    for name in ("users.csv", "items.parquet"):
        (tmp_path / name).unlink()
    scores = ctrdist.load(run.path).predict(log)
    assert run.evaluate(log)["unknown"]["joins.users"] == (log.user >= 10).mean()
    assert not any(b"example.com" in path.read_bytes() for path in (run.path / "model").iterdir())
    np.testing.assert_allclose(run.predict(merged.assign(item=-1)), scores, atol=1e-6)  # new items bring their own
    np.testing.assert_allclose(run.predict(log.assign(age=None, tags=None)), scores, atol=1e-6)
    assert not np.allclose(run.predict(log.assign(item=-1)), scores, atol=1e-3)


def test_a_changed_side_file_gets_a_new_store(tables, tmp_path):
    job = job_on(tmp_path, "log.csv", FEATURES, joins=JOINS)
    before = contents(store_for(job))
    (tmp_path / "users.csv").write_text("user,age\n1,20\n,\n2,30\n")
    assert contents(store_for(job))["numbers"] != before["numbers"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,age\n1,20\n2,30\n1.0,40\n", "users.csv, line 4, column user: the key '1.0' is on an earlier row too"),
        ("user,age\n1,20\n,30\n", "users.csv, line 3, column user: the key is missing"),
        ("user,age\n1,old\n", "users.csv, line 2, column age: 'old' is not a number"),
        ("user,age\nu1,20\n", "column user: no training row's key is in .*users.csv"),
        ("user,years\n1,20\n", "data.joins.users supplies no feature"),
        ("user,age,brand\n1,20,b\n", "users and items both have a column brand"),
        ("user,age,name\n1,20,Jos\xe9\n", "set data.joins.users.encoding"),
    ],
)
def test_bad_side_files(text, message, tables, tmp_path):
    (tmp_path / "users.csv").write_bytes(text.encode("latin-1"))
    with pytest.raises(CtrdistError, match=message):
        store_for(job_on(tmp_path, "log.csv", FEATURES, joins=JOINS))
