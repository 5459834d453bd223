import re
from dataclasses import replace

import matplotlib
import numpy as np
import polars as pl
import pytest

from plainprop import BPClassifier, BPRegressor, PlainpropError
from plainprop.data.dataset import make_dataset_like
from plainprop.errors import Message
from plainprop.estimators import from_model
from plainprop.evaluation.scoring import select_scores
from plainprop.metadata import CandidateResult, SearchSummary
from plainprop.options import Roles
from plainprop.report.page import describe_model, render, write_report
from plainprop.translation import use_language


def figures(path):
    return re.findall(r'<figure id="([a-z]+)', path.read_text("utf-8"))


def test_a_report_on_classes_has_every_part_in_order(page_of, text_of):
    path = page_of("two classes")
    assert list(dict.fromkeys(figures(path))) == [
        "training",
        "confusion",
        "roc",
        "calibration",
        "network",
        "importance",
        "surface",
        "response",
    ]
    parts = ["Constant guess", "Linear model", "planned epochs", "IF dose", "Fidelity"]
    text = " ".join(text_of(path).split())
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
    assert (
        "model = BPClassifier(hidden=(10,), members=2, max_epochs=30, n_jobs=1).fit(X, y)" in text
    )


def test_each_numeric_target_has_its_own_scores_and_figures(page_of, text_of):
    path = page_of("two targets")
    assert [figures(path).count(name) for name in ("fit", "samples", "errors", "importance")] == [
        2
    ] * 4
    assert 'For "wear" it is typically off by' in text_of(path)
    assert "Every split held out later rows" in text_of(path)


def test_a_pruned_model_shows_its_formula_and_no_unseen_score(page_of, text_of):
    path = page_of("pruned")
    assert 'class="equation"' in path.read_text("utf-8")
    assert "No score on unseen rows is known" in text_of(path)
    assert "Pruning cut the model from" in text_of(path)
    assert "On unseen rows" not in text_of(path)


def test_the_chinese_page_has_no_english_sentence(page_of, text_of):
    text = text_of(page_of("chinese"))
    assert "交叉验证" in text
    assert re.findall(r"\b(?:the|of|is|and|rows?)\b", text) == []


def test_users_text_stays_text(page_of, text_of):
    path = page_of("awkward names")
    assert "<script>alert" not in path.read_text("utf-8")
    assert "\x1b" not in path.read_text("utf-8")
    for name in ("<script>alert(1)</script>", "a\"b'c &amp; $x^$ {{7}}", "</svg>*/[bold]"):
        assert name in text_of(path)


def test_noise_is_called_no_better_than_a_constant_and_a_search_is_shown(
    tmp_path, table, quick, text_of
):
    (X, _), y = table(), np.random.default_rng(5).normal(size=300)
    model = BPRegressor(**quick).fit(X, y[:150]).model_
    candidates = tuple(
        CandidateResult(k, "8", "<b>", 10**k, k, 1, 1.0, error, None, error, float(k == 2))
        for k, error in ((2, 0.5), (1, 1.0), (3, None))
    )
    model = model.with_metadata(search=SearchSummary("relative_rmse", 1.0, 3, None, candidates))
    with matplotlib.rc_context({"text.usetex": True, "font.size": 99}):
        from_model(model).report(tmp_path / "r.html", table(seed=1)[0], y[150:])
        assert matplotlib.rcParams["font.size"] == 99
    assert "no better than a constant" in text_of(tmp_path / "r.html")
    assert "<b>" in text_of(tmp_path / "r.html")
    assert "search" in figures(tmp_path / "r.html")


@pytest.mark.parametrize("rows", [1, 4])
def test_a_handful_of_rows_is_enough(tmp_path, text_of, rows):
    X, y = np.array([[0, 0, 5], [0, 1, 5], [1, 0, 5], [1, 1, 5]]), np.array([0, 1, 1, 0])
    model = BPClassifier(hidden=(2,), members=1, max_epochs=0).fit(X, y).model_
    from_model(model).report(tmp_path / "r.html", X[:rows], y[:rows])
    assert "No score on unseen rows is known" in text_of(tmp_path / "r.html")


def test_a_copy_of_the_target_is_pointed_out(tmp_path, table, quick, text_of):
    X, y = table()
    X = X.select("heat", leak=pl.Series(2 * y))
    BPRegressor(**quick).fit(X, y).report(tmp_path / "r.html", X, y, "zh")
    assert "仅凭“leak”就能推出" in text_of(tmp_path / "r.html")


def test_mistakes_are_named_and_leave_the_old_page(tmp_path, table, quick):
    (X, y), path = table(), tmp_path / "r.html"
    model = BPRegressor(**quick).fit(X, y).model_
    path.write_text("old")
    for arguments, words in [
        ((path, X, y, "fr"), "language must be one of"),
        ((path, X, None), "needs y"),
        ((path, X, y[:3]), "150 rows"),
        ((path, X[:0], y[:0]), "no rows"),
        ((tmp_path / "data.csv", X, y), "must end in one of .html"),
        ((tmp_path / "nowhere" / "r.html", X, y), "Cannot write"),
    ]:
        with pytest.raises(PlainpropError, match=words):
            from_model(model).report(*arguments)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_long_lists_are_cut_and_the_page_says_so(tmp_path, text_of):
    random = np.random.default_rng(0)
    codes = np.arange(120) % 12
    X = pl.DataFrame(random.normal(size=(120, 61)))
    X = X.insert_column(0, pl.Series("site", [f"site {code}" for code in codes]))
    y = pl.DataFrame({name: codes + random.normal(size=120) for name in "abcd"})
    model = BPRegressor(hidden=(), members=1, bins=0).fit(X, y).model_
    roles = Roles(ignore=("id",), weight="w", group="batch")
    model = model.with_metadata(roles=roles, notices=(Message("<b> was left out."),))
    from_model(model).report(tmp_path / "r.html", X, y)
    text = text_of(tmp_path / "r.html")
    for words in (
        "Target by target",
        'Rows with the same "batch" were kept together in every split. Rows were weighted by "w".',
        'Left out on request: "id".',
        "The first 60 columns; there are 2 more",
        "<b> was left out.",
        "The first 3 of the 4 targets are shown.",
        "The top 15 of 62 are shown.",
        "The 10 most extreme of 12 levels are shown.",
    ):
        assert words in text


def test_the_page_says_where_its_scores_come_from(table, quick, monkeypatch, tmp_path):
    X, y = table()
    model = BPRegressor(**quick).fit(X, y).model_
    dataset = make_dataset_like(model.schema, model.target, X, y)
    scores = select_scores(model, dataset, None)
    scores = replace(
        scores, overlap=replace(scores.overlap, fraction=0.4), stored=scores.evaluation
    )
    for source, words in {
        "training": "come from 5-fold cross-validation at training time",
        "new_rows": "whose 150 rows the model had not learned from",
        "unchecked": "taken on trust",
        "mixed": "learned from about 40% of this table",
    }.items():
        own = replace(scores, source=source)
        monkeypatch.setattr("plainprop.report.page.select_scores", lambda *_, own=own: own)
        write_report(model, tmp_path / "r.html", dataset.take(np.arange(1)))
        page = (tmp_path / "r.html").read_text()
        assert words in page
        assert "At training time, by 5-fold cross-validation" in page


def test_a_section_can_be_rendered_alone_in_each_language(table, quick):
    X, y = table()
    model = BPRegressor(**quick).fit(X, y).model_
    dataset = make_dataset_like(model.schema, model.target, X, y)
    context = describe_model(model, dataset, with_rules=False)
    assert "Links and weights" in render("sections/network.html", context)
    with use_language("zh"):
        assert "交叉验证" in render("sections/verdict.html", context)
