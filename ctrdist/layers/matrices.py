"""Small float32 matrices for Numba kernels to build on. Nothing checks bounds, so rows must be padded to whole lanes.

Pass each matrix as a strided slice, such as `matrix[::1]`. They then have one type, and each function compiles once.
"""

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ctrdist.layers.lanes import LANES, load, repeated, store

kernel = numba.njit(nogil=True, cache=True, error_model="numpy")
inner = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
SET, ADD = np.False_, np.True_  # Python's own would each compile a version
_at = np.uint64  # an unsigned index needs no check for counting from the end


@inner
def product(out: np.ndarray, left: np.ndarray, right: np.ndarray, add: bool) -> None:
    """out = left @ right, or +=. Only `left` may be transposed. The others are read and written in whole lanes."""
    last = len(left) - 1
    for i0 in range(0, last + 1, 5):
        # Five rows of sums fill AVX2's registers. Past the end, the last row is repeated.
        i1, i2, i3, i4 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last), min(i0 + 4, last)
        for j in range(0, right.shape[1], LANES):
            s0 = s1 = s2 = s3 = s4 = repeated(0)
            if add:
                s0, s1, s2 = load(out, i0, j), load(out, i1, j), load(out, i2, j)
                s3, s4 = load(out, i3, j), load(out, i4, j)
            for k in range(left.shape[1]):
                row = load(right, k, j)
                s0 = s0 + repeated(left[_at(i0), _at(k)]) * row
                s1 = s1 + repeated(left[_at(i1), _at(k)]) * row
                s2 = s2 + repeated(left[_at(i2), _at(k)]) * row
                s3 = s3 + repeated(left[_at(i3), _at(k)]) * row
                s4 = s4 + repeated(left[_at(i4), _at(k)]) * row
            store(out, i0, j, s0)
            store(out, i1, j, s1)
            store(out, i2, j, s2)
            store(out, i3, j, s3)
            store(out, i4, j, s4)


@inner
def zeros(rows: int, columns: int) -> np.ndarray:
    """A thread's own scratch space. Slices of one shared array were measured to be slower."""
    return np.zeros((rows, columns + -columns % LANES), np.float32)[::1]


@inner
def copy(out: np.ndarray, source: np.ndarray) -> None:
    """`source` may be transposed."""
    whole = source.shape[1] // LANES * LANES if source.strides[1] == source.itemsize else 0
    for i in range(len(source)):
        for j in range(0, whole, LANES):
            store(out, i, j, load(source, i, j))
        for j in range(whole, source.shape[1]):
            out[_at(i), _at(j)] = source[_at(i), _at(j)]


@inner
def add_to_rows(out: np.ndarray, source: np.ndarray) -> None:
    """out += source, where `source` has one row."""
    for i in range(len(out)):
        for j in range(0, out.shape[1], LANES):
            store(out, i, j, load(out, i, j) + load(source, 0, j))


@inner
def sum_rows(out: np.ndarray, source: np.ndarray) -> None:
    for j in range(0, source.shape[1], LANES):
        total = repeated(0)
        for i in range(len(source)):
            total = total + load(source, i, j)
        store(out, 0, j, total)


def padded(x: Tensor) -> Tensor:
    return pad(x, (0, -x.shape[-1] % LANES))


def can_fuse(x: Tensor) -> bool:
    """Whether kernels can take x. If not, the caller uses plain torch."""
    return not torch.compiler.is_exporting() and x.is_cpu and x.dtype == torch.float32 and x.numel() > 0
