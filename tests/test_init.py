"""Drafting a config from a file."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from support import cli

import ctrdist
from ctrdist.data.synthetic import write_criteo_log
from ctrdist.errors import CtrdistError

ROWS = 6000


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    item = random.integers(1000, 1100, ROWS)
    click = (random.random(ROWS) < np.where(item % 2, 0.4, 0.05)) * 1

    def joined(choices, separator):
        return [separator.join(map(str, random.choice(choices, random.integers(4)))) for _ in range(ROWS)]

    return pd.DataFrame(
        {
            "clicked": click,
            "item_id": item,
            "zip": [f"{n:05}" for n in random.integers(300, size=ROWS)],
            "city": random.choice(["New York", "Paris, Texas", "Rio de Janeiro", None], ROWS),
            "views": np.exp(random.normal(2, 2, ROWS)).astype(int),
            "price": random.normal(50, 10, ROWS).round(2),
            "shown_at": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(10**6, size=ROWS), "s"),
            "labels": joined(list("abcdef"), ";"),
            "recent_items": joined(range(1000, 1100), "^"),
            "interests": joined(["a:0.5", "b:2", "c:1"], "|"),
            "picture": random.normal(size=(ROWS, 3)).round(3).tolist(),
            "request": [f"r-{n:x}" for n in random.permutation(ROWS)],
            "outcome": np.array(["ignored", "opened"])[click],
            "seconds_on_page": click * (random.random(ROWS) < 0.5) * random.exponential(30, ROWS).round(1),
            "review": [
                f"This is sentence {n} of a long free text that no two rows would ever share" for n in range(ROWS)
            ],
            "version": 3,
        }
    )


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl", "frame"])
def test_types_row_ids_and_leaks(kind, frame, tmp_path):
    frame.to_csv(tmp_path / "a.csv")  # with the unnamed index that pandas writes
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True, date_format="iso")
    rows = frame if kind == "frame" else tmp_path / f"a.{kind}"
    draft = ctrdist.init(rows, "Clicked")
    assert draft["config"]["data"]["features"] == {
        **dict.fromkeys(["item_id", "zip", "city"], "categorical"),
        "views": "log_buckets",
        "price": "quantile_buckets",
        **{f"shown_at_{part}": {"type": part, "column": "shown_at"} for part in ("hour", "weekday")},
        "labels": {"type": "list", "separator": ";"},
        "recent_items": {"type": "sequence", "separator": "^", "table": "item_id"},
        "interests": {"type": "list", "weighted": True},
        "picture": {"type": "vector", "size": 3},
    }
    columns = {column["name"]: column for column in draft["columns"]}
    assert (columns["city"]["missing"], columns["zip"]["distinct"]) == (
        pytest.approx(frame.city.isna().mean()),
        frame.zip.nunique(),
    )
    causes = {
        "request": "row id",
        "outcome": "copy of the label",
        "seconds_on_page": "likely leak",
        "review": "free text",
    }
    assert all(cause in columns[name]["note"] for name, cause in causes.items())
    run = ctrdist.train(
        draft["config"], {"output": tmp_path / "run", "data.cache": tmp_path, "train.epochs": 1, "model": "lr"}
    )
    assert 0.65 < run.metrics["valid"]["auc"] < 0.85
    assert len(run.predict(rows)) == ROWS


def test_the_three_commands_with_awkward_names(tmp_path):
    names = ["no", "1", "a: b # c", "größe", "${x}", "a.b", "model\u2028output: /"]
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(3, size=(40, len(names))), columns=names).assign(yes=[0] * 39 + [1])
    frame.to_csv(tmp_path / "my log.csv", index=False)
    drafted = cli("init", "my log.csv", "--label", "yes", cwd=tmp_path)
    assert "2.5% positive" in drafted.stdout
    assert cli("train", "job.yaml", "data.cache=cache", cwd=tmp_path).returncode == 0
    assert list(ctrdist.load(tmp_path / "runs/job").config.data.features) == names
    scored = cli(
        "predict", "runs/job", "my log.csv", "-o", "out.csv", "--set", "data.decimal=,", "--json", cwd=tmp_path
    )
    assert json.loads(scored.stdout)["rows"] == 40
    again = cli("init", "my log.csv", "--label", "no", cwd=tmp_path)
    assert (again.returncode, "--force" in again.stderr) == (2, True)


def test_files_without_a_header(tmp_path):
    write_criteo_log(tmp_path / "day_0.gz", 500, max_ids=50)
    data = ctrdist.init(tmp_path / "day_0.gz", "label", rows=300)["config"]["data"]
    assert (data["columns"][:2], len(data["features"])) == (["label", "column_2"], 39)
    (tmp_path / "u.dat").write_text("".join(f"{n % 7}::{n % 11}::{n % 5 + 1}\n" for n in range(200)))
    data = ctrdist.init(tmp_path / "u.dat", "column_3")["config"]["data"]
    assert (list(data["features"]), data["label_threshold"]) == (["column_1", "column_2"], 3)
    with pytest.raises(CtrdistError, match="its columns are column_1 to column_3"):
        ctrdist.init(tmp_path / "u.dat", "3")


@pytest.mark.parametrize(("width", "expected"), [(4, [f"index_{n}" for n in range(4)]), (400, ["entries"])])
def test_libsvm_is_known_by_its_content(width, expected, tmp_path):
    random = np.random.default_rng(0)
    matrix = random.random((300, width)) * (random.random((300, width)) < 3 / width)
    dump_svmlight_file(matrix, random.choice([-1, 1], 300), str(tmp_path / "train.txt"))
    config = ctrdist.init(tmp_path / "train.txt", "label")["config"]
    assert (config["data"]["format"], list(config["data"]["features"])) == ("libsvm", expected)
    run = ctrdist.train(config, {"output": tmp_path / "run", "data.cache": tmp_path, "train.epochs": 1})
    assert len(run.predict(tmp_path / "train.txt")) == 300


def test_two_words_make_a_label():
    draft = ctrdist.init(pd.DataFrame({"kind": ["spam", "ham", "ham"] * 10, "x": [1, 2] * 15}), "kind")
    assert draft["config"]["data"]["label_values"] == ["ham", "spam"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clack,x\n1,a\n0,b\n", "there is no column click; did you mean clack?"),
        ("click,x\n" + "1,a\n0,a\n0,b\n" * 40 + "7,b\n", "line 122, column click: the label '7' is not binary"),
        (
            "click,x\n" + "".join(f"{n % 2},{n}.5\n" for n in range(40)) + "1,#REF!\n",
            "line 42, column x: '#REF!' is not a number",
        ),
        ("click,x\n1,a\n1,b\n", "every row is positive"),
        ("click,x\n1,a\n0,a\n", r"no column besides the label can be a feature \(x: it has one value\)"),
        ("click,day\n1,01/02/2024\n0,03/02/2024\n", "column day: .* set data.day_first to true or false, with --set"),
        ("click,x\n", "has no rows"),
        ("", "has no rows"),
    ],
)
def test_what_cannot_be_drafted_gets_a_message_and_no_config(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(CtrdistError, match=message):
        ctrdist.init(tmp_path / "a.csv", "click", tmp_path / "job.yaml")
    assert not (tmp_path / "job.yaml").exists()
