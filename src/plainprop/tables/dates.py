"""Converting one column's cells to dates, months, quarters and times."""

import json
import re
from datetime import datetime

import numpy as np
import polars as pl

from plainprop.errors import Message
from plainprop.formatting import SECONDS_A_DAY
from plainprop.tables import patterns
from plainprop.tables.parse import HOURS, RawColumn, TypedColumn, consensus
from plainprop.tables.patterns import DATE_FORMS, YEAR_MONTH

_DATE_PARTS = {"d": "day", "m": "month", "y": "year"}
_EXCEL_EPOCH = datetime(1899, 12, 30)
_UNIX_EPOCH = datetime(1970, 1, 1)
_PART_HOUR_ZONES = {
    3.5: "Asia/Tehran",
    4.5: "Asia/Kabul",
    5.5: "Asia/Kolkata",
    5.75: "Asia/Kathmandu",
    6.5: "Asia/Yangon",
    9.5: "Australia/Darwin",
}
_WEEK_ENDS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")


def parse_iso_dates(cells: pl.Series) -> pl.Series | None:
    """Read a column of only 2024-01-31 or only 2024-01-31 13:05:00 quickly. Else return None."""
    first = cells.first(ignore_nulls=True)
    iso = re.fullmatch(r"\d{4}-\d\d-\d\d(?:([ T])\d\d:\d\d:\d\d)?", str(first))
    if not iso or not (cells.str.len_bytes() == len(iso[0])).all():
        return None
    if iso[1]:
        spelling = f"%Y-%m-%d{iso[1]}%H:%M:%S"
        values = _drop_midnight(cells.str.to_datetime(spelling, strict=False, cache=False))
    else:
        values = cells.str.to_date("%Y-%m-%d", strict=False, cache=False)
    return values if values.null_count() == cells.null_count() else None


def parse_dates(column: RawColumn) -> TypedColumn:
    """Read a column of dates.

    Patterns find the parts, since a list of strptime formats takes 31.01.24 for a day in the year
    31, and knows no German months or Chinese weekdays.
    """
    distinct = column.text.drop_nulls().unique(maintain_order=True)
    lower = distinct.str.to_lowercase()
    order = _choose_date_order(column, lower)
    parsed = pl.repeat(None, len(lower), dtype=pl.Datetime("us"), eager=True)
    for form, pattern in DATE_FORMS.items():
        if parsed.has_nulls() and lower.str.contains(pattern).any():
            parsed = parsed.fill_null(_parse_form(lower, form, order))
    parsed, zone = _apply_offsets(column, parsed, lower)
    days = column.text.replace_strict(distinct, parsed, return_dtype=parsed.dtype)
    column.reject(days.is_null() & column.text.is_not_null(), Message("holds dates"))
    return column.typed(days if zone else _drop_midnight(days), "date", date_order=order, zone=zone)


def _apply_offsets(column: RawColumn, clock: pl.Series, text: pl.Series) -> tuple[pl.Series, str]:
    """Put times in one zone, and name it: training's, or that of the commonest offset, if any."""
    ending = text.str.extract(r":[0-9.,]+ ?(?:[ap]m)? ?(z|utc|gmt|[a-z]*[-+][0-9:]+)$")
    if not ending.count():
        return clock, ""
    digits = ending.str.replace_all("[a-z:]", "").str.pad_end(5, "0").cast(pl.Int64, strict=False)
    minutes = digits.sign() * (digits.abs() // 100 * 60 + digits.abs() % 100)
    usual = zone_name(minutes.drop_nulls().mode().sort()[0] / 60) if minutes.count() else "UTC"
    zone = (column.known.zone or "UTC") if column.known else usual
    in_utc = (clock - (minutes * 60_000_000).cast(pl.Duration("us"))).dt.replace_time_zone("UTC")
    local = clock.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    return in_utc.dt.convert_time_zone(zone).fill_null(local), zone


def zone_name(hours: float) -> str:
    """Return a zone that is this far ahead of UTC, since Polars knows zones only by name."""
    if hours % 1 or not hours or not -12 <= hours <= 14:
        return _PART_HOUR_ZONES.get(hours, "UTC")
    return f"Etc/GMT{-int(hours):+}"  # these names have the opposite sign


def may_be_months(cells: pl.Series) -> bool:
    """Return whether a column starts with cells such as 2019.10 or 201910."""
    head = (str(cell).strip() for cell in cells.slice(0, 4).to_list())
    filled = (cell for cell in head if cell.lower() not in patterns.MISSING_WORDS)
    return bool(YEAR_MONTH.match(next(filled, "")))


def parse_months(column: RawColumn) -> TypedColumn | None:
    """Read 2019.10 and 201910 as months, or return None where they may be prices or codes.

    They are months if the user or the column's name says so, or if they fill over a year.
    """
    year, dotted, joined = column.text.str.extract_groups(YEAR_MONTH.pattern).struct.unnest()
    if not 0 < year.count() == column.text.count():
        return None
    spellings = set(dotted.drop_nulls().unique())
    if any(month.startswith("0") for month in spellings) and spellings.isdisjoint("23456789"):
        dotted = dotted.replace("1", "10")  # beside 2019.01, it is 2019.10 without its last zero
    months = year.cast(pl.Int32) * 12 + dotted.fill_null(joined).cast(pl.Int32) - 1
    distinct = months.drop_nulls().unique().to_numpy()
    is_run = len(distinct) > max(12, 0.8 * np.ptp(distinct)) and (distinct % 12 > 9).any()
    is_named = patterns.DATE_NAME.search(column.name) or patterns.MONTH_NAME.search(column.name)
    if not (column.kind == "date" or is_named or is_run):
        return None
    may_be_october = spellings == {"1"} or not spellings.isdisjoint({"9", "11", "12"})
    if may_be_october and "10" not in spellings and (doubtful := dotted == "1").any():
        doubt = Message("that may be January, or October without its last zero")
        way = column.or_categorical(Message("Write the months as 2019-01 and 2019-10"))
        column.refuse(doubtful, doubt, way)
    return column.typed(_first_days(months).alias(column.name), "date")


def _first_days(months: pl.Series) -> pl.Series:
    """Return the first days of months that are counted from the year 0."""
    count = pl.first()
    return months.to_frame().select(pl.date(count // 12, count % 12 + 1, 1)).to_series()


def periods_to_dates(cells: pl.Series) -> pl.Series:
    """Turn pandas' periods, which Arrow holds as counts from 1970, into their first moments."""
    dtype = cells.dtype
    if not isinstance(dtype, pl.Extension) or dtype.ext_name() != "pandas.period":
        return cells
    frequency = json.loads(dtype.ext_metadata() or "")["freq"]
    unit, _, end = frequency.lower().lstrip("0123456789").partition("-")
    counts = cells.ext.storage()
    if unit in ("y", "a", "q", "m"):
        months = counts * {"m": 1, "q": 3}.get(unit, 12) + int(patterns.MONTHS.get(end, 12)) - 12
        return _first_days(months + 1970 * 12).alias(cells.name)
    if unit in ("w", "d"):
        return (counts * 7 - 10 + _WEEK_ENDS.index(end) if end else counts).cast(pl.Date)
    seconds = {"h": 3600, "min": 60, "t": 60, "s": 1}.get(unit)
    return (counts * seconds * 1_000_000).cast(pl.Datetime("us")) if seconds else counts


def _choose_date_order(column: RawColumn, distinct: pl.Series) -> str:
    """Return which part of dates such as 01/02/24 is the day, or "" if there are no such dates."""
    context = column.context
    doubtful = distinct.filter(distinct.str.contains(DATE_FORMS["any order"]))
    if doubtful.is_empty() or context.options.date_order:
        return context.options.date_order or ""
    tried = {order: _parse_form(doubtful, "any order", order) for order in ("dmy", "mdy", "ymd")}
    if doubtful.str.contains(r"^[0-9]+\.").all():
        del tried["mdy"]  # nobody who writes dots puts the month first
    n_failed = min(values.null_count() for values in tried.values())
    fitting = {order: values for order, values in tried.items() if values.null_count() == n_failed}
    if n_failed:
        return next(iter(fitting))  # the cells that fail will be named
    trained = column.known.date_order if column.known else ""
    if "ymd" in fitting and len(fitting) > 1 and trained != "ymd":
        # 31/01/24 could be in 2031, but only if that draws the dates closer together.
        spans = {order: np.ptp(days.to_physical().to_numpy()) for order, days in fitting.items()}
        if spans.pop("ymd") >= min(spans.values()):
            del fitting["ymd"]
    first, *others = fitting
    if not others:
        return first
    if context.neighbors is not None:
        for order in (consensus(other.date_order for other in context.neighbors), trained):
            if order in fitting:
                return order
        if all(fitting[first].equals(fitting[other]) for other in others):
            return first
    mask = column.text.str.to_lowercase().is_in(doubtful.implode())
    doubt = Message("no date shows whether the day, the month or the year comes first")
    column.ask(mask, doubt, "date_order", fitting)


def _parse_form(text: pl.Series, form: str, order: str) -> pl.Series:
    """Read the lower-case dates of one of `DATE_FORMS`, zones apart. The rest become null."""
    parts = text.str.extract_groups(DATE_FORMS[form]).struct.unnest()
    if form == "any order":
        parts = parts.rename({"abc"[k]: _DATE_PARTS[letter] for k, letter in enumerate(order)})
    year = pl.col("year").cast(pl.Int32)
    year += pl.when(year >= 100).then(0).when(year < 69).then(2000).otherwise(1900)  # as in POSIX
    day = pl.col("day") if "day" in parts.columns else pl.lit("1")
    month = pl.col("month").replace(patterns.MONTHS | patterns.QUARTERS)
    iso = pl.concat_str(year, month, day, separator="-")
    midnight = iso.str.to_date("%Y-%m-%d", strict=False).cast(pl.Datetime("us"))
    seconds = _clock_seconds().fill_null(0)
    elapsed = (seconds * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
    return parts.select(pl.when(seconds <= SECONDS_A_DAY).then(midnight + elapsed)).to_series()


def _clock_seconds() -> pl.Expr:
    """Return the seconds since midnight, from the named parts of a clock time."""
    hour = pl.col("hour").cast(pl.Int32)
    half = pl.coalesce("noon", "half")
    from_twelve = hour % 12 + pl.when(half.is_in(patterns.AFTERNOON)).then(12).otherwise(0)
    hour = pl.when(half.is_null() | (hour > 12)).then(hour).otherwise(from_twelve)
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    return hour * 3600 + pl.col("minute").cast(pl.Int32) * 60 + second


def _drop_midnight(values: pl.Series) -> pl.Series:
    days = values.cast(pl.Date)
    return days if (days.cast(values.dtype) == values).all() else values


def parse_times(column: RawColumn) -> TypedColumn:
    """Read times of day and durations as hours: 9:15 is 9.25."""
    parts = column.text.str.to_lowercase().str.extract_groups(patterns.TIME).struct.unnest()
    sign = pl.when(pl.col("minus").is_null()).then(1).otherwise(-1)
    hours = parts.select(sign * _clock_seconds() / 3600).to_series().alias(column.name)
    column.reject(hours.is_null() & column.text.is_not_null(), Message("holds times"))
    return column.typed(hours, "number", unit=HOURS)


def numbers_to_dates(numbers: pl.Series) -> pl.Series:
    """Read 2024, 202401, 20240131, Excel's serial numbers and Unix times. The rest become null."""
    number = pl.first().cast(pl.Float64)

    def from_digits(padding: str) -> pl.Expr:
        digits = number.cast(pl.Int64, strict=False).cast(pl.String) + padding
        return digits.str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False)

    def from_epoch(epoch: datetime, unit_seconds: float) -> pl.Expr:
        milliseconds = (number * unit_seconds * 1000).round().cast(pl.Int64, strict=False)
        return pl.lit(epoch) + (milliseconds * 1000).cast(pl.Duration("us"))

    values = pl.coalesce(
        pl.when(number.is_between(1000, 2999) & (number % 1 == 0)).then(from_digits("0101000000")),
        # Below this, 2013.5 is likelier a year than a day in 1905.
        pl.when(number.is_between(3000, 99_999)).then(from_epoch(_EXCEL_EPOCH, SECONDS_A_DAY)),
        pl.when(number.is_between(1000_01, 2999_12)).then(from_digits("01000000")),
        pl.when(number.is_between(1e7, 3e7)).then(from_digits("000000")),
        pl.when(number.is_between(1e8, 5e9)).then(from_epoch(_UNIX_EPOCH, 1)),
        pl.when(number.is_between(1e11, 5e12)).then(from_epoch(_UNIX_EPOCH, 0.001)),
    )
    return _drop_midnight(numbers.to_frame().select(values).to_series().alias(numbers.name))
