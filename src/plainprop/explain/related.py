"""Finding columns that carry much the same information."""

from typing import NamedTuple

import numpy as np

from plainprop.arrays import Floats
from plainprop.data.schema import Column, Schema
from plainprop.explain.varying import rows_to_explain

STRONG = 0.8
_MOST_ROWS = 1_000
_LEVELS_CHECKED = 3


class RelatedPair(NamedTuple):
    first: str
    second: str
    correlation: float
    """The size of their rank correlation; for a category, that of one of its common levels."""


def related_pairs(schema: Schema, values: Floats) -> list[RelatedPair]:
    """Strongly correlated columns, the strongest first."""
    values = values[rows_to_explain(len(values), _MOST_ROWS)]
    if len(values) < 10:
        return []
    parts = [_scores(column, values[:, k]) for k, column in enumerate(schema.columns)]
    starts = np.cumsum([0] + [len(part) for part in parts[:-1]])
    scores = np.concatenate(parts)
    scores -= scores.mean(axis=1, keepdims=True)
    scores /= np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1e-12)
    sizes = np.maximum.reduceat(np.maximum.reduceat(np.abs(scores @ scores.T), starts), starts, 1)
    names = schema.names
    pairs = [
        RelatedPair(names[a], names[b], min(float(sizes[a, b]), 1.0))
        for a, b in np.argwhere(np.triu(sizes >= STRONG, 1))
    ]
    return sorted(pairs, key=lambda pair: -pair.correlation)


def _scores(column: Column, cells: Floats) -> Floats:
    """Rows to correlate: a number's ranks, with gaps in the middle, or a flag for each level."""
    known = ~np.isnan(cells)
    distinct, which, counts = np.unique(cells[known], return_inverse=True, return_counts=True)
    if column.kind == "category" and len(distinct):
        common = distinct[np.argsort(-counts, kind="stable")[:_LEVELS_CHECKED]]
        return (cells == common[:, None]).astype(np.float64)
    ranks = np.full(len(cells), known.sum() / 2)
    ranks[known] = (np.cumsum(counts) - counts / 2)[which]
    return ranks[None]
