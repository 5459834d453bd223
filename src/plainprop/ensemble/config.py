"""The user's options laid over a preset's `TrainConfig`, and refused where they cannot apply."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from plainprop.data.dataset import Dataset
from plainprop.data.targets import Target
from plainprop.errors import Message, PlainpropError
from plainprop.nn.activations import ACTIVATIONS
from plainprop.nn.backprop import suits_output
from plainprop.nn.network import Network
from plainprop.options import Options, refuse_options
from plainprop.training.job import TrainConfig

CONFIG_OPTIONS = tuple(
    option.name for option in fields(Options) if option.name in TrainConfig.__dataclass_fields__
)
"""The options that set the `TrainConfig` field of the same name."""

PLAIN_LEARNING: dict[str, Any] = {
    "batch_size": 0,
    "schedule": "constant",
    "momentum": 0.0,
    "summed": False,
    "per_fan_in": False,
    "scale_rate": 0.0,
    "decoupled_decay": 0.0,
    "anneal_decay": False,
    "averaging": 0.0,
    "dropout": 0.0,
    "label_smoothing": 0.0,
    "weight_decay": 0.0,
    "penalty": 0.0,
    "bayesian": False,
}
"""Every setting that belongs to one solver or another, switched off."""

_MINIBATCH_OPTIONS = {
    "batch_size": "all",
    "learning_rate": None,
    "bias_learning_rate": None,
    "momentum": 0,
    "schedule": "constant",
    "dropout": 0,
    "shuffle": False,
}
"""The options of Adam and gradient descent, each with the value that asks for nothing."""

_MONOTONE = ("increasing", "decreasing")

_TRUTH_TABLE_PENALTY = 0.002
"""The usual penalties, and the Bayesian one, would flatten a truth table to a constant."""


def default_output(target: Target) -> str:
    """Return the last layer's activation for this target."""
    if not target.classes:
        return "linear"
    return "sigmoid" if target.positives else "softmax"


def default_loss(target: Target) -> str:
    """Return the loss for this target."""
    return "cross_entropy" if target.classes else "squared"


def default_penalty(loss: str) -> float:
    """Return the L2 penalty for full-batch solvers. Classes are noisier than scaled numbers."""
    return 0.5 if loss == "cross_entropy" else 0.1


def even_batch_size(n_rows: int, batch_size: int) -> int:
    """Return the size near `batch_size` that divides the rows most evenly.

    A last batch of a row or two would take a full step in a nearly random direction.
    """
    return math.ceil(n_rows / max(round(n_rows / batch_size), 1))


def unit_counts(dataset: Dataset) -> tuple[int, int]:
    """Return about how many inputs and outputs a plain network needs, before any encoding."""
    target = dataset.target
    n_inputs = sum(len(column.levels) or 1 for column in dataset.raw_schema.columns)
    return n_inputs, len(target.names if target.positives else target.output_names)


def is_truth_table(dataset: Dataset) -> bool:
    """Return whether every row is needed and none is noise, as in XOR's table or parity's."""
    if len(dataset) > 64:  # six bits
        return False
    n_patterns = math.prod(len(np.unique(column)) for column in dataset.values.T)
    is_complete = n_patterns == len(dataset) == len(np.unique(dataset.values, axis=0))
    is_logic = dataset.values.shape[1] > 1 and len(np.unique(dataset.y_true)) == 2
    return len(dataset) < 6 or (is_complete and is_logic)


def make_config(base: TrainConfig, options: Options, dataset: Dataset) -> TrainConfig:
    """Return `base` with the user's options, and with a default penalty that suits the rows."""
    config = with_options(base, options, dataset.target)
    if config.output == "exp" and (np.nanmin(dataset.y_true) < 0 or not np.nanmax(dataset.y_true)):
        reason = Message("it is for targets from 0 up, and not all 0")
        refuse_options(options, ["output", "loss"], reason)
    if config.penalty and is_truth_table(dataset):
        decay = _TRUTH_TABLE_PENALTY / len(dataset)
        return replace(config, penalty=0.0, bayesian=False, weight_decay=decay)
    return config


def with_options(base: TrainConfig, options: Options, target: Target) -> TrainConfig:
    """Return `base` with all that the user set. A size formula is left to `with_hidden_size`."""
    given: dict[str, Any] = {
        name: value for name in CONFIG_OPTIONS if (value := getattr(options, name)) is not None
    }
    if isinstance(options.hidden, str):
        del given["hidden"]
    if options.batch_size == "all":
        given["batch_size"] = 0
    if isinstance(options.init, Network):
        given = _network_settings(options.init, options) | given
    elif isinstance(options.init, str):
        given["init_search"] = options.init
    elif options.init is not None:
        given["init_range"] = float(options.init)
    if options.increasing or options.decreasing:
        base = replace(
            base, activation="softplus" if base.activation == "silu" else base.activation
        )
        if base.solver == "lm":
            base = replace(base, solver="lbfgs", bayesian=False, max_epochs=5 * base.max_epochs)
    if given.get("solver", base.solver) != base.solver:
        base = replace(base, **_solver_defaults(base, options, given))
    config = replace(base, **(_implied_settings(base, given) | given))
    for names, reason in _list_conflicts(config, options, target):
        refuse_options(options, names, reason)
    _check_solver(config, options)
    return config


def _solver_defaults(base: TrainConfig, options: Options, given: dict[str, Any]) -> dict[str, Any]:
    """Return the settings with which a solver does well, where the preset was made for another."""
    solver = given["solver"]
    is_wide = base.solver == "adam"  # a preset that trains by Adam has wide layers
    defaults = PLAIN_LEARNING | {"max_epochs": 300.0 if is_wide else 1000.0}
    if solver in ("adam", "gd"):
        batch_size = defaults["batch_size"] = given.get("batch_size", 32)
        if is_wide and batch_size:
            defaults["max_epochs"] = base.max_epochs
        if solver == "adam":
            defaults |= {"learning_rate": 0.03, "bias_learning_rate": 0.03, "momentum": 0.9}
        elif "learning_rate" not in given:
            rate = 0.1 * min((batch_size or 32) / 32, 1.0) ** 0.5  # small batches are noisy
            defaults |= {"learning_rate": rate, "bias_learning_rate": rate / 4}
            defaults |= {"momentum": 0.9, "per_fan_in": True}
        return defaults | {"schedule": "constant" if "learning_rate" in given else "cosine"}
    if options.preset != "textbook":
        defaults |= {"penalty": default_penalty(base.loss), "bayesian": solver == "lm"}
    if solver == "lm" and is_wide and options.hidden is None and "hidden" not in given:
        defaults |= {"hidden": (10,), "activation": "tanh", "bins": 0, "max_epochs": 100.0}
    return defaults


def _implied_settings(base: TrainConfig, given: dict[str, Any]) -> dict[str, Any]:
    """Return what follows from the user's choices, unless that too was chosen."""
    implied: dict[str, Any] = {}
    if "learning_rate" in given:  # it acts on plain weights, as in other libraries
        implied.update(per_fan_in=False, scale_rate=0.0, decoupled_decay=0.0, averaging=0.0)
        implied["bias_learning_rate"] = given["learning_rate"]
    if "weight_decay" in given:
        implied.update(decoupled_decay=0.0, anneal_decay=False, penalty=0.0, bayesian=False)
    if given.get("scaling", "robust") != "robust":
        implied.update(input_transform="plain", bins=0)
    if given.get("output") in ("linear", "step"):
        implied["loss"] = "squared"
    if given.get("output") == "exp":
        implied["loss"] = "poisson"
    if given.get("loss") == "poisson":
        implied["output"] = "exp"
    if "quantile" in given:
        implied["loss"] = "quantile"
    loss = (implied | given).get("loss", base.loss)
    if loss != "cross_entropy":
        implied["label_smoothing"] = 0.0
    if loss not in ("squared", "cross_entropy"):
        implied["select_by_squared_error"] = False
    return implied


def _network_settings(network: Network, options: Options) -> dict[str, Any]:
    """Return what a starting network settles, and refuse options that say otherwise."""
    settings = {
        "hidden": network.sizes[1:-1],
        "activation": network.activation,
        "output": network.output,
        "sigmoid_amplitude": network.sigmoid_amplitude,
        "sigmoid_width": network.sigmoid_width,
        "restarts": 1,
    }
    for name, value in (settings | {"members": 1}).items():
        if getattr(options, name) != value:
            reason = Message("{--init} is a network, which makes it {value}", value=repr(value))
            refuse_options(options, [name], reason)
    settings["scaling"] = "none"
    if options.preset == "auto" and options.solver in (None, "adam"):
        settings["learning_rate"] = 0.001  # the preset's suits random weights, and wrecks good ones
    return settings


def _list_conflicts(
    config: TrainConfig, options: Options, target: Target
) -> Iterator[tuple[Sequence[str], Message]]:
    """Yield the options that do not go with the layers, the target or the solver, and why."""
    activations = {config.output, config.activation} if config.hidden else {config.output}
    if not activations & {"sigmoid", "step"}:
        yield ["sigmoid_amplitude", "sigmoid_width"], Message("no layer is a sigmoid")
    if "sigmoid" not in activations and config.sigmoid_amplitude != 1:
        yield ["sigmoid_amplitude"], Message("the hard limit's outputs are 0 and 1")
    if options.hidden == () and options.dropout:
        yield ["dropout"], Message("there is no hidden layer")
    if options.hidden == () and options.activation != config.output:
        yield ["activation"], Message("there is no hidden layer, and {--output} sets the last")
    if config.scaling == "none" and config.bins:
        yield ["bins"], Message('bins need scaled inputs, and {--scaling} is "none"')

    if not target.classes:
        yield ["target_error_rate", "class_weight"], Message("the target holds numbers")
    if config.output == "softmax" and len(target.classes) != 1:
        yield ["output", "init"], Message("it is for one target of classes")
    if config.loss != "squared" and (config.loss == "cross_entropy") != bool(target.classes):
        reason = Message("it is for numbers") if target.classes else Message("it is for classes")
        yield ["loss", "quantile", "output"], reason
    if config.loss != "quantile":
        yield ["quantile"], Message("it is for {--loss quantile}")
    if not suits_output(config.loss, config.output) or (config.output == "exp" and target.classes):
        yield ["loss"], Message('it does not go with the output "{name}"', name=config.output)

    if not all(ACTIVATIONS[name].is_monotone for name in activations):
        yield _MONOTONE, Message('the activation "{name}" falls and rises', name=config.activation)
    if target.classes and not target.positives:
        yield _MONOTONE, Message("it is for numbers or two classes")
    if config.output == "softmax":
        yield _MONOTONE, Message("softmax's outputs cannot all rise")
    if config.init_search and (options.increasing or options.decreasing):
        yield ["init"], Message("the search cannot hold signs, as a monotone model must")

    is_steep = config.steepness_factor > 1
    if config.solver not in ("adam", "gd"):
        asked = [name for name, off in _MINIBATCH_OPTIONS.items() if getattr(options, name) != off]
        reason = Message(
            'it is for {--solver gd} or {--solver adam}, and the solver is "{name}"',
            name=config.solver,
        )
        yield asked, reason
    if config.solver != "gd":
        reason = Message('it is for {--solver gd}, and the solver is "{name}"', name=config.solver)
        yield ["steepness_factor"] if is_steep else [], reason
        yield ["schedule"] if config.schedule == "adaptive" else [], reason
    if is_steep and not any(ACTIVATIONS[name].saturates for name in activations):
        yield ["steepness_factor"], Message("no layer can saturate")


def _check_solver(config: TrainConfig, options: Options) -> None:
    """Refuse a solver that cannot train this network, and name those that can."""
    if config.solver == "lm" and (options.increasing or options.decreasing):
        raise PlainpropError(
            "{--solver lm} cannot hold the signs of weights, as {--increasing} and {--decreasing} "
            "need. Use {--solver lbfgs}, which can."
        )
    has_step = config.output == "step" or (config.hidden and config.activation == "step")
    if has_step and config.solver in ("lbfgs", "lm"):
        raise PlainpropError(
            'The hard limit ("step") cannot apply: it gives the loss no slope to search along, and '
            'the solver is "{name}". Use {--solver gd}, {--solver adam} or {--solver rprop}.',
            name=config.solver,
        )


def monotone_signs(dataset: Dataset, options: Options) -> dict[int, float]:
    """Return 1 for the position of each increasing column, and -1 for each decreasing one."""
    schema = dataset.raw_schema
    signs: dict[int, float] = {}
    for name, sign in zip(_MONOTONE, (1.0, -1.0), strict=True):
        for k in map(schema.position, getattr(options, name) or ()):
            column = schema.columns[k]
            if column.kind == "category":
                reason = Message('"{name}" has levels, which have no order', name=column.name)
                refuse_options(options, [name], reason)
            if signs.setdefault(k, sign) != sign:
                reason = Message('"{name}" is increasing too', name=column.name)
                refuse_options(options, [name], reason)
    return signs


def with_hidden_size(
    config: TrainConfig, options: Options, n_inputs: int, n_outputs: int
) -> TrainConfig:
    """Work out a size formula, and check a starting network, once the units are counted."""
    start = options.init
    if isinstance(start, Network) and (start.sizes[0], start.sizes[-1]) != (n_inputs, n_outputs):
        raise PlainpropError(
            "{--init} is a network from {inputs} inputs to {outputs} outputs, but this table "
            "needs {n_inputs} inputs and {n_outputs} outputs.",
            inputs=start.sizes[0],
            outputs=start.sizes[-1],
            n_inputs=n_inputs,
            n_outputs=n_outputs,
        )
    if not isinstance(options.hidden, str):
        return config
    return replace(config, hidden=(hidden_size(options.hidden, n_inputs, n_outputs),))


def hidden_size(formula: str, n_inputs: int, n_outputs: int) -> int:
    """Return the width that one of the textbooks' formulas gives."""
    if formula == "log2":
        return max(round(math.log2(n_inputs)), 1)
    return round(math.sqrt(n_inputs + n_outputs)) + int(formula.removeprefix("sqrt+"))
