"""A vector of float32 lanes for Numba kernels, with Python's operators.

A scalar operand is rounded to float32 and broadcast to the lanes, so literals never bring in float64.
LLVM lowers the vectors for whatever processor it meets. Nothing here can be called from plain Python.
"""

import operator
import os
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16 if "+avx512f" in os.environ.get("NUMBA_CPU_FEATURES", get_host_cpu_features()) else 8
"""The float32 numbers in a vector, which fill one register of AVX-512 or of AVX2."""

# These names are for annotations. Numba infers the real types, which exist only in compiled code.
Vec: TypeAlias = Any
Mask: TypeAlias = Any
Vec3: TypeAlias = tuple[Vec, Vec, Vec]

intrinsic: Any = extending.intrinsic  # Numba's stubs count the typing context among the caller's arguments.

# These are LLVM's types for an integer, and for vectors of floats and of integers.
I32 = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTS = ir.VectorType(I32, LANES)


class _Lanes(types.Type):
    """Numba's type for a SIMD vector."""


VEC = _Lanes("Vec")
"""The type of a vector of floats."""
MASK = _Lanes("Mask")
"""The type of a vector of booleans, which comparisons give."""


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    """Tells Numba which LLVM type holds a vector."""

    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, FLOATS if kind == VEC else ir.VectorType(ir.IntType(1), LANES))


def shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, order: list[int]) -> ir.Value:
    """Picks the lanes that `order` lists from those of `a` followed by those of `b`."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(order)), order))


def broadcast(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    """Copies a scalar into every lane."""
    first = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined), scalar, I32(0))
    return shuffle(builder, first, first, [0] * LANES)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """Calls an LLVM intrinsic."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _lower(emit: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    """Turns `emit(builder, *vectors)` into a code generator for Numba, which first broadcasts scalar operands."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        vectors = [
            value if isinstance(kind, _Lanes) else broadcast(builder, context.cast(builder, value, kind, types.float32))
            for kind, value in zip(signature.args, args, strict=True)
        ]
        return emit(builder, *vectors)

    return codegen


def _unary(emit: Callable[..., ir.Value], result: types.Type = VEC) -> Any:
    return intrinsic(lambda _, a: (result(a), _lower(emit)))


def _binary(emit: Callable[..., ir.Value]) -> Any:
    return intrinsic(lambda _, a, b: (VEC(a, b), _lower(emit)))


def _ternary(emit: Callable[..., ir.Value]) -> Any:
    return intrinsic(lambda _, a, b, c: (VEC(a, b, c), _lower(emit)))


def _math(name: str) -> Callable[..., ir.Value]:
    return lambda builder, *args: call(builder, f"llvm.{name}.v{LANES}f32", FLOATS, *args)


def _infix(functions: list[Any], result: types.Type, emit: Callable[..., ir.Value]) -> None:
    """Defines binary operators between two vectors, and between a vector and a scalar."""
    for function in functions:
        type_callable(function)(
            lambda _: lambda a, b: result if isinstance(a, _Lanes) or isinstance(b, _Lanes) else None
        )
        for operands in (_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes):
            lower_builtin(function, *operands)(_lower(emit))


def _prefix(function: Any, emit: Callable[..., ir.Value]) -> None:
    """Defines a unary operator on vectors."""
    type_callable(function)(lambda _: lambda a: a if isinstance(a, _Lanes) else None)
    lower_builtin(function, _Lanes)(_lower(emit))


_FUSE = ("contract",)
"""LLVM's flag that lets a multiplication and an addition become one fused multiply-add."""
_infix([operator.add, operator.iadd], VEC, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_infix([operator.sub, operator.isub], VEC, lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_infix([operator.mul, operator.imul], VEC, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_infix([operator.truediv], VEC, lambda builder, a, b: builder.fdiv(a, b))
_infix([operator.lt], MASK, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_infix([operator.gt], MASK, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_infix([operator.le], MASK, lambda builder, a, b: builder.fcmp_ordered("<=", a, b))
_infix([operator.ge], MASK, lambda builder, a, b: builder.fcmp_ordered(">=", a, b))
_infix([operator.eq], MASK, lambda builder, a, b: builder.fcmp_ordered("==", a, b))
_infix([operator.and_], MASK, lambda builder, a, b: builder.and_(a, b))
_prefix(operator.neg, lambda builder, a: builder.fneg(a))
_prefix(abs, _math("fabs"))


def _power_of_two(builder: ir.IRBuilder, exponent: ir.Value) -> ir.Value:
    # Adding 2²³ leaves the biased exponent in the low bits of the mantissa.
    biased = builder.bitcast(builder.fadd(exponent, FLOATS(2.0**23 + 127)), INTS)
    return builder.bitcast(builder.shl(biased, INTS(23)), FLOATS)


def _exp2(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Multiplies 2 to the whole part of x by a polynomial of degree 5 in the fractional part."""
    whole = _math("floor")(builder, x)
    fraction = builder.fsub(x, whole)
    result = FLOATS(0.00186713007)
    for coefficient in 0.00901703031, 0.0557999131, 0.240164450, 0.693151312, 1.0:
        result = _math("fmuladd")(builder, result, fraction, FLOATS(coefficient))
    return builder.fmul(result, _power_of_two(builder, whole))


def _log2_bound(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Reads the float's bits as an integer, which is a piecewise linear log₂ that is at most 0.087 too low."""
    pattern = builder.sitofp(builder.bitcast(x, INTS), FLOATS)
    return _math("fmuladd")(builder, pattern, FLOATS(2.0**-23), FLOATS(0.087 - 127))


fill = _unary(lambda _, a: a)
"""Returns a vector with the scalar in every lane."""
sqrt = _unary(_math("sqrt"))
floor = _unary(_math("floor"))
ceil = _unary(_math("ceil"))
exp2 = _unary(_exp2)
"""Returns 2ˣ with a relative error of 2e-7, for x from -126 to 127. Other lanes hold garbage."""
power_of_two = _unary(_power_of_two)
"""Returns 2ⁿ exactly, for whole n."""
log2_bound = _unary(_log2_bound)
"""Returns an upper bound of log₂ x, which is at most 0.09 too high."""
any_lane = _unary(
    lambda builder, a: call(builder, f"llvm.vector.reduce.or.v{LANES}i1", ir.IntType(1), a), types.boolean
)
"""Tells whether any lane of a mask is set."""
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
"""Returns the smaller operand in each lane. Like `maximum`, it gives the second one where either is NaN."""
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
where = _ternary(lambda builder, mask, a, b: builder.select(mask, a, b))


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """Returns the index of the lowest set bit of an int64 that is not 0."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(1))
