"""The CPU kernels, against plain torch."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch import nn

from ctrdist.embeddings.gathering import gather
from ctrdist.layers import Document, FieldAwarePairs, FieldMatrices, Linear, Logits, Pairs, SelfAttention
from ctrdist.layers.bilinear import joined_pairs
from ctrdist.layers.compression import CompressedInteractions
from ctrdist.layers.cross_attention import attended as cross_attended
from ctrdist.layers.generation import FeatureGeneration
from ctrdist.layers.operators import can_fuse
from ctrdist.layers.pair_attention import attend_to_pairs
from ctrdist.layers.text import Abstraction
from ctrdist.layers.threads import in_threads


@pytest.fixture(autouse=True)
def _seed_and_restore_threads(monkeypatch):
    monkeypatch.setattr("ctrdist.layers.dense._FEWEST_NUMBERS", 1)
    monkeypatch.setattr("ctrdist.layers.threads._WORK_FOR_A_THREAD", 1)
    torch.manual_seed(0)
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def attended(layer, x, residual, mix):
    """The value, and every gradient."""
    out = layer(x, residual)
    inputs = [x, *layer.parameters()] + ([] if residual is None else [residual.weight])
    return [out, *torch.autograd.grad(out, inputs, mix)]


@pytest.mark.parametrize("disentangled", [False, True])
@pytest.mark.parametrize(
    ("batch", "fields", "inputs", "width", "heads", "spread", "adds"),
    [
        (131, 39, 10, 10, 1, 1, False),
        (7, 39, 32, 32, 2, 1, True),
        (3, 1, 4, 6, 3, 1, True),
        (1, 16, 1, 1, 1, 1, False),
        (2, 15, 70, 3, 1, 1, True),
        (5, 2, 17, 38, 2, 1, True),
        (0, 3, 4, 4, 2, 1, True),
        (9, 20, 8, 8, 2, 12, True),  # scores in the hundreds, whose exponentials overflow
    ],
)
def test_fused_attention_matches_plain_torch(batch, fields, inputs, width, heads, spread, adds, disentangled):
    layer = SelfAttention(inputs, width, heads, scaled=adds, disentangled=disentangled)
    x = (spread * torch.randn(fields, batch, inputs)).transpose(0, 1).requires_grad_()
    residual = nn.Linear(inputs, width, bias=False) if adds else None
    mix = torch.randn(batch, width, fields).mT
    case = layer, x, residual, mix
    assert can_fuse(x) == (batch > 0) and not can_fuse(x.double())
    exact = attended(*(each if each is None else copy.deepcopy(each).double() for each in case))
    for found, expected in zip(attended(*case), exact, strict=True):
        size = max(expected.abs().max().item(), 1) if batch else 1
        torch.testing.assert_close(found, expected.float(), rtol=0, atol=3e-6 * spread * size)


def test_a_nan_spoils_its_own_item_only():
    x = torch.randn(6, 5, 4)
    x[1, 2, 3] = torch.nan
    out = SelfAttention(4, 4, disentangled=True)(x.requires_grad_())
    for each in (out, *torch.autograd.grad(out.sum(), x)):
        assert each[1].isnan().all() and each[[0, 2, 3, 4, 5]].isfinite().all()


def test_attention_stays_in_float32_under_autocast():
    layer, x = SelfAttention(4, 4, disentangled=True), torch.randn(3, 5, 4)
    with torch.autocast("cpu", torch.bfloat16):
        found = layer(x, nn.Identity())
    torch.testing.assert_close(found, layer(x) + x)


def test_attention_runs_on_the_meta_device():
    with torch.device("meta"):
        assert SelfAttention(4, 6, 2)(torch.empty(3, 5, 4)).shape == (3, 5, 6)


def multiplied(table, slots, mix):
    parts = FieldAwarePairs(slots.shape[1]).from_rows(table, slots, 4)
    return [*parts, *torch.autograd.grad(parts, table, mix)]


def field_aware_case(batch, fields):
    mix = torch.randn(batch, fields, 5), torch.randn(batch, fields * (fields - 1) // 2)
    return torch.randn(11, fields * 4 + 1, requires_grad=True), torch.randint(11, (batch, fields)), mix


@pytest.mark.parametrize(("batch", "fields"), [(1, 2), (3, 1), (37, 7)])
def test_field_aware_products_match_plain_torch(batch, fields):
    case = field_aware_case(batch, fields)
    with mock.patch("ctrdist.layers.field_aware._WIDEST_FOR_KERNEL", 0):
        expected = multiplied(*case)
    torch.testing.assert_close(multiplied(*case), expected)


def bilinear_case(batch, fields, dim):
    layers = [FieldMatrices(fields, dim) for _ in range(2)]
    for layer in layers:
        nn.init.normal_(layer.matrices)
    vectors = [torch.randn(batch, fields, dim, requires_grad=True) for _ in layers]
    return layers, vectors, torch.randn(batch, fields * (fields - 1) * dim)


def joined(layers, vectors, mix):
    out = joined_pairs(layers, vectors)
    return [out, *torch.autograd.grad(out, [*vectors, *(layer.matrices for layer in layers)], mix)]


@pytest.mark.parametrize("shape", [(1, 2, 1), (37, 7, 10), (16, 3, 19), (3, 1, 4)])
def test_bilinear_pairs_match_plain_torch(shape):
    case = bilinear_case(*shape)
    with mock.patch("ctrdist.layers.bilinear.can_fuse", return_value=False):
        expected = joined(*case)
    torch.testing.assert_close(joined(*case), expected, rtol=1e-5, atol=1e-4)


def value_and_gradients(layer, x, rounded=False):
    with torch.autocast("cpu", torch.bfloat16, enabled=rounded):
        out = layer(x := x.detach().requires_grad_())
    mix = torch.linspace(-1, 1, out.numel()).bfloat16().view_as(out)
    return [out, *torch.autograd.grad(out, [x, *layer.parameters()], mix.to(out.dtype))]


def assert_matches(layer, plain, x, rounded):
    for found, expected in zip(*(value_and_gradients(each, x, rounded) for each in (layer, plain)), strict=True):
        size = expected.abs().max().item() if expected.numel() else 1
        torch.testing.assert_close(found, expected, rtol=0, atol=size * (0.02 if rounded else 1e-5))


class Calling(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("mkl_is_slow", [False, True])
@pytest.mark.parametrize(("batch", "inputs", "units", "bias"), [(131, 19, 37, True), (1, 1, 16, False)])
def test_linear_layers_match_torchs(batch, inputs, units, bias, mkl_is_slow, rounded, monkeypatch):
    monkeypatch.setattr("ctrdist.layers.dense._MKL_IS_SLOW", mkl_is_slow)
    for rectifies in (False, True):
        layer, plain = Linear(inputs, units, bias, rectifies=rectifies), nn.Linear(inputs, units, bias)
        plain.load_state_dict(layer.state_dict())
        assert_matches(layer, nn.Sequential(plain, *[nn.ReLU()] * rectifies), torch.randn(batch, inputs), rounded)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("batch", "inputs", "outputs"), [(131, 37, 1), (2, 16, 3)])
def test_logits_are_float32_products_of_their_parts(batch, inputs, outputs, dtype):
    layer, x = Logits(inputs, outputs), torch.randn(batch, inputs).to(dtype)
    expected = value_and_gradients(Calling(lambda x: x.float() @ layer.weight.T, layer), x)
    for each in (layer, Calling(lambda x: layer(x[:, :5], x[:, 5:].contiguous()), layer)):
        torch.testing.assert_close(value_and_gradients(each, x, rounded=True), expected)


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("shape", [(5, 39, 10), (3, 2, 37), (2, 1, 4), (1, 17, 16)])
def test_inner_products_match_plain_torch(shape, rounded):
    pairs, x = Pairs(shape[1]), torch.randn(shape).to(torch.bfloat16 if rounded else torch.float32)
    plain = Calling(lambda x: (x.double()[:, pairs.first] * x.double()[:, pairs.second]).sum(2).to(x.dtype))
    assert_matches(Calling(pairs.inner), plain, x, rounded)


def test_inputs_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match=r"needs \(batch, n, 4\)"):
        SelfAttention(4, 4)(torch.ones(2, 3, 5))
    with pytest.raises(ValueError, match="do not fit"):
        joined_pairs([FieldMatrices(3, 4)], [torch.ones(2, 4, 4)])


def test_compiled_models_use_the_kernels():
    (layers, vectors, mix), attention = bilinear_case(5, 3, 4), SelfAttention(4, 4, 2, disentangled=True)
    pairs, linear, logits = Pairs(3), Linear(3, 9, rectifies=True), Logits(9, 1)

    def model(*given):
        mixed = logits(linear(pairs.inner(given[0])))
        return joined_pairs(layers, [attention(each) for each in given]) * mixed

    expected = model(*vectors)
    with torch.profiler.profile() as profile:
        found = torch.compile(model, backend="aot_eager", fullgraph=True)(*vectors)
    assert {"ctrdist::attention", "ctrdist::bilinear", "ctrdist::inner_products", "ctrdist::thin"} <= {
        event.name for event in profile.events()
    }
    inputs = [*vectors, *attention.parameters(), *linear.parameters(), logits.weight]
    torch.testing.assert_close(*([out, *torch.autograd.grad(out, inputs, mix)] for out in (found, expected)))


def plain_and_fused(layer, x):
    with mock.patch("torch.compiler.is_exporting", return_value=True):
        expected = value_and_gradients(layer, x)
    for found, wanted in zip(value_and_gradients(layer, x), expected, strict=True):
        size = max(wanted.abs().max().item(), 1e-2)
        torch.testing.assert_close(found, wanted, rtol=0, atol=size * 1e-4)


def pair_attention_case(batch, fields, dim, units):
    pairs, layers = Pairs(fields), nn.ModuleList([nn.Linear(dim, units), nn.Linear(units, 1, bias=False)])
    return Calling(lambda x: attend_to_pairs(x, pairs, *layers), layers), torch.randn(batch, fields, dim)


def cross_attention_case(batch, queries, keys, dim, run=1):
    scales = torch.randn(batch)
    layer = Calling(lambda x: cross_attended(x[:, :queries], x[::run, queries:], x[::run, -keys:, ::2], scales))
    return layer, torch.randn(batch, queries + keys, dim)


def convolution_case(batch, fields, dim, maps, height, pool):
    return FeatureGeneration(fields, dim, maps, height, pool, 1), torch.randn(batch, fields, dim)


def compression_case(batch, fields, dim, maps):
    return CompressedInteractions(fields, maps), torch.randn(batch, fields, dim) / fields**0.5


def reading_case(documents, longest, filters, window):
    reader, vectors = Abstraction(5, filters, window, 7), torch.randn(9, 5) * (torch.arange(9) > 0).unsqueeze(1)
    mask = torch.arange(longest) < (torch.arange(documents) % (longest + 1)).flip(0).unsqueeze(1)
    document = Document(vectors, mask, slots=torch.randint(1, 9, mask.shape) * mask)
    reader.dense = nn.Identity()  # torch's own product rounds differently with the number of threads
    return Calling(lambda x: x * reader.read(document), reader), torch.randn(documents, filters)


@pytest.mark.parametrize(
    ("make", "sizes"),
    [
        *((pair_attention_case, sizes) for sizes in [(37, 7, 10, 16), (1, 2, 1, 1), (16, 4, 33, 3), (3, 5, 16, 21)]),
        *((cross_attention_case, sizes) for sizes in [(37, 2, 6, 32), (1, 1, 1, 1), (17, 19, 3, 5), (5, 3, 20, 21)]),
        *((cross_attention_case, sizes) for sizes in [(55, 2, 6, 32, 11), (40, 3, 2, 7, 40), (6, 1, 3, 20, 2)]),
        *((convolution_case, sizes) for sizes in [(37, 39, 10, (4, 4), 3, 2), (1, 1, 1, (1,), 1, 1)]),
        *((convolution_case, sizes) for sizes in [(9, 7, 21, (6, 19, 2), 4, 3), (3, 2, 5, (3, 11), 7, 5)]),
        *((compression_case, sizes) for sizes in [(150, 39, 10, (5, 4, 3)), (1, 1, 1, (1, 1))]),
        *((reading_case, sizes) for sizes in [(13, 11, 50, 3), (2, 1, 1, 5), (7, 6, 16, 4), (4, 3, 17, 1)]),
    ],
)
def test_the_kernels_of_single_models_match_plain_torch(make, sizes):
    plain_and_fused(*make(*sizes))


@pytest.mark.parametrize(
    ("make", "sizes"),
    [
        (cross_attention_case, (55, 2, 6, 21, 11)),
        (convolution_case, (37, 9, 10, (4, 3), 3, 1)),  # rounding would change which value a pool takes
        (compression_case, (150, 39, 10, (5, 4))),
    ],
)
def test_those_kernels_take_bfloat16(make, sizes):
    layer, x = make(*sizes)
    rounded = Calling(torch.autocast("cpu", torch.bfloat16)(lambda x: layer(x.bfloat16()).float()), layer)
    for found, wanted in zip(value_and_gradients(rounded, x), value_and_gradients(layer, x), strict=True):
        assert 0 < (found - wanted).norm() < 0.03 * wanted.norm()


def test_attention_over_pairs_survives_scores_whose_exponentials_overflow():
    layer, x = pair_attention_case(20, 6, 4, 8)
    with mock.patch("torch.compiler.is_exporting", return_value=True):
        expected = layer(30 * x)
    torch.testing.assert_close(layer(30 * x), expected, rtol=1e-2, atol=1e-2)


def test_results_are_the_same_with_any_threads_and_off_the_main_one():
    attention = SelfAttention(6, 8, 2), torch.randn(150, 7, 6, requires_grad=True), None, torch.randn(150, 7, 8)
    products, bilinear = field_aware_case(37, 7), bilinear_case(37, 7, 3)
    table, slots = torch.randn(30, 8, requires_grad=True), torch.randint(30, (150, 7), dtype=torch.int32)
    logits, pairs = Logits(21, 2), Pairs(7)
    chain = Calling(lambda rows: logits(pairs.inner(gather(rows, slots, 8).vectors)), logits)
    others = (
        (chain, table),
        pair_attention_case(50, 4, 3, 5),
        cross_attention_case(50, 2, 3, 4),
        cross_attention_case(50, 2, 3, 4, 10),
        reading_case(9, 6, 40, 3),
        (FeatureGeneration(5, 1, [3], 3, 2, 1).convolutions[0], torch.randn(5, 500)),
    )

    def results(threads):
        torch.set_num_threads(threads)
        found = attended(*attention) + multiplied(*products) + joined(*bilinear)
        return found + [each for case in others for each in value_and_gradients(*case)]

    with ThreadPoolExecutor(1) as pool:
        for found in (results(2), results(5), pool.submit(results, 3).result()):
            torch.testing.assert_close(found, results(1), rtol=0, atol=0)


def test_one_thread_means_the_calling_one():
    torch.set_num_threads(1)
    calls = []
    in_threads(lambda *call: calls.append((*call, threading.get_ident())))
    assert calls == [(0, 1, threading.get_ident())]


def test_an_error_in_a_thread_is_raised():
    torch.set_num_threads(2)
    with pytest.raises(ZeroDivisionError):
        in_threads(lambda part, parts: 1 / (parts - 1 - part))
