"""Comparing settings and models on a file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from plainprop.data.prepare import PreparedTable
from plainprop.data.screening import notify_of_splits
from plainprop.errors import OptionRef, PlainpropError
from plainprop.monitor import Monitor
from plainprop.options import check_options
from plainprop.tables.write import write_table
from plainprop.translation import use_language
from plainprop.tuning.comparison import Comparison, compare_models
from plainprop.workflows import files
from plainprop.workflows.training import TrainRequest, limit_time, read_training_table


@dataclass(frozen=True, eq=False)
class CompareOutcome:
    """The outcome of `compare_on_file`."""

    comparison: Comparison
    prepared: PreparedTable


def compare_on_file(
    request: TrainRequest,
    vary: Mapping[str, Iterable[Any]] | None,
    models: bool,
    repeats: int,
    monitor: Monitor,
) -> CompareOutcome:
    """Compare on a file. The table goes to the request's `output`, and the history to `table`."""
    request = replace(request, options=check_options(request.options))
    if request.roles.test:
        advice = " cannot apply: it would choose the best row too. Give that file to train."
        raise PlainpropError(OptionRef("test"), advice)
    inputs = (request.data, request.init_file)
    files.check_table_output(request.output, *inputs)
    files.check_table_output(request.table, request.output, *inputs)
    files.check_output(request.report, *inputs, suffixes=(".html", ".htm"))
    files.check_figures_output(request.figures, request.output, request.table, *inputs)
    with limit_time(monitor, request.options.max_seconds):
        prepared = read_training_table(request)
        options = replace(prepared.options, max_seconds=None)  # the monitor has the limit
        comparison = compare_models(prepared.dataset, options, vary, models, repeats, monitor)
    notify_of_splits(prepared.dataset)
    for frame, path in ((comparison.table, request.output), (comparison.history, request.table)):
        if path is not None:
            write_table(frame, path)
    if request.report or request.figures:
        from plainprop.report.page import writing_page  # it loads matplotlib

        page = writing_page("comparison.html", request.report, request.figures)
        with use_language(request.language), page as (context, _):
            context |= {"comparison": comparison, "targets": prepared.roles.target}
    return CompareOutcome(comparison, prepared)
