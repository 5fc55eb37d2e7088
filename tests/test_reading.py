"""Each format gives the same rows, and what cannot be read gets a message that names the place."""

import bz2
import csv
import gzip
import json
import re
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file
from support import all_rows, click_rows, contents, job_on, lists_in, store_for, write_csv

import ctrdist
from ctrdist.config import Layout
from ctrdist.data.reading.chunk import Wanted
from ctrdist.data.reading.files import File
from ctrdist.data.reading.inputs import read_input
from ctrdist.data.synthetic import write_criteo_log
from ctrdist.errors import DataError


def test_compression_encodings_and_parquet_give_the_clean_result(job, tmp_path):
    raw, clean = (tmp_path / "train.csv").read_bytes(), contents(store_for(job))
    (tmp_path / "a.gz").write_bytes(gzip.compress(raw[:999]) + gzip.compress(raw[999:]))
    (tmp_path / "a.bz2").write_bytes(bz2.compress(raw))
    (tmp_path / "a.zst").write_bytes(pa.compress(raw, "zstd", asbytes=True))
    frame = pd.read_csv(tmp_path / "train.csv")
    frame.assign(user=frame.user.astype("category"), tags=frame.tags.str.split("|")).to_parquet(tmp_path / "a.parquet")
    for name in ("a.gz", "a.bz2", "a.zst", "a.parquet"):
        assert contents(store_for(job, {"data.train": name})) == clean, name
    for name in ("train", "valid"):
        (tmp_path / f"{name}.csv").write_text((tmp_path / f"{name}.csv").read_text(), "utf-16")
    with pytest.raises(DataError, match=r"line 1: not utf-8 text; set data\.encoding"):
        store_for(job)
    assert contents(store_for(job, {"data.encoding": "utf-16"})) == clean


HEADER, GOOD = "click,user,item,price,views,tags,history\n", "1,u1,i1,2.5,3,t1,i2\n0,u2,i1,1.5,3,t1,i2\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + GOOD + "2,u,i,1,1,,\n", "line 4, column click: the label '2' is not binary"),
        (HEADER + GOOD + "0.5,u,i,1,1,,\n", "line 4, column click: the label '0.5' is not binary"),
        (
            HEADER + GOOD + "-1,u,i,1,1,,\n",
            "line 4, column click: the label '-1' is not binary, since earlier rows have 0",
        ),
        (HEADER + GOOD + ",u,i,1,1,,\n", "line 4, column click: the label is missing"),
        (HEADER + GOOD + "1,u,i,cheap,1,,\n", "line 4, column price: 'cheap' is not a number"),
        (HEADER + GOOD + '1,u,i,"1,5",1,,\n', "line 4, column price: '1,5' is not a number"),
        (HEADER + GOOD + "1,u,i\n" + GOOD, "line 4, column price: the row ends before it (3 values, not 7)"),
        (HEADER + GOOD + "1,u,i,1,1,,,,\n", "line 4, after column history: the row goes on (9 values, not 7)"),
        (HEADER + GOOD + '1,u,i,1,1,,"i1\n' + GOOD, "line 4: a quoted value is not closed"),
        ("title\n" + HEADER + '\n1,"u\n1",i,1,1,,\n\n,,,,,,\n1,u,i,1,x,,\n', "line 8, column views: 'x' is not"),
        (HEADER.replace("price", "prize") + GOOD, "line 1: there is no column price; did you mean prize?"),
        (HEADER.replace("click", "y") + GOOD, "line 1: there is no column click"),
        (HEADER.replace("\n", ",user\n"), "line 1: 2 columns are named user"),
        (GOOD + HEADER + GOOD, "line 1: this looks like a row, but the header is on line 3"),
        (GOOD, "line 1: found no header"),
        (HEADER + GOOD + "1,Jos\xe9,i,1,1,,\n", "line 4: not utf-8 text"),
        (HEADER + GOOD + "1,u,i,1,1,," + "x" * 2**23 + "\n", "line 4: longer than the limit of 8 MB"),
        (
            HEADER + GOOD + "1,u,i,1,1," + "a|" * 100_000 + ",\n",
            "line 4, column tags: 100,001 entries are over the limit",
        ),
        (HEADER.replace("\n", ",x" * 10_000 + "\n"), "line 1: 10,007 columns are over the limit of 10,000"),
        (HEADER + GOOD + '1,"u,i,1,1,,\n' + GOOD + '1,"u,i,1,1,,\n', "line 4: a quoted value is not closed"),
        (HEADER + GOOD * 220_000 + "1,u,i,1,x,,\n", "line 440002, column views"),
        (HEADER, "there are no rows to train on"),
        (HEADER + "1,u,i,1,1,,\n", "column click: all 1 training rows are positive"),
    ],
    ids=lambda value: value[:50] if value.startswith(("line", "there", "column")) else "",
)
def test_bad_input_names_file_line_and_column(text, message, job, tmp_path):
    (tmp_path / "bad.csv").write_bytes(text.encode("latin-1"))
    with pytest.raises(DataError, match=r"bad\.csv.*" + re.escape(message)) as caught:
        store_for(job, {"data.train": "bad.csv"})
    assert "\n" not in str(caught.value)
    assert not [path for path in tmp_path.glob("cache/*") if path.is_dir()]


def test_unreadable_files_are_named(job, tmp_path):
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress((tmp_path / "train.csv").read_bytes())[:-200])
    (tmp_path / "not.parquet").write_text("text")
    (tmp_path / "dac.tar.gz").write_text("")
    for name, message in [
        ("cut.csv.gz", "cannot read .*cut.csv.gz"),
        ("not.parquet", "cannot read .*not.parquet"),
        ("dac.tar.gz", "extract it"),
        ("nothing-*.csv", "found no file at"),
    ]:
        with pytest.raises(DataError, match=message):
            store_for(job, {"data.train": name})


def test_a_folder_is_read_without_its_markers(job, tmp_path):
    (tmp_path / "days").mkdir()
    (tmp_path / "days" / "_SUCCESS").write_text("done")
    for day in range(3):
        write_csv(tmp_path / "days" / f"{day}.csv", click_rows(10, day))
    assert len(store_for(job, {"data.train": "days"}).rows("train")) == 30


def preset_job(folder, preset, train):
    data = {"preset": preset, "root": str(folder), "train": train, "cache": str(folder / "cache")}
    return {"data": data | {"split": {"valid": 0, "test": 0}, "min_count": 1}}


def test_criteo_as_distributed_and_as_saved_by_pandas(tmp_path):
    write_criteo_log(tmp_path / "day_0.gz", 300, max_ids=20)
    names = ["Label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
    frame = pd.read_csv(tmp_path / "day_0.gz", sep="\t", names=names, dtype=dict.fromkeys(names[14:], str))
    frame.to_csv(tmp_path / "saved.csv")
    frame.drop(columns="Label").to_csv(tmp_path / "test.txt", sep="\t", header=False, index=False)
    store = store_for(preset_job(tmp_path, "criteo", "day_0.gz"))
    assert all_rows(store).array("labels").tolist() == frame.Label.tolist()
    assert store.schema.tables["C3"] == frame.C3.nunique() + 1
    assert contents(store_for(preset_job(tmp_path, "criteo", "saved.csv"))) == contents(store)
    with pytest.raises(DataError, match=r"test\.txt, line 1: there is no column label"):
        store_for(preset_job(tmp_path, "criteo", "test.txt"))


def test_avazu_hours_become_hour_weekday_and_weekend(tmp_path):
    others = "C1 banner_pos site_id site_domain site_category app_id app_domain app_category device_id device_ip"
    others = [*others.split(), "device_model", "device_type", "device_conn_type", *(f"C{n}" for n in range(14, 22))]
    hours = ["14102100", "14102113", "14102500", "14102613", "14102800"]  # Tue, Tue, Sat, Sun, Tue
    rows = [{"id": 2**64 - n, "click": n % 2, "hour": hour} | dict.fromkeys(others, 1) for n, hour in enumerate(hours)]
    write_csv(tmp_path / "train", rows)
    ids = all_rows(store_for(preset_job(tmp_path, "avazu", "train"))).array("ids")
    assert [pd.factorize(column)[0].tolist() for column in ids.T[:3]] == [
        [0, 1, 0, 1, 0],
        [0, 0, 1, 2, 0],
        [0, 0, 1, 1, 0],
    ]
    write_csv(tmp_path / "train", [*rows, rows[0] | {"hour": "14133200"}])
    with pytest.raises(DataError, match="line 7, column hour: '14133200' is not a time"):
        store_for(preset_job(tmp_path, "avazu", "train"))


def test_libfm(tmp_path):
    job, path = preset_job(tmp_path, "libfm", "a.libfm"), tmp_path / "a.libfm"
    path.write_text("-1 0:1 5:1\n\n1  1:1\t5:1.0 \n  \n1 0:1 6:1\n")
    rows = all_rows(store_for(job))
    assert rows.array("labels").tolist() == [0, 1, 1]
    assert np.array([pd.factorize(column)[0] for column in rows.array("ids").T]).tolist() == [[0, 1, 0], [0, 0, 1]]
    for line, message in [
        ("1 0:1 6:0.5", "2: '6:0.5' is not of the form index:1"),
        ("1 0:1", "1: the row has 1 entries"),
    ]:
        path.write_text(f"-1 0:1 5:1\n\n \n{line}\n")
        with pytest.raises(DataError, match=f"a.libfm, line 4, column field_{message}"):
            store_for(job)


def raw_rows(path, *columns, **layout):
    chunks = [block.parse() for block in read_input(File.local(path), Layout(**layout), Wanted(None, columns))]
    return [list(row.values()) for chunk in chunks for row in pa.table(chunk.columns).to_pylist()]


@given(
    rows=st.lists(st.tuples(*[st.text('a,;"\né', max_size=6)] * 2), max_size=30),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    block=st.integers(4, 200),
)
def test_any_block_size_reads_what_the_csv_module_wrote(rows, quoting, ending, block, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, quoting=quoting, lineterminator=ending).writerows([("x", "y"), *rows])
    with mock.patch("ctrdist.data.reading.lines.BLOCK_BYTES", block):
        assert raw_rows(path, "x", "y") == [[value or None for value in row] for row in rows]


def test_quotes_can_be_plain_text(tmp_path):
    (tmp_path / "a.tsv").write_text('x\ty\n"Foo\t1\n5" nail\t2\n')
    assert raw_rows(tmp_path / "a.tsv", "x", "y", quotes=False) == [['"Foo', "1"], ['5" nail', "2"]]
    (tmp_path / "a.dat").write_text('1::"Foo: a, b::x|y\n2::Bar::z\n')
    assert raw_rows(tmp_path / "a.dat", "b", "c", columns=["a", "b", "c"]) == [['"Foo: a, b', "x|y"], ["Bar", "z"]]


def test_an_endless_line_is_refused_without_reading_it_all(job, tmp_path):
    (tmp_path / "endless.csv.gz").write_bytes(gzip.compress(b"x" * 2**24) * 512)  # 8 GB
    with pytest.raises(DataError, match="line 1: longer than the limit"):
        store_for(job, {"data.train": "endless.csv.gz"})


def test_json_lines_keep_ids_exact_and_flatten_objects(tmp_path):
    ids = [2**53, 2**53 + 1, 2**64 - 1, "007", 7, "2024-01-01"]
    for name, chosen in {"mixed": ids, "integers": ids[:2], "text": ids[3::2]}.items():
        rows = [{"click": number % 2, "user": {"id": user}} for number, user in enumerate(chosen)]
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        assert [str(row[0]) for row in raw_rows(tmp_path / f"{name}.jsonl", "user.id")] == list(map(str, chosen))
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "nested.parquet")
    assert raw_rows(tmp_path / "nested.parquet", "user.id") == [["007"], ["2024-01-01"]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"click": 1, "user": ', "line 3: not valid JSON at character 22"),
        ("[1, 2]", "line 3: not an object"),
        ('{"user": "a"}', "line 3, column click: the label is missing"),
        ('{"click": 1, "user": ' + "[" * 100_000, "line 3: a value is too long or too deeply nested"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_json_lines(line, message, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"click": 0, "user": "a"}\n\n' + line + "\n")
    with pytest.raises(DataError, match=re.escape(f"a.jsonl, {message}")):
        store_for(job_on(tmp_path, "a.jsonl", {"user": {}}))


def test_libsvm_as_scikit_learn_writes_it(tmp_path):
    matrix = np.random.default_rng(0).integers(0, 3, (20, 5)) * 0.5
    matrix[3] = 0
    dump_svmlight_file(matrix, np.arange(20) % 2, str(tmp_path / "a.svm"), comment="made here", query_id=range(20))
    assert raw_rows(tmp_path / "a.svm", *(f"index_{n}" for n in range(5))) == matrix.tolist()
    features = {"entries": {"type": "list", "weighted": True, "pooling": "sum"}}
    rows = all_rows(store_for(job_on(tmp_path, "a.svm", features)))
    assert lists_in(rows.ragged("scales:entries")) == [[value for value in row if value] for row in matrix.tolist()]
    assert rows.array("labels").tolist() == [0, 1] * 10


def test_libffm_fields_may_repeat_or_be_absent(tmp_path):
    (tmp_path / "a.ffm").write_text("1 0:5:1 1:7:0.5 1:8:0.25\n0 1:7:2\n")
    assert raw_rows(tmp_path / "a.ffm", "field_0", "field_1") == [[["5:1"], ["7:0.5", "8:0.25"]], [[], ["7:2"]]]
    (tmp_path / "a.ffm").write_text("1 0:5:1\n0 1:7\n")
    with pytest.raises(DataError, match="line 2, column entries: '1:7' is not of the form field:index:value"):
        raw_rows(tmp_path / "a.ffm", "field_0")


def test_tables_from_python_train_like_their_file(job, tmp_path):
    frame, clean = pd.read_csv(tmp_path / "train.csv"), contents(store_for(job))
    for table in (frame, pa.Table.from_pandas(frame), [frame[:100], frame[100:]]):
        assert contents(store_for(job, {"data.train": table})) == clean
    assert store_for(job, {"data.train": frame.copy()}).folder == store_for(job, {"data.train": frame}).folder
    assert contents(store_for(job, {"data.train": frame.assign(click=1 - frame.click)})) != clean
    run = ctrdist.train(job, {"data.train": frame.assign(secret="hunter2")})
    assert run.evaluate(tmp_path / "valid.csv")["auc"] == run.metrics["valid"]["auc"]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    with pytest.raises(DataError, match="a table in memory, which is not saved"):
        run.evaluate()


def test_skipping_is_counted_and_equals_deleting_the_bad_rows(job, tmp_path):
    lines = (tmp_path / "train.csv").read_text().splitlines(keepends=True)
    bad = ["2,u,i,1,1,,\n", "1,u,i,cheap,x,,\n", "1,u\n", "1,u,i,1,1,,,,\n", ",u,i,1,1,,\n", "1,u,i,1,y,,\n"]
    for number, line in enumerate(bad, 1):
        lines.insert(90 * number, line)
    (tmp_path / "dirty.csv").write_text("".join(lines))
    dirty = {"data.valid": None, "data.train": "dirty.csv", "data.skip_bad_rows": True}
    with mock.patch("ctrdist.data.reading.lines.BLOCK_BYTES", 4096):
        run = ctrdist.train(job, dirty)
    assert run.metrics["data"] == {"read": 606, "used": 600, "skipped": 6, "skipped_because": {"bad": 6}}
    assert "dirty.csv, line 91, column click" in ctrdist.prepare(job, dirty)["warnings"][0]
    assert contents(store_for(job, dirty)) == contents(store_for(job, {"data.valid": None}))
    assert run.evaluate()["auc"] == run.metrics["test"]["auc"]
    with pytest.raises(DataError, match=r"dirty\.csv, line"):  # scoring skips only when asked again
        run.predict(tmp_path / "dirty.csv")
    summary = run.predict_to_file(tmp_path / "dirty.csv", tmp_path / "out.csv", {"data.skip_bad_rows": True})
    assert (summary["rows"], summary["skipped_because"]) == (602, {"bad": 4})
