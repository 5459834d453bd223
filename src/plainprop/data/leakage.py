"""Signs that a table's score will flatter: an input that gives the answer away, or time."""

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.dataset import Dataset
from plainprop.data.prepare import PreparedTable
from plainprop.errors import notify
from plainprop.text.formatting import quoted

_FEWEST_ROWS, _MOST_ROWS = 10, 4_000
_CLOSE_CORRELATION = 0.9995
_UNEXPLAINED = 0.02
"""A copy leaves at most this share of a constant guess's mistakes."""


def notify_of_leakage(prepared: PreparedTable) -> None:
    dataset = prepared.dataset
    for k, target in enumerate(dataset.target.names):
        if copies := copies_of_target(dataset, k):
            names = "Each of " * (len(copies) > 1) + quoted(copies)
            notify(
                f'{names} alone gives away "{target}", as a copy of the target would. If '
                "it is not known before the target is, leave it out with --ignore."
            )
    dates = [column.name for column in dataset.raw_schema.columns if column.kind == "date"]
    if dates and not prepared.roles.ordered and prepared.roles.test is None:
        notify(
            f"{quoted(dates[:1])} holds dates. To predict later rows from earlier ones, pass "
            "--ordered: a score from shuffled rows would flatter."
        )


def copies_of_target(dataset: Dataset, target: int = 0) -> list[str]:
    """The inputs from which one target follows almost exactly, whatever the other inputs are."""
    if len(dataset.raw_schema.columns) < 2:  # then the one input is all there is to learn from
        return []
    step = len(dataset) // _MOST_ROWS + 1
    values, y_true = dataset.values[::step], dataset.y_true[::step, target]
    copies = []
    for column, cells in zip(dataset.raw_schema.columns, values.T, strict=True):
        known = ~np.isnan(cells)
        if known.sum() < max(_FEWEST_ROWS, len(cells) / 2) or not np.ptp(y_true[known]):
            continue
        is_copy = _copies_classes if dataset.target.classes else _copies_numbers
        if np.ptp(cells[known]) and is_copy(cells[known], y_true[known], column.kind == "category"):
            copies.append(column.name)
    return copies


def _copies_classes(cells: Floats, y_true: Floats, is_category: bool) -> bool:
    levels, at = np.unique(cells, return_inverse=True)
    classes, actual, totals = np.unique(y_true, return_inverse=True, return_counts=True)
    allowed = _UNEXPLAINED * (len(y_true) - totals.max())
    if len(levels) <= min(2 * len(classes), len(y_true) / 3):
        counts = np.zeros((len(levels), len(classes)))
        np.add.at(counts, (at, actual), 1)
        return bool(len(y_true) - counts.max(axis=1).sum() <= allowed)
    if is_category or totals.min() < 5:
        return False
    # The target may be a number cut into grades. Ties go both ways, so that none passes as a cut.
    orders = (np.lexsort((side * actual, at)) for side in (1, -1))
    return all(np.count_nonzero(np.diff(actual[o])) < len(classes) + allowed for o in orders)


def _copies_numbers(cells: Floats, y_true: Floats, is_category: bool) -> bool:
    if not is_category:
        return bool(abs(np.corrcoef(cells, y_true)[0, 1]) >= _CLOSE_CORRELATION)
    _, at, counts = np.unique(cells, return_inverse=True, return_counts=True)
    left = y_true - (np.bincount(at, y_true) / counts)[at]
    return bool(len(counts) <= len(y_true) / 3 and left.var() <= 1e-3 * y_true.var())
