"""The review between epochs, for many networks at once."""

from plainprop.arrays import Floats, Mask, Records
from plainprop.kernels.jit import kernel
from plainprop.kernels.watching import RUNNING, Epoch, Watch, review


@kernel
def review_all(progress: Records, histories: Floats, epochs: Floats, is_best: Mask) -> None:
    """`epochs` has a row for each network, with the fields of `Epoch`."""
    for k in range(len(progress)):
        is_best[k] = False
        if progress[k].stop == RUNNING:
            row = epochs[k]
            epoch = Epoch(row[0], row[1], row[2], row[3], row[4], row[5])
            is_best[k] = review(Watch(progress[k], histories[k]), epoch)
