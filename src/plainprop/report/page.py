"""A model as one HTML page that needs nothing else."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from plainprop.data.dataset import Dataset, make_dataset_like
from plainprop.data.profiles import refuse_infinities
from plainprop.errors import PlainpropError
from plainprop.explain.rules import text as rule_words
from plainprop.export.page import formula_html
from plainprop.io import FilePath, replacing
from plainprop.metrics import Evaluation
from plainprop.model import Model
from plainprop.report import provenance
from plainprop.report.canvas import drawing
from plainprop.report.effect_plots import importance_bars, response_curves
from plainprop.report.network_plot import network_drawing
from plainprop.report.score_plots import learning_curves, score_pictures, search_curve
from plainprop.report.summary import Explanation, Summary, summarise_model
from plainprop.report.verdict import cautions, opening, recall_grid
from plainprop.report.wording import Words
from plainprop.text.formatting import counted

SUFFIXES = (".html", ".htm")


def write_report(
    model: Model,
    path: FilePath,
    X: Any,
    y: Any,
    language: str = "en",
    *,
    evaluation: Evaluation | None = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> None:
    """Write the page about a model and a table: its training table, or new rows.

    `assessment` is that of the run which has just made the model. `sample_weight` and `groups`
    are those that `fit` was given.
    """
    report_dataset(model, path, _posed(model, X, y, sample_weight, groups), language, evaluation)


def report_dataset(
    model: Model,
    path: FilePath,
    dataset: Dataset,
    language: str,
    evaluation: Evaluation | None = None,
) -> None:
    """`write_report` for rows that are already posed."""
    words = Words(language)
    if not str(path).lower().endswith(SUFFIXES):
        raise PlainpropError(f'A report is a web page, so "{path}" must end in .html.')
    with replacing(path) as draft:  # a place that cannot be written is found before the work
        page = render(summarise_model(model, dataset, evaluation), words)
        draft.write_text(page, encoding="utf-8", newline="\n")


def _posed(model: Model, X: Any, y: Any, sample_weight: Any, groups: Any) -> Dataset:
    """Unlike training, a report takes classes that the model lacks: they count as mistakes."""
    if y is None:
        raise PlainpropError("A report needs y, the true answers, to score the model by.")
    ordered = model.metadata.rows.ordered
    if sample_weight is None and groups is None:
        dataset = Dataset(
            model.schema, model.schema.values(X), model.target, model.target.encode(y)
        )
    else:
        dataset = make_dataset_like(model.schema, model.target, X, y, sample_weight, groups=groups)
    if len(dataset.y_true) != len(dataset):
        raise PlainpropError(
            f"X has {counted(len(dataset), 'row')}, but y has {len(dataset.y_true):,}."
        )
    if not len(dataset):
        raise PlainpropError("The table has no rows, and a report needs at least one.")
    values = np.asarray(dataset.values, dtype=np.float64)
    refuse_infinities(model.schema, values)
    return replace(dataset, values=values, ordered=ordered)


def render(summary: Summary, words: Words) -> str:
    model, standing = summary.model, summary.standing
    search = model.metadata.search
    with drawing():
        pictures = {
            "training_picture": learning_curves(model, words),
            "search_picture": search and search_curve(asdict(search), words),
            "score_pictures": list(score_pictures(standing.found, words)),
            "network_picture": network_drawing(model, words),
            "parts": [
                _part(summary, part, k + 1, words) for k, part in enumerate(summary.explanations)
            ],
        }
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        pictures,
        t=words,
        title=words("page.title", targets=words.listed(map(words.name, model.target.names), 3)),
        opening=opening(model, standing, words),
        cautions=cautions(summary, words),
        is_unseen=standing.is_unseen,
        recall=recall_grid(standing.found, words),
        data=provenance.data_paragraph(summary, words),
        columns=provenance.column_grid(summary, words),
        notices=model.metadata.notices,
        stop=provenance.stop_sentence(model, words),
        search=provenance.search_grid(model, words),
        network=provenance.network_sentence(model, words),
        n_targets=len(model.target.names),
        related=_related(summary, words),
        rule_words=rule_words,
        formula=formula_html(model, words.language),
        methods=provenance.methods_paragraph(summary, words),
        command=provenance.repeating_text(model),
        is_updated=bool(model.metadata.n_updates),
    )


def _part(summary: Summary, explanation: Explanation, number: int, words: Words) -> dict[str, Any]:
    model, values = summary.model, summary.dataset.values
    is_class = bool(model.target.classes)
    return {
        "target": words.name(explanation.target),
        "importance": importance_bars(
            explanation.importance, f"importance-{number}", is_class, words
        ),
        "curves": list(response_curves(model, values, explanation, f"response-{number}", words)),
        "key": "band" if not is_class else "mean" if model.target.positives else "lines",
        "has_local": any(response.local for response in explanation.responses),
        "rules": explanation.rules,
    }


def _related(summary: Summary, words: Words) -> str:
    pairs = [
        words(
            "importance.pair",
            first=words.name(first),
            second=words.name(second),
            size=f"{size:.2f}",
        )
        for first, second, size in summary.related
    ]
    return words("importance.related", pairs=words.listed(pairs, 3)) if pairs else ""
