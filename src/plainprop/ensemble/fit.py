"""Fitting a model by the chosen preset."""

from dataclasses import replace

from plainprop.data.dataset import Dataset
from plainprop.data.rehearsal import kept_rows
from plainprop.ensemble.auto import fit_auto
from plainprop.ensemble.compact import fit_compact
from plainprop.ensemble.textbook import fit_textbook
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.parallel import serial_blas

_PRESETS = {"auto": fit_auto, "compact": fit_compact, "textbook": fit_textbook}


def fit_ensemble(dataset: Dataset, options: Options, monitor: Monitor | None = None) -> Model:
    """Train a model on all the dataset's rows. `options` have been through `check_options`."""
    monitor = monitor or Monitor(options.max_seconds)
    with serial_blas:
        model = _PRESETS[options.preset](dataset, options, monitor)
    return replace(model, rehearsal=kept_rows(None, dataset, options.rehearsal))
