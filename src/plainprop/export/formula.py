"""A model as equations in the user's units, with as few digits as keep them true.

The scaling is folded into the first layer and the readout into the last, so a small network comes
out as a textbook would print it: h = tanh(a x + b), y = c h + d.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from plainprop.arrays import Array, Floats
from plainprop.data.encoder import squash
from plainprop.export.description import Answer, Description, Input, Net, Signal
from plainprop.export.fields import Field
from plainprop.kernels.layout import LEAST_PROBABILITY
from plainprop.nn.activations import Activation

_ALLOWED_ERROR = 2e-5
"""What rounding may add, as a share of an answer's spread."""

_PROBES = 500


class Symbol(NamedTuple):
    letter: str
    number: int = 0
    """The subscript, or 0 for none."""


@dataclass(frozen=True)
class Variable:
    """What the reader looks up in a row: a number less `origin`, a cycle, or a 1 or 0."""

    symbol: Symbol
    field: Field
    signal: Signal
    origin: float
    if_blank: float


@dataclass(frozen=True)
class Sum:
    terms: dict[Symbol, float] = field(default_factory=dict)
    constant: float = 0.0


@dataclass(frozen=True)
class Equation:
    """symbol = function(sum) / divisor. The function "clip" holds the sum within `bounds`."""

    symbol: Symbol
    function: str
    sum: Sum
    bounds: tuple[float, float] = (-math.inf, math.inf)
    divisor: Symbol | None = None


@dataclass(frozen=True, eq=False)
class Formula:
    description: Description
    variables: list[Variable]
    equations: list[Equation]
    results: dict[Symbol, Answer]


def count_terms(description: Description) -> int:
    """About how many numbers the equations will hold."""
    links = sum(np.count_nonzero(layer.weights) + len(layer.biases) for layer in description.layers)
    return int(links) + 4 * sum(unit.is_clipped for unit in description.inputs)


def derive(description: Description) -> Formula:
    draft = _Draft(description)
    signals = [draft.signal(signal) for signal in description.signals]
    inputs = [draft.input(unit, signals[unit.signal]) for unit in description.inputs]
    outputs = [draft.net(net, inputs) for net in description.nets]
    shares = [net.share for net in description.nets]
    results = draft.answers(
        [_combined(shares, list(units)) for units in zip(*outputs, strict=True)]
    )
    return _rounded(Formula(description, list(draft.variables.values()), draft.equations, results))


def _combined(weights: list[float], sums: list[Sum], constant: float = 0.0) -> Sum:
    terms: dict[Symbol, float] = {}
    for weight, part in zip(weights, sums, strict=True):
        constant += weight * part.constant
        for symbol, factor in part.terms.items():
            terms[symbol] = terms.get(symbol, 0.0) + weight * factor
    return Sum({symbol: factor for symbol, factor in terms.items() if factor}, constant)


class _Draft:
    """Equations in the making. Whatever is linear stays a `Sum`, and gets no line of its own."""

    def __init__(self, description: Description) -> None:
        self.description = description
        self.variables: dict[object, Variable] = {}
        self.equations: list[Equation] = []
        self._counts: Counter[str] = Counter()

    def _symbol(self, letter: str) -> Symbol:
        self._counts[letter] += 1
        return Symbol(letter, self._counts[letter])

    def _define(self, equation: Equation) -> Sum:
        self.equations.append(equation)
        return Sum({equation.symbol: 1.0})

    def _variable(self, key: object, signal: Signal, origin: float, if_blank: float) -> Symbol:
        if key not in self.variables:
            source = self.description.fields[signal.field]
            self.variables[key] = Variable(self._symbol("x"), source, signal, origin, if_blank)
        return self.variables[key].symbol

    def signal(self, signal: Signal) -> Sum:
        if signal.kind in ("wave", "level", "gap"):
            if_blank = 1.0 if signal.kind == "gap" else round(signal.fill, 6)
            return Sum({self._variable(signal, signal, 0.0, if_blank): 1.0})
        if not signal.scale:
            return Sum()
        source = self.description.fields[signal.field]
        origin, if_blank = _origin(source), signal.center + signal.fill / signal.scale
        if abs(if_blank - source.column.typical) * signal.scale < 1e-6 * (1 + abs(signal.fill)):
            if_blank = source.column.typical
        if_blank = _to(if_blank - origin, 1e-6 * min(1 / signal.scale, _width(source)))
        x = self._variable((signal.field, if_blank), signal, origin, if_blank)
        z = Sum({x: signal.scale}, (origin - signal.center) * signal.scale)
        if signal.kind == "number":
            return z
        return self._define(Equation(self._symbol("s"), "squash", z))

    def input(self, unit: Input, signal: Sum) -> Sum:
        line = _combined([unit.slope], [signal], unit.shift)
        if not unit.is_clipped:
            return line
        return self._define(Equation(self._symbol("u"), "clip", line, (unit.low, unit.high)))

    def net(self, net: Net, inputs: list[Sum]) -> list[Sum]:
        units = [inputs[k] for k in net.inputs]
        for layer in net.layers:
            pairs = zip(layer.weights.tolist(), layer.biases.tolist(), strict=True)
            units = [_combined(weights, units, bias) for weights, bias in pairs]
            letter = "o" if layer is net.layers[-1] else "h"
            if layer.activation == "softmax":
                units = self._shares_of(self._through("e", "exp", units))
            elif layer.activation != "linear":
                units = self._through(letter, layer.activation, units)
        return units

    def _through(self, letter: str, function: str, sums: list[Sum]) -> list[Sum]:
        return [self._define(Equation(self._symbol(letter), function, part)) for part in sums]

    def _shares_of(self, parts: list[Sum]) -> list[Sum]:
        whole = self._symbol("S")
        self._define(Equation(whole, "linear", _combined([1.0] * len(parts), parts)))
        return [
            self._define(Equation(self._symbol("o"), "linear", p, divisor=whole)) for p in parts
        ]

    def answers(self, outputs: list[Sum]) -> dict[Symbol, Answer]:
        """Of two classes, only the positive one's probability is written."""
        description = self.description
        answers = description.answers
        sums = [_combined([a.scale], [outputs[a.output]], a.shift) for a in answers]
        last = {net.layers[-1].activation for net in description.nets}
        if description.sums_to_one and len(outputs) > 1 and last != {"softmax"}:
            floor = (LEAST_PROBABILITY, math.inf)
            held = [self._define(Equation(self._symbol("q"), "clip", s, floor)) for s in sums]
            sums = self._shares_of(held)
        elif description.decisions and "linear" in last:
            sums = [self._define(Equation(self._symbol("q"), "clip", s, (0, 1))) for s in sums]
        wanted = [d.answer for d in description.decisions if d.answer is not None]
        wanted = wanted or list(range(len(answers)))
        letter, results = "p" if description.decisions else "y", {}
        for k in wanted:
            symbol = Symbol(letter) if len(wanted) == 1 else self._symbol(letter)
            self._conclude(symbol, sums[k])
            results[symbol] = answers[k]
        self._drop_unneeded(set(results))
        return results

    def _conclude(self, symbol: Symbol, total: Sum) -> None:
        """Write p = sigmoid(...) rather than o = sigmoid(...), p = o."""
        same = [e for e in self.equations if e.symbol.letter in "oq" and e.symbol in total.terms]
        factors = [*total.terms.values(), total.constant + 1]
        if len(same) == len(total.terms) == 1 and np.allclose(factors, 1.0, rtol=1e-12, atol=0):
            self._define(replace(same[0], symbol=symbol))
        else:
            self._define(Equation(symbol, "linear", total))

    def _drop_unneeded(self, needed: set[Symbol | None]) -> None:
        for equation in reversed(self.equations):
            if equation.symbol in needed:
                needed |= {*equation.sum.terms, equation.divisor}
        self.equations = [equation for equation in self.equations if equation.symbol in needed]
        self.variables = {key: v for key, v in self.variables.items() if v.symbol in needed}


def _width(source: Field) -> float:
    return source.column.high - source.column.low or 1.0


def _origin(source: Field) -> float:
    """A round number to count from, where a column's values are large and close together."""
    low, high = source.column.low, source.column.high
    if source.kind == "date":
        return math.floor(low)
    if not 0 < high - low < abs(low) / 1000:
        return 0.0
    return round(low, -math.ceil(math.log10(high - low)))


def _rounded(formula: Formula) -> Formula:
    """The shortest numbers that leave the answers as they were, on made-up rows."""
    probes = _probes(formula.variables)
    exact = _evaluated(formula.equations, probes)
    spreads = {symbol: _spread(answer, exact[symbol]) for symbol, answer in formula.results.items()}
    sizes = {symbol: float(np.abs(values).max()) for symbol, values in exact.items()}
    has_steps = any(equation.function == "step" for equation in formula.equations)
    for digits in range(8 if has_steps else 4, 16):
        equations = [
            _rounded_equation(e, 10.0**-digits * spreads.get(e.symbol, 1.0), sizes)
            for e in formula.equations
        ]
        found = _evaluated(equations, probes)
        if all(np.abs(found[y] - exact[y]).max() <= _ALLOWED_ERROR * spreads[y] for y in spreads):
            break
    return replace(formula, equations=equations)


def _spread(answer: Answer, values: Floats) -> float:
    """No more than the target's own deviation is likely to be."""
    widest = abs(answer.scale) / 4 or 1.0
    return float(np.clip(values.std(), widest * 1e-6, widest))


def _probes(variables: list[Variable]) -> dict[Symbol, Floats]:
    generator, probes = np.random.default_rng(0), {}
    for variable in variables:
        column, kind = variable.field.column, variable.signal.kind
        if kind in ("number", "squashed"):
            # Long tails would otherwise keep the probes away from where most rows lie.
            reach = generator.uniform(column.low, column.high, _PROBES) - column.typical
            values = column.typical - variable.origin + reach * np.linspace(0, 1, _PROBES)
        elif kind == "wave":
            values = generator.uniform(-1, 1, _PROBES)
        else:
            values = np.where(generator.random(_PROBES) < 1 / max(len(column.levels), 2), 1.0, 0.0)
        probes[variable.symbol] = values
    return probes


def _evaluated(equations: list[Equation], probes: dict[Symbol, Floats]) -> dict[Symbol, Floats]:
    known = dict(probes)
    for equation in equations:
        terms = (factor * known[symbol] for symbol, factor in equation.sum.terms.items())
        value: Array = sum(terms, np.full(_PROBES, equation.sum.constant))
        if equation.function == "exp":
            value = np.exp(np.clip(value, -600, 600))
        elif equation.function == "squash":
            value = squash(value)
        else:
            value = np.clip(Activation(equation.function).output(value), *equation.bounds)
        known[equation.symbol] = value / known[equation.divisor] if equation.divisor else value
    return known


def _rounded_equation(equation: Equation, step: float, sizes: dict[Symbol, float]) -> Equation:
    """Each term is rounded so that it moves the sum by less than `step`."""
    terms = {s: _to(factor, step / (sizes[s] or 1.0)) for s, factor in equation.sum.terms.items()}
    constant = equation.sum.constant
    constant = _to(constant, step) if abs(constant) > step / 100 else 0.0
    low, high = equation.bounds
    return replace(equation, sum=Sum(terms, constant), bounds=(_to(low, step), _to(high, step)))


def _to(number: float, step: float) -> float:
    """Rounded to the power of ten at or below `step`, but to no fewer than three digits."""
    if not number or math.isinf(number):
        return number
    return round(number, -math.floor(math.log10(min(step, abs(number) / 100))))
