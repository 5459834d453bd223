"""The smallest network that stays within a tolerance of a model.

The model is pruned on all the rows. In step with it, the same pruning is rehearsed on each split
of the table, and the rehearsals' held-out rows say where to stop (see `tolerance`).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from operator import methodcaller
from typing import Any, TypeVar

import numpy as np

from plainprop.arrays import Floats, Indices
from plainprop.data.dataset import Dataset, make_dataset_like
from plainprop.data.fingerprint import fingerprint
from plainprop.data.profiles import refuse_infinities
from plainprop.ensemble.encoded import residual_sizes, resolve_seed
from plainprop.ensemble.fit import fit_ensemble
from plainprop.errors import PlainpropError, notify
from plainprop.explain.distilling import Manner, Start, Student, starts_for
from plainprop.explain.links import budgets
from plainprop.explain.tolerance import Basis, Examination, Verdict, expected_loss, plan_test
from plainprop.metadata import PruningSummary
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.parallel import map_threads, serial_blas, thread_count
from plainprop.text.formatting import counted

Item = TypeVar("Item")
Result = TypeVar("Result")

_FEW_LINKS = 300
"""Below this, one hidden layer does more with its links than several; above, it may not."""

_HOPELESS = 2.0
"""Pruning stops once the expected loss is this many tolerances."""

_ROWS_COMPARED = 4_000


@dataclass(frozen=True)
class Size:
    networks: int
    links: int
    hidden_units: int
    input_units: int
    columns: tuple[str, ...]
    """Those that have a link."""

    @classmethod
    def of(cls, model: Model) -> "Size":
        is_linked = np.any([network.weights[0].any(axis=1) for network in model.networks], axis=0)
        columns = np.unique(model.encoder.unit_columns[is_linked])
        hidden_units = sum(sum(network.sizes[1:-1]) for network in model.networks)
        names = tuple(model.schema.names[k] for k in columns)
        return cls(len(model.members), model.n_links, hidden_units, int(is_linked.sum()), names)


@dataclass(frozen=True)
class Check:
    """The scores on which the size was chosen."""

    basis: Basis
    """"stand-ins": the rows trained the model, so models trained without them took its place.
    "new rows": the model never saw them. "seen rows": the scores are not those of unseen rows."""
    rows: int
    metric: str
    before: float
    after: float


@dataclass(frozen=True, eq=False)
class Pruning:
    model: Model
    """The original itself if nothing smaller passed."""
    before: Size
    after: Size
    tolerance: float
    check: Check | None
    """None if nothing smaller passed."""
    is_interrupted: bool = False


@dataclass(frozen=True, eq=False)
class _Candidate:
    model: Model
    verdict: Verdict
    held_out_answers: Floats
    handicap: float


def prune_model(
    model: Model,
    X: Any,
    y: Any,
    tolerance: float = 0.01,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    ordered: bool = False,
) -> Pruning:
    """One smaller network that loses at most `tolerance` of accuracy or R2 on new rows."""
    dataset = make_dataset_like(
        model.schema, model.target, X, y, sample_weight, groups=groups, ordered=ordered
    )
    return prune_on(model, dataset, tolerance)


def prune_on(
    model: Model,
    dataset: Dataset,
    tolerance: float,
    on_progress: Callable[[float], None] | None = None,
) -> Pruning:
    """The same for rows that are already posed. Ctrl-C keeps the smallest that has passed."""
    _check(dataset, tolerance)
    dataset = _split_as_in_training(model, dataset)
    best, nearest = None, math.inf
    with serial_blas:
        rehearsal = _Rehearsal(model, dataset, float(tolerance), on_progress or (lambda _: None))
        try:
            for start in starts_for(model):
                if best is not None and (best.model.n_links <= _FEW_LINKS or start == "merged"):
                    break
                for candidate in rehearsal.candidates(start):
                    if candidate.model.n_links < (best.model if best else model).n_links:
                        nearest = min(nearest, candidate.verdict.least_tolerance)
                        best = candidate if candidate.verdict.least_tolerance <= tolerance else best
        except KeyboardInterrupt:
            if best is None:
                raise
            notify("Pruning was interrupted, and the smallest network so far was kept.")
            return replace(rehearsal.result(best), is_interrupted=True)
    if best is not None:
        return rehearsal.result(best)
    hint = f" The nearest needs a tolerance of {_rounded_up(nearest):g}." if nearest < 1 else ""
    notify(f"No smaller network is within the tolerance, so the model is unchanged.{hint}")
    return Pruning(model, Size.of(model), Size.of(model), float(tolerance), None)


def _check(dataset: Dataset, tolerance: Any) -> None:
    if not (isinstance(tolerance, Real) and 0 <= float(tolerance) < 1):
        raise PlainpropError(
            "tolerance is the accuracy or R2 that may be lost, from 0 to below 1, such as 0.01 "
            f"for one point. It is {tolerance!r}."
        )
    if len(dataset) < 2:
        raise PlainpropError(
            f"Pruning retrains on the table, which has {counted(len(dataset), 'row')}. Pass the "
            "training table, or one like it."
        )
    if np.isinf(dataset.values).any():
        refuse_infinities(dataset.raw_schema, dataset.values)


def _split_as_in_training(model: Model, dataset: Dataset) -> Dataset:
    training = model.metadata.rows
    if training.grouped and dataset.groups is None:
        notify(
            "The model was trained on rows in groups, but none are given here. Rows of one group "
            "may then vouch for each other and flatter the scores. Pass the groups too."
        )
    return replace(dataset, ordered=True) if training.ordered else dataset


def _rounded_up(value: float) -> float:
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / step) * step


class _Rehearsal:
    """A teacher and its rows for each split, and last the model itself with all the rows."""

    def __init__(
        self, model: Model, dataset: Dataset, tolerance: float, report: Callable[[float], None]
    ) -> None:
        self._model, self._dataset, self._tolerance = model, dataset, tolerance
        self._monitor, self._report = Monitor(), report
        self._seed = resolve_seed(model.options.random_state)
        self._basis, splits = plan_test(model, dataset, self._seed)
        teachers = []
        for split in splits:
            teachers.append(self._stand_in(split.train) if self._basis == "stand-ins" else model)
            report(0.3 * len(teachers) / len(splits))
        self._examination = Examination(dataset, splits, teachers)
        self._teachers = [*teachers, model]
        self._rows = [*(split.train for split in splits), np.arange(len(dataset))]
        self._compared = [rows[:: len(rows) // _ROWS_COMPARED + 1] for rows in self._rows]
        self._taught = [
            teacher.predict_raw(dataset.values[rows])
            for teacher, rows in zip(self._teachers, self._compared, strict=True)
        ]

    def candidates(self, start: Start) -> Iterator[_Candidate]:
        """Ever smaller models, each with the verdict on rehearsals of its size."""
        manner = Manner(start, min(self._tolerance, 0.02) / 100, self._seed)

        def enrol(k: int) -> Student:
            values = self._dataset.values[self._rows[k]]
            return Student(self._teachers[k], values, manner, self._monitor)

        students = self._side_by_side(enrol, range(len(self._teachers)))
        largest = max(student.n_links for student in students)
        ladder = [largest, *budgets(largest)]
        for rung, most in enumerate(ladder):
            if not all(self._side_by_side(methodcaller("shrink", most), students)):
                return
            self._report(0.3 + 0.7 * (rung + 1) / len(ladder))
            models = [student.model() for student in students]
            y_pred = self._examination.y_pred(models[:-1])
            handicap = self._handicap(models)
            verdict = self._examination.verdict(y_pred, handicap)
            yield _Candidate(models[-1], verdict, y_pred, handicap)
            if verdict.expected_loss > _HOPELESS * self._tolerance:
                return

    def result(self, chosen: _Candidate) -> Pruning:
        model, dataset, rows = self._model, self._dataset, self._examination.rows
        metric = "accuracy" if model.target.classes else "r2"
        scores = chosen.verdict.larger_score, chosen.verdict.smaller_score
        check = Check(self._basis, len(rows), metric, *scores)
        residuals = None
        if not model.target.classes and self._basis != "seen rows":
            errors = self._examination.widened_errors(chosen.held_out_answers, chosen.handicap)
            residuals = residual_sizes(errors)
        marks = model.fingerprints
        if (
            model.overlap(dataset.values, dataset.y_true).fraction < 1.0
        ):  # these rows chose the size
            marks = (*marks, fingerprint(dataset.hashes))
        summary = PruningSummary(model.n_links, self._tolerance, **vars(check))
        chosen = replace(chosen, model=replace(chosen.model, metadata=model.metadata))
        pruned = replace(chosen.model, residuals=residuals, fingerprints=marks)
        pruned = pruned.with_metadata(evaluation=None, pruning=summary)
        return Pruning(pruned, Size.of(model), Size.of(pruned), self._tolerance, check)

    def _stand_in(self, rows: Indices) -> Model:
        model = fit_ensemble(self._dataset.take(rows), self._model.options)
        if model.stop_reason == "interrupted":
            raise KeyboardInterrupt
        return model

    def _handicap(self, models: Sequence[Model]) -> float:
        """How much worse the real pruning went than its rehearsals, as a cut can by chance."""
        dataset = self._dataset
        *rehearsed, own = (
            expected_loss(dataset, rows, taught, model.predict_raw(dataset.values[rows]))
            for model, rows, taught in zip(models, self._compared, self._taught, strict=True)
        )
        return max(own - float(np.mean(rehearsed)), 0.0)

    def _side_by_side(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        results = map_threads(work, items, thread_count(self._model.options.n_jobs), self._monitor)
        if self._monitor.interrupted:
            raise KeyboardInterrupt
        return results
