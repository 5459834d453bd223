"""The matrix product and the transposition that every pass is made of.

Both are emitted as LLVM code, because their speed rests on values staying in registers.
On the small layers of a tabular network, a call of BLAS would cost more than the product.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

from plainprop.arrays import Singles
from plainprop.kernels.jit import jit_helper
from plainprop.kernels.simd import (
    FLOATS,
    INTEGERS,
    LANES,
    emit_broadcast,
    emit_data_pointer,
    emit_intrinsic,
    emit_vector_address,
)

REPLACE, ADD, MULTIPLY = range(3)
_INDEX = ir.IntType(64)


class Matrix(NamedTuple):
    """A view: element (i, j) is data[start + i * down + j * across]."""

    data: Singles
    start: int
    down: int
    across: int


def _tile_shapes() -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return tiles' heights in rows and widths in vectors. The largest fills the registers."""
    features = config.CPU_FEATURES
    if features is None:
        features = codegen.get_host_cpu_features()
    widths = (4, 3, 2, 1) if "+avx512f" in features.split(",") else (1,)
    return (6, 5, 4, 3, 2, 1), widths


class _Operand:
    """A `Matrix` while code is being emitted."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array, start, self.down, self.across = cgutils.unpack_tuple(builder, value)
        self.first = builder.gep(emit_data_pointer(context, builder, kind[0], array), [start])
        self.builder = builder

    def row(self, index: Any) -> Any:
        return self.builder.gep(self.first, [self.builder.mul(index, self.down)])


def _emit_strips(builder: Any, length: Any, sizes: tuple[int, ...], emit: Any) -> None:
    """Cover 0..length with as many strips of each size as fit, calling emit(start, size)."""
    done = _INDEX(0)
    for size in sizes:
        end = builder.sub(length, builder.urem(builder.sub(length, done), _INDEX(size)))
        with cgutils.for_range_slice(builder, done, end, _INDEX(size)) as (start, _):
            emit(start, size)
        done = end


def _emit_tile(
    builder: Any,
    operands: list[_Operand],
    rows: list[Any],
    columns: list[Any],
    depth: Any,
    mode: Any,
) -> None:
    """Emit the product for some rows and some vectors of columns, summed in registers."""
    out, left, right = operands
    sums = [[cgutils.alloca_once_value(builder, FLOATS(0.0)) for _ in columns] for _ in rows]
    with cgutils.for_range(builder, depth) as loop:
        right_row = right.row(loop.index)
        across = builder.mul(loop.index, left.across)
        vectors = [
            builder.load(emit_vector_address(builder, right_row, at), align=4) for at in columns
        ]
        for row, row_sums in zip(rows, sums, strict=True):
            factor = emit_broadcast(builder, builder.load(builder.gep(left.row(row), [across])))
            for values, running in zip(vectors, row_sums, strict=True):
                added = emit_intrinsic(builder, "fmuladd", factor, values, builder.load(running))
                builder.store(added, running)
    cells = [
        (emit_vector_address(builder, out.row(row), at), running)
        for row, row_sums in zip(rows, sums, strict=True)
        for at, running in zip(columns, row_sums, strict=True)
    ]
    for code, combine in ((ADD, builder.fadd), (MULTIPLY, builder.fmul)):
        with builder.if_then(builder.icmp_signed("==", mode, _INDEX(code))):
            for cell, running in cells:
                builder.store(combine(builder.load(cell, align=4), builder.load(running)), running)
    for cell, running in cells:
        builder.store(builder.load(running), cell, align=4)


@intrinsic
def _matmul(_: Any, out: Any, left: Any, right: Any, shape: Any, mode: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        operands = [_Operand(context, builder, signature.args[k], arguments[k]) for k in range(3)]
        n_rows, depth, n_columns = cgutils.unpack_tuple(builder, arguments[3])
        heights, widths = _tile_shapes()

        def emit_panel(left_edge: Any, width: int) -> None:
            columns = [builder.add(left_edge, _INDEX(at)) for at in range(0, width, LANES)]

            def emit_rows(top: Any, height: int) -> None:
                rows = [builder.add(top, _INDEX(row)) for row in range(height)]
                _emit_tile(builder, operands, rows, columns, depth, mode=arguments[4])

            _emit_strips(builder, n_rows, heights, emit_rows)

        _emit_strips(builder, n_columns, tuple(LANES * width for width in widths), emit_panel)
        for attribute in ("noinline", "optsize"):  # one copy, not unrolled: quick to compile
            builder.function.attributes.add(attribute)

    return types.void(out, left, right, shape, types.int64), lower


@jit_helper
def matmul(
    out: Matrix, left: Matrix, right: Matrix, shape: tuple[int, int, int], mode: int
) -> None:
    """Compute left @ right, which by `mode` replaces `out`, is added to it or multiplies it.

    `shape` is (rows, depth, columns). `left` is read a number at a time, so it may lie either way
    round. `right` and `out` are read in vectors: their `across` is 1, and the columns are a
    multiple of LANES. Each sum runs in order of depth whatever the tile, so a row's result does
    not depend on its neighbors.
    """
    _matmul(out, left, right, shape, mode)


@intrinsic
def _transpose_square(_: Any, out: Any, source: Any, row: Any, column: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, origin = (_Operand(context, builder, signature.args[k], arguments[k]) for k in range(2))
        top, left = arguments[2:]

        def cells(matrix: _Operand, first: Any, at: Any) -> list[Any]:
            lines = (matrix.row(builder.add(first, _INDEX(k))) for k in range(LANES))
            return [emit_vector_address(builder, line, at) for line in lines]

        rows = [builder.load(cell, align=4) for cell in cells(origin, top, left)]
        for span in (8, 4, 2, 1):  # swap the off-diagonal quarters of ever smaller squares
            upper = INTEGERS([LANES + k - span if k & span else k for k in range(LANES)])
            lower = INTEGERS([LANES + k if k & span else k + span for k in range(LANES)])
            for k in (k for k in range(LANES) if not k & span):
                pair = rows[k], rows[k + span]
                rows[k] = builder.shuffle_vector(*pair, upper)
                rows[k + span] = builder.shuffle_vector(*pair, lower)
        for values, cell in zip(rows, cells(to, left, top), strict=True):
            builder.store(values, cell, align=4)
        builder.function.attributes.add("noinline")

    return types.void(out, source, types.int64, types.int64), lower


@jit_helper
def transpose(out: Matrix, source: Matrix, rows: int, columns: int) -> None:
    """Set out = source.T, in whole squares of LANES. Both have `across` 1."""
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            _transpose_square(out, source, row, column)
