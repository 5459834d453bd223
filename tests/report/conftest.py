"""Small models, and their reports."""

import datetime
import functools
import html
import re

import numpy as np
import polars as pl
import pytest

from plainprop import BPClassifier, BPRegressor
from plainprop.estimators import from_model
from plainprop.explain.pruning import prune_model

QUICK = {"hidden": (10,), "members": 2, "max_epochs": 30, "n_jobs": 1}
AWKWARD = ["<script>alert(1)</script>", "a\"b'c &amp; $x^$ {{7}}", "</svg>*/[bold]\x1b", "长" * 40]


def _table(rows=150, seed=0):
    random = np.random.default_rng(seed)
    dose, kind = random.uniform(100, 500, rows), random.choice(["a", "b", "c"], rows)
    score = dose / 50 + 2.0 * (kind == "b") + random.normal(0, 0.3, rows)
    heat = np.where(np.arange(rows) % 9, random.normal(0, 2, rows), np.nan)
    return pl.DataFrame({"dose": dose, "kind": kind, "heat": heat}, nan_to_null=True), score


def _case(name):
    X, score = _table(520 if name == "26 classes" else 150)
    if name == "two classes":
        y = pl.Series("passed", np.where(score > 6.5, "yes", "no"))
        return BPClassifier(**QUICK).fit(X, y).model_, X, y, "en"
    if name == "26 classes":
        y = np.array([f"class {chr(65 + k)}" for k in range(26)])[score.argsort().argsort() // 20]
        return BPClassifier(**QUICK | {"hidden": (20, 20, 20)}).fit(X, y).model_, X, y, "en"
    if name == "two targets":
        days = [datetime.date(2022, 1, 1) + datetime.timedelta(3 * k) for k in range(len(X))]
        X = X.select(pl.col("dose") / 100 + 1.7e9, day=pl.Series(days))
        y = pl.DataFrame({"cost": 1e9 + 1e7 * score, "wear": -1e-7 * np.arange(len(X))})
        return BPRegressor(**QUICK | {"hidden": ()}).fit(X, y).model_, X, y, "en"
    if name == "pruned":
        large = BPRegressor(**QUICK | {"members": 1, "bins": 0}).fit(X, score).model_
        return prune_model(large, X, score).model, X, score, "en"
    if name == "chinese":
        X = X.select(剂量="dose", 种类=pl.col("kind").replace({"a": "甲", "b": "乙", "c": "丙"}))
        y = pl.DataFrame({"合格": np.where(score > 6.5, "是", "否"), "优等": score > 9})
        y = y.with_columns(pl.col("优等").cast(pl.String).replace({"true": "优", "false": "劣"}))
        return BPClassifier(**QUICK).fit(X, y).model_, X, y, "zh"
    X = X.with_columns(pl.col("kind").replace(dict(zip("abc", AWKWARD, strict=False))))
    X = X.rename(dict(zip(X.columns, AWKWARD[1:], strict=True)))
    y = pl.Series(AWKWARD[0], np.array(AWKWARD[:3])[np.digitize(score, [5, 8])])
    options = QUICK | {"hidden": (1,), "members": 1, "bins": 0}
    return BPClassifier(**options).fit(X, y).model_, X, y, "en"


@pytest.fixture(scope="session")
def page_of(tmp_path_factory):
    """The path of one of the kinds of report, written once."""

    @functools.cache
    def write(name):
        model, X, y, language = _case(name)
        path = tmp_path_factory.mktemp("report") / "report.html"
        from_model(model).report(path, X, y, language)
        return path

    return write


@pytest.fixture
def table():
    return _table


@pytest.fixture
def quick():
    return dict(QUICK)


@pytest.fixture
def text_of():
    """What a reader sees of a page, figures' text included."""

    def read(path):
        page = re.sub(r"<(style|script)\b.*?</\1>", "", path.read_text("utf-8"), flags=re.S)
        return html.unescape(re.sub(r"<[^>]*>", " ", page))

    return read
