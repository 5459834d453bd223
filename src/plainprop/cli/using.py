"""The commands that use a saved model: predict, evaluate, optimize, report and export.

Each imports what it alone needs, so that the others start no slower.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from plainprop.cli import commands, views
from plainprop.cli.console import (
    announce_compiling,
    print_json,
    print_status,
    print_table,
    print_text,
    print_verbatim,
)
from plainprop.cli.flags import parse_options
from plainprop.data.fingerprint import Overlap
from plainprop.errors import PlainpropError
from plainprop.formatting import counted, shorten
from plainprop.io import check_writable
from plainprop.metrics import Evaluation, PlotData
from plainprop.model import Model
from plainprop.model_file import load_model
from plainprop.report import phrases
from plainprop.tables.write import write_table, writing_chunks
from plainprop.translation import N_, gettext
from plainprop.workflows.files import load_with_threshold, read_rows
from plainprop.workflows.outputs import check_outputs
from plainprop.workflows.prediction import predict_file

if TYPE_CHECKING:
    from plainprop.explain.optimize.optimum import Optimum

_MOST_CONFUSED_CLASSES = 7


@announce_compiling()
def predict(args: commands.Predict) -> None:
    """Write a table with a model's predictions, or a forecaster's forecast."""
    check_outputs([args.model, args.data], args.out)
    model = load_with_threshold(args.model, parse_options(args.typed), may_forecast=True)
    if args.out is None and not args.json:
        with writing_chunks(None) as print_csv:
            predict_file(model, args.data, args.read_options, print_csv, args.coverage)
        return
    n_rows, added = predict_file(model, args.data, args.read_options, args.out, args.coverage)
    if args.json:
        is_forecast = model.metadata.forecaster is not None
        task, key = ("forecast",) * 2 if is_forecast else (model.target.task, "predictions")
        rows = {} if args.out else {key: added}
        print_json({"task": task, "rows": n_rows, "file": args.out} | rows)
    else:
        views.print_written(n_rows, args.out)


@announce_compiling()
def evaluate(args: commands.Evaluate) -> None:
    """Print a model's scores on a table, and whether it had seen the rows."""
    from plainprop.workflows.evaluation import evaluate_file

    model = load_with_threshold(args.model, parse_options(args.typed))
    evaluation, overlap = evaluate_file(model, args.data, args.read_options, args.target)
    plots, stored = evaluation.plot_data, model.metadata.evaluation
    counts = plots[0] if len(plots) == 1 and plots[0].confusion else None
    if not args.json:
        _print_evaluation(model, evaluation, overlap, counts)
        return
    found = evaluation.to_json()
    facts = {
        **{key: found[key] for key in ("task", "rows", "scores", "baselines", "thresholds")},
        "verdict": found["verdict"] if overlap.kind == "new" else None,
        "unseen": overlap.kind == "new",
        "share_seen": overlap.fraction,
        "honest_scores": stored and stored.scores.to_json(stored.task),
        "classes": counts and counts.classes,
        "confusion": counts and counts.confusion,
    }
    print_json(facts)


def _print_evaluation(
    model: Model, evaluation: Evaluation, overlap: Overlap, counts: PlotData | None
) -> None:
    n = evaluation.rows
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
    if stored := model.metadata.evaluation:
        print_text("", gettext("The honest score is the one from training."))
        views.print_evaluation(stored)
    else:
        changes = phrases.describe_later_changes(model)
        print_text("", *changes, gettext("For an honest score, evaluate on other rows."))


def _print_confusion(counts: PlotData) -> None:
    width = 58 // len(counts.classes) - 2  # 58 of a line's 80 cells are left beside the corner
    lines = [
        [shorten(name, 18), *(f"{count:,}" for count in row)]
        for name, row in zip(counts.classes, counts.confusion, strict=True)
    ]
    corner = gettext("actual \\ predicted")
    print_table([corner, *(shorten(name, width) for name in counts.classes)], lines)


@announce_compiling()
def optimize(args: commands.Optimize) -> None:
    """Print the best settings. A table gets the front, or the one row of a single goal."""
    from plainprop.workflows.optimization import optimize_as_typed

    check_outputs([args.model], args.out, plot=args.plot)
    if args.plot and len(args.goal) < 2:
        raise PlainpropError("{--plot} draws the front of two or three goals, not one.")
    model = load_model(args.model)
    best = optimize_as_typed(
        model, args.goal, args.fix, args.bound, args.where, args.output or None
    )
    if args.out:
        row = {**best.settings, **best.predictions}
        write_table(pl.DataFrame([row]) if best.front is None else best.front, args.out)
    if args.plot:
        from plainprop.report import figures, front_plot

        figures.save_charts({Path(args.plot): front_plot.plot_front(best)})
    if args.json:
        print_json({"task": model.target.task} | _optimum_json(best))
        return
    if best.front is not None:
        hidden = {*best.goals, *best.ignored, *best.fixed}
        names = [*best.goals, *(name for name in best.settings if name not in hidden)]
        print_table(names, best.front.select(names).rows(), align=">")
        print_text()
    print_verbatim(str(best))


def _optimum_json(best: "Optimum") -> dict[str, Any]:
    remote = best.remote and _optimum_json(best.remote)
    return vars(best) | {"disagreement": best.disagreement, "remote": remote}


@announce_compiling()
def report(args: commands.Report) -> None:
    """Write an HTML page about a model and a table, a folder of its figures, or both."""
    from plainprop.report.page import write_report

    check_outputs([args.model, args.data], report=args.out, figures=args.figures)
    model = load_with_threshold(args.model, parse_options(args.typed))
    dataset = read_rows(model, args.data, args.read_options).scoring_dataset()
    write_report(model, args.out, dataset, figures=args.figures)
    if args.json:
        facts = {"task": model.target.task, "rows": len(dataset)}
        print_json(facts | {"file": args.out, "figures": args.figures})
    else:
        print_status("\n".join(views.describe_saved(report=args.out, figures=args.figures)))


@announce_compiling()
def export(args: commands.Export) -> None:
    """Write a model in the format that the file's suffix names."""
    from plainprop.export import export_model

    check_writable(args.out, [args.model])
    export_model(model := load_model(args.model), args.out)
    if args.json:
        print_json({"task": model.target.task, "file": args.out, "columns": model.schema.names})
    else:
        print_status(*views.describe_saved(model=args.out))
