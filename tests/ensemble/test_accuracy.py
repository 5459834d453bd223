"""A guard on the default's accuracy, with the small tables that scikit-learn ships."""

import pytest
from sklearn import datasets
from sklearn.model_selection import KFold, cross_val_score

from plainprop import BPClassifier, BPRegressor


@pytest.mark.parametrize(
    ("table", "estimator", "least"),
    [
        (datasets.load_wine(return_X_y=True), BPClassifier, 0.96),
        (datasets.load_breast_cancer(return_X_y=True), BPClassifier, 0.96),
        (datasets.load_digits(return_X_y=True), BPClassifier, 0.965),
        (datasets.load_diabetes(return_X_y=True), BPRegressor, 0.45),
        (datasets.make_friedman1(600, noise=0.5, random_state=0), BPRegressor, 0.97),
    ],
    ids=["wine", "breast_cancer", "digits", "diabetes", "friedman"],
)
def test_the_default_keeps_its_accuracy(table, estimator, least):
    folds = KFold(3, shuffle=True, random_state=0)
    assert cross_val_score(estimator(), *table, cv=folds).mean() > least
