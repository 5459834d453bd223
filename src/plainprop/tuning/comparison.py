"""Comparing listed settings, all trained in full on the same folds and from the same seeds."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, product
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats
from plainprop.data.dataset import Dataset
from plainprop.data.splits import Split
from plainprop.ensemble.config import is_truth_table
from plainprop.ensemble.fit import fit_ensemble
from plainprop.errors import PlainpropError, notify
from plainprop.evaluation.baselines import fit_linear
from plainprop.evaluation.cross_validation import FOLDS, score_rows
from plainprop.kernels.epoch import HISTORY_COLUMNS
from plainprop.metrics import BASELINE_WORDS, METRIC_NAMES
from plainprop.model import Predictor
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.options import Options, resolve_seed
from plainprop.parallel import run_fits, serial_blas
from plainprop.training.job import Job, TrainResult
from plainprop.training.trainer import try_many
from plainprop.translation import N_, gettext
from plainprop.tuning.candidates import Candidate, Changes, SearchSpace, held_out_splits

_MOST_CANDIDATES = 200
_MOST_REPEATS = 1_000
_TRUTH_TABLE_LOSS = 0.01
_OWN_MODEL = N_("plainprop's model")
_LINEAR = BASELINE_WORDS["linear"]
_HISTORY_SCHEMA = {"candidate": pl.String} | dict.fromkeys(HISTORY_COLUMNS, pl.Float64)

Record = dict[str, Any]
"""One fit: the cells of its candidate's row in the table, and its own scores."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare_models` returns."""

    table: pl.DataFrame
    """A row for each candidate, in the order given, and then for each other model."""
    history: pl.DataFrame
    """Each candidate's losses by epoch, from its first start on the first fold."""
    varied: tuple[str, ...]
    metrics: tuple[str, ...]
    """The table's main columns, which have spreads. The first one tells the best row."""
    n_folds: int
    """0 for a truth table, which is learned whole."""
    repeats: int
    """The starts on each fold that were finished."""
    options: Options
    """Those that the candidates share."""

    def values_of(self, column: str) -> list[Any]:
        """Return the different values in a column of the table, if it is there."""
        cells = self.table.get_column(column, default=pl.Series([]))
        return list(dict.fromkeys(cells.drop_nulls()))

    @property
    def best(self) -> dict[str, Any] | None:
        """The best row that has a score. On a truth table, the surest one and then the quickest."""
        lead = self.metrics[0]
        rows = self.table.drop_nulls(lead)
        rows = rows.sort(lead, descending=lead in ("accuracy", "r2"), maintain_order=True)
        if lead == "epochs" and "reached" in rows:
            rows = rows.sort("reached", descending=True, nulls_last=True, maintain_order=True)
        return rows.row(0, named=True) if len(rows) else None


def compare_models(
    dataset: Dataset,
    options: Options,
    vary: Mapping[str, Iterable[Any]] | None = None,
    models: bool = False,
    repeats: int = 5,
    monitor: Monitor | None = None,
) -> Comparison:
    """Cross-validate one plain network for each combination of `vary`, from `repeats` starts.

    Ctrl-C or the time limit keeps the repeats that every candidate has finished.
    """
    if not (isinstance(repeats, int | np.integer) and 1 <= repeats <= _MOST_REPEATS):
        raise PlainpropError(
            "{--repeats} must be a whole number from 1 to {most:,}, but it is {value}.",
            most=_MOST_REPEATS,
            value=repr(repeats),
        )
    monitor = monitor or Monitor()
    monitor.limit(options.max_seconds or math.inf)
    options = replace(options, random_state=resolve_seed(options.random_state))
    has_size = options.hidden is not None or isinstance(options.init, Network)
    vary = vary or ({} if has_size or models else {"hidden": range(3, 13)})
    listed = _list_combinations(vary) if vary or has_size else []
    plain = replace(options, bins=options.bins or 0)
    if not isinstance(options.init, Network):
        plain.hidden = options.hidden if has_size else "sqrt+5"
        if options.preset == "auto" and "preset" not in vary:  # its own scaling adds input units
            plain.scaling = options.scaling or "standard"
    splits = [Split(np.arange(len(dataset)), np.arange(0))]
    if not is_truth_table(dataset):
        splits = held_out_splits(dataset, options.random_state)
    elif models:
        raise PlainpropError("{--models} needs held-out rows, and this table has none.")
    elif options.target_loss is None and options.target_error_rate is None:
        plain.target_loss = _TRUTH_TABLE_LOSS

    monitor.plan(repeats * bool(listed) + models)
    records: list[Record] = []
    n_done = 0
    with serial_blas:
        spaces = (SearchSpace(dataset.take(split.train), plain, monitor) for split in splits)
        by_fold = [space.make_listed(listed) for space in spaces] if listed else []
        others = _fit_others(dataset, splits, options, not listed, monitor) if models else []
        while listed and n_done < repeats and not monitor.stop_reason:
            fits = _train_once(dataset, splits, by_fold, n_done, monitor.child(steps=1))
            records, n_done = records + fits, n_done + bool(fits)
    if not (records if listed else others):
        if monitor.interrupted:
            raise KeyboardInterrupt
        raise PlainpropError("Nothing was finished in time. Raise {--max-seconds}.")
    if listed and n_done < repeats:
        notify("Stopped early, after {done} of the {n} repeats.", done=n_done, n=repeats)

    history = [
        (record["candidate"], *epoch)
        for record in records[: len(listed)]
        for epoch in record["history"].tolist()
    ]
    n_folds = sum(len(split.test) > 0 for split in splits)
    metrics = _metric_names(dataset) if n_folds else ("epochs",)
    return Comparison(
        _tabulate(records + others, metrics),
        pl.DataFrame(history, _HISTORY_SCHEMA, orient="row").fill_nan(None),
        tuple(vary),
        metrics,
        n_folds,
        n_done,
        plain,
    )


def _list_combinations(vary: Mapping[str, Iterable[Any]]) -> list[Changes]:
    if not isinstance(vary, Mapping) or not all(
        isinstance(values, Collection) and not isinstance(values, str) and len(values)
        for values in vary.values()
    ):
        raise PlainpropError(
            "{--vary} takes a list for each option, as {example} has.", example='{"hidden": [3, 4]}'
        )
    lists = [list(islice(values, _MOST_CANDIDATES + 1)) for values in vary.values()]
    if any(isinstance(value, Network) for value in chain(*lists)):
        raise PlainpropError("{--vary} takes no networks. Give one as {--init}.")
    if math.prod(map(len, lists)) > _MOST_CANDIDATES:
        raise PlainpropError(
            "{--vary} makes over {most} candidates. List fewer values, or use search.",
            most=_MOST_CANDIDATES,
        )
    return [dict(zip(vary, values, strict=True)) for values in product(*lists)]


def _train_once(
    dataset: Dataset,
    splits: Sequence[Split],
    by_fold: Sequence[Sequence[Candidate]],
    repeat: int,
    monitor: Monitor,
) -> list[Record]:
    """Train every candidate on every fold from one more start. Return nothing if cut short."""
    fits = []
    for fold, (split, candidates) in enumerate(zip(splits, by_fold, strict=True)):
        for candidate in candidates:
            options = candidate.options
            # The scored rows never pick the epoch: only `validation`, out of the training rows.
            inner = candidate.encoded.splits(options.members or 1, options.validation or 0.0)
            jobs = [
                candidate.make_job(own, (member * _MOST_REPEATS + repeat) * FOLDS + fold)
                for member, own in enumerate(inner)
            ]
            fits.append((split, candidate, jobs))
    all_jobs = [job for *_, jobs in fits for job in jobs]
    monitor.plan(sum(job.config.restarts for job in all_jobs))
    outcomes = iter(try_many(all_jobs, by_fold[0][0].options, monitor))
    if monitor.stop_reason:
        return []
    records = []
    for split, candidate, jobs in fits:
        record = _describe(candidate, jobs[0]) | {"history": np.zeros(0)}
        own = list(islice(outcomes, len(jobs)))
        trained = [outcome for outcome in own if isinstance(outcome, TrainResult)]
        if failures := [outcome for outcome in own if isinstance(outcome, PlainpropError)]:
            notify("{name} failed: {error}", name=record["candidate"], error=failures[0])
        else:
            encoded, networks = candidate.encoded, [result.network for result in trained]
            encoder = replace(encoded.encoder, input_units=candidate.input_units)
            readout = encoded.coding.readout(dataset.target)
            predictor = Predictor(encoder, networks, [1 / len(jobs)] * len(jobs), readout)
            record |= _score_fit(dataset, split, predictor.predict(dataset.values, 1)[0])
            record |= {"history": trained[0].history, "epochs": trained[0].epochs}
        if (candidate.config.target_loss, candidate.config.target_error_rate) != (None, None):
            record["reached"] = not failures and trained[0].stop_reason.startswith("target")
            record["epochs"] = record["epochs"] if record["reached"] else None
        records.append(record)
    return records


def _describe(candidate: Candidate, job: Job) -> Record:
    """Return the cells that say what a candidate is."""
    cells: Record = {}
    for name, value in candidate.changes.items():
        if name == "hidden" and value is not None and not isinstance(value, str):
            value = "-".join(map(str, job.config.hidden)) or "none"
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        cells[name] = value if is_number else "default" if value is None else str(value)
    shape = "-".join(map(str, job.sizes))
    label = ", ".join(f"{name}={cell}" for name, cell in cells.items()) or shape
    facts = {"network": shape, "activation": job.config.activation, "solver": job.config.solver}
    return {"candidate": label} | cells | facts | {"weights": job.n_weights}


def _fit_others(
    dataset: Dataset, splits: Sequence[Split], options: Options, with_own: bool, monitor: Monitor
) -> list[Record]:
    """Fit the linear baseline, scikit-learn's models and, `with_own`, `fit`'s, on each fold."""
    from plainprop.tuning import peers  # it takes a second to load

    def fit(name: str, split: Split, _: Monitor, n_threads: int) -> Record:
        train = dataset.take(split.train)
        record: Record = {"candidate": name}
        if monitor.stop_reason:
            return record
        if name in (_OWN_MODEL, _LINEAR):
            fit_model = fit_linear if name == _LINEAR else fit_ensemble
            model = fit_model(train, replace(options, n_jobs=n_threads), monitor.child())
            y_pred = model.predict_raw(dataset.values)
        else:
            try:
                y_pred = peers.predict(name, train, options, dataset.values)
            except ValueError as error:
                notify("{name} failed: {error}", name=gettext(name), error=error)
                return record
        record |= _score_fit(dataset, split, y_pred)
        if name == "SVM" and dataset.target.classes:  # it gives no probabilities
            record["log_loss"] = None
        return record

    names = [*([_OWN_MODEL] if with_own else []), _LINEAR, *peers.NAMES]
    fits = [partial(fit, name, split) for name in names for split in splits]
    records = run_fits(fits, options.n_jobs, monitor.child(steps=1))
    return [] if monitor.stop_reason else records


def _metric_names(dataset: Dataset) -> tuple[str, ...]:
    """Return the scores that are compared. Errors in different units are never averaged."""
    if dataset.target.classes:
        return ("accuracy", "log_loss", "auc")
    if len(dataset.target.names) > 1:
        return ("r2", *(f"rmse_{name}" for name in dataset.target.names))
    return METRIC_NAMES["regression"]


def _score_fit(dataset: Dataset, split: Split, y_pred: Floats) -> Record:
    """Score predictions for all the dataset's rows: on the held-out ones, and as a fit."""
    names = _metric_names(dataset)
    fit = score_rows(dataset, split.train, y_pred[split.train])
    record = {f"training_{names[0]}": getattr(fit, names[0])}
    if not len(split.test):
        return record
    scores = score_rows(dataset, split.test, y_pred[split.test])
    values = vars(scores) | {f"rmse_{name}": own.rmse for name, own in scores.targets.items()}
    return {name: values[name] for name in names} | record


def _tabulate(records: Sequence[Record], metrics: Sequence[str]) -> pl.DataFrame:
    """Return each candidate's means and spreads. A score that one of its fits lacks is null."""
    names = [name for name in dict.fromkeys(chain(*records, metrics)) if name != "history"]
    fits = pl.DataFrame({name: [fit.get(name) for fit in records] for name in names}, strict=False)
    columns = []
    for name in names[1:]:
        cells = pl.col(name)
        if name == "epochs":
            cells = cells.cast(pl.Float64)
            columns += [cells.median(), cells.std().alias("epochs_spread")]
        elif name in metrics or name == "reached" or name.startswith("training_"):
            cells = pl.when(cells.null_count() == 0).then(cells.cast(pl.Float64))
            columns.append(cells.mean())
            if name in metrics:
                columns.append(cells.std().alias(f"{name}_spread"))
        else:
            columns.append(cells.first())
    return fits.group_by("candidate", maintain_order=True).agg(columns)
