"""Small float32 matrices for Numba kernels to build on. Nothing checks bounds, so rows must be padded to whole lanes.

Pass each matrix as a strided slice, such as `matrix[::1]`. They then have one type, and each function compiles once.
"""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor
from torch.nn.functional import pad

from ctrdist.layers.lanes import (
    FEATURES,
    FLOATS,
    INTEGERS,
    LANES,
    Matrix,
    in_whole_lanes,
    load,
    load_first,
    repeat,
    repeated,
    store,
    store_first,
)

kernel = numba.njit(nogil=True, cache=True, error_model="numpy")
_allocating = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
# Without Numba's runtime a function cannot allocate, and its slices need no atomic counting of references.
inner = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
SET, ADD = np.False_, np.True_  # Python's own would each compile a version


def _rows(builder: Any, first: Any, count: int, matrix: Matrix) -> list[Any]:
    """Past the matrix's end, its last row is repeated."""
    last = builder.sub(matrix.shape[0], first.type(1))
    rows = (builder.add(first, first.type(n)) for n in range(count))
    return [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]


def _tile(height: int, width: int) -> Any:
    """Makes `height` rows and `width` lanes of a product, with all its sums in registers."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, left, right = (Matrix(context, builder, signature.args[n], arguments[n]) for n in range(3))
        first, start, add = arguments[3:]
        rows = _rows(builder, first, height, left)
        columns = [builder.add(start, start.type(n * LANES)) for n in range(width)]
        cells = [(row, column) for row in rows for column in columns]
        sums = [cgutils.alloca_once(builder, FLOATS, zfill=True) for _ in cells]
        with builder.if_then(add):
            for cell, total in zip(cells, sums, strict=True):
                builder.store(out.load(*cell), total)
        with cgutils.for_range(builder, left.shape[1]) as loop:
            lanes, totals = [right.load(loop.index, column) for column in columns], iter(sums)
            for row in rows:
                factor = repeat(builder, left.number(row, loop.index))
                for each, total in zip(lanes, totals, strict=False):
                    term = builder.fmul(factor, each, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for cell, total in zip(cells, sums, strict=True):
            out.store(*cell, builder.load(total))

    @intrinsic
    def tile(_: Any, out: Any, left: Any, right: Any, row: Any, column: Any, add: Any) -> Any:
        return types.none(out, left, right, types.intp, types.intp, types.boolean), build

    return tile


# AVX-512 has registers for 32 lanes of 16, and AVX2 for 8.
_HEIGHT, _WIDTH = (10, 2) if "avx512f" in FEATURES else (5, 1)
_SHORT = 4
_wide_tile, _narrow_tile = _tile(_HEIGHT, _WIDTH), _tile(_HEIGHT, 1)
_short_wide_tile, _short_narrow_tile = _tile(_SHORT, _WIDTH), _tile(_SHORT, 1)


@inner
def product(out: np.ndarray, left: np.ndarray, right: np.ndarray, add: bool) -> None:
    """out = left @ right, or +=. Only `left` may be transposed. The others are read and written in whole lanes."""
    for i in range(0, len(left), _HEIGHT):
        for j in range(0, right.shape[1], _WIDTH * LANES):
            wide = _WIDTH > 1 and right.shape[1] - j > LANES
            if len(left) - i > _SHORT:
                _wide_tile(out, left, right, i, j, add) if wide else _narrow_tile(out, left, right, i, j, add)
            else:
                _short_wide_tile(out, left, right, i, j, add) if wide else _short_narrow_tile(
                    out, left, right, i, j, add
                )


@_allocating
def zeros(rows: int, columns: int) -> np.ndarray:
    """A thread's own scratch space. Slices of one shared array were measured to be slower."""
    width = in_whole_lanes(columns)
    room = np.zeros(rows * width + LANES, np.float32)
    start = -(np.int64(room.ctypes.data) // 4) % LANES  # so that no lane lies across two cache lines
    return room[start : start + rows * width].reshape(rows, width)[::1]


@inner
def copy(out: np.ndarray, source: np.ndarray) -> None:
    """Either may be bfloat16, and need not be padded."""
    for j in range(0, source.shape[1], LANES):
        count = source.shape[1] - j
        for i in range(len(source)):
            if count >= LANES:
                store(out, i, j, load(source, i, j))
            else:
                store_first(out, i, j, load_first(source, i, j, count), count)


@intrinsic
def _transpose_square(_: Any, out: Any, source: Any, top: Any, left: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, source = (Matrix(context, builder, signature.args[n], arguments[n]) for n in range(2))
        top, left = arguments[2:]
        rows = [source.load(row, left) for row in _rows(builder, top, LANES, source)]
        for _ in range(4):  # each round moves one bit of a number's row into its column
            rows = [
                builder.shuffle_vector(
                    rows[n // 2], rows[n // 2 + 8], INTEGERS([k // 2 + k % 2 * 16 + n % 2 * 8 for k in range(LANES)])
                )
                for n in range(LANES)
            ]
        # Backwards, so that the last row, which those beyond it stand for, ends up with its own values.
        for row, values in reversed(list(zip(_rows(builder, left, LANES, out), rows, strict=True))):
            out.store(row, top, values)

    return types.none(out, source, types.intp, types.intp), build


@inner
def transpose(out: np.ndarray, source: np.ndarray) -> None:
    """Both must be padded. `out` has a row for each column of `source`, and its padding repeats its last column."""
    for top in range(0, len(source), LANES):
        for left in range(0, len(out), LANES):
            _transpose_square(out, source, top, left)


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
