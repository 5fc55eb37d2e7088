"""Each pair's (v_i M_ij) * v_j. There are so many that on CPU a kernel writes them once, with nothing in between.

The kernels hold vectors as `columns` (sets, fields, dim, batch) and products as (sets, pairs, dim, batch).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctrdist.layers.lanes import LANES, load, load_first, store_first
from ctrdist.layers.matrices import ADD, SET, inner, kernel, padded, product
from ctrdist.layers.operators import can_fuse, like, operator, product_type
from ctrdist.layers.pairs import FieldMatrices
from ctrdist.layers.threads import in_threads


@inner
def _pair(i: int, j: int, fields: int) -> int:
    return i * (2 * fields - i - 3) // 2 + j - 1


@inner
def _multiply(out: np.ndarray, left: np.ndarray, right: np.ndarray, add: bool) -> None:
    """out = left * right, or +=, over the columns that they share."""
    width = min(out.shape[1], left.shape[1])
    for k in range(len(out)):
        for b in range(0, width, LANES):
            value = load_first(left, k, b, width - b) * load(right, k, b)
            store_first(out, k, b, value + load_first(out, k, b, width - b) if add else value, width - b)


@kernel
def _forward(part: int, parts: int, columns: np.ndarray, matrices: np.ndarray, out: np.ndarray) -> None:
    sets, fields = columns.shape[:2]
    mapped = np.empty(columns.shape[2:], np.float32)
    for task in range(part, sets * fields, parts):
        s, i = divmod(task, fields)
        for j in range(i + 1, fields):
            pair = _pair(i, j, fields)
            product(mapped[::1], matrices[s, pair, ::1].T, columns[s, i, ::1], SET)
            _multiply(out[s, pair], mapped, columns[s, j], SET)


@kernel
def _backward(
    part: int,
    parts: int,
    columns: np.ndarray,
    matrices: np.ndarray,
    rows: np.ndarray,
    d_out: np.ndarray,
    d_columns: np.ndarray,
    d_transposed: np.ndarray,
) -> None:
    """d_y is the gradient of y. One thread sums all of a field's, so the order is always the same."""
    sets, fields = columns.shape[:2]
    mapped, d_mapped = np.empty(columns.shape[2:], np.float32), np.zeros(columns.shape[2:], np.float32)
    for task in range(part, sets * fields, parts):
        s, field = divmod(task, fields)
        for i in range(field):
            pair = _pair(i, field, fields)
            product(mapped[::1], matrices[s, pair, ::1].T, columns[s, i, ::1], SET)
            _multiply(d_columns[s, field], d_out[s, pair], mapped, ADD)
        for j in range(field + 1, fields):
            pair = _pair(field, j, fields)
            _multiply(d_mapped, d_out[s, pair], columns[s, j], SET)
            product(d_columns[s, field, ::1], matrices[s, pair, ::1], d_mapped[::1], ADD)
            product(d_transposed[s, pair, ::1], d_mapped[:, : rows.shape[2]], rows[s, field, ::1], SET)


def _empty_result(rows: Tensor, matrices: Tensor, dtype: torch.dtype) -> Tensor:
    return rows.new_empty(*matrices.shape[:3], rows.shape[2], dtype=dtype)


@operator("bilinear", _empty_result)
def _bilinear(rows: Tensor, matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """`rows` is (sets, fields, batch, dim)."""
    out = _empty_result(rows, matrices, dtype)
    in_threads(_forward, padded(rows.mT), matrices, out, work=out.numel())
    return out


@operator("bilinear_backward", lambda *given: like(*given[:2]))
def _gradients(rows: Tensor, matrices: Tensor, d_out: Tensor) -> tuple[Tensor, Tensor]:
    (batch, dim), columns, rows = rows.shape[2:], padded(rows.mT), padded(rows)
    d_columns, d_transposed = rows.new_zeros(columns.shape), rows.new_empty(*matrices.shape[:3], rows.shape[3])
    in_threads(_backward, columns, matrices, rows, d_out, d_columns, d_transposed, work=d_out.numel())
    return d_columns[..., :batch].mT.contiguous(), d_transposed[..., :dim].mT.contiguous()


class _Bilinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, matrices: Tensor, dtype: torch.dtype) -> Tensor:
        context.save_for_backward(rows, matrices)
        return _bilinear(rows, matrices, dtype)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *_gradients(*context.saved_tensors, gradients[0]), None


def joined_pairs(layers: Sequence[FieldMatrices], vectors: Sequence[Tensor]) -> Tensor:
    """Each layer's `per_pair` of its own vectors, as (batch, layers * pairs * dim), stored with the batch last."""
    if not all(can_fuse(each) for each in vectors):
        return torch.cat([layer.per_pair(each).flatten(1).T for layer, each in zip(layers, vectors, strict=True)]).T
    rows = torch.stack([each.float().transpose(0, 1) for each in vectors])
    matrices, (_, fields, _, dim) = torch.stack([layer.matrices for layer in layers]), rows.shape
    if matrices.shape != (len(rows), fields * (fields - 1) // 2, dim, dim):  # the kernels check no bounds
        raise ValueError(f"vectors {tuple(vectors[0].shape)} do not fit matrices {tuple(matrices.shape[1:])}")
    return _Bilinear.apply(rows, matrices, product_type(rows)).flatten(0, 2).T
