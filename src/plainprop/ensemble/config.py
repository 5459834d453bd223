"""The user's options laid over a preset's recipe, and refused where they cannot apply."""

import math
from dataclasses import fields, replace
from typing import Any

import numpy as np

from plainprop.data.dataset import Dataset
from plainprop.data.targets import Target
from plainprop.errors import PlainpropError
from plainprop.nn.network import Network
from plainprop.options import Options, option_values, refuse
from plainprop.training.config import TrainConfig

CONFIG_OPTIONS = tuple(
    name
    for name in option_values(Options())
    if name in {field.name for field in fields(TrainConfig)}
)

PLAIN_LEARNING: dict[str, Any] = {
    "batch_size": 0, "schedule": "constant", "momentum": 0.0, "summed": False, "per_fan_in": False,
    "scale_rate": 0.0, "decoupled_decay": 0.0, "anneal_decay": False, "averaging": 0.0,
    "dropout": 0.0,
    "label_smoothing": 0.0, "weight_decay": 0.0, "penalty": 0.0, "bayesian": False,
}  # fmt: skip
"""Everything that belongs to one solver or another, switched off."""

_NEUTRAL = {
    "batch_size": "all", "learning_rate": None, "bias_learning_rate": None, "momentum": 0,
    "schedule": "constant", "dropout": 0, "shuffle": False,
}  # fmt: skip
"""The options of Adam and gradient descent, each with the value that asks for nothing."""


def usual_output(target: Target) -> str:
    if not target.classes:
        return "linear"
    return "sigmoid" if target.positives else "softmax"


def unit_counts(dataset: Dataset) -> tuple[int, int]:
    """About how many inputs and outputs a plain network needs, before the rows are encoded."""
    target = dataset.target
    inputs = sum(len(column.levels) or 1 for column in dataset.raw_schema.columns)
    return inputs, len(target.names if target.positives else target.output_names)


def is_truth_table(dataset: Dataset) -> bool:
    """Such as XOR's or parity's, of which every row is needed and none is noise."""
    if len(dataset) > 64:
        return False
    patterns = math.prod(len(np.unique(column)) for column in dataset.values.T)
    is_complete = patterns == len(dataset) == len(np.unique(dataset.values, axis=0))
    is_logic = dataset.values.shape[1] > 1 and len(np.unique(dataset.y_true)) == 2
    return len(dataset) < 6 or (is_complete and is_logic)


def with_options(base: TrainConfig, options: Options, target: Target) -> TrainConfig:
    """`base` with all that the user set. A size formula is left to `with_hidden_size`."""
    given: dict[str, Any] = {
        name: value for name in CONFIG_OPTIONS if (value := getattr(options, name)) is not None
    }
    if isinstance(options.hidden, str):
        del given["hidden"]
    if options.batch_size == "all":
        given["batch_size"] = 0
    if isinstance(options.init, Network):
        given = _from_network(options) | given
    elif options.init is not None:
        given["init_range"] = float(options.init)
    if given.get("solver", base.solver) != base.solver:
        base = replace(base, **_solver_defaults(base, options, given))
    config = replace(base, **(_implied(base, given) | given))
    _check(config, options, target)
    _check_solver(config, options)
    return config


def _solver_defaults(base: TrainConfig, options: Options, given: dict[str, Any]) -> dict[str, Any]:
    """The settings with which a solver does well, where the preset was made for another."""
    solver, batch = given["solver"], given.get("batch_size", 32)
    is_large = base.solver == "adam"  # a preset that trains by Adam has wide layers
    defaults = PLAIN_LEARNING | {"max_epochs": 300.0 if is_large else 1000.0}
    if solver in ("adam", "gd"):
        defaults["batch_size"] = batch
        if is_large and batch:
            defaults["max_epochs"] = base.max_epochs
        if solver == "adam":
            defaults |= {"learning_rate": 0.03, "bias_learning_rate": 0.03, "momentum": 0.9}
        elif "learning_rate" not in given:
            rate = 0.1 * min((batch or 32) / 32, 1.0) ** 0.5
            defaults |= {"learning_rate": rate, "bias_learning_rate": rate / 4}
            defaults |= {"momentum": 0.9, "per_fan_in": True}
        return defaults | {"schedule": "constant" if "learning_rate" in given else "cosine"}
    if options.preset != "textbook":
        defaults |= {"penalty": usual_penalty(base.loss), "bayesian": solver == "lm"}
    if solver == "lm" and is_large and options.hidden is None and "hidden" not in given:
        defaults |= {"hidden": (10,), "activation": "tanh", "bins": 0, "max_epochs": 100.0}
    return defaults


def usual_penalty(loss: str) -> float:
    """For solvers that would otherwise fit the noise. Classes are noisier than scaled numbers."""
    return 0.1 if loss == "squared" else 0.5


def _implied(base: TrainConfig, given: dict[str, Any]) -> dict[str, Any]:
    """What follows from the user's choices, unless that too was chosen."""
    implied: dict[str, Any] = {}
    if "learning_rate" in given:  # it acts on plain weights, as in other libraries
        implied |= {
            "per_fan_in": False,
            "scale_rate": 0.0,
            "decoupled_decay": 0.0,
            "averaging": 0.0,
        }
        implied["bias_learning_rate"] = given["learning_rate"]
    if "weight_decay" in given:
        implied |= {
            "decoupled_decay": 0.0,
            "anneal_decay": False,
            "penalty": 0.0,
            "bayesian": False,
        }
    if given.get("scaling", "robust") != "robust":
        implied |= {"input_transform": "plain", "bins": 0}
    if given.get("output") in ("linear", "step"):
        implied["loss"] = "squared"
    if (implied | given).get("loss", base.loss) == "squared":
        implied["label_smoothing"] = 0.0
    return implied


def _from_network(options: Options) -> dict[str, Any]:
    network = options.init
    implied = {
        "hidden": network.sizes[1:-1],
        "activation": network.activation,
        "output": network.output,
        "sigmoid_amplitude": network.sigmoid_amplitude,
        "sigmoid_width": network.sigmoid_width,
        "restarts": 1,
    }
    for name, value in (implied | {"members": 1}).items():
        if getattr(options, name) != value:
            refuse(options, (name,), f"init is a network, which makes it {value!r}")
    implied["scaling"] = "none"
    if options.preset == "auto" and options.solver in (None, "adam"):
        implied["learning_rate"] = 0.001  # its own is made for random weights, and wrecks good ones
    return implied


def _check(config: TrainConfig, options: Options, target: Target) -> None:
    if not {config.activation, config.output} & {"sigmoid", "step"}:
        refuse(options, ("sigmoid_amplitude", "sigmoid_width"), "no layer is a sigmoid")
    if "sigmoid" not in (config.activation, config.output) and config.sigmoid_amplitude != 1:
        refuse(options, ("sigmoid_amplitude",), "the hard limit's outputs are 0 and 1")
    if options.hidden == ():
        refuse(options, ("dropout",) if options.dropout else (), "there is no hidden layer")
        if options.activation != config.output:
            refuse(options, ("activation",), "there is no hidden layer, and output sets the last")
    if config.scaling == "none" and config.bins:
        refuse(options, ("bins",), 'bins need scaled inputs, and scaling is "none"')
    if not target.classes:
        refuse(options, ("target_error_rate", "class_weight"), "the target holds numbers")
    if config.output == "softmax" and len(target.classes) != 1:
        raise PlainpropError('output="softmax" cannot apply: it is for one target of classes.')
    if config.loss == "cross_entropy" and (config.output == "linear" or not target.classes):
        refuse(options, ("loss",), "it is for classes, and for outputs that are bounded")


def _check_solver(config: TrainConfig, options: Options) -> None:
    solver = f'the solver is "{config.solver}"'
    used = {config.output, config.activation} if config.hidden else {config.output}
    if config.solver not in ("adam", "gd"):
        asked = tuple(name for name, value in _NEUTRAL.items() if getattr(options, name) != value)
        refuse(options, asked, f'it is for solver="gd" or "adam", and {solver}')
    if config.solver != "gd":
        asked = ("steepness_factor",) * (config.steepness_factor > 1)
        asked += ("schedule",) * (config.schedule == "adaptive")
        refuse(options, asked, f'it is for solver="gd", and {solver}')
    if config.steepness_factor > 1 and used <= {"linear", "relu", "silu"}:
        refuse(options, ("steepness_factor",), "no layer can saturate")
    if config.solver in ("lbfgs", "lm") and "step" in used:
        raise PlainpropError(
            f'The hard limit ("step") cannot apply: it gives the loss no slope to search along, '
            f'and {solver}. Use solver="gd", "adam" or "rprop".'
        )


def with_hidden_size(
    config: TrainConfig, options: Options, inputs: int, outputs: int
) -> TrainConfig:
    """Work out a size formula, and check a starting network, once the units are counted."""
    start = options.init
    if isinstance(start, Network) and (start.sizes[0], start.sizes[-1]) != (inputs, outputs):
        raise PlainpropError(
            f"init is a network from {start.sizes[0]} inputs to {start.sizes[-1]} outputs, but "
            f"this table needs {inputs} inputs and {outputs} outputs."
        )
    if not isinstance(options.hidden, str):
        return config
    return replace(config, hidden=(hidden_size(options.hidden, inputs, outputs),))


def hidden_size(formula: str, inputs: int, outputs: int) -> int:
    if formula == "log2":
        return max(round(math.log2(inputs)), 1)
    return round(math.sqrt(inputs + outputs)) + int(formula.removeprefix("sqrt+"))
