"""Conditions such as "water / cement <= 0.5". Their text is parsed, and never run as code."""

import ast
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from plainprop.arrays import Floats
from plainprop.errors import PlainpropError
from plainprop.explain.selection import pick_output
from plainprop.model import Model
from plainprop.tables.table import find_column

Expression = Callable[[Floats], Floats]
"""A function of (rows, variables). The variables are a model's inputs, and then its outputs."""

_TOKEN = re.compile(
    r"[`｀](?P<quoted>.+?)[`｀]"
    r"|(?P<number>(?:\d+[.．。]?\d*|\.\d+)(?:[eE][-+]?\d+)?[%％]?)"
    r"|(?:abs|sqrt|exp|ln|log10|log)(?=\s*[(（])|(?:and|or)\b"
    r"|(?P<word>[^\W²³](?:[^\W²³]|\.)*)"
    r"|[<>=＜＞＝《》]+|\S"
)
_SIGNS = {"≤": "<=", "≦": "<=", "⩽": "<=", "=<": "<=", "≥": ">=", "≧": ">=", "⩾": ">=", "=>": ">="}
_SIGNS |= {"=": "==", "×": "*", "·": "*", "÷": "/", "−": "-", "–": "-", "^": "**", "#": "?"}
_FUNCTIONS: dict[Any, Callable[..., Floats]] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive},
    **{"abs": np.abs, "sqrt": np.sqrt, "exp": np.exp, "ln": np.log},
    **{"log": np.log, "log10": np.log10},
}
_RELATIONS = {ast.Eq: "=", ast.Lt: "<", ast.Gt: "<", ast.LtE: "<=", ast.GtE: "<="}


@dataclass(frozen=True)
class Condition:
    """It holds where `excess` is "=", "<" or "<=" 0, give or take `tolerance`."""

    text: str
    excess: Expression
    relation: str
    variables: tuple[int, ...] = ()
    tolerance: float = 0.0


def parse_condition(model: Model, text: str) -> Iterator[Condition]:
    """Yield a condition for each comparison: "1 <= a <= 2" has two."""
    variables = []

    def rewrite(token: re.Match[str]) -> str:
        if name := token["quoted"] or token["word"]:
            variables.append(find_variable(model, name))
            return f" v{variables[-1]} "
        plain = unicodedata.normalize("NFKC", token[0]).replace("《", "<").replace("》", ">")
        if token["number"]:
            return f" {float(plain.replace('。', '.').replace('%', 'e-2'))} "
        return f"**{plain} " if token[0] in "²³" else _SIGNS.get(plain, plain)

    try:
        tree: Any = ast.parse(_TOKEN.sub(rewrite, text).strip(), mode="eval").body
        sides = pairwise([tree.left, *tree.comparators])
        for op, (left, right) in zip(tree.ops, sides, strict=True):
            low, high = (right, left) if isinstance(op, ast.Gt | ast.GtE) else (left, right)
            excess = partial(_evaluate, ast.BinOp(low, ast.Sub(), high))
            excess(np.zeros((0, max(variables, default=0) + 1)))  # to refuse other syntax now
            if not variables:
                names = {str(k): name for k, name in enumerate(model.schema.names, start=1)}
                meant = next(filter(None, map(names.get, re.findall(r"[\d.]+", text))), names["1"])
                raise PlainpropError(
                    "It has no column, since a number stands for itself. Give a column's name, "
                    'such as "{name}".',
                    name=meant,
                )
            yield Condition(text, excess, _RELATIONS[type(op)], tuple(variables))
    except PlainpropError as error:
        raise PlainpropError('In the condition "{text}": {error}', text=text, error=error) from None
    except (SyntaxError, ValueError, LookupError, AttributeError, RecursionError, MemoryError):
        raise PlainpropError(
            'Cannot read the condition "{text}". Write one comparison, such as a + 2 * b <= 100, '
            "with <, <=, =, >= or >. Its sides may hold + - * / ^, brackets, abs, sqrt, exp, "
            "ln (or log) and log10.",
            text=text,
        ) from None


def find_variable(model: Model, name: Any) -> int:
    """Return the position of a numeric input or of an output, whatever its case and width."""
    names, columns = [*model.schema.names, *model.target.output_names], model.schema.columns
    if not isinstance(name, str):
        return len(columns) + pick_output(model.target, name)
    try:
        k = names.index(find_column(names, name))
    except PlainpropError as error:
        raise PlainpropError(
            'There is no column "{name}". {hint} In a condition, an odd name goes in `backticks`.',
            name=name,
            hint=error.fields.get("hint", error),
        ) from None
    if k < len(columns) and columns[k].kind != "number":
        raise PlainpropError(
            '"{name}" does not hold numbers. Fix or bound it instead.', name=names[k]
        )
    return k


def _evaluate(node: ast.expr, table: Floats) -> Floats:
    match node:
        case ast.Constant(float() | int() as number):
            return np.full(len(table), float(number))
        case ast.Name(name):
            return table[:, int(name[1:])]
        case ast.BinOp(left, op, right):
            return _FUNCTIONS[type(op)](_evaluate(left, table), _evaluate(right, table))
        case ast.UnaryOp(sign, operand):
            return _FUNCTIONS[type(sign)](_evaluate(operand, table))
        case ast.Call(ast.Name(name), [argument], []):
            return _FUNCTIONS[name](_evaluate(argument, table))
    raise SyntaxError
