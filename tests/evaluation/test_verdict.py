"""The verdict claims no skill on noise, and never denies a score that is far above a constant's."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plainprop.data.dataset import make_dataset
from plainprop.data.screening import screen_dataset
from plainprop.data.targets import read_targets
from plainprop.evaluation.cross_validation import cross_validate
from plainprop.evaluation.verdict import compare_to_baselines
from plainprop.metrics import score
from plainprop.options import Options

SEEDED = {"derandomize": True, "database": None, "deadline": None}
QUIRKS = ("counter", "repeats", "near-copies", "blocks", "time order", "rare class")


def make_noise(quirk, n_rows, n_columns, has_classes, random):
    rows = np.arange(n_rows)
    if quirk in ("repeats", "near-copies"):
        rows = random.permutation(rows // random.integers(2, 6))
    X, y = random.normal(size=(n_rows, n_columns))[rows], random.normal(size=n_rows)[rows]
    y += random.normal(0, 0.05, n_rows)
    X += random.normal(0, 0.02 if quirk == "near-copies" else 0, X.shape)
    X = pl.DataFrame(X, orient="row")
    if quirk == "counter":
        X, y = X.with_columns(trial=rows + 1), np.sort(y)
    elif quirk == "blocks":
        blocks = rows * random.integers(2, 9) // n_rows
        X, y = X.with_columns(trial=rows + 1), blocks % 2 * 3 + y / 5
    elif quirk == "time order":
        X, y = X.with_columns(day=np.datetime64("2021-03-01") + rows), y.cumsum()
    elif quirk == "rare class":
        return X, y > np.quantile(y, 0.93), "classification"
    return (X, y > y.mean(), "classification") if has_classes else (X, y, "regression")


def test_noise_seldom_passes_for_skill():
    options, verdicts = Options(hidden=(32,), members=1, max_epochs=100, n_jobs=1), []

    @settings(max_examples=120, **SEEDED)
    @given(st.sampled_from(QUIRKS), st.integers(0, 2**32))
    def collect(quirk, seed):
        random = np.random.default_rng([seed, len(verdicts)])
        shape = random.integers(60, 300), random.integers(3, 9)
        X, y, task = make_noise(quirk, *shape, random.random() < 0.5, random)
        dataset = screen_dataset(make_dataset(X, y, task, options), options, None)
        verdicts.append(cross_validate(dataset, options).verdict)

    collect()
    # That the last value wins is no claim, while that a linear model does is one.
    claims = [
        verdict
        for verdict in verdicts
        if verdict.outcome != "no_better_than_constant"
        and (verdict.outcome, verdict.baseline) != ("baseline_wins", "last_value")
    ]
    assert len(claims) <= 0.05 * len(verdicts)


@settings(max_examples=300, **SEEDED)
@given(st.integers(8, 500), st.floats(0.1, 8), st.floats(0, 1), st.integers(2, 500), st.integers(0))
def test_a_score_far_above_the_constants_is_never_denied(n_rows, tail, error, n_groups, seed):
    random = np.random.default_rng(seed)
    y = np.exp(tail * random.normal(size=(n_rows, 1)))
    y_pred = y * np.exp(error * random.normal(size=y.shape))
    weights, groups = random.exponential(size=n_rows), np.arange(n_rows) % n_groups
    target, y_true = read_targets(y, "regression")
    constant = {"constant": np.full(y.shape, np.average(y[:, 0], weights=weights))}
    r2 = score(target, y_true, y_pred, weights).r2
    outcome = compare_to_baselines(target, y_true, y_pred, constant, weights, groups).outcome
    assert outcome == "best" or r2 < 0.35
    assert outcome == "no_better_than_constant" or r2 > 0


def test_guessing_seldom_passes_for_skill():
    random, outcomes = np.random.default_rng(0), []
    for _ in range(200):
        target, y_true = read_targets(random.permutation(40) % 2, "classification")
        guesses, constant = random.dirichlet([5, 5], 40), {"constant": np.full((40, 2), 0.5)}
        outcomes.append(compare_to_baselines(target, y_true, guesses, constant).outcome)
    assert outcomes.count("no_better_than_constant") >= 190


@pytest.mark.parametrize(
    ("own_noise", "outcome"),
    [
        (0.1, "best"),
        (0.299, "tie"),
        (0.301, "tie"),
        (0.31, "tie"),
        (0.5, "baseline_wins"),
        (2.0, "no_better_than_constant"),
    ],
)
def test_verdicts(own_noise, outcome):
    y, noise, other = np.random.default_rng(0).normal(size=(3, 200, 1))
    noise, other = (part / np.sqrt(np.mean(part**2)) for part in (noise, other))
    baselines = {"constant": 0 * y, "linear": y + 0.3 * other}
    verdict = compare_to_baselines(*read_targets(y, "regression"), y + own_noise * noise, baselines)
    assert verdict.outcome == outcome


def test_a_rare_class_that_is_ranked_well_but_never_chosen_counts():
    random = np.random.default_rng(0)
    risk = 0.03 * np.exp(random.normal(size=2_000)).clip(0, 15)
    target, y_true = read_targets(random.random(2_000) < risk, "classification")
    constant = {"constant": np.tile([0.95, 0.05], (2_000, 1))}
    verdict = compare_to_baselines(target, y_true, np.column_stack([1 - risk, risk]), constant)
    assert (verdict.outcome, verdict.metric) == ("best", "auc")
