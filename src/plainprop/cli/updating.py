"""The commands that change a saved model by a file's rows: update and prune."""

from dataclasses import replace

from plainprop.cli import commands, views
from plainprop.cli.console import (
    INTERRUPTED,
    print_json,
    print_list,
    print_table,
    print_text,
    show_progress,
)
from plainprop.cli.flags import parse_options
from plainprop.data.dataset import Dataset
from plainprop.data.typos import drop_typos, find_target_limits, number_rows, without_typos
from plainprop.errors import PlainpropError, capture_notices
from plainprop.explain.pruning import ModelSize, PruningResult, prune_on
from plainprop.formatting import counted, format_percent
from plainprop.metrics import score
from plainprop.model_file import load_model
from plainprop.online.update import update_model
from plainprop.options import check_options
from plainprop.translation import N_, gettext, pgettext, translate
from plainprop.workflows.files import read_rows
from plainprop.workflows.outputs import check_outputs, model_path, write_model

_CHECK_KEYS = ("basis", "rows", "metric", "before", "after")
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


def update(args: commands.Update) -> int:
    """Teach a model a file's rows. Flags replace its options, but `max_epochs` is for this run."""
    check_outputs([args.data], model=model_path(args.out, args.data))
    changes = parse_options(args.typed)
    model = original = load_model(args.model)
    options = check_options(replace(original.options, **changes))
    options.max_epochs = original.options.max_epochs
    max_epochs = changes.get("max_epochs", 1)
    if max_epochs == 0:
        raise PlainpropError("With {--max-epochs 0} there is nothing to do. Give 1 or more.")
    task, n_epochs, scores = model.target.task, 0, None
    with show_progress(gettext("Training")) as monitor:
        rows = read_rows(model, args.data, args.read_options, "learned")
        # Training plans the networks of its first epoch by itself.
        monitor.plan((max_epochs - 1) * len(model.members))
        while n_epochs < max_epochs and not monitor.interrupted:
            model = update_model(model, rows.X, rows.y, task, options, None, rows.weights, monitor)
            n_epochs += 1
        saved = write_model(model, args.out, args.data)
        given = Dataset(original.schema, rows.values, original.target, rows.y_true, rows.weights)
        learned, _ = drop_typos(given, find_target_limits(given, options.keep), is_quiet=True)
        if original.overlap(learned.values, learned.y_true).kind == "new":
            y_pred = original.predict_raw(learned.values)
            scores = score(original.target, learned.y_true, y_pred, learned.weights)
    if args.json:
        facts = {"task": task, "rows": len(learned), "epochs": n_epochs, "model": saved}
        print_json(facts | {"scores_before": scores and scores.to_json(task)})
        return INTERRUPTED if monitor.interrupted else 0
    if scores:
        print_text(gettext("On these rows, before learning them:"))
        views.print_scores(scores.shown(task), scores)
    else:
        print_text(gettext("The model had learned from these rows, or some of them, before."))
    text = N_("Learned from {rows} in {epochs}. For its new scores, evaluate it on further rows.")
    print_text(gettext(text, rows=counted(len(learned), "row"), epochs=counted(n_epochs, "epoch")))
    views.print_saved(model=saved)
    return INTERRUPTED if monitor.interrupted else 0


def prune(args: commands.Prune) -> int:
    """Save a smaller model that loses at most the tolerance of its accuracy or R2."""
    check_outputs([args.data, args.model], model=model_path(args.out, args.data))
    with show_progress(gettext("Pruning")) as monitor, capture_notices() as notices:
        model = load_model(args.model)
        rows = read_rows(model, args.data, args.read_options, "learned")
        numbers = number_rows(rows.X, rows.weights)
        dataset = without_typos(rows.training_dataset(), model.options.keep, numbers)
        pruning = prune_on(model, dataset, args.tolerance, monitor)
        saved = write_model(pruning.model, args.out, args.data)
    if args.json:
        facts = {"task": model.target.task, "rows": len(dataset), "tolerance": args.tolerance}
        sizes = {"before": pruning.before, "after": pruning.after}
        check = pruning.check and {key: getattr(pruning.check, key) for key in _CHECK_KEYS}
        print_json(facts | sizes | {"check": check, "model": saved, "notices": notices})
    else:
        _print_pruning(pruning)
        views.print_saved(model=saved)
    return INTERRUPTED if pruning.is_interrupted else 0


def _print_pruning(pruning: PruningResult) -> None:
    before, after, check = pruning.before, pruning.after, pruning.check
    if check is None:
        print_text(gettext("The model keeps its {links}.", links=counted(before.links, "link")))
        return
    shape = "-".join(map(str, pruning.model.networks[0].sizes))
    text = N_("Removed {share} of the links, leaving one {shape} network.")
    print_text(gettext(text, share=format_percent(1 - after.links / before.links), shape=shape), "")

    def column(size: ModelSize, score: float) -> list[str]:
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
