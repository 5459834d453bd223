"""Conformal prediction intervals, whose width follows the row.

Held-out errors are divided by a fitted spread, and each tail of what is left is ranked by itself.
"""

import math
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from plainprop.arrays import Floats, sample_rows
from plainprop.data.dataset import Dataset
from plainprop.data.effects import estimate_penalty
from plainprop.errors import PlainpropError
from plainprop.formatting import counted

_MOST_ERRORS = 1_000
_FEWEST_FOR_TAILS = 200
_FEWEST_FOR_SPREAD = 40
_ROWS_IN_A_BIN = 100
_MOST_COLUMNS = 100
_MOST_LEVELS = 50
_PREDICTION = -1


@dataclass(frozen=True)
class SpreadTerm:
    """One factor of a target's spread, whose log is interpolated between knots."""

    target: int
    column: int
    """The input that it follows, or -1 for the prediction."""
    knots: list[float]
    logs: list[float]

    def evaluate(self, values: Floats, y_pred: Floats) -> Floats:
        """Return the log of the factor for each row, which is 0 for a missing value."""
        cells = y_pred[:, self.target] if self.column == _PREDICTION else values[:, self.column]
        return np.nan_to_num(np.interp(cells, self.knots, self.logs))


@dataclass(frozen=True)
class Spread:
    """How the errors' size follows the row, and what else turns ranked errors into bounds."""

    terms: list[SpreadTerm] = field(default_factory=list)
    has_tails: bool = False
    """Whether the errors kept their signs. If not, an interval reaches equally far both ways."""
    ranges: list[list[float]] = field(default_factory=list)
    """Each target's lowest and highest value, if new rows can be expected between them."""

    def evaluate(self, values: Floats, y_pred: Floats) -> Floats:
        """Return the factor for each row and target."""
        logs = np.zeros(y_pred.shape)
        for term in self.terms:
            logs[:, term.target] += term.evaluate(values, y_pred)
        return np.exp(logs)


@dataclass(frozen=True, eq=False)
class Intervals:
    """The errors on rows that the networks did not train on."""

    errors: Floats
    """Actual less predicted, over the row's spread, in rising order: (n, targets)."""
    spread: Spread = field(default_factory=Spread)

    def _check_coverage(self, coverage: float) -> None:
        """Refuse a coverage that is no fraction, or that so few errors cannot vouch for."""
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise PlainpropError(
                "{--coverage} is a fraction between 0 and 1, such as 0.9 for 90%, not {value}.",
                value=repr(coverage),
            )
        count = len(self.errors)
        if (needed := math.ceil(coverage / (1 - coverage) - 1e-9)) > count:
            raise PlainpropError(
                "A coverage of {coverage:g} takes the errors of {needed:,} held-out rows, and this "
                "model keeps those of {rows}. Ask for {most:g} or less.",
                coverage=coverage,
                needed=needed,
                rows=counted(count, "row"),
                most=math.floor(1000 * count / (count + 1)) / 1000,
            )

    def bounds(self, values: Floats, y_pred: Floats, coverage: float) -> tuple[Floats, Floats]:
        """Return the low and high bounds, each (rows, targets), which hold the prediction."""
        self._check_coverage(coverage)
        # A new row's error is as likely to fall at any of the n + 1 places among the n known ones.
        errors, places = self.errors, len(self.errors) + 1
        n_outside = math.floor(places * (1 - coverage) + 1e-9)
        if self.spread.has_tails and n_outside > 1:
            below, above = errors[n_outside // 2 - 1], errors[-((n_outside + 1) // 2)]
        else:
            above = np.sort(np.abs(errors), axis=0)[max(places - n_outside, 1) - 1]
            below = -above
        spread = self.spread.evaluate(values, y_pred)
        low, high = y_pred + np.minimum(below, 0) * spread, y_pred + np.maximum(above, 0) * spread
        if self.spread.ranges:  # an interval wholly beyond the range shows that the range has moved
            least, most = np.array(self.spread.ranges).T
            is_within = (low <= most) & (high >= least)
            low = np.where(is_within, np.maximum(low, np.minimum(least, y_pred)), low)
            high = np.where(is_within, np.minimum(high, np.maximum(most, y_pred)), high)
        return low, high


def fit_intervals(
    dataset: Dataset, values: Floats, y_true: Floats, y_pred: Floats
) -> Intervals | None:
    """Return the intervals of a model of `dataset`, from its predictions for held-out rows."""
    if dataset.target.classes or not (n_known := int(np.isfinite(y_true).sum(axis=0).min())):
        return None
    rows = sample_rows(len(y_true), 20_000) if n_known == len(y_true) else slice(None)
    values, errors, y_pred = values[rows], (y_true - y_pred)[rows], y_pred[rows]
    n_known = min(n_known, len(errors))
    # Later rows may leave the range, and err to another side than those before them did.
    is_steady = n_known >= _FEWEST_FOR_TAILS and not dataset.order
    n_apart = _count_independent(errors) if dataset.ordered else math.inf
    terms = []
    for k, own in enumerate(errors.T if min(n_known, n_apart) >= _FEWEST_FOR_SPREAD else ()):
        rows = np.flatnonzero(~np.isnan(own))
        terms += _fit_spread(dataset, values[rows], y_pred[rows], own[rows], k, is_steady)
    ends = np.column_stack([np.nanmin(dataset.y_true, axis=0), np.nanmax(dataset.y_true, axis=0)])
    spread = Spread(terms, is_steady, ends.tolist() if is_steady else [])
    # A spread that few errors show is itself in doubt, as Student's t allows for.
    errors = errors / spread.evaluate(values, y_pred) * (1 + 3 / n_apart)
    rising = np.sort(errors if is_steady else np.abs(errors), axis=0)  # blanks come last
    n_kept = min(n_known, _MOST_ERRORS)
    places = np.isfinite(rising).sum(axis=0) + 1
    ranks = np.arange(1, n_kept + 1)[:, None] * places // (n_kept + 1)
    return Intervals(np.take_along_axis(rising, ranks - 1, axis=0), spread)


def _count_independent(errors: Floats) -> float:
    """Return how many independent errors these are worth, where each resembles the one before."""
    errors = np.nan_to_num(errors / (np.nanstd(errors, axis=0) + 1e-300))
    likeness = max(np.sum(errors[1:] * errors[:-1]) / (np.sum(errors**2) + 1e-300), 0.0)
    return max(len(errors) * (1 - likeness) / (1 + likeness), 2.0)


def _fit_spread(
    dataset: Dataset, values: Floats, y_pred: Floats, errors: Floats, target: int, has_tails: bool
) -> list[SpreadTerm]:
    """Explain the logs of one target's errors by its prediction, and then by each input."""
    terms = _follow_prediction(y_pred[:, target], errors, target, has_tails=False)
    sizes = np.abs(errors) / Spread(terms).evaluate(values, y_pred)[:, target]
    logs = np.log(sizes + 0.04 * (np.median(sizes) or sizes.mean() or 1.0))
    logs -= logs.mean()
    n_bins = int(np.clip(len(logs) ** 0.5 / 3, 3, 20))
    columns = dataset.raw_schema.columns[:_MOST_COLUMNS]
    # Later rows lie beyond every time that is known, so a time cannot tell their spread.
    times = dataset.order.columns if dataset.order else ()
    inputs = [
        k for k, c in enumerate(columns) if len(c.levels) <= _MOST_LEVELS and c.name not in times
    ]
    for k in (_PREDICTION, *inputs):
        cells = y_pred[:, target] if k == _PREDICTION else values[:, k]
        is_known = ~np.isnan(cells)
        distinct, bins = np.unique(cells[is_known], return_inverse=True)
        if len(distinct) > (_MOST_LEVELS if k >= 0 and columns[k].levels else n_bins):
            counts = np.bincount(bins)
            bins = ((np.cumsum(counts) - counts / 2) * n_bins / len(bins)).astype(np.int64)[bins]
            bins = np.unique(bins, return_inverse=True)[1]
        counts = np.bincount(bins)
        penalty = estimate_penalty(bins, logs[is_known], np.ones(len(bins)))
        # Of many inputs, some would seem to matter by chance.
        if len(counts) and penalty * (1 if k == _PREDICTION else 3) < counts.mean():
            knots = np.bincount(bins, cells[is_known]) / counts
            means = np.bincount(bins, logs[is_known]) / (counts + penalty)
            terms.append(SpreadTerm(target, k, knots.tolist(), means.tolist()))
            logs -= terms[-1].evaluate(values, y_pred)
    errors = errors / Spread(terms).evaluate(values, y_pred)[:, target]
    return terms + _follow_prediction(y_pred[:, target], errors, target, has_tails)


def _follow_prediction(
    y_pred: Floats, errors: Floats, target: int, has_tails: bool
) -> list[SpreadTerm]:
    """Return the term that leaves a tenth of the errors outside, at every size of prediction.

    A mean would miss that the errors' shape changes too, as it does away from a floor of 0.
    """
    n_bins = min(len(errors) // _ROWS_IN_A_BIN, 15)
    below, above = np.quantile(errors, [0.05, 0.95])
    sizes = np.abs(errors)
    if has_tails and below < 0 < above:
        sizes = np.maximum(errors / below, errors / above)
    if n_bins < 3 or not np.ptp(y_pred) or not (usual := np.quantile(sizes, 0.9)):
        return []
    bins = np.array_split(np.argsort(y_pred), n_bins)
    knots = [float(np.median(y_pred[rows])) for rows in bins]
    logs = [math.log(max(np.quantile(sizes[rows], 0.9) / usual, 1e-3)) for rows in bins]
    if 0 < 1.2 * knots[-3] < knots[-1]:  # in a long tail, errors go on growing by the same power
        power = np.clip((logs[-1] - logs[-3]) / math.log(knots[-1] / knots[-3]), 0, 1)
        logs += [float(logs[-1] + power * math.log(2**k)) for k in range(1, 11)]
        knots += [knots[-1] * 2**k for k in range(1, 11)]
    return [SpreadTerm(target, _PREDICTION, knots, logs)]
