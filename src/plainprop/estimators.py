"""scikit-learn's contract around a model. The work is done in the layers below."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from plainprop.arrays import Floats
from plainprop.data.dataset import Dataset, make_dataset, make_dataset_like, notify_of_missing
from plainprop.data.schema import refuse_infinities
from plainprop.data.screening import notify_of_splits, screen_dataset
from plainprop.data.targets import Task
from plainprop.data.typos import screen_for_scoring, without_typos
from plainprop.ensemble.fit import fit_ensemble
from plainprop.errors import PlainpropError, notify
from plainprop.explain.importance import feature_importances, importance
from plainprop.explain.optimize.optimum import Aim, Optimum
from plainprop.explain.optimize.search import optimize
from plainprop.explain.partial_dependence import sensitivity
from plainprop.explain.pruning import prune_model
from plainprop.explain.rules.extract import Rules, extract_rules
from plainprop.explain.selection import announce_output, encode_table
from plainprop.explain.shapley import Reasons, explain_row, shapley_values
from plainprop.export import export_model
from plainprop.forecast.forecaster import Forecaster, fit_forecaster
from plainprop.io import FilePath
from plainprop.metrics import accuracy_score, each_target
from plainprop.model import Model
from plainprop.model_file import load_model, save_model
from plainprop.monitor import Monitor, in_tenths
from plainprop.nn.network import Network
from plainprop.online.update import update_model
from plainprop.options import (
    ForecastOptions,
    Options,
    check_forecast_options,
    check_language,
    check_options,
    option_values,
)
from plainprop.tables.frames import read_frame
from plainprop.translation import gettext, use_language
from plainprop.tuning.comparison import compare_models
from plainprop.tuning.search import search_model
from plainprop.workflows.outputs import check_outputs

Frame = Any
"""A pandas frame where the user's table was one, and otherwise a Polars frame."""


class _Estimator(Options, BaseEstimator):
    """What the classifier and the regressor share. A fitted one holds a `Model`."""

    _task: ClassVar[Task]
    model_: Model
    _was_given_pandas = False

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        ordered: bool | None = None,
        validation_data: tuple[Any, Any] | None = None,
    ) -> Self:
        """Train on a table: NumPy, lists, pandas or Polars. Text and missing values are fine.

        `groups` (rows that belong together) and `ordered` (rows are in time order; unless set, if
        their dates are) govern every inner split. Ctrl-C keeps the best model so far.
        """
        dataset, options = _prepare(self, X, y, sample_weight, groups, ordered, validation_data)
        self.model_ = fit_ensemble(dataset, options, _make_monitor(options, options.max_seconds))
        self._was_given_pandas = _is_pandas(X)
        notify_of_splits(dataset)
        if self.model_.stop_reason == "interrupted":
            notify("Training was interrupted, and the best model so far was kept.")
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train one more epoch on these rows, also after `fit` or `load`.

        `classes` declares classes that the first rows may lack.
        """
        earlier, options = getattr(self, "model_", None), check_options(self)
        self.model_ = update_model(earlier, X, y, self._task, options, classes, sample_weight)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict labels or numbers. A frame's columns are matched by name."""
        return self._model.predict(X)

    def prune(
        self,
        X: Any,
        y: Any,
        tolerance: float = 0.01,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        ordered: bool = False,
    ) -> "BPClassifier | BPRegressor":
        """Return a new, smaller estimator, which may lose `tolerance` of accuracy or R2."""
        how = {"sample_weight": sample_weight, "groups": groups, "ordered": ordered}
        return from_model(prune_model(self._model, X, y, tolerance, **how).model)

    def rules(
        self,
        X: Any,
        y: Any = None,
        *,
        max_conditions: int = 20,
        method: str = "list",
        output: Any = None,
        max_rules: int | None = None,
    ) -> Rules:
        """Extract IF-THEN rules that follow the model on rows like X, by any `method`."""
        limits: dict[str, Any] = {"max_conditions": max_conditions, "max_rules": max_rules}
        return extract_rules(self._model, X, y, method=method, output=output, **limits)

    def importance(
        self, X: Any, y: Any = None, method: str = "permutation", *, output: Any = None
    ) -> Frame:
        """Return each column's importance. Without y, it is to the model's own predictions."""
        return _to_library(importance(self._model, X, y, method, output=output), _is_pandas(X))

    def sensitivity(
        self,
        X: Any,
        column: str | int | Sequence[str | int],
        method: str = "sweep",
        *,
        output: Any = None,
    ) -> Frame:
        """Return how the output follows a column or two: partial dependence ("sweep"), or "ale"."""
        curve = sensitivity(self._model, X, column, method, output=output)
        return _to_library(curve, _is_pandas(X))

    def explain(
        self, X: Any, background: Any, *, output: Any = None, log_odds: bool = False
    ) -> Frame:
        """Return Shapley values, which sum to a row's distance from the background's mean."""
        model, schema = self._model, self._model.schema
        position = announce_output(model.target, output)
        values = shapley_values(
            model, schema.values(X), schema.values(background), position, log_odds
        )
        frame = _to_library(pl.DataFrame(values, schema.names, orient="row"), _is_pandas(X))
        return frame.set_axis(X.index) if _is_pandas(X) else frame

    def reasons(
        self, X: Any, background: Any, *, output: Any = None, log_odds: bool = False
    ) -> Reasons:
        """Return one row's Shapley values and their base value, for the predicted class."""
        values, reference = map(self._model.schema.values, (X, background))
        reasons = explain_row(self._model, values, reference, output, log_odds)
        return replace(reasons, table=_to_library(reasons.table, _is_pandas(X)))

    def optimize(
        self,
        goal: Aim | Mapping[Any, Aim] = "max",
        fixed: Mapping[Any, Any] | None = None,
        bounds: Mapping[Any, Any] | None = None,
        where: Sequence[str] | str = (),
        *,
        output: Any = None,
    ) -> Optimum:
        """Find the inputs, in the training range, that best meet some goals under conditions."""
        best = optimize(self._model, goal, fixed, bounds, where, output=output)
        if best.front is None:
            return best
        return replace(best, front=_to_library(best.front, self._was_given_pandas))

    def report(
        self,
        path: FilePath | None,
        X: Any,
        y: Any,
        language: str = "en",
        *,
        figures: FilePath | None = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> None:
        """Write an HTML page, a folder of `figures` or both, in English or Chinese ("zh").

        `sample_weight` and `groups` are those of `fit`. Unknown classes count as mistakes.
        """
        from plainprop.report.page import write_report  # matplotlib is slow to load

        dataset = _scoring_dataset(self._model, X, y, sample_weight, groups)
        check_outputs([], report=path, figures=figures)
        with use_language(check_language(language)):
            write_report(self._model, path, dataset, figures=figures)

    def export(self, path: FilePath) -> None:
        """Write the model as .py, .c, .m, .xlsx, .onnx or .tex, by the suffix."""
        export_model(self._model, path)

    def save(self, path: FilePath) -> None:
        """Write the model file that `load` and the commands read."""
        save_model(self._model, path)

    @property
    def _model(self) -> Model:
        if not hasattr(self, "model_"):  # `check_is_fitted` takes longer than predicting a row
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_.with_threshold(self.positive, self.threshold)

    @property
    def networks_(self) -> list[Network]:
        """The networks whose outputs are averaged. They take the encoded inputs."""
        return self._model.networks

    @property
    def history_(self) -> Frame:
        """The first network's epochs: epoch, updates, training_loss and validation_loss."""
        return _to_library(self._model.history_frame(), self._was_given_pandas)

    @property
    def n_iter_(self) -> int:
        """The epochs that the first network ran."""
        return self._model.n_epochs

    @property
    def stop_reason_(self) -> str:
        """Why training stopped."""
        return self._model.stop_reason

    @property
    def n_links_(self) -> int:
        """The weights that are not zero, over all networks."""
        return self._model.n_links

    @property
    def n_features_in_(self) -> int:
        """The number of columns in the training table, those left out included."""
        return len(self._model.schema.formats)

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The training table's column names, if it had any."""
        if not self._model.schema.named:
            raise AttributeError("The training table had no column names.")
        return np.array([column.name for column in self._model.schema.formats], dtype=object)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's part of the permutation importance, on rows like the training ones."""
        return feature_importances(self._model)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        tags.non_deterministic = self.random_state is None
        return tags


class BPClassifier(ClassifierMixin, _Estimator):
    """Back-propagation networks for one target of classes, or for several two-valued targets.

    The options are those of `plainprop.options.Options`, and are described in docs/options.md.
    """

    _task = "classification"

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability; for several targets, each one's positive class's."""
        return self._model.predict_table(X)

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithms of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def decision_function(self, X: Any) -> Floats:
        """Return the log-odds of `classes_[1]`, less the threshold's; for more classes, each one's.

        A row's sign, or its largest entry, agrees with `predict`.
        """
        target, y_pred = self._model.target, self.predict_proba(X)
        if not target.positives:
            return np.log(y_pred)
        own = y_pred if target.is_multilabel else y_pred[:, target.positives[0]]
        margins = logit(own) - logit(target.threshold)
        return margins * (2 * np.array(target.positives) - 1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the fraction of rows with every label right. y is matched as in `fit`."""
        target = self._model.target
        y_pred, y_true = self._model.predict_table(X), target.encode(y)
        check_consistent_length(y_pred, y_true, sample_weight)
        return accuracy_score(target, y_true, y_pred, sample_weight)

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels; for several targets their positions, as in scikit-learn's MLP."""
        target = self._model.target
        return np.arange(len(target.columns)) if len(target.columns) > 1 else target.classes[0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class BPRegressor(RegressorMixin, _Estimator):
    """Back-propagation networks for one numeric target or several.

    The options are those of `plainprop.options.Options`, and are described in docs/options.md.
    """

    _task = "regression"

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R2, averaged over the targets. A frame of targets is matched by name."""
        y_pred, y_true = self._model.predict_table(X), self._model.target.encode(y)
        check_consistent_length(y_pred, y_true, sample_weight)
        weights = np.ones(len(y_true)) if sample_weight is None else np.asarray(sample_weight)
        parts = each_target(self._model.target, y_true, y_pred, weights)
        scores = [r2_score(y, own, sample_weight=w) for _, y, own, w in parts if len(y)]
        return float(np.mean(scores))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Floats, Floats]:
        """Return (low, high), between which this fraction of new rows' targets should fall."""
        model = self._model
        bounds = model.predict_bounds(model.schema.values(X), model.predict_table(X), coverage)
        return model.target.decode(bounds[0]), model.target.decode(bounds[1])


@dataclass(kw_only=True, eq=False, repr=False)
class BPForecaster(ForecastOptions, Options, BaseEstimator):
    """Forecasts one series or many, by networks that correct a classical smoother.

    The options are those of `ForecastOptions` and `Options`. See docs/forecast.md.
    """

    _was_given_pandas = False

    def fit(self, table: Any, target: str) -> Self:
        """Backtest and train. Rows at the end with a blank target are the future."""
        settings, options = check_forecast_options(self), check_options(self)
        keep = settings.named_columns(target)
        rows = read_frame(_with_index(table), categorical=options.categorical or (), keep=keep)
        monitor = _make_monitor(options, options.max_seconds)
        fit = fit_forecaster(rows, target, settings, options, monitor, needs_future=False)
        self._fit, self._was_given_pandas = fit, _is_pandas(table)
        self.backtest_ = _to_library(fit.backtest, self._was_given_pandas)
        return self._adopt(fit.model)

    def _adopt(self, model: Model) -> Self:
        self.model_ = model
        own = self.forecaster_ = Forecaster.from_model(model)
        self.season_, self.lags_, self.scores_ = own.lags.seasons[-1], own.lags.recent, own.scores
        return self

    def predict(self, table: Any = None, coverage: float = 0.9) -> Frame:
        """Forecast from the end of the training table, or of another, with intervals."""
        check_is_fitted(self)
        formats = self.forecaster_.columns.drivers.formats
        rows = None if table is None else read_frame(_with_index(table), known=formats)
        forecast = self.forecaster_.predict(self.model_, rows, coverage)
        return _to_library(forecast, self._was_given_pandas if table is None else _is_pandas(table))

    def report(self, path: FilePath, language: str = "en") -> None:
        """Write one offline HTML page about the forecast, in English or Chinese ("zh")."""
        from plainprop.report.page import write_forecast_report  # matplotlib is slow to load

        check_is_fitted(self, "_fit", msg="A report draws the history, so call fit first.")
        check_outputs([], report=path)
        with use_language(check_language(language)):
            write_forecast_report(self._fit, path)

    def save(self, path: FilePath) -> None:
        """Write the model file that `load`, `predict` and `inspect` read. It holds no history."""
        check_is_fitted(self)
        save_model(self.model_, path)


def _prepare(
    estimator: Any,
    X: Any,
    y: Any,
    weights: Any,
    groups: Any,
    ordered: bool | None,
    validation: Any = None,
) -> tuple[Dataset, Options]:
    """Return the screened rows and the checked options."""
    if not isinstance(estimator, _Estimator):
        raise PlainpropError(
            "Pass a BPClassifier or a BPRegressor, not {value}.", value=repr(estimator)
        )
    options, task = check_options(estimator), estimator._task
    dataset = make_dataset(X, y, task, options, weights, groups=groups, validation_data=validation)
    dataset = screen_dataset(without_typos(dataset, options.keep), options, ordered)
    notify_of_missing(dataset)
    return dataset, options


def _scoring_dataset(model: Model, X: Any, y: Any, weights: Any, groups: Any) -> Dataset:
    if y is None:
        raise PlainpropError("A report needs y, the true targets, to score the model by.")
    if weights is None and groups is None:
        values, y_true = encode_table(model, X, y)
        assert y_true is not None  # y was given
        dataset = Dataset(model.schema, values, model.target, y_true)
    else:
        dataset = make_dataset_like(model.schema, model.target, X, y, weights, groups=groups)
    dataset, _ = screen_for_scoring(dataset, model.options.keep, model.fingerprints)
    if not len(dataset):
        raise PlainpropError("The table has no rows, and a report needs at least one.")
    refuse_infinities(model.schema, dataset.values)
    return replace(dataset, values=np.asarray(dataset.values, dtype=np.float64))


def _is_pandas(X: Any) -> bool:
    return hasattr(X, "iloc")


def _with_index(table: Any) -> Any:
    """Return a pandas frame with its index as columns, if that has a name or holds times."""
    if not _is_pandas(table) or not (any(table.index.names) or hasattr(table.index, "year")):
        return table
    return table.reset_index(allow_duplicates=True)


def _to_library(frame: pl.DataFrame, is_pandas: bool) -> Frame:
    """Return a result in the library that the user's table came in."""
    if not is_pandas:
        return frame
    import pandas as pd  # optional. `to_pandas` would need PyArrow too

    return pd.DataFrame({cells.name: cells.to_numpy() for cells in frame})


def _make_monitor(options: Options, max_seconds: float | None) -> Monitor:
    """Return a monitor that, with `verbose`, reports each tenth of the work on standard error."""

    def report(percent: int) -> None:
        sys.stderr.write(gettext("plainprop: {percent}% trained", percent=percent) + "\n")

    return Monitor(max_seconds, in_tenths(report) if options.verbose else None)


def from_model(model: Model) -> BPClassifier | BPRegressor:
    """Return a fitted estimator around a model."""
    kind = BPClassifier if model.target.task == "classification" else BPRegressor
    estimator = kind(**option_values(model.options))
    estimator.model_ = model
    return estimator


def load(path: FilePath) -> BPClassifier | BPRegressor | BPForecaster:
    """Read a model file, and return the fitted estimator."""
    model = load_model(path, may_forecast=True)
    if not model.metadata.forecaster:
        return from_model(model)
    settings = Forecaster.from_model(model).settings
    return BPForecaster(**vars(settings), **option_values(model.options))._adopt(model)


@dataclass(frozen=True, eq=False)
class SearchResult:
    """What `search` returns."""

    best: BPClassifier | BPRegressor
    """Fitted on all the rows."""
    table: Frame
    """A row for each candidate, the chosen ones first."""
    score: float
    """Accuracy or R2, on held-out rows that played no part in the search."""


def search(
    estimator: BPClassifier | BPRegressor,
    X: Any,
    y: Any,
    candidates: int | Sequence[Mapping[str, Any]] | None = None,
    max_seconds: float | None = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    ordered: bool | None = None,
) -> SearchResult:
    """Find the topology and settings, within the estimator's preset and the options it fixes.

    `candidates` is how many to try, or a list of option dicts. `max_seconds` covers it all.
    """
    dataset, options = _prepare(estimator, X, y, sample_weight, groups, ordered)
    monitor = _make_monitor(options, None)
    result = search_model(dataset, options, candidates, max_seconds, monitor)
    notify_of_splits(dataset)
    if monitor.interrupted:
        notify("The search was interrupted, and the best model so far was kept.")
    table = _to_library(result.table, _is_pandas(X))
    return SearchResult(from_model(result.model), table, result.score)


@dataclass(frozen=True, eq=False)
class CompareResult:
    """What `compare` returns."""

    table: Frame
    """A row for each candidate, with its held-out scores and their spreads."""
    history: Frame
    """Each candidate's losses by epoch, in its first run."""


def compare(
    estimator: BPClassifier | BPRegressor,
    X: Any,
    y: Any,
    vary: Mapping[str, Sequence[Any]] | None = None,
    models: bool = False,
    repeats: int = 5,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    ordered: bool | None = None,
) -> CompareResult:
    """Cross-validate one plain network for each combination of `vary`, from `repeats` starts.

    Unless set, hidden sizes from 3 to 12 are compared. `models` adds four of scikit-learn's.
    """
    dataset, options = _prepare(estimator, X, y, sample_weight, groups, ordered)
    result = compare_models(dataset, options, vary, models, repeats, _make_monitor(options, None))
    notify_of_splits(dataset)
    return CompareResult(*(_to_library(f, _is_pandas(X)) for f in (result.table, result.history)))
