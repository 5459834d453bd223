"""The method "neurorule": rules read out of a pruned network (Lu, Setiono and Liu, 1995).

The model is seldom small enough to read, so a student stands in for it. These are steps 5 to 8.
A *box* here is a rule's premise as the bins that it allows: a mask of (variables, BINS).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Indices, Mask
from plainprop.data.schema import Schema
from plainprop.explain.links import SparseNetwork
from plainprop.explain.rules.boxes import BINS, MISSING_BIN, RuleBudget, allocate_list, shorten_list
from plainprop.explain.rules.examples import (
    Binning,
    Examples,
    LevelBins,
    NumberBins,
    Teacher,
    bin_examples,
    decode_box,
    decode_rules,
)
from plainprop.explain.rules.rule_list import Condition, Derivation, Interval, LevelSet, Rule
from plainprop.explain.rules.student import StudentTrainer, choose_bits, nearest_center, unique_rows

_MAX_ROWS = 8_000
_MAX_LINKS = 120
_LINK_PENALTY = 0.0002
"""As a fraction of the baseline's loss: of two equally good lists, the smaller network's wins."""
_MAX_BOXES = 10
_MAX_UNCOVERED = 0.005
"""The fraction of the wanted weight that a cover may leave out."""
_MAX_PRODUCTS = 60
"""A premise that would multiply out to more rules than this is covered as a whole instead."""
_MAX_MERGED_RULES = 60


@dataclass(frozen=True, eq=False)
class Patterns:
    """Weighted rows of binned variables: a table's columns, or a network's hidden units."""

    binnings: Sequence[Binning]
    bins: Indices
    """(patterns, variables)"""
    weights: Floats

    def in_box(self, box: Mask) -> Mask:
        """Return which patterns lie in a box."""
        inside = np.ones(len(self.bins), dtype=bool)
        for variable in np.flatnonzero(~box.all(axis=1)):
            inside &= box[variable, self.bins[:, variable]]
        return inside

    def cover(self, is_wanted: Mask, variables: Sequence[int]) -> list[Mask]:
        """Return a few boxes that hold the wanted patterns, but for a light tail, and no others.

        They have conditions only on `variables`, which must be enough to tell what is wanted.
        """
        first, kinds = unique_rows(self.bins[:, variables])
        weights = np.bincount(kinds, self.weights).astype(np.float64)
        distinct = Patterns(self.binnings, self.bins[first], weights)
        is_wanted = is_wanted[first]
        uncovered = weights * is_wanted
        tolerance = _MAX_UNCOVERED * uncovered.sum()
        boxes: list[Mask] = []
        while uncovered.sum() > tolerance and len(boxes) < _MAX_BOXES:
            boxes.append(distinct._generalize(uncovered, is_wanted, np.array(variables)))
            uncovered[distinct.in_box(boxes[-1])] = 0.0
        return _drop_subsumed(boxes)

    def _generalize(self, uncovered: Floats, is_wanted: Mask, variables: Indices) -> Mask:
        """Widen a box around the heaviest uncovered pattern, while it holds no unwanted one."""
        seed = self.bins[uncovered.argmax(), variables]
        box = np.ones((len(self.binnings), BINS), dtype=bool)
        box[variables] = np.arange(BINS) == seed[:, None]
        # The conditions that keep out fewest unwanted patterns, and most uncovered ones, go first.
        unwanted = self.weights * ~is_wanted
        contrast = unwanted / (unwanted.sum() or 1.0) - uncovered / uncovered.sum()
        order = variables[np.argsort(contrast @ (self.bins[:, variables] != seed))]
        for may_widen in (False, True):  # first drop whole conditions, then widen the rest
            for variable in order:
                allowed = box[variable].copy()
                box[variable] = True
                inside, bins = self.in_box(box), self.bins[:, variable]
                has_unwanted = np.bincount(bins[inside & ~is_wanted], minlength=BINS) > 0
                if not has_unwanted.any():
                    continue
                if may_widen:
                    has_wanted = np.bincount(bins[inside & is_wanted], minlength=BINS) > 0
                    allowed = _widen(allowed, has_wanted, has_unwanted, self.binnings[variable])
                box[variable] = allowed
        return box


def _widen(allowed: Mask, has_wanted: Mask, has_unwanted: Mask, binning: Binning) -> Mask:
    """Add the levels that hold only wanted patterns, or extend a run up to the unwanted ones."""
    wider = allowed | (has_wanted & ~has_unwanted)
    if isinstance(binning, NumberBins):
        runs = np.cumsum(has_unwanted[:MISSING_BIN])
        in_same_run = np.isin(runs, runs[allowed[:MISSING_BIN]])
        wider[:MISSING_BIN] = in_same_run & ~has_unwanted[:MISSING_BIN]
    return wider


def _drop_subsumed(boxes: Sequence[Mask]) -> list[Mask]:
    """Return the boxes that lie inside no other."""
    kept: list[Mask] = []
    for box in sorted(boxes, key=np.count_nonzero, reverse=True):
        if all((box & ~other).any() for other in kept):
            kept.append(box)
    return kept


class NetworkRules:
    """The rules that a student follows: from inputs to hidden units, on to outcomes, and merged."""

    def __init__(self, student: SparseNetwork, trainer: StudentTrainer, schema: Schema) -> None:
        network, bits = student.network, [trainer.bits[k] for k in student.inputs]
        self.binnings = _bins_of_bits(bits, schema)
        hidden = np.tanh(trainer.inputs[:, student.inputs] @ network.weights[0] + network.biases[0])
        self.network_loss = trainer.loss(network, hidden)
        centers = trainer.cluster_units(network, hidden)
        self.derivation = Derivation(network, bits, centers)

        # From here on, one row stands for all that have the same bins.
        values = trainer.examples.values
        bins = np.column_stack([b.assign(values[:, b.column]) for b in self.binnings])
        first, kinds = unique_rows(bins)
        weights = np.bincount(kinds, trainer.examples.weights).astype(np.float64)
        self._inputs = Patterns(self.binnings, bins[first], weights)
        clusters = np.column_stack(list(map(nearest_center, centers, hidden[first].T)))
        clustered = np.column_stack(list(map(np.take, centers, clusters.T)))
        decisions = trainer.decide(network, clustered)
        # A condition on a hidden unit is an interval of its clusters' numbers.
        unit_bins = [NumberBins(k, np.arange(1.0, len(c))) for k, c in enumerate(centers)]
        self._hidden = Patterns(unit_bins, clusters, weights)

        self._input_boxes: dict[Condition, list[Mask]] = {}
        self.merged: list[tuple[Mask, float]] = []
        """Boxes on the inputs, with their outcomes."""
        totals = {y: weights @ (decisions == y) for y in np.unique(decisions).tolist()}
        for outcome in totals:
            for box in self._hidden.cover(decisions == outcome, range(len(unit_bins))):
                self.derivation.hidden_rules.append(Rule(decode_box(box, unit_bins), outcome))
                self.merged += [(merged, outcome) for merged in self._merge(box)]
        self.derivation.n_merged = len(self.merged)
        self._default = max(totals, key=lambda outcome: totals[outcome])

        def importance(rule: tuple[Mask, float]) -> float:
            """Return the weight that a rule covers, which counts for more with a rare outcome."""
            box, outcome = rule
            return weights @ self._inputs.in_box(box) / totals[outcome] ** 0.5

        self.merged.sort(key=importance, reverse=True)

    def _merge(self, hidden_box: Mask) -> list[Mask]:
        """Return a premise on hidden units as boxes on the inputs."""
        premise = decode_box(hidden_box, self._hidden.binnings)
        for state in premise:
            if state not in self._input_boxes:
                is_met = state.meets(self._hidden.bins[:, state.column].astype(float))
                boxes = self._input_boxes[state] = self._cover_inputs(is_met, [state])
                self.derivation.input_rules[state] = [decode_box(b, self.binnings) for b in boxes]
        products = [np.ones((len(self.binnings), BINS), dtype=bool)]
        for boxes in sorted((self._input_boxes[state] for state in premise), key=len):
            if len(products) * len(boxes) > _MAX_PRODUCTS:
                self.derivation.n_covered_whole += 1
                return self._cover_inputs(self._hidden.in_box(hidden_box), premise)
            both = (product & box for product in products for box in boxes)
            products = _drop_subsumed([box for box in both if self._inputs.in_box(box).any()])
        return products

    def _cover_inputs(self, is_wanted: Mask, states: Sequence[Condition]) -> list[Mask]:
        """Cover the wanted patterns by conditions on the columns that feed these hidden units."""
        weights = self.derivation.network.weights[0][:, [state.column for state in states]]
        columns = {self.derivation.bits[k].column for k in np.nonzero(weights)[0].tolist()}
        variables = [k for k, binning in enumerate(self.binnings) if binning.column in columns]
        return self._inputs.cover(is_wanted, variables)

    def shorten(self, examples: Examples, budget: RuleBudget) -> tuple[float, list[Rule]]:
        """Cut the merged rules down to a list within the budget. Return its cost, and the list."""
        data = bin_examples(examples, self.binnings)
        merged = self.merged[:_MAX_MERGED_RULES]
        boxes = allocate_list(data, len(merged) + 1)
        boxes.n_rules[0] = len(merged)
        for k, (box, _) in enumerate(merged):
            boxes.masks[k] = box @ (1 << np.arange(BINS))
        outcomes = np.array([*(outcome for _, outcome in merged), self._default])
        boxes.outcomes[:] = (outcomes - examples.offset) / examples.scale
        cost = shorten_list(data, boxes, budget)
        return cost, decode_rules(boxes, self.binnings, examples)


def _bins_of_bits(bits: Sequence[Condition], schema: Schema) -> list[Binning]:
    """Return for each column that has bits the bins that they tell apart."""
    binnings: list[Binning] = []
    for k in sorted({bit.column for bit in bits}):
        own = [bit for bit in bits if bit.column == k]
        if schema.columns[k].kind == "category":
            levels = [level for bit in own if isinstance(bit, LevelSet) for level in bit.levels]
            bin_of_level = np.zeros(len(schema.columns[k].levels) + 1, dtype=np.int64)
            bin_of_level[1:][levels] = np.arange(1, len(levels) + 1)
            binnings.append(LevelBins(k, bin_of_level))
        else:
            cuts = [bit.low for bit in own if isinstance(bit, Interval) and bit.low < np.inf]
            binnings.append(NumberBins(k, np.sort(cuts)))
    return binnings


def find_network_rules(
    teacher: Teacher, examples: Examples, budget: RuleBudget, rng: np.random.Generator
) -> NetworkRules | None:
    """Return the rules of the pruned student that gives the best list; None if there is none."""
    if np.ptp(examples.outcomes) == 0 or not (bits := choose_bits(teacher, examples, rng)):
        return None
    trainer = StudentTrainer(examples.head(_MAX_ROWS), bits)
    # About 1.5 links a condition and 2 an output; but even a short list needs the whole picture.
    max_links = max(budget.max_conditions, 15) * 3 // 2 + 2 * trainer.targets.shape[1] + 8
    best, best_cost = None, np.inf
    for student in trainer.prune(rng):
        if student.n_links > min(max_links, _MAX_LINKS):
            continue
        rules = NetworkRules(student, trainer, teacher.model.schema)
        if rules.network_loss > best_cost:
            break  # a list seldom beats its own network, and the next networks are worse still
        cost = rules.shorten(trainer.examples, budget)[0] + _LINK_PENALTY * student.n_links
        if cost < best_cost:
            best, best_cost = rules, cost
    return best
