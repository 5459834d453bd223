"""Giving each column of a table its kind and its type. Files and frames both come through here."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import polars as pl

from plainprop.errors import PlainpropError
from plainprop.tables import guess
from plainprop.tables.cells import MISSING_WORDS, look_of, narrowed, narrowed_cells, spread
from plainprop.tables.columns import ColumnFormat
from plainprop.tables.context import AmbiguousCells, Context, TypedColumn
from plainprop.tables.dates import HOURS, dates_from_numbers, iso_days, read_dates, read_times
from plainprop.tables.identifiers import is_identifier
from plainprop.tables.levels import read_levels
from plainprop.tables.names import is_needed
from plainprop.tables.numbers import finite, plain_numbers, read_numbers, whole_if_possible
from plainprop.text.formatting import quoted

_MICROSECONDS_AN_HOUR = 3.6e9
_USUAL_NUMBERS = {pl.Float64, pl.Float32, pl.Int64, pl.Int32}


@dataclass(frozen=True)
class Wishes:
    """What the user or a model has said about columns, by their names."""

    categorical: Collection[str] = ()
    dates: Collection[str] = ()
    unused: Collection[str] = ()
    keep: Collection[str] = ()
    known: Mapping[str, ColumnFormat] = field(default_factory=dict)

    def model_of(self, name: str) -> ColumnFormat | None:
        """How a model reads this column, if it uses it."""
        known = self.known.get(name)
        return known if known and is_needed(known) else None

    def kind_of(self, name: str) -> str | None:
        """The kind that a column must take, if any."""
        if known := self.model_of(name):
            return known.kind
        return "category" if name in self.categorical else "date" if name in self.dates else None

    def is_unused(self, name: str) -> bool:
        return name in self.unused or (bool(self.known) and self.model_of(name) is None)


def type_columns(
    frame: pl.DataFrame, wishes: Wishes, context: Context, named: bool
) -> tuple[pl.DataFrame, tuple[ColumnFormat, ...]]:
    """A frame with every column typed, and how each was read."""
    originals = frame.get_columns()
    text = [c for c in originals if c.dtype == pl.String and wishes.kind_of(c.name) != "category"]
    plain = plain_numbers(text, context)
    typed = [
        _first_try(*plain.get(cells.name, (cells, ".")), wishes, context) for cells in originals
    ]
    if not all(typed):
        context = replace(context, neighbours=[column.reading for column in typed if column])
    done = [
        column or _typed_or_text(cells, wishes, context)
        for cells, column in zip(originals, typed, strict=True)
    ]
    for column in done:
        if column.notice and not wishes.is_unused(column.reading.name):
            context.tell(column.notice)
    if any(column.values is not cells for column, cells in zip(done, originals, strict=True)):
        frame = pl.DataFrame([column.values for column in done])
    if wishes.known:
        return frame, tuple(wishes.known.get(c.reading.name, c.reading) for c in done)
    formats = _with_identifiers(done, wishes, named, context.in_memory)
    gaps, width = "\n".join(context.options.gap), 0 if named else len(formats)
    if gaps or width:
        formats = [replace(reading, na_values=gaps, table_width=width) for reading in formats]
    return frame, tuple(formats)


def _first_try(
    cells: pl.Series, decimal: str, wishes: Wishes, context: Context
) -> TypedColumn | None:
    """The column, unless it must wait for the others. `decimal` is the mark that numbers had."""
    if context.is_typed and not context.options.gap and (reading := _as_it_is(cells, wishes)):
        return TypedColumn(cells, reading)
    try:
        column = _typed_or_text(cells, wishes, context)
    except AmbiguousCells:
        return None
    if decimal == ".":
        return column
    return replace(column, reading=replace(column.reading, decimal=decimal))


def _as_it_is(cells: pl.Series, wishes: Wishes) -> ColumnFormat | None:
    """A short cut for sound numbers that a model knows, which a wide frame has by the thousand."""
    known = wishes.known.get(cells.name)
    if (
        known
        and known.kind == "number"
        and not known.na_values
        and type(cells.dtype) in _USUAL_NUMBERS
    ):
        return known if math.isfinite(cells.sum()) else None
    return None


def _typed_or_text(cells: pl.Series, wishes: Wishes, context: Context) -> TypedColumn:
    try:
        column = _typed(cells, wishes, context)
    except PlainpropError as error:
        may_yet_settle = isinstance(error, AmbiguousCells) and context.neighbours is None
        if may_yet_settle or not wishes.is_unused(cells.name):
            raise
        return TypedColumn(cells, ColumnFormat(cells.name, "category"))
    if column.values.null_count() == len(cells):
        return TypedColumn(column.values, ColumnFormat(cells.name, "empty"))
    return column


def _typed(cells: pl.Series, wishes: Wishes, context: Context) -> TypedColumn:
    name, dtype = cells.name, cells.dtype
    known, kind = wishes.model_of(name), wishes.kind_of(name)
    gaps = context.options.gap
    if known and known.na_values:
        gaps = (*gaps, *known.na_values.split("\n"))
    if dtype.is_numeric() and kind != "category":
        return _from_numbers(cells, kind, gaps, context, known)
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise PlainpropError(
            f'Column "{name}" holds values of type {dtype}, but a cell must be one number, text '
            "or date. Split the column, or leave it out."
        )
    if dtype.is_temporal() and kind != "category":
        return _from_temporal(cells, kind)
    if dtype == pl.Boolean and kind == "number":
        return TypedColumn(cells.cast(pl.Int8), ColumnFormat(name, "number"))
    if kind == "category" or (kind is None and dtype != pl.String):
        column = read_levels(cells, gaps, known)
        return column if known else _marked_as_levels(column)
    return _from_text(cells.cast(pl.String), kind, gaps, context, known)


def _from_numbers(
    values: pl.Series,
    kind: str | None,
    gaps: Collection[str],
    context: Context,
    known: ColumnFormat | None,
) -> TypedColumn:
    name, dtype = values.name, values.dtype
    if not dtype.is_integer() and dtype not in (pl.Float64, pl.Float32):
        values = values.cast(pl.Float64)
    for gap in gaps:
        with suppress(ValueError):
            values = values.set((values == float(gap.replace(",", "."))).fill_null(False), None)
    if not dtype.is_integer():
        values = finite(values, context, known)
        values = values if context.is_typed else whole_if_possible(values)
    guessed = kind is None and not context.in_memory and guess.is_named_as_dates(values)
    if kind == "date" or guessed:
        dates = dates_from_numbers(values)
        misfits = dates.is_null() & values.is_not_null()
        if not misfits.any():
            notice = f'The numbers in column "{name}" were read as dates.' if guessed else ""
            return TypedColumn(dates, ColumnFormat(name, "date"), notice)
        if not guessed:
            raise context.misfit(values, misfits, "dates", known)
    has_point = not context.is_typed and dtype.is_float()
    reading = ColumnFormat(name, "number", "." if has_point else "")
    if kind is None and not context.is_typed and guess.may_be_serial_dates(values):
        notice = f'If the numbers in column "{name}" are Excel\'s dates, pass --date "{name}".'
        return TypedColumn(values, reading, notice)
    return TypedColumn(values, reading)


def _from_temporal(values: pl.Series, kind: str | None) -> TypedColumn:
    name, dtype = values.name, values.dtype
    is_date = dtype in (pl.Date, pl.Datetime)
    if kind not in (None, "date" if is_date else "number"):
        raise PlainpropError(f'Column "{name}" should hold {kind}s, but its type is {dtype}.')
    if not is_date:
        hours = values.cast(pl.Duration("us")).to_physical() / _MICROSECONDS_AN_HOUR
        return TypedColumn(hours, ColumnFormat(name, "number", unit=HOURS))
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        values = values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return TypedColumn(values, ColumnFormat(name, "date"))


def _from_text(
    cells: pl.Series,
    kind: str | None,
    gaps: Collection[str],
    context: Context,
    known: ColumnFormat | None,
) -> TypedColumn:
    gap_words = MISSING_WORDS | {narrowed(gap).lower() for gap in gaps}
    if kind is None and guess.is_plainly_words(cells, gap_words):
        return read_levels(cells, gaps, None)
    if kind != "number" and (days := iso_days(cells)) is not None and not gaps:
        return TypedColumn(days, ColumnFormat(cells.name, "date"))
    text = narrowed_cells(cells)
    is_gap = text.str.to_lowercase().is_in(gap_words)
    if is_gap.any():
        text = text.set(is_gap.fill_null(False), None)
    if text.null_count() == len(text):
        nothing = text.cast(pl.Date if kind == "date" else pl.Float64)
        return TypedColumn(nothing, ColumnFormat(cells.name, "empty"))

    holds = _holds(text, kind)
    if holds == "dates":
        return read_dates(cells, text, context, known)
    if holds == "times":
        return read_times(cells, text, context, known)
    if holds == "numbers":
        column = read_numbers(cells, text, context, known)
        settled = _from_numbers(column.values, kind, gaps, context, known)
        is_date = settled.reading.kind == "date"
        return (
            settled
            if is_date
            else replace(column, values=settled.values, notice=column.notice or settled.notice)
        )
    column = read_levels(cells, gaps, None)
    if holds != "mixture":
        return column
    words = quoted(text.filter(~text.str.contains("^[0-9]+$")).unique(maintain_order=True), 3)
    notice = (
        f'Column "{cells.name}" was read as categories, since it has {words} among its numbers.'
    )
    return replace(_marked_as_levels(column), notice=notice)


def _holds(text: pl.Series, kind: str | None) -> guess.Guess:
    if kind is None:
        return guess.guess(text)
    looks = {look_of(cell) for cell in spread(text, 20)}
    if kind == "date":
        return "numbers" if looks == {"number"} else "dates"
    return "times" if "time" in looks else "numbers"


def _marked_as_levels(column: TypedColumn) -> TypedColumn:
    """Give levels that might pass for numbers a type that says otherwise to the next reader."""
    if column.values.dtype == pl.String and guess.has_digits(column.values):
        return replace(column, values=column.values.cast(pl.Categorical))
    return column


def _with_identifiers(
    columns: list[TypedColumn], wishes: Wishes, named: bool, in_memory: bool
) -> list[ColumnFormat]:
    formats = [column.reading for column in columns]
    free = [
        position
        for position, reading in enumerate(formats)
        if reading.kind != "empty" and reading.name not in wishes.keep
    ]
    found = {
        position
        for position in free
        if wishes.kind_of(formats[position].name) is None
        and is_identifier(columns[position].values, position, named, in_memory)
    }
    inputs = [p for p in free if p not in found and formats[p].name not in wishes.unused]
    # A file also holds the target. An only input is never an identifier.
    if len(inputs) <= (0 if in_memory or wishes.keep else 1):
        return formats
    return [replace(r, kind="identifier") if p in found else r for p, r in enumerate(formats)]
