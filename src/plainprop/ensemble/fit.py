"""From a problem and options to a model, by way of the chosen preset."""

from dataclasses import replace

from plainprop.data.dataset import Dataset
from plainprop.data.rehearsal import kept_rows
from plainprop.ensemble.auto import fit_auto
from plainprop.ensemble.compact import fit_compact
from plainprop.ensemble.config import is_truth_table
from plainprop.ensemble.textbook import fit_textbook
from plainprop.errors import notify
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.options import Options
from plainprop.parallel import serial_blas
from plainprop.text.formatting import counted, quoted

_PRESETS = {"auto": fit_auto, "compact": fit_compact, "textbook": fit_textbook}
_LEAST_PENALTY = 0.002


def fit_ensemble(dataset: Dataset, options: Options, monitor: Monitor | None = None) -> Model:
    """Train quietly. `options` have been through `options.checked`."""
    monitor, eased = monitor or Monitor(options.max_seconds), _eased(dataset, options)
    with serial_blas:
        model = _PRESETS[options.preset](dataset, eased, monitor)
    if eased is not options:
        model = replace(model, options=replace(model.options, weight_decay=None))
    kept = kept_rows(None, dataset, options.rehearsal)
    return model if kept is None else replace(model, rehearsal=kept)


def _eased(dataset: Dataset, options: Options) -> Options:
    """The usual penalties, and the Bayesian one, would flatten a truth table to a constant."""
    solver = options.solver or ("lm" if options.preset == "compact" else None)
    has_penalty = options.preset != "textbook" and solver in ("rprop", "lbfgs", "lm")
    if has_penalty and options.weight_decay is None and is_truth_table(dataset):
        return replace(options, weight_decay=_LEAST_PENALTY / len(dataset))
    return options


def notify_of_missing(dataset: Dataset) -> None:
    """One notice for the whole table, however many fits follow."""
    if names := [column.name for column in dataset.schema.columns if column.has_missing]:
        gaps = dataset.values != dataset.values
        cells, rows = int(gaps.sum()), int(gaps.any(axis=1).sum())
        notify(
            f"{counted(cells, 'input cell')} in {counted(rows, 'row')} "
            f"left blank ({quoted(names)}). Those rows are used, and the networks are told which "
            "cells are blank."
        )
