"""A model's answers as columns beside the user's own."""

import math
from pathlib import Path

import numpy as np
import polars as pl

from plainprop.arrays import Floats
from plainprop.cli.loading import Rows
from plainprop.data.oddities import InputWarnings, check_inputs
from plainprop.errors import notify
from plainprop.model import Model
from plainprop.tables.table import Table
from plainprop.text.formatting import quoted

MARK = "warning"
_DIGITS = 7
"""Networks work in float32, so further digits would be noise."""


def answer_columns(model: Model, y_pred: Floats, half_widths: Floats | None = None) -> pl.DataFrame:
    """predicted_<target>, and then probability_<class>, or low_ and high_<target>."""
    target, columns = model.target, []
    if target.classes:
        positions = target.decide(y_pred)
        for k, (name, classes) in enumerate(zip(target.names, target.classes, strict=True)):
            labels = pl.Series(f"predicted_{name}", classes.tolist(), strict=False)
            columns.append(labels.gather(positions[:, k]))
        for name, shares in zip(target.output_names, y_pred.T, strict=True):
            columns.append(pl.Series(f"probability_{name}", shares).round_sig_figs(_DIGITS))
        return pl.DataFrame(columns)
    for k, name in enumerate(target.names):
        decimals = _DIGITS - math.floor(math.log10(abs(model.coding.scale[k]) or 1.0))
        shifts = {"predicted": 0.0}
        if half_widths is not None:
            shifts |= {"low": -half_widths[k], "high": half_widths[k]}
        for prefix, shift in shifts.items():
            numbers = np.round(y_pred[:, k] + shift, max(decimals, 0))
            columns.append(pl.Series(f"{prefix}_{name}", numbers))
    return pl.DataFrame(columns)


def marks(input_warnings: InputWarnings) -> pl.Series:
    """For each row, why its prediction deserves less trust; null if there is no reason."""
    findings = {
        "blank": input_warnings.unexpected_missing,
        "unknown level": input_warnings.unknown_levels,
        "far outside the training range": input_warnings.out_of_range,
    }
    words = pl.Series(MARK, [None], pl.String).clear(len(input_warnings.missing))
    odd = np.flatnonzero(np.any([mask.any(axis=1) for mask in findings.values()], axis=0))
    if not len(odd):
        return words
    # Rows are odd in few different ways, so each way is put into words once.
    cells = np.hstack([mask[odd] for mask in findings.values()])
    packed = np.ascontiguousarray(np.packbits(cells, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, firsts, ways = np.unique(keys, return_index=True, return_inverse=True)
    names = np.array(input_warnings.names)
    texts = [
        "; ".join(
            f"{what}: {', '.join(names[mask[row]])}"
            for what, mask in findings.items()
            if mask[row].any()
        )
        for row in odd[firsts]
    ]
    return words.scatter(odd, pl.Series(texts).gather(ways))


def predictions(
    model: Model, rows: Rows, half_widths: Floats | None = None
) -> tuple[pl.DataFrame, InputWarnings]:
    """The answer columns and the marks, with a row for each of the table's. It is quiet."""
    input_warnings = check_inputs(model.encoder, rows.values)
    added = answer_columns(model, model.predict_raw(rows.values), half_widths)
    added = added.with_columns(marks(input_warnings))
    if rows.table.ragged:
        places = pl.Series([None], dtype=pl.Int64).clear(rows.table.frame.height)
        places.scatter(rows.used, np.arange(len(rows.used)))
        added = pl.DataFrame([column.gather(places) for column in added])
        added = added.with_columns(
            added[MARK].scatter(list(rows.table.ragged), "too few or too many cells")
        )
    return added, input_warnings


def own_columns(table: Table, output: str | None) -> pl.DataFrame:
    """The user's columns as typed, or for Parquet in their types."""
    own = table.as_typed()
    if output is not None and Path(output).suffix.lower() == ".parquet":
        return table.frame.rename(dict(zip(table.frame.columns, own.columns, strict=True)))
    return own


def beside(own: pl.DataFrame, added: pl.DataFrame) -> pl.DataFrame:
    """Ours keep their names, so that nobody mistakes an earlier prediction for this one."""
    taken, names = {*own.columns, *added.columns}, own.columns
    clashes = [name for name in names if name in added.columns]
    for name in clashes:
        other = f"{name}_earlier"
        while other in taken:
            other += "_earlier"
        names[names.index(name)] = other
    if clashes:
        notify(f"The table already has {quoted(clashes)}, now with _earlier added to the name.")
    return pl.DataFrame([*(c.alias(name) for c, name in zip(own, names, strict=True)), *added])
