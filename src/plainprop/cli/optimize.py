"""`plainprop optimize`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from plainprop.cli.flags import Json, ModelFile
from plainprop.cli.terminal import show, show_json
from plainprop.errors import PlainpropError

if TYPE_CHECKING:
    from plainprop.data.schema import Schema
    from plainprop.explain.optimum import Optimum


def optimize(
    model: ModelFile,
    /,
    *,
    goal: Annotated[
        str, Parameter(help="max, min or a wanted number.", metavar="max|min|NUMBER")
    ] = "max",
    fix: Annotated[
        tuple[str, ...], Parameter(help="Hold an input at a value.", metavar="COLUMN=VALUE")
    ] = (),
    bound: Annotated[
        tuple[str, ...],
        Parameter(
            help="Keep an input within a range; either end may be left out. For a category, "
            "repeat it with each level that is allowed.",
            metavar="COLUMN=LOW..HIGH",
        ),
    ] = (),
    output: Annotated[
        str,
        Parameter(
            help="The target or class, where there are several.", metavar="NAME", show_default=False
        ),
    ] = "",
    json: Json = False,
) -> None:
    from plainprop.explain import optimum
    from plainprop.model_file import load_model

    loaded = load_model(model)
    fixed: dict[str, str] = {}
    for name, value in _pairs(loaded.schema, fix, "--fix"):
        if fixed.setdefault(name, value) != value:
            raise PlainpropError(f'--fix gives "{name}" two values. Keep one.')
    bounds = _bounds(loaded.schema, bound)
    best = optimum.optimize(loaded, _goal(goal), fixed, bounds, output=output or None)
    if json:
        show_json({"task": loaded.target.task} | _facts(best))
    else:
        show(str(best))


def _goal(text: str) -> str | float:
    with suppress(ValueError):
        return float(text)
    return text.strip().lower()


def _pairs(schema: "Schema", texts: Sequence[str], flag: str) -> Iterator[tuple[str, str]]:
    """A name may hold = itself, so the longest that fits is taken."""
    from plainprop.tables.names import find_column

    for text in texts:
        if "=" not in text:
            raise PlainpropError(f'{flag} takes a column, =, and what to set, not "{text}".')
        exact = [name for name in schema.names if text.startswith(f"{name}=")]
        typed = max(exact, key=len) if exact else text.partition("=")[0]
        yield find_column(schema.names, typed), text[len(typed) + 1 :]


def _bounds(schema: "Schema", texts: Sequence[str]) -> dict[str, Any]:
    bounds: dict[str, Any] = {}
    for name, text in _pairs(schema, texts, "--bound"):
        if schema.columns[schema.position(name)].kind == "category":
            bounds.setdefault(name, []).append(text)
            continue
        ends = text.split(".." if ".." in text else ":")
        if len(ends) != 2 or name in bounds:
            raise PlainpropError(f'--bound takes one range for "{name}", such as 10..20 or ..20.')
        bounds[name] = [end.strip() or None for end in ends]
    return bounds


def _facts(best: "Optimum") -> dict[str, Any]:
    facts = {part.name: getattr(best, part.name) for part in fields(best)}
    return facts | {
        "disagreement": best.disagreement,
        "nearby": best.nearby and _facts(best.nearby),
    }
