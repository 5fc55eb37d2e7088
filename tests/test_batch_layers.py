"""The layers whose result depends on the batch."""

from itertools import product
from unittest import mock

import numpy as np
import pytest
import torch

from ctrdist.layers import BatchNorm, BatchState, Dropout


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_keeps_the_mean_and_draws_independent_masks(rate):
    torch.manual_seed(0)
    layer, ones = Dropout(rate, 200), torch.ones(2000, 10, 20)
    BatchState(row_keys=torch.randint(2**32, (2000,))).attach(layer)
    first, second = layer(ones).flatten(1), layer(ones).flatten(1)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == 0).float().mean(0).numpy() == pytest.approx(rate, abs=0.05)
    for a, b in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert abs(np.corrcoef(a.flatten(), b.flatten())[0, 1]) < 0.02
    assert torch.equal(layer.eval()(ones), ones)


@pytest.mark.parametrize(("shape", "offset"), list(product([(30, 4), (30, 4, 5)], [0, 100])))
def test_shared_batch_norm_equals_torchs_when_one_worker_holds_all_rows(shape, offset):
    torch.manual_seed(0)
    ours, theirs = BatchNorm(4), torch.nn.BatchNorm1d(4).double()
    BatchState(shared=True).attach(ours)
    x, mix = (torch.randn(shape) + offset).requires_grad_(), torch.randn(shape)
    with mock.patch("ctrdist.layers.batch.sum_over_workers", lambda moments: moments):
        outputs = ours(x), theirs(x.double()).float()
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad((y * mix).sum(), x) for y in outputs), atol=1e-4, rtol=0)
    torch.testing.assert_close(ours.running_var, theirs.running_var.float())
