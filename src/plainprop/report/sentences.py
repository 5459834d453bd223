"""The report's phrases that take more than a template, in the current language.

All are plain text, for the page to escape. The `sensitivity` command prints some of them too.
"""

import math
import os
import re
import shlex
import subprocess
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import fields

import numpy as np

from plainprop.data.schema import Schema
from plainprop.explain.importance import CorrelatedPair
from plainprop.explain.partial_dependence import Effect
from plainprop.explain.rules.text import value_text
from plainprop.metrics import Evaluation, PlotData, Scores
from plainprop.model import Member, Model
from plainprop.nn.network import Network
from plainprop.options import Options
from plainprop.tables.table import Layout
from plainprop.text.formatting import (
    escape_controls,
    format_number,
    format_percent,
    format_score,
    round_significant,
)
from plainprop.text.translation import N_, gettext, ngettext, pgettext

_LOW_RECALL = 0.5

_STOP_REASONS = {
    "max_epochs": N_("the planned epochs were done"),
    "max_seconds": N_("the time limit was reached"),
    "interrupted": N_("it was interrupted, and the best weights so far were kept"),
    "patience": N_("the loss had stopped improving"),
    "target_loss": N_("the loss had reached its target"),
    "target_error_rate": N_("the share of mistakes had reached its target"),
    "min_weight_change": N_("the weights had stopped changing"),
    "solved": N_("the weights were solved outright"),
    "converged": N_("no step lowered the loss any further"),
}
_SCHEMES = {
    "cross_validation": N_("{folds}-fold cross-validation"),
    "held_out": N_("a test on held-out rows"),
    "later_rows": N_("a test on later rows"),
    "test_file": N_("a test file"),
}
_BASELINES = {
    "constant": N_("a constant guess"),
    "linear": N_("a linear model"),
    "quadratic": N_("a quadratic model"),
    "last_value": N_("repeating the last value"),
}
_SEPARATORS = {
    ",": N_("commas between cells"),
    ";": N_("semicolons between cells"),
    "\t": N_("tabs between cells"),
    "tabs": N_("tabs between cells"),
    "space": N_("spaces between cells"),
}
_EFFECTS = {
    "none": N_("{column} has no effect on {output}."),
    "slight": N_("On average {column} hardly moves {output}."),
    "percent": N_("Raising {column} by 10% raises {output} by {change} on average."),
    "step": N_("Raising {column} by {at[0]} raises {output} by {change} on average."),
    "mixed": N_(
        "Raising {column} by {at[0]} raises {output} in some rows and lowers it in others, "
        "typically by {change}."
    ),
    "peak": N_(
        "On average {output} peaks where {column} is near {at[0]}, and is up to {change} lower "
        "elsewhere."
    ),
    "trough": N_(
        "On average {output} is lowest where {column} is near {at[0]}, and up to {change} higher "
        "elsewhere."
    ),
    "levels": N_(
        "Changing {column} from {at[1]} to {at[0]} raises {output} by {change} on average."
    ),
    "period": N_(
        "On average {output} is {change} higher where {column} is {at[0]} than where it is {at[1]}."
    ),
}
_NEGATIVE_EFFECTS = _EFFECTS | {
    "percent": N_("Raising {column} by 10% lowers {output} by {change} on average."),
    "step": N_("Raising {column} by {at[0]} lowers {output} by {change} on average."),
}


def quote_name(name: object) -> str:
    """Set a column's or class's name off from the sentence around it."""
    return pgettext("name", '"{name}"', name=escape_controls(str(name)))


def join_items(items: Iterable[str], most: int = 8) -> str:
    """Write a list as "a, b and c", or "a, b and 5 more"."""
    items = list(items)
    comma = pgettext("between items", ", ")
    if len(items) > most:
        first = comma.join(items[:most])
        return pgettext("list", "{first} and {n} more", first=first, n=len(items) - most)
    if len(items) < 2:
        return "".join(items)
    return pgettext("list", "{first} and {last}", first=comma.join(items[:-1]), last=items[-1])


def _join_clauses(clauses: Iterable[str]) -> str:
    return pgettext("between clauses", "; ").join(clauses)


def cell_text(value: float, schema: Schema, k: int, digits: int = 3) -> str:
    """Write one of column k's values, to `digits` digits of the column's range."""
    column = schema.columns[k]
    span = column.high - column.low
    if column.kind == "date" and span > 10:
        value = math.floor(value)
    elif column.kind == "number" and span:
        # Amounts that run over many powers of ten keep some digits at their small end.
        if column.low >= 0 and value < min(span / 100, 10):
            value = round_significant(value, digits - 1)
        else:
            value = round(value, max(digits - 1 - math.floor(math.log10(span)), 0))
    return value_text(value, schema, k)


def output_name(model: Model, output: int) -> str:
    """Name an output: '"strength"', or 'the probability of "yes"'."""
    target = model.target
    if not target.classes:
        return quote_name(target.names[output])
    if not target.is_multilabel:
        return gettext("the probability of {label}", label=quote_name(target.output_names[output]))
    return gettext(
        "the probability that {target} is {label}",
        target=quote_name(target.names[output]),
        label=quote_name(target.classes[output][target.positives[output]]),
    )


def effect_sentence(model: Model, effect: Effect, output: int) -> str:
    """Say in a sentence how a column moves an output."""
    schema, column = model.schema, effect.column
    size = abs(effect.change)
    if model.target.classes:
        change = gettext("{points} percentage points", points=format_number(100 * size, 2))
    else:
        change = format_number(size, 2 if size < 10 else 3)
    if column.kind == "category":
        places = [quote_name(column.levels[int(value)]) for value in effect.at]
    else:
        places = [cell_text(value, schema, schema.position(column.name)) for value in effect.at]
    messages = _EFFECTS if effect.change > 0 else _NEGATIVE_EFFECTS
    return gettext(
        messages[effect.kind],
        column=quote_name(column.name),
        output=output_name(model, output),
        change=change,
        at=places,
    )


def describe_stop_reason(reason: str) -> str:
    """Say why training stopped. A reason that this version does not know is shown as it is."""
    return gettext(_STOP_REASONS[reason]) if reason in _STOP_REASONS else reason


def describe_scheme(evaluation: Evaluation) -> str:
    """Say how rows were held out, such as "5-fold cross-validation"."""
    return gettext(_SCHEMES[evaluation.scheme], folds=evaluation.folds)


def describe_baseline(name: str) -> str:
    """Name a baseline within a sentence, such as "a linear model"."""
    return gettext(_BASELINES[name])


def list_baseline_scores(evaluation: Evaluation, metric: str, target: str | None = None) -> str:
    """List each baseline with its score, on one target or on all."""
    clauses = []
    for name, scores in evaluation.baselines.items():
        value = getattr(scores.targets[target] if target else scores, metric)
        score = format_score(metric, value)
        clauses.append(
            gettext("{baseline}: {score}", baseline=describe_baseline(name), score=score)
        )
    return _join_clauses(clauses)


def list_missed_classes(scores: Scores) -> str:
    """List the classes with a low recall, which a high accuracy can hide."""
    missed = [
        gettext("{recall} of {label}", recall=format_percent(recall), label=quote_name(label))
        for label, recall in scores.recall.items()
        if recall is not None and recall < _LOW_RECALL
    ]
    return join_items(missed, 3)


def list_commonest_mistakes(data: PlotData) -> str:
    """List the three largest counts off the confusion matrix's diagonal."""
    mistakes = np.array(data.confusion)
    np.fill_diagonal(mistakes, 0)
    largest = np.argsort(-mistakes, axis=None, kind="stable")[:3]
    return _join_clauses(
        gettext(
            "{actual} taken for {predicted} ({rows})",
            actual=quote_name(data.classes[row]),
            predicted=quote_name(data.classes[column]),
            rows=ngettext("{n} row", "{n} rows", int(mistakes[row, column])),
        )
        for row, column in zip(*np.unravel_index(largest, mistakes.shape), strict=True)
        if mistakes[row, column]
    )


def list_correlated(pairs: Iterable[CorrelatedPair]) -> str:
    """List the first pairs of columns, each with its correlation."""
    items = [
        gettext(
            "{first} with {second} ({size:.2f})",
            first=quote_name(a),
            second=quote_name(b),
            size=size,
        )
        for a, b, size in pairs
    ]
    return join_items(items, 3)


def describe_layout(layout: Layout) -> str:
    """List what was decided about a file as a whole. For a table in memory that is ""."""
    clauses = []
    if layout.sheet:
        clauses.append(gettext("sheet {sheet}", sheet=quote_name(layout.sheet)))
    if layout.encoding:
        clauses.append(gettext("{encoding} text", encoding=layout.encoding))
    if layout.separator:
        message = _SEPARATORS.get(layout.separator, N_("{mark} between cells"))
        clauses.append(gettext(message, mark=quote_name(layout.separator)))
    if layout.header_rows:
        clauses.append(gettext("names in row {rows}", rows="+".join(map(str, layout.header_rows))))
    elif layout.header_rows is not None:
        clauses.append(gettext("no header"))
    return _join_clauses(clauses)


def describe_architecture(model: Model) -> str:
    """Say in a sentence how many networks, units and links the model has."""
    links = ngettext("{n} link", "{n} links", model.n_links)
    counts = Counter(map(_format_shape, model.members)).most_common()
    if len(counts) == 1:
        shapes = counts[0][0]
    else:
        shapes = join_items((gettext("{n} of {shape}", n=n, shape=s) for s, n in counts), 4)
    if len(model.members) == 1:
        message = N_("The model is one network with layers of {shapes} units and {links}.")
    else:
        message = N_(
            "The model averages {n} networks (units by layer: {shapes}), with {links} in all."
        )
    return gettext(message, n=len(model.members), shapes=shapes, links=links)


def _format_shape(member: Member) -> str:
    """Write the units of each layer, such as "8-10-1". Only linked inputs count."""
    n_inputs = int(member.network.weights[0].any(axis=1).sum()) or len(member.inputs)
    return "-".join(map(str, (n_inputs, *member.network.sizes[1:])))


def list_commands(model: Model) -> list[str]:
    """Return the commands that made the model or, if it was fitted in Python, the calls."""
    command = model.metadata.command
    lines = [_format_command(command) if command else f"model = {_format_fit_call(model)}"]
    if pruning := model.metadata.pruning:
        if command:
            lines.append(f"plainprop prune MODEL DATA -o PRUNED --tolerance {pruning.tolerance}")
        else:
            lines.append(f"model = model.prune(X, y, tolerance={pruning.tolerance})")
    return lines


def _format_command(command: Sequence[str]) -> str:
    if os.name == "nt":
        return subprocess.list2cmdline(command)
    # `shlex.join` would also quote every Chinese name.
    return " ".join(w if re.fullmatch(r"[\w@%+=:,./-]+", w) else shlex.quote(w) for w in command)


def _format_fit_call(model: Model) -> str:
    settings = ", ".join(
        f"{option.name}={'start' if isinstance(value, Network) else repr(value)}"
        for option in fields(Options)
        if (value := getattr(model.options, option.name)) != option.default
    )
    estimator = f"{'BPClassifier' if model.target.classes else 'BPRegressor'}({settings})"
    arguments = "X, y"
    if model.metadata.rows.weighted:
        arguments += ", sample_weight=weights"
    if model.metadata.rows.grouped:
        arguments += ", groups=groups"
    if model.metadata.rows.ordered:
        arguments += ", ordered=True"
    if model.metadata.search:
        return f"search({estimator}, {arguments}).best"
    return f"{estimator}.fit({arguments})"
