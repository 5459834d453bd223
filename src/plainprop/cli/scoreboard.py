"""Scores as text, for every command that gives one."""

import math
from collections.abc import Mapping

from plainprop.cli.terminal import figure, say, shortened, show_list, show_table
from plainprop.metrics import BASELINE_WORDS, MEASURES, Evaluation, Scores
from plainprop.text.formatting import counted

_TITLES = {"log_loss": "log loss", "auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R2"}
_MOST_LISTED = 12


def show_evaluation(evaluation: Evaluation) -> None:
    """The honest score beside the baselines, and the verdict."""
    if evaluation.scheme == "none":
        say(f"There is no honest score: {evaluation.method}.")
        return
    say(f"Score on {counted(evaluation.rows, 'unseen row')} ({evaluation.method}):")
    show_scores(evaluation.task, evaluation.scores, evaluation.spread, evaluation.baselines)
    say(evaluation.verdict.words)


def show_scores(
    task: str,
    scores: Scores,
    spread: Mapping[str, float] | None = None,
    baselines: Mapping[str, Scores] | None = None,
) -> None:
    """`baselines` go by the keys of `BASELINE_WORDS`, or by any other label."""
    names = MEASURES[task]
    lines = [("network", vars(scores))]
    lines += [("  spread of folds", dict(spread))] if spread else []
    parts = list(scores.targets.items())[:_MOST_LISTED]
    lines += [(f"  {shortened(name, 28)}", vars(part)) for name, part in parts]
    lines += [(BASELINE_WORDS.get(name, name), vars(s)) for name, s in (baselines or {}).items()]
    unit = min(part.rmse or 0.0 for part in (scores, *scores.targets.values()))
    show_table(
        ["", *(f"{_TITLES.get(name, name):>9}" for name in names)],
        [
            [label, *(measure(name, found.get(name), unit) for name in names)]
            for label, found in lines
        ],
    )
    if known := [(name, share) for name, share in scores.recall.items() if share is not None]:
        if is_long := len(known) > _MOST_LISTED:
            known.sort(key=lambda pair: pair[1])
        recalls = [f"{shortened(name)} {share:.1%}" for name, share in known]
        show_list("lowest recall:" if is_long else "recall:", recalls, 7, most_lines=2)


def measure(name: str, value: float | None, like: float = 0.0) -> str:
    """Errors get as many decimals as give `like` three digits, so that a column lines up."""
    if value is not None and name in ("rmse", "mae") and like > 1e-6 and value < 1e12:
        return f"{value:,.{max(2 - math.floor(math.log10(like)), 0)}f}"
    if value is None or name in ("rmse", "mae"):
        return figure(value)
    return f"{value:.1%}" if name == "accuracy" else f"{value:z.3f}"
