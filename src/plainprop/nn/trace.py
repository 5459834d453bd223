"""One update with all its numbers, and those numbers written out as a book's tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from plainprop.arrays import Floats
from plainprop.errors import Message
from plainprop.formatting import counted
from plainprop.nn.activations import logistic
from plainprop.nn.backprop import Layer, residual_pull
from plainprop.translation import gettext, pgettext

if TYPE_CHECKING:
    from plainprop.nn.network import Network

_MOST_TERMS = 24
_MOST_LINES = 120
_MOST_ROWS = 20
_WIDEST_ALIGNED = 60
"""Results line up, but a longer sum than this would push them all off the screen."""


@dataclass(frozen=True)
class UpdateRule:
    """How the errors become increments."""

    learning_rate: float
    bias_learning_rate: float
    momentum: float
    loss: str
    quantile: float


class Step(NamedTuple):
    """One line of the arithmetic, such as w14 = 0.2 + 0.9 * (-0.0087) * 1 = 0.1921."""

    symbol: str
    """I, O, Err, w or b."""
    units: tuple[int, ...]
    name: str
    arithmetic: str
    result: str

    def __str__(self) -> str:
        return f"{self.name} = {self.arithmetic} = {self.result}"


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """One update of a network, with all its numbers. `print` shows it as a book's tables.

    `net_inputs`, `outputs` and `errors` hold an array for each layer after the input: (units,)
    where one row was given as a flat list, and otherwise (rows, units).
    """

    before: "Network"
    network: "Network"
    """The network after the update."""
    rule: UpdateRule
    inputs: Floats
    targets: Floats
    net_inputs: list[Floats]
    outputs: list[Floats]
    errors: list[Floats]
    loss: float
    """E before the update, summed over the rows."""
    increments: list[Layer]
    previous_increments: list[Layer]

    def text(self, digits: int = 4, in_full: bool = False) -> str:
        """Return the tables, to `digits` decimals. Long sums and tables are cut unless in full."""
        return _Worksheet(self, digits, in_full).text()

    def steps(self) -> dict[str, list[Step]]:
        """Return the lines of an update on one row, under their tables' titles."""
        sheet = _Worksheet(self, digits=4, in_full=True)
        return {
            gettext("Net inputs and outputs"): list(sheet.forward_lines(0)),
            pgettext("of units", "Errors"): list(sheet.error_lines(0)),
            gettext("Case update"): list(sheet.update_lines()),
        }

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"Trace({self.before!r}, {counted(len(self.inputs), 'row')}, loss={self.loss:.4g})"


class _Worksheet:
    """Writes out an update's arithmetic. k is a layer, j one of its units and i a source."""

    def __init__(self, update: Trace, digits: int, in_full: bool) -> None:
        self._update = update
        self._digits = digits
        self._in_full = in_full
        self._layers, self._activations = update.before.layers, update.before.activations
        self._sizes = update.before.sizes
        self._first_numbers = list(accumulate(self._sizes, initial=1))  # units count from 1
        self._net_inputs = [np.atleast_2d(array) for array in update.net_inputs]
        self._outputs = [np.atleast_2d(array) for array in update.outputs]
        self._errors = [np.atleast_2d(array) for array in update.errors]
        self._sources = [update.inputs, *self._outputs]

    def text(self) -> str:
        update = self._update
        n_rows = len(update.inputs)
        n_shown = n_rows if self._in_full else min(n_rows, _MOST_ROWS)
        n_units = sum(self._sizes[1:])
        n_weights = sum(weights.size + biases.size for weights, biases in self._layers)
        blocks = [self._heading()]
        for row in range(n_shown):
            inputs = self._join(map(self._number, update.inputs[row]), ", ")
            targets = self._join(map(self._number, update.targets[row]), ", ")
            blocks += [
                gettext(
                    "Row {n}: inputs {inputs}; target {targets}",
                    n=row + 1,
                    inputs=inputs,
                    targets=targets,
                ),
                self._table(
                    gettext("Net inputs and outputs"), self.forward_lines(row), 2 * n_units
                ),
                self._table(pgettext("of units", "Errors"), self.error_lines(row), n_units),
            ]
        if n_shown < n_rows:
            blocks.append(gettext("... and {n:,} more rows", n=n_rows - n_shown))
        blocks.append(gettext("Loss before the update: E = {loss}", loss=self._number(update.loss)))
        summed = gettext("Epoch update, summed over {n} rows", n=n_rows)
        title = gettext("Case update") if n_rows == 1 else summed
        blocks.append(self._table(title, self.update_lines(), n_weights))
        return "\n\n".join(blocks)

    def _heading(self) -> str:
        rule = self._update.rule
        *hidden, last = self._activations
        spans = [
            f"{first}-{first + size - 1}" if size > 1 else first
            for first, size in zip(self._first_numbers, self._sizes, strict=False)
        ]
        units = [Message("{units} input", units=spans[0])]
        for span, f in zip(spans[1:], hidden, strict=False):
            units.append(Message("{units} hidden ({f})", units=span, f=f.name))
        units.append(Message("{units} output ({f})", units=spans[-1], f=last.name))
        rates = [Message("Learning rate {rate:g}", rate=rule.learning_rate)]
        if rule.bias_learning_rate != rule.learning_rate:
            rates.append(Message("for biases {rate:g}", rate=rule.bias_learning_rate))
        if rule.momentum:
            rates.append(Message("momentum {momentum:g}", momentum=rule.momentum))
        loss = {
            "squared": Message("squared error"),
            "cross_entropy": Message("cross-entropy"),
            "quantile": Message("quantile loss at {quantile:g}", quantile=rule.quantile),
        }.get(rule.loss, Message("{name} loss", name=rule.loss))
        shape = "-".join(map(str, self._sizes))
        network = Message("A {shape} network. Units: {units}.", shape=shape, units=units)
        settings = Message("{rates}; {loss}.", rates=rates, loss=loss)
        return f"{network}\n{settings}"

    def forward_lines(self, row: int) -> Iterator[Step]:
        for k, (weights, biases) in enumerate(self._layers):
            for j, net_input in enumerate(self._net_inputs[k][row]):
                unit = self._first_numbers[k + 1] + j
                products = self._dot(weights[:, j], self._sources[k][row])
                yield self._line("I", f"{products} + {self._factor(biases[j])}", net_input, unit)
                yield self._line("O", self._output(k, row, j), self._outputs[k][row, j], unit)

    def _output(self, k: int, row: int, j: int) -> str:
        activation, net_inputs = self._activations[k], self._net_inputs[k][row]
        x, minus_x = self._number(net_inputs[j]), self._number(-net_inputs[j])
        match activation.name:
            case "sigmoid":
                exponent = _divide(minus_x, activation.width)
                return f"{activation.amplitude:g} / (1 + exp({exponent}))"
            case "silu":
                return f"{x} / (1 + exp({minus_x}))"
            case "softmax":
                powers = self._join(f"exp({self._number(each)})" for each in net_inputs)
                return f"exp({x}) / ({powers})"
            case "relu":
                return f"max(0, {x})"
            case "square":
                return f"{self._factor(net_inputs[j])} * {self._factor(net_inputs[j])}"
            case "linear":
                return x
        return f"{activation.name}({x})"

    def error_lines(self, row: int) -> Iterator[Step]:
        for k in reversed(range(len(self._errors))):
            for j in reversed(range(self._sizes[k + 1])):
                is_last = k == len(self._errors) - 1
                text = self._output_error(row, j) if is_last else self._hidden_error(k, row, j)
                yield self._line(
                    "Err", text, self._errors[k][row, j], self._first_numbers[k + 1] + j
                )

    def _hidden_error(self, k: int, row: int, j: int) -> str:
        next_errors = self._errors[k + 1][row]
        products = self._dot(next_errors, self._layers[k + 1].weights[j])
        if len(next_errors) > 1:
            products = f"({products})"
        return f"{self._slope(k, row, j)} * {products}"

    def _output_error(self, row: int, j: int) -> str:
        last = self._activations[-1]
        is_cross_entropy = self._update.rule.loss == "cross_entropy"
        targets, outputs = self._update.targets[row], self._outputs[-1][row]
        if is_cross_entropy and last.name == "step":
            outputs = logistic(last.gain * self._net_inputs[-1][row])
        residual = f"({self._number(targets[j])} - {self._factor(outputs[j])})"
        if last.name == "softmax":
            if is_cross_entropy:
                return residual
            mean_residual = self._dot(targets - outputs, outputs)
            return f"{self._factor(outputs[j])} * ({residual} - ({mean_residual}))"
        if is_cross_entropy:
            return _divide(residual, (last.ends[1] - last.ends[0]) / last.gain)
        rule = self._update.rule
        if rule.loss == "poisson":
            return residual
        if rule.loss != "squared":
            residual = self._factor(residual_pull(rule.loss, targets - outputs, rule.quantile)[j])
        return f"{self._slope(-1, row, j)} * {residual}"

    def _slope(self, k: int, row: int, j: int) -> str:
        activation, net_inputs = self._activations[k].smoothed(), self._net_inputs[k][row]
        outputs = activation.output(net_inputs)
        y = self._factor(outputs[j])
        if activation.name == "sigmoid":
            product = f"{y} * ({activation.amplitude:g} - {y})"
            return _divide(product, activation.amplitude * activation.width)
        if activation.name == "tanh":
            return f"(1 - {y} * {y})"
        return self._factor(activation.slope(net_inputs, outputs)[j])

    def update_lines(self) -> Iterator[Step]:
        update, numbers = self._update, self._first_numbers
        for k in reversed(range(len(self._errors))):
            old, previous = self._layers[k].weights, update.previous_increments[k].weights
            for i, j in np.ndindex(old.shape):
                gradient = self._dot(self._errors[k][:, j], self._sources[k][:, i])
                text = self._step(old[i, j], update.rule.learning_rate, gradient, previous[i, j])
                ends = numbers[k] + i, numbers[k + 1] + j
                yield self._line("w", text, float(update.network.weights[k][i, j]), *ends)
        for k in reversed(range(len(self._errors))):
            old, previous = self._layers[k].biases, update.previous_increments[k].biases
            for j in reversed(range(len(old))):
                gradient = self._join(map(self._factor, self._errors[k][:, j]))
                text = self._step(old[j], update.rule.bias_learning_rate, gradient, previous[j])
                yield self._line("b", text, update.network.biases[k][j], numbers[k + 1] + j)

    def _line(self, symbol: str, arithmetic: str, result: float, *units: int) -> Step:
        comma = "," if sum(self._sizes) > 9 else ""  # w112 could be from unit 1 or from unit 11
        name = symbol + comma.join(map(str, units))
        return Step(symbol, units, name, arithmetic, self._number(result))

    def _step(self, old: float, rate: float, gradient: str, previous: float) -> str:
        if len(self._update.inputs) > 1:
            gradient = f"({gradient})"
        text = f"{self._number(old)} + {rate:g} * {gradient}"
        momentum = self._update.rule.momentum
        return f"{text} + {momentum:g} * {self._factor(previous)}" if momentum else text

    def _table(self, title: str, lines: Iterable[Step], n_lines: int) -> str:
        shown = list(lines if self._in_full else islice(lines, _MOST_LINES))
        name_width = max(len(line.name) for line in shown)
        widths = (len(line.arithmetic) for line in shown)
        width = max((each for each in widths if each <= _WIDEST_ALIGNED), default=0)
        rows = [
            f"  {name:<{name_width}} = {arithmetic:<{width}} = {result}"
            for _, _, name, arithmetic, result in shown
        ]
        if n_lines > len(shown):
            rows.append("  " + gettext("... and {n:,} more", n=n_lines - len(shown)))
        return "\n".join([title, *rows])

    def _dot(self, left: Iterable[float], right: Iterable[float]) -> str:
        pairs = zip(left, right, strict=True)
        return self._join(f"{self._factor(a)} * {self._factor(b)}" for a, b in pairs)

    def _join(self, terms: Iterable[str], separator: str = " + ") -> str:
        shown = list(terms)
        if len(shown) > _MOST_TERMS and not self._in_full:
            shown = [*shown[:3], gettext("... {n:,} more", n=len(shown) - 3)]
        return separator.join(shown)

    def _number(self, x: float) -> str:
        """Write a number to fixed decimals, as books do. A tiny one keeps two digits."""
        if x and not 10.0 ** (1 - self._digits) <= abs(x) < 1e15:
            return f"{x:.2g}" if abs(x) < 1 else f"{x:.{self._digits}e}"
        rounded = round(float(x), self._digits) + 0.0  # adding 0.0 turns -0.0 into 0.0
        return np.format_float_positional(rounded, trim="-")

    def _factor(self, x: float) -> str:
        return f"({self._number(x)})" if x < 0 else self._number(x)


def _divide(text: str, divisor: float) -> str:
    return text if divisor == 1 else f"{text} / {divisor:g}"
