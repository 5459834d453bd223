"""What `sensitivity` works out and prints."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from plainprop.cli.loading import Rows
from plainprop.cli.terminal import figure, say, shortened, show_json, show_table
from plainprop.data.schema import Schema
from plainprop.errors import PlainpropError
from plainprop.explain.curves import sensitivity
from plainprop.explain.importance import importance
from plainprop.explain.outputs import announce_output, pick_output
from plainprop.explain.responses import respond
from plainprop.explain.shapley import shapley_values
from plainprop.explain.varying import rows_to_explain
from plainprop.model import Model
from plainprop.report.effect_sentences import effect_sentence, output_name
from plainprop.report.wording import Words, cell_text
from plainprop.text.formatting import counted

_MOST_LINES = 25
_MOST_POINTS = 11
_MOST_SENTENCES = 8
_SHAPLEY_ROWS = 1_000
_BAR = 20

_RANKINGS = {
    "permutation": "Importance: the R2 {against} that is lost when a column is shuffled.",
    "derivative": "Mean size of the slope of {output}, per unit of each column (for a category, "
    "per change of level). Only columns in the same unit can be compared.",
    "sobol": "Sobol indices: each column's share of the variance of the answers, in total and "
    "alone. The difference comes from interactions.",
    "miv": "Mean impact value: the change in {output} as a column goes from 90% to 110%.",
    "garson": "Garson's importance for {output}, from the sizes of the weights alone.",
    "olden": "Olden's importance for {output}, from the products of the weights alone.",
}
_CURVES = {
    "sweep": 'Mean of {output} with "{column}" at each value; 8 rows in 10 lie from low to high.',
    "ale": 'Accumulated local effect of "{column}" on {output}, within two standard errors.',
    "derivative": 'Slope of {output} per unit of "{column}"; 8 rows in 10 lie from low to high.',
}


@dataclass(frozen=True)
class Block:
    heading: str
    header: list[str]
    lines: list[list[Any]]


@dataclass(frozen=True, eq=False)
class Sheet:
    name: str
    """The table's key in JSON."""
    table: pl.DataFrame
    """In full. The blocks may be shorter."""
    blocks: list[Block]
    effects: list[str] = field(default_factory=list)


def ranking_sheet(model: Model, rows: Rows, method: str, output: str | None) -> Sheet:
    table = importance(model, rows.X, rows.y, method, output=output)
    if method == "sobol":
        alone = importance(model, rows.X, method="sobol_first", output=output)
        alone = alone.select("column", first_order="importance")
        table = table.join(alone, "column", maintain_order="left")
    position, largest = pick_output(model.target, output), np.abs(table["importance"]).max()
    heading = _RANKINGS[method].format(
        output=output_name(model, position, Words()),
        against="against the model's own answers" if rows.y is None else "against the truth",
    )
    is_share = method in ("permutation", "sobol", "garson")
    lines = [
        [
            shortened(name),
            *(f"{round(x, 3) + 0.0:.3f}" if is_share else figure(x, 3) for x in numbers),
            _bar(numbers[0], largest),
        ]
        for name, *numbers in table[:_MOST_LINES].iter_rows()
    ]
    if len(table) > _MOST_LINES:
        heading += f" These are the first {_MOST_LINES} of {len(table):,}; -o writes all."
    is_pooled = output is None and method in ("permutation", "sobol")
    effects = _effects(model, rows, table["column"].to_list(), None if is_pooled else position)
    return Sheet("importance", table, [Block(heading, [*table.columns, ""], lines)], effects)


def _bar(value: float, largest: float) -> str:
    return ("#" if value > 0 else "-") * round(_BAR * abs(value) / (largest or 1.0))


def _effects(model: Model, rows: Rows, names: list[str], output: int | None) -> list[str]:
    """Without an `output`, each sentence is about the answer that its column moves most."""
    found = (
        respond(model, rows.values, model.schema.position(name), output)
        for name in names[:_MOST_SENTENCES]
    )
    return [effect_sentence(model, one.effect, one.outputs[0], Words()) for one in found]


def curve_sheet(
    model: Model, rows: Rows, column: str | None, method: str, output: str | None
) -> Sheet:
    """Without a `column`, a curve for each."""
    schema, position = model.schema, announce_output(model.target, output)
    names, curves, blocks = schema.names if column is None else [column], [], []
    for name in names:
        curve = sensitivity(model, rows.X, name, method, output=output)
        is_category = schema.columns[schema.position(name)].kind == "category"
        picks = np.linspace(0, len(curve) - 1, _MOST_LINES if is_category else _MOST_POINTS)
        lines = [
            [_value(value, schema, name), *rest]
            for value, *rest in curve[np.unique(picks.round().astype(int))].iter_rows()
        ]
        heading = _CURVES[method].format(output=output_name(model, position, Words()), column=name)
        blocks.append(Block(heading, curve.columns, lines))
        if column is None:
            curve = curve.select(
                pl.lit(name).alias("column"), pl.col("value").cast(pl.String), pl.exclude("value")
            )
        curves.append(curve)
    return Sheet("curve", pl.concat(curves), blocks, _effects(model, rows, names, position))


def _value(cell: Any, schema: Schema, name: str) -> str:
    if isinstance(cell, float):
        return cell_text(cell, schema, schema.position(name))
    return shortened(str(cell).removesuffix(" 00:00:00"))


def shapley_sheet(
    model: Model, rows: Rows, row: int | None, output: str | None, in_full: bool
) -> Sheet:
    """One row's values, or without a `row` those of a sample or of all, against the table."""
    position = announce_output(model.target, output)
    what, numbers = (
        output_name(model, position, Words()),
        np.array(rows.table.row_numbers)[rows.used],
    )
    if row is None:
        some = (
            rows.values
            if in_full
            else rows.values[rows_to_explain(len(rows.values), _SHAPLEY_ROWS)]
        )
        found = shapley_values(model, some, rows.values, position)
        table = pl.DataFrame(found, schema=model.schema.names, orient="row")
        sizes = np.abs(found).mean(axis=0)
        lines = [
            [shortened(table.columns[k]), sizes[k], _bar(sizes[k], sizes.max())]
            for k in np.argsort(-sizes)[:_MOST_LINES]
        ]
        heading = f"Mean size of the Shapley values for {what}, over {counted(len(table), 'row')}."
        return Sheet("shapley", table, [Block(heading, ["column", "size", ""], lines)])
    if row not in numbers:
        raise PlainpropError(
            f"Row {row} holds no data. The data is in rows {numbers[0]} to {numbers[-1]}."
        )
    values = rows.values[numbers == row]
    parts = shapley_values(model, values, rows.values, position)[0]
    answer = model.predict_raw(values)[0, position]
    heading = (
        f"For row {row}, {what} is {figure(answer)}, and its mean is "
        f"{figure(answer - parts.sum())}. The columns' Shapley values make up the difference."
    )
    cells = [
        ""
        if np.isnan(value) or (column.kind == "category" and value < 0)
        else cell_text(value, model.schema, k)
        for k, (column, value) in enumerate(zip(model.schema.columns, values[0], strict=True))
    ]
    table = pl.DataFrame({"column": model.schema.names, "value": cells, "shapley": parts})
    table = table.sort(pl.col("shapley").abs(), descending=True)
    lines = [
        [shortened(name), shortened(cell), f"{part:+.3g}", _bar(part, np.abs(parts).max())]
        for name, cell, part in table[:_MOST_LINES].iter_rows()
    ]
    return Sheet("shapley", table, [Block(heading, [*table.columns, ""], lines)])


def show_sheet(sheet: Sheet, facts: dict[str, Any], json: bool) -> None:
    if json:
        show_json(facts | {sheet.name: sheet.table.to_dicts(), "effects": sheet.effects})
        return
    for k, block in enumerate(sheet.blocks):
        say("\n" * (k > 0) + block.heading)
        sides = "".join(">" if place and name else "<" for place, name in enumerate(block.header))
        show_table(block.header, block.lines, sides)
    if sheet.effects:
        say("\nMain effects, with the other columns held:")
    for sentence in sheet.effects:
        say(f"  {sentence}")
