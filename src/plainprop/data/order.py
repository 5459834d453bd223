"""Finding a table's order in time, and the counters that could stand in for its target."""

import calendar
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Indices, to_slots
from plainprop.data.schema import Column

_CALENDAR = {
    372: r"\b(year|yr|jahr|año|anno|année)\b|年[份度]?$",
    31: r"\b(month|mo|mon|monat|mes|mois)\b|月份?$",
    93: r"\b(quarter|qtr|quartal)\b|季度$",
    7: r"\b(week|wk|woche)\b|周次?$",
    1: r"\b(day|tag|jour)\b|^[日号]$",
}
"""The names of a date's parts, by about how many days each one counts."""
_YEAR, _MONTH, _DAY = 372, 31, 1
_MONTHS = [name.lower() for name in calendar.month_abbr]

_CLOCK = re.compile(r"time|^ts$|epoch|unix|时间", re.IGNORECASE)

_FEWEST_COUNTED = 20


@dataclass(frozen=True, eq=False)
class Order:
    """The order of a table's rows, in time or along a counter."""

    times: Floats
    columns: tuple[str, ...]
    """Those that give the times. Without any, the rows' places do."""
    is_time: bool
    """Whether to test on later rows. If not, stretches of rows are held out."""

    def stretches(self, labels: Floats | None = None) -> Indices:
        """Number ten or more stretches of rows. None parts equal times, or a run of one label."""
        rising = np.argsort(self.times, kind="stable")
        n_rows = len(rising)
        is_start = np.diff(self.times[rising], prepend=-np.inf) > 0
        if labels is not None:
            is_start &= np.diff(labels[rising], prepend=-np.inf) != 0
        starts = np.maximum.accumulate(np.where(is_start, np.arange(n_rows), 0))
        numbers = np.empty(n_rows, dtype=np.int64)
        numbers[rising] = starts * max(10, int(n_rows**0.5 / 2)) // n_rows
        return numbers


def calendar_days(name: str) -> int:
    """Return the days in a unit of the part of a date that a column's name means, or 0."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower().strip()
    return next((days for days, names in _CALENDAR.items() if re.search(names, words)), 0)


def read_order(
    columns: Sequence[Column], values: Floats, names: Sequence[str], is_time: bool
) -> Order:
    """Return the order that the named columns give. A row without a time follows the row before."""
    times = np.zeros(len(values))
    for column, cells in zip(columns, values.T, strict=True):
        if column.name not in names:
            continue
        if column.kind == "category":
            cells = np.array([np.nan, *map(_number_period, column.levels)])[to_slots(cells)]
        times += cells * (calendar_days(column.name) if len(names) > 1 else 1)
    is_known = ~np.isnan(times)
    if not names or not is_known.any():
        return Order(np.arange(float(len(values))), (), is_time)
    sources = np.maximum.accumulate(np.where(is_known, np.arange(len(times)), is_known.argmax()))
    return Order(times[sources], tuple(names), is_time)


def _number_period(level: str) -> float:
    """Return the number in a level such as "Q3", "7月" or "July"."""
    if digits := re.search("[0-9]+", level):
        return float(digits[0])
    return _MONTHS.index(level[:3].lower()) if level[:3].lower() in _MONTHS else np.nan


def find_time_order(columns: Sequence[Column], values: Floats, is_known: bool) -> Order | None:
    """Return the order of a date, or of a date's parts, that the rows follow up or down.

    If it `is_known` that time matters, shuffled dates will do, and else the rows' places.
    """
    dates: list[tuple[str, ...]] = [
        (column.name,)
        for column, first in zip(columns, values[:1].flat, strict=False)
        # Seconds or milliseconds since 1970, as loggers write them.
        if column.kind == "date" or (_CLOCK.search(column.name) and first > 1e9)
    ]
    spelled = _list_date_parts(columns, values)
    orders = [read_order(columns, values, names, True) for names in dates + spelled]
    orders = [order for order in orders if order.columns and np.ptp(order.times)]
    for order in orders:
        steps = np.diff(order.times)
        n_steps = np.count_nonzero(steps)
        n_against = min(np.sum(steps > 0), np.sum(steps < 0))
        # Several series may follow each other, but months that start again are several years.
        is_whole_date = order.columns in dates or calendar_days(order.columns[0]) == _YEAR
        if n_against > (n_steps / 10 if is_whole_date else 0):
            continue
        n_times = (n_steps + 1) / (n_against + 1)
        # Many rows for each of a few times are a few groups, as the models of some years are.
        if is_known or n_times >= min(max(len(values) / 4, 8), 20):
            return order
    if not is_known:
        return None
    has_dates = [order for order in orders if order.columns in dates or len(order.columns) > 1]
    return has_dates[0] if has_dates else read_order(columns, values, (), True)


def _list_date_parts(columns: Sequence[Column], values: Floats) -> list[tuple[str, ...]]:
    """Return the sets of columns that may spell a date, the finest first."""
    parts: dict[int, list[str]] = {days: [] for days in _CALENDAR}
    for column, cells in zip(columns, values.T, strict=True):
        days = calendar_days(column.name) if column.kind != "date" else 0
        # An age in years or months is no part of a date.
        highest = np.fmax.reduce(cells) if days and column.kind == "number" else np.nan
        if days and not (highest < 1_000 if days == _YEAR else highest > _YEAR / days):
            parts[days].append(column.name)
    within_year: list[tuple[str, ...]] = [
        (m, day) for m in parts[_MONTH][:1] for day in parts[_DAY][:1]
    ]
    within_year += [(name,) for days in (_MONTH, 93, 7) for name in parts[days][:1]]
    in_years = [(year, *rest) for year in parts[_YEAR] for rest in [*within_year, ()]]
    return in_years or [names for names in within_year if len(names) > 1]


def find_counters(columns: Sequence[Column], values: Floats, labels: Floats | None) -> list[int]:
    """Return the columns that number the rows in even steps, perhaps with some left out.

    Fractions count only beside classes: beside numbers they are the points of a curve. Where
    classes recur in blocks, any column that only rises is a clock.
    """
    if len(values) < _FEWEST_COUNTED or len(columns) < 2:
        return []
    has_classes = labels is not None
    in_blocks = labels is not None and labels.max() < np.sum(np.diff(labels) != 0) < len(labels) / 5
    head = np.sort(values[:500], axis=0)
    may_count = (head[1:] > head[:-1]).all(axis=0) & (has_classes | (head % 1 == 0).all(axis=0))
    counters = []
    for k in np.flatnonzero(may_count).tolist():
        cells = values[:, k]
        steps = np.diff(cells)
        is_sorted = (steps > 0).all() or (steps < 0).all()
        is_whole = (head[:, k] % 1 == 0).all()
        if columns[k].kind == "category" or not (is_sorted or (is_whole and cells.min() in (0, 1))):
            continue
        steps = np.abs(steps) if is_sorted else np.diff(np.sort(cells))
        is_even = steps.min() > 0 and np.mean(steps < 1.05 * steps.min()) >= 0.5
        # Thousands of different whole numbers in order are a count, however it was sampled.
        if is_even or (is_sorted and (in_blocks or (is_whole and len(values) > 1_000))):
            counters.append(k)
    return counters


def is_sorted_by_target(counter: Order, y_true: Floats) -> bool:
    """Return whether a target only rises or only falls, in the uneven steps of sorted values."""
    for steps in np.diff(y_true[np.argsort(counter.times)], axis=0).T:
        is_smooth = np.median(np.abs(np.diff(steps))) < 0.3 * np.median(np.abs(steps))
        if steps.any() and ((steps >= 0).all() or (steps <= 0).all()) and not is_smooth:
            return True
    return False


def is_curve(counter: Order, y_true: Floats) -> bool:
    """Return whether a target goes on as it was going, which walks and blocks of rows do not."""
    y = y_true[np.argsort(counter.times)[:10_000], 0]
    for lag in 2 ** np.arange((len(y) // 12).bit_length()):
        rises = y[lag:] - y[:-lag]
        rises -= rises.mean()
        # A row between the two rises keeps its noise out of both.
        agreement = rises[: -lag - 1] @ rises[lag + 1 :]
        if agreement > max(3 * np.sqrt(lag / len(y)), 0.3) * (rises @ rises):
            return True
    return False


def helps_on_stretches(counter: Floats, others: Floats, wanted: Floats, stretches: Indices) -> bool:
    """Return whether a polynomial in a counter improves a linear model on held-out stretches.

    `others` is the other inputs, (rows, columns), and `wanted` is (rows, outputs).
    """
    folds = stretches % 10
    others = np.nan_to_num(others[:, : min(len(counter) // 10, 30)])
    others = (others - others.mean(axis=0)) / (others.std(axis=0) + 1e-300)
    degrees, errors = (0, 1, 3, 7), np.zeros(4)
    for fold in np.unique(folds):
        is_train = folds != fold
        if is_train.sum() < 2:
            return False
        scaled = np.interp(counter, (counter[is_train].min(), counter[is_train].max()), (-1, 1))
        for k, degree in enumerate(degrees):
            basis = np.hstack([others, np.polynomial.legendre.legvander(scaled, degree)])
            fit = np.linalg.lstsq(basis[is_train], wanted[is_train])[0]
            errors[k] += np.sum((basis[~is_train] @ fit - wanted[~is_train]) ** 2)
    return bool(errors[1:].min() < 0.97 * errors[0])
