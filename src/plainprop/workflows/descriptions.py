"""How a table was read and used, and how a model did, as plain text in the current language.

The terminal and the app both show it. This module loads nothing heavy.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from plainprop.errors import Message
from plainprop.formatting import counted, format_date, format_number, quoted, shorten
from plainprop.report.phrases import describe_kind, describe_ranking
from plainprop.translation import N_, gettext, pgettext

if TYPE_CHECKING:
    from plainprop.data.prepare import PreparedTable
    from plainprop.data.schema import Column
    from plainprop.data.targets import Target
    from plainprop.metrics import Evaluation
    from plainprop.tables.table import ColumnFormat
    from plainprop.workflows.inspection import ColumnSummary

_MOST_LEVELS = 12
_DATE_ORDERS = {"dmy": N_("day first"), "mdy": N_("month first"), "ymd": N_("year first")}


def _describe_format(column: ColumnFormat) -> list[str]:
    """Return what was decided about a column's cells, beyond its kind."""
    facts = []
    if column.unit == "%":
        facts.append(gettext("5% as 0.05"))
    elif column.unit:
        facts.append(gettext("in {unit}", unit=shorten(column.unit, 12)))
    if column.decimal == ",":
        facts.append(gettext("decimal comma"))
    if column.date_order:
        facts.append(gettext(_DATE_ORDERS[column.date_order]))
    return facts


def describe_values(column: ColumnSummary) -> str:
    """Return the levels or the range of a table's column, and how its cells were read."""
    if column.format.kind == "category":
        return _describe_levels(column.commonest, column.n_levels)
    if column.low is None:
        return gettext("left out of training")
    facts = [*_describe_format(column.format), _describe_span(column.low, column.high)]
    return str(Message("{facts}", facts=facts))


def describe_input(column: Column) -> str:
    """Return the levels or the range that a model's input had in training."""
    if column.kind == "category":
        return _describe_levels(column.levels[:_MOST_LEVELS], len(column.levels))
    if column.kind == "date":
        return _describe_span(*(format_date(math.floor(end)) for end in (column.low, column.high)))
    return _describe_span(column.low, column.high)


def _describe_levels(first: Sequence[str], count: int) -> str:
    shown = [*first, "..."] if count > len(first) else list(first)
    return str(Message("{levels}: {first}", levels=counted(count, "level"), first=shown))


def _describe_span(*ends: Any) -> str:
    low, high = (
        format_number(end, 6)
        if isinstance(end, int | float)
        else str(end).removesuffix(" 00:00:00")
        for end in ends
    )
    return pgettext("column's values", "{low} to {high}", low=low, high=high)


def _with_details(text: str, details: list[str]) -> str:
    return str(Message("{text} ({details})", text=text, details=details)) if details else text


def column_uses(prepared: PreparedTable) -> dict[str, str]:
    """Return each column's use as a code: "input", "target", "weight", "group" or "left out"."""
    roles = prepared.roles
    uses = {roles.weight: "weight", roles.group: "group"}
    uses |= dict.fromkeys(prepared.dataset.raw_schema.names, "input")
    uses |= dict.fromkeys(roles.target, "target")
    return {name: uses.get(name, "left out") for name in prepared.table.frame.columns}


def describe_columns(prepared: PreparedTable) -> dict[str, list[str]]:
    """Group all but the targets under headings by their use: {"numbers": ["length (in mm)"]}."""
    headings = {
        "number": pgettext("columns", "numbers"),
        "category": pgettext("columns", "categories"),
        "date": pgettext("columns", "dates"),
        "weight": pgettext("columns", "weight"),
        "group": pgettext("columns", "group"),
        "left out": pgettext("columns", "left out"),
    }
    groups: dict[str, list[str]] = {key: [] for key in (*headings, "target")}
    uses = column_uses(prepared)
    for column, cells in zip(prepared.table.formats, prepared.table.frame, strict=True):
        key = column.kind if uses[column.name] == "input" else uses[column.name]
        details = _describe_format(column)
        if key == "category":
            details.append(str(counted(cells.drop_nulls().n_unique(), "level")))
        elif key == "left out" and column.name in prepared.roles.ignore:
            details = [gettext("ignored")]
        elif key == "left out":
            is_unusable = column.kind in ("identifier", "empty")
            details = [describe_kind(column.kind) if is_unusable else gettext("see the note")]
        groups[key].append(_with_details(shorten(column.name), details))
    return {heading: groups[key] for key, heading in headings.items() if groups[key]}


def describe_target(prepared: PreparedTable) -> str:
    """Return a sentence on whether the targets are taken as classes or as numbers."""
    target, y_true = prepared.dataset.target, prepared.dataset.y_true
    span = ""
    if target.one_hot:
        text = N_("The targets {names} are taken as one choice, since one is on in each row.")
    elif len(target.names) > 1 and target.classes:
        text = N_("The targets {names} are taken as two classes each.")
    elif len(target.names) > 1:
        text = N_("The targets {names} are taken as numbers.")
    elif target.classes:
        text = N_("The target {names} is taken as {n:,} classes.")
    else:
        text = N_("The target {names} is taken as numbers, from {span}.")
        (column,) = (column for column in prepared.table.formats if column.name in target.columns)
        span = _with_details(_describe_span(y_true.min(), y_true.max()), _describe_format(column))
    return gettext(text, names=quoted(target.columns), n=len(target.output_names), span=span)


def describe_threshold(target: Target) -> str:
    """Return which of two classes the threshold applies to."""
    label = target.output_names[target.positives[0]]
    return gettext("{label}, from a probability of {value:g}", label=label, value=target.threshold)


def describe_verdict(evaluation: Evaluation) -> list[str]:
    """Return the verdict, after any sentences on why it goes by AUC."""
    return [*describe_ranking(evaluation), str(evaluation.verdict.words)]
