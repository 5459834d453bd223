"""The `textbook` preset: one sigmoid layer, squared error and case update, with nothing added."""

from dataclasses import replace

from plainprop.data.dataset import Dataset
from plainprop.ensemble.config import hidden_size, unit_counts, with_hidden_size, with_options
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.members import fit_members
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.options import Options
from plainprop.training.config import TrainConfig

_SIZE_FORMULA = "sqrt+5"

_SIGMOID_RATE, _SIGMOID_ROWS = 0.5, 4
"""The rate for a network of plain sigmoids. It is safe for the sum of this many rows too."""


def base_config(dataset: Dataset) -> TrainConfig:
    """Its hidden size and rate are settled by `settled_recipe`, once the rows are encoded."""
    target, (inputs, outputs) = dataset.target, unit_counts(dataset)
    hidden = hidden_size(_SIZE_FORMULA, inputs, outputs)
    config = TrainConfig(
        hidden=(hidden,),
        activation="sigmoid",
        output="sigmoid" if target.classes else "linear",
        loss="squared",
        solver="gd",
        scaling="unit",
        init_range=0.5,
        batch_size=1,
        summed=True,
        momentum=0.0,
        max_epochs=_usual_epochs(len(dataset)),
    )
    rate = usual_rate(config, inputs, 1)
    return replace(config, learning_rate=rate, bias_learning_rate=rate)


def _usual_epochs(rows: int) -> float:
    """1,000, but more for a tiny table such as XOR, and fewer for a huge one."""
    return float(max(min(1_000, 50_000_000 // rows), 100_000 // rows, 20))


def settled_config(encoded: EncodedDataset, config: TrainConfig) -> TrainConfig:
    """With the size and the rate that the user left open."""
    options, inputs, outputs = (
        encoded.options,
        len(encoded.units(config)),
        encoded.samples.n_outputs,
    )
    if options.hidden is None and not isinstance(options.init, Network):
        options = replace(options, hidden=_SIZE_FORMULA)
    config = with_hidden_size(config, options, inputs, outputs)
    if config.solver != "gd" or options.learning_rate is not None:
        return config
    rows, mean_weight = len(encoded.dataset), encoded.samples.mean_weight
    if config.batch_size == 0:  # a row of weight 2 is then exactly a row entered twice
        rate = usual_rate(config, inputs, rows * mean_weight)
    else:
        rate = usual_rate(config, inputs, min(config.batch_size, rows)) / mean_weight
    bias_rate = rate if options.bias_learning_rate is None else options.bias_learning_rate
    return replace(config, learning_rate=rate, bias_learning_rate=bias_rate)


def usual_rate(config: TrainConfig, inputs: int, batch: float) -> float:
    """Increments are summed, so the rate shrinks with the batch."""
    is_sigmoid = config.activation in ("sigmoid", "step") or not config.hidden
    steepness = max(config.sigmoid_amplitude**2 / config.sigmoid_width, 1.0) ** 2
    if is_sigmoid and config.output in ("sigmoid", "step") and config.loss == "squared":
        return _SIGMOID_RATE / steepness * min(_SIGMOID_ROWS / batch, 1.0)
    # A step moves a net input by about the rate times the sum of its sources' squares.
    sources = config.hidden[-1] if config.hidden else inputs
    sources = sources if is_sigmoid else 4 * max(sources, inputs)
    return min(0.1, 2.0 / (sources + 1)) / steepness / batch


def fit_textbook(dataset: Dataset, options: Options, monitor: Monitor) -> Model:
    config = with_options(base_config(dataset), options, dataset.target)
    encoded = EncodedDataset(dataset, options, config, monitor)
    config = settled_config(encoded, config)
    return fit_members(encoded, config, options.members or 1, options.validation or 0.0)
