"""Text that several commands print: scores, a table's layout, a backtest and the files written."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plainprop.cli.console import pad, print_list, print_status, print_table, print_text
from plainprop.errors import Message, OptionRef
from plainprop.formatting import counted, format_percent, shorten
from plainprop.report import phrases
from plainprop.translation import N_, gettext, pgettext, translate
from plainprop.workflows.descriptions import describe_verdict

if TYPE_CHECKING:
    from plainprop.forecast.forecaster import Forecaster
    from plainprop.metrics import Evaluation, Scores
    from plainprop.tables.table import Table

_MOST_LISTED = 12
_SAVED = {
    "model": N_('Saved the model as "{path}".'),
    "history": N_('Saved the history as "{path}".'),
    "table": N_('Saved the table as "{path}".'),
    "predictions": N_('Saved the predictions as "{path}".'),
    "report": N_('Saved the report as "{path}".'),
    "figures": N_('Saved the figures in "{path}".'),
}


def describe_saved(**files: str | None) -> list[str]:
    """Return a sentence for each file that was written, by the keys of `_SAVED`."""
    return [gettext(_SAVED[kind], path=path) for kind, path in files.items() if path]


def print_saved(**files: str | None) -> None:
    """Name the files that were written, after a result."""
    if lines := describe_saved(**files):
        print_text("", *lines)


def print_written(n_rows: int, path: str | None) -> None:
    """Name a table that was written in place of a result."""
    print_status(gettext('Wrote {rows} to "{path}".', rows=counted(n_rows, "row"), path=path))


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the held-out score beside the baselines, and the verdict."""
    if evaluation.scheme == "none":
        print_text(Message("There is no honest score: {reason}.", reason=evaluation.method))
        return
    if evaluation.parts:
        print_text(gettext("The model on each part. Only the test rows had no say in it:"))
        titles = {
            "training": N_("training ({rows})"),
            "validation": N_("validation ({rows})"),
            "test": N_("test ({rows})"),
        }
        lines = {
            gettext(titles[name], rows=counted(part.rows, "row")): part.scores
            for name, part in evaluation.parts.items()
        }
        _print_score_tables(evaluation.shown, lines)
        print_text()
    rows = counted(evaluation.rows, "unseen row")
    print_text(Message("Score on {rows} ({method}):", rows=rows, method=evaluation.method))
    print_scores(evaluation.shown, evaluation.scores, evaluation.spread, evaluation.baselines)
    print_verdict(evaluation)


def print_verdict(evaluation: Evaluation) -> None:
    """Print the verdict and, for a rare class, what some thresholds would find of it."""
    print_text(*describe_verdict(evaluation))
    if thresholds := evaluation.thresholds:
        lines = [[row["threshold"], row["found"], row["false_alarms"]] for row in thresholds]
        print_table([gettext("threshold"), gettext("found"), gettext("false alarms")], lines, ">")
        flag = OptionRef("positive", thresholds[0]["positive"])
        print_text(Message("To use one, give `predict` {flag} --threshold X.", flag=flag))


def print_scores(
    names: list[str],
    scores: Scores,
    spread: Mapping[str, Any] | None = None,
    baselines: Mapping[str, Scores] | None = None,
) -> None:
    """Print a line for the network, each of several labels and each baseline, then the recalls."""
    from plainprop.metrics import BASELINE_WORDS, Scores  # loads NumPy

    lines = {pgettext("scores", "network"): scores}
    if spread:
        lines["  " + gettext("spread of folds")] = Scores(**spread)
    if scores.recall:
        lines |= {f"  {name}": part for name, part in list(scores.targets.items())[:_MOST_LISTED]}
    lines |= {translate(BASELINE_WORDS[name]): part for name, part in (baselines or {}).items()}
    _print_score_tables(names, lines)
    recalls = [(name, recall) for name, recall in scores.recall.items() if recall is not None]
    label = gettext("recall:")
    if len(recalls) > _MOST_LISTED:
        recalls.sort(key=lambda pair: pair[1])
        label = gettext("lowest recall:")
    if recalls:
        items = [f"{shorten(name)} {format_percent(recall)}" for name, recall in recalls]
        print_list(label, items, width=0, max_lines=2)


def _print_score_tables(names: list[str], lines: Mapping[str, Scores], title: str = "") -> None:
    """Print a table of scores. Numbers in different units have no mean, so each target gets one."""
    from plainprop.metrics import METRICS

    first = next(iter(lines.values()))
    if first.targets and not first.recall:
        for name in list(first.targets)[:_MOST_LISTED]:
            own = {label: line.targets[name] for label, line in lines.items() if line.targets}
            _print_score_tables(names, own, f"{shorten(name, 21)}:")
        if len(first.targets) > _MOST_LISTED:
            print_text("  " + gettext("--json gives all {n:,} targets.", n=len(first.targets)))
        return
    cells = [
        [shorten(label, 30), *(METRICS[n].format(getattr(line, n), first.rmse) for n in names)]
        for label, line in lines.items()
    ]
    print_table([title, *(pad(translate(METRICS[n].title), 9, False) for n in names)], cells)


def print_layout(table: Table, path: str) -> None:
    """Print a file's name and size, and where in it the table was found."""
    name = gettext("Standard input") if path == "-" else Path(path).name
    rows, columns = counted(table.frame.height, "row"), counted(table.frame.width, "column")
    print_text(gettext("{file}: {rows}, {columns}", file=name, rows=rows, columns=columns))
    print_list(gettext("read as"), phrases.describe_layout(table.layout) or [table.layout.format])


def forecaster_json(own: Forecaster) -> dict[str, Any]:
    """Return what `--json` gives of a forecaster."""
    scores = dict(own.scores)
    return {
        "task": "forecast",
        **{key: getattr(own.columns, key) for key in ("target", "series", "known")},
        "time": own.columns.time_name,
        "horizon": own.settings.horizon,
        "season": own.lags.seasons[-1],
        "lags": own.lags.recent,
        "network_weight": own.blend.weight,
        "origins": own.n_origins,
        "covered": own.coverage[1],
        "scores": scores.pop("forecast"),
        "baselines": scores,
        "importance": own.importance,
    }


def print_forecaster(own: Forecaster) -> None:
    """Print a forecaster's settings and backtest."""
    heading = gettext("Backtest from {origins}", origins=counted(own.n_origins, "origin"))
    print_text(*phrases.describe_forecaster(own), "", gettext("{heading}:", heading=heading))
    print_table(["", "MASE", "MAE", "RMSE", "MAPE"], phrases.tabulate_backtest(own))
    print_text(phrases.judge_backtest(own)[0])
