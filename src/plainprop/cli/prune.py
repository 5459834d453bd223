"""`plainprop prune`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from plainprop.cli.flags import AS_FOUND, Data, Json, ModelFile, ModelOutput, ReadFlags
from plainprop.cli.outputs import check_model_output, write_model
from plainprop.cli.terminal import notices, say, show_json, show_list, show_table
from plainprop.cli.waiting import INTERRUPTED, compiling_announced, progress_bar
from plainprop.text.formatting import counted

if TYPE_CHECKING:
    from plainprop.explain.pruning import Check, Pruning

_BASES = {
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


def prune(
    model: ModelFile,
    data: Data,
    /,
    *,
    output: ModelOutput = None,
    tolerance: Annotated[
        float, Parameter(help="The accuracy or R2 that may be lost.", metavar="X")
    ] = 0.01,
    reading: ReadFlags = AS_FOUND,
    json: Json = False,
) -> int | None:
    from plainprop.cli.loading import read_rows
    from plainprop.explain.pruning import prune_on
    from plainprop.model_file import load_model

    check_model_output(output, data, model)
    original = load_model(model)
    dataset = read_rows(original, data, reading).dataset
    with compiling_announced(), progress_bar("Pruning") as on_progress:
        result = prune_on(original, dataset, tolerance, on_progress)
    saved = write_model(result.model, output, data)
    if json:
        facts = {"task": original.target.task, "rows": len(dataset), "tolerance": tolerance}
        sizes = {"before": asdict(result.before), "after": asdict(result.after)}
        check = result.check and asdict(result.check)
        show_json({**facts, **sizes, "check": check, "model": saved, "notices": notices()})
    else:
        _show(result)
        say(f'\nSaved "{saved}".')
    return INTERRUPTED if result.is_interrupted else None


def _show(result: "Pruning") -> None:
    before, after, check = result.before, result.after, result.check
    if check is None:
        say(f"The model keeps its {counted(before.links, 'link')}.")
        return
    gone = min(1 - after.links / before.links, 0.999)
    shape = "-".join(map(str, result.model.networks[0].sizes))
    say(f"Removed {gone:.1%} of the links, leaving one {shape} network.\n")
    counts = {
        "networks": (before.networks, after.networks),
        "links": (before.links, after.links),
        "hidden units": (before.hidden_units, after.hidden_units),
        "input units": (before.input_units, after.input_units),
        "columns": (len(before.columns), len(after.columns)),
    }
    lines = [(name, f"{old:,}", f"{new:,}") for name, (old, new) in counts.items()]
    show_table(("", "before", "after"), [*lines, _scores(check)])
    basis = _BASES[check.basis].format(rows=counted(check.rows, "row"))
    say(f"\n{basis} These rows also chose the size, for a tolerance of {result.tolerance:g}.\n")
    show_list("Uses", after.columns)
    if dropped := [name for name in before.columns if name not in after.columns]:
        show_list("Dropped", dropped)


def _scores(check: "Check") -> tuple[str, str, str]:
    if check.metric == "r2":
        return "R2", f"{check.before:.3f}", f"{check.after:.3f}"
    return "accuracy", f"{check.before:.1%}", f"{check.after:.1%}"
