from contextlib import closing

import numpy as np
import pytest

from plainprop.kernels.simd import MOST_LANES
from plainprop.out_of_core.buffer import ShuffleBuffer
from plainprop.training.job import Samples


def numbered(first, count):
    """Rows of one feature, their number, with a target of 0 and a weight of 1."""
    rows = np.column_stack([np.arange(first, first + count), np.zeros(count), np.ones(count)])
    return Samples(np.append(rows, np.zeros(MOST_LANES)).astype(np.float32), 1, 1, False, 1.0)


@pytest.mark.parametrize("seed", range(5))
def test_an_epoch_has_every_row_once_in_fair_blocks(seed):
    random = np.random.default_rng(seed)
    lengths, cells = [1, *random.integers(1, 3_000, 12)], int(random.integers(3_000, 20_000))
    with closing(ShuffleBuffer(numbered(0, 1), seed)) as buffer:
        for length in lengths:
            buffer.add(numbered(len(buffer), length), random.random(length) < 0.2)
        first, second = ([block.table[:, 0] for block in buffer.epoch(cells)] for _ in range(2))
    for epoch in (first, second):
        np.testing.assert_array_equal(np.sort(np.concatenate(epoch)), np.arange(sum(lengths)))
        assert all(block.mean() == pytest.approx(sum(lengths) / 2, rel=0.03) for block in epoch)
    assert set(first[0]) != set(second[0])
