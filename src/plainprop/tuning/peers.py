"""scikit-learn's usual models at their defaults. Nothing else under the command line loads it."""

from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn import ensemble, neighbors, svm
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from plainprop.arrays import Floats
from plainprop.data.dataset import Dataset, training_weights
from plainprop.errors import PlainpropError
from plainprop.options import Options
from plainprop.translation import N_

_PEERS = {
    N_("random forest"): (ensemble.RandomForestRegressor, ensemble.RandomForestClassifier),
    N_("boosted trees"): (ensemble.GradientBoostingRegressor, ensemble.GradientBoostingClassifier),
    N_("SVM"): (svm.SVR, svm.SVC),
    N_("nearest neighbours"): (neighbors.KNeighborsRegressor, neighbors.KNeighborsClassifier),
}
NAMES = tuple(_PEERS)
_MOST_SVM_ROWS = 20_000


def predict(name: str, train: Dataset, options: Options, values: Floats) -> Floats:
    """Fit one of `NAMES` to each target, and return its `y_pred` for `values`.

    Rows that the model cannot learn from raise a ValueError.
    """
    if name == "SVM" and len(train) > _MOST_SVM_ROWS:
        raise PlainpropError("it is too slow on over {most:,} rows.", most=_MOST_SVM_ROWS)
    is_category = np.array([column.kind == "category" for column in train.raw_schema.columns])
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", max_categories=100), is_category),
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), ~is_category),
        sparse_threshold=0,
    )
    known, unknown = encoder.fit_transform(train.values), encoder.transform(values)
    target, weights = train.target, training_weights(train, options.class_weight)
    outputs = []
    for k, y in enumerate(train.y_true.T):
        rows = ~np.isnan(y)
        model = _PEERS[name][bool(target.classes)]()
        if "random_state" in model.get_params():
            model.set_params(random_state=options.random_state % 2**32)
        how: dict[str, Any] = {}
        if weights is not None and name != "nearest neighbours":
            how["sample_weight"] = weights[rows] / weights.mean()
        if not target.classes:  # an SVM's margin is in the target's units
            model = TransformedTargetRegressor(model, transformer=StandardScaler())
            outputs.append(model.fit(known[rows], y[rows], **how).predict(unknown))
            continue
        model.fit(known[rows], y[rows].astype(np.int64), **how)
        probabilities = np.zeros((len(values), len(target.classes[k])))
        probabilities[:, model.classes_] = _predict_proba(model, unknown)
        outputs.append(probabilities[:, target.positives[k] if target.is_multilabel else ...])
    return np.column_stack(outputs)


def _predict_proba(model: Any, inputs: Floats) -> Floats:
    """Return probabilities or, for an SVM, numbers that rank the rows and classes as it does."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(inputs)
    margins = model.decision_function(inputs)
    return softmax(margins, axis=1) if margins.ndim > 1 else expit(np.outer(margins, [-1, 1]))
