"""A network as data, which can trace one of its updates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from plainprop.arrays import Floats
from plainprop.errors import Message, OptionRef, PlainpropError
from plainprop.formatting import counted
from plainprop.nn import backprop
from plainprop.nn.activations import HIDDEN_ACTIVATIONS, OUTPUT_ACTIVATIONS, Activation
from plainprop.nn.backprop import Layer
from plainprop.nn.optimizers import momentum_increment
from plainprop.nn.trace import Trace, UpdateRule


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Network:
    """A fully connected feed-forward network.

    `weights` holds an (inputs, units) array per layer and `biases` a (units,) array.
    `activation` is that of the hidden layers and `output` that of the last.
    """

    weights: tuple[Floats, ...]
    biases: tuple[Floats, ...]
    activation: str
    output: str
    sigmoid_amplitude: float
    sigmoid_width: float

    def __init__(
        self,
        weights: Sequence[ArrayLike],
        biases: Sequence[ArrayLike],
        activation: str = "sigmoid",
        output: str = "sigmoid",
        sigmoid_amplitude: float = 1.0,
        sigmoid_width: float = 1.0,
    ) -> None:
        try:
            vars(self).update(
                weights=tuple(np.array(layer, dtype=np.float64) for layer in weights),
                biases=tuple(np.array(layer, dtype=np.float64) for layer in biases),
                activation=activation,
                output=output,
                sigmoid_amplitude=float(sigmoid_amplitude),
                sigmoid_width=float(sigmoid_width),
            )
        except (TypeError, ValueError) as error:
            raise PlainpropError(
                "A network is numbers: for each layer, a table of weights (inputs by units) "
                "whose rows are equally long, and a list of biases."
            ) from error
        self._check()

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of units in each layer, the inputs first."""
        return (self.weights[0].shape[0], *(len(layer) for layer in self.biases))

    @property
    def n_links(self) -> int:
        """The number of weights that are not zero."""
        return sum(int(np.count_nonzero(layer)) for layer in self.weights)

    @property
    def layers(self) -> list[Layer]:
        """The weights and biases of each layer after the input."""
        return [Layer(*pair) for pair in zip(self.weights, self.biases, strict=True)]

    @property
    def activations(self) -> list[Activation]:
        """The activation of each layer after the input."""
        names = [self.activation] * (len(self.weights) - 1) + [self.output]
        return [Activation(name, self.sigmoid_amplitude, self.sigmoid_width) for name in names]

    def with_layers(self, layers: Sequence[tuple[ArrayLike, ArrayLike]]) -> "Network":
        """Return a network with the same activations and other (weights, biases)."""
        weights, biases = zip(*layers, strict=True)
        return replace(self, weights=weights, biases=biases)

    def with_first_weights(self, weights: ArrayLike) -> "Network":
        """Return a network with other first-layer weights, which may be for other inputs."""
        return self.with_layers([(weights, self.biases[0]), *self.layers[1:]])

    def forward(self, inputs: ArrayLike) -> Floats:
        """Return the last layer's outputs for a batch of inputs, in float64: (rows, outputs)."""
        rows = _as_rows(inputs, self.sizes[0], Message("inputs"))
        return backprop.forward(self.layers, self.activations, rows).outputs[-1]

    @np.errstate(all="ignore")  # an overflow is reported at the end
    def trace(
        self,
        inputs: ArrayLike,
        targets: ArrayLike,
        learning_rate: float = 0.9,
        bias_learning_rate: float | None = None,
        momentum: float = 0.0,
        previous: Trace | None = None,
        loss: str = "squared",
        quantile: float = 0.5,
    ) -> Trace:
        """Make one update in float64, and keep all its numbers. Several rows make an epoch update.

        This network is unchanged; the result's `network` is the updated one. `previous` is the
        trace before this one, whose increments the momentum carries on.
        """
        rows = _as_rows(inputs, self.sizes[0], Message("inputs"))
        is_flat_list = all(map(np.isscalar, np.atleast_1d(np.array(targets, object))))
        if is_flat_list and len(rows) > 1 and self.sizes[-1] == 1:
            targets = np.reshape(targets, (-1, 1))  # one target for each row
        target_rows = _as_rows(targets, self.sizes[-1], Message("targets"))
        bias_rate = learning_rate if bias_learning_rate is None else bias_learning_rate
        rule = UpdateRule(learning_rate, bias_rate, momentum, loss, quantile)
        self._check_trace(rows, target_rows, rule, previous)

        layers, activations = self.layers, self.activations
        result = backprop.backpropagate(
            layers, activations, loss, rows, target_rows, quantile=quantile
        )
        net_inputs, outputs = result.signals
        earlier = previous.increments if previous else [Layer(0 * w, 0 * b) for w, b in layers]
        increments, new_layers = [], []
        for layer, gradient, last in zip(layers, result.gradients, earlier, strict=True):
            dw = momentum_increment(gradient.weights, last.weights, learning_rate, momentum)
            db = momentum_increment(gradient.biases, last.biases, bias_rate, momentum)
            increments.append(Layer(dw, db))
            new_layers.append(Layer(layer.weights + dw, layer.biases + db))
        if not _are_finite(*chain(*new_layers)):
            raise PlainpropError(
                "The update diverged. Lower {--learning-rate}, or scale the inputs."
            )
        losses = backprop.row_losses(loss, activations[-1], net_inputs[-1], target_rows, quantile)
        shown = 0 if np.ndim(inputs) < 2 else slice(None)  # one flat row in, flat arrays out
        return Trace(
            rule=rule,
            inputs=rows,
            targets=target_rows,
            net_inputs=[array[shown] for array in net_inputs],
            outputs=[array[shown] for array in outputs],
            errors=[array[shown] for array in result.errors],
            loss=float(losses.sum()),
            increments=increments,
            previous_increments=earlier,
            before=self,
            network=self.with_layers(new_layers),
        )

    def __repr__(self) -> str:
        shape = "-".join(map(str, self.sizes))
        return f"Network({shape}, activation={self.activation!r}, output={self.output!r})"

    def _check(self) -> None:
        weights = [layer.shape for layer in self.weights]
        biases = [layer.shape for layer in self.biases]
        sizes = [*weights[0][:1], *map(np.size, self.biases)] if weights else []
        are_chained = weights == list(pairwise(sizes)) and biases == [(n,) for n in sizes[1:]]
        if not (weights and are_chained and all(sizes[1:])):
            raise PlainpropError(
                "Each layer needs weights of inputs by units and a bias for each unit, and its "
                "units are the next one's inputs. But the weights' shapes are {weights}, and the "
                "biases' {biases}.",
                weights=str(weights),
                biases=str(biases),
            )
        if not _are_finite(*self.weights, *self.biases):
            raise PlainpropError("Every weight and bias of a network must be a finite number.")
        _check_choice("activation", self.activation, HIDDEN_ACTIVATIONS)
        _check_choice("output", self.output, OUTPUT_ACTIVATIONS)
        for name in ("sigmoid_amplitude", "sigmoid_width"):
            if not 0 < (value := getattr(self, name)) < np.inf:
                raise _invalid(name, value, Message("a number above 0"))

    def _check_trace(
        self, inputs: Floats, targets: Floats, rule: UpdateRule, previous: object
    ) -> None:
        for name in ("learning_rate", "bias_learning_rate", "momentum", "quantile"):
            value, limit = getattr(rule, name), np.inf if name.endswith("rate") else 1
            if not (isinstance(value, Real) and 0 <= float(value) < limit):
                rate, fraction = Message("a number from 0"), Message("a number from 0 to below 1")
                raise _invalid(OptionRef(name), value, fraction if limit == 1 else rate)
        _check_choice("loss", rule.loss, backprop.LOSSES)
        if len(inputs) != len(targets) or not len(inputs):
            raise PlainpropError(
                "Each row needs its targets, but there are inputs for {rows} and targets for "
                "{n:,}.",
                rows=counted(len(inputs), "row"),
                n=len(targets),
            )
        if not _are_finite(inputs, targets):
            raise PlainpropError("Every input and target of a trace must be a finite number.")
        if not backprop.suits_output(rule.loss, self.output):
            raise PlainpropError(
                "{loss} cannot apply: the output is {output}.",
                loss=OptionRef("loss", rule.loss),
                output=self.output,
            )
        is_trace = isinstance(previous, Trace) and previous.network.sizes == self.sizes
        if previous is not None and not is_trace:
            raise PlainpropError("previous must be an earlier trace of a network of this shape.")


def _invalid(option: str | OptionRef, value: object, allowed: Message) -> PlainpropError:
    fields = {"option": option, "allowed": allowed, "value": repr(value)}
    return PlainpropError("{option} must be {allowed}, but it is {value}.", **fields)


def _check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise _invalid(name, value, Message("one of {choices}", choices=list(choices)))


def _are_finite(*arrays: Floats) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def _as_rows(values: ArrayLike, width: int, what: Message) -> Floats:
    """Return one row or several as a (rows, width) array."""
    try:
        rows = np.atleast_2d(np.asarray(values, dtype=np.float64))
    except (TypeError, ValueError) as error:
        raise PlainpropError(
            "The {what} must be rows of numbers: {error}", what=what, error=str(error)
        ) from error
    if rows.ndim != 2 or rows.shape[1] != width:
        raise PlainpropError(
            "The network takes {what} of {width} a row, but these have {found}.",
            what=what,
            width=width,
            found=" × ".join(map(str, rows.shape[1:])),
        )
    return rows
