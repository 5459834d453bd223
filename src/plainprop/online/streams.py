"""The untrained model that a stream starts from, and columns and options that come later."""

from dataclasses import replace
from typing import Any

import numpy as np

from plainprop.data.choosing import choose_features
from plainprop.data.dataset import Dataset, make_dataset
from plainprop.data.encoder import Encoder
from plainprop.data.profiles import Profile
from plainprop.data.schema import Column
from plainprop.data.targets import Task
from plainprop.ensemble import auto, compact, textbook
from plainprop.ensemble.config import unit_counts, with_hidden_size, with_options
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.sizing import largest_size
from plainprop.errors import PlainpropError
from plainprop.metadata import DriftState, OnlineState, TargetRange
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.online.new_inputs import with_first_units
from plainprop.options import Options, option_values, refuse
from plainprop.tables.columns import ColumnFormat
from plainprop.training.config import TrainConfig
from plainprop.training.job import Run, TrainResult

_ENOUGH_TO_SCALE = 10

_SETTLED = (
    "preset", "hidden", "activation", "output", "sigmoid_amplitude", "sigmoid_width", "scaling",
    "bins", "categorical", "members", "loss",
)  # fmt: skip
_LEARNING = (
    "solver", "batch_size", "learning_rate", "bias_learning_rate", "momentum", "schedule",
    "weight_decay", "dropout", "shuffle",
)  # fmt: skip


def start_stream(X: Any, y: Any, task: Task, options: Options, classes: Any) -> Model:
    """It starts from the weights that `fit` would, wherever the preset gives them one shape."""
    reason = "partial_fit makes one pass over all the rows it is given; use fit first"
    asked = [name for name in ("restarts", "validation") if getattr(options, name) not in (0, 1)]
    refuse(options, tuple(asked), reason)
    if options.solver in ("lbfgs", "lm"):
        refuse(options, ("solver",), "it needs all rows at once, so use fit first")
    is_one_target = y is not None and np.shape(y)[1:] in ((), (1,))
    if (
        task == "classification"
        and classes is None
        and is_one_target
        and len(set(np.ravel(y))) == 1
    ):
        raise PlainpropError(
            "The first rows have only one class. Name those that will follow: "
            "partial_fit(X, y, classes=[...])."
        )
    dataset = make_dataset(X, y, task, options, classes=classes)
    config = with_options(_base_config(dataset, options), options, dataset.target)
    encoded = EncodedDataset(dataset, options, config, Monitor())
    if options.preset == "textbook":
        config = textbook.settled_config(encoded, config)
    config = with_hidden_size(
        config, options, len(encoded.units(config)), encoded.samples.n_outputs
    )
    jobs = [encoded.job(config, encoded.all_rows, k) for k in range(options.members or 1)]
    jobs[0].check_size()
    runs = [
        Run(job, TrainResult(job.starting_network(), np.zeros((0, 4)), "max_epochs", np.inf))
        for job in jobs
    ]
    model = encoded.model(runs, [1.0] * len(runs))
    unsettled, targets = {}, None
    is_short = len(dataset) < _ENOUGH_TO_SCALE and config.scaling != "none"
    if is_short:
        unsettled = {c.name: 0 for c in dataset.raw_schema.columns if c.kind != "category"}
    if task == "regression" and (is_short or not model.coding.scale.all()):
        ends = [dataset.y_true.min(axis=0).tolist(), dataset.y_true.max(axis=0).tolist()]
        targets = TargetRange(0, ends)
    return model.with_metadata(online=OnlineState(DriftState(0, None), unsettled, targets))


def _base_config(dataset: Dataset, options: Options) -> TrainConfig:
    """The first rows say nothing about how many will follow, so no size can go by them."""
    if options.preset == "auto":
        return auto.base_config(dataset, bins=0)
    if options.preset == "textbook":
        return textbook.base_config(dataset)
    size = min(largest_size(*unit_counts(dataset), rows=10**6), 12)
    return replace(compact.base_config(dataset), hidden=(max(size, 2),))


def with_filled_columns(model: Model, X: Any) -> Model:
    """Take in the columns that were blank in a stream's rows so far, and are not in these."""
    if all(reading.kind != "empty" for reading in model.schema.formats):
        return model
    from plainprop.tables.frames import typed_table
    from plainprop.tables.table import Table

    table = (
        X if isinstance(X, Table) else typed_table(X, categorical=model.options.categorical or ())
    )
    found = {reading.name: reading for reading in table.formats}
    for place, reading in enumerate(model.schema.formats):
        new = found.get(reading.name)
        if reading.kind == "empty" and new and new.kind in ("number", "category", "date"):
            model = _with_column(model, place, new)
    return model


def _with_column(model: Model, place: int, reading: ColumnFormat) -> Model:
    """It has no range or levels yet, and gets them, and its units, as a constant column does."""
    schema, units = model.schema, model.encoder.input_units.copy()
    at = sum(earlier.name in schema.names for earlier in schema.formats[:place])
    column = Column(reading.name, reading.kind, has_missing=True)  # type: ignore[arg-type]
    features = model.encoder.features.copy()
    features["column"] += features["column"] >= at
    units["feature"] += units["feature"] >= at
    feature = choose_features(
        [column], [Profile(np.zeros(1), None)], model.members[0].config.scaling
    )
    feature["column"] = at
    schema = replace(
        schema,
        columns=(*schema.columns[:at], column, *schema.columns[at:]),
        formats=(*schema.formats[:place], reading, *schema.formats[place + 1 :]),
    )
    rehearsal = None if model.rehearsal is None else np.insert(model.rehearsal, at, np.nan, axis=1)
    encoder = Encoder(schema, np.insert(features, at, feature[0]), units)
    return with_first_units(replace(model, encoder=encoder, rehearsal=rehearsal), at)


def with_options_changed(model: Model, options: Options) -> Model:
    """How a model learns may change between calls, but not what it is."""
    old, new = option_values(model.options), option_values(options)
    if not isinstance(options.random_state, int):  # a fresh seed is drawn once, at the start
        new["random_state"] = old["random_state"]
    new["init"] = old["init"]
    changed = {name: value for name, value in new.items() if value != old[name]}
    if not changed:
        return model
    for name in changed.keys() & _SETTLED:
        raise PlainpropError(
            f"{name}={changed[name]!r} cannot apply: the model was made with {name}={old[name]!r}, "
            "and further rows cannot change that. Train a new model."
        )
    members = model.members
    if changed.keys() & _LEARNING:
        asked = Options(preset=options.preset, **{name: new[name] for name in _LEARNING})
        members = tuple(
            replace(member, config=_changed(member.config, asked, model)) for member in members
        )
    target = model.target
    if changed.keys() & {"positive", "threshold"}:
        refuse(options, ("positive",) * ("positive" in changed), "the model's output is settled")
        target = target.with_threshold(None, options.threshold)
    return replace(model, target=target, members=members, options=Options(**new))


def _changed(config: TrainConfig, asked: Options, model: Model) -> TrainConfig:
    if config.solver not in ("adam", "gd", "rprop") and asked.solver is None:
        asked = replace(asked, solver="adam")  # it is what goes on for such a member
    if not config.hidden:
        asked = replace(asked, dropout=None)
    return replace(
        with_options(config, asked, model.target),
        hidden=config.hidden,
        activation=config.activation,
        bins=config.bins,
    )
