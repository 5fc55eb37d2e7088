"""The store, the shuffle and the lookup."""

import tracemalloc
from types import SimpleNamespace
from unittest import mock

import lmdb
import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st

from ctrdist.config import TablesConfig
from ctrdist.data.batches import Shuffler, in_order
from ctrdist.data.rows import Ragged, Rows
from ctrdist.data.store import PartWriter, RowSet
from ctrdist.data.threads import in_parallel, prefetch
from ctrdist.embeddings.embedder import Embedder
from ctrdist.embeddings.layout import RowLayout
from ctrdist.embeddings.tables import Tables
from ctrdist.errors import DataError
from ctrdist.schema import Field, Fields, RowShape, Schema
from ctrdist.workers import Workers


def numbered(start, stop):
    """Row n holds n, and a list of n % 3 copies of n."""
    serial = np.arange(start, stop)
    return Rows({"serial": serial, "list": Ragged(np.repeat(serial, serial % 3), serial % 3)})


def write_set(folder, sizes, piece=700):
    parts, start = [], 0
    for number, size in enumerate(sizes):
        writer = PartWriter(folder / f"{number}.lmdb")
        for first in range(start, start + size, piece):
            writer.append(numbered(first, min(first + piece, start + size)))
        parts.append(writer.finish())
        start += size
    return RowSet(folder, parts)


def serials(batch):
    serial = batch.rows.array("serial")
    assert batch.rows.ragged("list").values.tolist() == np.repeat(serial, serial % 3).tolist()
    return serial[: len(batch.span)].tolist()


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("set"), [0, 1, 3000, 1024, 100])


def test_a_part_is_plain_lmdb_and_safetensors(tmp_path):
    write_set(tmp_path, [2500])
    with lmdb.open(str(tmp_path / "0.lmdb"), subdir=False, readonly=True, lock=False) as store, store.begin() as reader:
        blocks = [safetensors.numpy.load(value)["array/serial"].tolist() for _, value in reader.cursor()]
    assert blocks == [list(range(1024)), list(range(1024, 2048)), list(range(2048, 2500))]


def test_a_side_table_of_ragged_rows_outgrows_the_first_map_and_is_read_by_row(tmp_path):
    side = write_set(tmp_path, [900_000], piece=100_000)
    assert (tmp_path / "0.lmdb").stat().st_size > 10 * 2**20
    picked = side.read(np.arange(len(side.block_sizes))).take(np.array([899_999, 3, 4, 899_999]))
    assert picked.ragged("list").values.tolist() == [899_999, 899_999, 4, 899_999, 899_999]


@given(batch_size=st.integers(50, 5000), workers=st.integers(2, 5), window=st.integers(1, 7), epoch=st.integers(0, 3))
def test_workers_slice_the_same_global_batches(uneven, batch_size, workers, window, epoch):
    shuffler = Shuffler(uneven, batch_size, 0, window)
    whole = [serials(batch) for batch in shuffler.epoch(epoch)]
    assert sorted(serial for batch in whole for serial in batch) == list(range(4125))
    assert [len(batch) for batch in whole[:-1]] == [batch_size] * (shuffler.steps_per_epoch - 1)
    steps = zip(
        *(Shuffler(uneven, batch_size, 0, window).epoch(epoch, r, workers) for r in range(workers)), strict=True
    )
    assert [[serial for batch in step for serial in serials(batch)] for step in steps] == whole


@given(batch_size=st.integers(50, 5000), rank=st.integers(0, 2), window=st.integers(1, 7), first=st.integers(0, 4))
def test_threads_and_a_late_start_change_no_batch(uneven, batch_size, rank, window, first):
    whole = [serials(batch) for batch in Shuffler(uneven, batch_size, 0, window).epoch(1, rank, 3)]
    ahead = Shuffler(uneven, batch_size, 0, window, threads=2).epoch(1, rank, 3, first)
    assert [serials(batch) for batch in ahead] == whole[first:]


@given(blocks=st.integers(1, 4), workers=st.integers(1, 8))
def test_evaluation_batches_cover_each_row_once(uneven, blocks, workers):
    steps = zip(*(in_order(uneven, blocks, rank, workers) for rank in range(workers)), strict=True)
    assert [serial for step in steps for batch in step for serial in serials(batch)] == list(range(4125))


def test_sorted_rows_are_really_shuffled_across_windows(tmp_path):
    rows = write_set(tmp_path, [256 * 1024], piece=50_000)

    def order(seed, epoch):
        return np.array([batch.rows.array("serial") for batch in Shuffler(rows, 512, seed, 64).epoch(epoch)])

    first = order(0, 0)
    late_share = (first >= 128 * 1024).mean(1)
    assert late_share.min() > 0.4  # as good as a perfect shuffle, whose spread is 0.022
    assert late_share.max() < 0.6
    assert min(len(set(batch // 4096)) for batch in first) >= 60  # of 64 users, or days
    assert (first == order(0, 0)).all()
    assert (first == order(0, 1)).mean() < 0.01
    assert (first == order(1, 0)).mean() < 0.01


def test_wide_rows_get_a_window_of_bounded_memory(tmp_path):
    writer = PartWriter(tmp_path / "wide.lmdb")
    for start in range(0, 64 * 1024, 1024):
        writer.append(Rows({"serial": np.arange(start, start + 1024), "wide": np.zeros((1024, 1000), np.uint8)}))
    rows = RowSet(tmp_path, [writer.finish()])
    with mock.patch("ctrdist.data.batches._WINDOW_BYTES", 16 * 2**20):
        shuffler = Shuffler(rows, 512, 0)
    next(shuffler.epoch(0))  # loads Numba, which must not count
    tracemalloc.start()
    means = [batch.rows.array("serial").mean() / len(rows) for batch in shuffler.epoch(0)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * 2**20
    assert means == pytest.approx([0.5] * 128, abs=0.06)


@pytest.mark.parametrize("threads", [0, 3])
def test_parallel_work_keeps_order_and_raises_the_earliest_error(threads):
    def numbers():
        yield from (3, 2, 1, 0)
        raise KeyError

    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(in_parallel(lambda number: 6 // number, numbers(), threads))
    assert seen == [2, 3, 6]


def test_prefetch_keeps_order_and_passes_errors_on():
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(prefetch(6 // number for number in (3, 2, 1, 0)))
    assert seen == [2, 3, 6]


def small_tables(sizes, seed=0, **settings):
    schema = Schema(fields=[Field(name=name, kind="id", table=name) for name in sizes], tables=sizes)
    return schema, Tables(RowLayout(schema, RowShape(1, 4, 1)), TablesConfig(**settings), seed, Workers())


@pytest.mark.parametrize("dense_below", [0, 10**6])
@pytest.mark.parametrize("code", [3, -1])
def test_a_code_outside_its_table_is_an_error(code, dense_below):
    schema, tables = small_tables({"a": 3, "b": 9}, dense_below=dense_below)
    with pytest.raises(DataError, match=f"field a: code {code} is outside its table of 3 rows"):
        Embedder(SimpleNamespace(fields=Fields(schema.fields)), tables).plan(
            Rows({"ids": np.array([[2, 8], [code, 0]], np.int32)})
        )


def test_a_rows_start_depends_on_seed_table_and_row_alone():
    def start(sizes, seed=0):
        tables = small_tables(sizes, seed, init_std=0.1, dense_below=10**6)[1]
        return tables.dense.detach()[tables.layout.tables["a"].start :][:2000]

    alone = start({"a": 2000})
    assert torch.equal(alone, start({"b": 7, "a": 3000}))
    assert not torch.equal(alone, start({"a": 2000}, seed=1))
    assert (alone.mean(), alone.std()) == pytest.approx((0, 0.1), abs=0.003)
