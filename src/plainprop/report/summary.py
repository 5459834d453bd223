"""Everything that a report shows, computed before any text or figure is made."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from plainprop.arrays import sample_rows
from plainprop.data.dataset import Dataset
from plainprop.data.leakage import copies_of_target
from plainprop.explain.importance import (
    SHUFFLES,
    CorrelatedPair,
    find_correlated_pairs,
    rank_columns,
)
from plainprop.explain.partial_dependence import Response, compute_response
from plainprop.explain.perturbation import PerturbedPredictor
from plainprop.explain.rules.extract import Rules, rules_from_values
from plainprop.metrics import Evaluation
from plainprop.model import Model
from plainprop.report.score_source import SelectedScores, select_scores

MOST_TARGETS = 3
"""Targets that get sentences, figures and rules of their own."""
MOST_TARGETS_LISTED = 20

_MOST_CURVES = 6
_MOST_ROWS_EXPLAINED = 20_000
_SHUFFLING_WORK = 4e10
"""The multiplications that one permutation importance may take: a second or two."""


@dataclass(frozen=True)
class ClassSummary:
    """How well one class is found."""

    label: str
    rows: int
    recall: float
    precision: float | None


@dataclass(frozen=True, eq=False)
class TargetSummary:
    """What drives the prediction of one target."""

    name: str
    importance: pl.DataFrame
    responses: list[Response]
    """The partial dependence on each of the leading columns."""
    rules: Rules


@dataclass(frozen=True, eq=False)
class ReportSummary:
    """The results that one report shows."""

    model: Model
    dataset: Dataset
    scores: SelectedScores
    classes: list[ClassSummary]
    """Those that occur among the scored rows; none unless there is one target, of classes."""
    n_missing: list[int]
    """The table's missing values in each input column."""
    leaks: dict[str, list[str]]
    """By target, the columns that are copies of it."""
    correlated: list[CorrelatedPair]
    targets: list[TargetSummary]


def summarize_model(model: Model, dataset: Dataset, evaluation: Evaluation | None) -> ReportSummary:
    """Score and explain a model on a table. `evaluation` is that of a run that just ended."""
    names = model.target.names
    scores = select_scores(model, dataset, evaluation)
    classes = _summarize_classes(scores.evaluation)
    n_missing = np.isnan(dataset.values).sum(axis=0).tolist()
    leaks = {
        name: copies_of_target(dataset, k) for k, name in enumerate(names[:MOST_TARGETS_LISTED])
    }
    pairs = find_correlated_pairs(model.schema, dataset.values)
    correlated = {name for pair in pairs for name in (pair.first, pair.second)}
    rows = dataset.take(sample_rows(len(dataset), _MOST_ROWS_EXPLAINED))
    n_explained = min(len(names), MOST_TARGETS) if len(rows) > 1 else 0
    targets = [_explain_target(model, rows, k, correlated) for k in range(n_explained)]
    return ReportSummary(model, dataset, scores, classes, n_missing, leaks, pairs, targets)


def _summarize_classes(evaluation: Evaluation) -> list[ClassSummary]:
    if len(evaluation.plot_data) != 1:
        return []
    data = evaluation.plot_data[0]
    confusion = np.array(data.confusion)
    classes = []
    for k, label in enumerate(data.classes):
        n_actual, n_predicted = int(confusion[k].sum()), int(confusion[:, k].sum())
        precision = confusion[k, k] / n_predicted if n_predicted else None
        if n_actual:
            recall = evaluation.scores.recall[label] or 0.0
            classes.append(ClassSummary(label, n_actual, recall, precision))
    return classes


def _explain_target(model: Model, rows: Dataset, k: int, correlated: set[str]) -> TargetSummary:
    target = model.target
    output = k if len(target.names) > 1 else None
    work_a_row = SHUFFLES * len(model.schema.columns) * PerturbedPredictor(model).step_cost
    sample = sample_rows(len(rows), max(int(_SHUFFLING_WORK / work_a_row), 100))
    importance = rank_columns(model, rows.values[sample], rows.y_true[sample], output=output)
    leading = importance.filter(pl.col("importance") > 0)["column"][:_MOST_CURVES]
    responses = [
        compute_response(
            model, rows.values, model.schema.position(name), output, name in correlated
        )
        for name in leading
    ]
    # With many classes, two conditions for each leave room for every class to get a rule.
    n_conditions = int(np.clip(2 * len(target.classes[0]), 20, 60)) if target.classes else 20
    chosen = None if output is None else target.names[k]
    rules = rules_from_values(model, rows.values, rows.y_true, n_conditions, "list", chosen)
    return TargetSummary(target.names[k], importance, responses, rules)
