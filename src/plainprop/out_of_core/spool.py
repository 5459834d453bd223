"""Encoded rows kept on disk, and read back in well-mixed pieces."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

import numpy as np

from plainprop.errors import PlainpropError
from plainprop.kernels.layout import LANES
from plainprop.training.samples import Samples


class Spool:
    """Each run of rows is shuffled as it is written, and a piece takes a slice of every run.

    So every piece is a fair sample of the whole table, however the file was sorted.
    """

    def __init__(self, file: IO[bytes], like: Samples, random: np.random.Generator) -> None:
        self._file, self._like, self._random = file, like, random
        self._lengths: list[int] = []
        self._weight = 0.0

    def __len__(self) -> int:
        return sum(self._lengths)

    def add(self, samples: Samples) -> None:
        rows = samples.table[self._random.permutation(len(samples.table))]
        rows[:, -1] *= samples.mean_weight
        self._weight += samples.mean_weight * len(rows)
        self._lengths.append(len(rows))
        try:
            self._file.write(rows.data)
            self._file.flush()
        except OSError as error:
            raise _no_room(error) from error

    def epoch(self, pieces: int) -> Iterator[Samples]:
        """Every row once, in this many pieces of about one size."""
        lengths, width = np.array(self._lengths), self._like.width
        starts, mean_weight = np.cumsum(lengths) - lengths, self._weight / len(self)
        turns = self._random.integers(pieces, size=len(lengths))
        for piece in self._random.permutation(pieces):
            slices = (piece + turns) % pieces
            firsts = lengths * slices // pieces
            counts = lengths * (slices + 1) // pieces - firsts
            flat, at = np.zeros(int(counts.sum()) * width + LANES, dtype=np.float32), 0
            for first, count in zip((starts + firsts).tolist(), counts.tolist(), strict=True):
                self._file.seek(first * width * flat.itemsize)
                self._file.readinto(flat[at : (at := at + count * width)])  # type: ignore[attr-defined]
            samples = replace(self._like, flat=flat, mean_weight=mean_weight)
            samples.table[:, -1] /= mean_weight
            if at:
                yield samples


@contextmanager
def spooling(like: Samples, seed: int) -> Iterator[Spool]:
    """The system removes the file however the program ends."""
    try:
        file = tempfile.TemporaryFile(prefix="plainprop-")  # noqa: SIM115 (closed below)
    except OSError as error:
        raise _no_room(error) from error
    with file:
        yield Spool(file, like, np.random.default_rng([seed, 3]))


def _no_room(error: OSError) -> PlainpropError:
    return PlainpropError(
        f"A table this large is shuffled in a temporary file, at 4 bytes a cell, and writing it "
        f"failed: {error.strerror}. Set the environment variable TMPDIR to a folder with room."
    )
