"""Whether a file's target holds classes or numbers."""

import re

import polars as pl

from plainprop.data.targets import MOST_CLASSES, Task
from plainprop.errors import PlainpropError
from plainprop.options import Options
from plainprop.text.formatting import quoted

_MOST_CODES = 10
_MOST_NAMED_CODES = 100
_CLASS_WORDS = re.compile(
    r"(?<![a-z])(class|label|category|type|kind|species|digit|klasse)|类|标签|型号|故障|品种",
    re.IGNORECASE,
)


def guess_task(targets: pl.DataFrame, options: Options) -> Task:
    """Labels and pairs of values are classes. The targets have no gaps."""
    if labels := [cells.name for cells in targets if not cells.dtype.is_numeric()]:
        if amounts := [c.name for c in targets if c.dtype.is_numeric() and c.n_unique() > 2]:
            raise PlainpropError(
                f"One model cannot predict both classes ({quoted(labels)}) and numbers "
                f"({quoted(amounts)}). Train one for each kind."
            )
        return "classification"
    if all(cells.n_unique() <= 2 for cells in targets):
        return "classification"
    is_coded = targets.width == 1 and _are_codes(targets.to_series(), options)
    return "classification" if is_coded else "regression"


def could_be_either(targets: pl.DataFrame) -> bool:
    if not all(cells.dtype.is_numeric() for cells in targets):
        return False
    levels = [cells.unique().to_numpy() for cells in targets]
    most = MOST_CLASSES if not (levels[0] % 1).any() else min(_MOST_CODES, targets.height / 2)
    return all(len(found) <= (most if targets.width == 1 else 2) for found in levels)


def _are_codes(cells: pl.Series, options: Options) -> bool:
    """Codes are few, repeated, and counted from 0 or 1. Marks such as 3 to 8 are amounts."""
    levels = cells.unique().sort().to_numpy()
    if (levels % 1).any():
        return False
    if options.class_weight or options.output == "softmax" or options.loss == "cross_entropy":
        return True
    if 2 * len(levels) > len(cells):
        return False
    if _CLASS_WORDS.search(cells.name):
        return len(levels) <= _MOST_NAMED_CODES
    return len(levels) <= _MOST_CODES and levels[0] in (-1, 0, 1) and levels[-1] <= len(levels) + 1


def as_labels(cells: pl.Series) -> pl.Series:
    """Classes that are written as whole numbers become integers; codes such as 007 stay text."""
    if cells.dtype.is_float():
        whole = cells.cast(pl.Int64, strict=False)
        return whole if whole.eq_missing(cells).all() else cells
    if cells.dtype.is_integer() or cells.dtype == pl.Boolean:
        return cells
    text = cells.cast(pl.String)
    whole = text.cast(pl.Int64, strict=False)
    return whole if whole.cast(pl.String).eq_missing(text).all() else text
