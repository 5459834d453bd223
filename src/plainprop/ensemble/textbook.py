"""The `textbook` preset: one sigmoid layer, squared error and case update, with nothing added."""

from dataclasses import replace

from plainprop.data.dataset import Dataset
from plainprop.ensemble.config import hidden_size, make_config, unit_counts, with_hidden_size
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.members import fit_members
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.options import Options
from plainprop.training.job import TrainConfig

_SIZE_FORMULA = "sqrt+5"

_SIGMOID_RATE = 0.5
_SIGMOID_ROWS = 4
"""The rate for a network of plain sigmoids is also safe for the sum of this many rows."""


def fit_textbook(dataset: Dataset, options: Options, monitor: Monitor) -> Model:
    """Train as the textbooks do: one network on all rows, unless the options say otherwise."""
    config = make_config(base_config(dataset), options, dataset)
    encoded = EncodedDataset(dataset, options, config, monitor)
    config = with_size_and_rate(encoded, config)
    return fit_members(encoded, config, options.members or 1, options.validation or 0.0)


def base_config(dataset: Dataset) -> TrainConfig:
    """Return the preset's config. `with_size_and_rate` completes it once the rows are encoded."""
    n_inputs, n_outputs = unit_counts(dataset)
    # 1,000 epochs, kept between 100,000 and 50 million updates, and never fewer than 20.
    epochs = max(min(1_000, 50_000_000 // len(dataset)), 100_000 // len(dataset), 20)
    config = TrainConfig(
        hidden=(hidden_size(_SIZE_FORMULA, n_inputs, n_outputs),),
        activation="sigmoid",
        output="sigmoid" if dataset.target.classes else "linear",
        loss="squared",
        solver="gd",
        scaling="unit",
        init_range=0.5,
        batch_size=1,
        summed=True,
        momentum=0.0,
        max_epochs=float(epochs),
    )
    rate = default_rate(config, n_inputs, 1)
    return replace(config, learning_rate=rate, bias_learning_rate=rate)


def with_size_and_rate(encoded: EncodedDataset, config: TrainConfig) -> TrainConfig:
    """Return the config with the hidden size and the rate that the user left open."""
    options = encoded.options
    n_inputs = len(encoded.units(config))
    if options.hidden is None and not isinstance(options.init, Network):
        options = replace(options, hidden=_SIZE_FORMULA)
    config = with_hidden_size(config, options, n_inputs, encoded.samples.n_outputs)
    if config.solver != "gd" or options.learning_rate is not None:
        return config
    n_rows, mean_weight = len(encoded.dataset), encoded.samples.mean_weight
    if config.batch_size == 0:  # a row of weight 2 is then exactly a row entered twice
        rate = default_rate(config, n_inputs, n_rows * mean_weight)
    else:
        rate = default_rate(config, n_inputs, min(config.batch_size, n_rows)) / mean_weight
    bias_rate = rate if options.bias_learning_rate is None else options.bias_learning_rate
    return replace(config, learning_rate=rate, bias_learning_rate=bias_rate)


def default_rate(config: TrainConfig, n_inputs: int, batch_size: float) -> float:
    """Return a safe learning rate. Increments are summed, so it shrinks with the batch."""
    is_sigmoid = config.activation in ("sigmoid", "step") or not config.hidden
    steepness = max(config.sigmoid_amplitude**2 / config.sigmoid_width, 1.0) ** 2
    if is_sigmoid and config.output in ("sigmoid", "step") and config.loss == "squared":
        return _SIGMOID_RATE / steepness * min(_SIGMOID_ROWS / batch_size, 1.0)
    # A step moves a net input by about the rate times the sum of its sources' squares.
    sources = config.hidden[-1] if config.hidden else n_inputs
    if not is_sigmoid:  # other activations are four times as steep
        sources = 4 * max(sources, n_inputs)
    return min(0.1, 2.0 / (sources + 1)) / steepness / batch_size
