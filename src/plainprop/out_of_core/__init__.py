"""Training on a file too large for memory.

`sample_file` settles the columns on a sample. `fit_in_chunks` then encodes every row into a
shuffle buffer on disk, and gives the ordinary trainer one block of it after another.
"""

from plainprop.data.prepare import split_labeled
from plainprop.out_of_core.sampling import (
    SAMPLE_CELLS,
    is_large,
    sample_file,
    should_train_in_chunks,
    target_columns,
)
from plainprop.out_of_core.training import fit_in_chunks

__all__ = [
    "SAMPLE_CELLS", "fit_in_chunks", "is_large", "sample_file", "should_train_in_chunks",
    "split_labeled", "target_columns",
]  # fmt: skip
