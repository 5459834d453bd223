"""The command `sensitivity`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from plainprop.cli import commands
from plainprop.cli.console import announce_compiling, print_json, print_table, print_text
from plainprop.data.schema import Schema
from plainprop.errors import OptionRef, PlainpropError
from plainprop.explain import partial_dependence
from plainprop.explain.importance import importance
from plainprop.explain.partial_dependence import CURVE_METHODS, compute_response
from plainprop.explain.selection import announce_output, pick_output, pick_rows
from plainprop.explain.shapley import Reasons, explain_row, shapley_values
from plainprop.formatting import counted, format_number, shorten
from plainprop.model import Model
from plainprop.model_file import load_model
from plainprop.report.sentences import cell_text, effect_sentence, output_name
from plainprop.tables.table import find_column
from plainprop.tables.write import write_table
from plainprop.translation import N_, gettext, translate
from plainprop.workflows.files import FileRows, read_rows
from plainprop.workflows.outputs import check_outputs

_MOST_EFFECTS = 8
_SHAPLEY_ROWS = 1_000
_MOST_LINES = 25
_MOST_POINTS = 11
_BAR_WIDTH = 20

_RANKING_HEADINGS = {
    "permutation": N_(
        "Importance: the R2 against {against} that is lost when a column is shuffled."
    ),
    "derivative": N_(
        "Mean size of the slope of {output}, per unit of each column (for a category, per change "
        "of level). Only columns in the same unit can be compared."
    ),
    "sobol": N_(
        "Sobol indices: each column's share of the variance of the answers, in total and alone. "
        "The difference comes from interactions."
    ),
    "miv": N_("Mean impact value: the change in {output} as a column goes from 90% to 110%."),
    "garson": N_("Garson's importance for {output}, from the sizes of the weights alone."),
    "olden": N_("Olden's importance for {output}, from the products of the weights alone."),
}
_CURVE_HEADINGS = {
    "sweep": N_(
        'Mean of {output} with "{column}" at each value; 8 rows in 10 lie from low to high.'
    ),
    "ale": N_('Accumulated local effect of "{column}" on {output}, within two standard errors.'),
    "derivative": N_(
        'Slope of {output} per unit of "{column}"; 8 rows in 10 lie from low to high.'
    ),
}
_TABLE_COLUMNS = (
    *(N_("column"), N_("importance"), N_("spread"), N_("first_order"), N_("shapley"), N_("size")),
    *(N_("value"), N_("output"), N_("low"), N_("high")),
)
"""The names in the sensitivity tables, which are translated where they head a printed one."""


@announce_compiling()
def sensitivity(args: commands.Sensitivity) -> None:
    """Rank the columns, follow one or two of them, or split one row's prediction among them."""
    method, output = _choose_method(args), args.output
    is_plot = Path(args.out or "").suffix.lower() in (".png", ".svg")
    table_file, plot_file = (None, args.out) if is_plot else (args.out, None)
    if is_plot and (not args.column or method == "derivative"):
        raise PlainpropError(
            "A plot is the sweep or ale of one column, or a surface of two. Give {--column}."
        )
    check_outputs([args.model, args.data], table_file, plot=plot_file)
    model = load_model(args.model)
    targets: Any = "optional" if method == "permutation" else "unused"
    rows = read_rows(model, args.data, args.read_options, targets)
    columns = [find_column(rows.table.frame.columns, column) for column in args.column]
    is_curve = columns or method in ("sweep", "ale")
    if is_curve or (method == "shapley" and args.row is None):
        announce_output(model.target, output)
    position = pick_output(model.target, output)
    follow = partial(partial_dependence.sensitivity, model, rows.X, method=method, output=output)

    facts: dict[str, Any] = {"task": model.target.task, "rows": len(rows.used), "method": method}
    kind = "shapley"
    if args.row is not None:
        reasons = _explain_row(model, rows, args)
        table, position = reasons.table, reasons.position
        facts |= {"base_value": reasons.base_value, "prediction": reasons.prediction}
        facts["output_name"] = _name_output(model, position, args.log_odds)
        show = partial(_print_row_shapley, reasons, args.row)
    elif method == "shapley":
        most = len(rows.used) if args.json or table_file else _SHAPLEY_ROWS
        explained = rows.values[pick_rows(len(rows.used), most)]
        values = shapley_values(model, explained, rows.values, position, args.log_odds)
        table = pl.DataFrame(values, schema=model.schema.names, orient="row")
        show = partial(_print_mean_shapley, table)
    elif len(columns) > 1:
        kind, table = "surface", follow(columns)
        show = partial(_print_surface, table, model.schema)
    elif is_curve:
        curves = {name: follow(name) for name in columns or model.schema.names}
        table = curves[columns[0]] if columns else _stack_curves(curves)
        kind, columns = "curve", list(curves)
        show = partial(_print_curves, curves, model.schema, method)
    else:
        table = _rank_columns(model, rows, method, output)
        kind, columns = "importance", table["column"].to_list()
        show = partial(_print_ranking, table, method, rows.is_labeled)
    if table_file:
        write_table(table, table_file)
    if plot_file:
        _draw(model, rows, columns, method, position, table, Path(plot_file))

    # These methods pool all outputs, so each sentence is about the one that its column moves most.
    is_pooled = output is None and method in ("permutation", "sobol")
    effects = []
    for k in map(model.schema.position, columns[:_MOST_EFFECTS]):
        response = compute_response(model, rows.values, k, None if is_pooled else position)
        effects.append(effect_sentence(model, response.effect, response.outputs[0]))
    if args.json:
        print_json(facts | {kind: table, "effects": effects})
        return
    show(_name_output(model, position, args.log_odds))
    if effects:
        print_text("", gettext("Main effects, with the other columns held:"))
        print_text(*(f"  {sentence}" for sentence in effects))


def _choose_method(args: commands.Sensitivity) -> str:
    has_row = args.row is not None
    method = args.method or ("shapley" if has_row else "sweep" if args.column else "permutation")
    if args.column and method not in CURVE_METHODS:
        raise PlainpropError(
            "{--column} draws a curve by sweep, ale or derivative, but {method} covers all the "
            "columns at once. Leave one of the two out.",
            method=method,
        )
    if (has_row or args.log_odds) and method != "shapley":
        flag = OptionRef("log_odds" if args.log_odds else "row")
        raise PlainpropError(
            "{flag} takes the method shapley, not {method}.", flag=flag, method=method
        )
    return method


def _rank_columns(model: Model, rows: FileRows, method: str, output: str | None) -> pl.DataFrame:
    table = importance(model, rows.X, rows.y if rows.is_labeled else None, method, output=output)
    if method != "sobol":
        return table
    first_order = importance(model, rows.X, method="sobol_first", output=output)
    first_order = first_order.select("column", first_order="importance")
    return table.join(first_order, "column", maintain_order="left")


def _explain_row(model: Model, rows: FileRows, args: commands.Sensitivity) -> Reasons:
    """Return the reasons for one row of the file, with its cells beside their Shapley values."""
    numbers = np.array(rows.table.row_numbers)[rows.used]
    if args.row not in numbers:
        raise PlainpropError(
            "Row {row} holds no data. The data is in rows {first} to {last}.",
            row=args.row,
            first=numbers[0],
            last=numbers[-1],
        )
    values = rows.values[numbers == args.row]
    cells = []
    for k, (column, value) in enumerate(zip(model.schema.columns, values[0], strict=True)):
        is_unknown = np.isnan(value) or (column.kind == "category" and value < 0)
        cells.append("" if is_unknown else cell_text(value, model.schema, k))
    reasons = explain_row(model, values, rows.values, args.output, args.log_odds)
    table = pl.DataFrame({"column": model.schema.names, "value": cells})
    return replace(reasons, table=table.join(reasons.table, "column", maintain_order="right"))


def _stack_curves(curves: dict[str, pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(
        curve.cast({"value": pl.String}).select(pl.lit(name).alias("column"), pl.all())
        for name, curve in curves.items()
    )


def _name_output(model: Model, position: int, log_odds: bool) -> str:
    odds = gettext('the log-odds of "{name}"', name=model.target.output_names[position])
    return odds if log_odds else output_name(model, position)


def _draw(
    model: Model,
    rows: FileRows,
    columns: Sequence[str],
    method: str,
    output: int,
    table: pl.DataFrame,
    path: Path,
) -> None:
    """Save the report's plot of one column's curve, or of the surface that is in `table`."""
    import matplotlib.style  # slow to load

    from plainprop.report import figures, plots

    values, first = rows.values, model.schema.position(columns[0])
    with matplotlib.style.context(plots.STYLE):
        if len(columns) == 1:
            response = compute_response(model, values, first, output, method == "ale")
            chart = plots.plot_response(model, values, response, [response])
        elif all(cells.dtype.is_numeric() and cells.n_unique() > 1 for cells in table[:, :2]):
            chart = plots.plot_surface(model, values, table, output)
        else:
            raise PlainpropError("A surface is drawn over two numbers that vary. Write a table.")
    figures.save_charts({path: chart})


def _print_bar_chart(table: pl.DataFrame, by: str, write: Callable[[float], str]) -> None:
    """Print the first rows of a table, each with a bar for its value in the column `by`."""
    largest = max(map(abs, table[by])) or 1.0
    lines = []
    for row in table.head(_MOST_LINES).to_dicts():
        bar = ("#" if row[by] > 0 else "-") * round(_BAR_WIDTH * abs(row[by]) / largest)
        lines.append([*(shorten(x) if isinstance(x, str) else write(x) for x in row.values()), bar])
    print_table([*map(translate, table.columns), ""], lines, "<" + ">" * (table.width - 1) + "<")
    _print_left_off(len(table))


def _print_left_off(n_lines: int) -> None:
    if n_lines > _MOST_LINES:
        text = N_("These are {shown} of {all:,}, by rank; -o writes all.")
        print_text(gettext(text, shown=_MOST_LINES, all=n_lines))


def _print_ranking(table: pl.DataFrame, method: str, has_targets: bool, output: str) -> None:
    against = gettext("the truth") if has_targets else gettext("the model's own answers")
    print_text(gettext(_RANKING_HEADINGS[method], output=output, against=against))
    is_fraction = method in ("permutation", "sobol", "garson")
    write = "{:z.3f}".format if is_fraction else partial(format_number, digits=3)
    _print_bar_chart(table, "importance", write)


def _print_curves(
    curves: dict[str, pl.DataFrame], schema: Schema, method: str, output: str
) -> None:
    for k, (column, curve) in enumerate(curves.items()):
        if k:
            print_text()
        print_text(gettext(_CURVE_HEADINGS[method], output=output, column=column))
        levels = schema.columns[schema.position(column)].levels
        if levels and len(curve) > _MOST_LINES:
            curve = curve.sort("output", descending=True)
        points = _thin(curve.rows(), _MOST_LINES if levels else _MOST_POINTS)
        lines = [[_label(schema, column, value, 36), *numbers] for value, *numbers in points]
        print_table(list(map(translate, curve.columns)), lines)
        _print_left_off(len(curve) if levels else 0)


def _print_surface(surface: pl.DataFrame, schema: Schema, output: str) -> None:
    down, across, _ = surface.columns
    text = N_('Mean of {output}, with "{down}" down and "{across}" across.')
    print_text(gettext(text, output=output, down=down, across=across))
    means = {(first, second): mean for first, second, mean in surface.iter_rows()}
    firsts = _thin(list(dict.fromkeys(surface[down])), _MOST_POINTS)
    seconds = _thin(list(dict.fromkeys(surface[across])), 6)
    lines = [[_label(schema, down, a, 16), *(means[a, b] for b in seconds)] for a in firsts]
    print_table(["", *(_label(schema, across, b, 10) for b in seconds)], lines)


def _label(schema: Schema, column: str, value: Any, width: int) -> str:
    """Write a value of an input, rounded to suit its range."""
    if isinstance(value, float):
        value = cell_text(value, schema, schema.position(column))
    return shorten(str(value).removesuffix(" 00:00:00"), width)


def _thin(items: list[Any], most: int) -> list[Any]:
    """Return at most so many evenly spaced items, the first and last among them."""
    return [items[k] for k in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]


def _print_mean_shapley(table: pl.DataFrame, output: str) -> None:
    text = N_("Mean size of the Shapley values for {output}, over {rows}.")
    print_text(gettext(text, output=output, rows=counted(len(table), "row")))
    sizes = pl.DataFrame({"column": table.columns, "size": abs(table.to_numpy()).mean(axis=0)})
    sizes = sizes.sort("size", descending=True, maintain_order=True)
    _print_bar_chart(sizes, "size", format_number)


def _print_row_shapley(reasons: Reasons, row: int, output: str) -> None:
    text = N_(
        "For row {row}, {output} is {value}, and its mean, the base value, is {base}. "
        "The columns' Shapley values make up the difference."
    )
    value, base = format_number(reasons.prediction), format_number(reasons.base_value)
    print_text(gettext(text, row=row, output=output, value=value, base=base))
    _print_bar_chart(reasons.table, "shapley", "{:+.3g}".format)
