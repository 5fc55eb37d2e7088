"""Preparation in bounded memory, and after a kill."""

import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import contents, job_for, job_on, store_for

from ctrdist.config import load_config
from ctrdist.data.arrays import Spool, map_arrays, save_arrays
from ctrdist.data.encoding.vocabulary import Vocabulary
from ctrdist.data.preparation import Store, prepare
from ctrdist.data.preparation.counting import KeyCounter
from ctrdist.hashing import mix_each, salt
from ctrdist.progress import Note

CHUNKS = st.lists(st.lists(st.integers(0, 300), max_size=200), max_size=12)


def hashed(numbers):
    return mix_each(np.array(numbers, np.int64), salt("test"))


@given(CHUNKS, st.integers(1, 4), st.none() | st.integers(1, 50), st.sampled_from([8, 100, 10**6]))
def test_vocabulary_equals_a_counter(tmp_path_factory, chunks, min_count, max_size, capacity):
    folder = tmp_path_factory.mktemp("counter")
    counter, counts = KeyCounter(folder / "runs", capacity), Counter()
    for chunk in chunks:
        counter.add(*np.unique(hashed(chunk), return_counts=True))
        counts.update(hashed(chunk).tolist())
    ranked = sorted((key for key in counts if counts[key] >= min_count), key=lambda key: (-counts[key], key))
    expected = {key: code for code, key in enumerate(sorted(ranked[:max_size]), 1)}
    with mock.patch("ctrdist.data.preparation.counting._LEAST_WINDOW", 1):
        vocabulary = Vocabulary(counter.frequent(min_count, max_size, folder / "kept"))
    assert vocabulary.codes(hashed(range(310))).tolist() == [
        expected.get(key, 0) for key in hashed(range(310)).tolist()
    ]


@given(CHUNKS.filter(any), st.sampled_from([8, 10**6]))
def test_quantiles_equal_numpy(tmp_path_factory, chunks, capacity):
    counter, shares = KeyCounter(tmp_path_factory.mktemp("counter") / "runs", capacity), np.arange(1, 9) / 8
    chunks = [(150 - np.array(chunk, float)) / 7 for chunk in chunks]
    for chunk in chunks:
        counter.add_numbers(np.append(chunk, np.nan))
    assert (
        counter.quantiles(shares).tolist()
        == np.quantile(np.concatenate(chunks), shares, method="inverted_cdf").tolist()
    )


def test_a_large_vocabulary_is_spooled_saved_and_mapped(tmp_path):
    keys, spool = np.sort(hashed(range(0, 2_000_000, 2))), Spool(tmp_path / "spool", np.uint64)
    for piece in np.split(keys, [5, 5, 9000, 9001]):
        spool.append(piece)
    save_arrays(tmp_path / "saved", {"keys": spool.array(), "strided": np.eye(3, dtype="f4")[:, 0], "none": keys[:0]})
    saved = map_arrays(tmp_path / "saved")
    assert (saved["strided"].tolist(), saved["none"].tolist()) == ([1, 0, 0], [])
    codes = Vocabulary(saved["keys"]).codes(wanted := hashed(range(2_000_000)))
    assert (keys[codes[::2] - 1] == wanted[::2]).all()
    assert not codes[1::2].any()


def start_preparing(job, folder):
    (folder / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    return psutil.Popen([sys.executable, "-m", "ctrdist", "prepare", folder / "job.yaml"], stdout=subprocess.DEVNULL)


@pytest.mark.skipif(sys.platform != "linux", reason="anonymous memory is told apart on Linux only")
def test_memory_stays_under_the_limit_with_forty_million_distinct_ids(tmp_path):
    serial = np.arange(5_000_000)
    columns = dict.fromkeys("abcdefgh", serial)  # their keys and counts alone take 640 MB
    pyarrow.parquet.write_table(pa.table({"click": serial % 2, **columns}), tmp_path / "ids.parquet")
    job = job_on(tmp_path, "ids.parquet", {name: {} for name in columns}, memory_limit="600MB", split={"user": "a"})
    process, peak = start_preparing(job, tmp_path), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.01)
    assert process.returncode == 0
    assert 50e6 < peak < 600e6
    assert list(store_for(job).schema.tables.values()) == [5_000_001] * 8


@pytest.mark.parametrize("marker", ["train-0-4.json", "part-0-00000.json"])
def test_after_a_kill_finished_work_is_reused_and_the_result_is_the_same(marker, tmp_path):
    job = job_for(tmp_path, 1000)
    header, *rows = (tmp_path / "train.csv").read_text().splitlines(keepends=True)
    (tmp_path / "train.csv").write_text(header + "".join(rows) * 1200)
    process = start_preparing(job, tmp_path)
    while process.poll() is None and not list(tmp_path.glob(f"cache/*.partial/scratch/{marker}")):
        time.sleep(0.001)
    process.kill()
    process.wait()
    (partial,) = tmp_path.glob("cache/*.partial")
    assert not list(tmp_path.glob("cache/*/manifest.json"))
    finished = len(list(partial.glob("scratch/*.json")))
    damaged = partial / "scratch" / "train-0-1-0.safetensors"
    damaged.write_bytes(bytes(damaged.stat().st_size))  # as a power cut can leave it
    events = []
    resumed = prepare(load_config(job).data, events.append)
    notes = [event.text for event in events if isinstance(event, Note)]
    assert f"Reused {finished - 1} pieces that an interrupted preparation had finished." in notes
    fresh = store_for(job, {"data.cache": tmp_path / "fresh"})
    assert Store(resumed.folder).manifest == fresh.manifest
    assert sorted(path.name for path in resumed.folder.iterdir()) == sorted(
        path.name for path in fresh.folder.iterdir()
    )
    assert contents(resumed) == contents(fresh)
