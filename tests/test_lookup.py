"""From codes to a tower's input: the distinct rows and the gathering, against plain indexing."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ctrdist.embeddings.distinct import distinct_on_device, distinct_on_host
from ctrdist.embeddings.gathering import gather
from ctrdist.embeddings.pooling import pool
from ctrdist.layers import Embedded

SIZES = np.array([1, 7, 300, 2**30])
STARTS = np.cumsum(SIZES) - SIZES
FIELDS = st.lists(st.tuples(st.integers(0, 3), st.lists(st.integers(0, 9) | st.integers(0, 2**30 - 1))), min_size=1)


@given(FIELDS, st.sampled_from([*STARTS, SIZES.sum()]))
def test_distinct_rows_on_the_host_and_on_a_device(fields, dense_rows):
    codes = [np.array(each, np.int32) % np.int32(SIZES[table]) for table, each in fields]
    rows = np.concatenate([each + STARTS[table] for (table, _), each in zip(fields, codes, strict=True)])
    ends = np.cumsum([len(each) for each in codes])
    runs = [(end - len(each), end, STARTS[t], SIZES[t]) for (t, each), end in zip(fields, ends, strict=True)]
    runs.sort(key=lambda run: run[2])
    found, slots, dense = distinct_on_host(np.concatenate(codes), np.array(runs), int(dense_rows))
    assert sorted(found) == sorted(set(rows))
    assert found[slots].tolist() == rows.tolist()
    assert (found < dense_rows).tolist() == [True] * dense + [False] * (len(found) - dense)

    uses = int((rows < dense_rows).sum())
    small, large, slots = distinct_on_device(torch.from_numpy(rows), uses, int(dense_rows), int(SIZES.sum()))
    assert torch.cat([small, large + dense_rows])[slots].tolist() == rows.tolist()
    assert len(slots.unique()) == len(found)
    assert (small < dense_rows).all() and (large >= 0).all() and (large + dense_rows < SIZES.sum()).all()


def gathering_case(batch, fields, cut, rest, scaled):
    torch.manual_seed(0)
    table, slots = (
        torch.randn(23, cut + rest, requires_grad=True),
        torch.randint(20, (batch, fields), dtype=torch.int32),
    )
    return table, slots, cut, torch.randn(batch, fields) if scaled else None


@pytest.mark.parametrize("used", [[0], [1], [2], [0, 1, 2]])
@pytest.mark.parametrize("case", [(40, 3, 4, 1, True), (9, 2, 37, 2, False), (1, 4, 16, 0, True), (5, 3, 0, 1, False)])
def test_gathering_equals_indexing(case, used):
    table, slots, cut, scales = gathering_case(*case)
    rows = table.double()[slots] * (1 if scales is None else scales.unsqueeze(2))
    pairwise = sum(left * right for left, right in combinations(rows[..., :cut].unbind(1), 2))
    found, expected = (
        gather(table, slots, cut, scales),
        [each.float() for each in (*rows.split([cut, case[3]], 2), pairwise)],
    )
    torch.testing.assert_close(list(found), expected)
    mix = [torch.randn_like(expected[n]) for n in used]
    gradients = (torch.autograd.grad([each[n] for n in used], table, mix) for each in (found, expected))
    torch.testing.assert_close(*gradients)


@given(st.lists(st.integers(0, 6), min_size=1), st.sampled_from([1, 11, 16, 37, 30_000]), st.booleans())
def test_pooling_equals_a_loop_over_the_lists(lengths, width, scaled):
    table, slots, _, scales = gathering_case(1, sum(lengths), width, 0, scaled)
    rows = table[slots[0]] * (scales.T if scaled else 1)
    expected = torch.stack([each.sum(0) / (1 if scaled else max(len(each), 1)) for each in rows.split(lengths)])
    found = pool(table, slots[0], torch.tensor([0, *lengths]).cumsum(0).int(), scales[0] if scaled else None)
    torch.testing.assert_close(found, expected)
    mix = torch.randn_like(found)
    torch.testing.assert_close(*(torch.autograd.grad(each, table, mix) for each in (found, expected)))


def test_rounded_vectors_are_torchs_and_the_sums_stay_exact():
    table, slots, cut, _ = gathering_case(60, 3, 20, 1, False)
    table.detach()[0, :6] = torch.tensor([torch.nan, torch.inf, -0.0, 1 + 2**-8, 1 + 3 * 2**-8, 3.4e38])
    rounded, exact = gather(table, slots, cut, rounded=True), gather(table, slots, cut)
    assert (slots == 0).any()
    torch.testing.assert_close(rounded, (exact.vectors.bfloat16(), *exact[1:]), rtol=0, atol=0, equal_nan=True)
    mix = torch.randn_like(rounded.vectors)
    torch.testing.assert_close(*(torch.autograd.grad(each.vectors, table, mix) for each in (rounded, exact)))


def test_changed_vectors_get_their_own_pairwise_sums():
    table, slots, cut, _ = gathering_case(4, 3, 5, 1, False)
    vectors, weights, pairwise = gather(table, slots, cut)
    x = Embedded(vectors.unsqueeze(2), weights).knowing(pairwise)
    torch.testing.assert_close(replace(x, vector_sets=2 * x.vector_sets).pairwise, 4 * x.pairwise)
