"""A model as Python or C source."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from plainprop.arrays import Floats
from plainprop.export import expressions
from plainprop.export.description import Description
from plainprop.export.expressions import Syntax
from plainprop.export.fields import ODD_SPACES, Field, case_folds
from plainprop.export.rendering import printable, render
from plainprop.kernels.layout import LEAST_PROBABILITY

_PYTHON = Syntax(
    choose="{1} if {0} else {2}",
    is_gap="isnan({0})",
    is_known="{0} >= 0",
    indicator="float({0})",
    clip="_clip({0}, {1}, {2})",
    squash="_squash({0})",
)
_C = Syntax(choose="{0} ? {1} : {2}", is_gap="isnan({0})", is_known="{0} >= 0", indicator="({0})")

_LONGEST_NAME = 40


def python_source(description: Description) -> str:
    filters = {"literal": repr, "comment": printable, "numbers": _numbers, "listed": _listed}
    return render("model.py.j2", filters, **_context(description, _PYTHON))


def c_source(description: Description, name: str) -> str:
    """`name` begins every public identifier, so that several models can share a program."""
    prefix = _ascii_words(name) or "model"
    filters = {"literal": _c_string, "comment": _c_comment, "numbers": _numbers, "listed": _listed}
    context = _context(description, _C)
    return render(
        "model.c.j2",
        filters,
        prefix=prefix if prefix[0].isalpha() else f"model_{prefix}",
        members=_c_members(description.fields),
        folds=case_folds(context["categories"].values()),
        widest=max(max(layer.weights.shape) for layer in description.layers),
        **context,
    )


def _context(description: Description, syntax: Syntax) -> dict[str, Any]:
    used = {k: description.fields[k] for k in sorted(description.used_fields)}
    return {
        "model": description,
        "used": used,
        "categories": {k: field for k, field in used.items() if field.kind == "category"},
        "kinds": {field.kind for field in used.values()},
        "signals": [syntax.signal(signal, f"x[{signal.field}]") for signal in description.signals],
        "squashes": any(signal.kind == "squashed" for signal in description.signals),
        "inputs": [syntax.input(unit, f"s[{unit.signal}]") for unit in description.inputs],
        "clips": any(unit.is_clipped for unit in description.inputs) or bool(description.decisions),
        "activations": sorted({layer.activation for layer in description.layers}),
        "answers": [expressions.answer(a, f"outputs[{a.output}]") for a in description.answers],
        "least": LEAST_PROBABILITY,
        "odd_spaces": ODD_SPACES,
    }


def _numbers(values: Floats, indent: int) -> str:
    """Weights with the digits that `predict` itself uses, which are those of float32."""
    return _listed(values.astype(np.float32).astype(str), indent)


def _listed(items: Iterable[object], indent: int) -> str:
    """Items with commas between, over as many lines as it takes."""
    lines: list[list[str]] = [[]]
    width = indent
    for item in map(str, items):
        if lines[-1] and width + len(item) > 96:
            lines.append([])
            width = indent
        lines[-1].append(item)
        width += len(item) + 2
    return f",\n{' ' * indent}".join(map(", ".join, lines))


def _ascii_words(name: str) -> str:
    return "_".join(re.findall("[a-z0-9]+", name.lower()))[:_LONGEST_NAME]


def _c_members(fields: Iterable[Field]) -> list[str]:
    """A struct member for each field. The x keeps it clear of keywords and macros."""
    members: dict[str, None] = {}
    for k, field in enumerate(fields, 1):
        words = _ascii_words(field.name) if field.name.isascii() else ""
        members[f"x_{words}" if words and f"x_{words}" not in members else f"x{k}"] = None
    return list(members)


def _c_string(text: object) -> str:
    """UTF-8 bytes, whatever the compiler takes the source for. ? could begin a trigraph."""
    plain = set(range(32, 127)) - set(b'"\\?')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in str(text).encode()) + '"'


def _c_comment(text: str) -> str:
    apart = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable(text))
    return textwrap.shorten(apart, 200)
