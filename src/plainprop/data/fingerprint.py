"""Recognizing rows: those entered twice, and those that a model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Floats, Mask
from plainprop.kernels.columns import as_block, hash_rows, iter_blocks

Hashes = NDArray[np.uint64]

FINGERPRINT_ROWS = 1024
_KEPT_BITS = np.uint64(0xFFFFF)
_LAST_BITS = np.uint64(0xFFFF)
"""Those of a float64 past its 11th digit or so."""


def row_hashes(values: Floats, y_true: Floats | None = None) -> Hashes:
    """Hash each row's values, and its targets if they are given, to about 11 digits."""
    hashes = np.zeros(len(values), dtype=np.uint64)
    for rows, block in iter_blocks(values):
        hash_rows(_round_off(block), 0, hashes[rows])
    if y_true is not None:
        for rows, block in iter_blocks(y_true):
            hash_rows(_round_off(block), values.shape[1], hashes[rows])
    return hashes


def _round_off(block: Floats) -> Floats:
    """Drop the last digits, so that a row is the same after a spreadsheet has saved it."""
    bits = block.view(np.uint64) + _LAST_BITS // np.uint64(2)
    bits &= ~_LAST_BITS
    return as_block(bits.view(np.float64))


@dataclass(frozen=True)
class Fingerprint:
    """A few bits from a few training rows' hashes: enough to know the table, not to rebuild it."""

    rows: int
    ceiling: int
    """The rows whose hash is at most this are the ones whose bits were kept."""
    hash_bits: tuple[int, ...]


def make_fingerprint(hashes: Hashes) -> Fingerprint:
    """Return the fingerprint of a table, from about 1,000 of its rows: those of lowest hash."""
    ceiling = (2**64 - 1) * min(FINGERPRINT_ROWS, len(hashes)) // len(hashes)
    hash_bits = np.unique(hashes[hashes <= np.uint64(ceiling)] & _KEPT_BITS)
    return Fingerprint(len(hashes), ceiling, tuple(hash_bits.tolist()))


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
        if self.fraction <= 0.02:  # so many may match by chance
            return "new"
        return "training" if self.fraction >= 0.9 else "mixed"


def find_overlap(fingerprints: Sequence[Fingerprint], hashes: Hashes) -> Overlap:
    """Check rows, given by their hashes, against the tables that a model learned from."""
    fraction, is_new = 0.0, np.ones(len(hashes), dtype=bool)
    for table in fingerprints:
        is_checked = hashes <= np.uint64(table.ceiling)
        is_match = np.isin(hashes[is_checked] & _KEPT_BITS, table.hash_bits)
        fraction += float(is_match.mean()) if len(is_match) else 0.0
        is_new &= is_checked
        is_new[is_checked] &= ~is_match
    is_exact = all(table.rows <= FINGERPRINT_ROWS for table in fingerprints)
    return Overlap(min(fraction, 1.0), is_new, is_exact)
