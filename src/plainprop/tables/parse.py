"""Converting one column's cells to numbers, dates, times or levels, and naming those that fail."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NoReturn

import numpy as np
import polars as pl

from plainprop.errors import OptionRef, PlainpropError, notify
from plainprop.formatting import SECONDS_A_DAY, quoted, shorten
from plainprop.tables import patterns
from plainprop.tables.patterns import DATE_FORMS, SPACES
from plainprop.tables.table import ColumnFormat, Kind, Layout, Notify, ReadOptions, fold_name

HOURS = "hours"
"""The unit of times of day and durations."""

_FRACTION_EXPONENTS = {"%": "e-2", "‰": "e-3"}
_DATE_ORDERS = {
    "dmy": {"a": "day", "b": "month", "c": "year"},
    "mdy": {"a": "month", "b": "day", "c": "year"},
    "ymd": {"a": "year", "b": "month", "c": "day"},
}
_EXCEL_EPOCH = datetime(1899, 12, 30)
_UNIX_EPOCH = datetime(1970, 1, 1)
_MAX_CELLS_IN_PYTHON = 64
_UNTIDY_LEVEL = rf"^$|^[{SPACES}']|[\s{SPACES}]$|\s\s|[\s&&[^ ]]|\.0+$|\p{{M}}|[\u1100-\u11ff]"


class AmbiguousColumnError(PlainpropError):
    """A column reads in two ways. The table's other columns may yet settle which."""


@dataclass(frozen=True)
class ReadContext:
    """What is known about a table, and what the user or a model says of its columns by name."""

    row_numbers: Sequence[int]
    named: bool = True
    layout: Layout = field(default_factory=Layout)
    options: ReadOptions = field(default_factory=ReadOptions)
    notify: Notify = notify
    categorical: Collection[str] = ()
    dates: Collection[str] = ()
    unused: Collection[str] = ()
    """Columns that no model will see, so that their faults do not matter."""
    keep: Collection[str] = ()
    known: Mapping[str, ColumnFormat] = field(default_factory=dict)
    neighbors: Sequence[ColumnFormat] | None = None
    """The columns that left no doubt, or None while they are still being read."""

    @property
    def in_memory(self) -> bool:
        """Whether the table is a frame or an array, for which there are no read options."""
        return self.layout.format == "memory"

    @property
    def is_typed(self) -> bool:
        """Whether numbers came with their types."""
        return self.layout.format in ("memory", "parquet")


class RawColumn:
    """A column that is yet to be converted."""

    def __init__(self, cells: pl.Series, context: ReadContext) -> None:
        self.cells = cells
        self.context = context
        self.name = name = cells.name
        known = context.known.get(name)
        self.known = known if known and known.is_required else None
        """How a model reads it, if one uses it."""
        self.is_unused = name in context.unused or (bool(context.known) and not self.known)
        self.na_values = [*context.options.gap]
        """The spellings of a missing value that the user declared, now or in training."""
        self.kind: Kind | None = None
        """The kind that it must take, if any."""
        if self.known:
            self.kind = self.known.kind
            self.na_values += self.known.na_values.splitlines()
        elif name in context.categorical:
            self.kind = "category"
        elif name in context.dates:
            self.kind = "date"

    def notify(self, *parts: str | OptionRef) -> None:
        """Tell the user, unless the column is not used."""
        if not self.is_unused:
            self.context.notify(*parts)

    def cite(self, mask: pl.Series) -> str:
        """Return text such as 'row 14 has "23..5"' for the first few cells in `mask`."""
        rows = mask.arg_true()
        cited = ", ".join(
            f'row {self.context.row_numbers[row]} has "{shorten(str(self.cells[row]), 40)}"'
            for row in rows.head(3)
        )
        return f"{cited} (and {len(rows) - 3:,} more)" if len(rows) > 3 else cited

    def reject(self, misfits: pl.Series, holds: str) -> None:
        """Raise for any cells in `misfits`, in a column that `holds` "dates" or the like."""
        rows = misfits.arg_true()
        if rows.is_empty():
            return
        cause = f'Column "{self.name}" holds {holds}, but {self.cite(misfits)}. '
        ways: list[str | OptionRef] = [
            "Correct the cell" if len(rows) == 1 else "Correct the cells"
        ]
        if not self.context.in_memory:
            gap = OptionRef("gap", shorten(str(self.cells[rows[0]]).strip(), 40))
            ways += [", or pass ", gap, " if it means a missing value"]
            if rows[0] > 2 and len(self.cells) - rows[0] <= 2 * len(rows):
                above = OptionRef("rows", f":{self.context.row_numbers[rows[0] - 1]}")
                ways += [", or pass ", above, " if the table ends there"]
        if self.known is None:
            name = [self.name] if self.context.in_memory else self.name
            ways += [", or pass ", OptionRef("categorical", name)]
        raise PlainpropError(cause, *ways, ".")

    def ask(self, mask: pl.Series, doubt: str, option: str, choices: Iterable[str]) -> NoReturn:
        """Raise the error that asks the user to choose a value of `option`."""
        cause = f'In column "{self.name}", {self.cite(mask)}: {doubt}. '
        if self.context.in_memory:
            raise AmbiguousColumnError(f"{cause}Convert the column to numbers or dates first.")
        ways = [part for choice in choices for part in (" or ", OptionRef(option, choice))]
        raise AmbiguousColumnError(cause, "Pass ", *ways[1:], ".")


@dataclass(frozen=True)
class TypedColumn:
    """A converted column."""

    values: pl.Series
    format: ColumnFormat


def _consensus(choices: Iterable[str]) -> str:
    """Return the one choice, such as a decimal mark, that columns made, or "" if there is none."""
    made = set(choices) - {""}
    return made.pop() if len(made) == 1 else ""


def clean_numbers(column: RawColumn, values: pl.Series) -> pl.Series:
    """Set missing values to null, refuse infinity, and make a file's whole numbers integers."""
    if not values.dtype.is_integer() and values.dtype not in (pl.Float64, pl.Float32):
        values = values.cast(pl.Float64)
    if column.na_values:
        codes = pl.Series(column.na_values).str.strip_chars().str.replace(",", ".")
        for code in codes.cast(pl.Float64, strict=False).drop_nulls():
            values = values.set(values.eq_missing(code), None)
    if values.dtype.is_integer():
        return values
    if not math.isfinite(values.sum()):
        column.reject(values.is_infinite(), "finite numbers")
        values = values.fill_nan(None)
    if column.context.is_typed or any(value % 1 for value in filter(None, values[:8].to_list())):
        return values
    is_exactly_whole = (values % 1 == 0) & (values.abs() < 2**53)
    return values.cast(pl.Int64) if is_exactly_whole.all() else values


def cast_plain_numbers(cells: pl.Series, decimal: str, mark_is_sure: bool) -> pl.Series | None:
    """Read text that is only plain numbers with this decimal mark quickly. Else return None.

    Unless `mark_is_sure`, marks that could all part thousands, as in 1.234, are not plain.
    """
    plain = patterns.PLAIN_NUMBER.replace(r"\.", f"[{decimal}]")
    if cells.null_count() == len(cells) or not _all_match(cells, plain):
        return None
    if _all_match(cells, "^-?(?:[0-9]+|[1-9][0-9]{0,2}[.,][0-9]{3})$"):
        whole = cells.cast(pl.Int64, strict=False)
        if whole.null_count() == cells.null_count():
            return whole
        if not mark_is_sure:
            return None
    return (cells if decimal == "." else cells.str.replace(",", ".")).cast(pl.Float64)


def _all_match(cells: pl.Series, pattern: str) -> bool:
    # The first cells mostly settle it, and a wide table has too many columns for calls to Polars.
    head = cells.slice(0, _MAX_CELLS_IN_PYTHON).to_list()
    matches = all(map(re.compile(pattern).fullmatch, [cell for cell in head if cell is not None]))
    return matches and (len(head) == len(cells) or cells.str.contains(pattern).all())


def find_unit(cells: Iterable[str]) -> tuple[str, int]:
    """Return the unit or currency that most of these cells carry, and how many do."""
    amounts = filter(None, map(patterns.AMOUNT.fullmatch, cells))
    units = Counter(filter(None, (amount["after"] or amount["before"] for amount in amounts)))
    return units.most_common(1)[0] if units else ("", 0)


def parse_numbers(column: RawColumn, text: pl.Series) -> TypedColumn:
    """Read a column of numbers. `text` is its normalized cells, with null for missing values."""
    unit = _choose_unit(column, text)
    holds = f"numbers in {unit}" if unit else "numbers"
    bare = text
    if unit:
        escaped = pl.escape_regex(unit)
        bare = bare.str.replace(rf"\s?{escaped}(\)?)$", "$1")
        bare = bare.str.replace(rf"^(\(?[-+]?){escaped}\s?", "$1")
    has_unit = bare.str.len_bytes() < text.str.len_bytes()
    if bare.str.contains("[-)]$").any():  # accountants write -12.5 as (12.5) or as 12.5-
        bare = bare.str.replace(r"^\(([0-9.].*)\)$", "-$1").str.replace("^([0-9].*)-$", "-$1")

    fits = {mark: bare.str.contains(f"^[-+]?{patterns.UNSIGNED_NUMBER[mark]}$") for mark in ".,"}
    decimal = max(fits, key=lambda mark: fits[mark].sum())
    misfits = ~fits[decimal]
    if unit in _FRACTION_EXPONENTS:
        misfits |= has_unit & bare.str.contains("[eE]")
        if column.known is None:  # beside 5%, a bare 7 may be 7% or 700%
            misfits |= ~has_unit & bare.str.contains("[1-9]")
    column.reject(misfits, holds)
    if fits["."].all() and fits[","].all():
        decimal = _choose_decimal(column, bare)

    digits = bare.str.replace_many([" ", "\u00a0", "'", "." if decimal == "," else ","], [""])
    if decimal == ",":
        digits = digits.str.replace(",", ".", literal=True)
    if unit in _FRACTION_EXPONENTS:
        # An exponent gives just the float that 0.07 would, and dividing does not.
        digits = (digits + _FRACTION_EXPONENTS[unit]).zip_with(has_unit.fill_null(False), digits)
    values = digits.cast(pl.Int64, strict=False)
    if values.null_count() > digits.null_count():
        values = digits.cast(pl.Float64)
    return TypedColumn(values, ColumnFormat(column.name, "number", decimal, unit))


def _choose_unit(column: RawColumn, text: pl.Series) -> str:
    """Return the unit that the column shares. One that few cells carry is more likely a slip."""
    if column.known and column.known.unit:
        return column.known.unit
    sample = [cell for cell in patterns.sample_cells(text, 200) if cell != "0"]
    unit, count = find_unit(sample)
    if column.known and unit in _FRACTION_EXPONENTS and unit in column.name:
        return ""  # trained on 12 under "share (%)", so 12% must not become 0.12
    is_in_name = re.search(rf"(?<![a-zA-Z]){re.escape(unit)}(?![a-zA-Z])", column.name[1:])
    return unit if 2 * count > len(sample) or is_in_name else ""


def _choose_decimal(column: RawColumn, bare: pl.Series) -> str:
    """Return the decimal mark of a column whose cells fit both marks."""
    context = column.context
    separator = context.layout.separator
    has_mark = bare.str.contains("[.,]")
    if not has_mark.any():
        return ""
    if context.options.decimal:
        return "." if context.options.decimal == "point" else ","
    has_commas = bare.str.contains(",", literal=True).any()
    if not has_commas and (context.in_memory or separator == ","):
        return "."
    if context.neighbors is not None:
        trained = column.known.decimal if column.known else ""
        if decimal := _consensus(other.decimal for other in context.neighbors) or trained:
            return decimal
        if separator == ",":
            cells = f'column "{column.name}" were read as thousands marks ({column.cite(has_mark)})'
            option = OptionRef("decimal", "comma")
            column.notify(f"The commas in {cells}. If they are decimal marks, pass ", option, ".")
            return "."
        # A true number on a sheet has no zeros at its end, and fixed decimals show on 950 too.
        has_fixed_decimals = separator and has_mark.all()
        has_odd_zeros = not has_fixed_decimals and bare.str.contains(r"\.[0-9]{2}0$").any()
        if not (has_commas or has_odd_zeros or separator == ";"):
            return "."
    doubt = f"the {'comma' if has_commas else 'point'} may part thousands or begin a fraction"
    column.ask(has_mark, doubt, "decimal", ("point", "comma"))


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


def parse_dates(column: RawColumn, text: pl.Series) -> TypedColumn:
    """Read a column of dates. `text` is its normalized cells, with null for missing values.

    Patterns find the parts, since a list of strptime formats takes 31.01.24 for a day in the year
    31, and knows no German months or Chinese weekdays.
    """
    distinct = text.drop_nulls().unique(maintain_order=True)
    lower = distinct.str.to_lowercase()
    order = _choose_date_order(column, text, lower)
    parsed = pl.repeat(None, len(lower), dtype=pl.Datetime("us"), eager=True)
    for form, pattern in DATE_FORMS.items():
        if parsed.has_nulls() and lower.str.contains(pattern).any():
            parsed = parsed.fill_null(_parse_form(lower, form, order))
    values = text.replace_strict(distinct, parsed, return_dtype=parsed.dtype)
    column.reject(values.is_null() & text.is_not_null(), "dates")
    return TypedColumn(_drop_midnight(values), ColumnFormat(column.name, "date", date_order=order))


def _choose_date_order(column: RawColumn, text: pl.Series, distinct: pl.Series) -> str:
    """Return which part of dates such as 01/02/24 is the day, or "" if there are no such dates."""
    context = column.context
    doubtful = distinct.filter(distinct.str.contains(DATE_FORMS["any order"]))
    if doubtful.is_empty() or context.options.date_order:
        return context.options.date_order or ""
    tried = {order: _parse_form(doubtful, "any order", order) for order in _DATE_ORDERS}
    if doubtful.str.contains(r"^[0-9]+\.").all():
        del tried["mdy"]  # nobody who writes dots puts the month first
    n_failed = min(values.null_count() for values in tried.values())
    fitting = {order: values for order, values in tried.items() if values.null_count() == n_failed}
    if n_failed:
        return next(iter(fitting))  # the cells that fail will be named
    trained = column.known.date_order if column.known else ""
    if "ymd" in fitting and len(fitting) > 1 and trained != "ymd":
        # 31/01/24 could be in 2031, but only if that draws the dates closer together.
        spans = {
            order: np.ptp(values.to_physical().to_numpy()) for order, values in fitting.items()
        }
        if spans.pop("ymd") >= min(spans.values()):
            del fitting["ymd"]
    first, *others = fitting
    if not others:
        return first
    if context.neighbors is not None:
        for order in (_consensus(other.date_order for other in context.neighbors), trained):
            if order in fitting:
                return order
        if all(fitting[first].equals(fitting[other]) for other in others):
            return first
    mask = text.str.to_lowercase().is_in(doubtful.implode())
    doubt = "no date shows whether the day, the month or the year comes first"
    column.ask(mask, doubt, "date_order", fitting)


def _parse_form(text: pl.Series, form: str, order: str) -> pl.Series:
    """Read the lower-case dates of one of `DATE_FORMS`, in UTC. Other cells become null."""
    parts = text.str.extract_groups(DATE_FORMS[form]).struct.unnest()
    if form == "any order":
        parts = parts.rename(_DATE_ORDERS[order])
    year = pl.col("year").cast(pl.Int32)
    year += pl.when(year >= 100).then(0).when(year < 69).then(2000).otherwise(1900)  # as in POSIX
    day = pl.col("day") if "day" in parts.columns else pl.lit("1")
    iso = pl.concat_str(year, pl.col("month").replace(patterns.MONTHS), day, separator="-")
    midnight = iso.str.to_date("%Y-%m-%d", strict=False).cast(pl.Datetime("us"))
    zone = pl.col("zone").str.replace(":", "").str.pad_end(5, "0").cast(pl.Int32).fill_null(0)
    zone_seconds = zone.sign() * (zone.abs() // 100 * 3600 + zone.abs() % 100 * 60)
    seconds = _clock_seconds().fill_null(0)
    elapsed = ((seconds - zone_seconds) * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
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


def parse_times(column: RawColumn, text: pl.Series) -> TypedColumn:
    """Read times of day and durations as hours: 9:15 is 9.25."""
    parts = text.str.to_lowercase().str.extract_groups(patterns.TIME).struct.unnest()
    hours = parts.select(_clock_seconds() / 3600).to_series().alias(column.name)
    column.reject(hours.is_null() & text.is_not_null(), "times")
    return TypedColumn(hours, ColumnFormat(column.name, "number", unit=HOURS))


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
        pl.when(number.is_between(1, 99_999)).then(from_epoch(_EXCEL_EPOCH, SECONDS_A_DAY)),
        pl.when(number.is_between(1000_01, 2999_12)).then(from_digits("01000000")),
        pl.when(number.is_between(1e7, 3e7)).then(from_digits("000000")),
        pl.when(number.is_between(1e8, 5e9)).then(from_epoch(_UNIX_EPOCH, 1)),
        pl.when(number.is_between(1e11, 5e12)).then(from_epoch(_UNIX_EPOCH, 0.001)),
    )
    return _drop_midnight(numbers.to_frame().select(values).to_series().alias(numbers.name))


def level_text(values: pl.Series) -> pl.Series:
    """Return values as the text of levels, which is the same for 3, 3.0 and "3"."""
    if values.dtype.is_float():
        # Adding 0.0 turns -0.0 into 0.0.
        return (values.fill_nan(None) + 0.0).cast(pl.String).str.strip_suffix(".0")
    return values if values.dtype == pl.String else values.cast(pl.String)


def level_key(level: str) -> str:
    """Return what spellings of one level share, whatever their case, width or final full stop."""
    return fold_name(level).rstrip(".。") or level


def boolean_levels(levels: Sequence[str]) -> dict[str, str]:
    """Return the levels that "0" and "1" mean, as which pandas and LibreOffice save booleans."""
    digits = {"false": "0", "true": "1"}
    return {digits[level.lower()]: level for level in levels if level.lower() in digits}


def parse_levels(column: RawColumn) -> TypedColumn:
    """Read a column as a category, with one spelling for each level.

    Letter case is left alone in a known column, whose levels the model matches for itself.
    """
    if column.cells.dtype == pl.Boolean:
        return TypedColumn(column.cells, ColumnFormat(column.name, "category"))
    text = level_text(column.cells)
    na_values = patterns.MISSING_MARKS.union(column.na_values)
    levels = suspects = text.unique() if len(text) > _MAX_CELLS_IN_PYTHON else text
    if len(levels) > _MAX_CELLS_IN_PYTHON:
        suspects = levels.filter(levels.str.contains(_UNTIDY_LEVEL) | levels.is_in(na_values))
    tidy = {level: _tidy_level(level, na_values) for level in {*suspects.to_list()} - {None}}
    if column.known and column.known.digits:
        # Excel drops the zeros of 007 whenever it saves a CSV file.
        codes = filter(str.isdecimal, levels.drop_nulls())
        tidy |= {code: code.zfill(column.known.digits) for code in codes}
    if changes := {level: spelling for level, spelling in tidy.items() if spelling != level}:
        levels = text = text.replace(changes)
    if column.known:
        return TypedColumn(text, column.known)
    levels = levels.unique().drop_nulls()
    if variants := _find_variants(text, levels):
        text = text.replace(variants)
        column.notify(
            f'In column "{column.name}", {quoted(variants)} became '
            f"{quoted(dict.fromkeys(variants.values()))}, the commoner spelling."
        )
    elif not changes and column.cells.dtype in (pl.Categorical, pl.Enum):
        text = column.cells
    return TypedColumn(text, ColumnFormat(column.name, "category", digits=_padded_length(levels)))


def _tidy_level(level: str, na_values: Collection[str]) -> str | None:
    level = patterns.tidy_text(level)
    if not level or level in na_values:
        return None
    return level.partition(".")[0] if re.fullmatch(r"-?[0-9]+\.0+", level) else level


def _find_variants(text: pl.Series, levels: pl.Series) -> dict[str, str]:
    """Map the rarer spellings of each level to its commonest one."""
    if len(levels) > _MAX_CELLS_IN_PYTHON:
        keys = levels.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".。")
        n_keys = keys.n_unique()
    else:
        n_keys = len(set(map(level_key, levels.to_list())))
    if n_keys == len(levels):
        return {}
    counts = dict(text.drop_nulls().alias("level").value_counts().iter_rows())
    spellings = defaultdict(list)
    for level in sorted(counts, key=lambda level: (-counts[level], level)):
        spellings[level_key(level)].append(level)
    has_short_codes = any(len(key) <= 2 and key not in patterns.SHORT_WORDS for key in spellings)
    variants: dict[str, str] = {}
    for key, (commonest, *rarer) in spellings.items():
        # Codes such as AA, Aa and aa are each meant, unless the second is rare enough for a slip.
        second = counts[rarer[0]] if rarer else 0
        is_slip = second < (0.1 if second > 1 else 0.5) * counts[commonest]
        if is_slip or len(key) > 2 or not has_short_codes:
            variants |= dict.fromkeys(rarer, commonest)
    return variants


def _padded_length(levels: pl.Series) -> int:
    """Return the one length of codes such as 007 and 120, or 0 for any other levels."""
    if not all(level.isdecimal() for level in levels):
        return 0
    lengths = {len(level) for level in levels}
    is_padded = any(level.startswith("0") and level != "0" for level in levels)
    return lengths.pop() if is_padded and len(lengths) == 1 else 0
