"""Explaining a saved model on a file: its rules, its sensitivity, and how it encodes rows."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats
from plainprop.errors import OptionRef, PlainpropError, notify
from plainprop.explain.importance import importance
from plainprop.explain.partial_dependence import CURVE_METHODS, compute_response, sensitivity
from plainprop.explain.rules.extract import Rules, rules_from_values
from plainprop.explain.rules.teacher import make_teacher
from plainprop.explain.rules.text import rule_text
from plainprop.explain.selection import announce_output, pick_output, pick_rows
from plainprop.explain.shapley import shapley_values
from plainprop.kernels.layout import LEVEL, MISSING, PLAIN
from plainprop.model import Model
from plainprop.model_file import load_model
from plainprop.nn.network import Network
from plainprop.report.sentences import cell_text, effect_sentence, output_name
from plainprop.tables.read import read_file
from plainprop.tables.table import ReadOptions, find_column
from plainprop.tables.write import write_table
from plainprop.text.formatting import shorten
from plainprop.workflows.files import (
    FileRows,
    InputSpec,
    check_table_output,
    read_rows,
    select_rows,
)
from plainprop.workflows.prediction import align_with_file, append_columns

_MOST_EFFECTS = 8
_SHAPLEY_ROWS = 1_000
_MOST_TRACED_ROWS = 1_000
_PLAIN_STEP_RATE = 0.01  # for tracing a model whose own rates do not suit plain gradient descent


@dataclass(frozen=True, eq=False)
class FileRules:
    """The outcome of `rules_on_file`."""

    task: str
    rules: Rules
    n_rows: int
    """All the file's rows, ragged ones included."""


@dataclass(frozen=True, eq=False)
class ColumnCurve:
    """The output as one column varies."""

    column: str
    is_category: bool
    points: pl.DataFrame
    """Its first column has the values as text, rounded to suit the column's range."""


@dataclass(frozen=True, eq=False)
class FileSensitivity:
    """The outcome of `sensitivity_on_file`."""

    task: str
    n_rows: int
    method: str
    output_name: str
    """What is explained, in words."""
    is_against_targets: bool
    """Whether importance was measured against the file's targets, not the model's predictions."""
    table: pl.DataFrame
    """The importances, the curves, or the Shapley values."""
    effects: tuple[str, ...]
    """A sentence for the main effect of each of the first columns."""
    curves: tuple[ColumnCurve, ...] = ()
    prediction: float | None = None
    """That of the one row whose Shapley values were asked for."""


@dataclass(frozen=True, eq=False)
class UnitEncoding:
    """How one input or output unit gets its value from a column."""

    number: int
    """From 1, as in a trace."""
    column: str
    rule: str
    cells: pl.Series
    values: Floats


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """The outcome of `encode_file_rows`: all that `trace_updates` takes, and how it came about."""

    network: Network
    inputs: Floats
    targets: Floats
    settings: dict[str, Any]
    """The rates and the loss, for `Network.trace`."""
    input_units: tuple[UnitEncoding, ...]
    output_units: tuple[UnitEncoding, ...]


def rules_on_file(
    model_file: str,
    data: str,
    read_options: ReadOptions,
    max_conditions: int = 20,
    max_rules: int | None = None,
    method: str = "list",
    output: str | None = None,
    table_file: str | None = None,
) -> FileRules:
    """Extract rules for one `output`. `table_file` gets each row with the rule that decides it."""
    check_table_output(table_file, model_file, data)
    model = load_model(model_file)
    spec = InputSpec.from_model(model)
    table = read_file(data, read_options, known=spec.formats(with_targets=True))
    rows = select_rows(spec, table, with_targets=False)
    y_true = None
    if spec.has_targets(table):  # rules need no targets, so a row without them stays in, as NaN
        labeled = select_rows(spec, table, with_targets=True)
        y_true = np.full((len(rows.used), len(spec.target.names)), np.nan)
        y_true[np.isin(rows.used, labeled.used)] = labeled.y_true
    rules = rules_from_values(model, rows.values, y_true, max_conditions, method, output, max_rules)
    if table_file is not None:
        decisions = align_with_file(_rule_decisions(rules, model, rows, output), rows)
        write_table(append_columns(table.as_typed(), decisions), table_file)
    return FileRules(model.target.task, rules, table.frame.height)


def _rule_decisions(rules: Rules, model: Model, rows: FileRows, output: str | None) -> pl.DataFrame:
    """Return each row's rule and its outcome, beside the model's own prediction."""

    def as_column(outcomes: Floats) -> pl.Series:
        if rules.is_numeric:
            return pl.Series(outcomes)
        return pl.Series(rules.labels.tolist(), strict=False).gather(outcomes.astype(np.int64))

    deciding = rules.apply(rows.X) - 1
    outcomes = np.array([rule.outcome for rule in rules.rules])
    predictions = make_teacher(model, output).outcomes(rows.values)
    columns = {
        "rule": deciding + 1,
        "rule_text": pl.Series([rule_text(rules, k) for k in range(len(rules))]).gather(deciding),
        f"by_rule_{rules.target_name}": as_column(outcomes[deciding]),
        f"predicted_{rules.target_name}": as_column(predictions),
    }
    return pl.DataFrame(columns)


def sensitivity_on_file(
    model_file: str,
    data: str,
    read_options: ReadOptions,
    method: str | None = None,
    column: str | None = None,
    row: int | None = None,
    output: str | None = None,
    table_file: str | None = None,
    every_row: bool = False,
) -> FileSensitivity:
    """Rank the columns, follow one `column`'s curve, or split one `row`'s prediction among them.

    Shapley values are those of a sample, unless `every_row` or a `table_file` asks for all.
    """
    method = _choose_method(method, column, row)
    check_table_output(table_file, model_file, data)
    model = load_model(model_file)
    rows = read_rows(model, data, read_options, "optional" if method == "permutation" else "unused")
    column = column and find_column(rows.table.frame.columns, column)
    is_curve = column is not None or method in ("sweep", "ale")
    if is_curve or method == "shapley":
        announce_output(model.target, output)
    position = pick_output(model.target, output)

    effect_columns: list[str] = []
    curves: tuple[ColumnCurve, ...] = ()
    prediction = None
    if row is not None:
        table, prediction = _row_shapley(model, rows, row, position)
    elif method == "shapley":
        n_rows = len(rows.used)
        most = n_rows if every_row or table_file else _SHAPLEY_ROWS
        explained = rows.values[pick_rows(n_rows, most)]
        values = shapley_values(model, explained, rows.values, position)
        table = pl.DataFrame(values, schema=model.schema.names, orient="row")
    elif is_curve:
        effect_columns = model.schema.names if column is None else [column]
        tables = {
            name: sensitivity(model, rows.X, name, method, output=output) for name in effect_columns
        }
        curves = tuple(_label_curve(model, name, points) for name, points in tables.items())
        table = _stack_curves(tables) if column is None else tables[column]
    else:
        table = _importances(model, rows, method, output)
        effect_columns = table["column"].to_list()
    if table_file is not None:
        write_table(table, table_file)

    # These methods pool all outputs, so each sentence is about the one that its column moves most.
    is_pooled = output is None and method in ("permutation", "sobol")
    effects = _describe_effects(model, rows, effect_columns, None if is_pooled else position)
    return FileSensitivity(
        task=model.target.task,
        n_rows=len(rows.used),
        method=method,
        output_name=output_name(model, position),
        is_against_targets=rows.is_labeled,
        table=table,
        effects=effects,
        curves=curves,
        prediction=prediction,
    )


def _choose_method(method: str | None, column: str | None, row: int | None) -> str:
    if method is None:
        method = "shapley" if row is not None else "sweep" if column else "permutation"
    if column is not None and method not in CURVE_METHODS:
        raise PlainpropError(
            OptionRef("column"),
            f" draws a curve by sweep, ale or derivative, but {method} covers all the columns at "
            "once. Leave one of the two out.",
        )
    if row is not None and method != "shapley":
        raise PlainpropError(OptionRef("row"), f" takes the method shapley, not {method}.")
    return method


def _describe_effects(
    model: Model, rows: FileRows, columns: list[str], output: int | None
) -> tuple[str, ...]:
    sentences = []
    for name in columns[:_MOST_EFFECTS]:
        response = compute_response(model, rows.values, model.schema.position(name), output)
        sentences.append(effect_sentence(model, response.effect, response.outputs[0]))
    return tuple(sentences)


def _importances(model: Model, rows: FileRows, method: str, output: str | None) -> pl.DataFrame:
    table = importance(model, rows.X, rows.y if rows.is_labeled else None, method, output=output)
    if method != "sobol":
        return table
    first_order = importance(model, rows.X, method="sobol_first", output=output)
    first_order = first_order.select("column", first_order="importance")
    return table.join(first_order, "column", maintain_order="left")


def _label_curve(model: Model, name: str, points: pl.DataFrame) -> ColumnCurve:
    k = model.schema.position(name)
    labels = [
        cell_text(value, model.schema, k)
        if isinstance(value, float)
        else str(value).removesuffix(" 00:00:00")
        for value in points["value"]
    ]
    is_category = model.schema.columns[k].kind == "category"
    return ColumnCurve(name, is_category, points.with_columns(value=pl.Series(labels)))


def _stack_curves(tables: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Join the columns' curves into one table, in which numbers and levels alike are text."""
    return pl.concat(
        points.select(pl.lit(name).alias("column"), pl.all()).cast({"value": pl.String})
        for name, points in tables.items()
    )


def _row_shapley(
    model: Model, rows: FileRows, row: int, position: int
) -> tuple[pl.DataFrame, float]:
    """Return one row's Shapley values, the largest first, and its prediction."""
    numbers = np.array(rows.table.row_numbers)[rows.used]
    if row not in numbers:
        raise PlainpropError(
            f"Row {row} holds no data. The data is in rows {numbers[0]} to {numbers[-1]}."
        )
    values = rows.values[numbers == row]
    cells = []
    for k, (column, value) in enumerate(zip(model.schema.columns, values[0], strict=True)):
        is_unknown = np.isnan(value) or (column.kind == "category" and value < 0)
        cells.append("" if is_unknown else cell_text(value, model.schema, k))
    shapley = shapley_values(model, values, rows.values, position)[0]
    table = pl.DataFrame({"column": model.schema.names, "value": cells, "shapley": shapley})
    prediction = float(model.predict_raw(values)[0, position])
    return table.sort(pl.col("shapley").abs(), descending=True), prediction


def encode_file_rows(model_file: str, data: str, read_options: ReadOptions) -> EncodedRows:
    """Encode the rows of `read_options.rows`, or else the first, for the model's first network."""
    model = load_model(model_file)
    rows = read_rows(model, data, replace(read_options, rows=None))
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
        notify(f"The model averages {len(model.members)} networks, and the first is traced.")
    if config.solver != "gd" or config.per_fan_in:
        notify(f'It was trained by "{config.solver}"; the trace shows a plain gradient step.')
        rates = {"learning_rate": _PLAIN_STEP_RATE}

    input_units = []
    for k, unit in enumerate(model.encoder.input_units[member.inputs]):
        name = model.schema.names[model.encoder.features[unit["feature"]]["column"]]
        rule = _input_rule(model, unit)
        input_units.append(UnitEncoding(k + 1, name, rule, rows.X.frame[name], inputs[:, k]))
    output_units = []
    for k in range(targets.shape[1]):
        name = model.target.names[0 if model.coding.multiclass else k]
        number = sum(network.sizes[:-1]) + k + 1
        rule = _target_rule(model, k)
        output_units.append(UnitEncoding(number, name, rule, rows.y[name], targets[:, k]))
    settings = rates | {"loss": config.loss}
    return EncodedRows(network, inputs, targets, settings, tuple(input_units), tuple(output_units))


def _parse_span(span: str, n_rows: int) -> slice:
    """Parse "2" or "2:4". A trace counts rows from 1, as a book does, whatever is above them."""
    first = last = 0
    if match := re.fullmatch(r"(\d*)(?:[:-](\d*))?", span.strip()):
        first = int(match[1] or 1)
        last = first if match[2] is None else min(int(match[2] or n_rows), n_rows)
    if not 1 <= first <= last <= n_rows:
        raise PlainpropError(
            OptionRef("rows"), f' takes rows from 1 to {n_rows:,}, such as 1:3, not "{span}".'
        )
    if last - first >= _MOST_TRACED_ROWS:
        limit = f"A trace takes up to {_MOST_TRACED_ROWS:,} rows."
        raise PlainpropError(f"{limit} Choose fewer with ", OptionRef("rows"), ".")
    return slice(first - 1, last)


def _scaling_formula(center: float, spread: float) -> str:
    if (center, spread) == (0, 1):
        return "x"
    return f"(x {'+' if center < 0 else '-'} {abs(center):.12g}) / {spread:.6g}"


def _input_rule(model: Model, unit: np.void) -> str:
    """Say in words how an input unit is computed from its cell, x."""
    feature = model.encoder.features[unit["feature"]]
    if unit["kind"] == MISSING:
        return "is blank"
    if unit["kind"] == LEVEL:
        levels = model.schema.columns[feature["column"]].levels
        return f"is {shorten(levels[int(unit['level'])], 20)}"
    if feature["period"]:
        return f"a wave of {feature['period']:.4g} days"
    if not feature["scale"] * unit["slope"]:
        return "constant, so 0"
    if unit["kind"] == PLAIN:
        spread = 1.0 / (feature["scale"] * unit["slope"])
        return _scaling_formula(feature["center"] - unit["shift"] * spread, spread)
    if np.isinf(unit["high"]):
        return f"{_scaling_formula(feature['center'], 1 / feature['scale'])}, squashed"
    return "a ramp of that"


def _target_rule(model: Model, k: int) -> str:
    """Say in words how output unit k's target is computed from its cell, x."""
    target, coding = model.target, model.coding
    if not target.classes:
        return f"target: {_scaling_formula(coding.shift[k], coding.scale[k] or 1.0)}"
    label = target.classes[0][k] if coding.multiclass else target.classes[k][target.positives[k]]
    return f"target: is {shorten(str(label), 20)}"
