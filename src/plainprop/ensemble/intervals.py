"""Prediction intervals, by conformal ranks of the errors on rows that were held out."""

import math
from numbers import Real
from typing import Any

import numpy as np

from plainprop.arrays import Floats
from plainprop.errors import OptionRef, PlainpropError
from plainprop.model import Model
from plainprop.text.formatting import counted

_MOST_RESIDUALS = 1_000


def residual_sizes(errors: Floats) -> Floats:
    """Return (rows, targets) errors' sizes in rising order, thinned evenly to at most 1,000."""
    sizes = np.sort(np.abs(errors), axis=0)
    n_kept = min(len(sizes), _MOST_RESIDUALS)
    return sizes[np.arange(1, n_kept + 1) * (len(sizes) + 1) // (n_kept + 1) - 1]


def predict_interval(model: Model, X: Any, coverage: float = 0.9) -> tuple[Floats, Floats]:
    """Return (low, high), each shaped as predictions are, for the user's own table."""
    margins = half_widths(model, coverage)
    y_pred = model.predict_table(X)
    return model.target.decode(y_pred - margins), model.target.decode(y_pred + margins)


def half_widths(model: Model, coverage: float) -> Floats:
    """Return, for each target, the size of error that this fraction of new rows stays within."""
    if model.target.task != "regression":
        raise PlainpropError(
            "Intervals are for numbers, and this model predicts classes. Its probabilities say "
            "how sure it is."
        )
    if not (isinstance(coverage, Real) and 0 < coverage < 1):
        raise PlainpropError(
            OptionRef("coverage"),
            f" is a fraction between 0 and 1, such as 0.9 for 90%, not {coverage!r}.",
        )
    if model.residuals is None or not len(model.residuals):
        raise PlainpropError(
            "This model has no intervals: they come from rows held out of training, and it held "
            "none out or has learned more since. Train it again with some held out, as ",
            OptionRef("validation", 0.2),
            " does.",
        )
    # A new row's error is as likely to fall at any of the n + 1 places among the n known ones.
    count = len(model.residuals)
    rank = max(math.ceil((count + 1) * coverage - 1e-9), 1)
    if rank > count:
        needed = math.ceil(coverage / (1 - coverage) - 1e-9)
        raise PlainpropError(
            f"A coverage of {coverage:g} takes the errors of {needed:,} held-out rows, and this "
            f"model keeps those of {counted(count, 'row')}. Ask for "
            f"{math.floor(1000 * count / (count + 1)) / 1000:g} or less."
        )
    return model.residuals[rank - 1]
