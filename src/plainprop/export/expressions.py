"""What the graph's nodes compute, stated once for all formats, in Python's syntax.

An expression may use + - * /, comparisons, where(condition, yes, no), isnan, abs, min, max, exp,
log, sqrt, sin, tanh, and lookup(k), which is item k of `Graph.lookups`.
"""

import ast
from typing import Any

from plainprop.kernels.layout import LARGEST_FEATURE

FUNCTIONS = {
    "linear": "x",
    "sigmoid": "1 / (1 + exp(-x))",
    "silu": "x / (1 + exp(-x))",
    "softplus": "max(x, 0) + log(1 + exp(-max(x, -x)))",
    "relu": "max(x, 0)",
    "step": "where(x >= 0, 1, 0)",
    "square": "x * x",
    "exponential": "exp(min(max(x, -40), 40))",
    "squash": "x / sqrt(1 + x * x / 9)",
}
"""Functions of one number. An entry here is all that a new activation needs to be exported."""

_BOUNDED = f"min(max((x - center) * scale, -{LARGEST_FEATURE}), {LARGEST_FEATURE})"
FEATURES = {
    "number": f"where(isnan(x), fill, {_BOUNDED})",
    "squashed": f"squash(where(isnan(x), fill, {_BOUNDED}))",
    "logged": f"log(1 + max(where(isnan(x), fill, {_BOUNDED}), 0))",
    "effect": "lookup(center + where(isnan(x), -1, x))",
    "wave": "where(isnan(x), fill, sin((x - center) * scale))",
    "level": "where(isnan(x), fill, where(x < 0, fill, where(x == center, 1, 0)))",
    "missing": "where(isnan(x), 1, 0)",
}
"""Each kind of `FeatureNode`. x is its column's value: a level's position, or -1 if unknown."""

LINE = "min(max(slope * x + shift, low), high)"
"""A `LineNode`. x is its source."""


def translate(expression: str, spellings: dict[str, str], **operands: object) -> str:
    """Rewrite an expression in another infix language, with `operands` in place of those names.

    `spellings` are for the calls that differ there, with {0}, {1} and {2} for their arguments.
    """

    class Translator(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.Name:
            return ast.Name(str(operands.get(node.id, node.id)))

        def visit_Constant(self, node: Any) -> ast.Name:
            return ast.Name(repr(float(node.value)))  # never an integer: in C, 1 / 2 is 0

        def visit_Call(self, node: Any) -> ast.AST:
            self.generic_visit(node)
            if spelling := spellings.get(node.func.id):
                return ast.Name(spelling.format(*map(ast.unparse, node.args)))
            return node

    return ast.unparse(Translator().visit(ast.parse(expression)))


def write_parameters(node: object) -> dict[str, str]:
    """Return the numbers that a node gives to its expression. Not every format has an infinity."""
    names = ("center", "scale", "fill", "slope", "shift", "low", "high")
    numbers = {name: float(value) for name, value in vars(node).items() if name in names}
    return {name: repr(min(max(value, -1e300), 1e300)) for name, value in numbers.items()}
