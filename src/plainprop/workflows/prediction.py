"""Predicting and evaluating on a file, a chunk at a time. A small file is one chunk."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats, sample_rows
from plainprop.data.dataset import Dataset
from plainprop.data.encoder import InputWarnings, check_inputs
from plainprop.data.fingerprint import Overlap
from plainprop.data.targets import Target
from plainprop.errors import notify
from plainprop.evaluation.scoring import TableEvaluation, evaluate_model
from plainprop.formatting import counted, quoted
from plainprop.metrics import (
    METRIC_NAMES,
    METRICS,
    Evaluation,
    Scores,
    auc,
    combine_scores,
    each_target,
)
from plainprop.model import Model, half_widths
from plainprop.model_file import load_model
from plainprop.monitor import Monitor
from plainprop.out_of_core import SAMPLE_CELLS, is_large
from plainprop.tables.read import Chunks, read_chunks, read_file
from plainprop.tables.table import ColumnFormat, ReadOptions, Table
from plainprop.tables.write import write_table, writing_chunks
from plainprop.workflows import files
from plainprop.workflows.files import FileResult, FileRows, InputSpec

WARNING_COLUMN = "warning"

_DIGITS = 7
"""Networks work in float32, so further digits would be noise."""


_AUC_EDGES = 1 / (1 + np.exp(-np.linspace(-17.0, 17.0, 4096, endpoint=False)))
"""Probabilities at even steps of log-odds, over about the range that float32 can tell apart."""

FrameWriter = Callable[[pl.DataFrame], None]


@dataclass(frozen=True, eq=False)
class FileEvaluation:
    """The outcome of `evaluate_file`."""

    model: Model
    evaluation: Evaluation
    overlap: Overlap
    """How far the scored rows were seen in training."""


def predict_file(
    model_file: str,
    data: str,
    read_options: ReadOptions,
    output: str | FrameWriter | None = None,
    coverage: float | None = None,
    monitor: Monitor | None = None,
) -> FileResult[pl.DataFrame | None]:
    """Add predictions to every row of a file, and with `coverage` their intervals.

    `output` is a path, or a function that takes the rows a chunk at a time. Without one the file
    is read whole, and the result's value is the added columns.
    """
    path = output if isinstance(output, str) else None
    files.check_table_output(path, model_file, data)
    model = load_model(model_file)
    margins = None if coverage is None else half_widths(model, coverage)
    spec = InputSpec.from_model(model)
    is_chunked = output is not None and is_large(data, read_options)
    chunks = _open_chunks(data, read_options, spec.formats(with_targets=False), is_chunked)
    counts = _WarningCounts()
    n_rows = n_warned = 0
    with ExitStack() as stack:
        write = output
        if path is not None and is_chunked:
            write = stack.enter_context(writing_chunks(path))
        elif path is not None:  # written whole, it gets a byte-order mark only if it needs one
            write = partial(write_table, path=path)
        for chunk in _with_progress(chunks, monitor):
            rows = files.select_rows(spec, chunk, with_targets=False)
            input_warnings = check_inputs(model.encoder, rows.values)
            counts.add(input_warnings)
            added = prediction_columns(model, rows.values, input_warnings, margins)
            added = align_with_file(added, rows)
            ragged = list(chunk.ragged)
            warnings = added[WARNING_COLUMN].scatter(ragged, "too few or too many cells")
            added = added.with_columns(warnings)
            n_rows += added.height
            n_warned += warnings.count()
            if not is_chunked and not n_warned:  # of several chunks, a later one may need it
                added = added.drop(WARNING_COLUMN)
            if callable(write):
                own = chunk.as_typed()
                if path and path.lower().endswith(".parquet"):  # which keeps the columns' types
                    own = pl.DataFrame(dict(zip(own.columns, chunk.frame, strict=True)))
                write(append_columns(own, added))
    if text := counts.notice():
        notify(f'{text} See the column "{WARNING_COLUMN}".' if n_warned else text)
    return FileResult(model, n_rows, added if output is None else None, path)


def evaluate_file(
    model_file: str,
    data: str,
    read_options: ReadOptions,
    target_names: tuple[str, ...] = (),
    monitor: Monitor | None = None,
) -> FileEvaluation:
    """Score a model on a file, without the rows that it is known to have been trained on.

    `target_names` are the file's names for the targets, where those differ from the model's.
    """
    model = load_model(model_file)
    spec = InputSpec.from_model(model)
    if target_names:
        spec = spec.with_target_names(target_names)
    formats = spec.formats(with_targets=True)
    chunks = _open_chunks(data, read_options, formats, is_large(data, read_options))
    datasets = _scoring_datasets(model, spec, _with_progress(chunks, monitor))
    if isinstance(chunks, Chunks):
        result = _evaluate_chunks(model, datasets, chunks.rows)
    else:
        (dataset,) = datasets
        result = evaluate_model(model, dataset)
    overlap = result.overlap
    if result.on_new_rows:
        repeats = counted(result.evaluation.rows - result.on_new_rows.rows, "row")
        notify(f"Left out of the score: {repeats} that the model was trained on.")
        return FileEvaluation(model, result.on_new_rows, replace(overlap, fraction=0.0))
    if overlap.kind != "new":
        which = "These" if overlap.kind == "training" else f"About {overlap.fraction:.0%} of these"
        notify(f"{which} are rows that the model was trained on, so their score flatters it.")
    return FileEvaluation(model, result.evaluation, overlap)


def _open_chunks(
    data: str, read_options: ReadOptions, formats: tuple[ColumnFormat, ...], is_chunked: bool
) -> Chunks | list[Table]:
    if is_chunked:
        return read_chunks(data, read_options, known=formats)
    return [read_file(data, read_options, known=formats)]


def _with_progress(chunks: Chunks | list[Table], monitor: Monitor | None) -> Iterator[Table]:
    """Yield the chunks that have rows, and report each as done."""
    for done, chunk in enumerate(chunks, start=1):
        if chunk.frame.height:
            yield chunk
        if monitor is not None:
            monitor.advance_to(done / len(chunks))


def prediction_columns(
    model: Model, values: Floats, input_warnings: InputWarnings, margins: Floats | None = None
) -> pl.DataFrame:
    """Return predicted_<target>, then probability_<class> or low_ and high_<target>, and warning.

    `values` is (rows, columns), and `margins` has half the width of each target's interval.
    """
    target = model.target
    y_pred = model.predict_raw(values)
    columns = []
    if target.classes:
        decisions = target.decide(y_pred)
        for k, (name, classes) in enumerate(zip(target.names, target.classes, strict=True)):
            labels = pl.Series(f"predicted_{name}", classes.tolist(), strict=False)
            columns.append(labels.gather(decisions[:, k]))
        for name, probabilities in zip(target.output_names, y_pred.T, strict=True):
            columns.append(pl.Series(f"probability_{name}", probabilities).round_sig_figs(_DIGITS))
    else:
        for k, name in enumerate(target.names):
            decimals = _DIGITS - math.floor(math.log10(abs(model.coding.scale[k]) or 1.0))
            shifts = {"predicted": 0.0}
            if margins is not None:
                shifts |= {"low": -margins[k], "high": margins[k]}
            for prefix, shift in shifts.items():
                numbers = np.round(y_pred[:, k] + shift, max(decimals, 0))
                columns.append(pl.Series(f"{prefix}_{name}", numbers))
    return pl.DataFrame([*columns, _warning_column(input_warnings)])


def _warning_column(input_warnings: InputWarnings) -> pl.Series:
    """Say for each row why its prediction deserves less trust, or null."""

    def join(texts: Iterable[pl.Expr], separator: str) -> pl.Expr:
        nothing = pl.repeat(None, len(input_warnings.missing), dtype=pl.String)
        return pl.concat_str(nothing, *texts, separator=separator, ignore_nulls=True).replace(
            "", None
        )

    reasons = []
    for reason, mask in (
        ("blank", input_warnings.unexpected_missing),
        ("unknown level", input_warnings.unknown_levels),
        ("far outside the training range", input_warnings.out_of_range),
    ):
        columns = zip(input_warnings.names, mask.T, strict=True)
        names = (
            pl.when(pl.Series(rows)).then(pl.lit(name)) for name, rows in columns if rows.any()
        )
        reasons.append(f"{reason}: " + join(names, ", "))
    return pl.select(join(reasons, "; ").alias(WARNING_COLUMN)).to_series()


def align_with_file(frame: pl.DataFrame, rows: FileRows) -> pl.DataFrame:
    """Spread a frame of the used rows over all the file's rows, with null for the others."""
    if frame.height == rows.table.frame.height:
        return frame
    sources = pl.Series(dtype=pl.Int64).clear(rows.table.frame.height)
    sources.scatter(rows.used, np.arange(frame.height))
    return pl.DataFrame([column.gather(sources) for column in frame])


def append_columns(own: pl.DataFrame, added: pl.DataFrame) -> pl.DataFrame:
    """Put `added` after the user's columns. Where names clash, the earlier column is renamed."""
    renames = {}
    for name in own.columns:
        if name in added.columns:
            renames[name] = f"{name}_earlier"
            while renames[name] in own.columns + added.columns:
                renames[name] += "_earlier"
    if renames:
        notify(f"The table already has {quoted(renames)}, now with _earlier added to the name.")
    return pl.DataFrame(
        [*(cells.alias(renames.get(cells.name, cells.name)) for cells in own), *added]
    )


class _WarningCounts:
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

    def notice(self) -> str:
        """Return the text that the whole file's `InputWarnings` would give."""
        # A notice reads only how many rows of a mask are marked, and in which columns. So as many
        # views of one row, with all those columns marked, stand in for the whole file's mask.
        masks = {
            kind: np.broadcast_to(columns, (self._n_rows[kind], len(columns)))
            for kind, columns in self._columns.items()
        }
        return replace(self._latest, **masks).notice()  # type: ignore[arg-type]


def _scoring_datasets(model: Model, spec: InputSpec, chunks: Iterable[Table]) -> Iterator[Dataset]:
    """Yield each chunk's rows that have targets, and then give the notices about all of them."""
    counts = _WarningCounts()
    n_labeled = n_blank = 0
    for chunk in chunks:
        rows = files.select_rows(spec, chunk, with_targets=True)
        n_labeled += len(rows.used)
        n_blank += rows.n_blank_targets
        if len(rows.used):
            counts.add(check_inputs(model.encoder, rows.values))
            yield rows.scoring_dataset()
    files.check_labeled(spec, n_labeled, n_blank)
    if text := counts.notice():
        notify(text)


def _evaluate_chunks(model: Model, datasets: Iterable[Dataset], n_rows: int) -> TableEvaluation:
    """Take the scores and confusion from all of about `n_rows` rows, and the rest from a sample."""
    target = model.target
    # Scoring holds about four arrays of predictions beside the inputs.
    sample_size = SAMPLE_CELLS // (len(model.schema.columns) + 4 * len(target.output_names))
    totals: list[_RunningScores] = []
    samples: list[Floats] = []
    n_scored = 0
    weight_all_right = 0.0
    for dataset in datasets:
        y_pred = model.predict_raw(dataset.values)
        weights = np.ones(len(dataset)) if dataset.weights is None else dataset.weights
        by_target = each_target(target, dataset.y_true, y_pred)
        totals = totals or [_RunningScores(single, y_true[0]) for single, y_true, _ in by_target]
        for total, (_, single_true, single_pred) in zip(totals, by_target, strict=True):
            total.add(single_true, single_pred, weights)
        if target.is_multilabel:
            weight_all_right += weights @ (target.decide(y_pred) == dataset.y_true).all(axis=1)
        n_scored += len(dataset)
        rows = sample_rows(len(dataset), len(dataset) * sample_size // n_rows + 1, len(samples))
        samples.append(np.column_stack([dataset.values[rows], dataset.y_true[rows], weights[rows]]))

    values, y_true, weights = np.hsplit(np.vstack(samples), [len(model.schema.columns), -1])
    result = evaluate_model(model, Dataset(model.schema, values, target, y_true, weights[:, 0]))
    scores = [total.scores() for total in totals]
    overall = scores[0]
    if len(scores) > 1:
        overall = combine_scores(target, scores, weight_all_right / totals[0].sums["weight"])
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
            if (mean := METRICS[name].compute(self._target, y_true, y_pred, weights)) is not None:
                self.sums[name] += weights.sum() * mean
        if not self._target.classes:
            self.sums["squared_error"] += weights @ (y_true - y_pred[:, 0]) ** 2
            self.sums["distance"] += weights @ (y_true - self._typical)
            self.sums["squared_distance"] += weights @ (y_true - self._typical) ** 2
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
        means = {name: float(total / self.sums["weight"]) for name, total in self.sums.items()}
        row_means: dict[str, Any] = {name: means.get(name) for name in self._row_means}
        if not self._target.classes:
            variance = means["squared_distance"] - means["distance"] ** 2
            r2 = 1.0 - means["squared_error"] / variance if variance > 0 else None
            return Scores(rmse=means["squared_error"] ** 0.5, r2=r2, **row_means)
        areas = []
        for histogram in self._histograms.values():
            sides, bins = np.nonzero(histogram)
            if (area := auc(sides == 1, bins.astype(float), histogram[sides, bins])) is not None:
                areas.append(area)
        rows = enumerate(self._weighted_confusion)
        recalls = [float(row[k] / row.sum()) if row.any() else None for k, row in rows]
        return Scores(
            auc=sum(areas) / len(areas) if areas else None,
            recall=dict(zip(self._target.output_names, recalls, strict=True)),
            **row_means,
        )
