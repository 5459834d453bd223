"""Choosing the scores that may be shown for a model, given a table that it may have trained on."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.dataset import Dataset
from plainprop.data.splits import make_splits
from plainprop.evaluation.baselines import predict_baseline
from plainprop.evaluation.cross_validation import FOLDS, cross_validate
from plainprop.evaluation.scoring import evaluate_model
from plainprop.metrics import Evaluation
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.options import Options

_FEWEST_NEW_ROWS = 20
_FEWEST_CHECKED_ROWS = 3


@dataclass(frozen=True)
class SelectedScores:
    """The most trustworthy scores to be had, and where they come from."""

    evaluation: Evaluation
    source: Literal["training", "repeated", "new_rows", "unchecked", "mixed", "seen_rows"]
    """training: stored when the model was trained. repeated: its options were cross-validated now.
    new_rows: the table is new to it. unchecked: its fingerprint covers too few of the rows to tell.
    mixed: only the table's new rows were scored. seen_rows: no held-out score is known."""
    fraction_seen: float = 0.0
    reason: str = ""
    """For seen rows, why there is no held-out score."""
    stored: Evaluation | None = None
    """For new rows, the scores from training as well."""
    has_fair_baselines: bool = True
    """False if the linear baseline is absent, or had far fewer rows to learn from."""

    @property
    def is_held_out(self) -> bool:
        return self.source != "seen_rows"

    @property
    def is_of_new_rows(self) -> bool:
        return self.source in ("new_rows", "unchecked", "mixed")


def select_scores(model: Model, dataset: Dataset, given: Evaluation | None) -> SelectedScores:
    """Return held-out scores if at all possible. `given` are those of a run that just ended."""
    if given and given.scheme != "none":
        return SelectedScores(given, "training")
    recorded = model.metadata.evaluation
    stored = recorded if recorded and recorded.scheme != "none" else None
    overlap = model.overlap(dataset.values, dataset.y_true)
    new_rows = np.flatnonzero(overlap.is_new)
    if overlap.kind == "new":
        is_checked = len(new_rows) >= min(_FEWEST_CHECKED_ROWS, len(dataset))
        scores = _score_new_rows(model, dataset, stored)
        return scores if is_checked else replace(scores, source="unchecked")
    # A large table's fingerprint vouches for a sample only, and a stored score is better than that.
    enough = (1 - overlap.fraction) * len(dataset) / 2 if stored else 0
    if len(new_rows) >= max(_FEWEST_NEW_ROWS, enough):
        scores = _score_new_rows(model, dataset.take(new_rows), stored)
        return replace(scores, source="mixed", fraction_seen=overlap.fraction)
    if stored:
        return SelectedScores(stored, "training")
    reason = "few_rows" if recorded else _find_reason_not_to_refit(model, dataset)
    if not reason:
        monitor = Monitor(model.options.max_seconds)
        repeated = cross_validate(dataset, replace(model.options, verbose=False), monitor)
        if monitor.interrupted:
            raise KeyboardInterrupt
        if repeated.scheme != "none":
            return SelectedScores(repeated, "repeated")
    fit = evaluate_model(model, dataset).found
    return SelectedScores(fit, "seen_rows", overlap.fraction, reason or "few_rows")


def _find_reason_not_to_refit(model: Model, dataset: Dataset) -> str:
    """Return why cross-validating the model's options would not describe this model, or ""."""
    metadata = model.metadata
    reasons = {
        "pruned": bool(metadata.pruning),
        "updated": bool(metadata.n_updates) or len(model.fingerprints) > 1,
        "searched": bool(metadata.search),
        "given_weights": isinstance(model.options.init, Network),
        "grouped": metadata.rows.grouped and dataset.groups is None,
        "weighted": metadata.rows.weighted and dataset.weights is None,
        "unknown_class": _has_unknown_class(dataset),
    }
    return next((name for name, applies in reasons.items() if applies), "")


def _has_unknown_class(dataset: Dataset) -> bool:
    return bool(dataset.target.classes) and bool((dataset.y_true < 0).any())


def _score_new_rows(model: Model, dataset: Dataset, stored: Evaluation | None) -> SelectedScores:
    linear = _predict_linear_out_of_fold(dataset)
    baselines = {} if linear is None else {"linear": linear}
    evaluation = evaluate_model(model, dataset, baselines).found
    n_trained = sum(table.rows for table in model.fingerprints)
    is_fair = linear is not None and len(dataset) >= n_trained / 2
    return SelectedScores(evaluation, "new_rows", stored=stored, has_fair_baselines=is_fair)


def _predict_linear_out_of_fold(dataset: Dataset) -> Floats | None:
    """Cross-validate a linear model within these rows, as the training rows are not at hand."""
    if len(dataset) < _FEWEST_NEW_ROWS or _has_unknown_class(dataset):
        return None
    rows = replace(dataset, ordered=False)
    splits = make_splits(rows, FOLDS, 1 / FOLDS, 0)
    if not splits:
        return None
    # The only row of a class is never held out, so it keeps the constant's prediction.
    y_pred = predict_baseline("constant", rows, rows, Options(), Monitor())
    for split in splits:
        train, test = rows.take(split.train), rows.take(split.test)
        y_pred[split.test] = predict_baseline("linear", train, test, Options(), Monitor())
    return y_pred
