"""Deciding what each column of a table holds. Files and frames both come through here."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Literal

import numpy as np
import polars as pl

from plainprop.errors import PlainpropError
from plainprop.tables import parse, patterns
from plainprop.tables.parse import AmbiguousColumnError, RawColumn, ReadContext, TypedColumn
from plainprop.tables.patterns import LAB_NOTE, cell_type, normalize_cell, sample_cells
from plainprop.tables.table import ColumnFormat, Notify
from plainprop.text.formatting import quoted

_Content = Literal["numbers", "dates", "times", "levels", "mixture"]

_SAMPLE_CELLS = 300
_FEW_LEVELS = 15
_MICROSECONDS_AN_HOUR = 3.6e9
_USUAL_NUMBER_TYPES = {pl.Float64, pl.Float32, pl.Int64, pl.Int32}


@dataclass(frozen=True)
class ColumnOverrides:
    """What the user or a model has said about columns, by their names."""

    categorical: Collection[str] = ()
    dates: Collection[str] = ()
    unused: Collection[str] = ()
    keep: Collection[str] = ()
    known: Mapping[str, ColumnFormat] = field(default_factory=dict)

    def model_format(self, name: str) -> ColumnFormat | None:
        """Return how a model reads this column, if it uses it."""
        known = self.known.get(name)
        return known if known and known.is_required else None

    def required_kind(self, name: str) -> str | None:
        """Return the kind that a column must take, if any."""
        if known := self.model_format(name):
            return known.kind
        if name in self.categorical:
            return "category"
        return "date" if name in self.dates else None

    def is_unused(self, name: str) -> bool:
        """Return whether no model will see this column, so that its faults do not matter."""
        return name in self.unused or (bool(self.known) and self.model_format(name) is None)


def infer_column_types(
    frame: pl.DataFrame,
    overrides: ColumnOverrides,
    context: ReadContext,
    named: bool,
    notify: Notify,
) -> tuple[pl.DataFrame, tuple[ColumnFormat, ...]]:
    """Return the frame with every column typed, and the format of each."""
    originals = frame.get_columns()
    plain = _cast_plain_numbers(originals, overrides, context)
    typed: dict[str, TypedColumn] = {}
    ambiguous = []
    for original in originals:
        cells, decimal = plain.get(original.name, (original, "."))
        try:
            typed[cells.name] = _type_column(cells, overrides, context, decimal)
        except AmbiguousColumnError:
            ambiguous.append(cells)
    if ambiguous:
        context = replace(context, neighbors=[column.format for column in typed.values()])
        typed |= {cells.name: _type_column(cells, overrides, context) for cells in ambiguous}

    columns = [typed[name] for name in frame.columns]
    for column in columns:
        if column.notice and not overrides.is_unused(column.format.name):
            notify(*column.notice)
    if any(column.values is not cells for column, cells in zip(columns, originals, strict=True)):
        frame = pl.DataFrame([column.values for column in columns])
    if overrides.known:
        return frame, tuple(overrides.known.get(c.format.name, c.format) for c in columns)
    formats = _mark_identifiers(columns, overrides, named, context.in_memory)
    na_values = "\n".join(context.options.gap)
    width = 0 if named else len(formats)
    if na_values or width:
        formats = [replace(f, na_values=na_values, table_width=width) for f in formats]
    return frame, tuple(formats)


def _cast_plain_numbers(
    columns: list[pl.Series], overrides: ColumnOverrides, context: ReadContext
) -> dict[str, tuple[pl.Series, str]]:
    """Cast all text columns of plain numbers at once, and return each with its decimal mark."""
    text = [c for c in columns if c.dtype == pl.String]
    text = [c for c in text if overrides.required_kind(c.name) != "category"]
    plain = {}
    for decimal in ".,":
        is_sure = decimal == "." and context.separator == "," and context.options.decimal != "comma"
        dtypes = find_plain_numbers(text, decimal, is_sure)
        for cells in text:
            if cells.name in dtypes:
                digits = cells.str.replace(",", ".", literal=True) if decimal == "," else cells
                plain[cells.name] = digits.cast(dtypes[cells.name]), decimal
        text = [cells for cells in text if cells.name not in plain]
    return plain


def find_plain_numbers(
    columns: Sequence[pl.Series], decimal: str, mark_is_sure: bool
) -> dict[str, pl.DataType]:
    """Return the type of each text column that holds only plain numbers with this decimal mark.

    Unless `mark_is_sure`, a column is left out if its marks could all part thousands, as in 1.234.
    """
    mark = re.escape(decimal)
    pattern = patterns.PLAIN_NUMBER.replace(r"\.", mark)
    hopeful = [c for c in columns if c.count() and (c[0] is None or re.match(pattern, c[0]))]
    plain = _select_matching(hopeful, pattern)
    dtypes: dict[str, pl.DataType] = {cells.name: pl.Float64() for cells in plain}
    if not mark_is_sure:
        for cells in _select_matching(plain, f"^-?(?:[0-9]+|[1-9][0-9]{{0,2}}{mark}[0-9]{{3}})$"):
            del dtypes[cells.name]
    return dtypes | {cells.name: pl.Int64() for cells in _select_matching(plain, "^[-0-9]+$")}


def _select_matching(columns: list[pl.Series], pattern: str) -> list[pl.Series]:
    """Return the columns that match throughout. One search spares a wide table thousands."""
    if not columns:
        return []
    matches = pl.concat(columns, rechunk=True).str.contains(pattern).fill_null(True)
    return list(compress(columns, np.all(matches.to_numpy().reshape(len(columns), -1), axis=1)))


def _type_column(
    cells: pl.Series, overrides: ColumnOverrides, context: ReadContext, decimal: str = "."
) -> TypedColumn:
    """Convert a column. `decimal` is the mark that it had, if it has been cast from text."""
    known = overrides.model_format(cells.name)
    if known and context.is_typed and not context.options.gap and _is_ready(cells, known):
        return TypedColumn(cells, known)
    try:
        column = _convert(RawColumn(cells, context, known), overrides.required_kind(cells.name))
    except PlainpropError as error:
        may_yet_settle = isinstance(error, AmbiguousColumnError) and context.neighbors is None
        if may_yet_settle or not overrides.is_unused(cells.name):
            raise
        return TypedColumn(cells, ColumnFormat(cells.name, "category"))
    if column.values.null_count() == len(cells):
        return TypedColumn(column.values, ColumnFormat(cells.name, "empty"))
    if decimal == ",":
        return replace(column, format=replace(column.format, decimal=decimal))
    return column


def _is_ready(cells: pl.Series, known: ColumnFormat) -> bool:
    """Return whether these are sound numbers for a model, which a wide frame has by thousands."""
    is_number = known.kind == "number" and type(cells.dtype) in _USUAL_NUMBER_TYPES
    return is_number and not known.na_values and math.isfinite(cells.sum())


def _convert(column: RawColumn, kind: str | None) -> TypedColumn:
    """Convert a column by its present type, to `kind` if that is given."""
    dtype = column.cells.dtype
    if dtype.is_numeric() and kind != "category":
        has_point = dtype.is_float() and not column.context.is_typed
        number_format = ColumnFormat(column.name, "number", "." if has_point else "")
        return _finish_numbers(column, TypedColumn(column.cells, number_format), kind)
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise PlainpropError(
            f'Column "{column.name}" holds values of type {dtype}, but a cell must be one number, '
            "text or date. Split the column, or leave it out."
        )
    if dtype.is_temporal() and kind != "category":
        return _convert_temporal(column.cells, kind)
    if dtype == pl.Boolean and kind == "number":
        return TypedColumn(column.cells.cast(pl.Int8), ColumnFormat(column.name, "number"))
    if kind == "category" or (kind is None and dtype != pl.String):
        levels = parse.parse_levels(column)
        return levels if column.known else _mark_as_levels(levels)
    return _convert_text(replace(column, cells=column.cells.cast(pl.String)), kind)


def _finish_numbers(column: RawColumn, numbers: TypedColumn, kind: str | None) -> TypedColumn:
    """Clean numbers, and read them as dates if the user or the column's name says so."""
    values = parse.clean_numbers(column, numbers.values)
    if kind == "date" or (kind is None and _is_named_as_dates(column, values)):
        dates = parse.numbers_to_dates(values)
        date_format = ColumnFormat(column.name, "date")
        if kind == "date":
            column.reject(dates.is_null() & values.is_not_null(), "dates")
            return TypedColumn(dates, date_format)
        if dates.null_count() == values.null_count():
            notice = f'The numbers in column "{column.name}" were read as dates.'
            return TypedColumn(dates, date_format, (notice,))
    return TypedColumn(values, numbers.format, numbers.notice)


def _is_named_as_dates(column: RawColumn, numbers: pl.Series) -> bool:
    """Return whether a file's column called "date" holds Excel's serial numbers, or 20240131."""
    if column.context.in_memory or not patterns.DATE_NAME.search(column.name):
        return False
    return numbers.is_between(25_000, 60_000).all() or numbers.is_between(1.9e7, 2.1e7).all()


def _convert_temporal(values: pl.Series, kind: str | None) -> TypedColumn:
    dtype = values.dtype
    is_date = dtype in (pl.Date, pl.Datetime)
    if kind not in (None, "date" if is_date else "number"):
        raise PlainpropError(
            f'Column "{values.name}" should hold {kind}s, but its type is {dtype}.'
        )
    if not is_date:
        hours = values.cast(pl.Duration("us")).to_physical() / _MICROSECONDS_AN_HOUR
        return TypedColumn(hours, ColumnFormat(values.name, "number", unit=parse.HOURS))
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        values = values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return TypedColumn(values, ColumnFormat(values.name, "date"))


def _convert_text(column: RawColumn, kind: str | None) -> TypedColumn:
    cells = column.cells
    missing = patterns.MISSING_WORDS | {normalize_cell(word).lower() for word in column.na_values}
    # Two short cuts spare ISO dates and most categories the passes over all their cells.
    dates = None if kind == "number" or column.na_values else parse.parse_iso_dates(cells)
    if dates is not None:
        return TypedColumn(dates, ColumnFormat(column.name, "date"))
    if kind is None:
        sample = [normalize_cell(cell) for cell in sample_cells(cells, _SAMPLE_CELLS)]
        filled = Counter(cell for cell in sample if cell.lower() not in missing)
        if 2 * filled.total() > len(sample) and _guess_content(filled, cells) == "levels":
            return parse.parse_levels(column)

    text = patterns.null_missing(patterns.normalize_cells(cells), missing)
    if text.null_count() == len(text):
        nulls = text.cast(pl.Date if kind == "date" else pl.Float64)
        return TypedColumn(nulls, ColumnFormat(column.name, "empty"))
    content = _choose_content(text, kind)
    if content == "dates":
        return parse.parse_dates(column, text)
    if content == "times":
        return parse.parse_times(column, text)
    if content == "numbers":
        return _finish_numbers(column, parse.parse_numbers(column, text), kind)
    if content == "levels":
        return parse.parse_levels(column)
    words = quoted(text.filter(~text.str.contains("^[0-9]+$")).unique(maintain_order=True), 3)
    notice = (
        f'Column "{column.name}" was read as categories, since it has {words} among its numbers.'
    )
    return replace(_mark_as_levels(parse.parse_levels(column)), notice=(notice,))


def _mark_as_levels(column: TypedColumn) -> TypedColumn:
    """Give levels that might pass for numbers a type that says otherwise to the next reader."""
    values = column.values
    if values.dtype == pl.String and re.search(r"\d", "".join(sample_cells(values, _SAMPLE_CELLS))):
        return replace(column, values=values.cast(pl.Categorical))
    return column


def _choose_content(text: pl.Series, kind: str | None) -> _Content:
    if kind is None:
        return _guess_content(Counter(sample_cells(text, _SAMPLE_CELLS)), text)
    types = set(map(cell_type, sample_cells(text, 20)))
    if kind == "date":
        return "numbers" if types == {"number"} else "dates"
    return "times" if "time" in types else "numbers"


def _guess_content(counts: Counter[str], text: pl.Series) -> _Content:
    """Guess what a column holds, from the counts of a sample of its filled cells.

    Numbers, dates and times may have a few mistyped cells among them, which parsing will name.
    """
    by_type: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, count in counts.items():
        by_type[cell_type(cell)][cell] = count
    if _is_most_of(by_type["date"], counts):
        return "dates"
    if _is_most_of(by_type["time"], counts):
        has_ratios = any(re.fullmatch("[0-9]+:[0-9]+", cell) for cell in by_type["word"])
        return "levels" if has_ratios else "times"
    if all(re.fullmatch(r"\([0-9]{1,2}\)", cell) for cell in counts):
        return "levels"  # (1) and (2) on their own are labels, not an accountant's losses
    numbers = by_type["number"]
    if _share_a_unit(by_type["quantity"]):
        numbers += by_type["quantity"]
    if not numbers:
        # Among thousands of "ND", the few numbers may lie outside the sample.
        has_numbers = all(map(LAB_NOTE.fullmatch, counts)) and text.str.contains("^[0-9]").any()
        return "numbers" if has_numbers else "levels"
    are_long = all(re.fullmatch("[0-9]{15,}[0-9Xx]", cell) for cell in counts)
    if are_long and text.str.contains("[Xx]$").any():
        return "levels"  # codes that end in a check digit, of which X is one
    if words := counts - numbers:
        return _guess_among_words(numbers, words)
    return "levels" if _are_padded_codes(counts, text) else "numbers"


def _is_most_of(some: Counter[str], counts: Counter[str]) -> bool:
    """Return whether the other cells are few enough, or alike enough, to be slips among these."""
    rest = counts - some
    are_few = rest.total() <= 0.2 * counts.total()
    return bool(some) and (are_few or (len(rest) <= 2 and len(some) > len(rest)))


def _share_a_unit(quantities: Counter[str]) -> bool:
    """Return whether cells such as "12 kg" are amounts, and not labels such as "1st" or "2级"."""
    unit, count = parse.find_unit(quantities)
    is_shared = count >= 0.8 * len(quantities)
    has_fractions = any(re.search("[0-9][.,][0-9]", cell) for cell in quantities)
    if patterns.UNIT.fullmatch(unit):
        # Mixed units are a fault to be named, while "2L" beside "3R" is a label.
        return is_shared or has_fractions or len(unit) > 1 or any(" " in c for c in quantities)
    return is_shared and (has_fractions or count > _FEW_LEVELS)


def _guess_among_words(numbers: Counter[str], words: Counter[str]) -> _Content:
    """Tell numbers with slips or lab notes among them from levels of which some are numbers."""
    are_whole = all(cell.isdecimal() for cell in numbers)
    if all(map(LAB_NOTE.fullmatch, words)) or (
        not are_whole and all(map(patterns.is_lab_result, words))
    ):
        return "numbers"
    if len(words) >= len(numbers) and words.total() > numbers.total():
        return "levels"
    if not are_whole:
        return "numbers"
    n_rows = numbers.total() + words.total()
    all_recur = min(words.values()) >= max(2, 0.02 * n_rows) and numbers.total() >= 2 * len(numbers)
    if all_recur and len(numbers) <= _FEW_LEVELS:
        return "mixture"  # such as 2, 3, 4 and "5more"
    if (
        sum(not patterns.BOUND.fullmatch(word) for word in words) >= 5
        and words.total() >= 0.15 * n_rows
    ):
        return "mixture"  # such as ticket numbers, some with letters
    n_padded = sum(count for cell, count in numbers.items() if re.match("0.", cell))
    return "levels" if n_padded >= max(2, 0.5 * numbers.total()) else "numbers"


def _are_padded_codes(counts: Counter[str], text: pl.Series) -> bool:
    """Return whether zeros in front, as in 007, mark codes: not a month's 07, nor one stray 012."""
    if not all(cell.isdecimal() for cell in counts):
        return False
    n_padded = text.str.contains("^0[0-9]").sum()
    lengths = {len(cell) for cell in counts}
    if not n_padded or (
        max(lengths) <= 2 and patterns.CALENDAR_NAME.fullmatch(normalize_cell(text.name))
    ):
        return False
    if len(lengths) == 1 and min(lengths) >= 3:
        return True
    return n_padded >= 0.05 * text.count() and (n_padded > 1 or text.count() < 8)


def _mark_identifiers(
    columns: list[TypedColumn], overrides: ColumnOverrides, named: bool, in_memory: bool
) -> list[ColumnFormat]:
    """Return the columns' formats, with the kind "identifier" for row numbers and IDs."""
    identifiers = set()
    n_inputs = 0
    for index, column in enumerate(columns):
        name = column.format.name
        if column.format.kind == "empty" or name in overrides.keep:
            continue
        may_count_rows = index == 0 and (named or not in_memory)
        if not overrides.required_kind(name) and _is_identifier(
            column.values, named, may_count_rows
        ):
            identifiers.add(name)
        elif name not in overrides.unused:
            n_inputs += 1
    if not in_memory and not overrides.keep:
        n_inputs -= 1  # a file also holds the target
    formats = [column.format for column in columns]
    if n_inputs < 1:  # an only input is never an identifier
        return formats
    return [replace(f, kind="identifier") if f.name in identifiers else f for f in formats]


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
