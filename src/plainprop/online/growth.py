"""The shape of an online model: how it starts, and how it grows with what later rows bring.

New classes get outputs, and new levels, columns and missing values get input units. A column keeps
its scaling, unless the first rows could not give it one. Its scaling is then provisional: it
follows the range so far, until enough rows have come. The same goes for numeric targets.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices, Records
from plainprop.data.dataset import Dataset, Distribution, make_dataset, make_dataset_like
from plainprop.data.encoder import FAR, Unit, choose_features
from plainprop.data.fingerprint import row_hashes
from plainprop.data.outliers import find_core
from plainprop.data.schema import UNKNOWN, Column, refuse_infinities
from plainprop.data.targets import Task, choose_coding, read_targets
from plainprop.data.typos import drop_typos, find_target_limits, is_all_nines, number_rows
from plainprop.ensemble import auto, compact, textbook
from plainprop.ensemble.config import unit_counts, with_hidden_size, with_options
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.errors import Message, PlainpropError, notify
from plainprop.formatting import quoted
from plainprop.kernels.layout import LEVEL, MISSING, PLAIN, SQUASHED, UNIT
from plainprop.metadata import DriftState, OnlineState, TargetRange
from plainprop.model import Member, Model
from plainprop.monitor import Monitor
from plainprop.options import Options, refuse_options
from plainprop.tables.frames import read_frame
from plainprop.tables.parse import level_key
from plainprop.tables.table import Table
from plainprop.training.job import Run, TrainConfig, TrainResult

_FEWEST_TO_SCALE = 10
"""A stream that starts with fewer rows has only provisional scaling."""
_PROVISIONAL_ROWS = 50
_MOST_ONE_HOT = 5_000
"""The input units of a column, beyond which its new levels stay unknown."""

_NEW_CLASS_BIAS = -3.0
"""Relative to the other classes' biases, so that no prediction changes at first."""


def start_stream(
    X: Any, y: Any, task: Task, options: Options, classes: Any, sample_weight: Any
) -> Model:
    """Return an untrained model for a stream's first rows, with the weights `fit` starts from."""
    needs_all_rows = Message("it needs all rows at once, so use fit first")
    if options.solver in ("lbfgs", "lm"):
        refuse_options(options, ("solver",), needs_all_rows)
    if isinstance(options.init, str):
        refuse_options(options, ("init",), needs_all_rows)
    if task == "classification" and classes is None:
        is_one_target = y is not None and np.shape(y)[1:] in ((), (1,))
        if is_one_target and len(set(np.ravel(y))) == 1:
            raise PlainpropError(
                "The first rows have only one class. Name those that will follow: "
                "partial_fit(X, y, classes=[...])."
            )
    dataset = make_dataset(X, y, task, options, sample_weight, classes=classes)
    config = with_options(_stream_config(dataset, options.preset), options, dataset.target)
    encoded = EncodedDataset(dataset, options, config, Monitor())
    if options.preset == "textbook":
        config = textbook.with_size_and_rate(encoded, config)
    n_inputs = len(encoded.units(config))
    config = with_hidden_size(config, options, n_inputs, encoded.samples.n_outputs)
    runs = []
    for number in range(options.members or 1):
        job = encoded.job(config, encoded.all_rows, number)
        job.check_size()
        untrained = TrainResult(job.starting_network(), np.zeros((0, 4)), "max_epochs", np.inf)
        runs.append(Run(job, untrained))
    model = encoded.model(runs, [1.0] * len(runs))

    state = OnlineState(DriftState(0, None))
    is_short = len(dataset) < _FEWEST_TO_SCALE and config.scaling != "none"
    if is_short:
        numbers = [c.name for c in dataset.raw_schema.columns if c.kind != "category"]
        state = replace(state, unsettled=dict.fromkeys(numbers, 0))
    if task == "regression" and (is_short or not model.coding.scale.all()):
        state = replace(state, targets=TargetRange(0, []))
    return model.with_metadata(online=state)


def _stream_config(dataset: Dataset, preset: str) -> TrainConfig:
    """Return the preset's config without what depends on the number of rows, which is unknown."""
    if preset == "auto":
        return auto.base_config(dataset, bins=0)
    if preset == "textbook":
        return textbook.base_config(dataset)
    size = int(np.clip(compact.largest_size(*unit_counts(dataset), rows=10**6), 2, 12))
    return replace(compact.base_config(dataset), hidden=(size,))


def grow_for_rows(
    model: Model, X: Any, y: Any, classes: Any, sample_weight: Any
) -> tuple[Model, Dataset]:
    """Return the model with room for all that these rows bring, and the rows as it reads them."""
    if len(model.target.classes) == 1 and not model.target.one_hot:
        if classes is not None and len(new := _find_new_classes(model, np.ravel(classes))):
            model = _add_classes(model, new)
        if len(new := _find_new_classes(model, y)):
            model = _add_classes(model, new)
            notify(
                '"{name}" has a new class, which is now learned: {new}.',
                name=model.target.names[0],
                new=quoted(new),
            )
    if model.metadata.online and model.metadata.online.drift.usual is None:  # it began as a stream
        model = _add_filled_columns(model, X)
    if isinstance(X, np.ndarray):  # scikit-learn wants a wrong width's error to name the estimator
        model.schema.values(X[:1], "BPClassifier" if model.target.classes else "BPRegressor")
    dataset = make_dataset_like(model.schema, model.target, X, y)
    if not len(dataset):
        raise PlainpropError("X has no rows, so there is nothing to learn from.")
    grown = _add_levels(model, X, dataset.values)
    if grown is not model or sample_weight is not None:
        dataset = make_dataset_like(grown.schema, grown.target, X, y, sample_weight)
    grown, dataset = _screen_targets(grown, dataset, number_rows(X, sample_weight))
    if np.nanmin(dataset.y_true, initial=0) < 0 and any(n.output == "exp" for n in model.networks):
        raise PlainpropError(
            "The model predicts amounts from 0 up, but y has a negative number. Correct it, or "
            "train again with {--output linear}."
        )
    return grown if len(dataset) else replace(model, metadata=grown.metadata), dataset


def _screen_targets(
    model: Model, dataset: Dataset, numbers: Indices | None
) -> tuple[Model, Dataset]:
    """Leave typos out. Row by row, a far target that follows another one is true: a run."""
    if model.target.classes:
        return model, dataset
    mark = None
    if len(dataset) == 1 and not any(map(is_all_nines, dataset.y_true[0])):
        mark = int(row_hashes(dataset.y_true)[0]) % 2**16
    is_run = mark is not None and model.metadata.last_typo not in (None, mark)
    limits = find_target_limits(dataset, model.options.keep, codes_only=is_run)
    dataset, _ = drop_typos(dataset, limits, numbers)
    model = model.with_metadata(last_typo=None if len(dataset) else mark)
    return replace(model, target=dataset.target), dataset


def _find_new_classes(model: Model, labels: Any) -> np.ndarray:
    is_new = model.target.encode(labels)[:, 0] < 0
    if not is_new.any():
        return np.array([])
    return np.array(list(dict.fromkeys(np.ravel(labels)[is_new].tolist())))


def _add_classes(model: Model, new: np.ndarray) -> Model:
    """Sort new classes in among the old ones, and give each an output."""
    reason = Message("it is for two classes, and y has more")
    refuse_options(model.options, ("increasing", "decreasing"), reason)
    old = model.target.classes[0]
    if (old.dtype.kind in "iuf") != (new.dtype.kind in "iuf") or old.dtype.kind == "b":
        raise PlainpropError(
            'The classes of "{name}" are {old}, and {new} is of another kind. Correct those rows, '
            "or leave them out.",
            name=model.target.names[0],
            old=quoted(old),
            new=quoted(new),
        )
    if old.dtype.kind in "iu" and new.dtype.kind == "f" and not (new % 1).any():
        new = new.astype(np.int64)
    target, positions = read_targets(np.concatenate([old, new]), "classification")
    target = replace(target, names=model.target.names)
    target = target.with_threshold(model.options.positive, model.options.threshold)
    old_positions = positions[: len(old), 0].astype(np.int64)
    members = tuple(_add_outputs(model, m, old_positions, len(positions)) for m in model.members)
    kept = model.rehearsal
    if kept is not None:
        kept = np.column_stack([kept[:, :-1], old_positions[kept[:, -1].astype(np.int64)]])
    config = members[0].config
    coding = choose_coding(target, positions, None, config.last_activation, config.scaling)
    return replace(model, target=target, coding=coding, members=members, rehearsal=kept)


def _add_outputs(model: Model, member: Member, old_positions: Indices, n_classes: int) -> Member:
    """Widen the last layer to an output for each class, without changing a prediction."""
    config = member.config
    *hidden_layers, last_layer = member.network.layers
    old = np.vstack(last_layer)  # the biases are its last row
    if not model.coding.multiclass:  # two classes shared one output: the other gets 1 minus it
        positive = model.target.positives[0] ^ int(model.coding.scale[0] < 0)  # it may be flipped
        old = old * np.where(np.arange(2) == positive, 1.0, -1.0)
        if config.output == "linear":
            old[-1, 1 - positive] += 1.0
        is_logistic = config.loss == "cross_entropy" and config.output == "sigmoid"
        if is_logistic and model.options.output is None:
            old *= 0.5 / config.sigmoid_width  # softmax(z / 2, -z / 2) = sigmoid(z)
            config = replace(config, output="softmax")
    new = np.zeros((len(old), n_classes))
    if config.output == "softmax":
        new[:] = old.mean(axis=1, keepdims=True)
    if config.output != "linear":
        new[-1] += _NEW_CLASS_BIAS
    new[:, old_positions] = old
    network = member.network.with_layers([*hidden_layers, (new[:-1], new[-1])])
    network = replace(network, output=config.output)
    suffix = f".{len(hidden_layers)}"  # of the last layer's optimizer state, which starts afresh
    state = {name: v for name, v in member.optimizer_state.items() if not name.endswith(suffix)}
    return replace(member, network=network, config=config, optimizer_state=state)


def _add_filled_columns(model: Model, X: Any) -> Model:
    """Take in the columns that were blank so far and have values in X.

    They come in as constant columns, and get their range or levels as those do.
    """
    if all(old.kind != "empty" for old in model.schema.formats):
        return model
    if not isinstance(X, Table):
        X = read_frame(X, categorical=model.options.categorical or ())
    filled = {new.name: new for new in X.formats}
    for position, old in enumerate(model.schema.formats):
        new = filled.get(old.name)
        if old.kind != "empty" or new is None or new.kind == "empty" or new.kind == "identifier":
            continue
        formats = list(model.schema.formats)
        formats[position] = new
        k = sum(earlier.name in model.schema.names for earlier in formats[:position])
        model = _insert_column(model, k, Column(new.name, new.kind, has_missing=True))
        model = _with_encoder(model, schema=replace(model.schema, formats=tuple(formats)))
    return model


def _insert_column(model: Model, k: int, column: Column) -> Model:
    """Make `column` the model's input column `k`, and renumber those after it."""
    features = model.encoder.features.copy()
    features["column"] += features["column"] >= k
    units = model.encoder.input_units.copy()
    units["feature"] += units["feature"] >= k
    columns = model.schema.columns
    schema = model.schema.with_columns([*columns[:k], column, *columns[k:]])
    features = np.insert(features, k, _scale_evenly(model, k, column))
    model = _with_encoder(model, schema=schema, features=features, input_units=units)
    if model.rehearsal is not None:
        model = replace(model, rehearsal=np.insert(model.rehearsal, k, np.nan, axis=1))
    everyone = [True] * len(model.members)
    if column.kind != "category":
        model = _add_units(model, [Unit(k, PLAIN)], everyone)
    return _add_units(model, [Unit(k, MISSING)], everyone)


def _add_levels(model: Model, X: Any, values: Floats) -> Model:
    """Append the unknown levels to their columns' own, so that the others keep their positions."""
    for k, column in enumerate(model.schema.columns):
        if column.kind != "category" or not (is_new := values[:, k] == UNKNOWN).any():
            continue
        if not isinstance(X, Table):
            X = read_frame(X, known=model.schema.formats)
        room = _MOST_ONE_HOT - int(np.sum(model.encoder.input_units["feature"] == k))
        levels = column.levels + _choose_levels(column, X.frame[column.name].filter(is_new), room)
        units = [Unit(k, LEVEL, level) for level in range(len(column.levels), len(levels))]
        was_constant = len(column.levels) < 2
        model = _add_units(model, units, [was_constant or uses for uses in _find_users(model, k)])
        columns = list(model.schema.columns)
        columns[k] = replace(column, levels=levels)
        model = _with_encoder(model, schema=model.schema.with_columns(columns))
    return model


def _choose_levels(column: Column, cells: pl.Series, room: int) -> tuple[str, ...]:
    """Return the commonest new levels that the column has room for, each as first spelled."""
    spellings: dict[str, str] = {}
    counts = Counter(spellings.setdefault(level_key(cell), cell) for cell in cells.cast(str))
    commonest = counts.most_common(max(room, 0))
    return tuple(level for level, count in commonest if count > 1 or not column.has_rare_levels)


def widen_ranges(model: Model, state: OnlineState, dataset: Dataset) -> tuple[Model, OnlineState]:
    """Take in the rows' ranges and missing values, and move any provisional scaling with them."""
    values = dataset.values
    lows = np.fmin.reduce(values).tolist()
    highs = np.fmax.reduce(values).tolist()
    if np.inf in highs or -np.inf in lows:
        refuse_infinities(model.schema, values)
    has_missing = np.isnan(values.sum(axis=0)).tolist()
    provisional = dict(state.unsettled)
    columns = list(model.schema.columns)
    features = model.encoder.features.copy()
    for k, column in enumerate(model.schema.columns):
        if has_missing[k] and not column.has_missing:
            column = replace(column, has_missing=True)
            model = _add_units(model, [Unit(k, MISSING)], _find_users(model, k))
        if column.kind != "category" and (lows[k] < column.low or highs[k] > column.high):
            column = _widen_column(column, values[:, k])
            margin = FAR * (column.high - column.low)
            features["least"][k] = column.low - margin
            features["most"][k] = column.high + margin
            was_constant = features["scale"][k] == 0
            if was_constant or column.name in provisional:
                column = replace(column, typical=(column.low + column.high) / 2)
                features[k] = _scale_evenly(model, k, column)
            if was_constant and features["scale"][k]:
                provisional[column.name] = 0
                model = _activate_column(model, k, state.drift)
        columns[k] = column
    if tuple(columns) != model.schema.columns:
        model = _with_encoder(model, schema=model.schema.with_columns(columns), features=features)
    provisional = {name: rows + len(dataset) for name, rows in provisional.items()}
    provisional = {name: rows for name, rows in provisional.items() if rows < _PROVISIONAL_ROWS}
    if (falls := np.flatnonzero((dataset.y_true < 0).any(axis=0))).size and model.coding.amounts:
        amounts = tuple(k for k in model.coding.amounts if k not in falls)
        model = replace(model, coding=replace(model.coding, amounts=amounts))
    return _widen_targets(model, replace(state, unsettled=provisional), dataset.y_true)


def _scale_evenly(model: Model, k: int, column: Column) -> Records:
    """Return the feature of column `k`, as if its values were spread evenly over its range."""
    even = Distribution(np.linspace(column.low, column.high, 9), None, column.core)
    feature = choose_features([column], [even], model.members[0].config.scaling)[0]
    feature["column"] = k
    return feature


def _widen_targets(model: Model, state: OnlineState, y_true: Floats) -> tuple[Model, OnlineState]:
    """Scale numeric targets by their range so far, if their scaling is provisional."""
    if state.targets is None:
        return model, state
    so_far = np.vstack([*state.targets.ends, y_true])
    ends = [np.nanmin(so_far, axis=0).tolist(), np.nanmax(so_far, axis=0).tolist()]
    if ends != state.targets.ends:
        config = model.members[0].config
        coding = choose_coding(
            model.target, np.array(ends), None, config.last_activation, config.scaling
        )
        model = replace(model, coding=coding)
    rows = state.targets.rows + (len(y_true) if model.coding.scale.all() else 0)
    targets = TargetRange(rows, ends) if rows < _PROVISIONAL_ROWS else None
    return model, replace(state, targets=targets)


def _widen_column(column: Column, cells: Floats) -> Column:
    low = float(np.nanmin(cells))
    high = float(np.nanmax(cells))
    column = replace(column, is_whole=column.is_whole and not np.nansum(cells % 1))
    if column.has_missing and column.low == column.high == 0 and low != 0:  # it had been blank
        return replace(column, low=low, high=high, typical=low)
    if column.core:  # it grows by the new values that are no codes either
        known = np.append(cells[~np.isnan(cells)], np.linspace(*column.core, 30))
        column = replace(column, core=find_core(np.unique(known)))
    return replace(column, low=min(low, column.low), high=max(high, column.high))


def _activate_column(model: Model, k: int, drift: DriftState) -> Model:
    """Let every member learn from a column that was constant, starting from weights of 0."""
    units = model.encoder.input_units
    is_number = np.isin(units["kind"], (PLAIN, SQUASHED)) & (units["slope"] != 0)
    is_own = is_number & (units["feature"] == k)
    # Its random weights were never trained, so they must not now sway the predictions. But early
    # in a stream there is nothing to protect, and a first layer of zeros would never learn.
    if drift.usual is not None or drift.rows >= _PROVISIONAL_ROWS:
        members = []
        for member in model.members:
            weights = np.where(is_own[:, None], 0.0, member.network.weights[0])
            members.append(replace(member, network=member.network.with_first_weights(weights)))
        model = replace(model, members=tuple(members))
    is_squashed = any(member.config.input_transform == "squashed" for member in model.members)
    lacks_unit = [not is_own[member.inputs].any() for member in model.members]
    sign = np.sign(units["sign"][units["feature"] == k].sum())
    return _add_units(model, [Unit(k, SQUASHED if is_squashed else PLAIN, sign=sign)], lacks_unit)


def _find_users(model: Model, k: int) -> list[bool]:
    """Tell for each member whether it reads column `k`. One that was pruned away stays out."""
    columns = model.encoder.unit_columns
    return [k in columns[member.inputs] for member in model.members]


def _add_units(model: Model, new: list[Unit], takes_them: Sequence[bool]) -> Model:
    """Append input units, with weights of 0, for those members that take them.

    They go last, which is where the saved optimizer state expects new inputs.
    """
    if not len(new) or not any(takes_them):
        return model
    units = np.concatenate([model.encoder.input_units, np.array(new, UNIT)], dtype=UNIT)
    positions = np.arange(len(units) - len(new), len(units))
    members = []
    for member, takes in zip(model.members, takes_them, strict=True):
        weights = np.pad(member.network.weights[0], ((0, len(new)), (0, 0)))
        inputs = np.append(member.inputs, positions) if takes else member.inputs
        members.append(
            replace(member, network=member.network.with_first_weights(weights), inputs=inputs)
        )
    return replace(_with_encoder(model, input_units=units), members=tuple(members))


def _with_encoder(model: Model, **changes: Any) -> Model:
    return replace(model, encoder=replace(model.encoder, **changes))
