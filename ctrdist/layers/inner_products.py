"""Each pair's <v_i, v_j> on CPU, one batch item at a time, so that its square of products stays in the cache."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctrdist.layers.lanes import LANES, load_first, store_first
from ctrdist.layers.matrices import ADD, SET, copy, kernel, product, transpose, zeros
from ctrdist.layers.operators import like, operator
from ctrdist.layers.threads import in_threads


@kernel
def _forward(part: int, parts: int, x: np.ndarray, out: np.ndarray) -> None:
    batch, fields, dim = x.shape
    vectors, turned, square = zeros(fields, dim)[:, :dim], zeros(dim, fields), zeros(fields, fields)
    for item in range(batch * part // parts, batch * (part + 1) // parts):
        copy(vectors, x[item, ::1])
        transpose(turned, vectors)
        product(square, vectors, turned, SET)
        pair = 0
        for i in range(fields):
            for j in range(i + 1, fields, LANES):
                store_first(out, item, pair, load_first(square, i, j, fields - j), fields - j)
                pair += min(LANES, fields - j)


@kernel
def _backward(part: int, parts: int, x: np.ndarray, d_out: np.ndarray, d_x: np.ndarray) -> None:
    batch, fields, dim = x.shape
    vectors, d_vectors, upper = zeros(fields, dim), zeros(fields, dim), zeros(fields, fields)[:, :fields]
    for item in range(batch * part // parts, batch * (part + 1) // parts):
        copy(vectors, x[item, ::1])
        pair = 0
        for i in range(fields):
            for j in range(i + 1, fields, LANES):
                store_first(upper, i, j, load_first(d_out, item, pair, fields - j), fields - j)
                pair += min(LANES, fields - j)
        product(d_vectors, upper, vectors, SET)
        product(d_vectors, upper.T, vectors, ADD)
        copy(d_x[item, ::1], d_vectors[:, :dim])


def _empty_result(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.new_empty(x.shape[0], x.shape[1] * (x.shape[1] - 1) // 2, dtype=dtype)


@operator("inner_products", _empty_result)
def _products(x: Tensor, dtype: torch.dtype) -> Tensor:
    out = _empty_result(x, dtype)
    in_threads(_forward, x, out, work=x.numel() * x.shape[1])
    return out


@operator("inner_products_backward", lambda x, _: like(x)[0])
def _gradient(x: Tensor, d_out: Tensor) -> Tensor:
    (d_x,) = like(x)
    in_threads(_backward, x, d_out, d_x, work=x.numel() * x.shape[1])
    return d_x


class InnerProducts(torch.autograd.Function):
    """From (batch, fields, dim) to (batch, pairs) of `dtype`."""

    @staticmethod
    def forward(context: Any, x: Tensor, dtype: torch.dtype) -> Tensor:
        context.save_for_backward(x)
        return _products(x, dtype)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _gradient(*context.saved_tensors, gradients[0]), None
