"""Everything that a report shows, worked out before a word or a picture is made."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from plainprop.data.dataset import Dataset
from plainprop.explain.importance import SHUFFLES, rank_columns
from plainprop.explain.related import RelatedPair, related_pairs
from plainprop.explain.responses import Response, respond
from plainprop.explain.rules.extract import rules_from_values
from plainprop.explain.rules.result import Rules
from plainprop.explain.varying import Varier, rows_to_explain
from plainprop.metrics import Evaluation
from plainprop.model import Model
from plainprop.report.standing import Standing, find_standing

MOST_TARGETS = 3
"""Targets that get figures and rules of their own."""

_MOST_CURVES = 6
_SHUFFLING_WORK = 4e10
"""Multiplications for one ranking: a second or two."""
_ROWS_FOR_RULES = 20_000


@dataclass(frozen=True, eq=False)
class Explanation:
    """What drives one target."""

    target: str
    importance: pl.DataFrame
    responses: list[Response]
    rules: Rules


@dataclass(frozen=True, eq=False)
class Summary:
    model: Model
    dataset: Dataset
    standing: Standing
    related: list[RelatedPair]
    explanations: list[Explanation]


def summarise_model(model: Model, dataset: Dataset, evaluation: Evaluation | None) -> Summary:
    standing = find_standing(model, dataset, evaluation)
    related = related_pairs(model.schema, dataset.values)
    tied = {name for pair in related for name in pair[:2]}
    rows = dataset.take(rows_to_explain(len(dataset), _ROWS_FOR_RULES))
    targets = range(min(len(model.target.names), MOST_TARGETS)) if len(rows) > 1 else ()
    explanations = [_explain_target(model, rows, k, tied) for k in targets]
    return Summary(model, dataset, standing, related, explanations)


def _explain_target(model: Model, rows: Dataset, k: int, tied: set[str]) -> Explanation:
    target = model.target
    output = k if len(target.names) > 1 else None
    work_a_row = SHUFFLES * len(model.schema.columns) * Varier(model).step_cost
    few = rows_to_explain(len(rows), max(int(_SHUFFLING_WORK / work_a_row), 100))
    ranking = rank_columns(model, rows.values[few], rows.y_true[few], output=output)
    names = ranking.filter(pl.col("importance") > 0)["column"][:_MOST_CURVES]
    responses = [
        respond(model, rows.values, model.schema.position(name), output, name in tied)
        for name in names
    ]
    conditions = int(np.clip(2 * len(target.classes[0]), 20, 60)) if target.classes else 20
    which = None if output is None else target.names[k]
    rules = rules_from_values(model, rows.values, rows.y_true, conditions, "list", which)
    return Explanation(target.names[k], ranking, responses, rules)
