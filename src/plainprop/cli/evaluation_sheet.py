"""What `evaluate` prints."""

from dataclasses import replace
from typing import Any

from plainprop.cli.descriptions import later_words
from plainprop.cli.scoreboard import show_evaluation, show_scores
from plainprop.cli.terminal import say, shortened, show_json, show_table
from plainprop.errors import notify
from plainprop.evaluation.saved_model import TableEvaluation
from plainprop.metrics import PlotData
from plainprop.model import Model
from plainprop.text.formatting import counted

_MOST_CLASSES_DRAWN = 7


def show_table_evaluation(model: Model, result: TableEvaluation, json: bool) -> None:
    if result.fresh:
        repeats = counted(result.found.rows - result.fresh.rows, "row")
        notify(f"Left out of the score: {repeats} that the model was trained on.")
        result = TableEvaluation(result.fresh, replace(result.overlap, fraction=0.0), result.stored)
    found, share = result.found, f"{result.overlap.fraction:.0%}"
    if result.overlap.kind != "new":
        which = "These" if result.overlap.kind == "training" else f"About {share} of these"
        notify(f"{which} are rows that the model was trained on, so their score flatters it.")
    if json:
        show_json(_facts(result))
        return
    headings = {
        "new": f"Score on {counted(found.rows, 'unseen row')}:",
        "mixed": f"Fit to {counted(found.rows, 'row')}, about {share} of them training rows:",
        "training": f"Fit to {counted(found.rows, 'training row')}:",
    }
    say(headings[result.overlap.kind])
    show_scores(found.task, found.scores, baselines=found.baselines)
    if result.overlap.kind == "new" and found.verdict.outcome != "best":
        say(found.verdict.words)
    if (counts := _class_counts(result)) and len(counts.classes) <= _MOST_CLASSES_DRAWN:
        say()
        _show_confusion(counts)
    if result.overlap.kind != "new" and result.stored:
        say("\nThe honest score is the one from training.")
        show_evaluation(result.stored)
    elif result.overlap.kind != "new":
        say("\n".join(["", *later_words(model), "For an honest score, evaluate on other rows."]))


def _class_counts(result: TableEvaluation) -> PlotData | None:
    plot_data = result.found.plot_data
    return plot_data[0] if len(plot_data) == 1 and plot_data[0].confusion else None


def _facts(result: TableEvaluation) -> dict[str, Any]:
    found, counts, stored = result.found.to_json(), _class_counts(result), result.stored
    return {
        **{name: found[name] for name in ("task", "rows", "scores", "baselines")},
        "unseen": result.overlap.kind == "new",
        "share_seen": result.overlap.fraction,
        "honest_scores": stored and stored.scores.to_json(stored.task),
        "classes": counts and counts.classes,
        "confusion": counts and counts.confusion,
    }


def _show_confusion(counts: PlotData) -> None:
    names = [shortened(name, 58 // len(counts.classes) - 2) for name in counts.classes]
    show_table(
        ["actual \\ predicted", *names],
        [
            [shortened(name, 18), *(f"{count:,}" for count in row)]
            for name, row in zip(counts.classes, counts.confusion, strict=True)
        ],
    )
