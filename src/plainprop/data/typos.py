"""Typos and codes among numeric targets: values far beyond the others, which nothing explains."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plainprop.arrays import Floats, Indices, Mask
from plainprop.data.dataset import Dataset
from plainprop.data.fingerprint import Fingerprint, find_overlap
from plainprop.data.outliers import find_core
from plainprop.data.targets import Target
from plainprop.errors import CellText, Message, OptionRef, notify
from plainprop.tables.table import Table

Keep = Sequence[str | int] | None
"""The option `keep`. A target that it names has no typos."""

_TYPO_RATIO = 8.0
"""A slipped decimal point makes a number ten times too large."""

_CHANCE = 0.003
"""How often some input may seem to explain rows that are in fact drawn at random."""


def without_typos(dataset: Dataset, keep: Keep, numbers: Indices | None = None) -> Dataset:
    """Return the rows to learn from, with the typos and codes among their targets made blank."""
    return drop_typos(dataset, find_target_limits(dataset, keep), numbers)[0]


def screen_for_scoring(
    dataset: Dataset, keep: Keep, learned: Sequence[Fingerprint], numbers: Indices | None = None
) -> tuple[Dataset, Indices]:
    """Do as `drop_typos` for rows to score on, where leaving a far target out would flatter.

    Only codes are left out, unless this is the table that was `learned` without its typos.
    """
    if not _is_outside(dataset, cores := _find_cores(dataset, keep)).any():
        return dataset, np.arange(len(dataset))
    limits = find_target_limits(replace(dataset, target=replace(dataset.target, extents=())), keep)
    if find_overlap(learned, drop_typos(dataset, limits, is_quiet=True)[0].hashes).fraction < 0.999:
        limits = find_target_limits(dataset, keep, codes_only=True)
        is_far = _is_outside(dataset, cores) & ~_is_outside(dataset, limits)
        for cells in _name_cells(dataset, is_far, numbers):
            notify(
                'The score includes "{name}" in row {row}{cell}{more}, which is far beyond the '
                "training rows' values. If that is a typo, correct it.",
                **cells,
            )
    return drop_typos(dataset, limits, numbers)


def find_target_limits(dataset: Dataset, keep: Keep, codes_only: bool = False) -> Floats:
    """Return the least and the most that each target can be without a typo: (2, targets)."""
    cores = _find_cores(dataset, keep)
    is_far = _is_outside(dataset, cores)
    limits = np.where(is_far.any(axis=0), cores, [[-np.inf], [np.inf]])
    for k in np.flatnonzero(is_far.any(axis=0)):
        y, rows = dataset.y_true[:, k], np.flatnonzero(is_far[:, k])
        true = np.setdiff1d(rows, _find_codes(dataset, y, rows))
        if not codes_only and _are_slips(dataset, true):
            true = true[:0]
        low, high = y[true].min(initial=limits[0, k]), y[true].max(initial=limits[1, k])
        nearest = y[y < low].max(initial=-np.inf), y[y > high].min(initial=np.inf)
        limits[:, k] = (np.array([low, high]) + nearest) / 2
    return limits


def _find_cores(dataset: Dataset, keep: Keep) -> Floats:
    """Return each target's range without its far values, true or not: (2, targets)."""
    target = dataset.target
    cores = np.tile([[-np.inf], [np.inf]], len(target.names))
    for k, (name, y) in enumerate(zip(target.names, dataset.y_true.T, strict=True)):
        if target.classes or name in (keep or ()) or np.isnan(y).all():
            continue
        distinct = np.unique(y[~np.isnan(y)])
        if target.extents:  # evenly spaced values stand in for the training rows
            least, most, ratio = target.extents[k]
            low, high = find_core(np.union1d(distinct, np.linspace(least, most, 30)), ratio)
            cores[:, k] = min(low, least), max(high, most)
        else:
            cores[:, k] = find_core(distinct, _least_ratio(distinct))
    return cores


def _is_outside(dataset: Dataset, limits: Floats) -> Mask:
    return (dataset.y_true < limits[0]) | (dataset.y_true > limits[1])


def _least_ratio(distinct: Floats) -> float:
    """Return how many times further out than the others a typo is. Few values show no tail."""
    return _TYPO_RATIO if len(distinct) >= 30 else 1_000.0


def is_all_nines(value: float) -> bool:
    """Return whether a number is spelled as most codes are, such as 9999 or -999.9."""
    return bool(re.fullmatch(r"-?9{3,}(\.9*0?)?", str(value)))


def _find_codes(dataset: Dataset, y: Floats, far: Indices) -> list[int]:
    """Return the `far` rows whose target is all nines or one value repeated, with no cause."""
    is_later = bool(dataset.target.extents)
    codes: list[int] = []
    for value, count in zip(*np.unique(y[far], return_counts=True), strict=True):
        if is_all_nines(value):
            # Even a code may be likelier at some inputs. True values lie side by side along one.
            ranks = () if is_later else _rank_by_inputs(dataset, np.flatnonzero(y == value))
            is_code = all(np.sum(np.diff(own) == 1) < 0.8 * count for own in ranks)
        else:  # a far 0 means "none", and of many true values a few are equal by chance
            is_repeated = value != 0 and count > max(1, len(far) / 5)
            is_code = is_repeated and not _bunch_together(dataset, np.flatnonzero(y == value))
        if is_code and (is_later or count < len(dataset) / 2):
            codes += np.flatnonzero(y == value).tolist()
    return codes


def _are_slips(dataset: Dataset, rows: Indices) -> bool:
    """Return whether far targets are slips of the hand: few, and not explained by any input."""
    if not 0 < len(rows) <= max(3, len(dataset) / 50) or _bunch_together(dataset, rows):
        return False
    if dataset.target.extents:
        if np.sum(np.diff(rows) == 1) >= len(rows) / 3:  # a run of later rows is an event
            return False
        ends = [(2 * c.low - c.high, 2 * c.high - c.low) for c in dataset.raw_schema.columns]
    else:
        ends = [find_core(np.unique(np.nan_to_num(cells))) for cells in dataset.values.T]
    # A row that is as far out in an input is of another size altogether.
    values, (low, high) = dataset.values[rows], np.array(ends).T
    return not ((values < low) | (values > high)).any(axis=1).all()


def _bunch_together(dataset: Dataset, rows: Indices) -> bool:
    """Return whether some rows lie nearer together along an input than chance would put them.

    This is Smirnov's exact test, from either end of the input and from each of the rows.
    """
    if (k := len(rows)) < 2:
        return False
    from scipy.special import smirnov  # slow to import

    for ranks in _rank_by_inputs(dataset, rows):
        gaps = (ranks + 0.5) / len(dataset) - np.arange(k) / k
        below, above = 1 / k - gaps.min(), gaps.max()
        chance = min(2 * smirnov(k, max(below, above)), k * smirnov(k - 1, below + above))
        if chance * dataset.values.shape[1] < _CHANCE:
            return True
    return False


def _rank_by_inputs(dataset: Dataset, rows: Indices) -> Iterator[Indices]:
    """Yield where some rows stand in the order of each input that could explain their targets."""
    shuffled = np.random.default_rng(0).permutation(len(dataset))  # the file's order breaks no ties
    is_among = np.isin(shuffled, rows)
    for column, cells in zip(dataset.raw_schema.columns, dataset.values.T, strict=True):
        # A gauge that fails does so for a stretch of time, and a blank is often a code's cause.
        is_clock = column.kind == "date" or (np.diff(cells) > 0).all()
        if not is_clock and not np.isnan(cells[rows]).any():
            yield np.flatnonzero(is_among[np.argsort(cells[shuffled], kind="stable")])


def drop_typos(
    dataset: Dataset, limits: Floats, numbers: Indices | None = None, is_quiet: bool = False
) -> tuple[Dataset, Indices]:
    """Take the targets beyond their limits as blank. Return what is left, and its rows.

    `numbers` are the rows' as the user counts them. The `Target.extents` grow to cover the others.
    """
    is_typo = _is_outside(dataset, limits)
    for cells in () if is_quiet else _name_cells(dataset, is_typo, numbers):
        notify(
            'Left out "{name}" in row {row}{cell}{more}: it is so far beyond all others that it '
            "must be a typo or a code. Correct it or, if it is true, train with {keep}.",
            keep=OptionRef("keep", cells["name"]),
            **cells,
        )
    rows = np.arange(len(dataset))
    if is_typo.any():
        y_true = np.where(is_typo, np.nan, dataset.y_true)
        rows = np.flatnonzero(~np.isnan(y_true).all(axis=1))
        dataset = replace(dataset, y_true=y_true).take(rows)
    return replace(dataset, target=_with_extents(dataset.target, dataset.y_true)), rows


def number_rows(X: Any, sample_weight: Any) -> Indices | None:
    """Return a file's own numbers for the rows of a dataset that is made from its table."""
    if not isinstance(X, Table):
        return None
    numbers = np.asarray(X.row_numbers)
    return numbers if sample_weight is None else numbers[sample_weight > 0]


def _name_cells(dataset: Dataset, marks: Mask, numbers: Indices | None) -> Iterator[dict[str, Any]]:
    """Yield a notice's fields for each target that has marked cells."""
    for k in np.flatnonzero(marks.any(axis=0)):
        first, *others = np.flatnonzero(marks[:, k]).tolist()
        yield {
            "name": dataset.target.names[k],
            "row": first + 1 if numbers is None else int(numbers[first]),
            "cell": CellText(" ({value:.10g})", value=dataset.y_true[first, k]),
            "more": Message(" and {n:,} more", n=len(others)) if others else "",
        }


def _with_extents(target: Target, y_true: Floats) -> Target:
    """Return the target with `extents` that cover these rows, once there are ten to tell them."""
    columns = [y[~np.isnan(y)] for y in y_true.T]
    if target.classes or (not target.extents and min(map(len, columns)) < 10):
        return target
    extents = []
    for k, y in enumerate(columns):
        if target.extents:
            least, most, ratio = target.extents[k]
        else:
            distinct = np.unique(y)
            distances = np.abs(distinct - np.median(distinct))
            tail = distances.max() / (np.median(distances) or 1.0)
            least, most, ratio = np.inf, -np.inf, max(_least_ratio(distinct), float(tail))
        extents.append((float(y.min(initial=least)), float(y.max(initial=most)), ratio))
    return replace(target, extents=tuple(extents))
