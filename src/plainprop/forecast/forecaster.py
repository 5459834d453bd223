"""Forecasting: training, the backtest, the blend with the smoother, intervals, and saving."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from cattrs import Converter

from plainprop.arrays import Floats, Indices, sample_rows
from plainprop.data.dataset import Dataset
from plainprop.data.schema import Schema
from plainprop.data.targets import Target
from plainprop.ensemble.auto import base_config
from plainprop.ensemble.config import make_config, with_hidden_size
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.members import fit_members
from plainprop.errors import Message, PlainpropError, notify
from plainprop.forecast.series import FEWEST_VALUES, Columns, Panel, choose_columns, make_panel
from plainprop.forecast.smoothing import fewest_for_season
from plainprop.forecast.windows import Lags, choose_lags, iter_examples
from plainprop.formatting import quoted
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.options import NOT_FOR_FORECASTS, ForecastOptions, Options, refuse_options
from plainprop.parallel import serial_blas
from plainprop.tables.forks import fork_safe
from plainprop.tables.table import ColumnFormat, Table, make_names_unique

_LARGEST_ERROR = 20.0
"""In units of a series' scale. One that was nearly flat must not outweigh all the others."""
_FRACTIONS = np.linspace(0, 1, 201)

_converter = Converter(detailed_validation=False)
_converter.register_structure_hook_func(lambda t: t in (Floats, Indices), lambda v, _: np.array(v))


@dataclass(frozen=True, eq=False)
class Blend:
    """The networks' weight beside the smoother, and the errors to expect of the two together."""

    weight: float
    spread: Floats
    """By step ahead, in units of a series' scale. It rises."""
    errors: Floats
    """Evenly spaced quantiles of the absolute errors, in units of the spread."""

    def reach(self, coverage: float) -> Floats:
        """Return half the width of each step's interval, in units of a series' scale."""
        return np.interp(coverage, _FRACTIONS, self.errors) * self.spread


@dataclass(frozen=True, eq=False)
class Forecasts:
    """The forecasts from some origins. The last four arrays have a row for each origin."""

    series: list[Any]
    positions: Indices
    smoother: Floats
    correction: Floats
    """The networks' forecast less the smoother's."""
    scale: Floats
    floor: Floats

    def blended(self, weight: float | Floats) -> Floats:
        """Return the (origins, horizon) forecasts, with this weight for the networks."""
        return np.maximum(self.smoother + weight * self.correction, self.floor)

    @fork_safe
    def to_frame(
        self, columns: Columns, weight: float | Floats, reach: Floats, y_true: Floats | None = None
    ) -> pl.DataFrame:
        """Return a row for each origin and step, or for those with a known `y_true`."""
        y_pred, reach = self.blended(weight), reach * self.scale
        steps = np.arange(1, y_pred.shape[1] + 1)
        cells = {columns.time_name: columns.grid.times((self.positions[:, None] + steps).ravel())}
        if columns.series:
            names = pl.Series(self.series).gather(np.arange(y_pred.size) // len(steps))
            cells = {columns.series: names} | cells
        low = np.maximum(y_pred - reach, self.floor)
        shift = 10 ** np.clip(5 - np.log10(self.scale + 1e-99) // 1, 0, 99)  # the rest is noise
        for prefix, values in {"predicted": y_pred, "low": low, "high": y_pred + reach}.items():
            rounded = np.rint(values * shift) / shift
            cells[f"{prefix}_{columns.target}"] = pl.Series(rounded.ravel())
        if y_true is None:
            return pl.DataFrame(cells)
        cells[columns.target] = pl.Series(y_true.ravel())
        origin = make_names_unique([*cells, "origin"])[-1]
        cells[origin] = columns.grid.times(np.repeat(self.positions, len(steps)))
        return pl.DataFrame(cells).filter(~np.isnan(y_true.ravel()))


@dataclass(frozen=True)
class ForecastScores:
    """One method's errors in the backtest. `mase` and `mape` are None where they divide by 0."""

    mase: float | None
    mae: float
    rmse: float
    mape: float | None
    mae_by_step: list[float]


@dataclass(frozen=True, eq=False)
class Forecaster:
    """All that forecasting needs beside the networks, with its record. It holds no history."""

    settings: ForecastOptions
    columns: Columns
    lags: Lags
    blend: Blend
    latest: Forecasts | None
    """From the end of the training table, unless that lacked the known drivers' future."""
    n_series: int
    n_origins: int
    scores: dict[str, ForecastScores]
    """Of "forecast", which is the blend, and of "network", "smoother" and the baselines."""
    coverage: tuple[float, float]
    """The share of true values that the backtest's intervals were to hold, and that they held."""
    importance: dict[str, float]
    """By lag or driver, in falling order: by what fraction shuffling it raises the error."""

    @classmethod
    def from_model(cls, model: Model) -> "Forecaster":
        """Return the forecaster that a model carries."""
        return _converter.structure(model.metadata.forecaster, cls)

    def predict(self, model: Model, table: Table | None, coverage: float) -> pl.DataFrame:
        """Forecast from the end of a table, or of the training table. `model` has the networks."""
        _check_coverage(coverage)
        forecasts = self.latest
        if table is not None:
            panel = make_panel(table, self.columns, self.settings.horizon)
            forecasts = _forecast(model, panel, self.lags, panel.ends)[0]
        if forecasts is None:
            raise PlainpropError(
                "The training table has no future for the known {names}. Give `predict` a history "
                "that ends in rows with those and a blank target.",
                names=quoted(self.columns.known),
            )
        return forecasts.to_frame(self.columns, self.blend.weight, self.blend.reach(coverage))


@dataclass(frozen=True, eq=False)
class ForecastFit:
    """What training gives. Saving `model` saves the forecaster too."""

    model: Model
    forecaster: Forecaster
    panel: Panel
    backtest: pl.DataFrame
    """The forecast's columns, the true value and the origin."""
    coverage: float

    @cached_property
    def forecast(self) -> pl.DataFrame:
        """The forecast from the end of the training table."""
        return self.forecaster.predict(self.model, None, self.coverage)


def _check_coverage(coverage: float) -> None:
    if not 0 < coverage < 1:
        raise PlainpropError("{--coverage} must be between 0 and 1, not {value}.", value=coverage)


def fit_forecaster(
    table: Table,
    target: str,
    settings: ForecastOptions,
    options: Options,
    monitor: Monitor,
    coverage: float = 0.9,
    needs_future: bool = True,
) -> ForecastFit:
    """Backtest networks that are trained on the early rows, and then train on all rows.

    Unless it `needs_future`, a table may lack the future of its known drivers altogether.
    """
    _check_coverage(coverage)
    refused = (*NOT_FOR_FORECASTS, "preset") if options.preset != "auto" else NOT_FOR_FORECASTS
    refuse_options(options, refused, Message("a forecaster makes its own inputs and tests"))
    columns, horizon = choose_columns(table, target, settings), settings.horizon
    panel = make_panel(table, columns, horizon, needs_future)
    folds = _choose_origins(panel)
    early = np.minimum(folds[0], panel.ends)
    lags = choose_lags(panel, early, settings)  # once, or the errors' scale changes
    monitor.plan(2)

    def train(ends: Indices, part: Monitor) -> tuple[Model, Floats]:
        dataset = _make_dataset(panel, lags, ends)
        past = np.column_stack([dataset.values[:, 0], dataset.y_true])
        return _fit_networks(dataset, lags, options, part), past

    model, past = train(early, monitor.child(0.5, steps=1))
    is_usable = (folds >= panel.starts + FEWEST_VALUES - 1) & (folds < panel.ends)
    is_usable[is_usable] = ~np.isnan(panel.window(panel.y, folds[is_usable], 48)).all(axis=1)
    has_season = is_usable & (folds >= panel.starts + fewest_for_season(lags.seasons[-1]) - 1)
    if has_season.any():
        is_usable = has_season
    elif is_usable.any():
        notify(
            "The history is too short to backtest the season of {n:,} steps, which the forecast "
            "uses. The scores are those without it, and the intervals are rough.",
            n=lags.seasons[-1],
        )
    fold_of, origins = np.nonzero(is_usable.T)[1], folds.T[is_usable.T]  # by series, then time
    if not len(origins):
        raise PlainpropError('There is no backtest: "{name}" is blank for too long.', name=target)
    tested, methods = _forecast(model, panel, lags, origins)
    y_true = panel.window(panel.y, origins, 0, horizon)
    importance = _rank_inputs(model, panel, lags, origins)

    # Each origin's blend and intervals come from what had happened by then.
    times = folds[fold_of, :1] + np.arange(1, horizon + 1)
    blends = {
        k: _fit_blend(past, lags, tested, np.where(times <= folds[k, 0], y_true, np.nan))
        for k in np.unique(fold_of)
    }
    weights = np.array([[blends[k].weight] for k in fold_of])
    for name, weight in (("forecast", weights), ("network", 1.0), ("smoother", 0.0)):
        methods[name] = tested.blended(weight)
    scores = {name: _score(y_true, own, tested.scale) for name, own in methods.items()}
    reaches = np.array([blends[k].reach(coverage) for k in fold_of])
    backtest = tested.to_frame(columns, weights, reaches, y_true)

    model, past = train(panel.ends, monitor.child(steps=1))
    blend = _fit_blend(past, lags, tested, y_true)
    can_forecast = panel.has_future or not columns.known
    latest = _forecast(model, panel, lags, panel.ends)[0] if can_forecast else None
    low, high, actual = backtest[:, -4:-1]
    held = float(actual.is_between(low, high).to_numpy().mean())
    record = (len(panel.names), len(blends), scores, (coverage, held), importance)
    forecaster = Forecaster(settings, columns, lags, blend, latest, *record)
    model = model.with_metadata(forecaster=_converter.unstructure(forecaster), region=None)
    return ForecastFit(model, forecaster, panel, backtest, coverage)


def _choose_origins(panel: Panel) -> Indices:
    """Return the backtest's (origins, series) rows, over about the last quarter of the history."""
    lengths, horizon = panel.ends - panel.starts + 1, panel.horizon
    if not (is_long := lengths >= (fewest := horizon + FEWEST_VALUES + 2)).any():
        raise PlainpropError(
            "The history is too short: it has {n:,} periods, and testing a forecast {horizon:,} "
            "ahead takes {fewest:,}. Add rows, or lower {--horizon}.",
            n=int(lengths.max()),
            horizon=horizon,
            fewest=fewest,
        )
    length, ends = int(np.median(lengths[is_long])), panel.ends
    # Unless each series counts its own steps, none may learn from another's later dates.
    if panel.columns.grid.unit != "number" or np.ptp(panel.positions(panel.starts)):
        latest = np.sort(panel.positions(ends[is_long]))
        ends = latest[len(latest) // 2] - panel.offsets
    reach = min(max(length // 4 - horizon, horizon // 2, 2), (length - horizon) // 3)
    stride = horizon if reach >= 4 * horizon else math.ceil(reach / 6)
    count = min(reach // stride + 1, 30, max(3_000 // len(ends), 3))
    return ends - horizon - stride * np.arange(count)[::-1, None]


def _make_dataset(panel: Panel, lags: Lags, ends: Indices) -> Dataset:
    """Return a sample of the origins and steps up to `ends`, with the smoother's errors."""
    columns, horizon, rows = panel.columns, panel.horizon, np.flatnonzero(~np.isnan(panel.y))
    series = panel.series_of(rows)
    warm_up = np.clip((ends - panel.starts) // 3, 1, max(2 * lags.seasons[-1], 8))
    origins = rows[(rows < ends[series]) & (rows >= (panel.starts + warm_up)[series])]
    # Before the smoother has its season, its errors are of another kind than the forecast's.
    ages = origins - panel.starts[panel.series_of(origins)] + 1
    has_season = ages >= fewest_for_season(lags.seasons[-1])
    origins = origins[has_season] if has_season.sum() > 2 else origins
    origins = origins[sample_rows(len(origins), min(30_000, 10_000_000 // lags.span))]
    n_rows = min(150_000, 1_000_000 // max(len(columns.drivers.columns), 1))
    count = int(np.clip(n_rows // max(len(origins), 1), 1, horizon))
    shifts = np.random.default_rng(0).integers(horizon, size=(len(origins), 1))
    steps = (shifts + np.arange(count) * horizon // count) % horizon + 1
    ahead = origins[:, None] + steps
    y_true = np.where(ahead <= ends[panel.series_of(origins), None], panel.y[ahead], np.nan)
    if not (is_known := ~np.isnan(y_true)).any():
        raise PlainpropError(
            'The history is too short: "{name}" is mostly blank.', name=columns.target
        )
    parts = list(iter_examples(panel, lags, origins, steps))
    scale = np.concatenate([part.scale for part in parts])
    errors = (y_true - np.concatenate([p.smoother for p in parts])) / np.where(scale, scale, np.inf)
    inputs = tuple(column for _, column, _ in parts[0].inputs)
    return Dataset(
        Schema(inputs, tuple(ColumnFormat(c.name, c.kind) for c in inputs), named=True),
        np.concatenate([part.values for part in parts])[is_known.ravel()],
        Target("regression", (columns.target,)),
        errors[is_known][:, None].clip(-_LARGEST_ERROR, _LARGEST_ERROR),
    )


def _fit_networks(dataset: Dataset, lags: Lags, options: Options, monitor: Monitor) -> Model:
    """Train for a fixed time. Decay and dropout hold it back, since no late rows can be spared."""
    batch_size = 64 if len(dataset) < 20_000 else 256
    per_epoch = math.ceil(len(dataset) / batch_size)
    loss = "squared" if lags.is_intermittent else "absolute"
    base = replace(base_config(dataset, rate=0.1, bins=0), loss=loss, batch_size=batch_size)
    n_epochs = np.clip(15 * per_epoch, 300, 6_000) / per_epoch
    base = replace(base, dropout=0.1, decoupled_decay=0.01, max_epochs=math.ceil(n_epochs))
    config = make_config(base, options, dataset)
    encoded = EncodedDataset(dataset, options, config, monitor)
    config = with_hidden_size(config, options, len(encoded.units(config)), 1)
    with serial_blas:
        model = fit_members(encoded, config, options.members or (2 if lags.is_pooled else 4), 0.0)
    if monitor.interrupted:  # half a backtest says nothing of how far to trust the networks
        raise KeyboardInterrupt
    return model


def _forecast(
    model: Model, panel: Panel, lags: Lags, origins: Indices
) -> tuple[Forecasts, dict[str, Floats]]:
    """Return the forecasts from these rows, and those of the baselines."""
    parts = []
    for own in iter_examples(panel, lags, origins):
        correction = own.scale * model.predict_raw(own.values).reshape(-1, panel.horizon)
        naive = own.last_value, own.last_season
        parts.append((own.smoother, correction, own.scale, own.floor, *naive))
    arrays = [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
    names = [panel.names[k] for k in panel.series_of(origins)]
    baselines = {"last_value": arrays[4], "last_season": arrays[5]}
    return Forecasts(names, panel.positions(origins), *arrays[:4]), baselines


def _fit_blend(past: Floats, lags: Lags, tested: Forecasts, y_true: Floats) -> Blend:
    """Weigh the networks, and size the intervals, by the backtest's values that are not NaN.

    `past` is rows of a step and the smoother's scaled error, in the training rows. It stands in
    where the backtest is short.
    """
    horizon, is_known = y_true.shape[1], ~np.isnan(y_true) & (tested.scale > 0)
    origins, steps = np.nonzero(is_known)

    def errors_at(weight: float) -> Floats:
        errors = np.abs(y_true - tested.blended(weight))[is_known] / tested.scale[origins, 0]
        return np.minimum(errors, _LARGEST_ERROR)

    # Forecasts whose horizons overlap err alike, so the evidence is counted in whole horizons.
    series = np.unique(list(map(str, tested.series)), return_inverse=True)[1][origins]
    periods = np.unique((tested.positions[origins] + steps) * len(y_true) + series)
    n_tested, n_past = len(periods) / horizon, len(past) / horizon**2
    weights = np.linspace(0, 1, 11)
    order = 2 if lags.is_intermittent else 1
    losses = np.array([np.linalg.norm(errors_at(weight), order) for weight in weights]) + 1e-9
    # The weight is a posterior mean. The prior favors the smoother while the history is short.
    prior = np.exp(-0.5 * ((weights - 0.6 * n_past / (n_past + 20)) / 0.25) ** 2)
    likelihood = (losses / losses.min()) ** (-n_tested * min(horizon**0.5, 3))  # Laplace's
    weight = float(np.average(weights, weights=prior * likelihood))

    # The errors grow as a power of the step, and their pooled quantiles size the intervals.
    gain = (np.interp(weight, weights, losses) / losses[0]) ** (n_tested / (n_tested + 1))
    past = past[sample_rows(len(past), 5_000)]
    errors = np.append(errors_at(weight), gain * np.abs(past[:, 1])) + 1e-9
    shares = n_tested / max(len(steps), 1), min(n_past, 5) / len(past)
    counts = np.repeat(shares, [len(steps), len(past)])
    steps = np.append(steps + 1, past[:, 0]).astype(np.int64)
    seen = np.unique(steps)
    means = np.bincount(steps, counts * errors)[seen] / np.bincount(steps, counts)[seen]
    power = np.polyfit(np.log(seen), np.log(means), 1)[0] if len(seen) > 1 else 0.5
    spread = np.arange(1, horizon + 1) ** np.clip(power, 0.05, 1.0)
    errors *= (1 + 1 / max(counts.sum(), 1)) / spread[steps - 1]  # a few errors miss the tails
    quantiles = np.quantile(errors, _FRACTIONS, method="inverted_cdf", weights=counts)
    return Blend(weight, spread, quantiles)


def _score(y_true: Floats, y_pred: Floats, scale: Floats) -> ForecastScores:
    errors = np.ma.masked_invalid(np.abs(y_true - y_pred))
    scaled = errors / scale  # masked where the scale is 0
    mase = float(scaled.mean()) if scaled.count() else None
    mape = float((errors / np.abs(y_true)).mean()) if y_true.all() else None
    mae, rmse = float(errors.mean()), float((errors**2).mean() ** 0.5)
    return ForecastScores(mase, mae, rmse, mape, errors.mean(axis=0).filled(np.nan).tolist())


def _rank_inputs(model: Model, panel: Panel, lags: Lags, origins: Indices) -> dict[str, float]:
    """Return the permutation importance of each lag and driver, on a sample of the backtest."""
    origins = origins[sample_rows(len(origins), 3_000 // panel.horizon + 1)]
    examples = next(iter_examples(panel, lags, origins))
    values, sources = examples.values, np.array([source for source, *_ in examples.inputs])
    y_true = panel.window(panel.y, origins[: len(examples.scale)], 0, panel.horizon)
    wanted = (np.ma.masked_invalid(y_true - examples.smoother) / examples.scale).reshape(-1, 1)
    shuffled = np.random.default_rng(0).permutation(values)

    def error(source: str | None) -> float:
        errors = np.abs(wanted - model.predict_raw(np.where(sources == source, shuffled, values)))
        return float(errors.filled(0.0).sum()) + 1e-9

    usual = error(None)
    rises = {name: error(name) / usual - 1 for name in dict.fromkeys(sources.tolist()) if name}
    return dict(sorted(rises.items(), key=lambda pair: -pair[1]))
