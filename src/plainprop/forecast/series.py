"""From a table to series on a regular grid of times, with their drivers and their future."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Literal

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices
from plainprop.data.prepare import row_list, sub_table
from plainprop.data.schema import Schema, read_inputs, refuse_infinities
from plainprop.errors import Message, OptionRef, PlainpropError, notify
from plainprop.forecast.times import find_time, read_times
from plainprop.formatting import SECONDS_A_DAY, counted, quoted
from plainprop.options import ForecastOptions
from plainprop.tables.forks import fork_safe
from plainprop.tables.patterns import MONTHS
from plainprop.tables.table import Table, find_column

FEWEST_VALUES = 4
DAY = SECONDS_A_DAY * 1_000_000  # microseconds


@dataclass(frozen=True)
class Grid:
    """The times at which the series have a value. A position counts them from `anchor`."""

    unit: Literal["number", "month", "microsecond"]
    step: int
    anchor: int
    slots: tuple[int, ...] = ()
    """Where some days or hours never occur, the steps of a week that do."""
    days: tuple[int, ...] = (1,)
    """For months, the day of the month, or the two or three days of half months and dekads."""

    def positions(self, times: pl.Series) -> Indices:
        """Return the position that is nearest to each time."""
        ticks = _to_ticks(times, self.unit)
        steps = (ticks - self.anchor + self.step // 2) // self.step
        if len(self.days) > 1:
            middles = np.convolve(self.days, [0.5, 0.5], "valid")
            return steps * len(self.days) + np.searchsorted(middles, times.dt.day().to_numpy())
        if not self.slots:
            return steps
        weeks, within = np.divmod(steps, 7 * DAY // self.step)
        return weeks * len(self.slots) + np.searchsorted(self.slots, within)

    def ticks(self, positions: Indices) -> Indices:
        """Return the times of these positions, counted in `unit`."""
        if self.slots:
            weeks, within = np.divmod(positions, len(self.slots))
            positions = weeks * (7 * DAY // self.step) + np.array(self.slots)[within]
        return self.anchor + positions // len(self.days) * self.step

    def times(self, positions: Indices) -> pl.Series:
        """Return the times of these positions, as the table had them."""
        ticks = self.ticks(positions)
        if self.unit == "month":
            first, after = (m.astype("M8[M]").astype("M8[D]") for m in (ticks, ticks + 1))
            days = np.array(self.days)[positions % len(self.days)]
            return pl.Series(np.minimum(first + days, after) - 1)
        if self.unit == "number":
            return pl.Series(ticks)
        times = pl.Series(ticks).cast(pl.Datetime("us"))
        return times if self.step % DAY or self.anchor % DAY else times.cast(pl.Date)

    @property
    def seasons(self) -> list[int]:
        """The steps in a day and in a week, or else in a year, where there are several."""
        if self.unit != "microsecond":
            counts = [12 * len(self.days) / self.step] if self.unit == "month" else []
        elif self.step >= 7 * DAY:
            counts = [364 * DAY / self.step]
        else:
            week = len(self.slots) or 7 * DAY / self.step
            n_days = len(set(self.ticks(np.arange(len(self.slots))) // DAY % 7)) or 7
            counts = [week / n_days, week]
        return [int(count) for count in counts if 1 < count < 3_000 and count % 1 == 0]


def _to_ticks(times: pl.Series, unit: str) -> Indices:
    if unit == "number":
        return times.cast(pl.Int64).to_numpy()
    times = times.cast(pl.Datetime) if times.dtype == pl.Date else times.dt.replace_time_zone(None)
    return times.to_numpy().astype("M8[M]" if unit == "month" else "M8[us]").astype(np.int64)


def _find_grid(times: pl.Series, numbers: Indices) -> Grid:
    """Return the grid of the commonest step. `numbers` says which series each time is of."""

    def fit(unit: Any) -> Grid:
        ticks = _to_ticks(times, unit)
        steps = np.diff(ticks[np.lexsort((ticks, numbers))])
        sizes, counts = np.unique(steps[steps > 0], return_counts=True)
        step = sizes[counts.argmax()] if len(sizes) else 1
        return Grid(unit, int(step), int(ticks.min()))

    if not times.dtype.is_temporal():
        return fit("number")
    grid = fit("microsecond")
    if grid.step > 28 * DAY:
        day = int(np.median(times.dt.day().to_numpy()))
        return replace(fit("month"), days=(day if day < 29 else 31,))
    days = np.unique(times.dt.day())
    days = days[(days < 28) | (days == days[-1])]  # February's end stands for the others'
    if grid.step > 7 * DAY and len(days) in (2, 3) and times.n_unique() > 2 * len(days):
        return replace(fit("month"), step=1, days=tuple(days.tolist()))
    steps = np.unique(grid.positions(times))
    if DAY % grid.step or grid.step < DAY // 1440 or steps[-1] * grid.step < 14 * DAY:
        return grid
    a_day, week = DAY // grid.step, np.arange(7 * DAY // grid.step)
    is_open = np.isin(week % a_day, steps % a_day)
    is_open &= np.isin(grid.ticks(week) // DAY % 7, grid.ticks(steps) // DAY % 7)
    return grid if is_open.all() else replace(grid, slots=tuple(week[is_open].tolist()))


@dataclass(frozen=True)
class Columns:
    """The part that each of a table's columns plays."""

    target: str
    time: tuple[str, ...]
    """One column, or the parts of a date, or none for the order of the rows."""
    series: str | None
    drivers: Schema
    """Its formats are those of all these columns."""
    known: tuple[str, ...]
    """The drivers that are known ahead."""
    grid: Grid

    @property
    def time_name(self) -> str:
        """What the results call the time."""
        name = self.time[0] if len(self.time) == 1 else "date" if self.time else "step"
        return f"{name}_2" if name in (self.target, self.series) else name


@dataclass(frozen=True, eq=False)
class Panel:
    """Series end to end, with a row for every period and for the horizon. Blanks are NaN."""

    columns: Columns
    horizon: int
    y: Floats
    drivers: Floats
    """(rows, drivers)."""
    names: list[Any]
    starts: Indices
    """The row of each series' first value, as `ends` is of its last."""
    ends: Indices
    offsets: Indices
    """For each series, a row's position on the grid less its number."""

    @property
    def has_future(self) -> bool:
        """Whether any driver is given past the end of a series."""
        return not np.isnan(self.drivers[self.ends + 1]).all()

    def series_of(self, rows: Indices) -> Indices:
        """Return the number of each row's series."""
        return np.searchsorted(self.starts, rows, side="right") - 1

    def positions(self, rows: Indices) -> Indices:
        """Return each row's position on the grid."""
        return rows + self.offsets[self.series_of(rows)]

    def window(self, values: Floats, origins: Indices, before: int, after: int = 0) -> Floats:
        """Return `before` values up to each origin, and `after` more: (origins, both)."""
        rows = origins[:, None] + np.arange(1 - before, after + 1)
        is_own = rows >= self.starts[self.series_of(origins), None]
        return np.where(is_own, values[np.maximum(rows, 0)], np.nan)


@fork_safe
def choose_columns(table: Table, target: str, options: ForecastOptions) -> Columns:
    """Settle the time, its grid, and which drivers are known ahead."""
    names, kinds = table.frame.columns, {column.name: column.kind for column in table.formats}
    target = find_column(names, target)
    series = None if options.series is None else find_column(names, options.series)
    taken = [target, series, *(find_column(names, name) for name in options.ignore or ())]
    named = [find_column(names, name) for name in options.known or ()]
    given = None if options.time is None else find_column(names, options.time)
    months = [name for name in names if name.lower() in MONTHS or re.fullmatch(r"\d+月份?", name)]
    if target in months and len(months) > 2 and not given:
        raise PlainpropError(
            "The table has a column for each month ({months}), and a forecast needs a row for "
            'each. Unpivot it into columns of year, month and value. To forecast only "{name}" '
            "from row to row, name the column of years as {--time}.",
            months=quoted(months, 3),
            name=target,
        )
    others = [column for column in table.formats if column.name not in (*taken, *named)]
    time = find_time(table, others, given, series)
    drivers = [n for n in names if kinds[n] in ("number", "category") and n not in (*taken, *time)]
    if kinds[target] != "number" or target in (series, *time):
        raise PlainpropError(
            'The target "{name}" must be a column of numbers, of its own.', name=target
        )
    if odd := set(named).difference(drivers):
        raise PlainpropError(
            "{--known} takes other columns, of numbers or categories, and {names} is none.",
            names=quoted(odd),
        )
    rows = np.delete(np.arange(table.frame.height), table.ragged)
    used = sub_table(table, [n for n in names if n in (target, series, *time, *drivers)], rows)
    schema = read_inputs(sub_table(table, drivers, rows))[0] if drivers else Schema((), (), True)
    times, numbers, keys = _read_keys(used, time, series)
    grid = _find_grid(times, numbers)
    positions = grid.positions(times)
    future = used.frame.filter(positions > _find_ends(used, target, positions, numbers)[1][numbers])
    for name in (name for name in drivers if future[name].count()):
        if pl.DataFrame({"series": numbers, "cell": used.frame[name]}).n_unique() > len(keys):
            named.append(name)  # unlike a column that only describes its series
    known = tuple(name for name in drivers if name in named)
    return Columns(target, time, series, replace(schema, formats=used.formats), known, grid)


def _read_keys(
    table: Table, time: Sequence[str], series: str | None
) -> tuple[pl.Series, Indices, list[Any]]:
    """Return each row's time and the number of its series, and the series' names."""
    frame = table.frame
    keys = frame[series] if series else pl.zeros(frame.height, pl.Int8, eager=True)
    keys = keys if keys.dtype.is_numeric() else keys.cast(pl.String)
    count = pl.int_range(1, pl.len() + 1).over(pl.first())
    times = read_times(table, time) if time else keys.to_frame().select(count).to_series()
    for cells, names in ((keys, [series]), (times, time)):
        if len(blank := cells.is_null().arg_true().to_numpy()):
            raise PlainpropError(
                "{names} is blank or unreadable in {rows}. Fill it in, or remove the row.",
                names=quoted(names),
                rows=row_list(table, blank),
            )
    distinct = keys.unique().sort()
    numbers = keys.replace_strict(distinct, np.arange(len(distinct)), return_dtype=pl.Int64)
    return times, numbers.to_numpy(), distinct.to_list()


def _find_ends(
    table: Table, target: str, positions: Indices, numbers: Indices
) -> tuple[Indices, Indices]:
    """Return the positions of each series' first and last value."""
    is_known = np.isfinite(table.frame[target].cast(pl.Float64).to_numpy())
    first = np.full(numbers.max(initial=-1) + 1, 2**61)
    last = -first
    np.minimum.at(first, numbers[is_known], positions[is_known])
    np.maximum.at(last, numbers[is_known], positions[is_known])
    return first, last


@fork_safe
def make_panel(table: Table, columns: Columns, horizon: int, needs_future: bool = True) -> Panel:
    """Put a table's rows in their places. Series that are too short are left out."""
    target, grid = columns.target, columns.grid
    wanted = [column.name for column in columns.drivers.formats]
    if absent := [name for name in wanted if name not in table.frame]:
        raise PlainpropError(
            "The forecaster needs {names}, which the table lacks.", names=quoted(absent)
        )
    table = sub_table(table, wanted, np.delete(np.arange(table.frame.height), table.ragged))
    times, numbers, names = _read_keys(table, columns.time, columns.series)
    positions, y = grid.positions(times), table.frame[target].cast(pl.Float64).to_numpy()
    _refuse_repeats(table, columns, times, numbers)
    is_known = np.isfinite(y)
    first, last = _find_ends(table, target, positions, numbers)
    is_kept = np.bincount(numbers[is_known], minlength=len(names)) >= FEWEST_VALUES
    too_few = Message('fewer than {n} values of "{name}"', n=FEWEST_VALUES, name=target)
    if not is_kept.any():
        raise PlainpropError("The history is too short to forecast: it has {few}.", few=too_few)
    if short := list(compress(names, ~is_kept)):
        notify(
            "Left out the series {names}: too short, with {few}.", names=quoted(short), few=too_few
        )
    values = columns.drivers.values(table)
    refuse_infinities(columns.drivers, values)
    plans = values[:, np.isin(columns.drivers.names, columns.known)]
    is_planned = (positions > last[numbers]) & ~np.isnan(plans).all(axis=1)
    has_plans = is_kept & (np.bincount(numbers[is_planned], minlength=len(names)) > 0)
    if has_plans.any() and (is_over := is_kept & ~has_plans & (last < last[has_plans].min())).any():
        notify(
            "Left out the series {names}: ended early, with no future {known}.",
            names=quoted(compress(names, is_over)),
            known=quoted(columns.known),
        )
        is_kept &= ~is_over
    lengths = np.where(is_kept, last - first + 1 + horizon, 0)
    n_blank = int(lengths.sum() - horizon * is_kept.sum() - is_known[is_kept[numbers]].sum())
    if n_blank > 4 * is_known.sum():
        raise PlainpropError(
            "The times in {names} are too uneven: {n:,} periods between them have no value. "
            "Correct any stray time, or sum the rows up by day, week or month.",
            names=quoted(columns.time),
            n=n_blank,
        )
    if n_blank > 0:
        periods = counted(n_blank, "period")
        notify('"{name}" has no value in {n}, taken as unknown, not 0.', name=target, n=periods)
    starts = np.cumsum(lengths) - lengths
    places = positions - first[numbers]
    is_inside = (places >= 0) & (places < lengths[numbers])
    cells = np.full((lengths.sum(), 1 + values.shape[1]), np.nan, order="F")
    rows = (starts[numbers] + places)[is_inside]
    cells[rows] = np.column_stack([np.where(is_known, y, np.nan), values])[is_inside]
    bounds = (own[is_kept] for own in (starts, starts + last - first, first - starts))
    panel = Panel(columns, horizon, cells[:, 0], cells[:, 1:], [*compress(names, is_kept)], *bounds)
    if needs_future or panel.has_future:
        _refuse_blank_future(panel, rows)
    return panel


def _refuse_repeats(table: Table, columns: Columns, times: pl.Series, numbers: Indices) -> None:
    """Refuse two rows for one period. With a time zone, the clock may repeat an hour in autumn."""
    positions = columns.grid.positions(times)
    is_clock = getattr(times.dtype, "time_zone", None) and columns.grid.step < DAY
    keys = times.to_physical().to_numpy() if is_clock else positions
    order = np.lexsort((keys, numbers))
    repeats = np.flatnonzero((np.diff(keys[order]) == 0) & (np.diff(numbers[order]) == 0))
    if len(repeats):
        rows = order[repeats[0] : repeats[0] + 2]
        time = columns.grid.times(positions[rows])[0]
        advice = Message(
            "Keep one row for each period or, if the rows are of several series, name the column "
            "that tells them apart as {--series}."
        )
        if getattr(time, "hour", 24) < 4 and len(repeats) < len(keys) / 20:
            advice = Message(
                "If the clocks went back that night, keep only one row for each such time."
            )
        raise PlainpropError(
            "A time is repeated in {names}: {rows} both fall on {time}. {advice}",
            names=quoted(columns.time),
            rows=row_list(table, rows),
            time=str(time),
            advice=advice,
        )


def _refuse_blank_future(panel: Panel, given: Indices) -> None:
    """Refuse a blank in a known driver. A period that the rows skip, as a holiday, may pass."""
    columns, ahead = panel.columns, panel.ends[:, None] + np.arange(1, panel.horizon + 1)
    is_given = np.isin(ahead, given, kind="table")
    is_needed = is_given | (np.cumsum(is_given, axis=1) == is_given.sum(axis=1, keepdims=True))
    for name in columns.known:
        is_blank = np.isnan(panel.drivers[ahead, columns.drivers.names.index(name)]) & is_needed
        for k, step in np.argwhere(is_blank)[:1].tolist():
            series = Message(' of "{series}"', series=str(panel.names[k])) if columns.series else ""
            raise PlainpropError(
                '"{name}" is known ahead, but is blank in the future{series}, first at {time}. '
                'Give it in {rows} with a blank "{target}" at the end. To use it only as history, '
                "train with it blank in all such rows and not named as {--known}. To leave it "
                "out, pass {ignore}.",
                name=name,
                series=series,
                time=str(columns.grid.times(panel.positions(ahead[k]))[step]),
                rows=counted(panel.horizon, "row"),
                target=columns.target,
                ignore=OptionRef("ignore", name),
            )
