"""The commands that train on a table: train, search, compare and forecast.

Each imports its workflow once the progress bar is up, and so within the time limit.
"""

from typing import TYPE_CHECKING, Any

from plainprop.cli import commands, flags, views
from plainprop.cli.console import (
    INTERRUPTED,
    print_json,
    print_list,
    print_table,
    print_text,
    show_progress,
)
from plainprop.command_line import changed_fields
from plainprop.errors import Message
from plainprop.formatting import counted, shorten
from plainprop.options import Options, check_forecast_options
from plainprop.report import phrases
from plainprop.translation import N_, gettext, pgettext, translate
from plainprop.workflows import descriptions
from plainprop.workflows.parsing import parse_vary

if TYPE_CHECKING:
    import polars as pl

    from plainprop.data.prepare import PreparedTable
    from plainprop.data.targets import Target
    from plainprop.model import Model
    from plainprop.workflows.training import TrainOutcome, TrainRequest

_MOST_PREDICTIONS = 20
_MOST_FORECASTS = 48
_MOST_TARGETS = 4
_MOST_CANDIDATES = 10
_SEARCH_ERRORS = {
    "brier": N_("the Brier score"),
    "relative_rmse": N_("RMSE over the target's deviation"),
    "relative_loss": N_("the loss, in units of the target's deviation"),
}


def train(args: commands.Train) -> int:
    """Train on a table, save the model, and print its score."""
    options = flags.to_options(args.typed)
    with show_progress(gettext("Training"), options.max_seconds, options.verbose) as monitor:
        from plainprop.workflows.training import train_on_file

        files = {"output": args.out, "table": args.history, "predictions": args.predictions}
        outcome = train_on_file(_make_request(args, options, split=args.split, **files), monitor)
    if args.json:
        answers: Any = [] if outcome.predictions is None else outcome.predictions
        print_json(_training_json(outcome) | {"history": args.history, "predictions": answers})
    else:
        _print_training(args.data, outcome)
        views.print_saved(**outcome.files, history=args.history)
    return INTERRUPTED if monitor.interrupted else 0


def search(args: commands.Search) -> int:
    """Compare candidates on a table, save the best, and print the leading ones."""
    options, given = flags.to_options(args.typed), args.candidates
    candidates = int(given) if given and given.removeprefix("-").isdecimal() else given
    with show_progress(gettext("Searching"), options.max_seconds, options.verbose) as monitor:
        from plainprop.workflows.training import search_on_file

        files = {"output": args.out, "table": args.table, "predictions": args.predictions}
        request = _make_request(args, options, candidates=candidates, cluster=args.cluster, **files)
        outcome = search_on_file(request, monitor)
    if args.json:
        summary = outcome.model.metadata.search
        print_json(_training_json(outcome) | {"search": summary, "table": args.table})
    else:
        _print_columns(args.data, outcome.prepared)
        _print_search(outcome.model, has_table_file=args.table is not None)
        views.print_evaluation(outcome.evaluation)
        views.print_saved(**outcome.files, table=args.table)
    return INTERRUPTED if monitor.interrupted else 0


def compare(args: commands.Compare) -> int:
    """Cross-validate some settings or other models, and print their table."""
    options, values = flags.to_options(args.typed), parse_vary(args.vary)
    with show_progress(gettext("Comparing"), options.max_seconds, options.verbose) as monitor:
        from plainprop.workflows.training import compare_on_file

        request = _make_request(args, options, output=args.out, table=args.history)
        result, prepared = compare_on_file(request, values, args.models, args.repeats, monitor)
    if args.json:
        facts: dict[str, Any] = {"task": prepared.roles.task, "rows": len(prepared.dataset)}
        facts |= {"folds": result.n_folds, "repeats": result.repeats, "table": result.table}
        print_json(facts | {"best": result.best and result.best["candidate"]})
    else:
        views.print_layout(prepared.table, args.data)
        print_text("", *phrases.describe_comparison(result), "")
        print_table(*phrases.tabulate_comparison(result))
        named = values | changed_fields(options)
        if result.repeats and {"members", "bins", "scaling", "preset"}.isdisjoint(named):
            text = N_(
                "Each is one plain network. To train one, add --members 1 --scaling standard."
            )
            print_text("", gettext(text))
        pages = {"report": args.report, "figures": args.figures}
        views.print_saved(table=args.out, history=args.history, **pages)
    return INTERRUPTED if monitor.interrupted else 0


def forecast(args: commands.Forecast) -> None:
    """Train a forecaster, write what is asked for, and print its backtest and forecast."""
    options, settings = flags.to_options(args.typed), check_forecast_options(args.settings)
    files = {"model": args.save, "report": args.report, "figures": args.figures}
    with show_progress(gettext("Forecasting"), options.max_seconds, options.verbose) as monitor:
        from plainprop.workflows.forecasting import forecast_file, write_forecast
        from plainprop.workflows.outputs import check_outputs

        check_outputs([args.data], args.out, **files)
        source = args.data, args.read_options
        fit = forecast_file(*source, args.target, settings, options, monitor, args.coverage)
        write_forecast(fit, args.out, **files)
    rows = fit.forecast
    if args.json:
        facts = views.forecaster_json(fit.forecaster) | {"forecast": rows, "file": args.out}
        print_json(facts | files)
        return
    views.print_forecaster(fit.forecaster)
    print_text("", gettext("Forecast, with {percent:g}% intervals:", percent=100 * args.coverage))
    print_table(rows.columns, rows.head(_MOST_FORECASTS).rows())
    if (n_more := len(rows) - _MOST_FORECASTS) > 0:
        print_text("  " + gettext("and {n:,} more rows, which -o FILE writes", n=n_more))
    views.print_saved(table=args.out, **files)


def _make_request(args: commands.Training, options: Options, **own: Any) -> "TrainRequest":
    from plainprop.workflows.training import TrainRequest

    own |= {"report": args.report, "figures": args.figures}
    own["init_file"] = args.typed and args.typed.init
    return TrainRequest(args.data, args.roles, options, args.read_options, **own)


def _training_json(outcome: "TrainOutcome") -> dict[str, Any]:
    model, prepared = outcome.model, outcome.prepared
    evaluation = outcome.evaluation.to_json()
    uses = descriptions.column_uses(prepared)
    return {
        "task": model.target.task,
        "targets": model.target.columns,
        "rows": len(prepared.dataset),
        "blank_targets": len(prepared.unanswered),
        **(vars(model.metadata.chunked) if model.metadata.chunked else {}),
        "columns": [
            {"name": column.name, "kind": column.kind, "use": uses[column.name]}
            for column in prepared.table.formats
        ],
        "scored_rows": outcome.evaluation.rows,
        **{key: evaluation[key] for key in ("scheme", "method", "scores", "spread")},
        **{key: evaluation[key] for key in ("baselines", "verdict", "thresholds", "parts")},
        **{key: outcome.files[key] for key in ("model", "report", "figures")},
        "predictions_file": outcome.files["predictions"],
        "epochs": model.n_epochs,
        "stop_reason": model.stop_reason,
        "notices": model.metadata.notices,
    }


def _print_training(data: str, outcome: "TrainOutcome") -> None:
    model, parts = outcome.model, outcome.evaluation.parts
    n_rows = len(outcome.prepared.dataset)
    n_learned = parts["training"].rows if parts else n_rows
    if counts := model.metadata.chunked:
        text = N_(
            "The file has {rows} with a target and {blank:,} without, so it was read in chunks.\n"
            "Its columns were settled on this sample:"
        )
        print_text(gettext(text, rows=counted(counts.rows, "row"), blank=counts.blank_targets))
        n_rows, n_learned = counts.rows, counts.learned
    _print_columns(data, outcome.prepared)
    text = N_("Trained {networks} on all {rows}.")
    if parts or counts:
        text = N_("Trained {networks} on {n:,} of the {rows}.")
    networks = phrases.describe_networks(model)
    trained = gettext(text, networks=networks, n=n_learned, rows=counted(n_rows, "row"))
    print_text("", trained, *_describe_named_size(model), *phrases.describe_choices(model))
    print_text(phrases.describe_stop(model), "")
    views.print_evaluation(outcome.evaluation)
    if scores := outcome.training_scores:
        print_text(gettext("Fit to the training rows, which says little about new ones:"))
        views.print_scores(scores.shown(model.target.task), scores)
    if outcome.predictions is not None:
        _print_predictions(outcome.predictions, model.target)


def _describe_named_size(model: "Model") -> list[str]:
    """Say how the model differs from the one plain network that a named size may suggest."""
    options = model.options
    is_plain = len(model.members) == 1 and not model.first_network.config.bins
    if not options.hidden or options.preset != "auto" or is_plain or options.bins:
        return []
    return [
        gettext("By default, networks are averaged and each number gets several input units."),
        gettext("For one plain network, use --members 1 --scaling standard."),
    ]


def _print_columns(data: str, prepared: "PreparedTable") -> None:
    """Print how each column was read and used."""
    views.print_layout(prepared.table, data)
    for heading, columns in descriptions.describe_columns(prepared).items():
        print_list(heading, columns)
    print_text(descriptions.describe_target(prepared))
    target, y_true = prepared.dataset.target, prepared.dataset.y_true
    if target.classes and len(target.columns) == 1:
        names = enumerate(target.output_names)
        sizes = [f"{shorten(name)} ({(y_true == k).sum():,})" for k, name in names]
        print_list(gettext("classes"), sizes, max_lines=2)
        if prepared.options.threshold is not None:
            print_list(gettext("positive"), [descriptions.describe_threshold(target)])
    if prepared.is_task_open and target.classes:
        print_text("  " + gettext("For numbers, pass --task regression."))
    elif prepared.is_task_open:
        print_text("  " + gettext("For classes, pass --task classification."))
    if len(prepared.unanswered):
        rows = counted(len(prepared.unanswered), "row")
        print_text("  " + gettext("Left out of training: {rows} with a blank target.", rows=rows))


def _print_predictions(predictions: "pl.DataFrame", target: "Target") -> None:
    print_text("", gettext("Predictions for the rows with a blank target:"))
    names = target.columns[:_MOST_TARGETS]
    has_probability = len(target.classes) == len(target.columns) == 1
    header = [pgettext("heading", "row"), *(shorten(name, 16) for name in names)]
    if has_probability:
        header.append(pgettext("heading", "probability"))
    lines = []
    for row in predictions.head(_MOST_PREDICTIONS).to_dicts():
        line = [row["row"], *(row[f"predicted_{name}"] for name in names)]
        if has_probability:
            line.append(None if line[1] is None else f"{row[f'probability_{line[1]}']:.1%}")
        lines.append([*line, row["warning"]])
    print_table([*header, ""], lines, align=">" * len(header) + "<", cut_last=True)
    if predictions.height > len(lines) or len(names) < len(target.columns):
        print_text("  " + gettext("`plainprop predict` writes them all."))


def _print_search(model: "Model", has_table_file: bool) -> None:
    summary = model.metadata.search
    assert summary is not None
    trained = [candidate for candidate in summary.candidates if candidate.round]
    compared = Message(
        "Compared {candidates} in {rounds} and {seconds:.1f} s. The error is {error}.",
        candidates=counted(len(trained), "candidate"),
        rounds=counted(summary.rounds, "round"),
        seconds=summary.seconds,
        error=gettext(_SEARCH_ERRORS[summary.measure]),
    )
    print_text("", compared)
    header = [N_("share"), N_("hidden"), N_("weights"), N_("first round"), N_("last round")]
    lines = []
    for c in trained[:_MOST_CANDIDATES]:
        share = f"{c.share:.0%}" if c.share else ""
        lines.append([share, c.hidden, c.weights, c.first_error, summary.last_error(c), c.settings])
    if lines:
        print_table([*map(translate, header), gettext("settings")], lines, "><>>><", cut_last=True)
    if len(trained) > len(lines) and not has_table_file:
        print_text("  " + gettext("--table FILE writes them all."))
    networks, rows = phrases.describe_networks(model), counted(model.fingerprints[0].rows, "row")
    kept = gettext("Kept {networks}, trained on {rows}.", networks=networks, rows=rows)
    print_text("", kept, *_describe_named_size(model), *phrases.describe_choices(model), "")
