"""The network's table: a row for each origin and step ahead, from what was known at the origin.

The network learns the smoother's error, over the series' own scale, so one model suits all series.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from plainprop.arrays import Floats, Indices, sample_rows
from plainprop.data.schema import Column
from plainprop.forecast.series import DAY, Panel
from plainprop.forecast.smoothing import Smoothed, fewest_for_season, known_mean, pick, smooth
from plainprop.options import ForecastOptions

_LONG_SEASON = 60


@dataclass(frozen=True)
class Lags:
    """Which earlier values the network is shown."""

    recent: int
    seasons: tuple[int, ...]
    """Rising. The last is the smoother's, and is 1 for no season."""
    span: int
    """How many values up to an origin are looked at: a whole number of seasons."""
    cycles: tuple[float, ...]
    """The day and the year in the grid's unit, where the history repeats them."""
    is_pooled: bool
    """Whether there are many series. In a few, inputs that change slowly only tell the date."""
    is_intermittent: bool
    """Whether so many values are 0 that the mean is a better forecast than the median."""


def choose_lags(panel: Panel, ends: Indices, options: ForecastOptions) -> Lags:
    """Work out the seasons and the lags. Values are read only as far as the rows in `ends`."""
    grid, lengths = panel.columns.grid, panel.ends - panel.starts + 1
    length = int(np.quantile(lengths, 0.9))
    seasons = [m for m in grid.seasons if m * (1.5 if m < _LONG_SEASON else 3) <= length]
    if grid.step == DAY and options.horizon > 28 and seasons and 1.5 * 52 * seasons[-1] < length:
        seasons.append(52 * seasons[-1])  # a year of whole weeks, which shows this far ahead
    if season := options.season:
        seasons = [*(m for m in seasons if m < season and not season % m), season]
    seasons = seasons or [_find_season(panel, ends, min(length, 10_000))]
    most_recent, n_seasons = (12, 8) if seasons[-1] < _LONG_SEASON else (4, 4)
    recent = options.lags or int(np.clip(length // 4, 2, most_recent))
    n_seasons = max(math.ceil(max(recent, 2 * options.horizon, 48) / seasons[-1]), n_seasons)
    cycles = {"month": [12.0], "microsecond": [DAY, 365.2425 * DAY]}.get(grid.unit, [])
    cycles = [cycle for cycle in cycles if 2 < cycle * len(grid.days) / grid.step < length / 2]
    span, y = n_seasons * seasons[-1], panel.window(panel.y, ends[ends > panel.starts], 100)
    kinds = len(lengths) >= 10, bool(np.sum(y == 0) > np.sum(np.abs(y) > 0) / 2)
    return Lags(recent, tuple(seasons), span, tuple(cycles), *kinds)


@np.errstate(all="ignore")
def _find_season(panel: Panel, ends: Indices, length: int) -> int:
    """Return the lag of a clear peak in the autocorrelation of the values or the changes, or 1."""
    ends = ends[ends > panel.starts]
    windows = panel.window(panel.y, ends[sample_rows(len(ends), 200)], length)
    changes = np.diff(windows, axis=1)
    detrended = windows - known_mean(changes) * np.arange(length)
    by_chance = 1 + np.sqrt(2 * np.log(length))  # in standard errors, with every lag tried
    for values, least, errors in ((detrended, 0.5, 2.5), (changes, 0.1, by_chance)):
        values = values - known_mean(values)
        # Clipped, or two outliers would make a season of the time between them.
        scaled = np.nan_to_num(values / known_mean(np.abs(values))).clip(-4, 4)
        sums = np.fft.irfft((np.abs(np.fft.rfft(scaled, 2 * length)) ** 2).sum(axis=0))
        correlations = sums[: length // 2 + 1] / sums[0]
        # A peak counts by how far it rises from a trough. Noise alone makes one at lag 1.
        correlations[:2] = 1.0
        peaks = np.nan_to_num(correlations - np.maximum(np.minimum.accumulate(correlations), 0))
        if peaks.max() > max(least, errors / np.sqrt(np.count_nonzero(scaled))):
            return int(peaks.argmax())
    return 1


def _find_floor(windows: Floats) -> Floats:
    """Return 0 for the windows of an amount, and -inf for those that may turn negative."""
    is_negative = windows < 0
    # A lone negative value, such as a refund, does not make a series signed.
    is_signed = (is_negative[:, 1:] & is_negative[:, :-1]).any(axis=1)
    is_signed |= is_negative.sum(axis=1) > np.maximum(np.isfinite(windows).sum(axis=1) / 20, 1)
    return np.where(is_signed, -np.inf, 0.0)[:, None]


class Examples:
    """What is known at some origins, for the (origins, steps) `steps` ahead, which count from 1."""

    @np.errstate(all="ignore")
    def __init__(self, panel: Panel, lags: Lags, origins: Indices, steps: Indices) -> None:
        self.inputs: list[tuple[str, Column, Floats]] = []
        """Each input's source as people are shown it, its column, and its values."""
        self._lags, self._steps = lags, steps
        columns, season, horizon = panel.columns, lags.seasons[-1], int(steps.max())
        windows = panel.window(panel.y, origins, lags.span)
        smoothed = smooth(windows, lags.seasons, horizon)
        scale, change = (known_mean(np.abs(windows[:, m:] - windows[:, :-m])) for m in (season, 1))
        has_season = np.isfinite(windows).sum(axis=1, keepdims=True) >= fewest_for_season(season)
        self.scale = np.nan_to_num(np.where(has_season & ~np.isnan(scale), scale, change))
        """MASE's mean absolute change, over the season that the smoother used: (origins, 1)."""
        self.floor = _find_floor(windows)
        last = pick(windows, -1 - np.isnan(windows[:, ::-1]).argmin(axis=1)[:, None])
        ago = self._seasons_ago(windows, season)
        self.smoother = pick(smoothed.forecast, steps - 1)
        self.last_value, self.last_season = last + 0 * steps, np.where(np.isnan(ago), last, ago)

        self._add("", steps / 1.0)
        self._add_scaled("", change)
        self._add_lags(columns.target, windows, smoothed)
        ticks = columns.grid.ticks(panel.positions(origins)[:, None] + steps)
        for cycle, harmonic, wave in product(lags.cycles, (1, 2, 3), (np.sin, np.cos)):
            self._add(columns.time_name, wave(2 * np.pi * harmonic * ticks / cycle).round(6))
        for column, cells in zip(columns.drivers.columns, panel.drivers.T, strict=True):
            track = panel.window(cells, origins, lags.span, horizon)
            if column.name not in columns.known:
                track[:, lags.span :] = track[:, [lags.span - 1]]
            self._add_driver(column, track)

    @property
    def values(self) -> Floats:
        """The inputs as a table: (origins * steps, inputs)."""
        arrays = np.broadcast_arrays(*(values for *_, values in self.inputs))
        return np.stack(arrays, axis=-1).reshape(-1, len(arrays))

    def _add(self, source: str, values: Floats, levels: tuple[str, ...] = ()) -> None:
        column = Column(f"input_{len(self.inputs)}", "category" if levels else "number", levels)
        self.inputs.append((source, column, values))

    def _add_scaled(self, source: str, differences: Floats) -> None:
        self._add(source, np.nan_to_num(differences / self.scale).clip(-50, 50))

    def _seasons_ago(self, windows: Floats, season: int, count: int = 1) -> Floats:
        return pick(windows, (self._steps - 1) % season - count * season)

    def _add_lags(self, name: str, windows: Floats, smoothed: Smoothed) -> None:
        lags, adjusted = self._lags, smoothed.adjusted - smoothed.trend[:, :1]
        level, trend = smoothed.trend[:, :1], pick(smoothed.trend, self._steps - 1)
        self._add_scaled("", trend - level)
        self._add_scaled("", self.smoother - trend)
        for lag in range(lags.recent):
            self._add_scaled(f"{name}[t−{lag}]" if lag else f"{name}[t]", adjusted[:, [-1 - lag]])
        if lags.is_pooled:
            self._add("", np.nan_to_num(self.scale / (np.abs(level) + self.scale)) ** 0.5)
            for width in (lags.span // 2**k for k in range(4)):
                self._add_scaled(f"{name}[t−{width - 1}…t]", known_mean(adjusted[:, -width:]))
        # A week of hours is left to the smoother: there are too few weeks to learn it from.
        if (m := lags.seasons[0]) > 1:
            for n in (1, 2, 3):
                ago = self._seasons_ago(windows, m, n)
                self._add_scaled(f"{name}[t+h−{n * m}]", ago - self.smoother)
            self._add_scaled(f"{name}[t+h−{m}]", self._seasons_ago(adjusted, m))
            self._add_scaled(f"{name}[t−{m}]", windows[:, [-1 - m]] - windows[:, -1:])

    def _add_driver(self, column: Column, track: Floats) -> None:
        """Add a driver, from its window and the steps after it: (origins, span + horizon)."""
        name, span, seasons = column.name, self._lags.span, self._lags.seasons
        ahead = span - 1 + self._steps
        if len(column.levels) > 2:
            for at in (ahead, ahead - seasons[-1], ahead - self._steps):
                self._add(name, pick(track, at), column.levels)
            return
        self._add(name, pick(track, ahead))
        mean = known_mean(track[:, :span])
        track = np.where(np.isnan(track), mean, track)
        if self._lags.is_pooled:  # each series has its own usual prices
            spread = track[:, :span].std(axis=1, keepdims=True)
            track = (track - mean) / np.where(spread > 1e-9 * np.abs(mean), spread, np.inf)
        for lag in sorted({0, 1, 2, 3, 4, 6, *seasons}):
            self._add(name, pick(track, ahead - lag))
        running, width = track.cumsum(axis=1), max(seasons[0], 4)
        means = (running - np.roll(running, width, axis=1)) / width
        # The smoother's level and season already hold the driver's latest and usual effects.
        usual = track[:, :span].reshape(len(track), -1, seasons[-1]).mean(axis=1)
        self._add(name, self._seasons_ago(usual, seasons[-1]))
        for values in (pick(means, ahead), means[:, [span - 1]], track[:, [span - 1]]):
            self._add(name, values)


def iter_examples(
    panel: Panel, lags: Lags, origins: Indices, steps: Indices | None = None
) -> Iterator[Examples]:
    """Yield the examples for these steps or all, a few origins at a time to keep memory small."""
    steps = np.tile(np.arange(1, panel.horizon + 1), (len(origins), 1)) if steps is None else steps
    size = max(300_000 // (lags.span + int(steps.max()) + 10 * steps.shape[1]), 1)
    for at in range(0, len(origins), size):
        yield Examples(panel, lags, origins[at : at + size], steps[at : at + size])
