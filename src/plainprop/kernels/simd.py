"""A vector of 16 floats as a Numba type, with arithmetic, `exp` and `log`.

It is LLVM's portable vector, so it is one register with AVX-512, two with AVX2 and four with
NEON or SSE. A number that meets a vector is narrowed to float32, never the other way round.
A comparison gives a vector of ones and zeros. No index is checked here.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from plainprop.kernels.jit import jit_inline

LANES = 16
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(32), LANES)
Vector = Any

# Full fastmath would delete the NaN checks that find missing values and divergence.
_FAST_MATH = ("contract", "nsz", "arcp", "afn")
_INTRINSIC_FLAGS = {"pow": (*_FAST_MATH, "ninf", "reassoc"), "vector.reduce.fadd": ("reassoc",)}
_LN2 = 0.6931471805599453


class _VectorType(types.Type):
    """The vector as Numba's type inference sees it."""


vector = _VectorType(f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """The vector as LLVM sees it."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


def emit_broadcast(builder: Any, number: Any) -> Any:
    """Emit a float32 repeated in every lane."""
    first = builder.insert_element(FLOATS(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


def emit_vector_address(builder: Any, floats: Any, index: Any) -> Any:
    """Emit the address of the vector that starts at floats[index]."""
    return builder.bitcast(builder.gep(floats, [index]), FLOATS.as_pointer())


def emit_data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Emit the address of an array's first element."""
    return context.make_array(array_type)(context, builder, array).data


def emit_intrinsic(builder: Any, name: str, *operands: Any, result: Any = FLOATS) -> Any:
    """Emit a call of one of LLVM's own functions on vectors."""
    shape = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, operands, fastmath=_INTRINSIC_FLAGS.get(name, ()))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Make code for Numba out of `emit`, which then only ever sees vectors."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = [
            value
            if kind == vector
            else emit_broadcast(builder, context.cast(builder, value, kind, types.float32))
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        return emit(builder, *operands)

    return lower


def _define_operator(symbol: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda _: lambda a, b: vector if vector in (a, b) else None)
    for pair in ((vector, vector), (vector, types.Number), (types.Number, vector)):
        lower_builtin(symbol, *pair)(_lowering(emit))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=_FAST_MATH)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(
        builder.fcmp_ordered(sign, a, b), FLOATS(1.0), FLOATS(0.0)
    )


def _extremum(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, b, a), b, a)


for _symbols, _emit in (
    ((operator.add, operator.iadd), _arithmetic("fadd")),
    ((operator.sub, operator.isub), _arithmetic("fsub")),
    ((operator.mul, operator.imul), _arithmetic("fmul")),
    ((operator.truediv, operator.itruediv), _arithmetic("fdiv")),
    ((operator.pow,), lambda builder, a, b: emit_intrinsic(builder, "pow", a, b)),
    ((operator.gt,), _comparison(">")),
    ((operator.ge,), _comparison(">=")),
    ((operator.lt,), _comparison("<")),
    ((operator.eq,), _comparison("==")),
):
    for _symbol in _symbols:
        _define_operator(_symbol, _emit)


def _unary(emit: Callable[..., Any], result: Any = vector) -> Any:
    return intrinsic(lambda _, a: (result(a), _lowering(emit)))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: (vector(a, b), _lowering(emit)))


def _emit_power_of_two(builder: Any, exponent: Any) -> Any:
    biased = builder.add(builder.fptosi(exponent, INTEGERS), INTEGERS(127))
    return builder.bitcast(builder.shl(biased, INTEGERS(23)), FLOATS)


def _emit_exponent(builder: Any, x: Any) -> Any:
    biased = builder.lshr(builder.bitcast(x, INTEGERS), INTEGERS(23))
    return builder.sitofp(builder.sub(biased, INTEGERS(127)), FLOATS)


def _emit_sum(builder: Any, x: Any) -> Any:
    return emit_intrinsic(
        builder, "vector.reduce.fadd", ir.FloatType()(0.0), x, result=ir.FloatType()
    )


def _emit_max(builder: Any, x: Any) -> Any:
    return emit_intrinsic(builder, "vector.reduce.fmax", x, result=ir.FloatType())


def _emit_where(builder: Any, condition: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_unordered("!=", condition, FLOATS(0.0)), then, otherwise)


broadcast = _unary(lambda _, x: x)  # a number in every lane
absolute = _unary(lambda builder, x: emit_intrinsic(builder, "fabs", x))
rounded = _unary(lambda builder, x: emit_intrinsic(builder, "rint", x))
power_of_two = _unary(_emit_power_of_two)  # of whole numbers from -126 to 127
exponent_of = _unary(_emit_exponent)  # floor(log2 x), of positive numbers
sum_lanes = _unary(_emit_sum, types.float32)
max_lanes = _unary(_emit_max, types.float32)
maximum = _binary(_extremum(">"))  # both keep a NaN in the first operand, so divergence shows
minimum = _binary(_extremum("<"))
where = intrinsic(lambda _, c, a, b: (vector(c, a, b), _lowering(_emit_where)))


def _is_floats(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return the vector that starts at array.flat[index]."""

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = emit_data_pointer(context, builder, array, arguments[0])
        return builder.load(emit_vector_address(builder, data, arguments[1]), align=4)

    return (vector(array, types.int64), lower) if _is_floats(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector to array.flat[index:]."""

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = emit_data_pointer(context, builder, array, arguments[0])
        builder.store(arguments[2], emit_vector_address(builder, data, arguments[1]), align=4)

    return (types.void(array, types.int64, vector), lower) if _is_floats(array) else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching array.flat[index] into the second-level cache."""

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        cell = builder.gep(emit_data_pointer(context, builder, array, arguments[0]), [arguments[1]])
        hints = (0, 2, 1)  # for reading, into the second level, of data
        operands = [builder.bitcast(cell, cgutils.voidptr_t), *map(ir.IntType(32), hints)]
        shape = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(
            cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0"), operands
        )

    return types.void(array, types.int64), lower


@jit_inline
def exp(x: Vector) -> Vector:
    """Return exp(x) to float32's precision. The library's own does not vectorize.

    Arguments are held within +-40, which keeps every later product clear of slow denormals.
    """
    x = minimum(maximum(x, -40.0), 40.0)
    doublings = rounded(maximum(broadcast(-60.0), x * (1.0 / _LN2)))  # a number even if x is NaN
    r = x - doublings * _LN2
    series = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))
    return (1.0 + r * (1.0 + r * (0.5 + r * series))) * power_of_two(doublings)


@jit_inline
def log(x: Vector) -> Vector:
    """Return log(x) for x above 0, by the series of artanh."""
    doublings = exponent_of(x * 1.4142135)  # log2(x), rounded to the nearest
    near_one = x * power_of_two(0.0 - doublings)
    r = (near_one - 1.0) / (near_one + 1.0)
    square = r * r
    return doublings * _LN2 + r * (2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@jit_inline
def logistic_ratio(x: Vector, gain: float) -> tuple[Vector, Vector]:
    """Return 1 / (1 + exp(-gain x)) as a numerator and a denominator.

    2^r is Pade's ratio of two cubics, whose division is then shared with the logistic's own.
    """
    doublings = x * (gain * np.float32(-1 / _LN2))
    r = doublings - rounded(doublings)
    power = power_of_two(rounded(minimum(maximum(doublings, -57.0), 57.0)))  # as in `exp`
    rising = (1.0 + r * (_LN2 / 2)) + r * r * (_LN2**2 / 10 + r * (_LN2**3 / 120))
    falling = (1.0 - r * (_LN2 / 2)) + r * r * (_LN2**2 / 10 - r * (_LN2**3 / 120))
    return falling, falling + power * rising


@jit_inline
def sigmoid(x: Vector, gain: float) -> Vector:
    """Return 1 / (1 + exp(-gain x))."""
    numerator, denominator = logistic_ratio(x, gain)
    return numerator / denominator
