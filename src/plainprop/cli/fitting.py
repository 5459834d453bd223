"""The commands that save a model: train, search, update and prune."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

from plainprop.cli import flags, views
from plainprop.cli.console import (
    INTERRUPTED,
    print_json,
    print_list,
    print_table,
    print_text,
    show_progress,
)
from plainprop.cli.flags import flag, out_flag, result_flag
from plainprop.command_line import with_flags
from plainprop.errors import OptionRef, PlainpropError, capture_notices
from plainprop.formatting import counted, format_number, format_percent, quoted, shorten
from plainprop.report import phrases

if TYPE_CHECKING:
    import polars as pl

    from plainprop.data.targets import Target
    from plainprop.explain.pruning import ModelSize, PruningResult
    from plainprop.model import Model
    from plainprop.workflows.training import TrainOutcome, UpdateOutcome

PLAIN_NETWORK = "--members 1 --scaling standard"

_MOST_PREDICTIONS = 20
_MOST_TARGETS = 4
_MOST_CANDIDATES = 10
_CHECK_KEYS = ("basis", "rows", "metric", "before", "after")
_INPUT_LABELS = {"number": "numbers", "category": "categories", "date": "dates"}
_SEARCH_ERRORS = {
    "brier": "the Brier score",
    "relative_rmse": "RMSE over the target's deviation",
    "relative_loss": "the loss, in units of the target's deviation",
}
_PRUNING_BASES = {
    "stand-ins": (
        "The model was trained on this table. The scores are therefore those of stand-ins, "
        "trained and pruned in the same way, on {rows} held out from them."
    ),
    "new rows": "The scores are on {rows} new to the model, each held out from the retraining.",
    "seen rows": (
        "The scores are on {rows} that the model may have been trained on, so they do not say "
        "how it does on new rows. The whole training table, or one of new rows, gives a fair test."
    ),
}

_SEARCHING = Group("Searching", sort_key=1.5)
_CANDIDATES = Parameter(
    help="How many to compare, or a JSON file that lists their options. Unless set, 30, or as "
    "many as fit into --max-seconds, which is for the whole search.",
    group=_SEARCHING,
    metavar="N|FILE",
)
_CLUSTER = Parameter(
    help="Train on this Dask scheduler's workers.", group=_SEARCHING, metavar="ADDRESS"
)
ReportFile = Annotated[str | None, result_flag("Also write an HTML page about the model.")]
PredictionsFile = Annotated[str | None, result_flag("Also write the rows behind the score.")]
_SPLIT = flag("Percentages of training, validation and test rows, such as 70/15/15.", "A/B/C")
_LANGUAGE = result_flag("The language of the report and figures.", metavar="CODE")


def train(
    data: flags.Data,
    /,
    *,
    roles: flags.RoleFlags = flags.NO_ROLES,
    split: Annotated[str | None, _SPLIT] = None,
    out: flags.ModelOutput = None,
    predictions: PredictionsFile = None,
    report: ReportFile = None,
    figures: flags.Figures = None,
    language: Annotated[Literal["en", "zh"] | None, _LANGUAGE] = None,
    history: Annotated[str | None, result_flag("Also write the loss of each epoch.")] = None,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    typed: flags.OptionFlags = None,
    json: flags.Json = False,
) -> int:
    """Train on a table, print an honest score and save the model."""
    options = flags.to_options(typed)
    if language is not None and report is None and figures is None:
        advice = (" is the report's. Add ", OptionRef("report", "FILE.html"), ", or leave it out.")
        raise PlainpropError(OptionRef("language"), *advice)
    with show_progress("Training", options.max_seconds, options.verbose) as monitor:
        from plainprop.workflows.training import TrainRequest, train_on_file

        request = TrainRequest(data, roles, options, read_options, out, history, report)
        request = replace(request, language=language or "en", init_file=typed and typed.init)
        outcome = train_on_file(
            replace(request, split=split, predictions=predictions, figures=figures), monitor
        )
    files = {"model": outcome.model_file, "history": history, "report": outcome.report_file}
    files["figures"] = outcome.figures_folder
    if json:
        answers = [] if outcome.predictions is None else outcome.predictions.to_dicts()
        print_json(_training_json(outcome) | files | {"predictions": answers})
    else:
        _print_training(data, outcome)
        print_saved(files | {"predictions": outcome.predictions_file})
    return INTERRUPTED if monitor.interrupted else 0


def search(
    data: flags.Data,
    /,
    *,
    roles: flags.RoleFlags = flags.NO_ROLES,
    candidates: Annotated[str | None, _CANDIDATES] = None,
    cluster: Annotated[str | None, _CLUSTER] = None,
    out: flags.ModelOutput = None,
    table: Annotated[str | None, result_flag("Also write the table of all candidates.")] = None,
    predictions: PredictionsFile = None,
    report: ReportFile = None,
    figures: flags.Figures = None,
    language: Annotated[Literal["en", "zh"], _LANGUAGE] = "en",
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    typed: flags.OptionFlags = None,
    json: flags.Json = False,
) -> int:
    """Compare network shapes and settings, and save the best."""
    options = flags.to_options(typed)
    count = int(candidates) if candidates and candidates.removeprefix("-").isdecimal() else None
    with show_progress("Searching", options.max_seconds, options.verbose) as monitor:
        from plainprop.workflows.training import TrainRequest, search_on_file

        request = TrainRequest(
            data, roles, options, read_options, out, table, report, language, typed and typed.init
        )
        request = replace(
            request,
            candidates=candidates if count is None else count,
            cluster=cluster,
            figures=figures,
        )
        outcome = search_on_file(replace(request, predictions=predictions), monitor)
    files = {"model": outcome.model_file, "table": table, "report": outcome.report_file}
    files["figures"] = outcome.figures_folder
    if json:
        summary = outcome.model.metadata.search
        print_json(_training_json(outcome) | {"search": summary and asdict(summary)} | files)
    else:
        _print_columns(data, outcome)
        _print_search(outcome, has_table_file=table is not None)
        print_saved(files | {"predictions": outcome.predictions_file})
    return INTERRUPTED if monitor.interrupted else 0


def update(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    out: Annotated[str | None, out_flag("The model file to write, which may be MODEL.")] = None,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    typed: flags.UpdateFlags = None,
    json: flags.Json = False,
) -> int:
    """Teach a model further rows."""
    from plainprop.workflows.training import update_on_file

    with show_progress("Learning") as monitor:
        outcome = update_on_file(
            model, data, read_options, out, flags.parse_options(typed), monitor
        )
    if json:
        task = outcome.model.target.task
        facts = {"task": task, "rows": outcome.n_rows, "epochs": outcome.n_epochs}
        before = outcome.scores_before and outcome.scores_before.to_json(task)
        print_json(facts | {"model": outcome.model_file, "scores_before": before})
    else:
        _print_update(outcome)
    return INTERRUPTED if monitor.interrupted else 0


def prune(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    out: flags.ModelOutput = None,
    tolerance: Annotated[float, flag("The accuracy or R2 that may be lost.", "X")] = 0.01,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    json: flags.Json = False,
) -> int:
    """Remove the links that a model can do without."""
    from plainprop.workflows.training import prune_on_file

    with show_progress("Pruning") as monitor, capture_notices() as notices:
        outcome = prune_on_file(model, data, read_options, out, tolerance, monitor)
    pruning = outcome.value
    if json:
        facts = {
            "task": pruning.model.target.task,
            "rows": outcome.n_rows,
            "tolerance": tolerance,
            "before": asdict(pruning.before),
            "after": asdict(pruning.after),
            "check": pruning.check and {key: getattr(pruning.check, key) for key in _CHECK_KEYS},
            "model": outcome.file,
            "notices": [*map(with_flags, notices)],
        }
        print_json(facts)
    else:
        _print_pruning(pruning)
        print_text(f'\nSaved "{outcome.file}".')
    return INTERRUPTED if pruning.is_interrupted else 0


def _training_json(outcome: "TrainOutcome") -> dict[str, Any]:
    model, prepared = outcome.model, outcome.prepared
    evaluation = outcome.evaluation.to_json()
    uses = outcome.column_uses
    return {
        "task": model.target.task,
        "targets": model.target.columns,
        "rows": len(prepared.dataset),
        "blank_targets": len(prepared.unanswered),
        **(asdict(model.metadata.chunked) if model.metadata.chunked else {}),
        "columns": [
            {"name": column.name, "kind": column.kind, "use": uses[column.name]}
            for column in prepared.table.formats
        ],
        "scored_rows": outcome.evaluation.rows,
        **{key: evaluation[key] for key in ("scheme", "method", "scores", "spread")},
        **{key: evaluation[key] for key in ("baselines", "verdict", "thresholds", "parts")},
        "predictions_file": outcome.predictions_file,
        "epochs": model.n_epochs,
        "stop_reason": model.stop_reason,
        "notices": [*map(with_flags, model.metadata.notices)],
    }


def _print_training(data: str, outcome: "TrainOutcome") -> None:
    model = outcome.model
    learned = f"all {counted(len(outcome.prepared.dataset), 'row')}"
    if parts := outcome.evaluation.parts:
        learned = f"{parts['training'].rows:,} of the {len(outcome.prepared.dataset):,} rows"
    if counts := model.metadata.chunked:
        print_text(
            f"The file has {counted(counts.rows, 'row')} with a target and "
            f"{counts.blank_targets:,} without, so it was read in chunks.\n"
            "Its columns were settled on this sample:"
        )
        learned = f"{counts.learned:,} of the {counts.rows:,} rows"
    _print_columns(data, outcome)
    print_text(f"\nTrained {phrases.describe_networks(model)} on {learned}.")
    _print_named_size(model)
    print_text("\n".join([*phrases.describe_choices(model), phrases.describe_stop(model), ""]))
    views.print_evaluation(outcome.evaluation)
    if outcome.training_scores:
        print_text("Fit to the training rows, which says little about new ones:")
        scores = outcome.training_scores
        views.print_scores(scores.shown(model.target.task), scores)
    if outcome.predictions is not None:
        _print_predictions(outcome.predictions, model.target)


def _print_named_size(model: "Model") -> None:
    """Say how the model differs from the one plain network that a named size may suggest."""
    options = model.options
    is_plain = len(model.members) == 1 and not model.first_network.config.bins
    if options.hidden and options.preset == "auto" and not (is_plain or options.bins):
        usual = "By default, networks are averaged and each number gets several input units."
        print_text(f"{usual}\nFor one plain network, use {PLAIN_NETWORK}.")


def _print_columns(data: str, outcome: "TrainOutcome") -> None:
    """Print how each column was read and used."""
    table = outcome.prepared.table
    views.print_layout(table, data)
    uses = outcome.column_uses
    labels = (*_INPUT_LABELS.values(), "weight", "group", "left out")
    lists: dict[str, list[str]] = {label: [] for label in labels}
    for column, cells in zip(table.formats, table.frame, strict=True):
        label = uses[column.name]
        details = views.describe_format(column)
        if label == "target":
            continue
        if label == "input":
            label = _INPUT_LABELS[column.kind]
            if column.kind == "category":
                details.append(str(counted(cells.drop_nulls().n_unique(), "level")))
        elif label == "left out" and column.name in outcome.prepared.roles.ignore:
            details = ["ignored"]
        elif label == "left out":
            is_unusable = column.kind in ("identifier", "empty")
            details = [column.kind if is_unusable else "see the note"]
        lists[label].append(_with_details(shorten(column.name), details))
    for label, items in lists.items():
        if items:
            print_list(label, items)
    _print_target(outcome)


def _with_details(text: str, details: list[str]) -> str:
    return f"{text} ({', '.join(details)})" if details else text


def _print_target(outcome: "TrainOutcome") -> None:
    prepared = outcome.prepared
    target, y_true = prepared.dataset.target, prepared.dataset.y_true
    names = quoted(target.columns)
    if target.one_hot:
        print_text(f"The targets {names} are taken as one choice, since one is on in each row.")
    elif len(target.names) > 1:
        kind = "two classes each" if target.classes else "numbers"
        print_text(f"The targets {names} are taken as {kind}.")
    elif target.classes:
        sizes = [f"{shorten(name)} ({count:,})" for name, count in outcome.class_counts.items()]
        print_text(f"The target {names} is taken as {len(sizes):,} classes.")
        print_list("classes", sizes, max_lines=2)
        if prepared.options.threshold is not None:
            print_list("positive", [views.describe_threshold(target)])
    else:
        span = f"{format_number(y_true.min(), 6)} to {format_number(y_true.max(), 6)}"
        span = _with_details(span, views.describe_format(outcome.model.metadata.target_formats[0]))
        print_text(f"The target {names} is taken as numbers, from {span}.")
    if prepared.is_task_open and target.classes:
        print_text("  For numbers, pass --task regression.")
    elif prepared.is_task_open:
        print_text("  For classes, pass --task classification.")
    if n_blank := len(prepared.unanswered):
        print_text(f"  Left out of training: {counted(n_blank, 'row')} with a blank target.")


def _print_predictions(predictions: "pl.DataFrame", target: "Target") -> None:
    print_text("\nPredictions for the rows with a blank target:")
    names = target.columns[:_MOST_TARGETS]
    has_probability = len(target.classes) == len(target.columns) == 1
    header = ["row", *(shorten(name, 16) for name in names)]
    if has_probability:
        header.append("probability")
    lines = []
    for row in predictions.head(_MOST_PREDICTIONS).to_dicts():
        line = [row["row"], *(row[f"predicted_{name}"] for name in names)]
        if has_probability:
            line.append(None if line[1] is None else f"{row[f'probability_{line[1]}']:.1%}")
        lines.append([*line, row["warning"]])
    print_table([*header, ""], lines, align=">" * len(header) + "<", cut_last=True)
    if predictions.height > len(lines) or len(names) < len(target.columns):
        print_text("  `plainprop predict` writes them all.")


def _print_search(outcome: "TrainOutcome", has_table_file: bool) -> None:
    model = outcome.model
    summary = model.metadata.search
    assert summary is not None
    trained = [candidate for candidate in summary.candidates if candidate.round]
    print_text(
        f"\nCompared {counted(len(trained), 'candidate')} in {counted(summary.rounds, 'round')} "
        f"and {summary.seconds:.1f} s. The error is {_SEARCH_ERRORS[summary.measure]}."
    )
    lines = [
        [
            f"{c.share:.0%}" if c.share else "",
            c.hidden,
            c.weights,
            c.first_error,
            summary.last_error(c),
            c.settings,
        ]
        for c in trained[:_MOST_CANDIDATES]
    ]
    header = ["share", "hidden", "weights", "first round", "last round", "settings"]
    if lines:
        print_table(header, lines, align="><>>><", cut_last=True)
    if len(trained) > len(lines) and not has_table_file:
        print_text("  --table FILE writes them all.")
    rows = counted(model.fingerprints[0].rows, "row")
    print_text(f"\nKept {phrases.describe_networks(model)}, trained on {rows}.")
    _print_named_size(model)
    print_text()
    views.print_evaluation(outcome.evaluation)


def print_saved(files: dict[str, str | None]) -> None:
    """Name the files that were written, each by what it holds."""
    lines = [
        f'Saved the {kind} {"in" if kind == "figures" else "as"} "{path}".'
        for kind, path in files.items()
        if path
    ]
    if lines:
        print_text("\n".join(["", *lines]))


def _print_update(outcome: "UpdateOutcome") -> None:
    if scores := outcome.scores_before:
        values = {f'rmse of "{name}"': own.rmse for name, own in scores.targets.items()}
        values = (values or {"rmse": scores.rmse}) | {"r2": scores.r2}
        if outcome.model.target.classes:
            values = {"accuracy": scores.accuracy, "log loss": scores.log_loss}
        listed = ", ".join(f"{name} {format_number(value, 3)}" for name, value in values.items())
        print_text(f"On these rows, before learning them: {listed}.")
    else:
        print_text("The model had learned from these rows, or some of them, before.")
    epochs = counted(outcome.n_epochs, "epoch")
    print_text(f"Learned from {counted(outcome.n_rows, 'row')} in {epochs}.")
    print_text(f'Saved to "{outcome.model_file}". For its new scores, evaluate it on further rows.')


def _print_pruning(pruning: "PruningResult") -> None:
    before, after, check = pruning.before, pruning.after, pruning.check
    if check is None:
        print_text(f"The model keeps its {counted(before.links, 'link')}.")
        return
    shape = "-".join(map(str, pruning.model.networks[0].sizes))
    removed = format_percent(1 - after.links / before.links)
    print_text(f"Removed {removed} of the links, leaving one {shape} network.\n")

    def column(size: "ModelSize", score: float) -> list[str]:
        counts = (size.networks, size.links, size.hidden_units, size.input_units, len(size.columns))
        return [*(f"{n:,}" for n in counts), f"{score:.3f}" if is_r2 else f"{score:.1%}"]

    is_r2 = check.metric == "r2"
    names = ["networks", "links", "hidden units", "input units", "columns"]
    names.append("R2" if is_r2 else "accuracy")
    lines = zip(names, column(before, check.before), column(after, check.after), strict=True)
    print_table(["", "before", "after"], lines)
    basis = _PRUNING_BASES[check.basis].format(rows=counted(check.rows, "row"))
    chosen = f"These rows also chose the size, for a tolerance of {pruning.tolerance:g}."
    print_text(f"\n{basis} {chosen}\n")
    print_list("Uses", after.columns)
    if dropped := [name for name in before.columns if name not in after.columns]:
        print_list("Dropped", dropped)
