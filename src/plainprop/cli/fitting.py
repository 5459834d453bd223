"""The commands that train networks: train, search, compare, update and prune."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from plainprop.cli import flags, views
from plainprop.cli.console import (
    INTERRUPTED,
    print_json,
    print_list,
    print_table,
    print_text,
    show_progress,
)
from plainprop.cli.flags import flag, out_flag, result_flag, with_help
from plainprop.command_line import changed_fields
from plainprop.errors import Message, capture_notices
from plainprop.formatting import counted, format_percent, shorten
from plainprop.options import Options
from plainprop.report import phrases
from plainprop.translation import N_, gettext, pgettext, translate
from plainprop.workflows import descriptions
from plainprop.workflows.parsing import parse_vary

if TYPE_CHECKING:
    import polars as pl

    from plainprop.data.prepare import PreparedTable
    from plainprop.data.targets import Target
    from plainprop.explain.pruning import ModelSize, PruningResult
    from plainprop.model import Model
    from plainprop.workflows.training import TrainOutcome, TrainRequest

_MOST_PREDICTIONS = 20
_MOST_TARGETS = 4
_MOST_CANDIDATES = 10
_CHECK_KEYS = ("basis", "rows", "metric", "before", "after")
_SEARCH_ERRORS = {
    "brier": N_("the Brier score"),
    "relative_rmse": N_("RMSE over the target's deviation"),
    "relative_loss": N_("the loss, in units of the target's deviation"),
}
_PRUNING_BASES = {
    "stand-ins": N_(
        "The model was trained on this table. The scores are therefore those of stand-ins, "
        "trained and pruned in the same way, on {rows} held out from them."
    ),
    "new rows": N_("The scores are on {rows} new to the model, each held out from the retraining."),
    "seen rows": N_(
        "The scores are on {rows} that the model may have been trained on, so they do not say "
        "how it does on new rows. The whole training table, or one of new rows, gives a fair test."
    ),
}

_SPLIT = N_("Percentages of training, validation and test rows, such as 70/15/15.")
_CANDIDATES = N_(
    "How many to compare, or a JSON file that lists their options. Unless set, 30, or as "
    "many as fit into --max-seconds, which is for the whole search."
)
_VARY = N_(
    "An option and its values, such as hidden=3:12 or learning-rate=0.1,0.5. Repeat it for "
    "every combination."
)
History = Annotated[str | None, result_flag(N_("Also write the loss of each epoch."))]
Predictions = Annotated[str | None, result_flag(N_("Also write the rows behind the score."))]


@Parameter(name="*")
@dataclass(frozen=True)
class TrainingFlags:
    """The flags that train, search and compare share."""

    roles: flags.RoleFlags = flags.NO_ROLES
    report: flags.Report = None
    figures: flags.Figures = None
    json: flags.Json = False
    read_options: flags.ReadFlags = flags.READ_DEFAULTS
    typed: flags.OptionFlags = None

    def to_request(self, data: str, options: Options, **own: Any) -> "TrainRequest":
        """Return the workflow's request, with the command's `own` fields."""
        from plainprop.workflows.training import TrainRequest

        files = {"report": self.report, "figures": self.figures}
        files["init_file"] = self.typed and self.typed.init
        return TrainRequest(data, self.roles, options, self.read_options, **(own | files))


_NO_FLAGS = TrainingFlags()


@with_help(N_("Train on a table, print an honest score and save the model."))
def train(
    data: flags.Data,
    /,
    *,
    split: Annotated[str | None, flag(_SPLIT, "A/B/C")] = None,
    out: flags.ModelOutput = None,
    predictions: Predictions = None,
    history: History = None,
    shared: TrainingFlags = _NO_FLAGS,
) -> int:
    options = flags.to_options(shared.typed)
    with show_progress(gettext("Training"), options.max_seconds, options.verbose) as monitor:
        from plainprop.workflows.training import train_on_file

        files = {"output": out, "table": history, "predictions": predictions}
        outcome = train_on_file(shared.to_request(data, options, split=split, **files), monitor)
    saved = _saved_files(outcome) | {"history": history}
    if shared.json:
        answers = [] if outcome.predictions is None else outcome.predictions.to_dicts()
        print_json(_training_json(outcome) | saved | {"predictions": answers})
    else:
        _print_training(data, outcome)
        views.print_saved(**saved, predictions=outcome.predictions_file)
    return INTERRUPTED if monitor.interrupted else 0


@with_help(N_("Compare network shapes and settings, and save the best."))
def search(
    data: flags.Data,
    /,
    *,
    candidates: Annotated[str | None, flag(_CANDIDATES, "N|FILE")] = None,
    cluster: Annotated[str | None, flag(N_("A Dask scheduler to train on."), "ADDRESS")] = None,
    out: flags.ModelOutput = None,
    table: Annotated[str | None, result_flag(N_("Also write the table of candidates."))] = None,
    predictions: Predictions = None,
    shared: TrainingFlags = _NO_FLAGS,
) -> int:
    options = flags.to_options(shared.typed)
    is_count = candidates and candidates.removeprefix("-").isdecimal()
    how = {"candidates": int(candidates or 0) if is_count else candidates, "cluster": cluster}
    with show_progress(gettext("Searching"), options.max_seconds, options.verbose) as monitor:
        from plainprop.workflows.training import search_on_file

        files = {"output": out, "table": table, "predictions": predictions}
        outcome = search_on_file(shared.to_request(data, options, **how, **files), monitor)
    model, saved = outcome.model, _saved_files(outcome) | {"table": table}
    if shared.json:
        summary = model.metadata.search
        print_json(_training_json(outcome) | {"search": summary and asdict(summary)} | saved)
    else:
        _print_columns(data, outcome.prepared)
        _print_search(model, has_table_file=table is not None)
        views.print_evaluation(outcome.evaluation)
        views.print_saved(**saved, predictions=outcome.predictions_file)
    return INTERRUPTED if monitor.interrupted else 0


@with_help(N_("Tabulate hidden sizes, other settings or other models on the same folds."))
def compare(
    data: flags.Data,
    /,
    *,
    vary: Annotated[tuple[str, ...], flag(_VARY, "OPTION=VALUES")] = (),
    models: Annotated[bool, flag(N_("Add a linear model, trees, an SVM and neighbours."))] = False,
    repeats: Annotated[int, flag(N_("Starts on each fold; 5 unless set."), "N")] = 5,
    out: flags.TableOutput = None,
    history: History = None,
    shared: TrainingFlags = _NO_FLAGS,
) -> int:
    options, values = flags.to_options(shared.typed), parse_vary(vary)
    with show_progress(gettext("Comparing"), options.max_seconds, options.verbose) as monitor:
        from plainprop.workflows.training import compare_on_file

        request = shared.to_request(data, options, output=out, table=history)
        result, prepared = compare_on_file(request, values, models, repeats, monitor)
    if shared.json:
        facts = {"task": prepared.roles.task, "rows": len(prepared.dataset)}
        facts |= {"folds": result.n_folds, "repeats": result.repeats}
        best = result.best and result.best["candidate"]
        print_json(facts | {"table": result.table.to_dicts(), "best": best})
    else:
        views.print_layout(prepared.table, data)
        print_text("", *phrases.describe_comparison(result), "")
        print_table(*phrases.tabulate_comparison(result))
        named = values | changed_fields(options)
        if result.repeats and {"members", "bins", "scaling", "preset"}.isdisjoint(named):
            text = N_(
                "Each is one plain network. To train one, add --members 1 --scaling standard."
            )
            print_text("", gettext(text))
        views.print_saved(table=out, history=history, report=shared.report, figures=shared.figures)
    return INTERRUPTED if monitor.interrupted else 0


@with_help(N_("Teach a model further rows."))
def update(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    out: Annotated[str | None, out_flag(N_("The model to write, which may be MODEL."))] = None,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    typed: flags.UpdateFlags = None,
    json: flags.Json = False,
) -> int:
    from plainprop.workflows.updating import update_on_file

    changes = flags.parse_options(typed)
    with show_progress(gettext("Training")) as monitor:
        outcome = update_on_file(model, data, read_options, out, changes, monitor)
    task, scores = outcome.model.target.task, outcome.scores_before
    if json:
        facts = {"task": task, "rows": outcome.n_rows, "epochs": outcome.n_epochs}
        before = scores and scores.to_json(task)
        print_json(facts | {"model": outcome.model_file, "scores_before": before})
        return INTERRUPTED if monitor.interrupted else 0
    if scores:
        print_text(gettext("On these rows, before learning them:"))
        views.print_scores(scores.shown(task), scores)
    else:
        print_text(gettext("The model had learned from these rows, or some of them, before."))
    text = N_("Learned from {rows} in {epochs}. For its new scores, evaluate it on further rows.")
    rows, epochs = counted(outcome.n_rows, "row"), counted(outcome.n_epochs, "epoch")
    print_text(gettext(text, rows=rows, epochs=epochs))
    views.print_saved(model=outcome.model_file)
    return INTERRUPTED if monitor.interrupted else 0


@with_help(N_("Remove the links that a model can do without."))
def prune(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    out: flags.ModelOutput = None,
    tolerance: Annotated[float, flag(N_("The accuracy or R2 that may be lost."), "X")] = 0.01,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    json: flags.Json = False,
) -> int:
    from plainprop.workflows.updating import prune_on_file

    with show_progress(gettext("Pruning")) as monitor, capture_notices() as notices:
        outcome = prune_on_file(model, data, read_options, out, tolerance, monitor)
    pruning = outcome.value
    if json:
        facts = {"task": pruning.model.target.task, "rows": outcome.n_rows, "tolerance": tolerance}
        sizes = {"before": asdict(pruning.before), "after": asdict(pruning.after)}
        check = pruning.check and {key: getattr(pruning.check, key) for key in _CHECK_KEYS}
        print_json(facts | sizes | {"check": check, "model": outcome.file, "notices": notices})
    else:
        _print_pruning(pruning)
        views.print_saved(model=outcome.file)
    return INTERRUPTED if pruning.is_interrupted else 0


def _saved_files(outcome: "TrainOutcome") -> dict[str, str | None]:
    report, figures = outcome.report_file, outcome.figures_folder
    return {"model": outcome.model_file, "report": report, "figures": figures}


def _training_json(outcome: "TrainOutcome") -> dict[str, Any]:
    model, prepared = outcome.model, outcome.prepared
    evaluation = outcome.evaluation.to_json()
    uses = descriptions.column_uses(prepared)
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
        items = [descriptions.with_details(shorten(name), own) for name, own in columns.items()]
        print_list(heading, items)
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


def _print_pruning(pruning: "PruningResult") -> None:
    before, after, check = pruning.before, pruning.after, pruning.check
    if check is None:
        print_text(gettext("The model keeps its {links}.", links=counted(before.links, "link")))
        return
    shape = "-".join(map(str, pruning.model.networks[0].sizes))
    text = N_("Removed {share} of the links, leaving one {shape} network.")
    print_text(gettext(text, share=format_percent(1 - after.links / before.links), shape=shape), "")

    def column(size: "ModelSize", score: float) -> list[str]:
        counts = (size.networks, size.links, size.hidden_units, size.input_units, len(size.columns))
        return [*(f"{n:,}" for n in counts), f"{score:.3f}" if is_r2 else f"{score:.1%}"]

    is_r2 = check.metric == "r2"
    names = [N_("networks"), N_("links"), N_("hidden units"), N_("input units"), N_("columns")]
    names = list(map(translate, [*names, N_("R2") if is_r2 else N_("accuracy")]))
    lines = zip(names, column(before, check.before), column(after, check.after), strict=True)
    print_table(["", pgettext("pruning", "before"), pgettext("pruning", "after")], lines)
    text = N_("These rows also chose the size, for a tolerance of {tolerance:g}.")
    basis = gettext(_PRUNING_BASES[check.basis], rows=counted(check.rows, "row"))
    print_text("", basis, gettext(text, tolerance=pruning.tolerance), "")
    print_list(gettext("Uses"), after.columns)
    if dropped := [name for name in before.columns if name not in after.columns]:
        print_list(gettext("Dropped"), dropped)
