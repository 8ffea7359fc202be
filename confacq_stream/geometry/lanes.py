"""Sixteen numbers as one value, for kernels that must use the processor's vector unit.

numba leaves vectorising to LLVM, which gives up on short loops and may order one sum differently
in different callers. These types say it outright; LLVM splits them to fit any processor.
`+`, `-` and `*` work lane by lane. `<=` and `>` give an integer with one bit a lane.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from confacq_stream._arrays import Points

LANES = 16


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def _operation(typing: Callable[..., Any]) -> Any:
    """An intrinsic from a function of the typing context and the arguments' types."""
    return intrinsic(typing)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, order)


def _load(context: Any, builder: Any, kind: Any, array: Any, start: Any, count: int) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    vector = ir.VectorType(context.get_value_type(kind.dtype), count)
    return builder.load(builder.bitcast(first, vector.as_pointer()), align=1, typ=vector)


@_operation
def load(_: Any, array: Any, start: Any) -> Any:
    """`array.ravel()[start : start + LANES]` of a contiguous array. Bounds are not checked."""
    lanes = _Lanes(array.dtype)

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return _load(context, builder, array, given[0], given[1], LANES)

    return lanes(array, types.intp), emit


@_operation
def load_padded(_: Any, array: Any, start: Any) -> Any:
    """`load` from a flat array that may end sooner. Its last number then fills the other lanes."""
    lanes = _Lanes(array.dtype)

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        held = context.make_array(array)(context, builder, given[0])
        vector, number = ir.Constant(context.get_value_type(lanes), None), given[1].type
        last = builder.sub(held.nitems, number(1))
        for i in range(LANES):
            place = builder.add(given[1], number(i))
            place = builder.select(builder.icmp_signed("<", place, last), place, last)
            element = builder.load(builder.gep(held.data, [place]), typ=vector.type.element)
            vector = builder.insert_element(vector, element, number(i))
        return vector

    return lanes(array, types.intp), emit


@_operation
def lane(_: Any, lanes: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return builder.extract_element(*given)

    return lanes.dtype(lanes, types.intp), emit


@_operation
def spread(_: Any, number: Any) -> Any:
    """One number in every lane."""

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        blank = ir.Constant(context.get_value_type(_Lanes(number)), None)
        first = builder.insert_element(blank, given[0], ir.IntType(32)(0))
        return _shuffle(builder, first, [0] * LANES)

    return _Lanes(number)(number), emit


@_operation
def widen(_: Any, lanes: Any) -> Any:
    """From float32 to float64."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.fpext(given[0], context.get_value_type(signature.return_type))

    return _Lanes(types.float64)(lanes), emit


@_operation
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes, by halves."""

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        vector, add = given[0], builder.fadd if lanes.dtype in types.real_domain else builder.add
        while half := vector.type.count // 2:
            low, high = list(range(half)), list(range(half, 2 * half))
            vector = add(_shuffle(builder, vector, low), _shuffle(builder, vector, high))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return lanes.dtype(lanes), emit


@_operation
def add_products(_: Any, sums: Any, left: Any, i: Any, right: Any, j: Any) -> Any:
    """Multiply `2 * LANES` bytes from place `i` by those from `j`, and add two to each lane.

    x86 has one instruction for this, which LLVM finds only when it is spelt this way.
    """

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        wide = ir.VectorType(ir.IntType(32), 2 * LANES)
        one = builder.sext(_load(context, builder, left, given[1], given[2], wide.count), wide)
        other = builder.sext(_load(context, builder, right, given[3], given[4], wide.count), wide)
        products = builder.mul(one, other)
        even, odd = (_shuffle(builder, products, [*range(k, wide.count, 2)]) for k in (0, 1))
        return builder.add(given[0], builder.add(even, odd))

    return sums(sums, left, types.intp, right, types.intp), emit


@_operation
def larger(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *given), *given)

    return left(left, left), emit


@_operation
def smaller(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *given), *given)

    return left(left, left), emit


@_operation
def root(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        shape = ir.FunctionType(given[0].type, [given[0].type])
        name = f"llvm.sqrt.v{LANES}f{lanes.dtype.bitwidth}"
        return builder.call(get_or_insert_function(builder.module, shape, name), given)

    return lanes(lanes), emit


@_operation
def if_equal(_: Any, left: Any, right: Any, equal: Any, unequal: Any) -> Any:
    """`np.where(left == right, equal, unequal)`, comparing integers."""

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return builder.select(builder.icmp_signed("==", *given[:2]), *given[2:])

    return equal(left, left, equal, equal), emit


@_operation
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return builder.cttz(given[0], ir.IntType(1)(0))

    return types.int64(types.int64), emit


@_operation
def count_bits(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return builder.ctpop(given[0])

    return types.int64(types.int64), emit


def aligned_zeros(shape: tuple[int, ...]) -> Points:
    """An array that starts on a cache line, so that no `load` of a block straddles two."""
    size = math.prod(shape)
    spacious = np.zeros(size + LANES, np.float32)
    return spacious[-spacious.ctypes.data // 4 % LANES :][:size].reshape(shape)


def _define(symbol: Any, instruction: str) -> None:
    compares = instruction in ("<=", ">")

    def result(left: Any, right: Any) -> Any:
        if isinstance(left, _Lanes) and left == right:
            return types.int64 if compares else left
        return None

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        if not compares:
            return getattr(builder, instruction)(*given)
        bits = builder.bitcast(builder.fcmp_ordered(instruction, *given), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    type_callable(symbol)(lambda _: result)
    lower_builtin(symbol, _Lanes, _Lanes)(emit)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.le, "<=")
_define(operator.gt, ">")
