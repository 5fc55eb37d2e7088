"""A Numba type for 16 float32 values in vector registers, with + - * and /.

Numba vectorises only long loops by itself. LLVM maps this type to whatever vectors the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16

_ir = cgutils.ir
_FLOATS, _INTEGERS = _ir.VectorType(_ir.FloatType(), LANES), _ir.VectorType(_ir.IntType(32), LANES)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    if kind.dtype != types.float32:
        raise TypeError(f"lanes hold float32, not {kind.dtype}")
    matrix = context.make_array(kind)(context, builder, arguments[0])
    stride = builder.extract_value(matrix.strides, 0)
    row = cgutils.pointer_add(builder, matrix.data, builder.mul(arguments[1], stride))
    return builder.bitcast(builder.gep(row, [arguments[2]]), _FLOATS.as_pointer())


def _repeat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_FLOATS(None), number, _ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + LANES]`, which must exist and be contiguous."""
    return _lanes(matrix, types.intp, types.intp), lambda *call: call[1].load(_address(*call), align=4)


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return types.none(matrix, types.intp, types.intp, _lanes), build


@intrinsic
def repeated(_: Any, number: Any) -> Any:
    """The number in every lane."""
    return _lanes(types.float32), lambda _, builder, __, arguments: _repeat(builder, *arguments)


def _of_two(build: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _lanes(_lanes, _lanes), lambda _, builder, __, arguments: build(builder, *arguments)

    return apply


def _define(symbol: Any, instruction: str) -> None:
    # "contract" allows fused multiply-adds, but no reordering.
    apply = _of_two(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"]))
    overload(symbol)(lambda left, right: (lambda left, right: apply(left, right)) if left == right == _lanes else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")

larger = _of_two(lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right))
"""The larger in each lane, or the second if either is NaN."""

shifted_into_exponent = _of_two(
    lambda builder, value, power: builder.fmul(
        value, builder.bitcast(builder.shl(builder.bitcast(power, _INTEGERS), _INTEGERS([23] * LANES)), _FLOATS)
    )
)
"""The first times the float whose exponent bits are the lowest bits of the second."""
