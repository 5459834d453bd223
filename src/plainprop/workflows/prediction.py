"""Predicting for a file, a chunk at a time. A small file is one chunk."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Indices
from plainprop.data.encoder import InputWarnings, check_inputs
from plainprop.data.prepare import PreparedTable, sub_table
from plainprop.errors import Message, notify
from plainprop.explain.importance import rank_columns
from plainprop.forecast.forecaster import Forecaster
from plainprop.formatting import quoted
from plainprop.metrics import Evaluation
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.out_of_core import is_large
from plainprop.tables.read import read_chunks, read_file
from plainprop.tables.table import ReadOptions, Table
from plainprop.tables.write import own_cells, write_table, writing_chunks
from plainprop.translation import N_, gettext, pgettext
from plainprop.workflows import files
from plainprop.workflows.files import InputSpec

WARNING_COLUMN = "warning"

_DIGITS = 7
"""Networks work in float32, so further digits would be noise."""
_MOST_IMPORTANCE_LACKING = 0.1
"""The permutation importance of a row's blank inputs, beyond which a prediction is a guess."""

FrameWriter = Callable[[pl.DataFrame], None]


def predict_file(
    model: Model,
    data: str,
    read_options: ReadOptions,
    output: str | FrameWriter | None = None,
    coverage: float | None = None,
    monitor: Monitor | None = None,
) -> tuple[int, pl.DataFrame]:
    """Add predictions to every row of a file, and with `coverage` their intervals.

    `output` is a path, or a function that takes the rows a chunk at a time. Returned are the number
    of rows and the first 50 that were written or, without an `output`, the added columns of all.
    A forecaster gives its forecast from the end of the file.
    """
    path = output if isinstance(output, str) else None
    write = partial(write_table, path=output) if isinstance(output, str) else output
    if model.metadata.forecaster:
        forecaster = Forecaster.from_model(model)
        table = read_file(data, read_options, known=forecaster.columns.drivers.formats)
        forecast = forecaster.predict(model, table, 0.9 if coverage is None else coverage)
        if write:
            write(forecast)
        return len(forecast), forecast
    if model.options.class_weight is not None:
        notify("The classes were weighted in training, so the probabilities are not frequencies.")
    spec = InputSpec.from_model(model)
    is_chunked = output is not None and is_large(data, read_options)
    how: dict[str, Any] = {"known": spec.formats(with_targets=False), "every_row": True}
    source = data, read_options
    chunks = read_chunks(*source, **how) if is_chunked else [read_file(*source, **how)]
    counts = WarningCounts()
    n_rows = n_warned = 0
    head = None
    with ExitStack() as stack:
        if path and is_chunked:  # written whole, it gets a byte-order mark only if it needs one
            write = stack.enter_context(writing_chunks(path))
        for done, chunk in enumerate(chunks, start=1):
            if not chunk.frame.height:
                continue
            rows = files.select_rows(spec, chunk, with_targets=False)
            input_warnings = check_inputs(model.encoder, rows.values)
            counts.add(input_warnings)
            added = _prediction_columns(model, rows.values, coverage)
            added = added.with_columns(_warning_column(input_warnings))
            added = align_with_file(added, chunk, rows.used)
            warnings = added[WARNING_COLUMN]
            warnings.scatter(list(chunk.ragged), gettext("too few or too many cells"))
            warnings.scatter(list(chunk.not_data), gettext("blank, a total or a note"))
            added = added.with_columns(warnings)
            n_rows += added.height
            n_warned += warnings.count()
            if not is_chunked and not n_warned:  # of several chunks, a later one may need it
                added = added.drop(WARNING_COLUMN)
            if write:
                write(whole := append_columns(chunk, path, added))
                head = whole.head(50) if head is None else head
            if monitor:
                monitor.advance_to(done / len(chunks))
    if text := counts.notice():
        advice = Message(' See the column "warning".') if n_warned else ""
        notify("{text}{advice}", text=text, advice=advice)
    return n_rows, added if head is None else head


def _prediction_columns(
    model: Model, values: Floats, coverage: float | None = None, y_pred: Floats | None = None
) -> pl.DataFrame:
    """Return predicted_<target>, then probability_<class> or low_ and high_<target>.

    `values` is (rows, columns). `y_pred` stands in for the model's own predictions.
    """
    target = model.target
    y_pred = model.predict_raw(values) if y_pred is None else y_pred
    numbers = {"predicted": y_pred}
    if coverage is not None:
        numbers["low"], numbers["high"] = model.predict_bounds(values, y_pred, coverage)
    columns = []
    if target.classes:
        decisions = target.decide(y_pred)
        classes = target.classes
        if target.one_hot:
            decisions = (decisions == np.arange(len(target.columns))).astype(np.int64)
            classes = (np.array(target.one_hot),) * len(target.columns)
        for k, name in enumerate(target.columns):
            labels = pl.Series(f"predicted_{name}", classes[k].tolist(), strict=False)
            columns.append(labels.gather(decisions[:, k]))
        for name, probabilities in zip(target.output_names, y_pred.T, strict=True):
            columns.append(pl.Series(f"probability_{name}", probabilities).round_sig_figs(_DIGITS))
    else:
        for k, name in enumerate(target.names):
            decimals = _DIGITS - math.floor(math.log10(abs(model.coding.scale[k]) or 1.0))
            for prefix, table in numbers.items():
                columns.append(pl.Series(f"{prefix}_{name}", table[:, k].round(max(decimals, 0))))
    return pl.DataFrame(columns)


def scored_predictions(
    model: Model, evaluation: Evaluation, prepared: PreparedTable, path: str
) -> pl.DataFrame:
    """Return the scored file's rows, each with its part or fold and the prediction that counted."""
    table, used, dataset = prepared.table, prepared.rows, prepared.dataset
    parts = {name: part.unseen for name, part in evaluation.parts.items()}
    if evaluation.scheme == "test_file":
        assert prepared.test and prepared.test_rows
        (table, used), dataset = prepared.test_rows, prepared.test
        parts = {"test": evaluation.unseen}
    scored = [own for own in parts.values() or [evaluation.unseen] if own]
    rows = np.concatenate([own.rows for own in scored])
    y_pred, values = np.concatenate([own.y_pred for own in scored]), dataset.values[rows]
    sizes = [len(own.rows) for own in scored] if parts else scored[0].fold_sizes
    labels = np.repeat(list(parts) or np.arange(len(sizes)) + 1, sizes)
    added = _prediction_columns(model, values, y_pred=y_pred)
    added.insert_column(0, pl.Series("part" if parts else "fold", labels))
    return append_columns(table, path, align_with_file(added, table, used[rows]))


def predict_blank_targets(model: Model, prepared: PreparedTable) -> pl.DataFrame | None:
    """Predict a training table's rows that have no target, unless one lacks important inputs."""
    if not len(prepared.unanswered):
        return None
    inputs = sub_table(prepared.table, model.schema.names, prepared.unanswered)
    values = model.schema.values(inputs)
    input_warnings = check_inputs(model.encoder, values)
    columns = _prediction_columns(model, values).hstack([_warning_column(input_warnings)])
    if columns[WARNING_COLUMN].count():
        notify("Among the rows with a blank target, {notice}", notice=input_warnings.notice())
    # A model has learned nothing about a blank that its training rows hardly had.
    trained = prepared.dataset.values
    is_lacking = input_warnings.missing & (np.isnan(trained).mean(axis=0) < 0.05)
    if is_lacking.any():
        ranking = dict(rank_columns(model, trained).select("column", "importance").iter_rows())
        lost = is_lacking * [ranking[name] for name in model.schema.names]
        text = N_("no prediction without {names}")
        reasons = [
            gettext(text, names=quoted(compress(model.schema.names, row > row.max() / 10)))
            if row.sum() > _MOST_IMPORTANCE_LACKING
            else None
            for row in lost
        ]
        reason = pl.lit(pl.Series(reasons, dtype=pl.String))
        columns = columns.select(
            pl.when(reason.is_null()).then(pl.exclude(WARNING_COLUMN)),
            reason.fill_null(pl.col(WARNING_COLUMN)).alias(WARNING_COLUMN),
        )
    return columns.insert_column(0, pl.Series("row", inputs.row_numbers))


def _warning_column(input_warnings: InputWarnings) -> pl.Series:
    """Say for each row why its prediction deserves less trust, or null."""

    def join(texts: Iterable[pl.Expr], separator: str) -> pl.Expr:
        nothing = pl.repeat(None, len(input_warnings.missing), dtype=pl.String)
        return pl.concat_str(nothing, *texts, separator=separator, ignore_nulls=True).replace(
            "", None
        )

    reasons = []
    for reason, mask in (
        (gettext("blank"), input_warnings.unexpected_missing),
        (gettext("unknown level"), input_warnings.unknown_levels),
        (gettext("far outside the training range"), input_warnings.out_of_range),
    ):
        columns = zip(input_warnings.names, mask.T, strict=True)
        names = (
            pl.when(pl.Series(rows)).then(pl.lit(name)) for name, rows in columns if rows.any()
        )
        reasons.append(f"{reason}: " + join(names, pgettext("between items", ", ")))
    return pl.select(join(reasons, "; ").alias(WARNING_COLUMN)).to_series()


def align_with_file(frame: pl.DataFrame, table: Table, used: Indices) -> pl.DataFrame:
    """Put a frame's rows at the positions `used` among the table's, with null for the others."""
    if np.array_equal(used, np.arange(table.frame.height)):
        return frame
    sources = pl.Series(dtype=pl.Int64).clear(table.frame.height)
    sources.scatter(np.sort(used), np.argsort(used))
    return pl.DataFrame([column.gather(sources) for column in frame])


def append_columns(table: Table, path: str | None, added: pl.DataFrame) -> pl.DataFrame:
    """Put `added` after the user's columns. Where names clash, the earlier column is renamed."""
    own, renames = own_cells(table, path), {}
    for name in own.columns:
        if name in added.columns:
            renames[name] = f"{name}_earlier"
            while renames[name] in own.columns + added.columns:
                renames[name] += "_earlier"
    if renames:
        notify("The table already has {names}, now with _earlier added.", names=quoted(renames))
    return pl.DataFrame(
        [*(cells.alias(renames.get(cells.name, cells.name)) for cells in own), *added]
    )


class WarningCounts:
    """The input warnings of all chunks, for a single notice."""

    def __init__(self) -> None:
        self._n_rows: Counter[str] = Counter()  # both by the name of the mask
        self._columns: defaultdict[str, np.ndarray] = defaultdict(lambda: np.array(False))

    def add(self, input_warnings: InputWarnings) -> None:
        """Count a chunk's rows, and note its columns."""
        self._latest = input_warnings
        for kind in ("missing", "unknown_levels", "out_of_range"):
            mask = getattr(input_warnings, kind)
            self._n_rows[kind] += int(mask.any(axis=1).sum())
            self._columns[kind] = self._columns[kind] | mask.any(axis=0)

    def notice(self) -> Message | None:
        """Return the text that the whole file's `InputWarnings` would give."""
        # A notice reads only how many rows of a mask are marked, and in which columns. So as many
        # views of one row, with all those columns marked, stand in for the whole file's mask.
        masks = {
            kind: np.broadcast_to(columns, (self._n_rows[kind], len(columns)))
            for kind, columns in self._columns.items()
        }
        return replace(self._latest, **masks).notice()  # type: ignore[arg-type]
