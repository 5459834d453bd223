"""When the case-update kernels apply, and the rows as they take them."""

import numpy as np

from plainprop.kernels.case_parts import Cases
from plainprop.kernels.layout import LANES, PLAIN, aligned_zeros, padded
from plainprop.training.job import Job
from plainprop.training.losses import runs_of

_MOST_CELLS = 50_000_000
"""Levels and bins are spelt out for every row, up to this many cells or twice the table."""


def suits_cases(job: Job) -> bool:
    """The books' case update. Anything more goes through the batch kernel, a row to a batch."""
    config, table = job.config, job.samples.table
    has_extras = config.dropout or config.weight_decay or config.penalty or job.links is not None
    cells = len(table) * (len(job.input_units) + job.samples.n_outputs)
    return (
        (config.solver, config.batch_size, config.loss) == ("gd", 1, "squared")
        and config.output != "softmax"
        and not has_extras
        and cells <= max(_MOST_CELLS, 2 * table.size)
    )


def make_cases(job: Job) -> Cases:
    samples, inputs = job.samples, len(job.input_units)
    width, has_fan = inputs + samples.n_outputs + 1, job.sizes[2:] == (1,)
    if width == samples.width and not samples.multiclass and _are_features_units(job):
        flat = np.require(samples.flat, requirements="W")
    else:
        flat = np.zeros(len(samples.table) * width + LANES, dtype=np.float32)
        table, ends = flat[:-LANES].reshape(-1, width), job.config.last_activation.ends
        for run in runs_of(np.concatenate([job.rows, job.held_out]), width):
            parts = (
                samples.inputs(job.input_units, run),
                samples.targets(run, ends),
                samples.weights(run),
            )
            table[run] = np.column_stack(parts)
    fan = aligned_zeros(2 * padded(job.sizes[1]) if has_fan else 0)
    return Cases(flat, width, np.arange(LANES, dtype=np.float32), fan)


def _are_features_units(job: Job) -> bool:
    units = job.input_units
    is_same = (units["feature"] == np.arange(len(units))) & (units["kind"] == PLAIN)
    is_same &= (units["slope"] == 1) & (units["shift"] == 0) & np.isinf(units["high"])
    return bool(is_same.all()) and not np.isnan(job.samples.flat.sum())
