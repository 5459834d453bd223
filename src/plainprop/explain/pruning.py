"""Finding the smallest network that stays within a tolerance of a model.

The model is pruned on all the rows. In step with it, the same pruning runs on each fold of the
table, and the folds' held-out rows say where to stop. If the table trained the model, each fold
prunes a fold model in its place: one trained with the same options, but without the held-out rows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_UP, Context
from functools import partial
from itertools import compress
from numbers import Real
from typing import Any, Literal

import numpy as np

from plainprop.arrays import Floats, Indices, mean_and_std, sample_rows
from plainprop.data.dataset import Dataset, make_dataset_like
from plainprop.data.fingerprint import make_fingerprint
from plainprop.data.schema import refuse_infinities
from plainprop.data.splits import Split, make_splits
from plainprop.data.targets import fill_blanks
from plainprop.data.typos import without_typos
from plainprop.ensemble.fit import fit_ensemble
from plainprop.errors import PlainpropError, notify
from plainprop.explain.distillation import Distiller, find_leader
from plainprop.explain.links import schedule_cuts
from plainprop.explain.selection import find_linked_units, find_used_columns
from plainprop.formatting import counted, format_number
from plainprop.intervals import fit_intervals
from plainprop.metadata import PruningSummary
from plainprop.metrics import score
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.options import resolve_seed
from plainprop.parallel import map_threads, serial_blas, thread_count

Basis = Literal["stand-ins", "new rows", "seen rows"]

_FOLDS = 3
"""Few will do, since each student is compared with a teacher that had the same rows."""
_FEWEST_ROWS_TO_SPLIT = 25
_ENOUGH_HELD_OUT = 3_000
_MOST_HELD_OUT = 20_000
_ROWS_COMPARED = 4_000
_FOLD_MODELS_PROGRESS = 0.3
"""The fraction of the progress bar that goes to training the fold models."""
_FEW_LINKS = 300
"""Below this, one hidden layer does more with its links than several; above, it may not."""
_HOPELESS = 1.4
"""Once the expected loss is this many tolerances, smaller sizes are not tried."""
_R2_MARGIN = 1.5
"""The expected loss of R2 errs low: the true value tends to lie beyond the teacher's."""
_RECALL_TOLERANCES = 10
"""A class's recall may fall by this many tolerances. Accuracy alone would give up a rare class."""


@dataclass(frozen=True)
class ModelSize:
    """What a model consists of. Only input units and columns that have a link count."""

    networks: int
    links: int
    hidden_units: int
    input_units: int
    columns: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class PruningResult:
    """A pruned model. If nothing smaller passed, `model` is the original and `check` is None."""

    model: Model
    before: ModelSize
    after: ModelSize
    tolerance: float
    check: PruningSummary | None
    """The scores on which the size was chosen."""
    is_interrupted: bool = False


def prune_model(
    model: Model,
    X: Any,
    y: Any,
    tolerance: float = 0.01,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    ordered: bool = False,
) -> PruningResult:
    """Find one smaller network that loses at most `tolerance` of accuracy or R2 on new rows."""
    dataset = make_dataset_like(model.schema, model.target, X, y, sample_weight, groups=groups)
    dataset = without_typos(dataset, model.options.keep)
    return prune_on(model, model.arrange(dataset, ordered), tolerance, Monitor())


def prune_on(model: Model, dataset: Dataset, tolerance: float, monitor: Monitor) -> PruningResult:
    """Do what `prune_model` does, on a dataset. Ctrl-C keeps the smallest size that has passed."""
    _check_arguments(model, dataset, tolerance)
    tolerance = float(tolerance)
    best, best_y_pred = model, None
    least_tolerance = math.inf  # under which some smaller network would have passed
    # One hidden layer is the easiest to read, so it is tried first in place of a deep ensemble.
    is_deep_ensemble = len(model.members) > 1 and len(find_leader(model).network.weights) > 2
    with serial_blas:
        pruner = _Pruner(model, model.arrange(dataset), tolerance, monitor)
        try:
            for is_shallow in [True, False] if is_deep_ensemble else [False]:
                for student, y_pred, needed in pruner.shrink(is_shallow):
                    if student.n_links < best.n_links:
                        least_tolerance = min(least_tolerance, needed)
                        if needed <= tolerance:
                            best, best_y_pred = student, y_pred
                if best is not model and best.n_links <= _FEW_LINKS:
                    break
        except KeyboardInterrupt:
            if best is model:
                raise
            monitor.interrupt()
            notify("Pruning was interrupted, and the smallest network so far was kept.")
    if best_y_pred is None:
        _notify_of_failure(least_tolerance)
    else:
        best = pruner.finalize(best, best_y_pred)
    check = None if best is model else best.metadata.pruning
    sizes = _measure_size(model), _measure_size(best)
    return PruningResult(best, *sizes, tolerance, check, monitor.interrupted)


class _Pruner:
    """Prunes a model and its folds in step. A `y_pred` is the folds' for their held-out rows."""

    def __init__(self, model: Model, dataset: Dataset, tolerance: float, monitor: Monitor) -> None:
        self._model, self._dataset = model, dataset
        self._tolerance, self._monitor = tolerance, monitor
        seed = resolve_seed(model.options.random_state)
        self._basis, self._splits = _plan_folds(model, dataset, seed)
        teachers = [model] * len(self._splits)
        if self._basis == "stand-ins":
            monitor.plan(len(self._splits) / _FOLD_MODELS_PROGRESS)
            teachers = [self._fit_fold_model(split.train) for split in self._splits]
        held_out = np.concatenate([split.test for split in self._splits])
        self._held_out = _TeacherComparison(dataset, held_out, self._predict_held_out(teachers))
        rows = sample_rows(len(dataset), _ROWS_COMPARED)
        self._sampled = _TeacherComparison(dataset, rows, model.predict_raw(dataset.values[rows]))

        # Weight decay gathers the work into fewer links. A tight tolerance can afford less of it.
        decay = min(tolerance, 0.02) / 100
        quiet = monitor.child()  # so that training's own steps are not counted
        self._distillers = self._map(
            lambda teacher, rows: Distiller(teacher, dataset.values[rows], decay, seed, quiet),
            [*teachers, model],
            [*(split.train for split in self._splits), slice(None)],
        )

    def shrink(self, is_shallow: bool) -> Iterator[tuple[Model, Floats, float]]:
        """Yield ever smaller models, each with its `y_pred` and the least tolerance that it passes.

        It stops when the expected loss is well past the tolerance.
        """
        distillers, held_out, sampled = self._distillers, self._held_out, self._sampled
        students = self._map(partial(Distiller.start, is_shallow=is_shallow), distillers)
        largest = max(student.n_links for student in students)
        sizes = [largest, *schedule_cuts(largest)]
        progress = np.linspace(self._monitor.fraction_done, 1.0, len(sizes) + 1)[1:]
        steps = zip(sizes, progress.tolist(), strict=True)
        for size, fraction_done in steps:
            students = self._map(partial(Distiller.shrink, most_links=size), distillers, students)
            if not all(students):
                return
            self._monitor.advance_to(fraction_done)
            *fold_models, model = map(Distiller.to_model, distillers, students)
            y_pred = self._predict_held_out(fold_models)
            # The model that is kept must pass by itself too, since its cuts can be unluckier.
            own_loss = sampled.expected_loss(model.predict_raw(sampled.values))
            expected_loss = max(held_out.expected_loss(y_pred), own_loss)
            yield model, y_pred, max(expected_loss, held_out.measured_loss(y_pred))
            if expected_loss > _HOPELESS * self._tolerance:
                return
            if expected_loss < self._tolerance / 4:  # there is room for a larger cut
                next(steps, None)

    def finalize(self, student: Model, y_pred: Floats) -> Model:
        """Return the chosen model, with its own intervals and its record of pruning."""
        model, dataset, held_out = self._model, self._dataset, self._held_out
        summary = PruningSummary(
            links_before=model.n_links,
            tolerance=self._tolerance,
            basis=self._basis,
            rows=len(held_out.y_true),
            metric="accuracy" if model.target.classes else "r2",
            before=held_out.score(held_out.y_teacher),
            after=held_out.score(y_pred),
        )
        intervals = None
        if self._basis != "seen rows":
            intervals = fit_intervals(dataset, held_out.values, held_out.y_true, y_pred)
        fingerprints = model.fingerprints
        if model.overlap(dataset.values, dataset.y_true).fraction < 1.0:
            fingerprints += (make_fingerprint(dataset.hashes),)  # these rows are now seen ones too
        student = replace(student, intervals=intervals, fingerprints=fingerprints)
        return student.with_metadata(evaluation=None, pruning=summary)

    def _fit_fold_model(self, rows: Indices) -> Model:
        options = self._model.options
        monitor = self._monitor.child(steps=1)
        monitor.limit(options.max_seconds or math.inf)
        fold_model = fit_ensemble(self._dataset.take(rows), options, monitor)
        if monitor.interrupted:
            raise KeyboardInterrupt
        return fold_model

    def _predict_held_out(self, fold_models: Sequence[Model]) -> Floats:
        values = self._dataset.values
        folds = zip(fold_models, self._splits, strict=True)
        return np.concatenate([model.predict_raw(values[split.test]) for model, split in folds])

    def _map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        """Do as `map`, in threads. After Ctrl-C, the half-trained networks are of no use."""
        calls = list(zip(*arguments, strict=True))
        n_threads = thread_count(self._model.options.n_jobs)
        results = map_threads(lambda call: function(*call), calls, n_threads, self._monitor)
        if self._monitor.interrupted:
            raise KeyboardInterrupt
        return results


class _TeacherComparison:
    """Measures the accuracy or R2 that a student's `y_pred` loses to its teacher's on some rows."""

    def __init__(self, dataset: Dataset, rows: Indices, y_teacher: Floats) -> None:
        self.values, self.y_true = dataset.values[rows], dataset.y_true[rows]
        self.y_teacher = y_teacher
        self._target = dataset.target
        self._groups = dataset.find_related().numbers[rows]
        weights = np.ones(len(rows)) if dataset.weights is None else dataset.weights[rows]
        self._weights = weights / weights.sum()
        variances = np.array([mean_and_std(y, dataset.weights)[1] ** 2 for y in dataset.y_true.T])
        self._variances = np.where(variances > 0, variances, 1.0)

    def score(self, y_pred: Floats) -> float:
        """Return the accuracy or R2. As in scikit-learn, a constant target's R2 is 1 or 0."""
        scores = score(self._target, self.y_true, y_pred, self._weights)
        value = scores.accuracy if self._target.classes else scores.r2
        return float(scores.rmse == 0) if value is None else value

    def measured_loss(self, y_pred: Floats) -> float:
        """Return the loss against the true values plus its standard error, or that of a recall."""
        losses = self._row_errors(y_pred, self.y_true)
        losses -= self._row_errors(self.y_teacher, self.y_true)
        mean = self._weights @ losses
        # Rows of one group err together, so each group counts as one draw.
        deviations = np.bincount(self._groups, self._weights * (losses - mean))
        loss = float(mean + np.linalg.norm(deviations))
        return max(loss, self._recall_loss(y_pred) / _RECALL_TOLERANCES)

    def expected_loss(self, y_pred: Floats) -> float:
        """Return the loss if the teacher were right. With no labels in it, it is much steadier."""
        target, y_teacher = self._target, self.y_teacher
        if not target.classes:
            return _R2_MARGIN * float(self._weights @ self._row_errors(y_pred, y_teacher))
        # A row loses the margin by which the teacher prefers its own class to the student's.
        chosen = target.decide(y_pred)
        if target.positives:
            positive = y_teacher if target.is_multilabel else y_teacher[:, target.positives]
            above = positive - target.threshold
            margins = above / np.where(above >= 0, 1.0 - target.threshold, -target.threshold)
            losses = np.where(chosen == target.decide(y_teacher), 0.0, margins).max(axis=1)
        else:
            losses = y_teacher.max(axis=1) - np.take_along_axis(y_teacher, chosen, axis=1)[:, 0]
        return float(self._weights @ losses)

    def _recall_loss(self, y_pred: Floats) -> float:
        """Return the largest fall in any class's recall, beyond one row."""
        if not self._target.classes:
            return -math.inf
        was_right = self._target.decide(self.y_teacher) == self.y_true
        is_right = self._target.decide(y_pred) == self.y_true
        worst = 0.0
        for k, classes in enumerate(fill_blanks(self.y_true).astype(np.int64).T):
            rows_lost = np.bincount(classes, was_right[:, k]) - np.bincount(classes, is_right[:, k])
            worst = max(worst, np.max((rows_lost - 1) / np.maximum(np.bincount(classes), 1)))
        return float(worst)

    def _row_errors(self, y_pred: Floats, y_true: Floats) -> Floats:
        """Return each row's error, whose mean is 1 - accuracy or 1 - R2."""
        if self._target.classes:
            return self._target.is_wrong(y_true, y_pred).astype(np.float64)
        return np.nanmean((y_pred - y_true) ** 2 / self._variances, axis=1)


def _plan_folds(model: Model, dataset: Dataset, seed: int) -> tuple[Basis, list[Split]]:
    """Return what these rows can say about the model, and the splits to say it with."""
    n_rows = len(dataset)
    fraction = min(1 / _FOLDS, _MOST_HELD_OUT / n_rows)
    n_splits = min(math.ceil(_ENOUGH_HELD_OUT / (fraction * n_rows)), _FOLDS)
    can_split = n_rows >= _FEWEST_ROWS_TO_SPLIT
    if not (can_split and (splits := make_splits(dataset, n_splits, fraction, seed))):
        return "seen rows", [Split(np.arange(n_rows), np.arange(n_rows))]
    # A large table's fingerprint checks only some rows, and a small table may have none of them.
    is_checked = all(dataset.hashes.min() <= table.ceiling for table in model.fingerprints)
    if is_checked and model.overlap(dataset.values, dataset.y_true).kind == "new":
        return "new rows", splits
    # Fold models from a much smaller or larger table would not be like the model.
    n_trained = sum(table.rows for table in set(model.fingerprints))
    return "stand-ins" if 0.7 * n_trained <= n_rows <= 1.5 * n_trained else "seen rows", splits


def _measure_size(model: Model) -> ModelSize:
    return ModelSize(
        networks=len(model.members),
        links=model.n_links,
        hidden_units=sum(sum(network.sizes[1:-1]) for network in model.networks),
        input_units=int(find_linked_units(model).sum()),
        columns=tuple(compress(model.schema.names, find_used_columns(model))),
    )


def _check_arguments(model: Model, dataset: Dataset, tolerance: Any) -> None:
    if not (isinstance(tolerance, Real) and 0 <= float(tolerance) < 1):
        raise PlainpropError(
            "{--tolerance} is the accuracy or R2 that may be lost, from 0 to below 1, such as 0.01 "
            "for one point. It is {value}.",
            value=repr(tolerance),
        )
    if len(dataset) < 2:
        raise PlainpropError(
            "Pruning retrains on the table, which has {rows}. Pass the training table, or one "
            "like it.",
            rows=counted(len(dataset), "row"),
        )
    refuse_infinities(dataset.raw_schema, dataset.values)
    if model.metadata.rows.grouped and dataset.groups is None:
        notify(
            "The model was trained on rows in groups, but none are given here. Rows of one group "
            "may then vouch for each other and flatter the scores. Pass the groups too."
        )


def _notify_of_failure(least_tolerance: float) -> None:
    if least_tolerance >= 1:
        notify("No smaller network is within the tolerance, so the model is unchanged.")
        return
    rounded_up = Context(prec=2, rounding=ROUND_UP).create_decimal(least_tolerance)
    notify(
        "No smaller network is within the tolerance, so the model is unchanged. The nearest needs "
        "a tolerance of {least}.",
        least=format_number(float(rounded_up)),
    )
