"""Writing the report: score and explain the model, and fill the templates, which draw the plots."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import matplotlib.style
import numpy as np
import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from plainprop import metrics
from plainprop.arrays import sample_rows
from plainprop.command_line import with_flags
from plainprop.data.dataset import Dataset
from plainprop.data.leakage import copies_of_target
from plainprop.errors import PlainpropError, notify
from plainprop.evaluation.scoring import select_scores
from plainprop.explain.importance import SHUFFLES, find_correlated_pairs, rank_columns
from plainprop.explain.partial_dependence import Response, compute_response, compute_surface
from plainprop.explain.perturbation import PerturbedPredictor
from plainprop.explain.rules import text as rules_text
from plainprop.explain.rules.extract import Rules, most_faithful, rules_from_values
from plainprop.export.formula import render_formula_html
from plainprop.forecast.forecaster import ForecastFit
from plainprop.formatting import counted, escape_controls, format_number, format_percent, quoted
from plainprop.io import FilePath, replacing
from plainprop.metrics import Evaluation
from plainprop.model import Model
from plainprop.report import (
    comparison_plots,
    error_plots,
    network_plot,
    phrases,
    plots,
    sentences,
    time_plots,
)
from plainprop.report.figures import write_figures
from plainprop.report.weights import tabulate_weights
from plainprop.translation import current_language, gettext, pgettext

_MOST_TARGETS = 3
"""Targets that get sentences, figures and rules of their own."""
_MOST_TARGETS_LISTED = 20
_MOST_CURVES = 6
_MOST_ROWS_EXPLAINED = 20_000
_SHUFFLING_WORK = 2e10
_CURVE_WORK = 3e7
"""The multiplications that one permutation importance may take, and one point of a curve."""


@dataclass(frozen=True, eq=False)
class _Explanation:
    """What drives the prediction of one target."""

    importance: pl.DataFrame
    responses: list[Response]
    """The partial dependence on each of the leading columns."""
    surface: pl.DataFrame | None
    """That on the two leading numbers, of the first response's output."""
    rules: Rules | None


def write_report(
    model: Model,
    path: FilePath | None,
    dataset: Dataset,
    evaluation: Evaluation | None = None,
    figures: FilePath | None = None,
) -> None:
    """Write the page about a model and some rows, old or new; a folder of `figures`; or both.

    `evaluation` is that of a run that just ended.
    """
    if not (path or figures):
        raise PlainpropError("Name an .html file to write, or give {--figures}.")
    context = describe_model(model, dataset, evaluation, with_rules=bool(path))
    context["n_plotted"] = _MOST_TARGETS_LISTED if figures else _MOST_TARGETS
    write_page("page.html", context, path, figures, tabulate_weights(model) if figures else None)
    if figures and not (evaluation or context["evaluation"].unseen or model.target.classes):
        notify(
            "A model file keeps no rows, so the plot by sample shows training rows. "
            "For each held-out row, give {--figures} to train."
        )


def write_forecast_report(
    fit: ForecastFit, path: FilePath | None, figures: FilePath | None = None
) -> None:
    """Write the page about a forecast. It draws the largest series."""
    totals = np.add.reduceat(np.abs(np.nan_to_num(fit.panel.y)), fit.panel.starts)
    largest = np.sort(np.argsort(-totals)[:_MOST_CURVES]).tolist()
    write_page("forecast.html", {"fit": fit, "largest": largest}, path, figures)


def write_page(
    template: str,
    context: dict[str, Any],
    path: FilePath | None,
    figures: FilePath | None,
    sheets: dict[str, pl.DataFrame] | None = None,
) -> None:
    """Fill a template, and write the page, or its charts with any further `sheets`, or both."""
    charts: list[plots.Chart] = []
    page = render(template, context | {"charts": charts})
    if path:
        with replacing(path) as draft:
            draft.write_text(page, encoding="utf-8", errors="backslashreplace", newline="\n")
    if figures:
        write_figures(charts, figures, sheets)


def render(template: str, context: dict[str, Any]) -> str:
    """Fill a page, or a section such as "sections/scores.html", in the current language.

    Every template can call the macros of macros.html. If the context has a list `charts`, each
    chart that is drawn is added to it.
    """

    def keep(chart: plots.Chart, *numbers: int) -> str:
        chart.name = "-".join([chart.name, *map(str, numbers)])
        context.get("charts", []).append(chart)
        return chart.name

    environment = _make_environment()
    variables = context | {"language": current_language(), "keep": keep}
    macros = environment.get_template("macros.html").make_module(variables)
    with matplotlib.style.context(plots.STYLE):
        return environment.get_template(template).render(variables | vars(macros))


def describe_model(
    model: Model, dataset: Dataset, evaluation: Evaluation | None = None, with_rules: bool = True
) -> dict[str, Any]:
    """Score and explain a model on a table, and return the variables of page.html and its sections.

    `evaluation` is that of a run that just ended.
    """
    dataset = model.arrange(dataset)
    scores = select_scores(model, dataset, evaluation)
    names = model.target.names[:_MOST_TARGETS_LISTED]
    pairs = find_correlated_pairs(model.schema, dataset.values)
    correlated = {name for pair in pairs for name in (pair.first, pair.second)}
    rows = dataset.take(sample_rows(len(dataset), _MOST_ROWS_EXPLAINED))
    explained = names[:_MOST_TARGETS] if len(rows) > 1 else ()
    explanations = {
        name: _explain(model, rows, k, correlated, with_rules) for k, name in enumerate(explained)
    }
    return {
        "model": model,
        "dataset": dataset,
        "scores": scores,
        "evaluation": scores.evaluation,
        "lead": model.first_network,
        "n_missing": np.isnan(dataset.values).sum(axis=0).tolist(),
        "leaks": {name: copies_of_target(dataset, k) for k, name in enumerate(names)},
        "correlated": pairs,
        "explanations": explanations,
        "formula": render_formula_html(model),
        "n_plotted": _MOST_TARGETS,
    }


def _explain(
    model: Model, rows: Dataset, k: int, correlated: set[str], with_rules: bool
) -> _Explanation:
    target, position = model.target, model.schema.position
    output = k if len(target.names) > 1 else None
    step_cost = PerturbedPredictor(model).step_cost
    work_a_row = SHUFFLES * len(model.schema.columns) * step_cost
    sample = sample_rows(len(rows), max(int(_SHUFFLING_WORK / work_a_row), 100))
    importance = rank_columns(model, rows.values[sample], rows.y_true[sample], output=output)
    leading = importance.filter(pl.col("importance") > 0)["column"]
    values = rows.values[sample_rows(len(rows), max(int(_CURVE_WORK / step_cost), 250))]
    responses = [
        compute_response(model, values, position(name), output, name in correlated)
        for name in leading[:_MOST_CURVES]
    ]
    varies = {c.name: c.kind == "number" and c.low < c.high for c in model.schema.columns}
    factors = [position(name) for name in leading if varies[name]][:2]
    surface = None
    if len(factors) == 2:
        few = values[sample_rows(len(values), 150)]
        surface = compute_surface(model, few, factors, responses[0].outputs[0])
    # With many classes, two conditions for each leave room for every class to get a rule.
    n_conditions = int(np.clip(2 * len(target.classes[0]), 20, 60)) if target.classes else 20
    name = None if output is None else target.names[k]
    extract = partial(rules_from_values, model, rows.values, rows.y_true, n_conditions, output=name)
    rules = most_faithful(extract) if with_rules else None
    return _Explanation(importance, responses, surface, rules)


@cache
def _make_environment() -> Environment:
    """Set up Jinja. A translated message is plain text, and is escaped together with its fields."""
    environment = Environment(
        loader=PackageLoader("plainprop.report"),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else escape_controls(str(value)),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # a template is run once, so this would cost more time than it saves
    )
    environment.globals.update(
        _=gettext,
        counted=counted,
        pgettext=pgettext,
        comparison_plots=comparison_plots,
        error_plots=error_plots,
        metrics=metrics,
        network_plot=network_plot,
        phrases=phrases,
        plots=plots,
        rules_text=rules_text,
        sentences=sentences,
        time_plots=time_plots,
        MOST_TARGETS=_MOST_TARGETS,
        MOST_TARGETS_LISTED=_MOST_TARGETS_LISTED,
    )
    environment.filters.update(
        number=format_number,
        percent=format_percent,
        quote=lambda name: quoted([name]),
        quoted=quoted,
        with_flags=with_flags,
        heading=lambda name: phrases.title_column(name).replace("R2", "R²"),
        label=plots.format_label,
        as_list=phrases.join_items,
    )
    return environment
