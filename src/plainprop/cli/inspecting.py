"""The commands inspect and trace, which load Polars and Numba only if their file needs them."""

import shlex
from functools import partial
from typing import TYPE_CHECKING, Any

from plainprop.cli import commands, views
from plainprop.cli.console import (
    announce_compiling,
    print_json,
    print_list,
    print_table,
    print_text,
    print_verbatim,
)
from plainprop.command_line import changed_fields
from plainprop.errors import PlainpropError
from plainprop.formatting import counted, format_number, quoted, shorten
from plainprop.nn.network import Trace
from plainprop.report import phrases
from plainprop.report.phrases import describe_kind
from plainprop.translation import N_, gettext, pgettext
from plainprop.workflows import inspection
from plainprop.workflows.descriptions import describe_input, describe_threshold, describe_values
from plainprop.workflows.inspection import EXAMPLE, TableSummary, TraceInput, parse_rows
from plainprop.workflows.parsing import read_network

if TYPE_CHECKING:
    from plainprop.model import Model

_MOST_TRACED_ROWS = 6
_MOST_TRACED_UNITS = 80


def inspect(args: commands.Inspect) -> None:
    """Print how a table is read, or what a model or a forecaster holds."""
    file, json = args.file, args.json
    categorical = args.typed.categorical if args.typed else ()
    content = inspection.inspect_file(file, args.read_options, categorical)
    if isinstance(content, TableSummary):
        print_json(_table_json(content)) if json else _print_table_summary(content, file)
    elif content.metadata.forecaster:
        from plainprop.forecast.forecaster import Forecaster

        own = Forecaster.from_model(content)
        print_json(views.forecaster_json(own)) if json else views.print_forecaster(own)
    else:
        print_json(_model_json(content)) if json else _print_model(content, file)


def _table_json(summary: TableSummary) -> dict[str, Any]:
    table = summary.table
    columns = []
    for column in summary.columns:
        name, kind = column.format.name, column.format.kind
        facts: dict[str, Any] = {"name": name, "kind": kind, "missing": column.n_missing}
        if kind in ("number", "date"):
            facts |= {"low": column.low, "high": column.high}
        if kind == "category":
            facts |= {"levels": column.n_levels, "commonest": column.commonest}
        details = {key: getattr(column.format, key) for key in ("unit", "decimal", "date_order")}
        columns.append(facts | {key: value for key, value in details.items() if value})
    ragged = [table.row_numbers[row] for row in table.ragged]
    rows = {"rows": table.frame.height, "ragged_rows": ragged}
    return vars(table.layout) | rows | {"columns": columns}


def _print_table_summary(summary: TableSummary, path: str) -> None:
    views.print_layout(summary.table, path)
    print_text()
    lines = []
    for k, column in enumerate(summary.columns, start=1):
        name, kind = shorten(column.format.name, 26), describe_kind(column.format.kind)
        lines.append([k, name, kind, f"{column.n_missing:,}", describe_values(column)])
    header = ["", gettext("column"), gettext("kind"), pgettext("heading", "blank")]
    print_table([*header, pgettext("heading", "values")], lines, "><<><", indent=0, cut_last=True)


def _model_json(model: "Model") -> dict[str, Any]:
    evaluation = model.metadata.evaluation
    return {
        "task": model.target.task,
        "targets": model.target.columns,
        "classes": model.target.classes[0] if len(model.target.classes) == 1 else None,
        "rows": phrases.count_training_rows(model),
        "columns": [
            {"has_gaps" if k == "has_missing" else k: v for k, v in vars(c).items() if k != "core"}
            for c in model.schema.columns
        ],
        "networks": [
            {
                "shape": shape,
                "activation": member.network.activation,
                "output": member.network.output,
                "share": member.ensemble_weight,
            }
            for shape, member in zip(phrases.network_shapes(model), model.members, strict=True)
        ],
        "links": model.n_links,
        "epochs": model.n_epochs,
        "stop_reason": model.stop_reason,
        "options": changed_fields(model.options),
        "scores": evaluation and evaluation.scores.to_json(evaluation.task),
        "method": evaluation and evaluation.method,
        "command": model.metadata.command,
        "notices": model.metadata.notices,
    }


def _print_model(model: "Model", path: str) -> None:
    target = model.target
    rows = counted(phrases.count_training_rows(model), "training row")
    text = N_("{path}: predicts {targets}, from {rows}")
    print_text(gettext(text, path=path, targets=quoted(target.columns), rows=rows))
    if len(target.classes) == 1:
        print_list(gettext("classes"), [shorten(label) for label in target.output_names])
    if len(target.positives) == 1:
        print_list(gettext("positive"), [describe_threshold(target)])
    print_list(gettext("preset"), [model.options.preset])
    parts = [phrases.describe_networks(model), counted(model.n_links, "link")]
    print_list(gettext("made of"), parts)
    if model.rehearsal is not None:
        print_list(gettext("rehearsal"), [counted(len(model.rehearsal), "training row")])
    changes = phrases.describe_later_changes(model)
    print_text(*phrases.describe_choices(model), phrases.describe_stop(model), *changes, "")
    inputs = model.schema.columns
    lines = [[shorten(c.name, 26), describe_kind(c.kind), describe_input(c)] for c in inputs]
    header = [pgettext("heading", "input"), gettext("kind"), gettext("in training")]
    print_table(header, lines, align="<<<", cut_last=True)
    if evaluation := model.metadata.evaluation:
        print_text()
        views.print_evaluation(evaluation)
    if command := model.metadata.command:
        text = N_("First trained by: {command}") if changes else N_("Trained by: {command}")
        print_verbatim("\n" + gettext(text, command=shlex.join(command)))


def trace(args: commands.Trace) -> None:
    """Print the updates of a book's example, a network's file or a model."""
    if not 1 <= args.digits <= 16:
        raise PlainpropError("{--digits} must be from 1 to 16, but it is {n}.", n=args.digits)
    if args.model is None:
        inputs = args.input or (str(EXAMPLE.inputs[0]),)
        given = parse_rows(EXAMPLE.network, inputs, args.target or (str(EXAMPLE.targets[0]),))
        if not args.json:
            print_text(gettext(inspection.EXAMPLE_SOURCE), "")
    elif args.model.lower().endswith(".json"):
        if args.data is not None:
            raise PlainpropError("A network takes {--input} and {--target}. A table needs a model.")
        given = parse_rows(read_network(args.model), args.input, args.target)
    else:
        from plainprop.workflows.tracing import encode_file_rows

        if args.data is None or args.input or args.target:
            raise PlainpropError("A model's rows come from a table: plainprop trace MODEL DATA.")
        with announce_compiling():
            given = encode_file_rows(args.model, args.data, args.read_options)
        if not args.json:
            _print_encoding(given)

    rates = {"learning_rate": args.learning_rate, "bias_learning_rate": args.bias_learning_rate}
    steps = inspection.trace_updates(given, args.batch_size == "1", momentum=args.momentum, **rates)
    if args.json:
        print_json({"steps": [_step_json(step) for step in steps]})
        return
    texts = [step.text(args.digits, args.full) for step in steps]
    if len(steps) > 1:
        heading = partial(gettext, N_("Update {k} of {n}. {text}"), n=len(steps))
        texts = [heading(k=k, text=text) for k, text in enumerate(texts, start=1)]
    print_verbatim("\n\n".join(texts))


def _print_encoding(given: TraceInput) -> None:
    shown = range(min(len(given.inputs), _MOST_TRACED_ROWS))
    lines = []
    for unit in given.encodings:
        line = [unit.number, shorten(unit.cells.name), unit.rule]
        for row in shown:
            cell = gettext("blank") if unit.cells[row] is None else unit.cells[row]
            text = format_number(cell, 7) if isinstance(cell, float) else shorten(str(cell), 20)
            line.append(f"{text} -> {format_number(float(unit.values[row]))}")
        lines.append(line)
    n_inputs = given.network.sizes[0]
    if (n_more := n_inputs - _MOST_TRACED_UNITS) > 0:
        more = gettext("and {n:,} more", n=n_more)
        lines[_MOST_TRACED_UNITS:n_inputs] = [["...", more, "", *("" for _ in shown)]]
    print_text(gettext("How the rows are encoded (cell -> unit)"))
    header = [gettext("Unit"), pgettext("heading", "Column"), pgettext("encoding", "Rule")]
    print_table([*header, *(gettext("Row {n}", n=row + 1) for row in shown)], lines, "><<")
    print_text()


def _step_json(step: Trace) -> dict[str, Any]:
    return {
        **vars(step.rule),
        "loss_function": step.rule.loss,
        **{key: getattr(step, key) for key in ("inputs", "targets", "net_inputs", "outputs")},
        **{key: getattr(step, key) for key in ("errors", "loss", "network")},
    }
