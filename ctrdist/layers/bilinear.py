"""Each pair's (v_i M_ij) * v_j. There are so many that on CPU a kernel writes them once, with nothing in between.

The kernels hold vectors as `columns` (sets, fields, dim, batch) and products as (sets, pairs, dim, batch).
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ctrdist.layers.matrices import ADD, SET, can_fuse, inner, kernel, padded, product
from ctrdist.layers.pairs import FieldMatrices
from ctrdist.layers.threads import in_threads


@inner
def _pair(i: int, j: int, fields: int) -> int:
    return i * (2 * fields - i - 3) // 2 + j - 1


@inner
def _multiply(out: np.ndarray, left: np.ndarray, right: np.ndarray, add: bool) -> None:
    """out = left * right, or +=, over the columns that they share."""
    for k in range(len(out)):
        for b in range(min(out.shape[1], left.shape[1])):
            out[k, b] = left[k, b] * right[k, b] + (out[k, b] if add else np.float32(0))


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


# Custom operators, so that compiled models use the kernels too.
@torch.library.custom_op("ctrdist::bilinear", mutates_args=())
def _bilinear(rows: Tensor, matrices: Tensor) -> Tensor:
    """`rows` is (sets, fields, batch, dim)."""
    out = _empty_result(rows, matrices)
    in_threads(_forward, padded(rows.mT), matrices, out)
    return out


@torch.library.custom_op("ctrdist::bilinear_backward", mutates_args=())
def _gradients(rows: Tensor, matrices: Tensor, d_out: Tensor) -> tuple[Tensor, Tensor]:
    (batch, dim), columns, rows = rows.shape[2:], padded(rows.mT), padded(rows)
    d_columns, d_transposed = rows.new_zeros(columns.shape), rows.new_empty(*matrices.shape[:3], rows.shape[3])
    in_threads(_backward, columns, matrices, rows, d_out, d_columns, d_transposed)
    return d_columns[..., :batch].mT.contiguous(), d_transposed[..., :dim].mT.contiguous()


def _empty_result(rows: Tensor, matrices: Tensor) -> Tensor:
    return rows.new_empty(*matrices.shape[:3], rows.shape[2])


_bilinear.register_fake(_empty_result)
_gradients.register_fake(lambda *given: tuple(each.new_empty(each.shape) for each in given[:2]))
_bilinear.register_autograd(
    lambda ctx, d_out: _gradients(*ctx.saved_tensors, d_out),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def joined_pairs(layers: Sequence[FieldMatrices], vectors: Sequence[Tensor]) -> Tensor:
    """Each layer's `per_pair` of its own vectors, as (batch, layers * pairs * dim), stored with the batch last."""
    if not all(can_fuse(each) for each in vectors) or torch.is_autocast_enabled("cpu"):
        return torch.cat([layer.per_pair(each).flatten(1).T for layer, each in zip(layers, vectors, strict=True)]).T
    rows = torch.stack([each.transpose(0, 1) for each in vectors])
    matrices, (_, fields, _, dim) = torch.stack([layer.matrices for layer in layers]), rows.shape
    if matrices.shape != (len(rows), fields * (fields - 1) // 2, dim, dim):  # the kernels check no bounds
        raise ValueError(f"vectors {tuple(vectors[0].shape)} do not fit matrices {tuple(matrices.shape[1:])}")
    return _bilinear(rows, matrices).flatten(0, 2).T
