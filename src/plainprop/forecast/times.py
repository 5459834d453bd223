"""Finding the columns that give a table's time, and reading them as dates or whole numbers."""

import re
from collections.abc import Sequence

import polars as pl

from plainprop.data.order import calendar_days
from plainprop.errors import OptionRef, PlainpropError
from plainprop.formatting import SECONDS_A_DAY
from plainprop.tables.dates import numbers_to_dates
from plainprop.tables.parse import HOURS
from plainprop.tables.patterns import DATE_NAME, MONTHS
from plainprop.tables.table import ColumnFormat, Table

_YEAR, _QUARTER, _MONTH, _WEEK, _DAY = map(
    calendar_days, ("year", "quarter", "month", "week", "day")
)
_TIME_NAME = re.compile(
    r"(?i)(?<![a-z])(?:date)?time|period|epoch|unix|^(?:t|ts|fy)$|时间|期间|财年"
)
_HOUR_NAME = re.compile(r"(?i)^(?:hour|hr|hh|stunde|time)(?:$|[\W_])|^(?:小?时|时[刻间段])$")


def _is_clock(column: ColumnFormat) -> bool:
    return column.kind == "number" and (column.unit == HOURS or bool(_HOUR_NAME.match(column.name)))


def find_time(
    table: Table, others: Sequence[ColumnFormat], named: str | None, series: str | None
) -> tuple[str, ...]:
    """Return the columns that give the time, or none for the order of the rows.

    That is the `named` one, the first dates, a date's parts, or another column that tells the time.
    Where days repeat, the hour is added.
    """
    keys = [table.frame[series]] if series else []
    dates = [named] if named else [column.name for column in others if column.kind == "date"]
    parts = {calendar_days(c.name): c.name for c in reversed(others) if c.kind != "empty"}
    if not dates and _YEAR in parts:
        within = next((days for days in (_MONTH, _WEEK, _QUARTER) if days in parts), _YEAR)
        units = dict.fromkeys((_YEAR, within, _DAY if within == _MONTH else _YEAR))
        time = tuple(parts[days] for days in units if days in parts)
    else:
        time = tuple(dates or (c.name for c in others if _tells_time(table, c, keys)))[:1]
    if time and (len(time) == 3 or table.frame[time[0]].dtype == pl.Date):
        days = pl.DataFrame([*keys, *table.frame[time]]).drop_nulls(time[-1])
        if days.is_duplicated().any() or days[time[0]].null_count() > len(days) / 2:
            time += tuple(column.name for column in others if _is_clock(column))[:1]
    return time


def _tells_time(table: Table, column: ColumnFormat, keys: list[pl.Series]) -> bool:
    """Return whether a column looks so like a time that the rows' order must not replace it."""
    name, is_first = column.name, column.name == table.frame.columns[0]
    rows = pl.DataFrame([*keys, table.frame[name]]).drop_nulls()
    cells, is_named = rows[name], bool(_TIME_NAME.search(name) or calendar_days(name))
    if column.kind == "number" and (DATE_NAME.search(name) or (is_first and column.unit == HOURS)):
        return True
    if len(rows) < 3 or rows.is_duplicated().any():
        return False
    if column.kind != "number":
        return cells.cast(str).str.contains(r"(?:^|\D)(?:19|20)\d\d(?:\D|$)|^FY ?\d\d").all()
    steps = rows.select(pl.last().cast(float).diff().over(pl.first() if keys else pl.lit(0)))
    changes = steps.to_series().drop_nulls().to_numpy()
    is_steady = is_first and len(changes) > 1 and changes.std() < 0.05 * abs(changes.mean())
    is_sorted = (changes > 0).all() or (changes < 0).all() or (cells > 1e9).all()  # Unix times
    return bool(is_steady or (is_named and is_sorted))


def read_times(table: Table, time: Sequence[str]) -> pl.Series:
    """Return the dates or whole numbers that these columns give, with null for the unreadable."""
    formats = {column.name: column for column in table.formats}
    # A merged cell is blank in all its rows but the first.
    cells = [*(table.frame[name].forward_fill() for name in time[:-1]), table.frame[time[-1]]]
    hours = cells.pop().cast(float) if len(time) > 1 and _is_clock(formats[time[-1]]) else None
    times = _join_parts(cells) if len(cells) > 1 else _read_periods(cells[0])
    is_whole = times.dtype.is_numeric() and (times % 1 == 0).all()
    if formats[time[0]].unit == HOURS or not (times.dtype.is_temporal() or is_whole):
        raise PlainpropError(
            '"{name}" is taken for the time, but holds neither dates nor whole numbers. Write it '
            "as 2024-01-31 or 2024-01-31 13:00, or name another column as {--time}. If the rows "
            "are evenly spaced and the oldest is first, pass {ignore}.",
            name=time[0],
            ignore=OptionRef("ignore", time[0]),
        )
    if hours is None:
        return times
    seconds = (hours.set((hours < 0) | (hours > 24), None) * (SECONDS_A_DAY / 24)).round()
    return times.cast(pl.Datetime("us")) + (seconds.cast(int) * 10**6).cast(pl.Duration("us"))


def _join_parts(cells: Sequence[pl.Series]) -> pl.Series:
    """Return the dates of a year and its ISO week, its quarter, or its month and perhaps day."""
    words = (part.cast(str).str.to_lowercase().replace(MONTHS) for part in cells)
    year, within, *day = (part.str.extract("([0-9]+)") for part in words)
    if (unit := calendar_days(cells[1].name)) == _WEEK:
        return (year + "-" + within + "-1").str.to_date("%G-%V-%u", strict=False)
    month = (within.cast(int) * 3 - 2).cast(str) if unit == _QUARTER else within
    return (year + "-" + month + "-" + (day[0] if day else "1")).str.to_date("%F", strict=False)


def _read_periods(cells: pl.Series) -> pl.Series:
    """Read ISO weeks, fiscal and decimal years, 202401 and Unix times. Others stay as they are."""
    if cells.dtype.is_temporal():
        return cells
    text = cells.cast(str).str.to_lowercase()
    mark = r"\D*" if calendar_days(cells.name) == _WEEK else r"\W?(?:w|年第)"
    year, week = text.str.extract_groups(rf"^(\d{{4}}){mark}(\d\d?)周?$").struct.unnest()
    readings = [_join_parts([year, week.alias("week")])]
    if not cells.dtype.is_numeric():
        years = text.str.extract(r"^(?:fy ?)?(\d{4})(?:[-/–](?:\d\d){1,2})?(?:财?年度?)?$")
        readings.append(years.cast(int))
    elif (cells > 1900_00).all():
        readings.append(numbers_to_dates(cells))
    elif cells.is_between(1000, 2999).all() and (cells % 1 > 0).any():
        months = (cells * 12).round()
        months = months.set((cells * 12 - months).abs() > 0.1, None).cast(int)
        readings.append(_join_parts([months // 12, (months % 12 + 1).alias("month")]))
    return next((times for times in readings if times.count() == cells.count()), cells)
