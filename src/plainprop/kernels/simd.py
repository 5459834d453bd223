"""A vector of 16 floats as a Numba type, with arithmetic.

It is LLVM's portable vector, so it is one register with AVX-512, two with AVX2 and four with
NEON or SSE. A number that meets a vector is narrowed to float32, never the other way round.
A comparison gives a vector of ones and zeros. No index is checked here.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from plainprop.kernels.jit import FAST_MATH
from plainprop.kernels.layout import LANES

FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(32), LANES)
Vector = Any


class _VectorType(types.Type):
    pass


vector = _VectorType(f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


def spread(builder: Any, number: Any) -> Any:
    """Emit a float32 repeated in every lane."""
    first = builder.insert_element(FLOATS(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


def vector_at(builder: Any, floats: Any, index: Any) -> Any:
    """Emit the address of the vector that starts at floats[index]."""
    return builder.bitcast(builder.gep(floats, [index]), FLOATS.as_pointer())


def data_of(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def call_llvm(builder: Any, name: str, *operands: Any, result: Any = FLOATS) -> Any:
    shape = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{LANES}f32")
    flags = {"pow": (*FAST_MATH, "ninf", "reassoc"), "vector.reduce.fadd": ("reassoc",)}.get(
        name, ()
    )
    return builder.call(function, operands, fastmath=flags)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Make code for Numba out of `emit`, which then only ever sees vectors."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = [
            value
            if kind == vector
            else spread(builder, context.cast(builder, value, kind, types.float32))
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        return emit(builder, *operands)

    return lower


def _define_operator(symbol: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda _: lambda a, b: vector if vector in (a, b) else None)
    for pair in ((vector, vector), (vector, types.Number), (types.Number, vector)):
        lower_builtin(symbol, *pair)(_lowering(emit))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=FAST_MATH)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(
        builder.fcmp_ordered(sign, a, b), FLOATS(1.0), FLOATS(0.0)
    )


def _choice(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, b, a), b, a)


for _symbols, _emit in (
    ((operator.add, operator.iadd), _arithmetic("fadd")),
    ((operator.sub, operator.isub), _arithmetic("fsub")),
    ((operator.mul, operator.imul), _arithmetic("fmul")),
    ((operator.truediv, operator.itruediv), _arithmetic("fdiv")),
    ((operator.pow,), lambda builder, a, b: call_llvm(builder, "pow", a, b)),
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


def _emit_total(builder: Any, x: Any) -> Any:
    return call_llvm(builder, "vector.reduce.fadd", ir.FloatType()(0.0), x, result=ir.FloatType())


def _emit_highest(builder: Any, x: Any) -> Any:
    return call_llvm(builder, "vector.reduce.fmax", x, result=ir.FloatType())


def _emit_where(builder: Any, condition: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_unordered("!=", condition, FLOATS(0.0)), then, otherwise)


filled = _unary(lambda _, x: x)
absolute = _unary(lambda builder, x: call_llvm(builder, "fabs", x))
rounded = _unary(lambda builder, x: call_llvm(builder, "rint", x))
power_of_two = _unary(_emit_power_of_two)  # of whole numbers from -126 to 127
exponent_of = _unary(_emit_exponent)  # floor(log2 x), of positive numbers
total = _unary(_emit_total, types.float32)
highest = _unary(_emit_highest, types.float32)
maximum = _binary(_choice(">"))  # both keep a NaN in the first operand, so divergence shows
minimum = _binary(_choice("<"))
where = intrinsic(lambda _, c, a, b: (vector(c, a, b), _lowering(_emit_where)))


def _is_floats(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at array.flat[index]."""

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = data_of(context, builder, array, arguments[0])
        return builder.load(vector_at(builder, data, arguments[1]), align=4)

    return (vector(array, types.int64), lower) if _is_floats(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector to array.flat[index:]."""

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = data_of(context, builder, array, arguments[0])
        builder.store(arguments[2], vector_at(builder, data, arguments[1]), align=4)

    return (types.void(array, types.int64, vector), lower) if _is_floats(array) else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching array.flat[index] into the second-level cache."""

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        cell = builder.gep(data_of(context, builder, array, arguments[0]), [arguments[1]])
        operands = [builder.bitcast(cell, cgutils.voidptr_t), *map(ir.IntType(32), (0, 2, 1))]
        shape = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(
            cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0"), operands
        )

    return types.void(array, types.int64), lower
