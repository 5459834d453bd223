"""One update worked out in float64, with every number that arose on the way."""

from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from plainprop.arrays import Floats
from plainprop.errors import PlainpropError
from plainprop.nn import backprop
from plainprop.nn.backprop import Layer
from plainprop.nn.losses import LOSSES, output_error, row_losses
from plainprop.nn.optimizers import momentum_increment
from plainprop.text.formatting import counted

if TYPE_CHECKING:
    from plainprop.nn.network import Network


@dataclass(frozen=True)
class Rule:
    """How the errors become increments."""

    learning_rate: float
    bias_learning_rate: float
    momentum: float
    loss: str

    def __post_init__(self) -> None:
        limits = {"learning_rate": np.inf, "bias_learning_rate": np.inf, "momentum": 1}
        for name, limit in limits.items():
            if not (isinstance(value := getattr(self, name), Real) and 0 <= float(value) < limit):
                below = " to below 1" if limit == 1 else ""
                raise PlainpropError(f"{name} must be a number from 0{below}, but it is {value!r}.")
        if self.loss not in LOSSES:
            raise PlainpropError(f"loss is one of {', '.join(LOSSES)}, not {self.loss!r}.")


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """`print` shows it as a book's tables.

    `net_inputs`, `outputs` and `errors` hold an array for each layer after the input: (units,)
    where one row was given as a flat list, and otherwise (rows, units).
    """

    before: "Network"
    network: "Network"
    """After the update."""
    inputs: Floats
    targets: Floats
    net_inputs: list[Floats]
    outputs: list[Floats]
    errors: list[Floats]
    loss: float
    """E before the update, summed over the rows."""
    increments: list[Layer]
    previous_increments: list[Layer]
    rule: Rule

    def text(self, digits: int = 4, in_full: bool = False) -> str:
        """The tables, to this many decimals. Long sums and tables are cut unless `in_full`."""
        from plainprop.nn.worksheet import Worksheet

        return Worksheet(self, digits, in_full).text()

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"Trace({self.before!r}, {counted(len(self.inputs), 'row')}, loss={self.loss:.4g})"


def trace_update(
    network: "Network",
    inputs: Floats,
    targets: Floats,
    rule: Rule,
    previous: Trace | None,
    is_flat: bool,
) -> Trace:
    """The increments of all rows are summed, which makes several rows one epoch update."""
    _check(network, inputs, targets, rule, previous)
    layers, activations = network.layers, network.activations
    earlier = previous.increments if previous else [Layer(0 * w, 0 * b) for w, b in layers]
    with np.errstate(all="ignore"):  # an overflow is reported below
        signals = backprop.forward(layers, activations, inputs)
        last = rule.loss, activations[-1], signals.net_inputs[-1], targets
        errors = backprop.propagate(layers, activations, signals, output_error(*last))
        increments = [
            Layer(
                momentum_increment(now.weights, then.weights, rule.learning_rate, rule.momentum),
                momentum_increment(now.biases, then.biases, rule.bias_learning_rate, rule.momentum),
            )
            for now, then in zip(
                backprop.weight_gradients(inputs, signals, errors), earlier, strict=True
            )
        ]
        moved = [(w + dw, b + db) for (w, b), (dw, db) in zip(layers, increments, strict=True)]
        loss = float(row_losses(*last).sum())
    if not all(np.isfinite(part).all() for layer in moved for part in layer):
        raise PlainpropError("The update diverged. Lower learning_rate, or scale the inputs.")
    net_inputs, outputs, errors = (
        [array[0] if is_flat else array for array in arrays] for arrays in (*signals, errors)
    )
    return Trace(
        network, network.with_layers(moved), inputs, targets, net_inputs, outputs, errors, loss,
        increments, earlier, rule,
    )  # fmt: skip


def _check(
    network: "Network", inputs: Floats, targets: Floats, rule: Rule, previous: Trace | None
) -> None:
    if len(inputs) != len(targets) or not len(inputs):
        raise PlainpropError(
            f"Each row needs its targets, but there are inputs for {counted(len(inputs), 'row')} "
            f"and targets for {len(targets):,}."
        )
    if not (np.isfinite(inputs).all() and np.isfinite(targets).all()):
        raise PlainpropError("Every input and target of a trace must be a finite number.")
    if rule.loss == "cross_entropy" and network.output == "linear":
        raise PlainpropError('loss="cross_entropy" cannot apply: the output is linear.')
    if previous is not None and not (
        isinstance(previous, Trace) and previous.network.sizes == network.sizes
    ):
        raise PlainpropError("previous must be an earlier trace of a network of this shape.")
