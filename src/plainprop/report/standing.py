"""Which scores a report may show, given the rows that it was handed."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.dataset import Dataset
from plainprop.data.splits import make_splits
from plainprop.evaluation.baselines import predict_baseline
from plainprop.evaluation.cross_validation import FOLDS, cross_validate
from plainprop.evaluation.saved_model import evaluate_model
from plainprop.metrics import Evaluation
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.options import Options

_FEWEST_NEW_ROWS = 20
_FEWEST_CHECKED = 3

Source = Literal["training", "repeated", "new_rows", "unchecked", "mixed", "seen_rows"]


@dataclass(frozen=True)
class Standing:
    found: Evaluation
    source: Source
    """training: stored when the model was trained. repeated: its options were cross-validated now.
    new_rows: the table is new to it. unchecked: its fingerprint covers too few of the rows to tell.
    mixed: only the table's new rows were scored. seen_rows: no unseen score is known."""
    share_seen: float = 0.0
    obstacle: str = ""
    """For seen rows, why no unseen score can be had."""
    earlier: Evaluation | None = None
    """For new rows, the scores that training stored."""

    @property
    def is_unseen(self) -> bool:
        return self.source != "seen_rows"

    @property
    def is_of_new_rows(self) -> bool:
        return self.source in ("new_rows", "unchecked", "mixed")


def find_standing(model: Model, dataset: Dataset, given: Evaluation | None = None) -> Standing:
    """`given` is the assessment of the run that has just made the model."""
    if given and given.scheme != "none":
        return Standing(given, "training")
    whole = evaluate_model(model, dataset)
    stored = whole.stored if whole.stored and whole.stored.scheme != "none" else None
    is_new = whole.overlap.is_new
    if whole.overlap.kind == "new":
        is_checked = is_new.sum() >= min(_FEWEST_CHECKED, len(dataset))
        source: Source = "new_rows" if is_checked else "unchecked"
        return Standing(_on_new_rows(model, dataset), source, earlier=stored)
    # A large table's fingerprint vouches for a sample only, and a stored score is better than that.
    enough = (1 - whole.overlap.fraction) * len(dataset) / 2 if stored else 0
    if is_new.sum() >= max(_FEWEST_NEW_ROWS, enough):
        found = _on_new_rows(model, dataset.take(np.flatnonzero(is_new)))
        return Standing(found, "mixed", whole.overlap.fraction, earlier=stored)
    if stored:
        return Standing(stored, "training")
    obstacle = "few_rows" if whole.stored else _obstacle(model, dataset)
    if not obstacle and (found := _repeated(model, dataset)).scheme != "none":
        return Standing(found, "repeated")
    return Standing(whole.found, "seen_rows", whole.overlap.fraction, obstacle or "few_rows")


def _obstacle(model: Model, dataset: Dataset) -> str:
    """Why training anew with the model's options would not tell how good this model is."""
    rows = model.metadata.rows
    obstacles = {
        "pruned": bool(model.metadata.pruning),
        "updated": bool(model.metadata.n_updates) or len(model.fingerprints) > 1,
        "searched": bool(model.metadata.search),
        "given_weights": isinstance(model.options.init, Network),
        "grouped": rows.grouped and dataset.groups is None,
        "weighted": rows.weighted and dataset.weights is None,
        "strange_class": _has_strange_class(dataset),
    }
    return next((name for name, applies in obstacles.items() if applies), "")


def _has_strange_class(dataset: Dataset) -> bool:
    return bool(dataset.target.classes) and bool((dataset.y_true < 0).any())


def _repeated(model: Model, dataset: Dataset) -> Evaluation:
    monitor = Monitor(model.options.max_seconds)
    found = cross_validate(dataset, replace(model.options, verbose=False), monitor)
    if monitor.interrupted:
        raise KeyboardInterrupt
    return found


def _on_new_rows(model: Model, dataset: Dataset) -> Evaluation:
    has_rival = len(dataset) >= _FEWEST_NEW_ROWS and not _has_strange_class(dataset)
    linear = _linear_answers(dataset) if has_rival else None
    return evaluate_model(model, dataset, None if linear is None else {"linear": linear}).found


def _linear_answers(dataset: Dataset) -> Floats | None:
    """The training rows are not at hand, so the linear model is cross-validated within these."""
    rows = replace(dataset, ordered=False)
    if not (splits := make_splits(rows, FOLDS, 1 / FOLDS, 0)):
        return None
    # The only row of a class is never held out, so the constant answers for it.
    y_pred = predict_baseline("constant", rows, rows, Options(), Monitor())
    for split in splits:
        known, unseen = rows.take(split.train), rows.take(split.test)
        y_pred[split.test] = predict_baseline("linear", known, unseen, Options(), Monitor())
    return y_pred
