"""Ids, vocabularies and the cache."""

import math
import os
import unicodedata
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import all_rows, click_rows, store_for, write_csv

from ctrdist.data.encoding.encoder import ARRAYS_FILE, SPEC_FILE
from ctrdist.data.values.tokens import MISSING_KEY, token_keys
from ctrdist.errors import DataError

LARGE = [16777216, 16777217, 9007199254740992, 9007199254740993, 18446744073709551615]
SEVEN = [*map(str, LARGE), "007", "7"]
ONLY_USER = {"data.features": {"user": {}}}


def keys(values, kind=None):
    return token_keys(pa.array(values, kind)).tolist()


def encoder_files(store):
    return [(store.folder / name).read_bytes() for name in (SPEC_FILE, ARRAYS_FILE)]


def test_seven_ids_stay_seven_from_csv_and_parquet(job, tmp_path):
    rows = [{"click": number % 2, "user": user} for number, user in enumerate(SEVEN)]
    write_csv(tmp_path / "ids.csv", rows)
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "ids.parquet")
    numbers = pa.table({"click": [0, 1, 0, 1, 0], "user": pa.array(LARGE, pa.uint64())})
    pyarrow.parquet.write_table(numbers, tmp_path / "numbers.parquet")
    for name in ("ids.csv", "ids.parquet"):
        store = store_for(job, ONLY_USER | {"data.train": name, "data.valid": "numbers.parquet"})
        codes = all_rows(store).array("ids")[:, 0].tolist()
        assert sorted(codes) == [1, 2, 3, 4, 5, 6, 7]
        assert all_rows(store, "valid").array("ids")[:, 0].tolist() == codes[:5]


def test_an_id_means_the_same_however_it_was_saved():
    assert keys(["5", "-3", ""]) == keys([5, -3, None]) == keys([5.0, -3.0, math.nan]) == keys(["5.0", " -3.00 ", None])
    assert keys([10**15], pa.float64()) == keys(["1000000000000000"])
    assert keys(["Z\u00fcrich"]) == keys(["Zu\u0308rich"])
    assert keys([None, " "]) == [MISSING_KEY] * 2 == [documented_key("")] * 2
    assert keys([True, False]) == keys(["True", "FALSE"])
    assert len(set(keys(["5", "50", "5.", "5.5", "5.50", "05", "v5.0", "v5", ".0", "0", ""]))) == 11


def test_ids_that_a_float_has_already_rounded_are_refused(job, tmp_path):
    pd.DataFrame({"click": [0, 1], "user": [1.0, 2.0**53]}).to_parquet(tmp_path / "floats.parquet")
    with pytest.raises(DataError, match=r"floats\.parquet, row 2, column user: .* too large to be exact"):
        store_for(job, ONLY_USER | {"data.train": "floats.parquet"})


def documented_key(token):
    """The key as docs/formats.md defines it. Saved vocabularies depend on this never changing."""

    def mix(x):
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    raw = unicodedata.normalize("NFD", token).encode()
    key = mix(len(raw))
    for start in range(0, len(raw), 8):
        key = mix(key ^ int.from_bytes(raw[start : start + 8], "little"))
    return key


@given(st.lists(st.text("ab09-_é中", max_size=20), min_size=1), st.integers(0, 3))
def test_keys_follow_the_documented_hash(tokens, offset):
    assert token_keys(pa.array(tokens)[offset:]).tolist() == [documented_key(token) for token in tokens[offset:]]


def test_validation_rows_change_nothing_that_is_fitted(job, tmp_path):
    before = store_for(job)
    odd = {"click": 1, "user": "new", "item": "new", "price": 1e9, "views": 1e9, "tags": "new", "history": "new"}
    write_csv(tmp_path / "valid.csv", [odd] * 50)
    after = store_for(job)
    assert after.folder != before.folder
    assert encoder_files(after) == encoder_files(before)
    assert after.manifest.sets["valid"].unknown.shares == dict.fromkeys(
        ["user", "item", "views", "tags", "history"], 1.0
    )


def test_codes_ignore_file_order_and_block_size_even_with_ties(job, tmp_path):
    rows = [row | {"user": f"tie{number % 150}"} for number, row in enumerate(click_rows(600))]
    write_csv(tmp_path / "valid.csv", rows[:200])
    write_csv(tmp_path / "train.csv", rows)
    write_csv(tmp_path / "part-a.csv", rows[:250:-1])
    write_csv(tmp_path / "part-b.csv", rows[250::-1])
    whole = store_for(job, {"data.min_count": 4})
    with mock.patch("ctrdist.data.reading.lines.BLOCK_BYTES", 512):
        parts = store_for(job, {"data.min_count": 4, "data.train": "part-*.csv"})
    assert whole.schema == parts.schema
    assert whole.schema.tables["user"] == 151
    np.testing.assert_array_equal(all_rows(whole, "valid").array("ids"), all_rows(parts, "valid").array("ids"))


def test_hashing_needs_no_vocabulary(job):
    store = store_for(job, {"data.features": {"user": {"hash_buckets": 5}}})
    assert store.schema.tables == {"user": 5}
    assert all_rows(store).array("ids")[:, 0].tolist() == [documented_key(row["user"]) % 5 for row in click_rows(600)]


def test_the_cache_serves_only_the_same_content_and_settings(job, tmp_path):
    first, path = store_for(job), tmp_path / "train.csv"
    with mock.patch("ctrdist.data.preparation.building._build", side_effect=AssertionError("built again")):
        path.touch()
        assert store_for(job).folder == first.folder
    assert store_for(job, {"data.min_count": 3}).folder != first.folder
    with mock.patch("ctrdist.data.reading.files._REMEMBER_CHECKSUM_BYTES", 0):
        assert store_for(job).folder == first.folder
        status = path.stat()
        path.write_text(path.read_text().replace("u1,", "u2,", 1))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert store_for(job).folder != first.folder
