"""Files as people save them give the clean file's result, or a message that names the cause."""

import csv
import io
import json
import re
from datetime import datetime, timedelta

import numpy as np
import pytest
from support import FEATURES, click_rows, contents, job_on, store_for

import ctrdist
from ctrdist.errors import DataError

START = datetime(2024, 1, 8)
ROWS = [
    row | {"price": row["price"] and round(row["price"] * 25.5, 2), "seen": START + timedelta(minutes=97 * number)}
    for number, row in enumerate(click_rows(200))
]
WITH_TIMES = FEATURES | {part: {"type": part, "column": "seen"} for part in ("hour", "weekday")}


def changed(column, change):
    return lambda rows: [row | {column: row[column] if row[column] == "" else change(row[column])} for row in rows]


def dates(pattern):
    return changed("seen", lambda time: time.strftime(pattern))


def labels(no, yes):
    return changed("click", lambda click: (no, yes)[click])


def unix(unit):
    return changed("seen", lambda time: round((time - datetime(1970, 1, 1)).total_seconds()) * unit)


VALUE_VARIANTS = {
    "decimal commas": changed("price", lambda price: str(price).replace(".", ",")),
    "thousands": changed("price", "{:,.2f}".format),
    "thousands and decimal commas": changed("price", lambda p: f"{p:,.2f}".translate({44: ".", 46: ","})),
    "thin spaces": changed("price", lambda p: f"{p:,.2f}".translate({44: "\u202f", 46: ","})),
    "NA for missing": lambda rows: [row | {"price": row["price"] or "NA"} for row in rows],
    "whole numbers as floats": changed("views", float),
    "yes and no": labels("No", "YES"),
    "true and false": labels(False, True),
    "minus one": labels(-1, "+1"),
    "float labels": labels(0.0, 1.0),
    "ISO with a zone": dates("%Y-%m-%dT%H:%M:%S.000+05:30"),
    "day first": dates("%d/%m/%Y %H:%M"),
    "dotted": dates("%d.%m.%Y %H:%M:%S"),
    "month first": changed("seen", lambda t: f"{t.month}/{t.day}/{t:%y} {t.hour % 12 or 12}:{t:%M %p}"),
    "slashes": dates("%Y/%m/%d %H:%M"),
    "month names": dates("%A, %B %d, %Y %I:%M %p"),
    "web server": dates("%d/%b/%Y:%H:%M:%S -0700"),
    "unix seconds": unix(1),
    "unix milliseconds": unix(1000),
    "lists as Python prints them": changed("tags", lambda tags: str(tags.split("|"))),
    "header case": lambda rows: [{f" {name.upper()}": value for name, value in row.items()} for row in rows],
    "other order, with extras": lambda rows: [{"note": 'a,\n"b"'} | dict(reversed(row.items())) for row in rows],
}
TEXT_VARIANTS = {
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no final newline": lambda text: text.rstrip("\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n  \n", 3) + "\n\n",
}
CSV_VARIANTS = {
    "double colons": lambda text: text.replace(",", "::"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "empty rows": lambda text: text.replace("\n", "\n,,,,,,,\n", 3),
    "title": lambda text: "Clicks per user, March\n\n" + text,
    "title from a spreadsheet": lambda text: "Click,,,,,,,\n" + text,
    "Excel's hint": lambda text: "sep=,\n" + text,
    "all quoted": lambda text: re.sub(r"(?m)^(.+)$", lambda line: '"' + line[1].replace(",", '","') + '"', text),
    "quoted after spaces": lambda text: re.sub(
        r"(?m)^(.+)$", lambda line: '"' + line[1].replace(",", '", "') + '"', text
    ),
}


def delimited(separator):
    def write(rows):
        writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), delimiter=separator, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue()

    return write


def json_lines(rows):
    return "".join(json.dumps({k: v for k, v in row.items() if v != ""}, default=str) + "\n" for row in rows)


WRITERS = {"a.csv": delimited(","), "semicolons.csv": delimited(";"), "a.tsv": delimited("\t"), "a.jsonl": json_lines}


def job_with(folder, name, text, **data):
    (folder / name).write_bytes(text.encode())
    return job_on(folder, name, WITH_TIMES, **{"split": {}} | data)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    job = job_with(tmp_path_factory.mktemp("clean"), "a.csv", WRITERS["a.csv"](ROWS))
    run = ctrdist.train(job)
    return contents(store_for(job)), run, run.predict(f"{job['data']['root']}/a.csv")


def assert_like_clean(clean, folder, name, text, *, scores_too=True):
    stored, run, scores = clean
    assert contents(store_for(job_with(folder, name, text))) == stored
    if scores_too:
        np.testing.assert_array_equal(run.predict(folder / name), scores)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("variant", VALUE_VARIANTS)
def test_other_spellings(variant, name, clean, tmp_path):
    assert_like_clean(clean, tmp_path, name, WRITERS[name](VALUE_VARIANTS[variant](ROWS)))


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_other_line_ends(variant, name, clean, tmp_path):
    assert_like_clean(clean, tmp_path, name, TEXT_VARIANTS[variant](WRITERS[name](ROWS)))


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_other_layouts(variant, clean, tmp_path):
    text = CSV_VARIANTS[variant](WRITERS["a.csv"](ROWS))
    assert_like_clean(clean, tmp_path, "a.csv", text, scores_too=variant != "empty rows")


@pytest.mark.parametrize("variant", [*VALUE_VARIANTS, *CSV_VARIANTS])
def test_init_drafts_the_same_features(variant, tmp_path):
    def types(rows, change=str):
        (tmp_path / "a.csv").write_text(change(WRITERS["a.csv"](rows)))
        columns = ctrdist.init(tmp_path / "a.csv", "click")["columns"]
        return {c["name"].strip().lower(): c["type"] for c in columns if c["name"] != "note"}

    assert types(VALUE_VARIANTS.get(variant, list)(ROWS), CSV_VARIANTS.get(variant, str)) == types(ROWS)


@pytest.mark.parametrize(
    ("name", "change", "message", "setting"),
    [
        ("a.csv", dates("%d/%m/%Y %H:%M"), "line 2, column seen: '08/01/2024' can be read as", {"day_first": True}),
        ("a.csv", dates("%m/%d/%Y %H:%M"), "set data.day_first", {"day_first": False}),
        ("a.tsv", changed("price", "{:,.0f}".format), r"column price: '1,\d+' may be written", {"decimal": "."}),
        ("semicolons.csv", changed("price", lambda p: f"{p:_.0f}".replace("_", ".")), "data.decimal", {"decimal": ","}),
    ],
)
def test_what_is_ambiguous_is_refused_until_a_setting_settles_it(name, change, message, setting, clean, tmp_path):
    rows = changed("price", round)(ROWS[:60])
    text = WRITERS[name](change(rows))
    with pytest.raises(DataError, match=message):
        store_for(job_with(tmp_path, name, text, skip_bad_rows=True))
    expected = contents(store_for(job_with(tmp_path, "plain.csv", WRITERS["a.csv"](rows))))
    assert contents(store_for(job_with(tmp_path, name, text, **setting))) == expected
    with pytest.raises(DataError, match=message):
        clean[1].predict(tmp_path / name)
    scores = clean[1].predict(tmp_path / name, {f"data.{key}": value for key, value in setting.items()})
    np.testing.assert_array_equal(scores, clean[1].predict(tmp_path / "plain.csv"))


def test_a_decimal_comma_that_first_shows_far_down_is_not_mixed_with_points_above(tmp_path):
    (tmp_path / "a.tsv").write_text("click\tprice\n" + "0\t1.234\n1\t999\n" * 700_000 + "1\t12,5\n")
    with pytest.raises(DataError, match=r"line 1400002, column price: '12,5' may be written with a decimal comma"):
        store_for(job_on(tmp_path, "a.tsv", {"price": "numeric"}))
