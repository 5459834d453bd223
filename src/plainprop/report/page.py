"""Writing the report: summarize the model, draw its figures, and fill the templates."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.axes import Axes

from plainprop.data.dataset import Dataset, make_dataset_like
from plainprop.data.schema import refuse_infinities
from plainprop.errors import PlainpropError
from plainprop.explain.rules.extract import Rules
from plainprop.explain.rules.text import (
    cautions,
    class_lines,
    fidelity_text,
    footnotes,
    heading,
    rule_text,
    score_text,
)
from plainprop.export.typeset import render_formula_html
from plainprop.io import FilePath, replacing
from plainprop.metrics import METRIC_NAMES, Evaluation
from plainprop.model import Model
from plainprop.report import plots, sentences
from plainprop.report.canvas import render_svg, use_figure_style
from plainprop.report.network_plot import NetworkDiagram, make_diagram, plot_network
from plainprop.report.summary import (
    MOST_TARGETS,
    MOST_TARGETS_LISTED,
    ReportSummary,
    summarize_model,
)
from plainprop.text.formatting import (
    counted,
    escape_controls,
    format_number,
    format_percent,
    format_score,
    shorten,
)
from plainprop.text.translation import current_language, gettext, ngettext, pgettext, use_language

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

    `evaluation` is that of the run which has just made the model. `sample_weight` and `groups`
    are those that `fit` was given. Classes that the model lacks count as mistakes.
    """
    if y is None:
        raise PlainpropError("A report needs y, the true answers, to score the model by.")
    schema, target = model.schema, model.target
    if sample_weight is None and groups is None:
        dataset = Dataset(schema, schema.values(X), target, target.encode(y))
    else:
        dataset = make_dataset_like(schema, target, X, y, sample_weight, groups=groups)
    if len(dataset.y_true) != len(dataset):
        raise PlainpropError(
            f"X has {counted(len(dataset), 'row')}, but y has {len(dataset.y_true):,}."
        )
    if not len(dataset):
        raise PlainpropError("The table has no rows, and a report needs at least one.")
    values = np.asarray(dataset.values, dtype=np.float64)
    refuse_infinities(schema, values)
    dataset = replace(dataset, values=values, ordered=model.metadata.rows.ordered)
    write_dataset_report(model, path, dataset, language, evaluation)


def write_dataset_report(
    model: Model,
    path: FilePath,
    dataset: Dataset,
    language: str,
    evaluation: Evaluation | None = None,
) -> None:
    """Do as `write_report`, for rows that are already in the model's schema."""
    if not str(path).lower().endswith(SUFFIXES):
        raise PlainpropError(f'A report is a web page, so "{path}" must end in .html.')
    # A wrong language, or a place that cannot be written, is found before the work.
    with use_language(language), replacing(path) as draft:
        page = render_page(summarize_model(model, dataset, evaluation))
        draft.write_text(page, encoding="utf-8", errors="backslashreplace", newline="\n")


def render_page(summary: ReportSummary) -> str:
    """Return the report's HTML in the current language."""
    model = summary.model
    lead = max(model.members, key=lambda member: member.ensemble_weight)
    diagram = make_diagram(model, lead.network)
    with use_figure_style():
        figures = _draw_figures(summary, diagram)
        svgs = {name: Markup(render_svg(axes, name)) for name, axes in figures.items()}
    return (
        _make_environment()
        .get_template("page.html")
        .render(
            summary=summary,
            model=model,
            scores=summary.scores,
            evaluation=summary.scores.evaluation,
            metrics=METRIC_NAMES[model.target.task],
            lead=lead,
            diagram=diagram,
            svgs=svgs,
            rule_lists=[_describe_rules(target.rules) for target in summary.targets],
            formula=render_formula_html(model),
            language=current_language(),
        )
    )


def _draw_figures(summary: ReportSummary, diagram: NetworkDiagram) -> dict[str, Axes]:
    """Draw every figure, by the name that it has in the templates and as a saved file."""
    model, evaluation = summary.model, summary.scores.evaluation
    figures = {"network": plot_network(diagram)}
    if histories := plots.select_histories(model):
        figures["training"] = plots.plot_learning_curves(histories)
    if model.metadata.search and (axes := plots.plot_search(model.metadata.search)):
        figures["search"] = axes
    for n, data in enumerate(evaluation.plot_data[:MOST_TARGETS], 1):
        if data.classes:
            figures[f"confusion-{n}"] = plots.plot_confusion(data)
        else:
            figures[f"fit-{n}"], figures[f"residuals-{n}"] = plots.plot_errors(evaluation, n - 1)
        if data.roc:
            scores = evaluation.scores.targets.get(data.target, evaluation.scores)
            figures[f"roc-{n}"] = plots.plot_roc(data, scores.auc)
        if data.calibration:
            figures[f"calibration-{n}"] = plots.plot_calibration(data)
    for n, target in enumerate(summary.targets, 1):
        figures[f"importance-{n}"] = plots.plot_importance(target.importance)
        responses = plots.plot_responses(model, summary.dataset.values, target.responses)
        figures |= {f"response-{n}-{k}": axes for k, axes in enumerate(responses, 1)}
    return figures


@dataclass(frozen=True)
class _RuleListText:
    """One target's rules in words."""

    heading: str
    rules: list[tuple[str, str]]
    """Each rule, and its score."""
    fidelity: str
    cautions: list[str]
    classes: list[str]
    footnotes: list[str]


def _describe_rules(rules: Rules) -> _RuleListText:
    return _RuleListText(
        heading(rules),
        [(rule_text(rules, k), score_text(rules, k)) for k in range(len(rules))],
        fidelity_text(rules),
        cautions(rules),
        class_lines(rules),
        footnotes(rules),
    )


def _make_environment() -> Environment:
    """Set up Jinja. A translated message is plain text, and is escaped together with its fields."""
    environment = Environment(
        loader=PackageLoader("plainprop.report"),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else escape_controls(str(value)),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        _=gettext,
        ngettext=ngettext,
        pgettext=pgettext,
        plots=plots,
        sentences=sentences,
        MOST_TARGETS=MOST_TARGETS,
        MOST_TARGETS_LISTED=MOST_TARGETS_LISTED,
    )
    environment.filters.update(
        number=format_number,
        percent=format_percent,
        score=lambda value, metric: format_score(metric, value),
        shorten=shorten,
        quote=sentences.quote_name,
        as_list=sentences.join_items,
    )
    return environment
