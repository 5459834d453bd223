"""A graph as equations in the user's units, with as few digits as keep them true.

The scaling is folded into the first layer and the readout into the last, so a small network comes
out as a textbook would print it: h = tanh(a x + b), y = c h + d.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.encoder import squash
from plainprop.export.graph import (
    ColumnNode,
    FeatureNode,
    Graph,
    InputNode,
    NetworkNode,
    PredictionNode,
)
from plainprop.kernels.layout import LEAST_PROBABILITY
from plainprop.nn.activations import Activation

_TOLERANCE = 2e-5
"""What rounding may add, as a fraction of a prediction's spread."""
_SYNTHETIC_ROWS = 500
_UNBOUNDED = (-math.inf, math.inf)


class Symbol(NamedTuple):
    """A letter with a subscript, which is 0 for none."""

    letter: str
    number: int = 0


@dataclass(frozen=True)
class Variable:
    """What the reader looks up in a row: a number less `origin`, a sine wave, or a 1 or 0."""

    symbol: Symbol
    column: ColumnNode
    feature: FeatureNode
    origin: float
    if_missing: float


@dataclass(frozen=True)
class LinearSum:
    """A coefficient for each of some symbols, and a constant."""

    terms: dict[Symbol, float] = field(default_factory=dict)
    constant: float = 0.0


@dataclass(frozen=True)
class Equation:
    """symbol = function(sum) / divisor. The function "clip" holds the sum within `bounds`."""

    symbol: Symbol
    function: str
    sum: LinearSum
    bounds: tuple[float, float] = _UNBOUNDED
    divisor: Symbol | None = None


@dataclass(frozen=True, eq=False)
class Formula:
    """Equations, in the order in which they are worked out, from the variables to the results."""

    variables: list[Variable]
    equations: list[Equation]
    results: dict[Symbol, PredictionNode]


def count_terms(graph: Graph) -> int:
    """Return about how many numbers the equations will hold."""
    links = sum(np.count_nonzero(layer.weights) + len(layer.biases) for layer in graph.layers)
    return int(links) + 4 * sum(node.is_clipped for node in graph.inputs)


def derive_formula(graph: Graph) -> Formula:
    """Return the equations that compute the graph's predictions."""
    builder = _FormulaBuilder(graph)
    features = [builder.add_feature(node) for node in graph.features]
    inputs = [builder.add_input(node, features[node.feature]) for node in graph.inputs]
    outputs = [builder.add_network(node, inputs) for node in graph.networks]
    weights = [node.ensemble_weight for node in graph.networks]
    results = builder.add_results(
        [_combine(weights, units) for units in zip(*outputs, strict=True)]
    )
    needed: set[Symbol | None] = set(results)
    for equation in reversed(builder.equations):
        if equation.symbol in needed:
            needed |= {*equation.sum.terms, equation.divisor}
    variables = [variable for variable in builder.variables.values() if variable.symbol in needed]
    equations = [equation for equation in builder.equations if equation.symbol in needed]
    return _round_formula(Formula(variables, equations, results))


def _combine(weights: list[float], sums: Sequence[LinearSum], constant: float = 0.0) -> LinearSum:
    """Return the weighted sum of `sums`, plus a constant."""
    terms: dict[Symbol, float] = {}
    for weight, part in zip(weights, sums, strict=True):
        constant += weight * part.constant
        for symbol, factor in part.terms.items():
            terms[symbol] = terms.get(symbol, 0.0) + weight * factor
    return LinearSum({symbol: factor for symbol, factor in terms.items() if factor}, constant)


class _FormulaBuilder:
    """Turns nodes into sums. Only what is not linear gets an equation of its own."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.variables: dict[object, Variable] = {}
        self.equations: list[Equation] = []
        self._counts: Counter[str] = Counter()

    def add_feature(self, node: FeatureNode) -> LinearSum:
        """Return a feature in terms of its column's variable, in the user's units."""
        if node.kind in ("wave", "level", "missing"):
            if_missing = 1.0 if node.kind == "missing" else round(node.fill, 6)
            return LinearSum({self._add_variable(node, node, 0.0, if_missing): 1.0})
        if not node.scale:
            return LinearSum()
        column = self.graph.columns[node.column]
        origin = _choose_origin(column)
        if_missing = node.center + node.fill / node.scale
        # The fill is a float32, so its six digits may stand for the column's typical value.
        if abs(if_missing - column.trained.typical) * node.scale < 1e-6 * (1 + abs(node.fill)):
            if_missing = column.trained.typical
        span = column.trained.high - column.trained.low or 1.0
        if_missing = _round_to(if_missing - origin, 1e-6 * min(1 / node.scale, span))
        # Features that scale one column in different ways share a variable.
        x = self._add_variable((node.column, if_missing), node, origin, if_missing)
        z = LinearSum({x: node.scale}, (origin - node.center) * node.scale)
        return self._define("s", "squash", z) if node.kind == "squashed" else z

    def add_input(self, node: InputNode, feature: LinearSum) -> LinearSum:
        """Return an input unit in terms of its feature."""
        line = _combine([node.slope], [feature], node.shift)
        return self._define("u", "clip", line, (node.low, node.high)) if node.is_clipped else line

    def add_network(self, node: NetworkNode, inputs: list[LinearSum]) -> list[LinearSum]:
        """Define a network's units, and return its outputs."""
        units = [inputs[k] for k in node.inputs]
        for layer in node.layers:
            pairs = zip(layer.weights.tolist(), layer.biases.tolist(), strict=True)
            units = [_combine(weights, units, bias) for weights, bias in pairs]
            letter = "o" if layer is node.layers[-1] else "h"
            if layer.activation == "softmax":
                units = self._normalize([self._define("e", "exp", unit) for unit in units])
            elif layer.activation != "linear":
                units = [self._define(letter, layer.activation, unit) for unit in units]
        return units

    def add_results(self, outputs: list[LinearSum]) -> dict[Symbol, PredictionNode]:
        """Define y or p for each prediction; of two classes, for the positive one only."""
        graph = self.graph
        sums = [_combine([p.scale], [outputs[p.output]], p.shift) for p in graph.predictions]
        last = {network.layers[-1].activation for network in graph.networks}
        if graph.sums_to_one and len(outputs) > 1 and last != {"softmax"}:
            floor = (LEAST_PROBABILITY, math.inf)
            sums = self._normalize([self._define("q", "clip", total, floor) for total in sums])
        elif graph.decisions and "linear" in last:
            sums = [self._define("q", "clip", total, (0, 1)) for total in sums]
        positives = [node.prediction for node in graph.decisions if node.prediction is not None]
        wanted = positives or range(len(sums))
        letter = "p" if graph.decisions else "y"
        results = {}
        for k in wanted:
            symbol = Symbol(letter) if len(wanted) == 1 else self._make_symbol(letter)
            self._define_result(symbol, sums[k])
            results[symbol] = graph.predictions[k]
        return results

    def _define_result(self, symbol: Symbol, total: LinearSum) -> None:
        """Write p = sigmoid(...) rather than o = sigmoid(...), p = o."""
        same = [e for e in self.equations if e.symbol.letter in "oq" and e.symbol in total.terms]
        factors = [*total.terms.values(), total.constant + 1]
        if len(same) == len(total.terms) == 1 and np.allclose(factors, 1.0, rtol=1e-12, atol=0):
            self.equations.append(replace(same[0], symbol=symbol))
        else:
            self.equations.append(Equation(symbol, "linear", total))

    def _normalize(self, parts: list[LinearSum]) -> list[LinearSum]:
        """Divide each part by the sum of all."""
        (total,) = self._define("S", "linear", _combine([1.0] * len(parts), parts)).terms
        return [self._define("o", "linear", part, divisor=total) for part in parts]

    def _define(
        self,
        letter: str,
        function: str,
        total: LinearSum,
        bounds: tuple[float, float] = _UNBOUNDED,
        divisor: Symbol | None = None,
    ) -> LinearSum:
        """Add an equation for a new symbol, and return that symbol as a sum."""
        symbol = self._make_symbol(letter)
        self.equations.append(Equation(symbol, function, total, bounds, divisor))
        return LinearSum({symbol: 1.0})

    def _add_variable(self, key: object, node: FeatureNode, origin: float, fill: float) -> Symbol:
        if key not in self.variables:
            column = self.graph.columns[node.column]
            self.variables[key] = Variable(self._make_symbol("x"), column, node, origin, fill)
        return self.variables[key].symbol

    def _make_symbol(self, letter: str) -> Symbol:
        self._counts[letter] += 1
        return Symbol(letter, self._counts[letter])


def _choose_origin(column: ColumnNode) -> float:
    """Return a round number to count from, where a column's values are large and close together."""
    low, high = column.trained.low, column.trained.high
    if column.kind == "date":
        return math.floor(low)
    if not 0 < high - low < abs(low) / 1000:
        return 0.0
    return round(low, -math.ceil(math.log10(high - low)))


def _round_formula(formula: Formula) -> Formula:
    """Keep the fewest digits that leave the results on synthetic rows as they were."""
    rng = np.random.default_rng(0)
    rows = {variable.symbol: _sample_variable(variable, rng) for variable in formula.variables}
    exact = _evaluate(formula.equations, rows)
    sizes = {symbol: float(np.abs(values).max()) for symbol, values in exact.items()}
    spreads = {}
    for y, node in formula.results.items():
        widest = abs(node.scale) / 4 or 1.0  # the target's own deviation is likely to be more
        spreads[y] = float(np.clip(exact[y].std(), widest * 1e-6, widest))
    # Rounding may tip a step for a real row although it tips none for the synthetic ones.
    has_steps = any(equation.function == "step" for equation in formula.equations)
    for digits in range(8 if has_steps else 4, 16):
        equations = [
            _round_equation(equation, 10.0**-digits * spreads.get(equation.symbol, 1.0), sizes)
            for equation in formula.equations
        ]
        rounded = _evaluate(equations, rows)
        if all(np.abs(rounded[y] - exact[y]).max() <= _TOLERANCE * spreads[y] for y in spreads):
            break
    return replace(formula, equations=equations)


def _sample_variable(variable: Variable, rng: np.random.Generator) -> Floats:
    column, kind = variable.column.trained, variable.feature.kind
    if kind == "wave":
        return rng.uniform(-1, 1, _SYNTHETIC_ROWS)
    if kind in ("level", "missing"):
        return np.where(rng.random(_SYNTHETIC_ROWS) < 1 / max(len(column.levels), 2), 1.0, 0.0)
    # Drawn towards the typical value, or long tails would keep them from where most rows lie.
    offsets = rng.uniform(column.low, column.high, _SYNTHETIC_ROWS) - column.typical
    return column.typical - variable.origin + offsets * np.linspace(0, 1, _SYNTHETIC_ROWS)


def _evaluate(equations: list[Equation], rows: dict[Symbol, Floats]) -> dict[Symbol, Floats]:
    """Return every symbol's value on the synthetic rows."""
    known = dict(rows)
    for equation in equations:
        value = np.full(_SYNTHETIC_ROWS, equation.sum.constant, np.float64)
        for symbol, factor in equation.sum.terms.items():
            value += factor * known[symbol]
        if equation.function == "exp":
            value = np.exp(np.clip(value, -600, 600))
        elif equation.function == "squash":
            value = squash(value)
        elif equation.function == "clip":
            value = np.clip(value, *equation.bounds)
        else:
            value = Activation(equation.function).output(value)
        known[equation.symbol] = value / known[equation.divisor] if equation.divisor else value
    return known


def _round_equation(equation: Equation, step: float, sizes: dict[Symbol, float]) -> Equation:
    """Round each term so that it moves the sum by less than `step`."""
    total = equation.sum
    terms = {s: _round_to(factor, step / (sizes[s] or 1.0)) for s, factor in total.terms.items()}
    constant = _round_to(total.constant, step) if abs(total.constant) > step / 100 else 0.0
    low, high = (_round_to(bound, step) for bound in equation.bounds)
    return replace(equation, sum=LinearSum(terms, constant), bounds=(low, high))


def _round_to(number: float, step: float) -> float:
    """Round to the power of ten at or below `step`, but to no fewer than three digits."""
    if not number or math.isinf(number):
        return number
    return round(number, -math.floor(math.log10(min(step, abs(number) / 100))))
