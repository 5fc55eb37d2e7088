"""Files as people save them give the clean file's rows, or a message that names the place."""

import bz2
import gzip
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import all_rows, click_rows, store_for, write_csv

from ctrdist.data.rows import Ragged
from ctrdist.data.synthetic import write_criteo_log
from ctrdist.errors import DataError


def contents(store):
    columns = all_rows(store).columns
    return {
        name: (column.values.tolist(), column.lengths.tolist()) if isinstance(column, Ragged) else column.tolist()
        for name, column in columns.items()
    }


def relabel(no, yes):
    return lambda text: re.sub(r"(?m)^([01]),", lambda match: (no, yes)[int(match[1])] + ",", text)


VARIANTS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "no final newline": str.rstrip,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n  \n,,,,,,\n", 3),
    "title": lambda text: "Clicks per user, March\n\n" + text,
    "title from a spreadsheet": lambda text: "Clicks,,,,,,\n" + text,
    "header case": lambda text: text.replace("click,user,item", " Click,USER ,Item", 1),
    "all quoted": lambda text: re.sub(r"(?m)^(.+)$", lambda match: '"' + match[1].replace(",", '","') + '"', text),
    "extra column with line breaks": lambda text: text.replace("\n", ',"a\nb"\n').replace('"a\nb"', "note", 1),
    "NA for missing": lambda text: re.sub(r"(i\d+),,", r"\1,NA,", text),
    "yes and no": relabel("No", "YES"),
    "minus one": relabel("-1", "+1"),
    "float labels": relabel("0.0", "1.0"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_clean_result(variant, job, tmp_path):
    clean = (tmp_path / "train.csv").read_text()
    (tmp_path / "variant.csv").write_bytes(VARIANTS[variant](clean).encode())
    assert VARIANTS[variant](clean) != clean
    assert contents(store_for(job, {"data.train": "variant.csv"})) == contents(store_for(job))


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
        (HEADER + GOOD + "1,u,i,1,1,," + "x" * 2**23 + "\n", "line 4: longer than the limit"),
        (HEADER + GOOD * 120_000 + "1,u,i,1,x,,\n", "line 240002, column views"),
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
    assert not [path for path in (tmp_path / "cache").iterdir() if path.is_dir()]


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
    for line, message in [("1 0:1 6:0.5", "'6:0.5' is not of the form index:1"), ("1 0:1", "the row has 2 entries")]:
        path.write_text(f"-1 0:1 5:1\n\n \n{line}\n")
        with pytest.raises(DataError, match=f"a.libfm, line 4, column field_2: {message}"):
            store_for(job)
