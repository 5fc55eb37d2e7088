"""Linear layers. On a CPU, large ones pass over their activations fewer times than torch's do."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ctrdist.layers.lanes import (
    FEATURES,
    LANES,
    in_whole_lanes,
    load,
    load_first,
    repeated,
    store,
    store_first,
    summed,
    unless_zero,
)
from ctrdist.layers.matrices import kernel, padded
from ctrdist.layers.operators import can_fuse, like, operator, product_type
from ctrdist.layers.threads import in_threads, pieces_of

_FEWEST_NUMBERS = 2**17  # below this, the calls from Python cost more than is saved
_MOST_THIN_OUTPUTS = 6
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and "avx512bw" in FEATURES
# Torch's float32 products are MKL's, which uses AVX-512 only on Intel's processors. oneDNN uses it on AMD's too.
_MKL_IS_SLOW = _HAS_ONEDNN and "sse4a" in FEATURES  # which only AMD's have


@kernel
def _rectify_backward(
    part: int, parts: int, gradient: np.ndarray, output: np.ndarray, gated: np.ndarray, sums: np.ndarray
) -> None:
    (batch, units), pieces = output.shape, len(sums)
    for piece in range(pieces * part // parts, pieces * (part + 1) // parts):
        for row in range(batch * piece // pieces, batch * (piece + 1) // pieces):
            for j in range(0, units, LANES):
                value = unless_zero(load_first(gradient, row, j, units - j), load_first(output, row, j, units - j))
                store_first(gated, row, j, value, units - j)
                store(sums, piece, j, load(sums, piece, j) + value)


@operator("rectify_backward", lambda gradient, _: (*like(gradient), gradient.new_empty(gradient.shape[1]).float()))
def _through_relu(gradient: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient before the ReLU, and its sum over the batch."""
    (gated,), units = like(gradient), output.shape[1]
    sums = torch.zeros(pieces_of(len(output)), in_whole_lanes(units), dtype=torch.float32)
    in_threads(_rectify_backward, gradient, output, gated, sums, work=output.numel())
    return gated, sums[:, :units].sum(0)


@operator("linear", lambda x, weight, *_: x.new_empty(x.shape[0], weight.shape[0]))
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, rectifies: bool) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "relu" if rectifies else "none", [], "")


def product(left: Tensor, right: Tensor) -> Tensor:
    """By the faster library, outside autograd."""
    return _linear(left, right.T, None, False) if _MKL_IS_SLOW and left.dtype == torch.float32 else left @ right


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, rectifies: bool) -> Tensor:
        weight = weight.to(x.dtype)
        output = _linear(x, weight, None if bias is None else bias.to(x.dtype), rectifies)
        context.save_for_backward(x, weight, output if rectifies else None)
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (x, weight, output), needed = gradients, context.saved_tensors, context.needs_input_grad
        if output is None:
            d_bias = gradient.sum(0) if needed[2] else None
        else:
            gradient, d_bias = _through_relu(gradient, output)
        d_x = product(gradient, weight) if needed[0] else None
        return d_x, product(gradient.T, x), d_bias if needed[2] else None, None


class Linear(nn.Linear):
    """torch's layer, with a ReLU after it if it `rectifies`."""

    def __init__(self, inputs: int, units: int, bias: bool = True, *, rectifies: bool = False) -> None:
        super().__init__(inputs, units, bias)
        self.rectifies = rectifies

    def forward(self, x: Tensor) -> Tensor:
        dtype = product_type(x)
        gains = _HAS_ONEDNN and (self.rectifies or (_MKL_IS_SLOW and dtype == torch.float32))
        large = gains and can_fuse(x) and x.ndim == 2 and x.shape[0] * self.out_features >= _FEWEST_NUMBERS
        if large and x.is_contiguous() and dtype != torch.float16:
            return _Dense.apply(x.to(dtype), self.weight, self.bias, self.rectifies)
        output = functional.linear(x, self.weight, self.bias)
        return output.relu_() if self.rectifies else output


@kernel
def _thin_forward(part: int, parts: int, x: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    batch, inputs = x.shape
    for row in range(batch * part // parts, batch * (part + 1) // parts):
        for unit in range(len(weight)):
            total = repeated(0)
            for j in range(0, inputs, LANES):
                total = total + load_first(x, row, j, inputs - j) * load(weight, unit, j)
            out[row, unit] = summed(total)


@kernel
def _thin_backward(
    part: int, parts: int, x: np.ndarray, weight: np.ndarray, d_out: np.ndarray, d_x: np.ndarray, sums: np.ndarray
) -> None:
    (batch, inputs), units, pieces = x.shape, len(weight), len(sums) // len(weight)
    for piece in range(pieces * part // parts, pieces * (part + 1) // parts):
        for row in range(batch * piece // pieces, batch * (piece + 1) // pieces):
            for j in range(0, inputs, LANES):
                value, total = load_first(x, row, j, inputs - j), repeated(0)
                for unit in range(units):
                    factor, mine = repeated(d_out[row, unit]), piece * units + unit
                    total = total + factor * load(weight, unit, j)
                    store(sums, mine, j, load(sums, mine, j) + factor * value)
                store_first(d_x, row, j, total, inputs - j)


@operator("thin", lambda x, weight: weight.new_empty(x.shape[0], weight.shape[0]))
def _thin(x: Tensor, weight: Tensor) -> Tensor:
    out = weight.new_empty(len(x), len(weight))
    in_threads(_thin_forward, x, padded(weight), out, work=x.numel())
    return out


@operator("thin_backward", lambda x, weight, _: like(x, weight))
def _thin_gradients(x: Tensor, weight: Tensor, d_out: Tensor) -> tuple[Tensor, Tensor]:
    (d_x,), weight = like(x), padded(weight)
    sums = weight.new_zeros(pieces_of(len(x)), *weight.shape)
    in_threads(_thin_backward, x, weight, d_out, d_x, sums.flatten(0, 1), work=x.numel())
    return d_x, sums[..., : x.shape[1]].sum(0)


class _Thin(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return _thin(x, weight)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        return _thin_gradients(*context.saved_tensors, gradients[0])


def unrounded_linear(x: Tensor, weight: Tensor) -> Tensor:
    """x @ weight' in the weight's precision, whatever other products are done in."""
    fits = x.ndim == 2 and x.shape[1] == weight.shape[1] and len(weight) <= _MOST_THIN_OUTPUTS
    if can_fuse(x) and fits and x.numel() >= _FEWEST_NUMBERS and x.is_contiguous() and weight.dtype == torch.float32:
        return _Thin.apply(x, weight)
    with torch.autocast(x.device.type, enabled=False):
        return functional.linear(x.to(weight.dtype), weight)


class Logits(nn.Linear):
    """A tower's last layer, in float32 whatever precision the others use. `Network` adds the bias."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, *parts: Tensor) -> Tensor:
        """Several parts count as joined end to end."""
        weights = self.weight.split([part.shape[-1] for part in parts], 1) if len(parts) > 1 else (self.weight,)
        first, *others = (unrounded_linear(part, weight) for part, weight in zip(parts, weights, strict=True))
        return sum(others, first)
