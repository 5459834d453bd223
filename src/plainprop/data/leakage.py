"""Signs that a table's score will flatter: an input that gives the target away, or time order."""

import numpy as np

from plainprop.arrays import Floats, sample_rows
from plainprop.data.dataset import Dataset
from plainprop.data.prepare import PreparedTable
from plainprop.errors import OptionRef, notify
from plainprop.text.formatting import quoted

_ROWS_A_LEVEL = 3
"""With fewer rows to a level than this, any column would seem to tell the target."""

# What a copy of the target achieves: its correlation with a number, the fraction of a number's
# variance that its levels leave, and the fraction of a constant guess's mistakes that it leaves.
_COPY_CORRELATION = 0.9995
_COPY_VARIANCE = 1e-3
_COPY_MISTAKES = 0.02


def notify_of_leakage(prepared: PreparedTable) -> None:
    """Give a notice of inputs that copy a target, and of dates in rows that will be shuffled."""
    dataset = prepared.dataset
    for k, target in enumerate(dataset.target.names):
        if copies := copies_of_target(dataset, k):
            names = f"Each of {quoted(copies)}" if len(copies) > 1 else quoted(copies)
            notify(
                f'{names} alone gives away "{target}", as a copy of the target would. If '
                "it is not known before the target is, leave it out with ",
                OptionRef("ignore"),
                ".",
            )
    dates = [column.name for column in dataset.raw_schema.columns if column.kind == "date"]
    if dates and not prepared.roles.ordered and prepared.roles.test is None:
        notify(
            f'"{dates[0]}" holds dates. To predict later rows from earlier ones, pass ',
            OptionRef("ordered"),
            ": a score from shuffled rows would flatter.",
        )


def copies_of_target(dataset: Dataset, target: int = 0) -> list[str]:
    """Return the inputs from each of which alone one target follows almost exactly."""
    if len(dataset.raw_schema.columns) < 2:  # then the one input is all there is to learn from
        return []
    rows = sample_rows(len(dataset), 4_000)
    values, y_true = dataset.values[rows], dataset.y_true[rows, target]
    is_copy = _is_copy_of_classes if dataset.target.classes else _is_copy_of_numbers
    copies = []
    for column, cells in zip(dataset.raw_schema.columns, values.T, strict=True):
        known = ~np.isnan(cells)
        if known.sum() < max(10, len(cells) / 2) or not np.ptp(y_true[known]):
            continue
        if np.ptp(cells[known]) and is_copy(cells[known], y_true[known], column.kind == "category"):
            copies.append(column.name)
    return copies


def _is_copy_of_classes(cells: Floats, y_true: Floats, is_category: bool) -> bool:
    levels, level = np.unique(cells, return_inverse=True)
    classes, actual, totals = np.unique(y_true, return_inverse=True, return_counts=True)
    allowed = _COPY_MISTAKES * (len(y_true) - totals.max())
    if len(levels) <= min(2 * len(classes), len(y_true) / _ROWS_A_LEVEL):
        counts = np.zeros((len(levels), len(classes)))
        np.add.at(counts, (level, actual), 1)
        return bool(len(y_true) - counts.max(axis=1).sum() <= allowed)
    if is_category or totals.min() < 5:  # a class of a few rows may lie at one end by chance
        return False
    # The target may be a number cut into grades. Ties go both ways, so that none passes as a cut.
    orders = (np.lexsort((side * actual, level)) for side in (1, -1))
    return all(np.count_nonzero(np.diff(actual[o])) < len(classes) + allowed for o in orders)


def _is_copy_of_numbers(cells: Floats, y_true: Floats, is_category: bool) -> bool:
    if not is_category:
        return bool(abs(np.corrcoef(cells, y_true)[0, 1]) >= _COPY_CORRELATION)
    _, level, counts = np.unique(cells, return_inverse=True, return_counts=True)
    residuals = y_true - (np.bincount(level, y_true) / counts)[level]
    has_few_levels = len(counts) <= len(y_true) / _ROWS_A_LEVEL
    return bool(has_few_levels and residuals.var() <= _COPY_VARIANCE * y_true.var())
