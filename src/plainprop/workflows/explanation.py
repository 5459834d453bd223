"""Explaining a saved model: its rules, sensitivity, report and export, and how it encodes rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from plainprop import export
from plainprop.arrays import Floats
from plainprop.errors import OptionRef, PlainpropError, notify
from plainprop.explain.importance import importance
from plainprop.explain.partial_dependence import CURVE_METHODS, compute_response, sensitivity
from plainprop.explain.rules.examples import Teacher, make_teacher
from plainprop.explain.rules.extract import Rules, name_rival, rules_from_values
from plainprop.explain.rules.rule_list import add_points
from plainprop.explain.rules.text import rule_text
from plainprop.explain.selection import announce_output, pick_output, pick_rows
from plainprop.explain.shapley import Reasons, explain_row, shapley_values
from plainprop.model import Model
from plainprop.model_file import load_model
from plainprop.report.sentences import cell_text, effect_sentence, output_name
from plainprop.report.weights import describe_input, describe_target
from plainprop.tables.read import read_file
from plainprop.tables.table import ReadOptions, find_column
from plainprop.tables.write import own_cells, write_table
from plainprop.translation import gettext
from plainprop.workflows import files
from plainprop.workflows.files import FileResult, FileRows, InputSpec
from plainprop.workflows.inspection import TraceInput, UnitEncoding
from plainprop.workflows.outputs import check_outputs, check_writable
from plainprop.workflows.prediction import align_with_file, append_columns

_MOST_EFFECTS = 8
_SHAPLEY_ROWS = 1_000
_MOST_TRACED_ROWS = 1_000
_PLAIN_STEP_RATE = 0.01  # for tracing a model whose own rates do not suit plain gradient descent


@dataclass(frozen=True, eq=False)
class FileSensitivity:
    """The outcome of `sensitivity_on_file`."""

    model: Model
    n_rows: int
    method: str
    kind: str
    """What `table` holds: "importance", "curve", "surface" or "shapley"."""
    output_name: str
    """What is explained, in words."""
    is_against_targets: bool
    """Whether importance was measured against the file's targets, not the model's predictions."""
    table: pl.DataFrame
    effects: tuple[str, ...]
    """A sentence for the main effect of each of the first columns."""
    curves: dict[str, pl.DataFrame]
    """The points of `table` by column, since together they are text."""
    reasons: Reasons | None
    """Those of the one row whose Shapley values were asked for."""

    def label(self, column: str, value: Any) -> str:
        """Write a value of an input, rounded to suit its range."""
        if isinstance(value, float):
            return cell_text(value, self.model.schema, self.model.schema.position(column))
        return str(value).removesuffix(" 00:00:00")


def rules_on_file(
    model_file: str,
    data: str,
    read_options: ReadOptions,
    max_conditions: int = 20,
    max_rules: int | None = None,
    method: str = "list",
    output: str | None = None,
    table_file: str | None = None,
    changes: Mapping[str, Any] | None = None,
) -> FileResult[Rules]:
    """Extract rules for one `output`. `table_file` gets each row with the rule that decides it."""
    check_outputs([model_file, data], table_file)
    model = files.load_with_threshold(model_file, changes)
    spec = InputSpec.from_model(model)
    table = read_file(
        data, read_options, known=spec.formats(with_targets=True), every_row=table_file is not None
    )
    rows = files.select_rows(spec, table, with_targets=False)
    y_true = None
    if spec.has_targets(table):  # rules need no targets, so a row without them stays in, as NaN
        labeled = files.select_rows(spec, table, with_targets=True)
        y_true = np.full((len(rows.used), len(spec.target.names)), np.nan)
        y_true[np.isin(rows.used, labeled.used)] = labeled.y_true
    cells = table.as_typed()[rows.used]
    teacher = make_teacher(model, output, method)
    if len(model.target.classes) != 1:  # name the choice, so that it is announced only once
        output = model.target.names[teacher.target]
    elif teacher.chosen_class is not None:
        output = model.target.output_names[teacher.chosen_class]

    def extract(method: str) -> Rules:
        how = (max_conditions, method, output, max_rules)
        return rules_from_values(model, rows.values, y_true, *how, cells)

    rules = name_rival(extract(method), extract)
    if table_file is not None:
        decisions = align_with_file(_rule_decisions(rules, teacher, rows), rows)
        write_table(append_columns(own_cells(table, table_file), decisions), table_file)
    return FileResult(model, table.frame.height - len(table.not_data), rules, table_file)


def _rule_decisions(rules: Rules, teacher: Teacher, rows: FileRows) -> pl.DataFrame:
    """Return each row's rule or points and its outcome, beside the model's own prediction."""

    def as_column(outcomes: Floats) -> pl.Series:
        if rules.is_numeric:
            return pl.Series(outcomes)
        return pl.Series(rules.labels.tolist(), strict=False).gather(outcomes.astype(np.int64))

    applied = rules.apply(rows.X)
    if rules.kind == "points":
        fitting = [pl.when(pl.Series(fits)).then(k + 1) for k, fits in enumerate(applied.T)]
        blank = pl.repeat(None, len(applied))  # for a scorecard that is only a base
        numbers = pl.select(pl.concat_str(blank, *fitting, separator=" ", ignore_nulls=True))
        columns = {"rule": numbers.to_series(), "points": add_points(rules.rules, rows.values)}
    else:
        texts = pl.Series([rule_text(rules, k) for k in range(len(rules))])
        columns = {"rule": applied, "rule_text": texts.gather(applied - 1)}
    columns[f"by_rule_{rules.target_name}"] = as_column(rules.decide(rows.values))
    columns[f"predicted_{rules.target_name}"] = as_column(teacher.outcomes(rows.values))
    if rules.focus is not None and rules.kind != "class":
        columns["by_rule_probability"] = rules.chances(rows.values)[:, rules.focus]
    return pl.DataFrame(columns)


def sensitivity_on_file(
    model_file: str,
    data: str,
    read_options: ReadOptions,
    method: str | None = None,
    columns: Sequence[str] = (),
    row: int | None = None,
    output: str | None = None,
    table_file: str | None = None,
    every_row: bool = False,
    log_odds: bool = False,
) -> FileSensitivity:
    """Rank the columns, follow one or two `columns`, or split one `row`'s prediction among them.

    Shapley values are those of a sample, unless `every_row` or a `table_file` asks for all.
    A `table_file` that ends in .png or .svg gets the plot of the `columns` instead.
    """
    method = _choose_method(method, bool(columns), row, log_odds)
    plot_file = None
    if table_file and Path(table_file).suffix.lower() in (".png", ".svg"):
        plot_file, table_file = table_file, None
        if not columns or method == "derivative":
            raise PlainpropError(
                "A plot is the sweep or ale of one column, or a surface of two. Give {--column}."
            )
    check_outputs([model_file, data], table_file, plot=plot_file)
    model = load_model(model_file)
    rows = files.read_rows(
        model, data, read_options, "optional" if method == "permutation" else "unused"
    )
    columns = [find_column(rows.table.frame.columns, column) for column in columns]
    is_curve = columns or method in ("sweep", "ale")
    if is_curve or (method == "shapley" and row is None):
        announce_output(model.target, output)
    position = pick_output(model.target, output)

    effect_columns: list[str] = []
    curves: dict[str, pl.DataFrame] = {}
    kind, reasons = "shapley", None
    if row is not None:
        reasons = _row_reasons(model, rows, row, output, log_odds)
        table, position = reasons.table, reasons.position
    elif method == "shapley":
        most = len(rows.used) if every_row or table_file else _SHAPLEY_ROWS
        explained = rows.values[pick_rows(len(rows.used), most)]
        values = shapley_values(model, explained, rows.values, position, log_odds)
        table = pl.DataFrame(values, schema=model.schema.names, orient="row")
    elif len(columns) > 1:
        table, effect_columns = sensitivity(model, rows.X, columns, method, output=output), columns
        kind = "surface"
    elif is_curve:
        kind, effect_columns = "curve", columns or model.schema.names
        for name in effect_columns:
            table = curves[name] = sensitivity(model, rows.X, name, method, output=output)
        if not columns:
            table = pl.concat(
                curve.cast({"value": pl.String}).select(pl.lit(name).alias("column"), pl.all())
                for name, curve in curves.items()
            )
    else:
        table = _importances(model, rows, method, output)
        kind, effect_columns = "importance", table["column"].to_list()
    if table_file is not None:
        write_table(table, table_file)
    if plot_file:
        _draw(model, rows.values, columns, method, position, table, Path(plot_file))

    # These methods pool all outputs, so each sentence is about the one that its column moves most.
    is_pooled = output is None and method in ("permutation", "sobol")
    effects = []
    for name in effect_columns[:_MOST_EFFECTS]:
        k = model.schema.position(name)
        response = compute_response(model, rows.values, k, None if is_pooled else position)
        effects.append(effect_sentence(model, response.effect, response.outputs[0]))
    odds_name = gettext('the log-odds of "{name}"', name=model.target.output_names[position])
    return FileSensitivity(
        model=model,
        n_rows=len(rows.used),
        method=method,
        kind=kind,
        output_name=odds_name if log_odds else output_name(model, position),
        is_against_targets=rows.is_labeled,
        table=table,
        effects=tuple(effects),
        curves=curves,
        reasons=reasons,
    )


def _draw(
    model: Model,
    values: Floats,
    columns: Sequence[str],
    method: str,
    output: int,
    table: pl.DataFrame,
    path: Path,
) -> None:
    """Save the report's plot of one column's curve, or of the surface that is in `table`."""
    import matplotlib.style  # slow to load

    from plainprop.report import figures, plots

    positions = list(map(model.schema.position, columns))
    with matplotlib.style.context(plots.STYLE):
        if len(columns) == 1:
            response = compute_response(model, values, positions[0], output, method == "ale")
            chart = plots.plot_response(model, values, response, [response])
        elif all(cells.dtype.is_numeric() and cells.n_unique() > 1 for cells in table[:, :2]):
            chart = plots.plot_surface(model, values, table, output)
        else:
            raise PlainpropError("A surface is drawn over two numbers that vary. Write a table.")
    figures.save_charts({path: chart})


def _choose_method(method: str | None, has_column: bool, row: int | None, log_odds: bool) -> str:
    if method is None:
        method = "shapley" if row is not None else "sweep" if has_column else "permutation"
    if has_column and method not in CURVE_METHODS:
        raise PlainpropError(
            "{--column} draws a curve by sweep, ale or derivative, but {method} covers all the "
            "columns at once. Leave one of the two out.",
            method=method,
        )
    if (row is not None or log_odds) and method != "shapley":
        flag = OptionRef("log_odds" if log_odds else "row")
        raise PlainpropError(
            "{flag} takes the method shapley, not {method}.", flag=flag, method=method
        )
    return method


def _importances(model: Model, rows: FileRows, method: str, output: str | None) -> pl.DataFrame:
    table = importance(model, rows.X, rows.y if rows.is_labeled else None, method, output=output)
    if method != "sobol":
        return table
    first_order = importance(model, rows.X, method="sobol_first", output=output)
    first_order = first_order.select("column", first_order="importance")
    return table.join(first_order, "column", maintain_order="left")


def _row_reasons(
    model: Model, rows: FileRows, row: int, output: str | None, log_odds: bool
) -> Reasons:
    """Return the reasons for one row of the file, with its cells beside their Shapley values."""
    numbers = np.array(rows.table.row_numbers)[rows.used]
    if row not in numbers:
        raise PlainpropError(
            "Row {row} holds no data. The data is in rows {first} to {last}.",
            row=row,
            first=numbers[0],
            last=numbers[-1],
        )
    values = rows.values[numbers == row]
    cells = []
    for k, (column, value) in enumerate(zip(model.schema.columns, values[0], strict=True)):
        is_unknown = np.isnan(value) or (column.kind == "category" and value < 0)
        cells.append("" if is_unknown else cell_text(value, model.schema, k))
    reasons = explain_row(model, values, rows.values, output, log_odds)
    table = pl.DataFrame({"column": model.schema.names, "value": cells})
    return replace(reasons, table=table.join(reasons.table, "column", maintain_order="right"))


def report_on_file(
    model_file: str,
    data: str,
    read_options: ReadOptions,
    output: str | None,
    changes: Mapping[str, Any] | None = None,
    figures: str | None = None,
) -> FileResult[None]:
    """Write an HTML page about a model and a file's rows, a folder of its figures, or both."""
    from plainprop.report.page import write_dataset_report  # it loads matplotlib

    check_outputs([model_file, data], report=output, figures=figures)
    model = files.load_with_threshold(model_file, changes)
    dataset = files.read_rows(model, data, read_options).scoring_dataset()
    write_dataset_report(model, output, dataset, figures=figures)
    return FileResult(model, len(dataset), None, output)


def export_file(model_file: str, output: str) -> Model:
    """Write a saved model in the format that the suffix of `output` names, and return it."""
    check_writable(output, [model_file])
    model = load_model(model_file)
    export.export_model(model, output)
    return model


def encode_file_rows(model_file: str, data: str, read_options: ReadOptions) -> TraceInput:
    """Encode the rows of `read_options.rows`, or else the first, for the model's first network."""
    model = load_model(model_file)
    rows = files.read_rows(model, data, replace(read_options, rows=None))
    rows = replace(rows, used=rows.used[_parse_span(read_options.rows or "1", len(rows.used))])
    rows.training_dataset()  # refuses a class that has no output
    member = model.members[0]
    config = member.config
    network = member.network.with_first_weights(member.network.weights[0][member.inputs])
    inputs = model.encoder.inputs(rows.values)[:, member.inputs]
    targets = model.coding.encode(model.target, rows.y_true)
    if model.coding.multiclass:
        off, on = config.last_activation.ends
        targets = np.where(targets == np.arange(network.sizes[-1]), on, off)

    rates = {"learning_rate": config.learning_rate, "bias_learning_rate": config.bias_learning_rate}
    if len(model.members) > 1:
        notify("The model averages {n} networks, and the first is traced.", n=len(model.members))
    if config.solver != "gd" or config.per_fan_in:
        notify(
            'It was trained by "{solver}"; the trace is a plain gradient step.',
            solver=config.solver,
        )
        rates = {"learning_rate": _PLAIN_STEP_RATE}

    encodings = []
    for k, unit in enumerate(model.encoder.input_units[member.inputs]):
        name = model.schema.names[model.encoder.features[unit["feature"]]["column"]]
        rule = describe_input(model, unit, is_brief=True)
        encodings.append(UnitEncoding(k + 1, rule, rows.X.frame[name], inputs[:, k]))
    for k in range(targets.shape[1]):
        cells = rows.y[:, k if rows.y.width == targets.shape[1] else -1]
        number = sum(network.sizes[:-1]) + k + 1
        encodings.append(UnitEncoding(number, describe_target(model, k), cells, targets[:, k]))
    settings = rates | {"loss": config.loss, "quantile": config.quantile}
    return TraceInput(network, inputs.tolist(), targets.tolist(), settings, tuple(encodings))


def _parse_span(span: str, n_rows: int) -> slice:
    """Parse "2" or "2:4". A trace counts rows from 1, as a book does, whatever is above them."""
    first = last = 0
    if match := re.fullmatch(r"(\d*)(?:[:-](\d*))?", span.strip()):
        first = int(match[1] or 1)
        last = first if match[2] is None else min(int(match[2] or n_rows), n_rows)
    if not 1 <= first <= last <= n_rows:
        raise PlainpropError(
            '{--rows} takes rows from 1 to {n:,}, such as 1:3, not "{text}".', n=n_rows, text=span
        )
    if last - first >= _MOST_TRACED_ROWS:
        raise PlainpropError(
            "A trace takes up to {n:,} rows. Narrow {--rows}.", n=_MOST_TRACED_ROWS
        )
    return slice(first - 1, last)
