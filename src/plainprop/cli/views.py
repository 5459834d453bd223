"""Text that several commands print: scores, how a table was read, and what a model is."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plainprop.cli.console import print_list, print_table, print_text
from plainprop.command_line import spell_as_flag
from plainprop.errors import OptionRef
from plainprop.formatting import counted, format_percent, shorten
from plainprop.report.phrases import describe_layout, describe_ranking

if TYPE_CHECKING:
    from plainprop.data.targets import Target
    from plainprop.metrics import Evaluation, Scores
    from plainprop.tables.table import ColumnFormat, Table

_MOST_LISTED = 12
_DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the held-out score beside the baselines, and the verdict."""
    if evaluation.scheme == "none":
        print_text(f"There is no honest score: {evaluation.method}.")
        return
    if parts := evaluation.parts:
        print_text("The model on each part. Only the test rows had no say in it:")
        lines = {f"{name} ({counted(p.rows, 'row')})": p.scores for name, p in parts.items()}
        _print_score_tables(evaluation.shown, lines)
        print_text()
    print_text(f"Score on {counted(evaluation.rows, 'unseen row')} ({evaluation.method}):")
    print_scores(evaluation.shown, evaluation.scores, evaluation.spread, evaluation.baselines)
    print_verdict(evaluation)


def print_verdict(evaluation: Evaluation) -> None:
    """Print the verdict and, for a rare class, what some thresholds would find of it."""
    print_text("\n".join([*describe_ranking(evaluation), evaluation.verdict.words]))
    if thresholds := evaluation.thresholds:
        keys = ("threshold", "found", "false_alarms")
        lines = [[row[key] for key in keys] for row in thresholds]
        print_table([key.replace("_", " ") for key in keys], lines, align=">")
        choice = OptionRef("positive", thresholds[0]["positive"])
        print_text(f"To use one, give `predict` {spell_as_flag(choice)} --threshold X.")


def print_scores(
    names: list[str],
    scores: Scores,
    spread: Mapping[str, Any] | None = None,
    baselines: Mapping[str, Scores] | None = None,
) -> None:
    """Print a line for the network, each of several labels and each baseline, then the recalls."""
    from plainprop.metrics import BASELINE_WORDS, Scores  # loads NumPy

    lines = {"network": scores}
    if spread:
        lines["  spread of folds"] = Scores(**spread)
    if scores.recall:
        lines |= {f"  {name}": part for name, part in list(scores.targets.items())[:_MOST_LISTED]}
    lines |= {BASELINE_WORDS.get(name, name): part for name, part in (baselines or {}).items()}
    _print_score_tables(names, lines)
    recalls = [(name, recall) for name, recall in scores.recall.items() if recall is not None]
    label = "recall:"
    if len(recalls) > _MOST_LISTED:
        recalls.sort(key=lambda pair: pair[1])
        label = "lowest recall:"
    if recalls:
        items = [f"{shorten(name)} {format_percent(recall)}" for name, recall in recalls]
        print_list(label, items, width=7, max_lines=2)


def _print_score_tables(names: list[str], lines: Mapping[str, Scores], title: str = "") -> None:
    """Print a table of scores. Numbers in different units have no mean, so each target gets one."""
    from plainprop.metrics import METRICS

    first = next(iter(lines.values()))
    if first.targets and not first.recall:
        for name in list(first.targets)[:_MOST_LISTED]:
            own = {label: line.targets[name] for label, line in lines.items() if line.targets}
            _print_score_tables(names, own, f"{shorten(name, 21)}:")
        if len(first.targets) > _MOST_LISTED:
            print_text(f"  --json gives all {len(first.targets):,} targets.")
        return
    cells = [
        [shorten(label, 30), *(METRICS[n].format(getattr(line, n), first.rmse) for n in names)]
        for label, line in lines.items()
    ]
    print_table([title, *(f"{METRICS[name].title:>9}" for name in names)], cells)


def print_layout(table: Table, path: str) -> None:
    """Print a file's name and size, and where in it the table was found."""
    name = "Standard input" if path == "-" else Path(path).name
    size = f"{counted(table.frame.height, 'row')}, {counted(table.frame.width, 'column')}"
    print_text(f"{name}: {size}")
    print_list("read as", describe_layout(table.layout) or [table.layout.format])


def describe_format(column: ColumnFormat) -> list[str]:
    """Return what was decided about a column's cells, beyond its kind."""
    facts = []
    if column.unit:
        facts.append("5% as 0.05" if column.unit == "%" else f"in {shorten(column.unit, 12)}")
    if column.decimal == ",":
        facts.append("decimal comma")
    if column.date_order:
        facts.append(_DATE_ORDERS[column.date_order])
    return facts


def describe_threshold(target: Target) -> str:
    """Return which of two classes the threshold applies to."""
    positive = target.output_names[target.positives[0]]
    return f"{positive}, from a probability of {target.threshold:g}"
