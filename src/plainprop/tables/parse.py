"""Converting one column's cells to numbers or levels, and naming those that fail."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

import polars as pl

from plainprop.errors import CellText, Message, OptionRef, PlainpropError, notify
from plainprop.formatting import either, quoted, shorten
from plainprop.tables import patterns
from plainprop.tables.patterns import SPACES
from plainprop.tables.table import ColumnFormat, Kind, Layout, ReadOptions, fold_name

HOURS = "hours"
"""The unit of times of day and durations."""

_FRACTION_EXPONENTS = {"%": "e-2", "‰": "e-3"}
_MAX_CELLS_IN_PYTHON = 64
_UNTIDY_LEVEL = rf"^$|^[{SPACES}']|[\s{SPACES}]$|\s\s|[\s&&[^ ]]|\.0+$|\p{{M}}|[\u1100-\u11ff]"

TypedColumn = tuple[pl.Series, ColumnFormat]


@dataclass(frozen=True)
class ReadContext:
    """What is known about a table, and what the user or a model says of its columns by name."""

    row_numbers: Sequence[int]
    named: bool
    kinds: Mapping[str, Kind]
    """What the user, or else the file itself, declares."""
    keep: Collection[str]
    """Columns that are never taken for identifiers."""
    known: Mapping[str, ColumnFormat]
    """Columns that must read as they did before."""
    unused: Collection[str] = ()
    """Columns that no model will see, so that a mistyped cell leaves them as text."""
    layout: Layout = field(default_factory=Layout)
    options: ReadOptions = field(default_factory=ReadOptions)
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

    def kind_of(self, name: str) -> Kind | None:
        """Return the kind that a column must be read as, if any."""
        known = self.known.get(name)
        kind = known.kind if known and known.is_required else self.kinds.get(name)
        return None if kind == "identifier" else kind


class RawColumn:
    """A column that is yet to be converted."""

    def __init__(self, cells: pl.Series, context: ReadContext) -> None:
        self.cells = cells
        self.context = context
        self.name = name = cells.name
        self.kind = context.kind_of(name)
        known = context.known.get(name)
        self.known = known if known and known.is_required else None
        """How a model reads it, if one uses it."""
        self.is_unused = name in context.unused or (bool(context.known) and not self.known)
        self.na_values = [*context.options.gap, *(known.na_values.splitlines() if known else ())]
        """The spellings of a missing value that the user declared, now or in training."""

    @cached_property
    def missing_words(self) -> frozenset[str]:
        """What means a missing value among numbers or dates, in lower case."""
        return patterns.MISSING_WORDS | {patterns.normalize_cell(w).lower() for w in self.na_values}

    @cached_property
    def text(self) -> pl.Series:
        """The cells as normalized text, with null for `missing_words`."""
        text = patterns.normalize_cells(self.cells.cast(pl.String))
        return patterns.null_missing(text, self.missing_words)

    def typed(self, values: pl.Series, kind: Kind, **how: Any) -> TypedColumn:
        """Return converted values with their format. `how` are its other fields."""
        return values, ColumnFormat(self.name, kind, **how)

    def cite(self, mask: pl.Series) -> Message:
        """Return text such as 'row 14 has "23..5"' for the first few cells in `mask`."""
        rows, numbers = mask.arg_true(), self.context.row_numbers
        cells = {numbers[row]: shorten(str(self.cells[row]), 40) for row in rows.head(3)}
        cited = [Message('row {row} has "{cell}"', row=row, cell=cells[row]) for row in cells]
        if len(rows) > 3:
            return Message("{cells} (and {n:,} more)", cells=cited, n=len(rows) - 3)
        return Message("{cells}", cells=cited)

    def reject(self, misfits: pl.Series, holds: Message) -> None:
        """Raise for any cells in `misfits`, in a column that `holds` dates or the like."""
        rows = misfits.arg_true()
        if rows.is_empty():
            return
        way = Message("Correct the cell") if len(rows) == 1 else Message("Correct the cells")
        if not self.context.in_memory:
            gap = OptionRef("gap", shorten(str(self.cells[rows[0]]).strip(), 40))
            way = Message("{way}, or pass {gap} if it means a missing value", way=way, gap=gap)
            if rows[0] > 2 and len(self.cells) - rows[0] <= 2 * len(rows):
                above = OptionRef("rows", f":{self.context.row_numbers[rows[0] - 1]}")
                way = Message("{way}, or pass {rows} if the table ends there", way=way, rows=above)
        raise PlainpropError(
            'Column "{name}" {holds}, but {cells}. {way}.',
            name=self.name,
            holds=holds,
            cells=self.cite(misfits),
            way=self.or_categorical(way),
        )

    def or_categorical(self, way: Message) -> Message:
        """Add to a way out that the column may be read as levels, unless a model fixes its kind."""
        option = OptionRef("categorical", [self.name] if self.context.in_memory else self.name)
        return way if self.known else Message("{way}, or pass {option}", way=way, option=option)

    def refuse(self, mask: pl.Series, doubt: Message, way: Message) -> NoReturn:
        """Raise for cells that read in two ways."""
        raise PlainpropError(
            'In column "{name}", {cells}: {doubt}. {way}.',
            name=self.name,
            cells=self.cite(mask),
            doubt=doubt,
            way=way,
        )

    def ask(self, mask: pl.Series, doubt: Message, option: str, choices: Iterable[str]) -> NoReturn:
        """Raise for cells that read in two ways, between which a value of `option` chooses."""
        if self.context.in_memory:
            self.refuse(mask, doubt, Message("Convert the column to numbers or dates first"))
        options = either(OptionRef(option, choice) for choice in choices)
        self.refuse(mask, doubt, Message("Pass {options}", options=options))


def consensus(choices: Iterable[str]) -> str:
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
        column.reject(values.is_infinite(), Message("holds finite numbers"))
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


def loses_distinctions(text: pl.Series, numbers: pl.Series) -> bool:
    """Return whether different texts, such as the codes 1.1 and 1.10, became the same number."""
    is_telling = numbers != 0  # rounding leaves both 0.00 and -0.00
    spellings = text.filter(is_telling).str.strip_chars()
    return spellings.n_unique() > numbers.filter(is_telling).n_unique()


def find_unit(cells: Iterable[str]) -> tuple[str, int]:
    """Return the unit or currency that most of these cells carry, and how many do."""
    amounts = filter(None, map(patterns.AMOUNT.fullmatch, cells))
    units = Counter(filter(None, (amount["after"] or amount["before"] for amount in amounts)))
    return units.most_common(1)[0] if units else ("", 0)


def parse_numbers(column: RawColumn) -> tuple[pl.Series, str, str]:
    """Return a column's numbers, its decimal mark and its unit."""
    unit = _choose_unit(column)
    bare = column.text
    if unit:
        escaped = pl.escape_regex(unit)
        bare = bare.str.replace(rf"\s?{escaped}(\)?)$", "$1")
        bare = bare.str.replace(rf"^(\(?[-+]?){escaped}\s?", "$1")
    has_unit = bare.str.len_bytes() < column.text.str.len_bytes()
    if bare.str.contains("[-)]$").any():  # accountants write -12.5 as (12.5) or as 12.5-
        bare = bare.str.replace(r"^\(([0-9.].*)\)$", "-$1").str.replace("^([0-9].*)-$", "-$1")

    fits = {mark: bare.str.contains(f"^[-+]?{patterns.UNSIGNED_NUMBER[mark]}$") for mark in ".,"}
    decimal = max(fits, key=lambda mark: fits[mark].sum())
    misfits = ~fits[decimal]
    if unit in _FRACTION_EXPONENTS:
        misfits |= has_unit & bare.str.contains("[eE]")
        if column.known is None:  # beside 5%, a bare 7 may be 7% or 700%
            misfits |= ~has_unit & bare.str.contains("[1-9]")
    in_unit = Message("holds numbers in {unit}", unit=unit)
    column.reject(misfits, in_unit if unit else Message("holds numbers"))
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
    return values, decimal, unit


def _choose_unit(column: RawColumn) -> str:
    """Return the unit that the column shares. One that few cells carry is more likely a slip."""
    if column.known and column.known.unit:
        return column.known.unit
    sample = [cell for cell in patterns.sample_cells(column.text, 200) if cell != "0"]
    unit, count = find_unit(sample)
    is_in_name = re.search(rf"(?<![a-zA-Z]){re.escape(unit)}(?![a-zA-Z])", column.name[1:])
    if column.known:
        # Only the name can vouch for a unit that training never saw, and 12% is still not 12.
        return unit if is_in_name and unit not in _FRACTION_EXPONENTS else ""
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
        if decimal := consensus(other.decimal for other in context.neighbors) or trained:
            return decimal
        if separator == ",":
            if not column.is_unused:
                notify(
                    'The commas in column "{name}" were read as thousands marks{cells}. '
                    "If they are decimal marks, pass {--decimal comma}.",
                    name=column.name,
                    cells=CellText(" ({cells})", cells=column.cite(has_mark)),
                )
            return "."
        # A true number on a sheet has no zeros at its end, and fixed decimals show on 950 too.
        has_fixed_decimals = separator and has_mark.all()
        has_odd_zeros = not has_fixed_decimals and bare.str.contains(r"\.[0-9]{2}0$").any()
        if not (has_commas or has_odd_zeros or separator == ";"):
            return "."
    doubt = Message("the point may part thousands or begin a fraction")
    if has_commas:
        doubt = Message("the comma may part thousands or begin a fraction")
    column.ask(has_mark, doubt, "decimal", ("point", "comma"))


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
    """Read a column as a category, without stray spaces or rare slips of a common spelling.

    Letter case is left alone in a known column, whose levels the model matches for itself.
    """
    if column.cells.dtype == pl.Boolean:
        return column.typed(column.cells, "category")
    text = level_text(column.cells)
    levels = text if column.known and len(text) <= _MAX_CELLS_IN_PYTHON else _distinct(text)
    is_typed = column.cells.dtype in (pl.Categorical, pl.Enum)
    is_declared = is_typed or column.kind == "category"
    changes, keeps_zeros = _tidy_levels(column, levels, is_declared)
    if changes:
        text = text.replace(changes)
    if column.known:
        return text, column.known
    levels = _distinct(text) if changes else levels
    slips = None if is_declared else _find_slips(text, levels)
    if slips and not column.is_unused:
        common = quoted(dict.fromkeys(slips.values()))
        cells = CellText(": {rare} became {common}", rare=quoted(slips), common=common)
        notify(
            'In column "{name}", rare spellings became the common ones{cells}.',
            name=column.name,
            cells=cells,
        )
    values = text.replace(slips) if slips else column.cells if is_typed and not changes else text
    # Programs differ in the case of true and false, so that never means anything.
    is_exact = slips is None and len(boolean_levels(levels[:2].to_list())) < len(levels)
    digits = _padded_length(levels)
    return column.typed(
        values, "category", digits=digits, is_exact=is_exact, keeps_zeros=keeps_zeros
    )


def _distinct(text: pl.Series) -> pl.Series:
    return text.drop_nulls().unique() if text.has_nulls() else text.unique()


def _tidy_levels(column: RawColumn, levels: pl.Series, is_declared: bool) -> tuple[dict, bool]:
    """Return the new spelling of each untidy level, and whether 1 and 1.0 must stay apart."""
    known = column.known
    na_values = patterns.MISSING_MARKS.union(column.na_values)
    suspects = levels
    if len(levels) > _MAX_CELLS_IN_PYTHON:
        suspects = levels.filter(levels.str.contains(_UNTIDY_LEVEL) | levels.is_in(na_values))
    spaced = {level: patterns.tidy_text(level) for level in {*suspects.to_list()} - {None}}
    whole = {level: re.sub(r"^(-?[0-9]+)\.0+$", r"\1", level) for level in spaced.values()}
    renamed = [new for old, new in whole.items() if new != old and is_declared and not known]
    merges = len(set(renamed)) < len(renamed) or any(name in levels for name in renamed)
    keeps_zeros = known.keeps_zeros if known else merges
    tidy = {
        level: None if not new or new in na_values else new if keeps_zeros else whole[new]
        for level, new in spaced.items()
    }
    if known and known.digits:
        # Excel drops the zeros of 007 whenever it saves a CSV file.
        tidy |= {code: code.zfill(known.digits) for code in levels if code and code.isdecimal()}
    return {level: new for level, new in tidy.items() if new != level}, keeps_zeros


def _find_slips(text: pl.Series, levels: pl.Series) -> dict[str, str] | None:
    """Map rare spellings to the common ones. Return None if the column means its letter case."""
    if len(levels) > _MAX_CELLS_IN_PYTHON:
        keys = levels.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".。")
        n_keys = keys.n_unique()
    else:
        n_keys = len(set(map(level_key, levels.to_list())))
    if n_keys == len(levels):
        return {}
    counts = dict(text.drop_nulls().alias("level").value_counts().iter_rows())
    commonest: dict[str, str] = {}
    slips = {}
    for level in sorted(counts, key=lambda level: (-counts[level], level)):
        usual = commonest.setdefault(level_key(level), level)
        if usual == level or counts[usual] == 1:
            continue
        if n_keys == 1 or (counts[level] > 1 and counts[level] >= 0.1 * counts[usual]):
            return None  # such as AA, Aa and aa
        slips[level] = usual
    return slips


def _padded_length(levels: pl.Series) -> int:
    """Return the one length of codes such as 007 and 120, or 0 for any other levels."""
    if not all(level.isdecimal() for level in levels):
        return 0
    lengths = {len(level) for level in levels}
    is_padded = any(level.startswith("0") and level != "0" for level in levels)
    return lengths.pop() if is_padded and len(lengths) == 1 else 0
