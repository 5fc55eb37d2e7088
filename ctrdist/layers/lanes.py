"""A Numba type for 16 float32 values in vector registers, with + - * and /.

Numba vectorises only long loops by itself. LLVM maps this type to whatever vectors the processor has.
Matrices hold float32 or bfloat16. NumPy lacks the latter, so its bits are given as int16.
"""

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, overload, register_jitable, register_model

LANES = 16
FEATURES = {name[1:] for name in codegen.get_host_cpu_features().split(",") if name.startswith("+")}
"""This processor's, as LLVM names them."""

_ir = cgutils.ir
FLOATS, INTEGERS = _ir.VectorType(_ir.FloatType(), LANES), _ir.VectorType(_ir.IntType(32), LANES)
_HALVES = _ir.VectorType(_ir.IntType(16), LANES)
_STORED = {types.float32: (FLOATS, "f32"), types.int16: (_HALVES, "i16")}


@register_jitable
def in_whole_lanes(count: int) -> int:
    return count + -count % LANES


class _Lanes(types.Type):
    pass


_lanes = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def _each(number: int) -> Any:
    return INTEGERS([number] * LANES)


def repeat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_ir.VectorType(number.type, LANES)(None), number, _ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


class Matrix:
    """Emits the reading and writing of an array's lanes, or of the first `count` of them."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        if kind.dtype not in _STORED:
            raise TypeError(f"lanes hold float32 or bfloat16, not {kind.dtype}")
        self._builder, (self._vector, self._name) = builder, _STORED[kind.dtype]
        array = context.make_array(kind)(context, builder, value)
        self._data = array.data
        self.shape, self._strides = (cgutils.unpack_tuple(builder, each) for each in (array.shape, array.strides))

    def number(self, row: Any, column: Any) -> Any:
        """One number of a float32 matrix, which may be transposed."""
        offset = self._builder.mul(column, self._strides[1])
        return self._builder.load(self._moved(self._row(row), offset))

    def load(self, row: Any, column: Any, count: Any = None) -> Any:
        builder, address = self._builder, self._address(row, column)
        if count is None:
            stored = builder.load(address, align=2)
        else:
            stored = self._masked("load", self._vector, [address, self._mask(count), self._vector(None)], address)
        if self._vector is FLOATS:
            return stored
        return builder.bitcast(builder.shl(builder.zext(stored, INTEGERS), _each(16)), FLOATS)

    def store(self, row: Any, column: Any, value: Any, count: Any = None) -> None:
        builder, address = self._builder, self._address(row, column)
        if self._vector is _HALVES:  # to the nearest, and ties to even, as torch rounds
            bits = builder.bitcast(value, INTEGERS)
            half = builder.add(builder.and_(builder.lshr(bits, _each(16)), _each(1)), _each(0x7FFF))
            rounded = builder.lshr(builder.add(bits, half), _each(16))
            is_number = builder.fcmp_ordered("ord", value, value)
            value = builder.trunc(builder.select(is_number, rounded, _each(0x7FC0)), _HALVES)
        if count is None:
            builder.store(value, address, align=2)
        elif "avx512bw" in FEATURES:
            self._masked("store", _ir.VoidType(), [value, address, self._mask(count)], address)
        else:
            self._store_in_pieces(address, value, count)

    def _store_in_pieces(self, address: Any, value: Any, count: Any) -> None:
        """All lanes, or else 8, 4, 2 and 1 as `count` has them. Before AVX-512, AMD's masked stores are very slow."""
        builder, size = self._builder, value.type.count
        number = builder.bitcast(address, value.type.element.as_pointer())
        with builder.if_else(builder.icmp_signed(">=", count, count.type(size))) as (whole, part):
            with whole:
                builder.store(value, address, align=2)
            with part:
                while size := size // 2:
                    fits = builder.icmp_signed(">=", count, count.type(size))
                    low, high = (
                        builder.shuffle_vector(value, value, _ir.VectorType(_ir.IntType(32), size)([*lanes]))
                        for lanes in (range(size), range(size, 2 * size))
                    )
                    with builder.if_then(fits):
                        builder.store(low, builder.bitcast(number, low.type.as_pointer()), align=2)
                    done = builder.select(fits, count.type(size), count.type(0))
                    value, count = builder.select(fits, high, low), builder.sub(count, done)
                    number = builder.gep(number, [done])

    def _moved(self, pointer: Any, offset: Any) -> Any:
        as_bytes = self._builder.bitcast(pointer, _ir.IntType(8).as_pointer())
        return self._builder.bitcast(self._builder.gep(as_bytes, [offset]), pointer.type)

    def _row(self, row: Any) -> Any:
        return self._moved(self._data, self._builder.mul(row, self._strides[0]))

    def _address(self, row: Any, column: Any) -> Any:
        return self._builder.bitcast(self._builder.gep(self._row(row), [column]), self._vector.as_pointer())

    def _mask(self, count: Any) -> Any:
        counts = repeat(self._builder, self._builder.trunc(count, _ir.IntType(32)))
        return self._builder.icmp_signed("<", INTEGERS(list(range(LANES))), counts)

    def _masked(self, action: str, result: Any, arguments: list[Any], address: Any) -> Any:
        arguments.insert(arguments.index(address) + 1, _ir.IntType(32)(2))  # the alignment
        kind = _ir.FunctionType(result, [each.type for each in arguments])
        name = f"llvm.masked.{action}.v{LANES}{self._name}.p0"
        return self._builder.call(cgutils.get_or_insert_function(self._builder.module, kind, name), arguments)


def _on_matrix(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, arguments: method(
        Matrix(context, builder, signature.args[0], arguments[0]), *arguments[1:]
    )


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + LANES]`, which must exist and be contiguous."""
    return _lanes(matrix, types.intp, types.intp), _on_matrix(Matrix.load)


@intrinsic
def load_first(_: Any, matrix: Any, row: Any, column: Any, count: Any) -> Any:
    """The same, but only `count` lanes are read, and any others are zero."""
    return _lanes(matrix, types.intp, types.intp, types.intp), _on_matrix(Matrix.load)


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    return types.none(matrix, types.intp, types.intp, _lanes), _on_matrix(Matrix.store)


@intrinsic
def store_first(_: Any, matrix: Any, row: Any, column: Any, value: Any, count: Any) -> Any:
    return types.none(matrix, types.intp, types.intp, _lanes, types.intp), _on_matrix(Matrix.store)


@intrinsic
def summed(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        (sums,) = arguments
        for step in (8, 4, 2, 1):
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, INTEGERS([n ^ step for n in range(LANES)])))
        return builder.extract_element(sums, _ir.IntType(32)(0))

    return types.float32(_lanes), build


@intrinsic
def repeated(_: Any, number: Any) -> Any:
    """The number in every lane."""
    return _lanes(types.float32), lambda _, builder, __, arguments: repeat(builder, *arguments)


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

unless_zero = _of_two(
    lambda builder, value, gate: builder.select(builder.fcmp_unordered("!=", gate, FLOATS(None)), value, FLOATS(None))
)
"""The first, and zero wherever the second is."""


@intrinsic
def nonzero_bits(_: Any, value: Any) -> Any:
    """A bit for each lane that is not zero."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fcmp_unordered("!=", *arguments, FLOATS(None)), _ir.IntType(LANES))

    return types.int16(_lanes), build


@intrinsic
def where_bits(_: Any, value: Any, bits: Any) -> Any:
    """Zero in each lane whose bit is not set."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        kept = builder.bitcast(arguments[1], _ir.VectorType(_ir.IntType(1), LANES))
        return builder.select(kept, arguments[0], FLOATS(None))

    return _lanes(_lanes, types.int16), build


shifted_into_exponent = _of_two(
    lambda builder, value, power: builder.fmul(
        value, builder.bitcast(builder.shl(builder.bitcast(power, INTEGERS), _each(23)), FLOATS)
    )
)
"""The first times the float whose exponent bits are the lowest bits of the second."""
