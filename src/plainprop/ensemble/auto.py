"""The `auto` preset: try a few configs on held-out rows, then blend them on all rows."""

import math
from dataclasses import replace

import numpy as np

from plainprop.data.dataset import Dataset
from plainprop.ensemble.config import (
    CONFIG_OPTIONS,
    default_loss,
    default_output,
    make_config,
    with_hidden_size,
)
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.members import SMALL_TABLE, fit_blend, fit_members
from plainprop.kernels.layout import PLAIN
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.options import Options
from plainprop.training.job import TrainConfig

QUADRATIC_ROWS = 300


def fit_auto(dataset: Dataset, options: Options, monitor: Monitor) -> Model:
    """Fit a blend of the candidate configs, or members of one config if the user shaped it."""
    config = make_config(base_config(dataset), options, dataset)
    encoded = EncodedDataset(dataset, options, config, monitor)
    is_small = len(dataset) < SMALL_TABLE
    # A truth table such as XOR's needs every row; a few numbers can still choose a line.
    fewest_rows = 12 if dataset.target.classes else 6
    can_split = dataset.validation is not None or len(dataset) >= fewest_rows
    shaping = (*CONFIG_OPTIONS, "init", "members", "validation")
    if can_split and all(getattr(options, name) is None for name in shaping):
        n_folds = 4 if len(dataset) < 200 else 3
        splits = encoded.splits(n_folds, 1 / n_folds) if is_small else encoded.splits(1, 1 / 6)
        if len(splits[0].test):
            configs = [
                make_config(c, options, dataset) for c in candidate_configs(dataset, options)
            ]
            surface = quadratic_config(encoded, configs[-1])
            return fit_blend(encoded, [surface, *configs] if surface else configs, splits)

    n_inputs = len(encoded.units(config))
    config = with_hidden_size(config, options, n_inputs, encoded.samples.n_outputs)
    count = 1 if isinstance(options.init, Network) else 6 if is_small else 4
    fraction = options.validation
    if fraction is None:
        fraction = 1 / 6 if can_split else 0.0
    return fit_members(encoded, config, options.members or count, fraction)


def base_config(
    dataset: Dataset, rate: float = 0.15, bins: int = 8, epochs: int = 60, steps: float = 600
) -> TrainConfig:
    """Return the config that suits most tables of this size, after RealMLP.

    Its `epochs` are kept between `steps` and 12,000 steps, and are never fewer than 4.
    """
    n_trained = 0.8 * len(dataset)
    batch_size = 64 if n_trained <= 4_096 else 128 if n_trained <= 100_000 else 256
    per_epoch = math.ceil(n_trained / batch_size)
    n_numbers = sum(column.kind != "category" for column in dataset.raw_schema.columns)
    width = 128 if len(dataset.target.output_names) > 32 else 64
    return TrainConfig(
        hidden=(width, width),
        activation="silu",
        output=default_output(dataset.target),
        loss=default_loss(dataset.target),
        solver="adam",
        input_transform="squashed",
        bins=min(bins, 1_000 // max(n_numbers, 1)),  # 1,000 over all columns
        batch_size=batch_size,
        learning_rate=rate,
        bias_learning_rate=0.1 * rate,
        per_fan_in=True,
        scale_rate=6 * rate,
        beta2=0.95,
        schedule="cosine",
        decoupled_decay=0.02 * rate,
        anneal_decay=True,
        averaging=0.1,
        max_epochs=max(round(min(max(epochs, steps / per_epoch), 12_000 / per_epoch)), 4),
        select_by_squared_error=True,
    )


def candidate_configs(dataset: Dataset, options: Options) -> list[TrainConfig]:
    """Return configs for sharp detail, for smooth shapes, for few rows, and last a linear one.

    For amounts, some have a log link.
    """
    has_classes = bool(dataset.target.classes)
    is_small, n_outputs = len(dataset) < SMALL_TABLE, len(dataset.target.output_names)
    epochs, steps = (40, 400) if is_small else (60, 600)
    sharp = base_config(dataset, 0.12, 24, epochs, steps * (1 if has_classes else 3))
    smooth = base_config(dataset, 0.2, 0, epochs, steps)
    cautious = replace(base_config(dataset, 0.03, 4, epochs, steps), dropout=0.2 * has_classes)
    if n_outputs <= (12 if is_small else 2):  # narrow layers do as well, at a fraction of the cost
        sharp = replace(sharp, hidden=(32, 32) if is_small and has_classes else (32, 32, 32))
        if is_small:
            smooth, cautious = (replace(c, hidden=(32, 32)) for c in (smooth, cautious))
    elif n_outputs > 12 and not is_small:
        sharp, smooth = (replace(c, hidden=(128, 128)) for c in (sharp, smooth))
    networks = [sharp, smooth]
    if is_small:  # with too many columns for bins, the sharp one would add nothing
        networks = [sharp, smooth, cautious] if sharp.bins >= 3 else [smooth, cautious]
    smoothing = min(0.03, 30 / len(dataset)) if has_classes else 0.0  # few rows prove no certainty
    wait = 0.25 if is_small else 0.4  # a single trial must not give up before its rate falls
    configs = [
        replace(
            c, label_smoothing=smoothing, patience=math.ceil(wait * c.max_epochs), averaging=0.2
        )
        for c in networks
    ]
    line = linear_config(dataset)
    if options.increasing or options.decreasing:  # ridge cannot hold the signs of its weights
        line = replace(line, solver="adam")
    if not dataset.are_amounts.all() or options.output or options.scaling not in (None, "robust"):
        return [*configs, line]
    logged = [
        replace(config, output="exp", loss="poisson", select_by_squared_error=False)
        for config in (*configs[:2], replace(line, solver="adam", learning_rate=0.03))
    ]
    return [*logged, *configs[:1], line]


def linear_config(dataset: Dataset, penalty: float = 1.0) -> TrainConfig:
    """Return ridge, which finds its own penalty, or logistic regression with the given one.

    The second runs 10 epochs, kept between 500 and 10,000 steps of at most 128 rows.
    """
    per_epoch = math.ceil(len(dataset) / 128)
    return TrainConfig(
        hidden=(),
        activation="linear",
        output=default_output(dataset.target),
        loss=default_loss(dataset.target),
        solver="adam" if dataset.target.classes else "ridge",
        input_transform="standard",
        batch_size=math.ceil(len(dataset) / per_epoch),
        learning_rate=0.1,
        bias_learning_rate=0.1,
        beta2=0.99,
        schedule="cosine",
        penalty=penalty,
        max_epochs=min(max(10 * per_epoch, 500), 10_000) / per_epoch,
    )


def quadratic_config(encoded: EncodedDataset, line: TrainConfig) -> TrainConfig | None:
    """Return a quadratic surface on a line's inputs, for a small table that can determine one."""
    dataset, units = encoded.dataset, encoded.units(line)
    n_numbers = np.count_nonzero(units["kind"] == PLAIN)
    n_terms = 1 + len(units) + n_numbers * (n_numbers + 1) // 2
    if line.solver != "ridge" or not n_numbers or len(dataset) > QUADRATIC_ROWS or n_terms > 70:
        return None
    if len(np.unique(dataset.values, axis=0)) < n_terms or len(dataset) < n_terms + 2:
        return None
    return replace(
        line, hidden=((len(units) + 1) * len(dataset.target.names),), activation="square"
    )
