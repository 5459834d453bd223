"""The commands that use a saved model: predict, evaluate, inspect, optimize, report and export."""

import math
import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

from plainprop.cli import flags, views
from plainprop.cli.console import (
    announce_compiling,
    print_json,
    print_list,
    print_status,
    print_table,
    print_text,
    print_verbatim,
)
from plainprop.cli.flags import flag, out_flag, result_flag
from plainprop.cli.forecasting import inspect_forecaster
from plainprop.command_line import changed_fields, with_flags
from plainprop.formatting import counted, format_date, format_number, quoted, shorten
from plainprop.report import phrases

if TYPE_CHECKING:
    from plainprop.data.schema import Column
    from plainprop.explain.optimize.optimum import Optimum
    from plainprop.metrics import PlotData
    from plainprop.model import Model
    from plainprop.workflows.evaluation import FileEvaluation
    from plainprop.workflows.inspection import ColumnSummary, TableSummary

_MOST_CONFUSED_CLASSES = 7
_MOST_LEVELS = 12


@announce_compiling()
def predict(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    out: Annotated[str | None, out_flag("A .csv, .tsv, .xlsx or .parquet file to write.")] = None,
    coverage: Annotated[
        float | None,
        result_flag("Add bounds that hold this share of true numbers, such as 0.9.", "X"),
    ] = None,
    typed: flags.ThresholdFlags = None,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    json: flags.Json = False,
) -> None:
    """Add a model's predictions to a table."""
    from plainprop.tables.write import writing_chunks
    from plainprop.workflows.prediction import predict_file

    changes = flags.parse_options(typed)
    if out is None and not json:
        with writing_chunks(None) as print_csv:
            predict_file(model, data, read_options, print_csv, coverage, changes=changes)
        return
    result = predict_file(model, data, read_options, out, coverage, changes=changes)
    if json:
        is_forecast = result.model.metadata.forecaster is not None
        task, key = ("forecast",) * 2 if is_forecast else (result.model.target.task, "predictions")
        rows = {} if result.value is None else {key: result.value.to_dicts()}
        print_json({"task": task, "rows": result.n_rows, "file": out} | rows)
    else:
        print_status(f'Wrote {counted(result.n_rows, "row")} to "{out}".')


@announce_compiling()
def evaluate(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    target: Annotated[
        tuple[str, ...], flag("The column of answers, if training called it otherwise.", "COLUMN")
    ] = (),
    typed: flags.ThresholdFlags = None,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    json: flags.Json = False,
) -> None:
    """Score a model on rows whose answers are known."""
    from plainprop.workflows.evaluation import evaluate_file

    result = evaluate_file(model, data, read_options, target, changes=flags.parse_options(typed))
    plots = result.evaluation.plot_data
    counts = plots[0] if len(plots) == 1 and plots[0].confusion else None
    if json:
        print_json(_evaluation_json(result, counts))
    else:
        _print_file_evaluation(result, counts)


def _evaluation_json(result: "FileEvaluation", counts: "PlotData | None") -> dict[str, Any]:
    evaluation = result.evaluation.to_json()
    stored = result.model.metadata.evaluation
    return {
        **{key: evaluation[key] for key in ("task", "rows", "scores", "baselines", "thresholds")},
        "verdict": evaluation["verdict"] if result.overlap.kind == "new" else None,
        "unseen": result.overlap.kind == "new",
        "share_seen": result.overlap.fraction,
        "honest_scores": stored and stored.scores.to_json(stored.task),
        "classes": counts and counts.classes,
        "confusion": counts and counts.confusion,
    }


def _print_file_evaluation(result: "FileEvaluation", counts: "PlotData | None") -> None:
    evaluation, overlap = result.evaluation, result.overlap
    seen = f"about {overlap.fraction:.0%} of them training rows"
    headings = {
        "new": f"Score on {counted(evaluation.rows, 'unseen row')}:",
        "mixed": f"Fit to {counted(evaluation.rows, 'row')}, {seen}:",
        "training": f"Fit to {counted(evaluation.rows, 'training row')}:",
    }
    print_text(headings[overlap.kind])
    views.print_scores(evaluation.shown, evaluation.scores, baselines=evaluation.baselines)
    if overlap.kind == "new":
        views.print_verdict(evaluation)
    if counts and len(counts.classes) <= _MOST_CONFUSED_CLASSES:
        print_text()
        _print_confusion(counts)
    if overlap.kind == "new":
        return
    if stored := result.model.metadata.evaluation:
        print_text("\nThe honest score is the one from training.")
        views.print_evaluation(stored)
    else:
        changes = phrases.describe_later_changes(result.model)
        print_text("\n".join(["", *changes, "For an honest score, evaluate on other rows."]))


def _print_confusion(counts: "PlotData") -> None:
    corner = "actual \\ predicted"
    width = 58 // len(counts.classes) - 2  # 58 of a line's 80 cells are left beside the corner
    lines = [
        [shorten(name, len(corner)), *(f"{count:,}" for count in row)]
        for name, row in zip(counts.classes, counts.confusion, strict=True)
    ]
    print_table([corner, *(shorten(name, width) for name in counts.classes)], lines)


def inspect(
    file: Annotated[str, flag("A table, or a model file.")],
    /,
    *,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    typed: flags.CategoricalFlag = None,
    json: flags.Json = False,
) -> None:
    """Show how a table is read, or what a model holds."""
    from plainprop.workflows.inspection import TableSummary, inspect_file

    content = inspect_file(file, read_options, typed.categorical if typed else ())
    if not isinstance(content, TableSummary) and content.metadata.forecaster:
        inspect_forecaster(content, json)
    elif json:
        print_json(
            _table_json(content) if isinstance(content, TableSummary) else _model_json(content)
        )
    elif isinstance(content, TableSummary):
        _print_table_summary(content, file)
    else:
        _print_model(content, file)


def _table_json(summary: "TableSummary") -> dict[str, Any]:
    table = summary.table
    columns = []
    for column in summary.columns:
        kind = column.format.kind
        facts: dict[str, Any] = {
            "name": column.format.name,
            "kind": kind,
            "missing": column.n_missing,
        }
        if kind in ("number", "date"):
            facts |= {"low": column.low, "high": column.high}
        if kind == "category":
            facts |= {"levels": column.n_levels, "commonest": column.commonest}
        details = {key: getattr(column.format, key) for key in ("unit", "decimal", "date_order")}
        columns.append(facts | {key: value for key, value in details.items() if value})
    ragged = [table.row_numbers[row] for row in table.ragged]
    return asdict(table.layout) | {
        "rows": table.frame.height,
        "ragged_rows": ragged,
        "columns": columns,
    }


def _print_table_summary(summary: "TableSummary", path: str) -> None:
    views.print_layout(summary.table, path)
    print_text()
    lines = [
        [k, shorten(c.format.name, 26), c.format.kind, f"{c.n_missing:,}", _describe_values(c)]
        for k, c in enumerate(summary.columns, start=1)
    ]
    print_table(["", "column", "kind", "blank", "values"], lines, "><<><", indent=0, cut_last=True)


def _describe_values(column: "ColumnSummary") -> str:
    if column.format.kind == "category":
        more = ", ..." if column.n_levels > len(column.commonest) else ""
        return f"{counted(column.n_levels, 'level')}: {', '.join(column.commonest)}{more}"
    if column.low is None:
        return "left out of training"
    if column.format.kind == "number":
        ends = [format_number(float(end), 6) for end in (column.low, column.high)]
    else:
        ends = [str(end).removesuffix(" 00:00:00") for end in (column.low, column.high)]
    return ", ".join([*views.describe_format(column.format), " to ".join(ends)])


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
        "notices": [*map(with_flags, model.metadata.notices)],
    }


def _print_model(model: "Model", path: str) -> None:
    target = model.target
    rows = counted(phrases.count_training_rows(model), "training row")
    print_text(f"{path}: predicts {quoted(target.columns)}, from {rows}")
    if len(target.classes) == 1:
        print_list("classes", [shorten(label) for label in target.output_names])
    if len(target.positives) == 1:
        print_list("positive", [views.describe_threshold(target)])
    print_list("preset", [model.options.preset])
    print_list("made of", [phrases.describe_networks(model), str(counted(model.n_links, "link"))])
    if model.rehearsal is not None:
        print_list("holds", [f"{counted(len(model.rehearsal), 'training row')} for rehearsal"])
    changes = phrases.describe_later_changes(model)
    sentences = [*phrases.describe_choices(model), phrases.describe_stop(model), *changes]
    print_text("\n".join([*sentences, ""]))
    lines = [[shorten(c.name, 26), c.kind, _describe_range(c)] for c in model.schema.columns]
    print_table(["input", "kind", "in training"], lines, align="<<<", cut_last=True)
    if evaluation := model.metadata.evaluation:
        print_text()
        views.print_evaluation(evaluation)
    if command := model.metadata.command:
        print_verbatim(f"\n{'First trained' if changes else 'Trained'} by: {shlex.join(command)}")


def _describe_range(column: "Column") -> str:
    if column.kind == "category":
        return f"{counted(len(column.levels), 'level')}: {', '.join(column.levels[:_MOST_LEVELS])}"
    if column.kind == "date":
        return f"{format_date(math.floor(column.low))} to {format_date(math.floor(column.high))}"
    return f"{format_number(column.low, 6)} to {format_number(column.high, 6)}"


@announce_compiling()
def optimize(
    model: flags.ModelFile,
    /,
    *,
    goal: Annotated[
        tuple[str, ...],
        flag("max (the default), min or a number; or for up to three goals, NAME=max.", "GOAL"),
    ] = (),
    where: Annotated[tuple[str, ...], flag('A condition, such as "a / b <= 0.5".', "TEXT")] = (),
    fix: Annotated[tuple[str, ...], flag("Hold an input at a value.", "COLUMN=VALUE")] = (),
    bound: Annotated[
        tuple[str, ...],
        flag(
            "Keep an input within a range; either end may be left out. For a category, "
            "repeat it with each level that is allowed.",
            "COLUMN=LOW..HIGH",
        ),
    ] = (),
    output: Annotated[str, flag("The target or class, where there are several.", "NAME")] = "",
    out: Annotated[str | None, out_flag("A table to write the settings or the front to.")] = None,
    plot: Annotated[str | None, result_flag("A .png or .svg file to draw the front in.")] = None,
    language: Annotated[Literal["en", "zh"], result_flag("The plot's language.", "CODE")] = "en",
    json: flags.Json = False,
) -> None:
    """Find the inputs that give the highest, lowest or a wanted output."""
    from plainprop.workflows.optimization import optimize_file

    result = optimize_file(model, goal, fix, bound, where, output or None, out, plot, language)
    best = result.value
    if json:
        print_json({"task": result.model.target.task} | _optimum_json(best))
        return
    if best.front is not None:
        hidden = {*best.goals, *best.ignored, *best.fixed}
        names = [*best.goals, *(name for name in best.settings if name not in hidden)]
        print_table(names, best.front.select(names).rows(), align=">")
        print_text()
    print_verbatim(str(best))


def _optimum_json(best: "Optimum") -> dict[str, Any]:
    remote = best.remote and _optimum_json(best.remote)
    front = None if best.front is None else best.front.to_dicts()
    return vars(best) | {"disagreement": best.disagreement, "remote": remote, "front": front}


@announce_compiling()
def report(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    out: Annotated[str | None, out_flag("The .html file to write.")] = None,
    figures: flags.Figures = None,
    language: Annotated[Literal["en", "zh"], result_flag("English or Chinese.", "CODE")] = "en",
    typed: flags.ThresholdFlags = None,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    json: flags.Json = False,
) -> None:
    """Write one HTML page about a model, or its figures."""
    from plainprop.workflows.explanation import report_on_file

    changes = flags.parse_options(typed)
    result = report_on_file(model, data, read_options, out, language, changes, figures)
    if json:
        facts = {"task": result.model.target.task, "rows": result.n_rows}
        print_json(facts | {"file": out, "figures": figures})
        return
    for kind, path in {"report": out, "figures": figures}.items():
        if path is not None:
            print_status(f'Wrote the {kind} to "{path}".')


@announce_compiling()
def export(
    model: flags.ModelFile,
    /,
    *,
    out: Annotated[str, out_flag("A .py, .c, .m, .xlsx, .onnx or .tex file to write.")],
    json: flags.Json = False,
) -> None:
    """Write a model as Python, C, a workbook, ONNX or LaTeX."""
    from plainprop.workflows.explanation import export_file

    loaded = export_file(model, out)
    if json:
        print_json({"task": loaded.target.task, "file": out, "columns": loaded.schema.names})
    else:
        print_status(f'Wrote "{out}".')
