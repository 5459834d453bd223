"""Scoring a finished model on a table, which may turn out to be the one it learned from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.dataset import Dataset
from plainprop.data.fingerprint import Overlap
from plainprop.evaluation.baselines import predict_baseline
from plainprop.evaluation.cross_validation import Fold, summarize
from plainprop.metrics import Evaluation
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.options import Options


@dataclass(frozen=True)
class TableEvaluation:
    found: Evaluation
    """On all the table's rows, beside the best constant guess for those very rows."""
    overlap: Overlap
    stored: Evaluation | None
    """The honest score from training, if the model has one."""
    fresh: Evaluation | None = None
    """For a mixed table, the honest score of its new rows, if the model can tell them apart."""


def evaluate_model(
    model: Model, cases: Dataset, rivals: Mapping[str, Floats] | None = None
) -> TableEvaluation:
    """`cases` may hold classes that the model lacks (truth -1). They count as mistakes.

    `rivals` are the answers of further baselines, by name.
    """
    y_pred = model.predict_raw(cases.values)
    known = cases
    if model.target.classes and (cases.y_true < 0).any():
        known = cases.take(np.flatnonzero((cases.y_true >= 0).all(axis=1)))
    # With no known class there is nothing to guess from, and the mean answer stands in.
    baselines = {"constant": np.tile(y_pred.mean(axis=0), (len(cases), 1))}
    for name in ["constant", *["last_value"] * cases.ordered] if len(known) else []:
        baselines[name] = predict_baseline(name, known, cases, Options(), Monitor())
    fold = Fold(np.arange(len(cases)), y_pred, {**baselines, **(rivals or {})})
    found = summarize(cases, [fold], Options(), "test_file")
    overlap = model.overlap(cases.values, cases.y_true)
    result = TableEvaluation(found, overlap, model.metadata.evaluation)
    if overlap.kind != "mixed" or not overlap.is_exact:
        return result
    new = np.flatnonzero(overlap.is_new)
    part = Fold(new, y_pred[new], {name: said[new] for name, said in fold.baselines.items()})
    return replace(result, fresh=summarize(cases, [part], Options(), "test_file"))
