"""Recognising rows: those entered twice, and those that a model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Floats, Mask
from plainprop.kernels.columns import as_block, blocks, hash_rows

Hashes = NDArray[np.uint64]

_MARKS = 1024
_CHANCE_MATCHES = 0.02
"""The fraction of new rows that may match a fingerprint by chance."""
_NEARLY_ALL = 0.9
_LAST_BITS = np.uint64(0xFFFF)


def row_hashes(values: Floats, y_true: Floats | None = None) -> Hashes:
    """Equal for rows whose values, and truth if it is given, are equal to about 11 digits."""
    hashes = np.zeros(len(values), dtype=np.uint64)
    for salt, matrix in ((0, values), (values.shape[1], y_true)):
        for rows, block in blocks(matrix) if matrix is not None else ():
            hash_rows(_rounded(block), salt, hashes[rows])
    return hashes


def _rounded(block: Floats) -> Floats:
    """A spreadsheet saves 15 digits, and a row that has been through one is still the same row."""
    bits = block.view(np.uint64) + _LAST_BITS // np.uint64(2)
    bits &= ~_LAST_BITS
    return as_block(bits.view(np.float64))


@dataclass(frozen=True)
class Fingerprint:
    """A few bits from a few training rows' hashes: enough to know the table, not to rebuild it."""

    rows: int
    ceiling: int
    """The rows whose hash is at most this are the ones that left a mark."""
    hash_bits: tuple[int, ...]


def _marks(hashes: Hashes) -> Hashes:
    return hashes & np.uint64(0xFFFFF)


def fingerprint(hashes: Hashes) -> Fingerprint:
    ceiling = (2**64 - 1) * min(_MARKS, len(hashes)) // len(hashes)
    marks = np.unique(_marks(hashes[hashes <= np.uint64(ceiling)]))
    return Fingerprint(len(hashes), ceiling, tuple(marks.tolist()))


@dataclass(frozen=True, eq=False)
class Overlap:
    """How far a table's rows are those that a model was trained on."""

    fraction: float
    """An estimate, from the rows that the fingerprints can check."""
    is_new: Mask
    """The rows that were certainly not trained on."""
    is_exact: bool
    """Whether every row could be checked, so that all the others were trained on."""

    @property
    def kind(self) -> Literal["new", "mixed", "training"]:
        """What the table is to the model. Only "new" rows give an honest score."""
        if self.fraction <= _CHANCE_MATCHES:
            return "new"
        return "training" if self.fraction >= _NEARLY_ALL else "mixed"


def find_overlap(fingerprints: Sequence[Fingerprint], hashes: Hashes) -> Overlap:
    """Check rows, given by their hashes, against the tables that a model learned from."""
    fraction, is_new = 0.0, np.ones(len(hashes), dtype=bool)
    for table in fingerprints:
        is_checked = hashes <= np.uint64(table.ceiling)
        is_match = np.isin(_marks(hashes[is_checked]), table.hash_bits)
        fraction += float(is_match.mean()) if len(is_match) else 0.0
        is_new &= is_checked
        is_new[is_checked] &= ~is_match
    is_exact = all(table.rows <= _MARKS for table in fingerprints)
    return Overlap(min(fraction, 1.0), is_new, is_exact)
