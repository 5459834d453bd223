"""The commands that use a saved model: predict, evaluate, inspect, optimize, report and export."""

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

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
from plainprop.cli.flags import flag, out_flag, result_flag, with_help
from plainprop.cli.forecasting import forecaster_json, print_forecaster
from plainprop.command_line import changed_fields
from plainprop.formatting import counted, quoted, shorten
from plainprop.report import phrases
from plainprop.translation import N_, gettext, pgettext
from plainprop.workflows.descriptions import (
    describe_input,
    describe_kind,
    describe_threshold,
    describe_values,
)

if TYPE_CHECKING:
    from plainprop.explain.optimize.optimum import Optimum
    from plainprop.metrics import PlotData
    from plainprop.model import Model
    from plainprop.workflows.evaluation import FileEvaluation
    from plainprop.workflows.inspection import TableSummary

_MOST_CONFUSED_CLASSES = 7

_COVERAGE = N_("Add bounds that hold this share of true numbers, such as 0.9.")
_TARGET = N_("The column of answers, if training called it otherwise.")
_GOAL = N_("max (the default), min or a number; or for up to three goals, NAME=max.")
_WHERE = N_('A condition, such as "a / b <= 0.5".')
_BOUND = N_(
    "Keep an input within a range; either end may be left out. For a category, repeat it with "
    "each level that is allowed."
)


@with_help(N_("Add a model's predictions to a table."))
@announce_compiling()
def predict(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    out: flags.TableOutput = None,
    coverage: Annotated[float | None, result_flag(_COVERAGE, "X")] = None,
    typed: flags.ThresholdFlags = None,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    json: flags.Json = False,
) -> None:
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
        rows = {} if out or result.value is None else {key: result.value.to_dicts()}
        print_json({"task": task, "rows": result.n_rows, "file": out} | rows)
    else:
        views.print_written(result.n_rows, out)


@with_help(N_("Score a model on rows whose answers are known."))
@announce_compiling()
def evaluate(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    target: Annotated[tuple[str, ...], flag(_TARGET, "COLUMN")] = (),
    typed: flags.ThresholdFlags = None,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    json: flags.Json = False,
) -> None:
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
    evaluation, overlap, n = result.evaluation, result.overlap, result.evaluation.rows
    headings = {
        "new": (N_("Score on {rows}:"), counted(n, "unseen row")),
        "mixed": (N_("Fit to {rows}, about {share:.0%} of them training rows:"), counted(n, "row")),
        "training": (N_("Fit to {rows}:"), counted(n, "training row")),
    }
    heading, rows = headings[overlap.kind]
    print_text(gettext(heading, rows=rows, share=overlap.fraction))
    views.print_scores(evaluation.shown, evaluation.scores, baselines=evaluation.baselines)
    if overlap.kind == "new":
        views.print_verdict(evaluation)
    if counts and len(counts.classes) <= _MOST_CONFUSED_CLASSES:
        print_text()
        _print_confusion(counts)
    if overlap.kind == "new":
        return
    if stored := result.model.metadata.evaluation:
        print_text("", gettext("The honest score is the one from training."))
        views.print_evaluation(stored)
    else:
        changes = phrases.describe_later_changes(result.model)
        print_text("", *changes, gettext("For an honest score, evaluate on other rows."))


def _print_confusion(counts: "PlotData") -> None:
    width = 58 // len(counts.classes) - 2  # 58 of a line's 80 cells are left beside the corner
    lines = [
        [shorten(name, 18), *(f"{count:,}" for count in row)]
        for name, row in zip(counts.classes, counts.confusion, strict=True)
    ]
    corner = gettext("actual \\ predicted")
    print_table([corner, *(shorten(name, width) for name in counts.classes)], lines)


@with_help(N_("Show how a table is read, or what a model holds."))
def inspect(
    file: Annotated[str, flag(N_("A table, or a model file."))],
    /,
    *,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    typed: flags.CategoricalFlag = None,
    json: flags.Json = False,
) -> None:
    from plainprop.workflows.inspection import TableSummary, inspect_file

    content: Any = inspect_file(file, read_options, typed.categorical if typed else ())
    if isinstance(content, TableSummary):
        print_json(_table_json(content)) if json else _print_table_summary(content, file)
    elif content.metadata.forecaster:
        from plainprop.forecast.forecaster import Forecaster

        forecaster = Forecaster.from_model(content)
        print_json(forecaster_json(forecaster)) if json else print_forecaster(forecaster)
    else:
        print_json(_model_json(content)) if json else _print_model(content, file)


def _table_json(summary: "TableSummary") -> dict[str, Any]:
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
    return asdict(table.layout) | rows | {"columns": columns}


def _print_table_summary(summary: "TableSummary", path: str) -> None:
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


@with_help(N_("Find the inputs that give the highest, lowest or a wanted output."))
@announce_compiling()
def optimize(
    model: flags.ModelFile,
    /,
    *,
    goal: Annotated[tuple[str, ...], flag(_GOAL, "GOAL")] = (),
    where: Annotated[tuple[str, ...], flag(_WHERE, "TEXT")] = (),
    fix: Annotated[tuple[str, ...], flag(N_("Hold an input at a value."), "COLUMN=VALUE")] = (),
    bound: Annotated[tuple[str, ...], flag(_BOUND, "COLUMN=LOW..HIGH")] = (),
    output: Annotated[str, flag(N_("The target or class, where there are several."), "NAME")] = "",
    out: Annotated[str | None, out_flag(N_("A table for the settings or the front."))] = None,
    plot: Annotated[str | None, result_flag(N_("A .png or .svg to draw the front in."))] = None,
    json: flags.Json = False,
) -> None:
    from plainprop.workflows.optimization import optimize_file

    result = optimize_file(model, goal, fix, bound, where, output or None, out, plot)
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


@with_help(N_("Write one HTML page about a model, or its figures."))
@announce_compiling()
def report(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    out: Annotated[str | None, out_flag(N_("The .html file to write."))] = None,
    figures: flags.Figures = None,
    typed: flags.ThresholdFlags = None,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    json: flags.Json = False,
) -> None:
    from plainprop.workflows.explanation import report_on_file

    result = report_on_file(model, data, read_options, out, flags.parse_options(typed), figures)
    if json:
        facts = {"task": result.model.target.task, "rows": result.n_rows}
        print_json(facts | {"file": out, "figures": figures})
    else:
        print_status("\n".join(views.describe_saved(report=out, figures=figures)))


@with_help(N_("Write a model as Python, C, MATLAB, a workbook, ONNX or LaTeX."))
@announce_compiling()
def export(
    model: flags.ModelFile,
    /,
    *,
    out: Annotated[str, out_flag(N_("A .py, .c, .m, .xlsx, .onnx or .tex file to write."))],
    json: flags.Json = False,
) -> None:
    from plainprop.workflows.explanation import export_file

    loaded = export_file(model, out)
    if json:
        print_json({"task": loaded.target.task, "file": out, "columns": loaded.schema.names})
    else:
        print_status(*views.describe_saved(model=out))
