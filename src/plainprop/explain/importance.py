"""How much each column matters to a model, by several measures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats, Mask
from plainprop.data.schema import Column
from plainprop.errors import PlainpropError, notify
from plainprop.evaluation.baselines import to_outputs
from plainprop.explain.connections import garson, olden
from plainprop.explain.derivatives import derivatives, refuse_hard_limits
from plainprop.explain.outputs import announce_output, pick_output
from plainprop.explain.related import related_pairs
from plainprop.explain.varying import Varier, rows_to_explain
from plainprop.model import Model
from plainprop.text.formatting import counted, quoted

SHUFFLES = 5
_SOBOL_POINTS = 2_048
_ROWS_FOR_MEMBERS = 256
_MOST_LEVELS = 30


@dataclass(frozen=True, eq=False)
class _Question:
    values: Floats
    y_true: Floats | None
    outputs: list[int]
    """The columns of the answers that count."""
    is_rough: bool = False
    """Whether one small draw will do."""


Measure = Callable[[Model, _Question], Floats]
"""Gives independent estimates of each column's importance: (draws, columns)."""


def importance(
    model: Model, X: Any, y: Any = None, method: str = "permutation", *, output: Any = None
) -> pl.DataFrame:
    """A row for each input, the most important first: `column`, `importance` and `spread`.

    The methods are described in docs/sensitivity.md. Only "permutation" looks at `y`.
    """
    if method not in _MEASURES:
        raise PlainpropError(f"method is one of {quoted(_MEASURES, 9)}, not {method!r}.")
    values = model.schema.values(X)
    y_true = None if y is None else model.target.encode(y)
    if y_true is not None and len(y_true) != len(values):
        raise PlainpropError(f"X has {counted(len(values), 'row')}, but y has {len(y_true):,}.")
    if method in _POOLED:
        position = None if output is None else pick_output(model.target, output)
        _notify_of_related(model, values, method)
    else:
        position = announce_output(model.target, output)
    return rank_columns(model, values, y_true, method, position)


def rank_columns(
    model: Model,
    values: Floats,
    y_true: Floats | None = None,
    method: str = "permutation",
    output: int | None = None,
) -> pl.DataFrame:
    """`importance` for a matrix of values, without notices. No `output` means all of them."""
    measure, most_rows = _MEASURES[method]
    outputs = list(range(len(model.target.output_names))) if output is None else [output]
    rows = rows_to_explain(len(values), most_rows)
    question = _Question(
        np.asarray(values[rows], dtype=np.float64),
        None if y_true is None else y_true[rows],
        outputs,
    )
    draws = measure(model, question)
    variance = draws.var(axis=0) + _variance_among_members(model, question, measure)
    table = {
        "column": model.schema.names,
        "importance": draws.mean(axis=0),
        "spread": variance**0.5,
    }
    return pl.DataFrame(table).sort(
        pl.col("importance").abs(), descending=True, maintain_order=True
    )


def _variance_among_members(model: Model, question: _Question, measure: Measure) -> Floats:
    """Each member is a training of its own, so they show what retraining would change."""
    if len(model.members) == 1:
        return np.zeros(len(model.schema.columns))
    rough = replace(question, is_rough=True)
    alone = [
        replace(model, members=(replace(member, ensemble_weight=1.0),)) for member in model.members
    ]
    found = np.array([measure(one, rough).mean(axis=0) for one in alone])
    shares = np.array([member.ensemble_weight for member in model.members])
    return shares @ (found - shares @ found) ** 2


def _rows_to_use(question: _Question) -> Any:
    rows = len(question.values)
    return rows_to_explain(rows, _ROWS_FOR_MEMBERS) if question.is_rough else slice(None)


def _permutation(model: Model, question: _Question) -> Floats:
    """The R2 that is lost when a column is shuffled; for classes, that of the probabilities."""
    if len(question.values) < 2:
        raise PlainpropError("Shuffling a column takes at least two rows, but the table has one.")
    varier, rows = Varier(model), _rows_to_use(question)
    values = question.values[rows]
    y_pred = varier.unchanged(values)
    if question.y_true is None:
        wanted, variance = y_pred, y_pred.var(axis=0)
    else:
        wanted = to_outputs(model.target, question.y_true)
        wanted, variance = wanted[rows], wanted.var(axis=0)
    before = ((y_pred - wanted) ** 2).mean(axis=0)
    random, draws = np.random.default_rng(0), []
    for _ in range(1 if question.is_rough else SHUFFLES):
        misses = varier.squared_misses(values, _shuffled(values, random), wanted)
        draws.append(_share_of(variance, misses - before, model, question.outputs))
    return np.round(draws, 12) + 0.0  # the order of summing must not lift an unused column off 0


def _shuffled(values: Floats, random: np.random.Generator) -> Floats:
    """No row keeps its own cells, which would water down the result for a small table."""
    order, shuffled = random.permutation(len(values)), np.empty_like(values)
    shuffled[order] = values[np.roll(order, 1)]
    return shuffled


def _share_of(variance: Floats, parts: Floats, model: Model, outputs: Sequence[int]) -> Floats:
    """(columns, answers) -> (columns,). Classes are pooled, and separate targets count alike."""
    variance, parts = variance[outputs], parts[:, outputs]
    if len(model.target.classes) == 1:
        variance = np.full(len(outputs), variance.mean())
    return (parts / np.where(variance > 0, variance, 1.0)).mean(axis=1)


def _sobol(model: Model, question: _Question, is_total: bool) -> Floats:
    """Jansen's estimator of the total index, or Saltelli's of the first-order one."""
    from scipy.stats import qmc

    rising = np.sort(question.values, axis=0)  # gaps come last, and so keep their share
    n_columns, varier, draws = rising.shape[1], Varier(model), []
    if 2 * n_columns > qmc.Sobol.MAXDIM:
        raise PlainpropError(
            f"Sobol sequences reach {qmc.Sobol.MAXDIM // 2:,} columns, and the model has "
            f'{n_columns:,}. Use "permutation".'
        )
    for seed in range(1 if question.is_rough else 4):
        points = qmc.Sobol(2 * n_columns, rng=seed).random(_SOBOL_POINTS)
        ranks = (points * len(rising)).astype(np.int64)
        first, second = (np.take_along_axis(rising, half, 0) for half in np.hsplit(ranks, 2))
        y_pred = varier.unchanged(first), varier.unchanged(second)
        variance = np.concatenate(y_pred).var(axis=0)
        if is_total:
            parts = varier.squared_misses(first, second, y_pred[0]) / 2
        else:
            centred, parts = y_pred[1] - y_pred[1].mean(axis=0), np.zeros((n_columns, 1))
            for rows in varier.batches(len(first), n_columns):
                mixed = varier.vary(first[rows], np.arange(n_columns), second[rows].T)
                parts = parts + (centred[rows] * (mixed - y_pred[0][rows])).sum(axis=1) / len(first)
        draws.append(_share_of(variance, parts, model, question.outputs))
    return np.array(draws)


def _derivative(model: Model, question: _Question) -> Floats:
    """The mean size of the slope; for a category, of the change to another row's level."""
    refuse_hard_limits(model)
    values, (output,) = question.values[_rows_to_use(question)], question.outputs
    sizes = np.abs(derivatives(model, values, output))
    known = ~np.isnan(values)
    if categories := [k for k, c in enumerate(model.schema.columns) if c.kind == "category"]:
        others = _shuffled(values, np.random.default_rng(0))[:, categories]
        varier = Varier(model)
        changes = varier.vary(values, categories, others.T) - varier.unchanged(values)
        sizes[:, categories] = np.abs(changes[:, :, output]).T
        known[:, categories] = values[:, categories] != others
    return _mean_and_error(sizes, known)


def _mean_impact(model: Model, question: _Question) -> Floats:
    """MIV: the mean of f(1.1 x) - f(0.9 x). With no zero to scale from, a tenth of the range."""
    values, (output,) = question.values[_rows_to_use(question)], question.outputs
    varier, impacts = Varier(model), np.zeros(values.shape)
    for k, column in enumerate(model.schema.columns):
        if column.kind == "category":
            impacts[:, k] = 0.2 * _highest_less_lowest(varier, values, k, column, output)
            continue
        tenth = 0.1 * (column.high - column.low if column.kind == "date" else values[:, k])
        raised, lowered = varier.vary(values, k, [values[:, k] + tenth, values[:, k] - tenth])
        impacts[:, k] = (raised - lowered)[:, output]
    return _mean_and_error(impacts, ~np.isnan(values))


def _highest_less_lowest(
    varier: Varier, values: Floats, k: int, column: Column, output: int
) -> Floats:
    counts = np.bincount(
        values[values[:, k] >= 0, k].astype(np.int64), minlength=len(column.levels)
    )
    common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    if not len(common):
        return np.zeros(len(values))
    y_pred = varier.vary(values, k, common[:, None])[:, :, output]
    means = y_pred.mean(axis=1)
    return y_pred[means.argmax()] - y_pred[means.argmin()]


def _mean_and_error(by_row: Floats, counts: Mask) -> Floats:
    """Two draws, a standard error either side of the mean over the rows that count."""
    rows = np.maximum(counts.sum(axis=0), 1)
    mean = (by_row * counts).sum(axis=0) / rows
    error = ((by_row - mean) ** 2 * counts).sum(axis=0) ** 0.5 / rows
    return np.array([mean - error, mean + error])


def _from_weights(read: Callable[..., Floats]) -> Measure:
    def measure(model: Model, question: _Question) -> Floats:
        found = [read(model, network, *question.outputs) for network in model.networks]
        return np.array([[member.ensemble_weight for member in model.members]]) @ np.array(found)

    return measure


_MEASURES: dict[str, tuple[Measure, int]] = {
    "permutation": (_permutation, 20_000),
    "derivative": (_derivative, 5_000),
    "sobol": (lambda model, question: _sobol(model, question, True), 20_000),
    "sobol_first": (lambda model, question: _sobol(model, question, False), 20_000),
    "miv": (_mean_impact, 5_000),
    "garson": (_from_weights(garson), 1),
    "olden": (_from_weights(olden), 1),
}
"""Each method, and the most rows that it looks at."""

METHODS = tuple(_MEASURES)
_POOLED = ("permutation", "sobol", "sobol_first")


def _notify_of_related(model: Model, values: Floats, method: str) -> None:
    if not (pairs := related_pairs(model.schema, values)):
        return
    shown = ", ".join(f'"{a}" with "{b}" ({size:.2f})' for a, b, size in pairs[:3])
    more = f" and {counted(len(pairs) - 3, 'more pair')}" if len(pairs) > 3 else ""
    caution = (
        "Such columns share their importance, or one hides the other's"
        if method == "permutation"
        else "Sobol indices assume independent columns"
    )
    notify(f'Strongly correlated: {shown}{more}. {caution}; the "ale" curves allow for it.')
