"""NeuroRule's steps 1 to 4: a small tanh network on binary inputs, which learns from the model.

An input *bit* is a condition: x >= cut, one level, or a missing value.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from plainprop.arrays import Floats, Indices, Mask
from plainprop.data.schema import Column
from plainprop.explain.links import PROBE_ROWS, SparseNetwork, cut_links, schedule_cuts
from plainprop.explain.rules.binning import fit_centers, kmeans_path, nearest_center
from plainprop.explain.rules.conditions import Condition, Interval, LevelSet
from plainprop.explain.rules.rounding import round_between
from plainprop.explain.rules.teacher import Examples, Teacher, find_boundaries, rank_columns
from plainprop.nn import backprop
from plainprop.nn.backprop import output_error, row_losses
from plainprop.nn.network import Network

_MAX_CUTS = 6
_MAX_LEVELS = 24
_MAX_BITS = 300
_CUT_TOLERANCE = 0.01
"""How far a boundary may typically lie from its cut, as a fraction of the rows."""
_PROBE_BANDS = 5
"""A numeric target has no class boundaries, so those between this many bands serve."""

_MAX_ROWS = 8_000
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


def choose_bits(teacher: Teacher, examples: Examples) -> list[Condition]:
    """Return the input bits. A column gets more cuts the more often it changes the outcome."""
    centers = np.arange(examples.n_classes, dtype=np.float64)
    if not examples.n_classes:
        centers = fit_centers(examples.outcomes, examples.weights, _PROBE_BANDS)

    def classify(values: Floats) -> Indices:
        return nearest_center(centers, teacher.outcomes(values))

    columns = rank_columns(teacher, examples)
    numbers = [k for k in columns if teacher.schema.columns[k].kind != "category"]
    boundaries = {k: find_boundaries(classify, examples, k, len(columns)) for k in numbers}
    most_boundaries = max([1, *map(len, boundaries.values())])
    bits: list[Condition] = []
    for k in columns:
        column, cells = teacher.schema.columns[k], examples.values[:, k]
        is_known = ~np.isnan(cells)
        if k in numbers:
            n_cuts = math.ceil(_MAX_CUTS * math.sqrt(len(boundaries[k]) / most_boundaries))
            cuts = set(_cluster_boundaries(boundaries[k], np.sort(cells[is_known]), n_cuts, column))
            bits += [Interval(k, cut, or_missing=column.typical >= cut) for cut in sorted(cuts)]
            is_missing: Condition = Interval(k, np.inf, np.inf, or_missing=True)
        else:
            bits += [LevelSet(k, frozenset({n})) for n in _common_levels(cells, examples.weights)]
            is_missing = LevelSet(k, frozenset(), or_missing=True)
        if not is_known.all():
            bits.append(is_missing)
    # Of too many bits, those of the least important columns go.
    return sorted(bits[:_MAX_BITS], key=lambda bit: bit.column)


def _cluster_boundaries(
    boundaries: Floats, rising: Floats, max_cuts: int, column: Column
) -> Iterator[float]:
    """Yield a round cut near the median of each cluster. `rising` is the column's sorted cells."""
    if not len(boundaries) or rising[0] == rising[-1]:
        return
    # Ranks are clustered, so that a long tail does not draw the cuts to it.
    ranks = np.searchsorted(rising, boundaries).clip(1, len(rising) - 1).astype(np.float64)
    reach = round(_CUT_TOLERANCE * len(rising))
    clusters = nearest_center(fit_centers(ranks, np.ones(len(ranks)), max_cuts, reach), ranks)
    for cluster in np.unique(clusters):
        first, median, third = np.quantile(ranks[clusters == cluster], [0.25, 0.5, 0.75])
        low = rising[int(max(first, median - reach)) - 1]
        high = rising[int(min(third, median + reach))]
        if low < high:
            yield round_between(float(low), float(high), column)


def _common_levels(cells: Floats, weights: Floats) -> list[int]:
    """Return the levels that get a bit. Of just two, one says it all."""
    commonest = _by_frequency(cells[cells >= 0], weights[cells >= 0])
    return sorted(commonest[: 1 if len(commonest) == 2 else _MAX_LEVELS].tolist())


def _by_frequency(codes: Floats, weights: Floats) -> Indices:
    """Return the codes that occur, the commonest first."""
    totals = np.bincount(codes.astype(np.int64), weights)
    return np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]


def sample_examples(examples: Examples, rng: np.random.Generator) -> Examples:
    """Thin the examples by priority sampling: heavy rows all stay, light ones stand for others."""
    if len(examples.weights) <= _MAX_ROWS:
        return examples
    priorities = examples.weights / (1.0 - rng.random(len(examples.weights)))
    threshold = np.sort(priorities)[-_MAX_ROWS - 1]
    rows = np.flatnonzero(priorities > threshold)
    weights = np.maximum(examples.weights[rows], threshold)
    weights /= weights.sum()
    return replace(
        examples, values=examples.values[rows], outcomes=examples.outcomes[rows], weights=weights
    )


@dataclass(frozen=True, eq=False)
class BinarizedDataset:
    """The examples as the student sees them."""

    values: Floats
    """(rows, columns)"""
    bits: Mask
    """(rows, inputs)"""
    targets: Floats
    """(rows, outputs): the one-hot class, or the scaled number."""
    weights: Floats
    outcomes: Floats
    """What the student can say: the commonest classes, or a few numbers in the user's units."""
    losses: Floats
    """(rows, outcomes): the loss of saying each, as a fraction of the baseline's total."""
    scaled_outcomes: Floats | None
    """For a numeric target, the outcomes on the scale of `targets`."""

    def decide(self, network: Network, hidden: Floats) -> Indices:
        """Return what the network says, as positions in `outcomes`, given its hidden outputs."""
        outputs = backprop.forward(network.layers[1:], network.activations[1:], hidden).outputs[0]
        if self.scaled_outcomes is not None:
            return nearest_center(self.scaled_outcomes, outputs[:, 0])
        return (
            outputs.argmax(axis=1) if outputs.shape[1] > 1 else (outputs[:, 0] >= 0.5).astype(int)
        )

    def loss(self, network: Network, hidden: Floats) -> float:
        """Return the loss of what the network says, given its hidden outputs."""
        return float(self.losses[np.arange(len(hidden)), self.decide(network, hidden)].sum())

    def merge_rows(self, inputs: Indices, keys: NDArray[np.generic]) -> "BinarizedDataset":
        """Keep only these bits, and one row for all that have the same row of `keys`."""
        first, groups = unique_rows(keys)

        def sum_groups(matrix: Floats) -> Floats:
            return np.column_stack([np.bincount(groups, column) for column in matrix.T])

        weights = sum_groups(self.weights[:, None])[:, 0]
        return replace(
            self,
            values=self.values[first],
            bits=self.bits[first][:, inputs],
            targets=sum_groups(self.targets * self.weights[:, None]) / weights[:, None],
            weights=weights,
            losses=sum_groups(self.losses),
        )


def unique_rows(keys: NDArray[np.generic]) -> tuple[Indices, Indices]:
    """Return the first row of each kind and each row's kind, for a matrix of numbers below 256."""
    rows = np.ascontiguousarray(keys, dtype=np.uint8).view(f"V{keys.shape[1]}")[:, 0]
    return np.unique(rows, return_index=True, return_inverse=True)[1:]


def binarize(examples: Examples, bits: Sequence[Condition]) -> BinarizedDataset:
    """Encode the examples for the student."""
    y = examples.outcomes[:, None]
    if examples.n_classes:
        outcomes = _by_frequency(examples.outcomes, examples.weights)[:_MAX_CLASSES].astype(float)
        targets = (y == (outcomes[1:] if len(outcomes) == 2 else outcomes)).astype(float)
        scaled_outcomes = None
    else:
        outcomes = fit_centers(examples.outcomes, examples.weights, _MAX_BANDS)
        targets = (y - examples.offset) / examples.scale * _TARGET_STD
        scaled_outcomes = (outcomes - examples.offset) / examples.scale * _TARGET_STD
    inputs = np.column_stack([bit.meets(examples.values[:, bit.column]) for bit in bits])
    losses = np.column_stack([examples.losses(outcome) for outcome in outcomes])
    losses /= examples.baseline_loss or 1.0
    return BinarizedDataset(
        examples.values, inputs, targets, examples.weights, outcomes, losses, scaled_outcomes
    )


def prune_student(dataset: BinarizedDataset, rng: np.random.Generator) -> Iterator[SparseNetwork]:
    """Train a student, then cut and retrain it again and again. Yield it at each settled size."""
    probe = dataset.bits[:PROBE_ROWS].astype(np.float64)
    student = _train_student(init_student(dataset, rng), dataset, _FIRST_ITERATIONS)
    while True:
        weights = np.concatenate(student.network.weights, axis=None)
        # Negligible links go first, but at most three in four between two trainings.
        n_links = max(int((np.abs(weights) > _NEGLIGIBLE_WEIGHT).sum()), student.n_links // 4)
        if n_links >= 0.95 * student.n_links:  # hardly any are negligible
            yield student
            n_links = next(schedule_cuts(student.n_links), 0)
        smaller = cut_links(student, probe, n_links, dataset.scaled_outcomes is None)
        if smaller is None:
            return
        student = _train_student(smaller, dataset, _ITERATIONS_AFTER_CUT)


def init_student(dataset: BinarizedDataset, rng: np.random.Generator) -> SparseNetwork:
    """Return a fully linked student with random weights, and net inputs of about 0 on average."""
    n_inputs, n_outputs = dataset.bits.shape[1], dataset.targets.shape[1]
    n_hidden = 8 + n_outputs // 3
    first = rng.normal(0, n_inputs**-0.5, (n_inputs, n_hidden))
    last = rng.normal(0, 0.5, (n_hidden, n_outputs))
    biases = rng.normal(0, 0.3, n_hidden) - dataset.weights @ dataset.bits @ first
    output = "softmax" if n_outputs > 1 else "sigmoid"
    if dataset.scaled_outcomes is not None:
        output = "linear"
    network = Network([first, last], [biases, np.zeros(n_outputs)], "tanh", output)
    return SparseNetwork(network, np.arange(n_inputs))


def _train_student(
    student: SparseNetwork, dataset: BinarizedDataset, iterations: int
) -> SparseNetwork:
    from scipy.optimize import minimize  # slow to import

    patterns = dataset.merge_rows(student.inputs, dataset.bits[:, student.inputs])
    loss = PenalizedLoss(student.network, patterns)
    fitted = minimize(
        loss, loss.start, jac=True, method="L-BFGS-B", options={"maxiter": iterations}
    )
    return replace(student, network=loss.to_network(fitted.x))


class PenalizedLoss:
    """The student's objective, as a function of one vector: its links' weights, then its biases.

    It works in float32, and on centered bits, which condition the search far better.
    """

    def __init__(self, network: Network, dataset: BinarizedDataset) -> None:
        self._network = network
        self._links = [weights != 0 for weights in network.weights]
        self._loss = "cross_entropy" if dataset.scaled_outcomes is None else "squared"
        self._means = dataset.weights @ dataset.bits
        self._inputs = (dataset.bits - self._means).astype(np.float32)
        self._targets = dataset.targets.astype(np.float32)
        # Where one class has nearly all the rows the penalty would win, so the loss is scaled up.
        deviations = dataset.targets - dataset.weights @ dataset.targets
        variance = dataset.weights @ (deviations**2).sum(axis=1)
        self._weights = (dataset.weights * 0.2 / np.clip(variance, 1e-3, 0.2)).astype(np.float32)
        self.start = self._flatten(_shift_inputs(network.layers, self._means))

    def __call__(self, vector: Floats) -> tuple[float, Floats]:
        """Return the objective and its gradient."""
        layers, activations = self._unflatten(vector), self._network.activations
        signals = backprop.forward(layers, activations, self._inputs)
        at_output = (self._loss, activations[-1], signals.net_inputs[-1], self._targets)
        loss = self._weights @ row_losses(*at_output).astype(np.float64)
        last_error = self._weights[:, None] * output_error(*at_output)
        errors = backprop.propagate(layers, activations, signals, last_error)
        gradient = -self._flatten(backprop.weight_gradients(self._inputs, signals, errors))

        # The penalty is e1 sum 10w^2 / (1 + 10w^2) + e2 sum w^2. Its first part counts the links.
        w = vector[: self._network.n_links]
        counts = 10 * w**2 / (1 + 10 * w**2)
        gradient[: len(w)] += _COUNT_PENALTY * 20 * w * (1 - counts) ** 2 + 2 * _L2_PENALTY * w
        return float(loss + _COUNT_PENALTY * counts.sum() + _L2_PENALTY * w @ w), gradient

    def to_network(self, vector: Floats) -> Network:
        """Return the network, on plain bits, that a vector stands for."""
        return self._network.with_layers(_shift_inputs(self._unflatten(vector), -self._means))

    def _flatten(self, layers: list[backprop.Layer]) -> Floats:
        links = [layer.weights[mask] for layer, mask in zip(layers, self._links, strict=True)]
        return np.concatenate([*links, *(layer.biases for layer in layers)], dtype=np.float64)

    def _unflatten(self, vector: Floats) -> list[backprop.Layer]:
        sizes = [*(int(mask.sum()) for mask in self._links), self._network.sizes[1]]
        parts = np.split(vector.astype(np.float32), np.cumsum(sizes))
        layers = []
        for mask, links, biases in zip(self._links, parts[:2], parts[2:], strict=True):
            layers.append(backprop.Layer(np.zeros(mask.shape, np.float32), biases))
            layers[-1].weights[mask] = links
        return layers


def _shift_inputs(layers: list[backprop.Layer], means: Floats) -> list[backprop.Layer]:
    """Return the same network for inputs that have had `means` taken off."""
    first, last = layers
    return [first._replace(biases=first.biases + means @ first.weights), last]


def cluster_units(network: Network, hidden: Floats, dataset: BinarizedDataset) -> list[Floats]:
    """Return for each hidden unit the fewest common outputs that keep the network's accuracy."""
    clustered = hidden.copy()
    loss = dataset.loss(network, hidden)
    chosen = []
    for unit, outputs in enumerate(hidden.T):
        # All the units together may add 5% to the loss, and 1% of the baseline's.
        allowed_loss = loss + (0.05 * loss + 0.01) / hidden.shape[1]
        for centers in kmeans_path(outputs, dataset.weights, _MAX_CLUSTERS):
            clustered[:, unit] = centers[nearest_center(centers, outputs)]
            loss = dataset.loss(network, clustered)
            if loss <= allowed_loss:
                break
        chosen.append(centers)
    return chosen
