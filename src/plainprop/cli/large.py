"""`train`, `evaluate` and `predict` on files too large for memory, which are read in chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from plainprop.data.roles import Roles
from plainprop.errors import PlainpropError, notify
from plainprop.options import Options
from plainprop.tables.columns import ReadOptions
from plainprop.text.formatting import counted, quoted

if TYPE_CHECKING:
    from plainprop.arrays import Floats
    from plainprop.data.dataset import Dataset
    from plainprop.data.oddities import InputWarnings
    from plainprop.data.prepare import PreparedTable
    from plainprop.evaluation.saved_model import TableEvaluation
    from plainprop.metrics import Evaluation
    from plainprop.model import Model
    from plainprop.monitor import Monitor

LARGE_CELLS = 25_000_000
"""Training on this many cells in memory takes about a gigabyte."""

FEWEST_ROWS = 100_000
"""A shorter table is read whole however wide it is, since its sample would be most of it."""


def is_large(data: str, reading: ReadOptions) -> bool:
    from plainprop.tables.chunks import estimated_shape

    rows, columns = (reading.rows is None and estimated_shape(data, reading)) or (0, 0)
    return rows >= FEWEST_ROWS and rows * columns >= LARGE_CELLS


def trains_in_chunks(data: str, reading: ReadOptions, roles: Roles, options: Options) -> bool:
    if not is_large(data, reading):
        return False
    from plainprop.cli.flags import flag_of
    from plainprop.out_of_core.streaming import what_needs_all_rows

    option = what_needs_all_rows(options)
    cause = option and f"this {flag_of(option)}"
    if roles.group and (roles.ordered or roles.test):
        cause = f"--group with {'--ordered' if roles.ordered else '--test'}"
    if cause:
        notify(
            f"The whole table is read into memory, because {cause} needs all rows at once. "
            "Without it, a file this large is read in chunks."
        )
    return not cause


def train_large(
    data: str, reading: ReadOptions, roles: Roles, options: Options, monitor: "Monitor"
) -> tuple["PreparedTable", "Model", "Evaluation"]:
    """What is posed is a sample. The counts of all rows are in `model.notes["streamed"]`."""
    from plainprop.cli.loading import training_reads, with_test
    from plainprop.data.leakage import notify_of_leakage
    from plainprop.ensemble.encoded import resolve_seed
    from plainprop.out_of_core.streaming import READING_SHARE, fit_streamed
    from plainprop.out_of_core.survey import survey
    from plainprop.tables.chunks import read_chunks
    from plainprop.training.gpu import gpu_for

    if options.device == "gpu":
        gpu_for(options)  # before the long passes over the file
    chunks = read_chunks(data, reading, **training_reads(roles, options))
    options = replace(options, random_state=resolve_seed(options.random_state))
    monitor.plan(1)
    found = survey(chunks, roles, options, lambda: monitor.advance(READING_SHARE / len(chunks)))
    if names := [
        column.name for column in found.prepared.dataset.schema.columns if column.has_missing
    ]:
        notify(
            f"Some input cells are blank ({quoted(names)}). Those rows are used, and the networks "
            "are told which cells are blank."
        )
    notify_of_leakage(found.prepared)
    found = replace(found, prepared=with_test(found.prepared, data, reading))
    return found.prepared, *fit_streamed(found, monitor)


class _OddRows:
    """One notice for the odd cells of all chunks."""

    def __init__(self) -> None:
        self._rows = 0
        self._names: dict[str, None] = {}

    def add(self, found: "InputWarnings") -> None:
        is_odd = found.missing | found.unknown_levels | found.out_of_range
        self._rows += int(is_odd.any(axis=1).sum())
        self._names |= dict.fromkeys(found.names[k] for k in is_odd.sum(axis=0).nonzero()[0])

    def notice(self) -> str:
        if not self._rows:
            return ""
        return (
            f"In {counted(self._rows, 'row')}, an input is blank, a level that training never saw "
            f"or far outside the training range ({quoted(self._names)})."
        )


def evaluate_large(
    model: "Model", data: str, reading: ReadOptions, renamed: Sequence[str]
) -> "TableEvaluation":
    from plainprop.cli.loading import needs_of, rows_of, with_target_names
    from plainprop.data.oddities import check_inputs
    from plainprop.out_of_core.survey import answered, rows_of_table
    from plainprop.out_of_core.totals import evaluate_in_parts
    from plainprop.tables.chunks import read_chunks

    needs = with_target_names(needs_of(model), renamed) if renamed else needs_of(model)
    chunks = read_chunks(data, reading, known=needs.schema.formats + needs.target_formats)
    if not all(name in chunks.sample.frame for name in needs.target.names):
        rows_of(needs, chunks.sample)  # it says which are missing
    input_warnings = _OddRows()

    def parts() -> Iterator["Dataset"]:
        blanks = 0
        for chunk in chunks:
            rows, blank = answered(chunk, needs.target.names)
            blanks += len(blank)
            if len(rows) and len(cases := rows_of(needs, rows_of_table(chunk, rows)).cases):
                input_warnings.add(check_inputs(model.encoder, cases.values))
                yield cases
        if blanks:
            notify(f"Left out {counted(blanks, 'row')} with a blank target.")

    if (result := evaluate_in_parts(model, parts(), chunks.rows)) is None:
        raise PlainpropError(f"No row has a value for {quoted(needs.target.names)}.")
    if text := input_warnings.notice():
        notify(text)
    return result


def predict_large(
    model: "Model",
    data: str,
    reading: ReadOptions,
    half_widths: "Floats | None",
    output: str | None,
) -> int:
    """Gives the number of rows. The column of warnings is written even if it stays empty."""
    from plainprop.cli.loading import needs_of, rows_of
    from plainprop.cli.predictions import MARK, beside, own_columns, predictions
    from plainprop.tables.chunks import read_chunks
    from plainprop.tables.write import writing_chunks

    needs, counts, written, marked = needs_of(model), _OddRows(), 0, 0
    with writing_chunks(output) as append:
        for chunk in read_chunks(data, reading, known=needs.schema.formats):
            if chunk.frame.height:
                added, input_warnings = predictions(
                    model, rows_of(needs, chunk, "unused"), half_widths
                )
                append(beside(own_columns(chunk, output), added))
                counts.add(input_warnings)
                written, marked = written + added.height, marked + added[MARK].count()
    if text := counts.notice():
        notify(f'{text} See the column "{MARK}".' if marked else text)
    return written
