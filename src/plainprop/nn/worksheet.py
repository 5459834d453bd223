"""A trace as a book's tables, with the arithmetic written out. Units are numbered from 1."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, islice, product
from typing import TYPE_CHECKING

import numpy as np

from plainprop.nn.activations import logistic

if TYPE_CHECKING:
    from plainprop.nn.trace import Trace

_MOST_TERMS, _MOST_LINES, _MOST_ROWS = 24, 120, 20

Line = tuple[str, str, float]
"""A name, its arithmetic, and the result."""


class Worksheet:
    def __init__(self, trace: "Trace", digits: int, in_full: bool) -> None:
        self._trace, self._digits, self._in_full = trace, digits, in_full
        self._net, self._activations = trace.before, trace.before.activations
        self._firsts = list(accumulate(self._net.sizes, initial=1))
        self._net_inputs = list(map(np.atleast_2d, trace.net_inputs))
        self._errors = list(map(np.atleast_2d, trace.errors))
        self._outputs = [trace.inputs, *map(np.atleast_2d, trace.outputs)]

    def text(self) -> str:
        trace, n_units = self._trace, sum(self._net.sizes[1:])
        blocks = [self._heading()]
        rows = range(len(trace.inputs))
        for row in rows if self._in_full else rows[:_MOST_ROWS]:
            inputs, targets = self._listed(trace.inputs[row]), self._listed(trace.targets[row])
            blocks += [
                f"Row {row + 1}: inputs {inputs}; target {targets}",
                self._table("Net inputs and outputs", self._forward(row), 2 * n_units),
                self._table("Errors", self._backward(row), n_units),
            ]
        if len(rows) > _MOST_ROWS and not self._in_full:
            blocks.append(f"... and {len(rows) - _MOST_ROWS:,} more rows")
        kind = "Case update" if len(rows) == 1 else f"Epoch update, summed over {len(rows)} rows"
        n_weights = sum(weights.size + biases.size for weights, biases in self._net.layers)
        blocks.append(f"Loss before the update: E = {self._number(trace.loss)}")
        return "\n\n".join([*blocks, self._table(kind, self._updates(), n_weights)])

    def _heading(self) -> str:
        net, rule = self._net, self._trace.rule
        roles = ["input", *[f"hidden ({net.activation})"] * (len(net.sizes) - 2)]
        units = [
            f"{first}{f'-{first + size - 1}' if size > 1 else ''} {role}"
            for first, size, role in zip(
                self._firsts, net.sizes, [*roles, f"output ({net.output})"], strict=False
            )
        ]
        settings = f"Learning rate {rule.learning_rate:g}"
        if rule.bias_learning_rate != rule.learning_rate:
            settings += f", for biases {rule.bias_learning_rate:g}"
        if rule.momentum:
            settings += f", momentum {rule.momentum:g}"
        loss = "squared error" if rule.loss == "squared" else "cross-entropy"
        shape = "-".join(map(str, net.sizes))
        return f"A {shape} network. Units: {', '.join(units)}.\n{settings}; {loss}."

    def _forward(self, row: int) -> Iterator[Line]:
        for k, (weights, biases) in enumerate(self._net.layers):
            for j, net_input in enumerate(self._net_inputs[k][row]):
                unit, products = (
                    self._firsts[k + 1] + j,
                    self._dot(weights[:, j], self._outputs[k][row]),
                )
                yield f"I{unit}", f"{products} + {self._factor(biases[j])}", net_input
                yield f"O{unit}", self._activated(k, row, net_input), self._outputs[k + 1][row, j]

    def _activated(self, k: int, row: int, net_input: float) -> str:
        activation, x = self._activations[k], self._number(net_input)
        width = "" if activation.width == 1 else f" / {activation.width:g}"
        match activation.name:
            case "sigmoid":
                return f"{activation.amplitude:g} / (1 + exp({self._number(-net_input)}{width}))"
            case "silu":
                return f"{x} / (1 + exp({self._number(-net_input)}))"
            case "softmax":
                powers = [f"exp({self._number(each)})" for each in self._net_inputs[k][row]]
                return f"exp({x}) / ({self._joined(powers, ' + ')})"
        return {"tanh": f"tanh({x})", "relu": f"max(0, {x})", "step": f"step({x})"}.get(
            activation.name, x
        )

    def _backward(self, row: int) -> Iterator[Line]:
        last = len(self._errors) - 1
        for k in range(last, -1, -1):
            for j in reversed(range(self._errors[k].shape[1])):
                if k == last:
                    arithmetic = self._output_error(row, j)
                else:
                    later = self._errors[k + 1][row]
                    carried = self._dot(later, self._net.weights[k + 1][j])
                    carried = f"({carried})" if len(later) > 1 else carried
                    arithmetic = f"{self._slope(k, row, j)} * {carried}"
                yield f"Err{self._firsts[k + 1] + j}", arithmetic, self._errors[k][row, j]

    def _output_error(self, row: int, j: int) -> str:
        last, targets, outputs = (
            self._activations[-1],
            self._trace.targets[row],
            self._outputs[-1][row],
        )
        miss = f"({self._number(targets[j])} - {self._factor(outputs[j])})"
        if self._trace.rule.loss == "cross_entropy":
            if last.name == "step":
                gate = logistic(last.gain * self._net_inputs[-1][row])[j]
                miss = f"({self._number(targets[j])} - {self._factor(gate)})"
            scale = 1.0 if last.name == "softmax" else last.gain / (last.ends[1] - last.ends[0])
            return miss if scale == 1 else f"{miss} / {1 / scale:g}"
        if last.name == "softmax":
            return (
                f"{self._factor(outputs[j])} * ({miss} - ({self._dot(targets - outputs, outputs)}))"
            )
        return f"{self._slope(len(self._errors) - 1, row, j)} * {miss}"

    def _slope(self, k: int, row: int, j: int) -> str:
        activation, net_inputs = self._activations[k], self._net_inputs[k][row]
        output = self._factor(self._outputs[k + 1][row, j])
        if activation.name in ("sigmoid", "step"):
            sigmoid = activation.smoothed()
            output, scale = (
                self._factor(sigmoid.output(net_inputs)[j]),
                sigmoid.amplitude * sigmoid.width,
            )
            return f"{output} * ({sigmoid.amplitude:g} - {output})" + (
                "" if scale == 1 else f" / {scale:g}"
            )
        if activation.name == "tanh":
            return f"(1 - {output} * {output})"
        return self._factor(activation.slope(net_inputs, self._outputs[k + 1][row])[j])

    def _updates(self) -> Iterator[Line]:
        trace, rule = self._trace, self._trace.rule
        comma = "," if self._firsts[-1] > 10 else ""
        for k in reversed(range(len(self._errors))):
            old, new = self._net.weights[k], trace.network.weights[k]
            for i, j in product(*map(range, old.shape)):
                gathered = self._dot(self._errors[k][:, j], self._outputs[k][:, i])
                earlier = trace.previous_increments[k].weights[i, j]
                name = f"w{self._firsts[k] + i}{comma}{self._firsts[k + 1] + j}"
                yield (
                    name,
                    self._moved(old.item(i, j), rule.learning_rate, gathered, earlier),
                    new.item(i, j),
                )
        for k in reversed(range(len(self._errors))):
            before, after = self._net.biases[k].tolist(), trace.network.biases[k].tolist()
            for j in reversed(range(len(before))):
                gathered = self._joined(list(map(self._factor, self._errors[k][:, j])), " + ")
                earlier = trace.previous_increments[k].biases[j]
                arithmetic = self._moved(before[j], rule.bias_learning_rate, gathered, earlier)
                yield f"b{self._firsts[k + 1] + j}", arithmetic, after[j]

    def _moved(self, old: float, rate: float, gathered: str, earlier: float) -> str:
        momentum = self._trace.rule.momentum
        gathered = f"({gathered})" if len(self._trace.inputs) > 1 else gathered
        coasting = f" + {momentum:g} * {self._factor(earlier)}" if momentum else ""
        return f"{self._number(old)} + {rate:g} * {gathered}{coasting}"

    def _table(self, title: str, lines: Iterable[Line], count: int) -> str:
        shown = list(lines if self._in_full else islice(lines, _MOST_LINES))
        names = max(len(name) for name, _, _ in shown)
        # Results line up, unless one long sum would push them all off the screen.
        sums = max((len(text) for _, text, _ in shown if len(text) <= 60), default=0)
        rows = [
            f"  {name:<{names}} = {text:<{sums}} = {self._number(x)}" for name, text, x in shown
        ]
        more = [f"  ... and {count - len(shown):,} more"] if count > len(shown) else []
        return "\n".join([title, *rows, *more])

    def _dot(self, left: Iterable[float], right: Iterable[float]) -> str:
        pairs = zip(left, right, strict=True)
        return self._joined([f"{self._factor(a)} * {self._factor(b)}" for a, b in pairs], " + ")

    def _listed(self, values: Iterable[float]) -> str:
        return self._joined(list(map(self._number, values)), ", ")

    def _joined(self, terms: list[str], between: str) -> str:
        if len(terms) > _MOST_TERMS and not self._in_full:
            terms = [*terms[:3], f"... {len(terms) - 3:,} more"]
        return between.join(terms)

    def _number(self, x: float) -> str:
        """A number that the decimals would show as nothing, or nearly, keeps two digits."""
        if x and not 10.0 ** (1 - self._digits) <= abs(x) < 1e15:
            return f"{x:.2g}" if abs(x) < 1 else f"{x:.{self._digits}e}"
        return np.format_float_positional(round(x, self._digits) + 0.0, trim="-")

    def _factor(self, x: float) -> str:
        return f"({self._number(x)})" if x < 0 else self._number(x)
