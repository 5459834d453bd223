"""Text and numbers as dates, and times of day as hours."""

import re
from datetime import datetime

import polars as pl

from plainprop.tables.cells import DATE_FORMS, MONTHS, TIME
from plainprop.tables.columns import ColumnFormat
from plainprop.tables.context import AmbiguousCells, Context, TypedColumn

HOURS = "hours"
_MOMENT = pl.Datetime("us")
_ORDERS = {
    "dmy": {"one": "day", "two": "month", "three": "year"},
    "mdy": {"one": "month", "two": "day", "three": "year"},
    "ymd": {"one": "year", "two": "month", "three": "day"},
}
_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[ T][0-9]{2}:[0-9]{2}:[0-9]{2})?$"
_EXCEL_EPOCH, _UNIX_EPOCH = datetime(1899, 12, 30), datetime(1970, 1, 1)
_MICROSECONDS = 1_000_000


def read_dates(
    cells: pl.Series, text: pl.Series, context: Context, known: ColumnFormat | None
) -> TypedColumn:
    """Read a column of dates. `text` is its cells, narrowed and with null for gaps."""
    if text.str.contains(_ISO).all():
        moments, order = _iso_moments(text), ""
    else:
        spellings = text.drop_nulls().unique(maintain_order=True)
        lower = spellings.str.to_lowercase()
        order = _order(cells, text, lower, context, known)
        moments = text.replace_strict(spellings, _moments(lower, order), return_dtype=_MOMENT)
    if (misfits := moments.is_null() & text.is_not_null()).any():
        raise context.misfit(cells, misfits, "dates", known)
    reading = ColumnFormat(cells.name, "date", date_order=order)
    return TypedColumn(_days_if_possible(moments), reading)


def dates_from_numbers(numbers: pl.Series) -> pl.Series:
    """Read 2024, 202401, 20240131, Excel's serial numbers and Unix times. The rest are null."""
    number = pl.first().cast(pl.Float64)
    whole = number.cast(pl.Int64, strict=False).cast(pl.String)

    def spelt(padding: str) -> pl.Expr:
        return (whole + padding).str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False)

    def since(epoch: datetime, seconds: float) -> pl.Expr:
        passed = (number * seconds * 1000).round().cast(pl.Int64, strict=False) * 1000
        return pl.lit(epoch) + passed.cast(pl.Duration("us"))

    moments = (
        pl.when(number.is_between(1000, 2999) & (number % 1 == 0))
        .then(spelt("0101000000"))
        .when(number.is_between(1, 99_999))
        .then(since(_EXCEL_EPOCH, 86_400))
        .when(number.is_between(100_001, 299_912))
        .then(spelt("01000000"))
        .when(number.is_between(1e7, 3e7))
        .then(spelt("000000"))
        .when(number.is_between(1e8, 5e9))
        .then(since(_UNIX_EPOCH, 1))
        .when(number.is_between(1e11, 5e12))
        .then(since(_UNIX_EPOCH, 0.001))
        .when(number.is_between(1e13, 3e13))
        .then(spelt(""))
    )
    return _days_if_possible(numbers.to_frame().select(moments).to_series().alias(numbers.name))


def read_times(
    cells: pl.Series, text: pl.Series, context: Context, known: ColumnFormat | None
) -> TypedColumn:
    """Read times of day and durations as hours: 9:15 is 9.25."""
    parts = text.str.to_lowercase().str.extract_groups(TIME).struct.unnest()
    hours = parts.select(_seconds() / 3600).to_series().alias(cells.name)
    if (misfits := hours.is_null() & text.is_not_null()).any():
        raise context.misfit(cells, misfits, "times", known)
    return TypedColumn(hours, ColumnFormat(cells.name, "number", unit=HOURS))


def iso_days(cells: pl.Series) -> pl.Series | None:
    """A column of nothing but dates such as 2024-01-31, read the quick way."""
    if (
        not re.match(_ISO, next(iter(cells[:1]), None) or "")
        or not cells.str.len_bytes().eq(10).all()
    ):
        return None
    days = cells.str.to_date("%Y-%m-%d", strict=False, cache=False)
    return days if days.null_count() == cells.null_count() else None


def _iso_moments(text: pl.Series) -> pl.Series:
    full = (text + " 00:00:00").str.head(19).str.replace("T", " ", literal=True)
    return full.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", strict=False, cache=False)


def _days_if_possible(moments: pl.Series) -> pl.Series:
    days = moments.cast(pl.Date)
    return days if (days.cast(moments.dtype) == moments).all() else moments


def _order(
    cells: pl.Series,
    text: pl.Series,
    spellings: pl.Series,
    context: Context,
    known: ColumnFormat | None,
) -> str:
    """Which part of dates such as 01/02/24 is the day, or "" if there are none."""
    short = spellings.filter(spellings.str.contains(DATE_FORMS["short"]))
    if short.is_empty() or context.options.date_order:
        return context.options.date_order or ""
    tried = {order: _in_form(short, "short", order) for order in _ORDERS}
    if short.str.contains(r"^[0-9]+\.").all():
        del tried["mdy"]  # nobody who writes dots puts the month first
    fewest = min(moments.null_count() for moments in tried.values())
    fitting = {order: found for order, found in tried.items() if found.null_count() == fewest}
    learnt = known.date_order if known else ""
    if learnt != "ymd" and len(fitting) > 1 and "ymd" in fitting:
        # 31/01/24 could be in 2031, but only if that draws the dates closer together.
        spans = {order: _span(moments) for order, moments in fitting.items()}
        if spans.pop("ymd") >= min(spans.values()):
            del fitting["ymd"]
    first, *others = fitting
    if fewest or not others:
        return first
    if context.neighbours is not None:
        for order in (context.shared("date_order"), learnt):
            if order in fitting:
                return order
        if all(fitting[first].equals(fitting[other]) for other in others):
            return first
    ways = " or ".join(f"--date-order {order}" for order in fitting)
    way_out = "Convert the column to dates first" if context.in_memory else f"Pass {ways}"
    cited = context.cite(cells, text.str.to_lowercase().str.contains(DATE_FORMS["short"]))
    raise AmbiguousCells(
        f'In column "{cells.name}", {cited}: no date shows whether the day, the month or the year '
        f"comes first. {way_out}."
    )


def _span(moments: pl.Series) -> int:
    ticks = moments.drop_nulls().to_physical().sort()
    return ticks[-1] - ticks[0] if len(ticks) else 0


def _moments(spellings: pl.Series, order: str) -> pl.Series:
    """Each lower-case spelling as a moment, or null if it is none."""
    moments = pl.repeat(None, len(spellings), dtype=_MOMENT, eager=True)
    for form, pattern in DATE_FORMS.items():
        if moments.has_nulls() and spellings.str.contains(pattern).any():
            moments = moments.fill_null(_in_form(spellings, form, order))
    return moments


def _in_form(spellings: pl.Series, form: str, order: str) -> pl.Series:
    parts = spellings.str.extract_groups(DATE_FORMS[form]).struct.unnest()
    if form == "short":
        parts = parts.rename(_ORDERS[order])
    year = pl.col("year").cast(pl.Int32)
    year = year + pl.when(year >= 100).then(0).when(year < 69).then(2000).otherwise(1900)
    month = pl.col("month").replace({name: str(number) for name, number in MONTHS.items()})
    day = pl.col("day") if "day" in parts.columns else pl.lit("1")
    midnight = pl.concat_str(year, month, day, separator="-").str.to_date("%Y-%m-%d", strict=False)
    zone = pl.col("zone").str.replace(":", "").str.pad_end(5, "0").cast(pl.Int32).fill_null(0)
    ahead = zone.sign() * (zone.abs() // 100 * 3600 + zone.abs() % 100 * 60)
    seconds = _seconds().fill_null(0)
    passed = ((seconds - ahead) * _MICROSECONDS).round().cast(pl.Int64).cast(pl.Duration("us"))
    return parts.select(pl.when(seconds <= 86_400).then(midnight.cast(_MOMENT) + passed))[:, 0]


def _seconds() -> pl.Expr:
    """Seconds since midnight, from the parts of a clock time."""
    hour, half = pl.col("hour").cast(pl.Int32), pl.coalesce("noon", "half")
    afternoon = half.is_in(["pm", "下午"]).cast(pl.Int32)
    hour = pl.when(half.is_null() | (hour > 12)).then(hour).otherwise(hour % 12 + 12 * afternoon)
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    return hour * 3600 + pl.col("minute").cast(pl.Int32) * 60 + second
