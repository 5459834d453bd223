"""Text that several commands print: scores, how a table was read, and what a model is."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from plainprop.cli.console import print_list, print_table, print_text
from plainprop.text.formatting import counted, format_number, shorten

if TYPE_CHECKING:
    from plainprop.data.targets import Target
    from plainprop.metrics import Evaluation, Scores
    from plainprop.model import Model
    from plainprop.tables.table import ColumnFormat, Table

_MOST_LISTED = 12
_SCORE_TITLES = {"log_loss": "log loss", "auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R2"}
_SEPARATORS = {
    ",": "commas",
    ";": "semicolons",
    "\t": "tabs",
    "space": "spaces",
    "tabs": "runs of tabs",
}
_DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_STOP_REASONS = {
    "max_epochs": "the planned epochs were done",
    "max_seconds": "--max-seconds ran out",
    "interrupted": "it was interrupted",
    "patience": "the loss had stopped improving",
    "target_loss": "the loss reached --target-loss",
    "target_error_rate": "the mistakes fell to --target-error-rate",
    "min_weight_change": "every change was below --min-weight-change",
    "solved": "the weights were solved outright",
    "converged": "no step lowered the loss any further",
}


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the held-out score beside the baselines, and the verdict."""
    if evaluation.scheme == "none":
        print_text(f"There is no honest score: {evaluation.method}.")
        return
    print_text(f"Score on {counted(evaluation.rows, 'unseen row')} ({evaluation.method}):")
    print_scores(evaluation.task, evaluation.scores, evaluation.spread, evaluation.baselines)
    print_text(evaluation.verdict.words)


def print_scores(
    task: str,
    scores: Scores,
    spread: Mapping[str, float] | None = None,
    baselines: Mapping[str, Scores] | None = None,
) -> None:
    """Print a line for the network, each of several targets and each baseline, then the recalls."""
    from plainprop.metrics import BASELINE_WORDS, METRIC_NAMES

    lines = [("network", vars(scores))]
    if spread:
        lines.append(("  spread of folds", dict(spread)))
    for name, part in list(scores.targets.items())[:_MOST_LISTED]:
        lines.append((f"  {shorten(name, 28)}", vars(part)))
    for name, part in (baselines or {}).items():
        lines.append((BASELINE_WORDS.get(name, name), vars(part)))
    least_rmse = min(part.rmse or 0.0 for part in (scores, *scores.targets.values()))
    names = METRIC_NAMES[task]
    print_table(
        ["", *(f"{_SCORE_TITLES.get(name, name):>9}" for name in names)],
        [
            [label, *(_format_score(name, values.get(name), least_rmse) for name in names)]
            for label, values in lines
        ],
    )
    recalls = [(name, recall) for name, recall in scores.recall.items() if recall is not None]
    label = "recall:"
    if len(recalls) > _MOST_LISTED:
        recalls.sort(key=lambda pair: pair[1])
        label = "lowest recall:"
    if recalls:
        items = [f"{shorten(name)} {recall:.1%}" for name, recall in recalls]
        print_list(label, items, width=7, max_lines=2)


def _format_score(name: str, value: float | None, least_rmse: float) -> str:
    """Write a score. Errors get the decimals that give the least three digits, so they line up."""
    if value is None:
        return format_number(None)
    if name not in ("rmse", "mae"):
        return f"{value:.1%}" if name == "accuracy" else f"{value:z.3f}"
    if least_rmse > 1e-6 and value < 1e12:
        return f"{value:,.{max(2 - math.floor(math.log10(least_rmse)), 0)}f}"
    return format_number(value)


def print_layout(table: Table, path: str) -> None:
    """Print a file's name and size, and where in it the table was found."""
    name = "Standard input" if path == "-" else Path(path).name
    size = f"{counted(table.frame.height, 'row')}, {counted(table.frame.width, 'column')}"
    print_text(f"{name}: {size}")
    layout = table.layout
    facts = []
    if layout.sheet:
        facts.append(f'sheet "{layout.sheet}"')
    if layout.encoding:
        facts.append(layout.encoding)
    if layout.separator:
        facts.append(_SEPARATORS.get(layout.separator, f'parted by "{layout.separator}"'))
    if layout.header_rows:
        noun = "rows" if len(layout.header_rows) > 1 else "row"
        facts.append(f"header in {noun} {' and '.join(map(str, layout.header_rows))}")
    elif layout.header_rows is not None:
        facts.append("no header")
    print_list("read as", facts or [layout.format])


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


def network_shapes(model: Model) -> list[str]:
    """Return each network's layer sizes, such as "30-64-64-1"."""
    return ["-".join(map(str, (len(m.inputs), *m.network.sizes[1:]))) for m in model.members]


def describe_networks(model: Model) -> str:
    """Return a phrase such as "6 networks of up to 30-64-64-1"."""
    shapes = network_shapes(model)
    if len(shapes) == 1:
        note = "" if model.members[0].config.hidden else " (no hidden layer)"
        return f"one {shapes[0]} network{note}"
    _, largest = max(zip((network.n_links for network in model.networks), shapes, strict=True))
    size = f"up to {largest}" if len(set(shapes)) > 1 else largest
    return f"{len(shapes)} networks of {size}"


def describe_stop(model: Model) -> str:
    """Return a sentence on when and why training stopped."""
    reason = _STOP_REASONS.get(model.stop_reason, model.stop_reason.replace("_", " "))
    return f"Stopped after {counted(model.n_epochs, 'epoch')}: {reason}."


def describe_later_changes(model: Model) -> list[str]:
    """Return a sentence for each thing that was done to a model after training."""
    sentences = []
    if pruning := model.metadata.pruning:
        links = counted(model.n_links, "link")
        sentences.append(f"Pruned from {pruning.links_before:,} to {links}.")
        if pruning.basis != "seen rows":
            rows = counted(pruning.rows, "held-out row")
            sentences.append(f"After pruning, {pruning.metric} was {pruning.after:.3f} on {rows}.")
    if model.metadata.n_updates:
        sentences.append("It has been updated with further rows since it was trained.")
    return sentences


def print_positive_class(target: Target) -> None:
    """Print which of two classes the threshold applies to."""
    positive = target.output_names[target.positives[0]]
    print_list("positive", [f"{positive}, from a probability of {target.threshold:g}"])
