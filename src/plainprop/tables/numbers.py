"""Text as numbers: decimal and thousands marks, signs, percentages and a shared unit."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plainprop.tables.cells import AMOUNT, digits_pattern, spread
from plainprop.tables.columns import ColumnFormat
from plainprop.tables.context import AmbiguousCells, Context, TypedColumn

# What any program writes, and a float holds exactly. Zeros in front would make it a code.
PLAIN = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?$"
# In such a column every point could as well part thousands, as in 1.234.
_WHOLE_OR_THOUSANDS = r"^-?(?:[0-9]+|[1-9][0-9]{0,2}\.[0-9]{3})$"
_FRACTIONS = {"%": "e-2", "‰": "e-3"}
_EXACT_IN_FLOAT = 2**53


def plain_types(
    columns: Sequence[pl.Series], context: Context, decimal: str = "."
) -> dict[str, pl.DataType]:
    """The type of each text column that holds nothing but plain numbers, found in one sweep."""
    pattern, doubt = (p.replace(r"\.", re.escape(decimal)) for p in (PLAIN, _WHOLE_OR_THOUSANDS))
    firsts = [cells[0] if cells.count() else "" for cells in columns]
    hopeful = list(compress(columns, (f is None or re.match(pattern, f) for f in firsts)))
    plain = list(compress(hopeful, _all_match(hopeful, pattern)))
    whole = _all_match(plain, "^[-0-9]+$")
    doubtful = np.zeros_like(whole)
    if not context.has_decimal_points or decimal == ",":
        doubtful = _all_match(plain, doubt) & ~whole
    return {
        cells.name: pl.Int64() if is_whole else pl.Float64()
        for cells, is_whole, is_doubtful in zip(plain, whole, doubtful, strict=True)
        if not is_doubtful
    }


def plain_numbers(columns: list[pl.Series], context: Context) -> dict[str, tuple[pl.Series, str]]:
    """The columns of plain numbers, by name, each with its decimal mark."""
    found: dict[str, tuple[pl.Series, str]] = {}
    for decimal in ".," if columns else "":
        types = plain_types(columns, context, decimal)
        text = pl.DataFrame([cells for cells in columns if cells.name in types])
        if decimal == "," and types:
            text = text.select(pl.all().str.replace(",", ".", literal=True))
        found |= {cells.name: (cells.cast(types[cells.name]), decimal) for cells in text}
        columns = [cells for cells in columns if cells.name not in types]
    return found


def _all_match(columns: list[pl.Series], pattern: str) -> NDArray[np.bool_]:
    """Whether each column matches throughout. One search over all spares a wide table thousands."""
    if not columns:
        return np.zeros(0, dtype=bool)
    matches = pl.concat(columns, rechunk=True).str.contains(pattern).fill_null(True)
    return np.asarray(matches.to_numpy().reshape(len(columns), -1).all(axis=1))


def whole_if_possible(values: pl.Series) -> pl.Series:
    """Integers where all values are whole, so that 12 and 12.0 read alike."""
    if values.dtype.is_integer() or any(value % 1 for value in filter(None, values[:8].to_list())):
        return values
    whole = values.cast(pl.Int64, strict=False)
    if whole.null_count() > values.null_count() or not (whole == values).all():
        return values
    return whole if (values.abs() < _EXACT_IN_FLOAT).all() else values


def finite(values: pl.Series, context: Context, known: ColumnFormat | None) -> pl.Series:
    """Floats with NaN as a gap. Infinity is refused, since nothing can be learned from it."""
    if math.isfinite(values.sum()):
        return values
    if (endless := values.is_infinite()).any():
        raise context.misfit(values, endless, "finite numbers", known)
    return values.fill_nan(None)


def commonest_unit(cells: Sequence[str]) -> tuple[str, int]:
    """The unit or currency that most of these cells carry, and how many do."""
    amounts = filter(None, map(AMOUNT.fullmatch, cells))
    units = Counter(filter(None, (amount["after"] or amount["before"] for amount in amounts)))
    return units.most_common(1)[0] if units else ("", 0)


def read_numbers(
    cells: pl.Series, text: pl.Series, context: Context, known: ColumnFormat | None
) -> TypedColumn:
    """Read a column of numbers. `text` is its cells, narrowed and with null for gaps."""
    unit = _unit(text, known)
    bare = _without(unit, text) if unit else text
    carries_unit = bare.str.len_bytes() < text.str.len_bytes()
    bare = _with_leading_minus(bare)
    fits = {mark: bare.str.contains(f"^[-+]?{digits_pattern(mark)}$") for mark in ".,"}
    likelier = max(fits, key=lambda mark: fits[mark].sum())
    misfits = ~fits[likelier]
    if unit in _FRACTIONS and known is None:
        # Beside 5%, a bare 7 may be 7% or 700%.
        misfits |= ~carries_unit & bare.str.contains("[1-9]")
    if misfits.any():
        raise context.misfit(cells, misfits, f"numbers in {unit}" if unit else "numbers", known)

    decimal, notice = likelier, ""
    if all(fit.all() for fit in fits.values()):
        decimal, notice = _settle_decimal(cells, bare, context, known)
    digits = bare.str.replace_many([" ", "\u00a0", "'", "." if decimal == "," else ","], [""])
    if decimal == ",":
        digits = digits.str.replace(",", ".", literal=True)
    if unit in _FRACTIONS:
        # Moving the point in the text gives just the float that 0.07 would; dividing does not.
        shifted = (digits + _FRACTIONS[unit]).zip_with(~digits.str.contains("[eE]"), digits)
        exponent = carries_unit & digits.str.contains("[eE]")
        if exponent.any():
            raise context.misfit(cells, exponent, f"numbers in {unit}", known)
        digits = shifted.zip_with(carries_unit.fill_null(False), digits)
    values = digits.cast(pl.Int64, strict=False)
    if values.null_count() > digits.null_count():
        values = digits.cast(pl.Float64)
    return TypedColumn(values, ColumnFormat(cells.name, "number", decimal, unit), notice)


def _unit(text: pl.Series, known: ColumnFormat | None) -> str:
    """The unit that the column shares. One that few cells carry is more likely a slip."""
    if known and known.unit:
        return known.unit
    sample = [cell for cell in spread(text, 200) if cell != "0"]
    unit, count = commonest_unit(sample)
    if known and unit in _FRACTIONS and unit in text.name:
        return ""  # trained on 12 under "share (%)", so 12% must not become 0.12
    in_header = re.search(rf"(?<![a-zA-Z]){re.escape(unit)}(?![a-zA-Z])", text.name[1:])
    return unit if 2 * count > len(sample) or in_header else ""


def _without(unit: str, text: pl.Series) -> pl.Series:
    spelt = pl.escape_regex(unit)
    return text.str.replace(rf"\s?{spelt}(\)?)$", "$1").str.replace(rf"^(\(?[-+]?){spelt}\s?", "$1")


def _with_leading_minus(text: pl.Series) -> pl.Series:
    """Accountants write -12.5 as (12.5), and some ledgers as 12.5-."""
    if not text.str.contains("[-)]$").any():
        return text
    return text.str.replace(r"^\(([0-9.].*)\)$", "-$1").str.replace("^([0-9].*)-$", "-$1")


def _settle_decimal(
    cells: pl.Series, bare: pl.Series, context: Context, known: ColumnFormat | None
) -> tuple[str, str]:
    """The decimal mark, and any notice, for a column whose cells fit both marks."""
    marked = bare.str.contains("[.,]")
    if not marked.any():
        return "", ""
    if context.options.decimal:
        return "." if context.options.decimal == "point" else ",", ""
    has_commas = bare.str.contains(",", literal=True).any()
    if context.neighbours is not None:
        if not has_commas and (context.in_memory or context.separator == ","):
            return ".", ""
        if decimal := context.shared("decimal") or (known.decimal if known else ""):
            return decimal, ""
        if not has_commas and not _points_hint_at_thousands(bare, context):
            return ".", ""
        if context.separator == ",":
            return ".", (
                f'The commas in column "{cells.name}" were read as thousands marks '
                f"({context.cite(cells, marked)}). If they are decimal marks, pass --decimal comma."
            )
    mark = "comma" if has_commas else "point"
    way_out = (
        "Convert the column to numbers first"
        if context.in_memory
        else "Pass --decimal point or --decimal comma to name the decimal mark"
    )
    raise AmbiguousCells(
        f'In column "{cells.name}", {context.cite(cells, marked)}: the {mark} may part thousands '
        f"or begin a fraction. {way_out}."
    )


def _points_hint_at_thousands(bare: pl.Series, context: Context) -> bool:
    """Whether there is a reason to doubt that 1.400 is a little over one."""
    if context.separator == ";":
        return True
    # A true number on a sheet has no zeros at its end, and fixed decimals would show on 950 too.
    is_fixed = context.separator and bare.str.contains(".", literal=True).all()
    return not is_fixed and bare.str.contains(r"\.[0-9]{2}0$").any()
