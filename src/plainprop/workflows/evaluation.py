"""Scoring a saved model on a file, a chunk at a time. A small file is one chunk."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from plainprop.arrays import Floats, sample_rows
from plainprop.data.dataset import Dataset
from plainprop.data.encoder import check_inputs
from plainprop.data.fingerprint import Overlap
from plainprop.data.targets import Target
from plainprop.errors import notify
from plainprop.evaluation.scoring import TableEvaluation, evaluate_model
from plainprop.formatting import counted
from plainprop.metrics import (
    METRIC_NAMES,
    METRICS,
    Evaluation,
    Scores,
    auc,
    average_precision,
    combine_scores,
    correlation,
    each_target,
)
from plainprop.model import Model
from plainprop.out_of_core import SAMPLE_CELLS, is_large
from plainprop.tables.read import read_chunks, read_file
from plainprop.tables.table import ReadOptions, Table
from plainprop.workflows import files
from plainprop.workflows.files import InputSpec
from plainprop.workflows.prediction import WarningCounts

_AUC_EDGES = 1 / (1 + np.exp(-np.linspace(-17.0, 17.0, 4096, endpoint=False)))
"""Probabilities at even steps of log-odds, over about the range that float32 can tell apart."""


def evaluate_file(
    model: Model, data: str, read_options: ReadOptions, target_names: tuple[str, ...] = ()
) -> tuple[Evaluation, Overlap]:
    """Score a model on a file, without the rows that it is known to have been trained on.

    `target_names` are the file's names for the targets, where those differ from the model's.
    The overlap says how far the scored rows were seen in training.
    """
    spec = InputSpec.from_model(model)
    if target_names:
        spec = spec.with_target_names(target_names)
    formats = spec.formats(with_targets=True)
    if is_large(data, read_options):
        chunks = read_chunks(data, read_options, known=formats)
        result = _evaluate_chunks(model, _scoring_datasets(model, spec, chunks), chunks.rows)
    else:
        (dataset,) = _scoring_datasets(model, spec, [read_file(data, read_options, known=formats)])
        result = evaluate_model(model, dataset)
    overlap = result.overlap
    if result.on_new_rows:
        repeats = counted(result.evaluation.rows - result.on_new_rows.rows, "row")
        notify("Left out of the score: {rows} that the model was trained on.", rows=repeats)
        return result.on_new_rows, replace(overlap, fraction=0.0)
    if overlap.kind != "new":
        notify("The model was trained on rows of this table, so their score flatters it.")
    return result.evaluation, overlap


def _scoring_datasets(model: Model, spec: InputSpec, chunks: Iterable[Table]) -> Iterator[Dataset]:
    """Yield each chunk's rows that have targets, and then give the notices about all of them."""
    counts = WarningCounts()
    n_labeled = n_blank = 0
    for chunk in (chunk for chunk in chunks if chunk.frame.height):
        rows = files.select_rows(spec, chunk, with_targets=True)
        n_labeled += len(rows.used)
        n_blank += rows.n_blank_targets
        if len(rows.used):
            counts.add(check_inputs(model.encoder, rows.values))
            yield rows.scoring_dataset()
    files.check_labeled(spec, n_labeled, n_blank)
    if text := counts.notice():
        notify("{notice}", notice=text)


def _evaluate_chunks(model: Model, datasets: Iterable[Dataset], n_rows: int) -> TableEvaluation:
    """Take the scores and confusion from all of about `n_rows` rows, and the rest from a sample."""
    target = model.target
    # Scoring holds about four arrays of predictions beside the inputs.
    sample_size = SAMPLE_CELLS // (len(model.schema.columns) + 4 * len(target.output_names))
    totals: list[_RunningScores] = []
    samples: list[Floats] = []
    n_scored = 0
    total_weight = weight_all_right = 0.0
    for dataset in datasets:
        y_pred = model.predict_raw(dataset.values)
        weights = np.ones(len(dataset)) if dataset.weights is None else dataset.weights
        by_target = each_target(target, dataset.y_true, y_pred, weights)
        totals = totals or [_RunningScores(one, y[:1].sum()) for one, y, *_ in by_target]
        for total, (_, *own) in zip(totals, by_target, strict=True):
            if len(own[0]):
                total.add(*own)
        total_weight += float(weights.sum())
        if target.is_multilabel:
            weight_all_right += float(weights @ ~target.is_wrong(dataset.y_true, y_pred))
        n_scored += len(dataset)
        rows = sample_rows(len(dataset), len(dataset) * sample_size // n_rows + 1, len(samples))
        samples.append(np.column_stack([dataset.values[rows], dataset.y_true[rows], weights[rows]]))

    values, y_true, weights = np.hsplit(np.vstack(samples), [len(model.schema.columns), -1])
    result = evaluate_model(model, Dataset(model.schema, values, target, y_true, weights[:, 0]))
    scores = [total.scores() for total in totals]
    overall = scores[0]
    if len(scores) > 1:
        overall = combine_scores(target, scores, weight_all_right / total_weight)
    plot_data = tuple(
        replace(plot, confusion=totals[k].confusion.tolist()) if plot.classes else plot
        for k, plot in enumerate(result.evaluation.plot_data)
    )
    whole = replace(
        result.evaluation, rows=n_scored, scores=overall, plot_data=plot_data, unseen=None
    )
    return replace(result, evaluation=whole)


class _RunningScores:
    """One target's scores over many chunks, in memory that does not grow with the rows."""

    def __init__(self, target: Target, typical: float) -> None:
        self._target = target
        self._typical = typical  # squares of distances from it lose no digits, as raw ones would
        self.sums: defaultdict[str, Any] = defaultdict(float)
        """Weighted sums over the rows."""
        self._row_means = [name for name in METRIC_NAMES[target.task] if METRICS[name].is_row_mean]
        n_classes = len(target.output_names)
        self.confusion = np.zeros((n_classes, n_classes), dtype=np.int64)
        self._weighted_confusion = np.zeros((n_classes, n_classes))
        ranked = (target.positives or range(n_classes)) if target.classes else ()
        self._histograms = {k: np.zeros((2, len(_AUC_EDGES) + 1)) for k in ranked}
        """For a class's AUC: the weight of [other rows, its rows] by their probability of it."""

    def add(self, y_true: Floats, y_pred: Floats, weights: Floats) -> None:
        """Count a chunk: `y_true` and `weights` are (rows,), and `y_pred` is (rows, outputs)."""
        self.sums["weight"] += weights.sum()
        for name in self._row_means:
            mean = METRICS[name].compute(self._target, y_true, y_pred, weights)
            self.sums[name] += weights.sum() * (np.nan if mean is None else mean)
        if not self._target.classes:
            self.sums["squared_error"] += weights @ (y_true - y_pred[:, 0]) ** 2
            distances = np.array([y_true, y_pred[:, 0]]) - self._typical
            self.sums["distances"] += distances @ weights
            self.sums["products"] += distances * weights @ distances.T
            return
        is_known = y_true >= 0
        cells = y_true[is_known].astype(np.int64), self._target.decide(y_pred)[is_known, 0]
        np.add.at(self.confusion, cells, 1)
        np.add.at(self._weighted_confusion, cells, weights[is_known])
        for k, histogram in self._histograms.items():
            bins = np.searchsorted(_AUC_EDGES, y_pred[:, k])
            np.add.at(histogram, ((y_true == k).astype(np.int64), bins), weights)

    def scores(self) -> Scores:
        """Return the scores of all the chunks together."""
        if not self.sums["weight"]:
            return Scores(recall=dict.fromkeys(self._target.output_names))
        means = {name: (total / self.sums["weight"]).tolist() for name, total in self.sums.items()}
        row_means: dict[str, Any] = {n: means[n] for n in self._row_means if not np.isnan(means[n])}
        if not self._target.classes:
            covariance = means["products"] - np.outer(means["distances"], means["distances"])
            error, variance = means["squared_error"], float(covariance[0, 0])
            r2 = 1.0 - error / variance if variance > 0 else None
            return Scores(rmse=error**0.5, r2=r2, r=correlation(covariance), **row_means)
        areas, precision = [], None
        for histogram in self._histograms.values():
            sides, bins = np.nonzero(histogram)
            counted_rows = sides == 1, bins.astype(float), histogram[sides, bins]
            if (area := auc(*counted_rows)) is not None:
                areas.append(area)
            if self._target.positives:
                precision = average_precision(*counted_rows)
        rows = enumerate(self._weighted_confusion)
        recalls = [float(row[k] / row.sum()) if row.any() else None for k, row in rows]
        return Scores(
            auc=sum(areas) / len(areas) if areas else None,
            average_precision=precision,
            recall=dict(zip(self._target.output_names, recalls, strict=True)),
            **row_means,
        )
