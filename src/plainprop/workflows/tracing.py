"""Encoding a file's rows for the trace of a saved model."""

from dataclasses import replace

import numpy as np

from plainprop.errors import PlainpropError, notify
from plainprop.model_file import load_model
from plainprop.report.weights import describe_input, describe_target
from plainprop.tables.table import ReadOptions
from plainprop.workflows import files
from plainprop.workflows.inspection import TraceInput, UnitEncoding

_MOST_TRACED_ROWS = 1_000
_PLAIN_STEP_RATE = 0.01  # for tracing a model whose own rates do not suit plain gradient descent


def encode_file_rows(model_file: str, data: str, read_options: ReadOptions) -> TraceInput:
    """Encode the rows of `read_options.rows`, or else the first, for the model's first network."""
    model = load_model(model_file)
    rows = files.read_rows(model, data, replace(read_options, rows=None))
    rows = replace(rows, used=rows.used[_select_span(read_options, len(rows.used))])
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


def _select_span(read_options: ReadOptions, n_rows: int) -> slice:
    """Return the rows to trace. They count from 1, as in a book, whatever is above them."""
    span = read_options.rows
    first, last = read_options.parse_rows() if span else (1, 1)
    last = min(last, n_rows)
    if first > last:
        raise PlainpropError(
            '{--rows} takes rows from 1 to {n:,}, such as 1:3, not "{text}".', n=n_rows, text=span
        )
    if last - first >= _MOST_TRACED_ROWS:
        raise PlainpropError(
            "A trace takes up to {n:,} rows. Narrow {--rows}.", n=_MOST_TRACED_ROWS
        )
    return slice(first - 1, last)
