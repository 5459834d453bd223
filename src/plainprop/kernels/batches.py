"""Summing Err_j O_i over a batch, with a second thread's help when the batch is a lot of work.

Such a batch is always summed as two halves, so the result is the same with help or without.
The second half is posted on a board, and whichever thread claims it first does it; an assistant
that gets no core therefore holds nobody up. A step is too short for any lock that sleeps.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from plainprop.arrays import Floats, Indices, Singles
from plainprop.kernels.backward import Lesson, Tally, fetch_ahead, plus, propagate, run_block
from plainprop.kernels.jit import inlined, kernel, part
from plainprop.kernels.layout import BLOCK, LANES, Packed, aligned_zeros
from plainprop.kernels.matmul import ADD, REPLACE
from plainprop.kernels.simd import data_of, load, store

_WORTH_HALVING = 600_000
"""Weights times rows: about 15 microseconds."""

_STATE, _START, _END, _DRAW = range(4)
_IDLE, _POSTED, _CLAIMED, _DONE, _CLOSED = range(5)


class Batch(NamedTuple):
    """A stretch of the shuffled rows, and random bits for its dropout."""

    start: int
    end: int
    draw: int


class Halves(NamedTuple):
    """Where a batch's second half is summed. `downhill` is empty if batches are left whole."""

    downhill: Singles
    board: Indices
    sums: Floats


def make_halves(net: Packed, batch: int) -> Halves:
    is_halved = batch >= 2 * BLOCK and len(net.weights) * batch >= _WORTH_HALVING
    downhill = aligned_zeros(len(net.weights) if is_halved else 0)
    return Halves(downhill, np.zeros(4, dtype=np.int64), np.zeros(len(Tally._fields)))


@intrinsic
def _state(_: Any, board: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        cell = data_of(context, builder, board, arguments[0])
        return builder.load_atomic(cell, "acquire", 8, typ=context.get_value_type(types.int64))

    return types.int64(board), lower


@intrinsic
def _move(_: Any, board: Any, before: Any, after: Any) -> Any:
    """Change the state if it is still `before`, atomically, and say whether it was."""

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        cell = data_of(context, builder, board, arguments[0])
        return builder.extract_value(builder.cmpxchg(cell, *arguments[1:], "seq_cst"), 1)

    return types.boolean(board, types.int64, types.int64), lower


@part
def sum_rows(net: Packed, lesson: Lesson, rows: Indices, batch: Batch, downhill: Singles) -> Tally:
    tally = Tally(0.0, 0.0, 0.0, 0.0)
    for start in range(batch.start, batch.end, BLOCK):
        end = start + BLOCK if start + BLOCK < batch.end else batch.end
        draw = (batch.draw + start * 0x9E3779B1) % 0xFFFFFFFF + 1
        tally = plus(tally, run_block(net, lesson, rows[:end], start, draw))
        fetch_ahead(lesson, rows[end : 2 * end - start])
        propagate(net, end - start, downhill, REPLACE if start == batch.start else ADD)
    return tally


@inlined
def sum_batch(
    net: Packed, lesson: Lesson, rows: Indices, batch: Batch, downhill: Singles, halves: Halves
) -> Tally:
    """Replace `downhill` by the batch's sum."""
    middle, board = (
        batch.start + (batch.end - batch.start + BLOCK) // (2 * BLOCK) * BLOCK,
        halves.board,
    )
    if len(halves.downhill) == 0 or middle == batch.start or middle >= batch.end:
        return sum_rows(net, lesson, rows, batch, downhill)
    board[_START], board[_END], board[_DRAW] = middle, batch.end, batch.draw
    _move(board, _IDLE, _POSTED)
    first = sum_rows(net, lesson, rows, Batch(batch.start, middle, batch.draw), downhill)
    _take_posted_half(net, lesson, rows, halves)
    while _state(board) != _DONE:
        pass
    _move(board, _DONE, _IDLE)
    for at in range(0, len(downhill), LANES):
        store(downhill, at, load(downhill, at) + load(halves.downhill, at))
    return plus(first, Tally(halves.sums[0], halves.sums[1], halves.sums[2], halves.sums[3]))


@inlined
def _take_posted_half(net: Packed, lesson: Lesson, rows: Indices, halves: Halves) -> None:
    board, sums = halves.board, halves.sums
    if _state(board) == _POSTED and _move(board, _POSTED, _CLAIMED):
        batch = Batch(board[_START], board[_END], board[_DRAW])
        sums[0], sums[1], sums[2], sums[3] = sum_rows(net, lesson, rows, batch, halves.downhill)
        _move(board, _CLAIMED, _DONE)


@kernel
def _assist(net: Packed, lesson: Lesson, rows: Indices, halves: Halves) -> None:
    while _state(halves.board) != _CLOSED:
        _take_posted_half(net, lesson, rows, halves)


@contextmanager
def assisted(
    net: Packed, lesson: Lesson, rows: Indices, halves: Halves, threads: int
) -> Iterator[None]:
    """Have a second thread stand by meanwhile, if there is a core and work for it."""
    if threads < 2 or not len(halves.downhill):
        yield
        return
    own_work = net._replace(work=aligned_zeros(len(net.work)))
    assistant = threading.Thread(target=_assist, args=(own_work, lesson, rows, halves), daemon=True)
    assistant.start()
    try:
        yield
    finally:
        halves.board[_STATE] = _CLOSED
        assistant.join()
