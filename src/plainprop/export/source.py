"""A graph as Python or C source, and its nodes as infix expressions, which workbooks use too."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import jinja2
import numpy as np

from plainprop.arrays import Floats
from plainprop.export.graph import (
    ODD_SPACES,
    ColumnNode,
    FeatureNode,
    Graph,
    InputNode,
    list_case_folds,
)
from plainprop.kernels.layout import LARGEST_FEATURE, LEAST_PROBABILITY
from plainprop.text.formatting import escape_controls, shorten

_LINE_WIDTH = 96


@dataclass(frozen=True)
class Syntax:
    """How a language spells each operation, with {0}, {1} and {2} for the operands."""

    choose: str = "{0} ? {1} : {2}"
    """{1} where the condition {0} holds, and otherwise {2}."""
    indicator: str = "({0})"
    """1 where the condition {0} holds, and otherwise 0."""
    is_known: str = "{0} >= 0"
    """Whether {0} is the position of a level, rather than missing or unknown."""
    is_missing: str = "isnan({0})"
    equals: str = "{0} == {1}"
    clip: str = "clip({0}, {1}, {2})"
    squash: str = "squash({0})"
    sine: str = "sin({0})"

    def write_feature(self, node: FeatureNode, value: str) -> str:
        """Write a feature of the expression `value`."""
        fill = write_literal(node.fill)
        if node.kind == "missing":
            return self.indicator.format(self.is_missing.format(value))
        if node.kind == "level":
            is_level = self.indicator.format(self.equals.format(value, node.center))
            return self.choose.format(self.is_known.format(value), is_level, fill)
        z = f"({write_affine(1.0, value, -node.center)})" if node.center else value
        z = z if node.scale == 1 else f"{z} * {write_literal(node.scale)}"
        z = self.sine.format(z) if node.kind == "wave" else z
        z = self.choose.format(self.is_missing.format(value), fill, z)
        return self.squash.format(z) if node.kind == "squashed" else z

    def write_input(self, node: InputNode, feature: str) -> str:
        """Write an input unit of the expression `feature`."""
        line = write_affine(node.slope, feature, node.shift)
        if not node.is_clipped:
            return line
        return self.clip.format(line, write_literal(node.low), write_literal(node.high))


_C = Syntax()
_PYTHON = Syntax(
    choose="{1} if {0} else {2}",
    indicator="float({0})",
    clip="_clip({0}, {1}, {2})",
    squash="_squash({0})",
)


def write_affine(slope: float, operand: str, shift: float = 0.0) -> str:
    """Write slope * operand + shift, without a slope of 1 or a shift of 0."""
    product = operand if slope == 1 else f"{write_literal(slope)} * {operand}"
    return (
        f"{product} {'-' if shift < 0 else '+'} {write_literal(abs(shift))}" if shift else product
    )


def write_literal(value: float) -> str:
    """Write a float with every digit. An infinite bound becomes one that no input reaches."""
    return repr(math.copysign(LARGEST_FEATURE**2, value) if math.isinf(value) else float(value))


def render_template(name: str, filters: dict[str, Callable], /, **context: object) -> str:
    """Fill a template. Nothing is escaped unasked: users' text must go through a filter."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("plainprop.export"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(filters)
    return environment.get_template(name).render(context)


def render_python(graph: Graph) -> str:
    """Return a module that needs only the standard library."""
    return _render_code("model.py.j2", graph, _PYTHON, {"literal": repr})


def render_c(graph: Graph, name: str) -> str:
    """Return a C99 file. `name` begins every public identifier, so models can share a program."""
    prefix = _to_identifier(name) or "model"
    return _render_code(
        "model.c.j2",
        graph,
        _C,
        {"literal": _write_c_string, "comment": _write_c_comment},
        prefix=prefix if prefix[0].isalpha() else f"model_{prefix}",
        members=_name_struct_members(graph.columns),
        folds=list_case_folds(graph.used_columns.values()),
        widest=max(max(layer.weights.shape) for layer in graph.layers),
    )


def _render_code(
    template: str, graph: Graph, syntax: Syntax, filters: dict[str, Callable], **context: object
) -> str:
    used = graph.used_columns
    return render_template(
        template,
        {"numbers": _wrap_weights, "listed": _wrap_items, **filters},
        graph=graph,
        used=used,
        categories={k: column for k, column in used.items() if column.kind == "category"},
        kinds={column.kind for column in used.values()},
        features=[syntax.write_feature(node, f"x[{node.column}]") for node in graph.features],
        inputs=[syntax.write_input(node, f"s[{node.feature}]") for node in graph.inputs],
        predictions=[
            write_affine(node.scale, f"outputs[{node.output}]", node.shift)
            for node in graph.predictions
        ],
        squashes=any(node.kind == "squashed" for node in graph.features),
        clips=any(node.is_clipped for node in graph.inputs) or bool(graph.decisions),
        activations=sorted({layer.activation for layer in graph.layers}),
        n_outputs=len(graph.layers[-1].biases),
        least=LEAST_PROBABILITY,
        odd_spaces=ODD_SPACES,
        **context,
    )


def _wrap_weights(weights: Floats, indent: int) -> str:
    """List weights with the digits that `predict` itself uses, which are those of float32."""
    return _wrap_items(weights.astype(np.float32).astype(str), indent)


def _wrap_items(items: Iterable[object], indent: int) -> str:
    """List items with commas between, over as many lines as it takes. No item is split."""
    lines: list[list[str]] = [[]]
    width = indent
    for item in map(str, items):
        if lines[-1] and width + len(item) > _LINE_WIDTH:
            lines.append([])
            width = indent
        lines[-1].append(item)
        width += len(item) + len(", ")
    return f",\n{' ' * indent}".join(map(", ".join, lines))


def _to_identifier(name: str) -> str:
    return "_".join(re.findall("[a-z0-9]+", name.lower()))[:40]


def _name_struct_members(columns: list[ColumnNode]) -> list[str]:
    """Name a member for each column. The x keeps it clear of keywords and macros."""
    members: list[str] = []
    for k, column in enumerate(columns, 1):
        words = _to_identifier(column.name) if column.name.isascii() else ""
        members.append(f"x_{words}" if words and f"x_{words}" not in members else f"x{k}")
    return members


def _write_c_string(text: object) -> str:
    """Write UTF-8 bytes, whatever the compiler takes the source for. ? could begin a trigraph."""
    plain = set(range(32, 127)) - set(b'"\\?')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in str(text).encode()) + '"'


def _write_c_comment(text: str) -> str:
    """Put a space within each */, /* and ??, which would end the comment or upset the compiler."""
    return re.sub(
        r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", shorten(escape_controls(text), 200)
    )
