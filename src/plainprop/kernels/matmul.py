"""The matrix product and the transpose, emitted as LLVM code.

On the small layers of a tabular network, a call of BLAS would cost more than the product.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from plainprop.arrays import Singles
from plainprop.kernels import simd
from plainprop.kernels.jit import jit_helper
from plainprop.kernels.simd import FLOATS, LANES, MOST_LANES, emit_load, emit_store

_INDEX = ir.IntType(64)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)

REPLACE, ADD, MULTIPLY = range(3)

_TILES = {4: 6, 3: 6, 2: 6, 1: 6} if LANES == MOST_LANES else {3: 4, 2: 6, 1: 6}
"""For a tile's width in vectors, its most rows. The largest tiles fill the registers."""


class Matrix(NamedTuple):
    """A view: element (i, j) is data[start + i * down + j * across]."""

    data: Singles
    start: int
    down: int
    across: int


class _Operand:
    """A `Matrix` while code is being emitted."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array, start, self.down, self.across = cgutils.unpack_tuple(builder, value)
        self.first = builder.gep(simd.emit_data_pointer(context, builder, kind[0], array), [start])
        self.builder = builder

    def address(self, row: Any, offset: Any) -> Any:
        builder = self.builder
        return builder.gep(builder.gep(self.first, [builder.mul(row, self.down)]), [offset])


def _emit_strips(builder: Any, length: Any, most: int, emit: Any) -> None:
    """Cover 0..length with strips of up to `most`, calling emit(start, size).

    Their sizes are even, since a thin tile would wait for its own sums.
    """
    count = builder.udiv(builder.add(length, _INDEX(most - 1)), _INDEX(most))
    done = _INDEX(0)
    for size in range(most, 0, -1):
        n_larger = builder.sub(builder.sub(length, done), builder.mul(count, _INDEX(size - 1)))
        is_any = builder.icmp_signed(">", n_larger, _INDEX(0))
        n_strips = builder.select(is_any, n_larger, _INDEX(0))
        end = builder.add(done, builder.mul(n_strips, _INDEX(size)))
        with cgutils.for_range_slice(builder, done, end, _INDEX(size)) as (start, _):
            emit(start, size)
        done, count = end, builder.sub(count, n_strips)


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
        across = builder.mul(loop.index, left.across)
        vectors = [emit_load(builder, right.address(loop.index, at)) for at in columns]
        for row, row_sums in zip(rows, sums, strict=True):
            factor = simd.emit_broadcast(builder, builder.load(left.address(row, across)))
            for values, running in zip(vectors, row_sums, strict=True):
                added = simd.emit_intrinsic(
                    builder, "fmuladd", factor, values, builder.load(running)
                )
                builder.store(added, running)
    cells = [
        (out.address(row, at), running)
        for row, row_sums in zip(rows, sums, strict=True)
        for at, running in zip(columns, row_sums, strict=True)
    ]
    for code, combine in ((ADD, builder.fadd), (MULTIPLY, builder.fmul)):
        with builder.if_then(builder.icmp_signed("==", mode, _INDEX(code))):
            for cell, running in cells:
                builder.store(combine(emit_load(builder, cell), builder.load(running)), running)
    for cell, running in cells:
        emit_store(builder, cell, builder.load(running))


@intrinsic
def _matmul(_: Any, out: Any, left: Any, right: Any, shape: Any, mode: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        operands = [_Operand(context, builder, signature.args[k], arguments[k]) for k in range(3)]
        n_rows, depth, n_columns = cgutils.unpack_tuple(builder, arguments[3])

        def emit_panel(left_edge: Any, width: int) -> None:
            first = builder.mul(left_edge, _INDEX(LANES))
            columns = [builder.add(first, _INDEX(k * LANES)) for k in range(width)]

            def emit_rows(top: Any, height: int) -> None:
                rows = [builder.add(top, _INDEX(row)) for row in range(height)]
                _emit_tile(builder, operands, rows, columns, depth, mode=arguments[4])

            _emit_strips(builder, n_rows, _TILES[width], emit_rows)

        _emit_strips(builder, builder.udiv(n_columns, _INDEX(LANES)), max(_TILES), emit_panel)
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
            return [matrix.address(builder.add(first, _INDEX(k)), at) for k in range(LANES)]

        rows = [emit_load(builder, cell) for cell in cells(origin, top, left)]
        # Swap the off-diagonal quarters of ever smaller squares.
        for span in (span for span in (8, 4, 2, 1) if span < LANES):
            upper = _INTEGERS([LANES + k - span if k & span else k for k in range(LANES)])
            lower = _INTEGERS([LANES + k if k & span else k + span for k in range(LANES)])
            for k in (k for k in range(LANES) if not k & span):
                pair = rows[k], rows[k + span]
                rows[k] = builder.shuffle_vector(*pair, upper)
                rows[k + span] = builder.shuffle_vector(*pair, lower)
        for values, cell in zip(rows, cells(to, left, top), strict=True):
            emit_store(builder, cell, values)
        builder.function.attributes.add("noinline")

    return types.void(out, source, types.int64, types.int64), lower


@jit_helper
def transpose(out: Matrix, source: Matrix, rows: int, columns: int) -> None:
    """Set out = source.T, in whole squares of LANES. Both have `across` 1."""
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            _transpose_square(out, source, row, column)
