"""A shuffle buffer on disk."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from plainprop.arrays import Mask
from plainprop.errors import PlainpropError
from plainprop.kernels.simd import MOST_LANES
from plainprop.out_of_core.sampling import SAMPLE_CELLS
from plainprop.training.job import Samples


class ShuffleBuffer:
    """Encoded rows in a temporary file, which the system removes however the program ends.

    Each chunk is shuffled as it is added, and each block that is read takes a slice of every
    chunk. So a block is a fair sample of the whole table, however that was sorted.
    """

    def __init__(self, like: Samples, seed: int) -> None:
        self._like = like
        self._random = np.random.default_rng([seed, 3])
        self.has_held_out = True
        """Whether the held-out rows are counted and read."""
        self._lengths: list[int] = []  # of each chunk's other rows, and then of its held-out ones
        self._total_weight = 0.0
        with _explain_disk_errors():
            self._file = tempfile.TemporaryFile(prefix="plainprop-")  # noqa: SIM115 (see `close`)

    def __len__(self) -> int:
        return sum(self._lengths[:: 1 if self.has_held_out else 2])

    def close(self) -> None:
        """Free the disk."""
        self._file.close()

    def add(self, samples: Samples, is_held_out: Mask) -> None:
        """Append a chunk's rows."""
        order = self._random.permutation(len(samples.table))
        rows = samples.table[order[np.argsort(is_held_out[order], kind="stable")]]
        rows[:, -1] *= samples.mean_weight  # so that the weights of all chunks compare
        self._total_weight += samples.mean_weight * len(rows)
        self._lengths += np.bincount(is_held_out, minlength=2).tolist()
        with _explain_disk_errors():
            self._file.write(rows.data)
            self._file.flush()

    def epoch(self, block_cells: int = SAMPLE_CELLS) -> Iterator[Samples]:
        """Yield every row once, in even blocks of up to about this size."""
        lengths = np.array(self._lengths)
        starts = np.cumsum(lengths) - lengths
        mean_weight = self._total_weight / lengths.sum()
        lengths[1::2] *= self.has_held_out
        width = self._like.width
        n_blocks = math.ceil(len(self) * width / block_cells)
        offsets = self._random.integers(n_blocks, size=len(lengths))
        for block in self._random.permutation(n_blocks):
            slices = (block + offsets) % n_blocks
            firsts = lengths * slices // n_blocks
            counts = lengths * (slices + 1) // n_blocks - firsts
            flat = np.zeros(counts.sum() * width + MOST_LANES, dtype=np.float32)
            for first, count, end in zip(starts + firsts, counts, np.cumsum(counts), strict=True):
                self._file.seek(first * width * flat.itemsize)
                self._file.readinto(flat[(end - count) * width : end * width].data)
            samples = replace(self._like, flat=flat, mean_weight=mean_weight)
            samples.table[:, -1] /= samples.mean_weight
            if counts.any():
                yield samples


@contextmanager
def _explain_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PlainpropError(
            "A table this large is shuffled in a temporary file, at 4 bytes a cell, and writing it "
            "failed: {reason}. Set the environment variable TMPDIR to a folder with room.",
            reason=error.strerror,
        ) from error
