"""The method "points": a scorecard, in which every rule that fits a row adds points to a base.

The points are a linear model's coefficients, logistic for classes. A step of the search removes a
few rules and adds those that gain most for each condition, with all the points fitted anew.
A *premise* is a rule's conditions, as the bins that each allows, by the column's place in `bins`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Array, Floats, Indices, Mask, Singles
from plainprop.explain.rules.boxes import BINS, RuleBudget
from plainprop.explain.rules.examples import Binning, Examples, Teacher, bin_examples, choose_bins
from plainprop.explain.rules.rounding import round_numbers, round_rules
from plainprop.explain.rules.rule_list import Interval, Rule, RuleSet, with_outcomes
from plainprop.kernels.jit import kernel

Premise = dict[int, Mask]

_ROWS = 6_000
_MAX_COLUMNS = 24
_MAX_RULES = 100
_MAX_RULE_LENGTH = 4
_STEPS = 50
_PARENTS = 3
"""How many premises are tried as the start of a new rule, besides a random one."""
_MOST_POINTS = 50
"""What the strongest rule gets, for classes."""
_CHANCE_WEIGHT = 0.35
_BAND_WIDTHS = (1, 2, 5, 10, 20, 25, 50, 100)
_MOST_BANDS = 18
_RIDGE = 1e-5
_NO_RUN = np.where(np.tri(BINS + 2) + np.eye(BINS + 2, k=BINS + 1), -np.inf, 0).astype(np.float32)
"""Rules out a run that ends before it starts, or that takes one bin twice."""


def fit_scorecard(
    teacher: Teacher,
    examples: Examples,
    checks: Examples,
    budget: RuleBudget,
    rng: np.random.Generator,
) -> RuleSet:
    """Return a scorecard with round points, grouped by column.

    For classes, they count towards the teacher's `focus`, or else the positive one.
    """
    focus = teacher.positive if examples.n_classes and teacher.focus is None else teacher.focus
    binnings = choose_bins(teacher, examples)[:_MAX_COLUMNS]

    def to_task(rows: Examples) -> Examples:
        if focus is None:
            return replace(rows, outcomes=(rows.outcomes - examples.offset) / examples.scale)
        # The decision places the cutoff, and the probability grades the rows far from it.
        decisions = rows.outcomes == focus
        blend = decisions + _CHANCE_WEIGHT * (rows.probabilities[:, focus] - decisions)
        return replace(rows, outcomes=blend, n_classes=0, is_logistic=True)

    task = to_task(examples)
    rules = PointsSearch(task.head(_ROWS), binnings, budget, rng).run()
    schema, min_gain = teacher.model.schema, budget.condition_penalty
    rules = round_rules(rules, schema, task, to_task(checks), min_gain, adds=True)
    rules = _merge_equal(_turn_upward(rules, task.values), task.values)
    ranks = {binning.column: rank for rank, binning in enumerate(binnings)}
    rules[:-1] = sorted(rules[:-1], key=lambda rule: _reading_order(rule, ranks))
    covered = np.array([rule.covers(task.values) for rule in rules], dtype=np.float32)
    points = fit_points(covered, task, np.array([rule.outcome for rule in rules]), 5).points
    if focus is None:
        errors = (task.outcomes - points @ covered) * examples.scale
        points = points * examples.scale
        points[-1] += examples.offset
        # The base makes up for the rounding of the rest, which lets that be coarse.
        shifts = points - round_numbers(points, 2 * errors, examples)
        points[-1] += shifts[:-1] @ covered[:-1] @ examples.weights
        points = round_numbers(points, 2 * errors, examples)
        return RuleSet(_drop_pointless(rules, points), "points", None)
    points = _to_whole_points(points, covered, examples.outcomes == focus)
    threshold = teacher.model.target.threshold
    threshold = threshold if focus == teacher.positive else 1 - threshold
    edges, means = _calibrate(points @ covered, examples.probabilities[:, focus], threshold)
    probabilities = np.column_stack([1 - means, means] if focus else [means, 1 - means])
    return RuleSet(_drop_pointless(rules, points), "points", focus, probabilities, edges)


def _turn_upward(rules: Sequence[Rule], values: Floats) -> list[Rule]:
    """Write each lone "x < a" as "x >= a", unless that would have to mention missing values."""
    turned, base = list(rules[:-1]), rules[-1].outcome
    for k, rule in enumerate(turned):
        match rule.conditions:
            case [Interval(column, low, high, or_missing)] if low == -np.inf and high < np.inf:
                if or_missing or not np.isnan(values[:, column]).any():
                    turned[k] = Rule((Interval(column, high),), -rule.outcome)
                    base += rule.outcome
    return [*turned, Rule((), base)]


def _merge_equal(rules: Sequence[Rule], values: Floats) -> list[Rule]:
    """Add up the points of rules that fit the same rows. The ridge penalty favours halves."""
    merged: dict[bytes, Rule] = {}
    for rule in rules[:-1]:
        first = merged.get(key := rule.covers(values).tobytes(), Rule(rule.conditions, 0.0))
        merged[key] = Rule(first.conditions, first.outcome + rule.outcome)
    return [*merged.values(), rules[-1]]


def _drop_pointless(rules: Sequence[Rule], points: Floats) -> tuple[Rule, ...]:
    return tuple(r for r in with_outcomes(rules, points) if r.outcome or not r.conditions)


def _reading_order(rule: Rule, ranks: Mapping[int, int]) -> tuple[object, ...]:
    """Put rules on one column first, the most important column leading, each by rising bounds."""
    intervals = [c for c in rule.conditions if isinstance(c, Interval)]
    ends = [end for c in intervals for end in (c.low, c.high) if end > -np.inf]
    return len(rule.conditions), sorted(ranks[c.column] for c in rule.conditions), ends


def _to_whole_points(points: Floats, covered: Singles, is_chosen: Mask) -> Floats:
    """Scale and round points. The base puts 0 where the fewest rows fall on the wrong side."""
    whole = np.rint(points / (np.abs(points[:-1]).max(initial=0) or 1.0) * _MOST_POINTS)
    totals = whole @ covered
    nearest_first = sorted(range(-_MOST_POINTS, _MOST_POINTS), key=abs)
    whole[-1] -= min(nearest_first, key=lambda cut: np.count_nonzero((totals >= cut) != is_chosen))
    return whole


def _calibrate(totals: Floats, chances: Floats, threshold: float) -> tuple[Floats, Floats]:
    """Return round edges between bands of totals, and the model's mean chance in each band."""
    low, high = np.quantile(totals, [0.0005, 0.9995])
    width = next((w for w in _BAND_WIDTHS if high - low <= _MOST_BANDS * w), _BAND_WIDTHS[-1])
    edges = np.union1d(width * np.arange(low // width + 1, high // width + 1), [0.0])
    bands = np.searchsorted(edges, totals, "right")
    filled, sizes = np.unique(bands, return_counts=True)
    means = np.maximum.accumulate(np.bincount(bands, chances)[filled] / sizes)
    means = np.interp(np.arange(len(edges) + 1), filled, means)  # for bands without a row
    is_chosen = np.append(-1, edges) >= 0
    means = np.where(is_chosen, means.clip(threshold), means.clip(0, threshold * 0.999))
    # Where the model is all but sure, neighbors read alike and are joined.
    differs = (np.diff(np.round(means, 3)) > 0) | (edges == 0)
    return edges[differs], means[np.append(True, differs)]


@dataclass(frozen=True, eq=False)
class LinearFit:
    """A weighted least-squares or logistic fit, on columns of 0 and 1."""

    covered: Singles
    """(rules, rows): 1 where a row meets a premise. The base comes last."""
    points: Floats
    loss: float
    """Squared error or deviance, with the ridge penalty."""
    curvatures: Singles
    """(rows,): the weights of a Newton step from here."""
    residuals: Singles
    """(rows,): weighted."""


def fit_points(covered: Singles, examples: Examples, start: Floats, n_steps: int) -> LinearFit:
    """Take Newton steps from `start`."""
    ridge = np.append(np.full(len(covered) - 1, _RIDGE), 1e-12)

    def assess(points: Floats) -> LinearFit:
        y_pred: Array = points.astype(np.float32) @ covered
        loss = examples.losses(y_pred).sum() + ridge @ points**2
        curvatures = examples.weights
        if examples.is_logistic:
            y_pred = 0.5 + 0.5 * np.tanh(y_pred / 2)
            curvatures = curvatures * (y_pred * (1 - y_pred) + 1e-6)
        residuals = examples.weights * (examples.outcomes - y_pred)
        return LinearFit(covered, points, loss, *np.array([curvatures, residuals], np.float32))

    fit = assess(start)
    for _ in range(n_steps if examples.is_logistic else 1):
        hessian = covered * fit.curvatures @ covered.T + np.diag(ridge)
        step = np.linalg.solve(hessian, covered @ fit.residuals - ridge * fit.points)
        trials = (assess(fit.points + step / 2**k) for k in range(8))  # a full step may overshoot
        fit = next((trial for trial in trials if trial.loss <= fit.loss + 1e-7), fit)
    return fit


@kernel
def sum_by_bin(bins: NDArray[np.uint8], rows: Indices, vectors: Singles, sums: Singles) -> None:
    """Add the vectors of these rows to `sums`, (columns, BINS, length)."""
    for row in rows:
        for column in range(bins.shape[1]):
            total, vector = sums[column, bins[row, column]], vectors[row]
            for k in range(len(vector)):
                total[k] += vector[k]


class PointsSearch:
    """The search for the scorecard that best fits standardized numbers, or probabilities."""

    def __init__(
        self,
        examples: Examples,
        binnings: Sequence[Binning],
        budget: RuleBudget,
        rng: np.random.Generator,
    ) -> None:
        self._examples, self._binnings, self._budget, self._rng = examples, binnings, budget, rng
        self._data = bin_examples(examples, binnings)
        self._bins = self._data.bins[: len(examples.weights)]
        self._unit = examples.baseline_loss
        """Penalties are fractions of this."""

    def run(self) -> list[Rule]:
        """Return the rules with their unrounded points, and the base as a last rule."""
        base = np.ones((1, len(self._bins)), dtype=np.float32)
        premises: list[Premise] = []
        fit = fit_points(base, self._examples, np.array([self._examples.baseline]), 1)
        for _ in range(_STEPS if self._unit > 1e-9 else 0):
            order = self._rng.permutation(len(premises))
            removed, kept = np.split(order, [self._rng.integers(1, 4)])
            trial, rows = [premises[k] for k in kept], np.append(kept, -1)
            trial_fit = fit_points(fit.covered[rows], self._examples, fit.points[rows], 3)
            while premise := self._propose(trial, trial_fit, [premises[k] for k in removed]):
                trial.insert(0, premise)
                covered = np.vstack([self._covers(premise), trial_fit.covered])
                trial_fit = fit_points(covered, self._examples, np.append(0, trial_fit.points), 2)
            if trial_fit.loss + self._penalty(trial) < fit.loss + self._penalty(premises):
                premises, fit = trial, trial_fit
        return list(map(self._to_rule, [*premises, {}], fit.points.tolist()))

    def _to_rule(self, premise: Premise, points: float) -> Rule:
        places = sorted(premise, key=lambda k: self._binnings[k].column)
        return Rule(tuple(self._binnings[k].to_condition(premise[k]) for k in places), points)

    def _penalty(self, premises: Sequence[Premise]) -> float:
        penalty = 0.0
        for column, allowed in (condition for premise in premises for condition in premise.items()):
            levels = self._data.level_penalties[column]
            penalty += self._budget.condition_penalty + min(levels @ allowed, levels @ ~allowed)
        return penalty * self._unit

    def _covers(self, premise: Premise) -> Mask:
        return self._to_rule(premise, 0.0).covers(self._examples.values)

    def _propose(self, premises: list[Premise], fit: LinearFit, removed: list[Premise]) -> Premise:
        """Return the premise that gains most for each condition; an empty one if none fits or pays.

        Parts of `removed` may be used again.
        """
        room = self._budget.max_conditions - sum(map(len, premises))
        if not room or len(premises) >= min(self._budget.max_rules, _MAX_RULES):
            return {}
        weighted = fit.covered * fit.curvatures
        variances, axes = np.linalg.eigh(weighted @ fit.covered.T)
        whitening = axes / np.sqrt(variances.clip(0) + np.float32(_RIDGE))
        vectors = np.column_stack([fit.residuals, fit.curvatures, weighted.T @ whitening])

        found = [self._extend({}, vectors)]
        if room > 1:
            parents = [_without(p, k) for p in removed for k in p if 1 < len(p) <= room]
            parents += [p for p in removed if len(p) < min(room, _MAX_RULE_LENGTH)]
            parents = [parents[k] for k in self._rng.permutation(len(parents))[:_PARENTS]]
            parents += [
                self._draw_parent(premises, room) for _ in range(len(parents), _PARENTS + 1)
            ]
            gain, longer = max((self._extend(p, vectors) for p in parents), key=itemgetter(0))
            # The last condition was chosen for the first. Now the first is chosen for the last.
            found += [(gain, longer), self._extend(_without(longer, next(iter(longer))), vectors)]
        gain, premise = max(found, key=itemgetter(0))
        return premise if gain > 0 else {}

    def _draw_parent(self, premises: list[Premise], room: int) -> Premise:
        """Return a premise to extend: one in use, a part of one, or else half of a column."""
        if not premises or self._rng.random() < 0.2:
            column = int(self._rng.integers(len(self._binnings)))
            return {column: np.arange(BINS) < len(self._binnings[column]) // 2}
        premise = premises[self._rng.integers(len(premises))]
        length = self._rng.integers(1, min(room, _MAX_RULE_LENGTH))
        return {k: premise[k] for k in self._rng.permutation(list(premise))[:length].tolist()}

    def _extend(self, parent: Premise, vectors: Singles) -> tuple[float, Premise]:
        """Add the best condition to a premise. Return the net gain per condition, and the premise.

        With all points refitted, a rule gains (sum of its residuals)^2 over that part of its
        weight which the other rules do not explain. Running sums give this for every run of bins.
        """
        sums = np.zeros((len(self._binnings), BINS, vectors.shape[1]), dtype=np.float32)
        sum_by_bin(self._bins, np.flatnonzero(self._covers(parent)), vectors, sums)
        means = sums[:, :, 0] / (sums[:, :, 1] + _RIDGE)  # levels are put in the order of these
        order = np.argsort(np.where(self._data.is_ordered[:, None], np.arange(BINS), means), axis=1)
        # A run may take in the last bin, which for numbers holds missing values, at either end.
        order = np.pad(order, ((0, 0), (2, 0)), "wrap")
        below = sums[np.arange(len(order))[:, None], order].cumsum(axis=1)
        below -= below[:, :1]
        # A run's gain is entry [column, a, b], for the bins order[a + 1] to order[b].
        residuals, weights, projections = below[:, :, 0], below[:, :, 1], below[:, :, 2:]
        lengths = np.einsum("cbk,cbk->cb", projections, projections)
        unexplained = 2 * projections @ projections.transpose(0, 2, 1)
        unexplained += (weights - lengths)[:, None, :]
        unexplained -= (weights + lengths)[:, :, None]
        gains = (residuals[:, None, :] - residuals[:, :, None]) ** 2
        gains /= np.abs(unexplained) + np.float32(_RIDGE)
        for k in np.flatnonzero(self._data.level_penalties.any(axis=1)):
            named = (self._data.level_penalties[k, order[k]] * self._unit).cumsum()
            inside = named - named[:, None]
            gains[k] -= np.minimum(inside, named[-1] - named[1] - inside).clip(0)
        gains += _NO_RUN
        gains[list(parent)] = -np.inf
        column, start, stop = map(int, np.unravel_index(gains.argmax(), gains.shape))
        allowed = np.zeros(BINS, dtype=bool)
        allowed[order[column, start + 1 : stop + 1]] = True
        penalty = self._penalty([parent]) + self._budget.condition_penalty * self._unit
        premise = parent | {column: allowed}
        return (gains[column, start, stop] - penalty) / len(premise), premise


def _without(premise: Premise, column: int) -> Premise:
    return {k: allowed for k, allowed in premise.items() if k != column}
