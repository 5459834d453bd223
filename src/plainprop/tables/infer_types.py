"""Deciding what each column of a table holds. Files and frames both come through here."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from plainprop.errors import CellText, Message, PlainpropError, notify
from plainprop.formatting import quoted
from plainprop.tables import dates, parse, patterns
from plainprop.tables.parse import RawColumn, ReadContext, TypedColumn, parse_levels
from plainprop.tables.patterns import DATE_NAME, LAB_NOTE, cell_type, normalize_cell, sample_cells
from plainprop.tables.table import ColumnFormat, Table

_Parser = Callable[[RawColumn], TypedColumn]

_SAMPLE_CELLS = 300
_FEW_LEVELS = 15
_MICROSECONDS_AN_HOUR = 3.6e9
_USUAL_NUMBER_TYPES = {pl.Float64, pl.Float32, pl.Int64, pl.Int32}


def infer_column_types(frame: pl.DataFrame, context: ReadContext) -> Table:
    """Return the table with every column typed."""
    originals = frame.get_columns()
    typed: dict[str, TypedColumn] = {}
    for cells in originals:
        with suppress(PlainpropError):
            typed[cells.name] = _type_column(RawColumn(cells, context))
    if len(typed) < frame.width:  # the columns that left no doubt may settle the others
        context = replace(context, neighbors=[how for _, how in typed.values()])
    pairs = [typed.get(c.name) or _type_column(RawColumn(c, context)) for c in originals]
    if any(values is not cells for (values, _), cells in zip(pairs, originals, strict=True)):
        frame = pl.DataFrame([values for values, _ in pairs])
    if context.known:
        formats = [context.known.get(how.name, how) for _, how in pairs]
    else:
        gaps, is_turned = "\n".join(context.options.gap), bool(context.options.transpose)
        width = 0 if context.named else frame.width
        formats = [
            replace(how, na_values=gaps, table_width=width, is_transposed=is_turned)
            for how in _mark_identifiers(pairs, context)
        ]
    return Table(frame, tuple(formats), context.row_numbers, (), context.named, context.layout)


def _type_column(column: RawColumn) -> TypedColumn:
    cells = column.cells
    # A frame for prediction may have thousands of columns of sound numbers.
    if column.known and column.context.is_typed and not column.na_values:
        is_number = column.kind == "number" and type(cells.dtype) in _USUAL_NUMBER_TYPES
        if is_number and math.isfinite(cells.sum()):
            return cells, column.known
    try:
        values, how = _convert(column)
    except PlainpropError:
        if column.is_unused and column.context.neighbors is not None:
            return column.typed(cells, "category")
        raise
    return column.typed(values, "empty") if values.null_count() == len(cells) else (values, how)


def _convert(column: RawColumn) -> TypedColumn:
    """Convert a column by its present type."""
    cells = column.cells = dates.periods_to_dates(column.cells)
    dtype, kind, context = cells.dtype, column.kind, column.context
    if dtype.is_nested() or isinstance(dtype, pl.Binary | pl.Object | pl.Extension):
        raise PlainpropError(
            'Column "{name}" holds values of type {type}, but a cell must be one number, '
            "text or date. Split the column, or leave it out.",
            name=column.name,
            type=str(dtype),
        )
    if kind == "category":
        return _parse_codes(column)
    is_open = kind is None and (dtype == pl.String or not context.in_memory)
    may_be_months = (is_open or kind == "date") and dates.may_be_months(cells)
    if may_be_months and (months := dates.parse_months(column)):
        return months
    if dtype.is_numeric():
        decimal = "." if dtype.is_float() and not context.is_typed else ""
        return _finish_numbers(column, cells, decimal)
    if dtype.is_temporal():
        return _convert_temporal(column)
    if dtype == pl.Boolean and kind == "number":
        return column.typed(cells.cast(pl.Int8), "number")
    if kind is None and dtype != pl.String:
        return _parse_codes(column)
    values, how = _convert_text(column)
    is_guess = kind is None and how.kind == "number" and not how.unit
    if is_guess and context.is_typed and parse.loses_distinctions(cells, values):
        column.kind = "category"
        return _parse_codes(column)
    return values, how


def _convert_temporal(column: RawColumn) -> TypedColumn:
    values = column.cells
    is_date = values.dtype in (pl.Date, pl.Datetime)
    if column.kind not in (None, "date" if is_date else "number"):
        holds = Message("holds numbers") if is_date else Message("holds dates")
        column.reject(values.is_not_null(), holds)
    if not is_date:
        hours = values.cast(pl.Duration("us")).to_physical() / _MICROSECONDS_AN_HOUR
        return column.typed(hours, "number", unit=parse.HOURS)
    zone = getattr(values.dtype, "time_zone", None) or ""
    if zone and column.known:
        values = values.dt.convert_time_zone(column.known.zone or "UTC")
    return column.typed(values, "date", zone=zone)


def _convert_text(column: RawColumn) -> TypedColumn:
    cells, context = column.cells.cast(pl.String), column.context
    # Short cuts spare plain numbers and ISO dates many passes over their cells.
    point_is_sure = context.layout.separator == "," and context.options.decimal != "comma"
    for mark in ".,":
        values = parse.cast_plain_numbers(cells, mark, mark == "." and point_is_sure)
        if values is not None:
            return _finish_numbers(column, values, mark if values.dtype.is_float() else "")
    days = None if column.kind == "number" or column.na_values else dates.parse_iso_dates(cells)
    if days is not None:
        return column.typed(days, "date")
    counts = Counter(sample_cells(column.text, 20)) if column.kind else _count_sample(column)
    if not counts:
        nulls = column.text.cast(pl.Date if column.kind == "date" else pl.Float64)
        return column.typed(nulls, "empty")
    if column.kind is None:
        return _guess_parser(counts, column)(column)
    types = set(map(cell_type, counts))
    if column.kind == "date" and types != {"number"}:
        return dates.parse_dates(column)
    had_times = column.known and column.known.unit == parse.HOURS
    return dates.parse_times(column) if had_times and "time" in types else _parse_numbers(column)


def _count_sample(column: RawColumn) -> Counter[str]:
    """Count a sample of `column.text`. Most categories are spared the making of all of it."""
    sample = Counter(sample_cells(column.cells, _SAMPLE_CELLS))
    filled: Counter[str] = Counter()
    for cell, count in sample.items():
        if (text := normalize_cell(cell)).lower() not in column.missing_words:
            filled[text] += count
    is_enough = 2 * filled.total() > sample.total()
    return filled if is_enough else Counter(sample_cells(column.text, _SAMPLE_CELLS))


def _parse_numbers(column: RawColumn) -> TypedColumn:
    return _finish_numbers(column, *parse.parse_numbers(column))


def _finish_numbers(column: RawColumn, values: pl.Series, mark: str, unit: str = "") -> TypedColumn:
    """Clean numbers, and read them as dates if the user or the column's name says so."""
    values = parse.clean_numbers(column, values)
    if column.kind == "date":
        days = dates.numbers_to_dates(values)
        column.reject(days.is_null() & values.is_not_null(), Message("holds dates"))
        return column.typed(days, "date")
    # A file's column called "date" may hold Excel's serial numbers, or 20240131.
    if column.kind is None and not column.context.in_memory and DATE_NAME.search(column.name):
        is_recent = values.is_between(25_000, 60_000).all() or values.is_between(1.9e7, 2.1e7).all()
        days = dates.numbers_to_dates(values)
        if is_recent and days.null_count() == values.null_count():
            if not column.is_unused:
                notify('The numbers in column "{name}" were read as dates.', name=column.name)
            return column.typed(days, "date")
    return column.typed(values, "number", decimal=mark, unit=unit)


def _parse_codes(column: RawColumn) -> TypedColumn:
    """Read levels. Any that might pass for numbers get a type that tells the next reader not to."""
    levels, how = parse_levels(column)
    is_open = not column.known and levels.dtype == pl.String
    if is_open and re.search(r"\d", "".join(sample_cells(levels, _SAMPLE_CELLS))):
        return levels.cast(pl.Categorical), how
    return levels, how


def _parse_mixture(column: RawColumn) -> TypedColumn:
    """Read whole numbers and words as levels, with a notice."""
    if not column.is_unused:
        words = column.text.filter(~column.text.str.contains("^[0-9]+$"))
        notify(
            'Column "{name}" was read as categories, since it has words among its numbers{words}.',
            name=column.name,
            words=CellText(": {words}", words=quoted(words.unique(maintain_order=True), 3)),
        )
    return _parse_codes(column)


def _guess_parser(counts: Counter[str], column: RawColumn) -> _Parser:
    """Guess how to read a column, from the counts of a sample of its filled cells.

    Numbers, dates and times may have a few mistyped cells among them, which parsing will name.
    """
    by_type: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, count in counts.items():
        by_type[cell_type(cell)][cell] = count
    if _is_most_of(by_type["date"], counts):
        return dates.parse_dates
    if _is_most_of(by_type["time"], counts):
        has_ratios = any(re.fullmatch("[0-9]+:[0-9]+", cell) for cell in by_type["word"])
        return parse_levels if has_ratios else dates.parse_times
    if all(re.fullmatch(r"\([0-9]{1,2}\)", cell) for cell in counts):
        return parse_levels  # (1) and (2) on their own are labels, not an accountant's losses
    numbers = by_type["number"]
    if by_type["quantity"] and _share_a_unit(by_type["quantity"]):
        numbers += by_type["quantity"]
    if not numbers:
        # Among thousands of "ND", the few numbers may lie outside the sample.
        has_numbers = (
            all(map(LAB_NOTE.fullmatch, counts)) and column.text.str.contains("^[0-9]").any()
        )
        return _parse_numbers if has_numbers else parse_levels
    are_long = all(re.fullmatch("[0-9]{15,}[0-9Xx]", cell) for cell in counts)
    if are_long and column.text.str.contains("[Xx]$").any():
        return parse_levels  # codes that end in a check digit, of which X is one
    if words := counts - numbers:
        return _guess_among_words(numbers, words)
    return parse_levels if _are_padded_codes(counts, column.text) else _parse_numbers


def _is_most_of(some: Counter[str], counts: Counter[str]) -> bool:
    """Return whether the other cells are few enough, or alike enough, to be slips among these."""
    n_others = len(counts) - len(some)
    return 5 * some.total() >= 4 * counts.total() or n_others <= min(2, len(some) - 1)


def _share_a_unit(quantities: Counter[str]) -> bool:
    """Return whether cells such as "12 kg" are amounts, and not labels such as "1st" or "2级"."""
    unit, count = parse.find_unit(quantities)
    is_shared = count >= 0.8 * len(quantities)
    has_fractions = any(re.search("[0-9][.,][0-9]", cell) for cell in quantities)
    if patterns.UNIT.fullmatch(unit):
        # Mixed units are a fault to be named, while "2L" beside "3R" is a label.
        return is_shared or has_fractions or len(unit) > 1 or any(" " in c for c in quantities)
    return is_shared and (has_fractions or count > _FEW_LEVELS)


def _guess_among_words(numbers: Counter[str], words: Counter[str]) -> _Parser:
    """Tell numbers with slips or lab notes among them from levels of which some are numbers."""
    are_whole = all(cell.isdecimal() for cell in numbers)
    if all(map(LAB_NOTE.fullmatch if are_whole else patterns.is_lab_result, words)):
        return _parse_numbers
    if len(words) >= len(numbers) and words.total() > numbers.total():
        return parse_levels
    if not are_whole:
        return _parse_numbers
    n_rows = numbers.total() + words.total()
    all_recur = min(words.values()) >= max(2, 0.02 * n_rows) and numbers.total() >= 2 * len(numbers)
    if all_recur and len(numbers) <= _FEW_LEVELS:
        return _parse_mixture  # such as 2, 3, 4 and "5more"
    n_unlike = sum(not patterns.BOUND.fullmatch(word) for word in words)
    if n_unlike >= 5 and words.total() >= 0.15 * n_rows:
        return _parse_mixture  # such as ticket numbers, some with letters
    n_padded = sum(count for cell, count in numbers.items() if re.match("0.", cell))
    return parse_levels if n_padded >= max(2, 0.5 * numbers.total()) else _parse_numbers


def _are_padded_codes(counts: Counter[str], text: pl.Series) -> bool:
    """Return whether zeros in front, as in 007, mark codes: not a month's 07, nor one stray 012."""
    if not all(cell.isdecimal() for cell in counts):
        return False
    n_padded = text.str.contains("^0[0-9]").sum()
    lengths = {len(cell) for cell in counts}
    is_calendar = max(lengths) <= 2 and patterns.CALENDAR_NAME.fullmatch(normalize_cell(text.name))
    if not n_padded or is_calendar:
        return False
    if len(lengths) == 1 and min(lengths) >= 3:
        return True
    return n_padded >= 0.05 * text.count() and (n_padded > 1 or text.count() < 8)


def _mark_identifiers(columns: list[TypedColumn], context: ReadContext) -> list[ColumnFormat]:
    """Return the columns' formats, with the kind "identifier" for row numbers and IDs."""
    inputs = {how.name for _, how in columns if how.kind != "empty"}.difference(context.keep)
    # An array's first column is never a count of its rows.
    may_count_rows = context.named or not context.in_memory
    declared, guessed = set(), set()
    for index, (values, how) in enumerate(columns):
        kind = context.kinds.get(how.name)
        if how.name not in inputs or how.kind == "date" or kind == "category":
            continue
        if kind == "identifier":
            declared.add(how.name)
        elif _is_identifier(values, context.named, may_count_rows and index == 0):
            guessed.add(how.name)
    n_targets = 0 if context.in_memory or context.keep else 1
    if len(inputs.difference(declared, guessed, context.unused)) > n_targets:
        declared |= guessed  # an only input is never taken for an identifier
    return [ColumnFormat(f.name, "identifier") if f.name in declared else f for _, f in columns]


def _is_identifier(values: pl.Series, named: bool, may_count_rows: bool) -> bool:
    """Return whether a column names its rows. `may_count_rows` allows that without an ID's name."""
    has_id_name = named and bool(patterns.ID_NAME.search(values.name))
    has_blank_name = bool(patterns.BLANK_NAME.fullmatch(values.name))
    if values.dtype == pl.String:
        return _is_unique(values, min_rows=3 if has_id_name or (has_blank_name and named) else 12)
    if not values.dtype.is_numeric() or not (has_id_name or (has_blank_name and may_count_rows)):
        return False
    if (values % 1 != 0).any() or not _is_unique(values, min_rows=3 if has_id_name else 8):
        return False
    numbers = values.drop_nulls().cast(pl.Float64).to_numpy()
    steps = np.diff(numbers)
    # Filtering or splitting a table leaves holes in its count, and shuffling leaves no order.
    is_dense = np.ptp(numbers) < 2 * len(numbers)
    if has_id_name:
        return bool(is_dense or (steps > 0).all())
    is_other_sequence = steps[0] != 1 and (steps == steps[0]).all()  # such as doses of 0, 2, 4
    return bool(is_dense and 0 <= numbers.min() <= 1 and not is_other_sequence)


def _is_unique(values: pl.Series, min_rows: int) -> bool:
    """Return whether next to no value comes twice. A few may, where rows were entered twice."""
    n_filled = values.count()
    if n_filled < max(min_rows, 0.9 * len(values)):
        return False
    head = values.head(2000)  # it rules out most columns at little cost
    return head.n_unique() >= 0.5 * head.count() and values.n_unique() >= 0.9 * n_filled
