"""Vector arithmetic for the kernels, emitted as LLVM code.

A `Vector` is LANES floats: one register of 16 with AVX-512, or else 8, which NEON and SSE hold in
two. A wide one is WIDE floats in several registers, whose steps need not wait for one another.
A number that meets a vector is narrowed to float32, never the other way round. A comparison gives
a vector of ones and zeros. No index is checked here.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from plainprop.kernels.jit import jit_inline

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = getattr(codegen, "get_host_cpu_features", str)()  # a private name

MOST_LANES = 16
LANES = MOST_LANES if "+avx512f" in _FEATURES.split(",") else 8
WIDE = 32
Vector = Any

_FLOAT, _INTEGER = ir.FloatType(), ir.IntType(32)

# Full fastmath would delete the NaN checks that find missing values and divergence.
_FAST_MATH = ("contract", "nsz", "arcp", "afn")
_INTRINSIC_FLAGS = {"pow": (*_FAST_MATH, "ninf", "reassoc"), "vector.reduce.fadd": ("reassoc",)}
_LN2 = 0.6931471805599453
_ROUNDER = 1.5 * 2**23 + 127
"""Adding this rounds a float32 to a whole number, whose last bits are then a biased exponent."""


class _VectorType(types.Type):
    """A vector as Numba's type inference sees it."""

    def __init__(self, width: int) -> None:
        super().__init__(f"float32x{width}")
        self.floats = ir.VectorType(_FLOAT, width)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """A vector as LLVM sees it."""

    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, kind.floats)


_NARROW, _WIDE = _VectorType(LANES), _VectorType(WIDE)
FLOATS = _NARROW.floats


def _vector_among(*kinds: Any) -> _VectorType | None:
    return next((kind for kind in kinds if isinstance(kind, _VectorType)), None)


def _integers(vector: Any) -> Any:
    return ir.VectorType(_INTEGER, vector.type.count)


def emit_broadcast(builder: Any, number: Any, floats: Any = FLOATS) -> Any:
    """Emit a float32 repeated in every lane."""
    first = builder.insert_element(floats(None), number, _INTEGER(0))
    return builder.shuffle_vector(first, first, _integers(first)(None))


def emit_data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Emit the address of an array's first element."""
    return context.make_array(array_type)(context, builder, array).data


def emit_intrinsic(builder: Any, name: str, *operands: Any) -> Any:
    """Emit a call of one of LLVM's own functions on vectors."""
    floats = operands[-1].type
    shape = ir.FunctionType(_FLOAT if "reduce" in name else floats, [x.type for x in operands])
    full_name = f"llvm.{name}.v{floats.count}f32"
    function = cgutils.get_or_insert_function(builder.module, shape, full_name)
    return builder.call(function, operands, fastmath=_INTRINSIC_FLAGS.get(name, ()))


def emit_load(builder: Any, address: Any, floats: Any = FLOATS) -> Any:
    """Emit the load of a vector, which need not be aligned."""
    return builder.load(builder.bitcast(address, floats.as_pointer()), align=4)


def emit_store(builder: Any, address: Any, value: Any) -> None:
    """Emit the store of a vector, which need not be aligned."""
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Make code for Numba out of `emit`, which then only ever sees vectors."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats = (_vector_among(*signature.args, signature.return_type) or _NARROW).floats
        operands = [
            value
            if isinstance(kind, _VectorType)
            else emit_broadcast(builder, context.cast(builder, value, kind, types.float32), floats)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        return emit(builder, *operands)

    return lower


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=_FAST_MATH)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(
        builder.fcmp_ordered(sign, a, b), a.type(1.0), a.type(0.0)
    )


_OPERATORS = {
    "add iadd": _arithmetic("fadd"),
    "sub isub": _arithmetic("fsub"),
    "mul imul": _arithmetic("fmul"),
    "truediv": _arithmetic("fdiv"),
    "pow": lambda builder, a, b: emit_intrinsic(builder, "pow", a, b),
    "gt": _comparison(">"),
    "ge": _comparison(">="),
    "lt": _comparison("<"),
    "eq": _comparison("=="),
}
for _names, _emit in _OPERATORS.items():
    for _symbol in (getattr(operator, name) for name in _names.split()):
        type_callable(_symbol)(lambda _: lambda a, b: _vector_among(a, b))
        for _other in (_VectorType, types.Number):
            lower_builtin(_symbol, _VectorType, _other)(_lowering(_emit))
        lower_builtin(_symbol, types.Number, _VectorType)(_lowering(_emit))


def _unary(emit: Callable[..., Any], result: Any = None) -> Any:
    return intrinsic(lambda _, a: ((result or a)(a), _lowering(emit)))


def _extremum(sign: str) -> Any:
    lower = _lowering(lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, b, a), b, a))
    return intrinsic(lambda _, a, b: (a(a, b), lower))


def _emit_power_of_two(builder: Any, x: Any) -> Any:
    return builder.bitcast(builder.shl(builder.bitcast(x, _integers(x)), _integers(x)(23)), x.type)


def _emit_exponent(builder: Any, x: Any) -> Any:
    biased = builder.lshr(builder.bitcast(x, _integers(x)), _integers(x)(23))
    return builder.sitofp(builder.sub(biased, _integers(x)(127)), x.type)


def _emit_sum(builder: Any, x: Any) -> Any:
    return emit_intrinsic(builder, "vector.reduce.fadd", _FLOAT(-0.0), x)


def _emit_where(builder: Any, test: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_unordered("!=", test, test.type(0.0)), then, otherwise)


broadcast = _unary(lambda _, x: x, _NARROW)  # a number in every lane
broadcast_wide = _unary(lambda _, x: x, _WIDE)
absolute = _unary(lambda builder, x: emit_intrinsic(builder, "fabs", x))
power_of_two = _unary(_emit_power_of_two)  # 2^k from k + _ROUNDER, for k from -126 to 127
exponent_of = _unary(_emit_exponent)  # floor(log2 x), of positive numbers
sum_lanes = _unary(_emit_sum, types.float32)
max_lanes = _unary(lambda b, x: emit_intrinsic(b, "vector.reduce.fmax", x), types.float32)
maximum = _extremum(">")  # both keep a NaN in the first operand, so divergence shows
minimum = _extremum("<")
where = intrinsic(lambda _, test, a, b: (test(test, a, b), _lowering(_emit_where)))
_multiply_add = _lowering(lambda builder, *terms: emit_intrinsic(builder, "fmuladd", *terms))
multiply_add = intrinsic(lambda _, a, b, c: (a(a, b, c), _multiply_add))  # a b + c, rounded once


@intrinsic
def by_value(_: Any, record: Any) -> Any:
    """Copy a record into registers, for use until the caller returns.

    The original's fields would be read again after each store, which might have changed them.
    """

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        copy = cgutils.alloca_once(builder, context.get_data_type(record))
        cgutils.raw_memcpy(builder, copy, arguments[0], _INTEGER(record.size), 1)
        return copy

    return record(record), lower


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    """Count the zeros below an integer's lowest bit that is set."""
    return word(word), lambda _, builder, __, words: builder.cttz(words[0], ir.IntType(1)(0))


def _memory_access(emit: Callable[..., Any], result: Any, array: Any, *others: Any) -> Any:
    """Return an intrinsic's signature and code. `emit` gets the address of array.flat[at]."""

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = emit_data_pointer(context, builder, array, arguments[0])
        return emit(builder, builder.gep(data, [arguments[1]]), *arguments[2:])

    is_floats = array.dtype == types.float32 and array.layout == "C"
    return (result(array, types.int64, *others), lower) if is_floats else None


def _emit_load_column(builder: Any, address: Any) -> Any:
    column = FLOATS(None)
    for k in range(LANES):
        number = builder.load(builder.gep(address, [_INTEGER(k * LANES)]))
        column = builder.insert_element(column, number, _INTEGER(k))
    return column


def _emit_prefetch(builder: Any, address: Any) -> None:
    hints = (0, 2, 1)  # for reading, into the second-level cache, of data
    operands = [builder.bitcast(address, cgutils.voidptr_t), *map(_INTEGER, hints)]
    shape = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
    builder.call(function, operands)


def _reader(emit: Callable[..., Any], result: Any) -> Any:
    return intrinsic(lambda _, array, at: _memory_access(emit, result, array))


# Each reads or writes at array.flat[at].
read = _reader(lambda builder, address: builder.load(address), types.float32)  # one number
load = _reader(emit_load, _NARROW)
load_wide = _reader(lambda builder, address: emit_load(builder, address, _WIDE.floats), _WIDE)
load_column = _reader(_emit_load_column, _NARROW)  # every LANES-th number
prefetch = _reader(_emit_prefetch, types.void)
store = intrinsic(lambda _, array, at, x: _memory_access(emit_store, types.void, array, x))


@jit_inline
def exp(x: Vector, gain: float) -> Vector:
    """Return exp(gain x) to float32's precision. The library's own does not vectorize.

    The argument is held within +-40, which keeps every later product clear of slow denormals.
    """
    limit, doublings = 40.0 / abs(gain), gain * (1 / _LN2)
    x = minimum(maximum(x, -limit), limit)
    shifted = multiply_add(x, doublings, _ROUNDER)
    r = multiply_add(x, doublings, _ROUNDER - shifted)
    # The minimax polynomial for 2^r, in three parts that need not wait for one another.
    upper = (0.24022242 + 0.055507337 * r) + (r * r) * (0.0096715128 + 0.0013264727 * r)
    return ((1.0 + 0.69314698 * r) + (r * r) * upper) * power_of_two(shifted)


@jit_inline
def sigmoid(x: Vector, gain: float) -> Vector:
    """Return 1 / (1 + exp(-gain x))."""
    return 1.0 / (1.0 + exp(x, -gain))


@jit_inline
def log(x: Vector) -> Vector:
    """Return log(x) for x above 0, by the series of artanh."""
    doublings = exponent_of(x * 1.4142135)  # log2(x), rounded to the nearest
    near_one = x * power_of_two(_ROUNDER - doublings)
    r = (near_one - 1.0) / (near_one + 1.0)
    square = r * r
    return doublings * _LN2 + r * (2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))
