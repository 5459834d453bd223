"""NeuroRule's steps 1 to 4: a small tanh network on binary inputs, which learns from the model.

An input *bit* is a condition: x >= cut, one level, or a missing value.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Floats, Indices
from plainprop.explain.links import PROBE_ROWS, SparseNetwork, cut_links, schedule_cuts
from plainprop.explain.rules.boxes import RuleBudget
from plainprop.explain.rules.examples import Examples, Teacher, choose_bins
from plainprop.explain.rules.local_search import ListSearch
from plainprop.explain.rules.rounding import round_rules
from plainprop.explain.rules.rule_list import Condition, Interval, LevelSet
from plainprop.nn import backprop
from plainprop.nn.backprop import Layer, row_losses
from plainprop.nn.network import Network

_CUTS_BUDGET = RuleBudget(30, 30, 0.002)
"""Of the list whose thresholds become the bits."""
_MAX_LEVELS = 24
_MAX_BITS = 300

_MAX_CLASSES = 32
_MAX_BANDS = 9
_TARGET_STD = 3.0
"""Numeric targets are scaled to this, at which the same penalties suit them and classes."""

_COUNT_PENALTY = 1e-3
_L2_PENALTY = 2e-5
_NEGLIGIBLE_WEIGHT = 0.12
"""The penalty is driving a weight below this to 0."""
_FIRST_ITERATIONS = 100
_ITERATIONS_AFTER_CUT = 30
_MAX_CLUSTERS = 6
_KMEANS_SLOTS = 200
"""Values nearer than the range over this are never parted, which bounds the work."""


def choose_bits(teacher: Teacher, examples: Examples, rng: np.random.Generator) -> list[Condition]:
    """Return the input bits, for the columns and the thresholds that a long list of rules tests."""
    schema, binnings = teacher.model.schema, choose_bins(teacher, examples)
    _, rules = ListSearch(binnings, teacher.model.options.n_jobs, rng).fit(examples, _CUTS_BUDGET)
    rules = round_rules(rules, schema, examples, examples, _CUTS_BUDGET.condition_penalty)
    bits: list[Condition] = []
    for k in (binning.column for binning in binnings):
        tests = [test for rule in rules for test in rule.conditions if test.column == k]
        column, cells = schema.columns[k], examples.values[:, k]
        is_missing: Condition = Interval(k, np.inf, np.inf, or_missing=True)
        ends = {
            end for test in tests if isinstance(test, Interval) for end in (test.low, test.high)
        }
        for cut in sorted(filter(math.isfinite, ends)):
            bits.append(Interval(k, cut, or_missing=column.typical >= cut))
        if tests and column.kind == "category":
            commonest = _by_frequency(cells[cells >= 0]).tolist()
            levels = commonest[: 1 if len(commonest) == 2 else _MAX_LEVELS]  # of two, one says all
            bits += [LevelSet(k, frozenset({level})) for level in sorted(levels)]
            is_missing = LevelSet(k, frozenset(), or_missing=True)
        if tests and np.isnan(cells).any():
            bits.append(is_missing)
    # Of too many bits, those of the least important columns go.
    return sorted(bits[:_MAX_BITS], key=lambda bit: bit.column)


def _by_frequency(codes: Floats) -> Indices:
    """Return the codes that occur, the commonest first."""
    totals = np.bincount(codes.astype(np.int64))
    return np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]


class StudentTrainer:
    """Trains, prunes and clusters students, on the examples as these bits see them."""

    def __init__(self, examples: Examples, bits: Sequence[Condition]) -> None:
        self.examples, self.bits = examples, bits
        self.inputs = np.column_stack([bit.meets(examples.values[:, bit.column]) for bit in bits])
        y = examples.outcomes[:, None]
        # A student can say the commonest classes, or a few numbers in the user's units.
        if examples.n_classes:
            outcomes = _by_frequency(examples.outcomes)[:_MAX_CLASSES].astype(float)
            self.targets = (y == (outcomes[1:] if len(outcomes) == 2 else outcomes)).astype(float)
        else:
            *_, outcomes = kmeans_path(examples.outcomes, examples.weights, _MAX_BANDS)
            self.targets = (y - examples.offset) / examples.scale * _TARGET_STD
        self._outcomes = outcomes

    def decide(self, network: Network, hidden: Floats) -> Floats:
        """Return the outcomes that the network gives, from its hidden outputs."""
        outputs = backprop.forward(network.layers[1:], network.activations[1:], hidden).outputs[0]
        if not self.examples.n_classes:
            numbers = self.examples.offset + outputs[:, 0] / _TARGET_STD * self.examples.scale
            return self._outcomes[nearest_center(self._outcomes, numbers)]
        if outputs.shape[1] == 1:
            return np.where(outputs[:, 0] >= 0.5, self._outcomes[-1], self._outcomes[0])
        return self._outcomes[outputs.argmax(axis=1)]

    def loss(self, network: Network, hidden: Floats) -> float:
        """Return the loss of those outcomes, as a fraction of the baseline's."""
        return self.examples.relative_loss(self.decide(network, hidden))

    def start(self, rng: np.random.Generator) -> SparseNetwork:
        """Return a fully linked student with random weights, and mean net inputs of about 0."""
        n_inputs, n_outputs = len(self.bits), self.targets.shape[1]
        n_hidden = 8 + n_outputs // 3
        first = rng.normal(0, n_inputs**-0.5, (n_inputs, n_hidden))
        last = rng.normal(0, 0.5, (n_hidden, n_outputs))
        biases = rng.normal(0, 0.3, n_hidden) - self.examples.weights @ self.inputs @ first
        output = "softmax" if n_outputs > 1 else "sigmoid" if self.examples.n_classes else "linear"
        network = Network([first, last], [biases, np.zeros(n_outputs)], "tanh", output)
        return SparseNetwork(network, np.arange(n_inputs))

    def prune(self, rng: np.random.Generator) -> Iterator[SparseNetwork]:
        """Train a student, then cut and retrain it repeatedly. Yield it at each settled size."""
        probe = self.inputs[:PROBE_ROWS].astype(np.float64)
        student = PenalizedLoss(self.start(rng), self).minimize(_FIRST_ITERATIONS)
        while True:
            weights = np.concatenate(student.network.weights, axis=None)
            # Negligible links go first, but at most three in four between two trainings.
            n_links = max(int((np.abs(weights) > _NEGLIGIBLE_WEIGHT).sum()), student.n_links // 4)
            if n_links >= 0.95 * student.n_links:  # hardly any are negligible
                yield student
                n_links = next(schedule_cuts(student.n_links), 0)
            smaller = cut_links(student, probe, n_links, by_doubt=self.examples.n_classes > 0)
            if smaller is None:
                return
            student = PenalizedLoss(smaller, self).minimize(_ITERATIONS_AFTER_CUT)

    def cluster_units(self, network: Network, hidden: Floats) -> list[Floats]:
        """Return for each hidden unit the fewest common outputs that keep the accuracy."""
        clustered = hidden.copy()
        loss = self.loss(network, hidden)
        chosen = []
        for unit, outputs in enumerate(hidden.T):
            # All the units together may add 5% to the loss, and 1% of the baseline's.
            allowed_loss = loss + (0.05 * loss + 0.01) / hidden.shape[1]
            for centers in kmeans_path(outputs, self.examples.weights, _MAX_CLUSTERS):
                clustered[:, unit] = centers[nearest_center(centers, outputs)]
                loss = self.loss(network, clustered)
                if loss <= allowed_loss:
                    break
            chosen.append(centers)
        return chosen


def unique_rows(keys: NDArray[np.generic]) -> tuple[Indices, Indices]:
    """Return the first row of each kind and each row's kind, for a matrix of numbers below 256."""
    rows = np.ascontiguousarray(keys, dtype=np.uint8).view(f"V{keys.shape[1]}")[:, 0]
    return np.unique(rows, return_index=True, return_inverse=True)[1:]


class PenalizedLoss:
    """The student's objective, as a function of one vector of its weights and biases.

    It works in float32, with rows of the same bits merged, and on centered bits, which condition
    the search far better.
    """

    def __init__(self, student: SparseNetwork, trainer: StudentTrainer) -> None:
        self._network, self._used = student.network, student.inputs
        self._loss = "cross_entropy" if trainer.examples.n_classes else "squared"
        bits, weights = trainer.inputs[:, student.inputs], trainer.examples.weights
        first, kinds = unique_rows(bits)
        self._means = weights @ bits
        self._inputs = (bits[first] - self._means).astype(np.float32)
        totals = np.bincount(kinds, weights)[:, None]
        sums = np.column_stack([np.bincount(kinds, weights * y) for y in trainer.targets.T])
        self._targets = (sums / totals).astype(np.float32)
        # Where one class has nearly all the rows the penalty would win, so the loss is scaled up.
        variance = weights @ ((trainer.targets - weights @ trainer.targets) ** 2).sum(axis=1)
        self._weights = (totals * 0.2 / np.clip(variance, 1e-3, 0.2)).astype(np.float32)
        (w1, b1), (w2, b2) = self._network.layers
        self.start = np.concatenate([w1, w2, b1 + self._means @ w1, b2], axis=None)

    def __call__(self, vector: Floats) -> tuple[float, Floats]:
        """Return the objective and its gradient."""
        layers, activations = self._unflatten(vector.astype(np.float32)), self._network.activations
        batch = (self._inputs, self._targets, self._weights)
        signals, _, (first, last) = backprop.backpropagate(layers, activations, self._loss, *batch)
        losses = row_losses(self._loss, activations[-1], signals.net_inputs[-1], self._targets)
        loss = self._weights[:, 0] @ losses.astype(np.float64)
        parts = [first.weights, last.weights, first.biases, last.biases]
        gradient = -np.concatenate(parts, axis=None, dtype=np.float64)

        # The penalty is e1 sum 10w^2 / (1 + 10w^2) + e2 sum w^2. Its first part counts the links.
        w = vector[: first.weights.size + last.weights.size]
        counts = 10 * w**2 / (1 + 10 * w**2)
        gradient[: len(w)] += _COUNT_PENALTY * 20 * w * (1 - counts) ** 2 + 2 * _L2_PENALTY * w
        gradient[: len(w)] *= self.start[: len(w)] != 0  # a cut link stays cut
        return float(loss + _COUNT_PENALTY * counts.sum() + _L2_PENALTY * w @ w), gradient

    def minimize(self, iterations: int) -> SparseNetwork:
        """Return the student, on plain bits again, after these iterations of L-BFGS."""
        from scipy.optimize import minimize  # slow to import

        options = {"maxiter": iterations}
        best = minimize(self, self.start, jac=True, method="L-BFGS-B", options=options)
        (weights, biases), last = self._unflatten(best.x)
        network = self._network.with_layers([(weights, biases - self._means @ weights), last])
        return SparseNetwork(network, self._used)

    def _unflatten(self, vector: NDArray[np.floating]) -> list[Layer]:
        first, last = self._network.weights
        w1, w2, b1, b2 = np.split(vector, np.cumsum([first.size, last.size, len(last)]))
        return [Layer(w1.reshape(first.shape), b1), Layer(w2.reshape(last.shape), b2)]


def nearest_center(centers: Floats, values: Floats) -> Indices:
    """Return for each value the position of the nearest of these rising centers."""
    return np.searchsorted(centers[:-1] / 2 + centers[1:] / 2, values)


def kmeans_path(values: Floats, weights: Floats, max_clusters: int) -> Iterator[Floats]:
    """Yield the rising centers of exact weighted k-means in one dimension, for k = 1, 2, ..."""
    lowest, width = values.min(), np.ptp(values) or 1.0
    places = (values - lowest) / width
    slots = np.unique((places * _KMEANS_SLOTS).astype(np.int64), return_inverse=True)[1]
    mass_below = np.append(0.0, np.bincount(slots, weights).cumsum())
    moment_below = np.append(0.0, np.bincount(slots, weights * places).cumsum())
    # Entry [a, b] is for a cluster of the slots a to b - 1. Least error is most mass * mean^2.
    masses = mass_below - mass_below[:, None]
    moments = moment_below - moment_below[:, None]
    merits = np.divide(moments**2, masses, out=np.full(masses.shape, -np.inf), where=masses > 0)
    # Dynamic programming: best[b] is the merit of the first b slots in k clusters.
    best = merits[0]
    last_starts: list[Indices] = []
    while best[-1] > -np.inf and len(last_starts) < max_clusters:
        ends = [len(best) - 1]
        for starts in reversed(last_starts):
            ends.insert(0, starts[ends[0]])
        clusters = ([0, *ends[:-1]], ends)
        yield lowest + width * moments[clusters] / masses[clusters]
        totals = best[:, None] + merits
        best = totals.max(axis=0)
        last_starts.append(totals.argmax(axis=0))
