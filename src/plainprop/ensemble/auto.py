"""The `auto` preset: try a few recipes on held-out rows, then blend them on all rows."""

import math
from dataclasses import replace

from plainprop.data.dataset import Dataset
from plainprop.ensemble.config import CONFIG_OPTIONS, usual_output, with_hidden_size, with_options
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.linear import linear_config
from plainprop.ensemble.members import fit_members
from plainprop.ensemble.trials import fit_blend
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.options import Options
from plainprop.training.config import TrainConfig

_SMALL_TABLE = 2_400
"""Below this many rows, one held-out part is too few rows to choose by, so all take turns."""

_MOST_RAMPS = 1_000
_PATIENCE = 0.4
"""A trial ends once this share of its schedule has passed without a better held-out error."""


def base_config(
    dataset: Dataset, rate: float = 0.15, bins: int = 8, steps: int = 600
) -> TrainConfig:
    """The recipe that suits most tables of this size. It runs at least `steps` steps."""
    rows = 0.8 * len(dataset)
    batch = 64 if rows <= 4_096 else 128 if rows <= 100_000 else 256
    per_epoch = math.ceil(rows / batch)
    numbers = sum(column.kind != "category" for column in dataset.raw_schema.columns)
    width = 128 if len(dataset.target.output_names) > 32 else 64
    return TrainConfig(
        hidden=(width, width),
        activation="silu",
        output=usual_output(dataset.target),
        loss="cross_entropy" if dataset.target.classes else "squared",
        solver="adam",
        input_transform="squashed",
        bins=min(bins, _MOST_RAMPS // max(numbers, 1)),
        batch_size=batch,
        learning_rate=rate,
        bias_learning_rate=0.1 * rate,
        per_fan_in=True,
        scale_rate=6 * rate,
        beta2=0.95,
        schedule="cosine",
        decoupled_decay=0.02 * rate,
        anneal_decay=True,
        averaging=0.1,
        max_epochs=max(round(min(max(60, steps / per_epoch), 12_000 / per_epoch)), 4),
        select_by_squared_error=True,
    )


def candidate_configs(dataset: Dataset) -> list[TrainConfig]:
    """One for sharp detail and one for smooth shapes; on a small table, a cautious one too."""
    is_small, has_classes = len(dataset) < _SMALL_TABLE, bool(dataset.target.classes)
    sharp = base_config(dataset, rate=0.12, bins=12, steps=1_000 if has_classes else 1_500)
    configs = [sharp, base_config(dataset, rate=0.2, bins=0)]
    if is_small:
        configs.append(base_config(dataset, rate=0.03, bins=4))
    if is_small and sharp.bins < 3:  # too many columns for ramps, so it would add nothing
        configs.remove(sharp)
    label_smoothing = min(0.03, 30 / len(dataset)) * has_classes  # few rows prove no class certain
    configs = [
        replace(
            config,
            label_smoothing=label_smoothing,
            patience=math.ceil(_PATIENCE * config.max_epochs),
        )
        for config in configs
    ]
    return [*configs, linear_config(dataset)]


def fit_auto(dataset: Dataset, options: Options, monitor: Monitor) -> Model:
    config = with_options(base_config(dataset), options, dataset.target)
    encoded = EncodedDataset(dataset, options, config, monitor)
    is_small = len(dataset) < _SMALL_TABLE
    count = options.members or (1 if isinstance(options.init, Network) else 6 if is_small else 4)
    settled = (*CONFIG_OPTIONS, "init", "members", "validation")
    if all(getattr(options, name) is None for name in settled) and _can_split(dataset):
        splits = encoded.splits(4, 1 / 4) if is_small else encoded.splits(1, 1 / 6)
        if len(splits[0].test):
            return fit_blend(encoded, candidate_configs(dataset), splits, count)
    config = with_hidden_size(
        config, options, len(encoded.units(config)), encoded.samples.n_outputs
    )
    share = options.validation
    if share is None:
        share = 1 / 6 if _can_split(dataset) else 0.0
    return fit_members(encoded, config, count, share)


def _can_split(dataset: Dataset) -> bool:
    """A truth table such as XOR's needs every row; a few numbers can still choose a line."""
    return dataset.validation is not None or len(dataset) >= (12 if dataset.target.classes else 6)
