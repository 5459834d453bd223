"""The best settings of a model, from goals, values and conditions as the user types them."""

from collections.abc import Sequence
from typing import Any

from plainprop.data.schema import Schema
from plainprop.errors import OptionRef, PlainpropError
from plainprop.explain.optimize.optimum import Aim, Optimum
from plainprop.explain.optimize.search import optimize
from plainprop.model import Model
from plainprop.tables.table import find_column


def optimize_as_typed(
    model: Model,
    goals: Sequence[str],
    fixed: Sequence[str],
    bounds: Sequence[str],
    where: Sequence[str],
    output: str | None,
) -> Optimum:
    """Find the best settings, for such as the goal "cost=min", "days=28" and "cement=..400"."""
    limits = _parse_fixed(model.schema, fixed), _parse_bounds(model.schema, bounds)
    return optimize(model, _parse_goals(goals or ["max"]), *limits, where, output=output)


def _parse_goals(texts: Sequence[str]) -> Aim | dict[str, Aim]:
    goals: dict[str, Aim] = {}
    for text in texts:
        name, _, aim = (part.strip() for part in text.replace("＝", "=").rpartition("="))
        if name in goals or (not name and len(texts) > 1):
            raise PlainpropError("Name each goal once, as in {--goal cost=min}.")
        try:
            goals[name] = float(aim)
        except ValueError:
            goals[name] = aim.lower()
    return goals.get("", goals)


def _parse_setting(schema: Schema, text: str, option: str) -> tuple[str, str]:
    """Split COLUMN=VALUE. A column's name may itself hold =, so the longest that fits is taken."""
    if "=" not in text:
        raise PlainpropError(
            '{flag} takes COLUMN=VALUE, not "{text}".', flag=OptionRef(option), text=text
        )
    exact = [name for name in schema.names if text.startswith(f"{name}=")]
    typed = max(exact, key=len) if exact else text.partition("=")[0]
    return find_column(schema.names, typed), text[len(typed) + 1 :]


def _parse_fixed(schema: Schema, texts: Sequence[str]) -> dict[str, str]:
    fixed: dict[str, str] = {}
    for text in texts:
        name, value = _parse_setting(schema, text, "fix")
        if fixed.setdefault(name, value) != value:
            raise PlainpropError('{--fix} gives "{name}" two values. Keep one.', name=name)
    return fixed


def _parse_bounds(schema: Schema, texts: Sequence[str]) -> dict[str, Any]:
    """Return each category's allowed levels, and each other column's [low, high]."""
    bounds: dict[str, Any] = {}
    for text in texts:
        name, value = _parse_setting(schema, text, "bound")
        if schema.columns[schema.position(name)].kind == "category":
            bounds.setdefault(name, []).append(value)
            continue
        ends = value.split(".." if ".." in value else ":")
        if len(ends) != 2 or name in bounds:
            raise PlainpropError(
                '{--bound} takes one range for "{name}", such as 10..20 or ..20.', name=name
            )
        bounds[name] = [end.strip() or None for end in ends]
    return bounds
