"""Stochastic hill climbing over numbers, whole numbers and levels.

Several points each try a batch of moves a round, and keep the best. Moves along the gradient carry
them far on wide tables; random ones get them across levels, whole numbers, corners and plateaus.
SciPy's differential evolution, even polished by L-BFGS-B, stops short on hundreds of columns.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Mask

_SAMPLES = 4_000
_STARTS = 16
_MOVES_OF_A_KIND = 16
_MOST_CELLS = 3_200
"""Points times columns: on a very wide table, only the best starts go on."""
_MOST_ROUNDS = 150
_PATIENCE = 8
_LEAST_GAIN = 1e-5

RowFunction = Callable[[Floats], Floats]
"""Takes points as (rows, columns), and gives a result for each row."""


@dataclass(frozen=True, eq=False)
class InputSpace:
    """The points to choose among. Each array has an entry for each column."""

    default: Floats
    """The value of a column that is not free, and elsewhere a typical one."""
    low: Floats
    high: Floats
    is_free: Mask
    is_whole: Mask
    levels: Mapping[int, Floats]
    """For each free category, the positions of its allowed levels."""

    @property
    def widths(self) -> Floats:
        """How far each column can slide, which for a category is not at all."""
        widths = np.where(self.is_free, self.high - self.low, 0.0)
        widths[list(self.levels)] = 0.0
        return widths

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw points uniformly."""
        points = self.low + rng.random((count, len(self.low))) * (self.high - self.low)
        for k, allowed in self.levels.items():
            points[:, k] = rng.choice(allowed, count)
        return self.project(points)

    def project(self, points: Floats) -> Floats:
        """Return the nearest points in the space. The levels must be allowed already."""
        clipped = np.clip(np.where(self.is_whole, np.rint(points), points), self.low, self.high)
        return np.where(self.is_free, clipped, self.default)


def scatter_points(space: InputSpace, rng: np.random.Generator) -> Floats:
    """Draw points all over the space, and pull half of them in towards its default."""
    points = space.sample(_SAMPLES, rng)
    factors = np.minimum(np.linspace(0, 2, _SAMPLES), 1)[:, None]
    pulled_in = space.default + factors * (points - space.default)
    return space.project(np.where(space.widths > 0, pulled_in, points))


def pick_starts(points: Floats, cost: RowFunction) -> Floats:
    """Return the best of each of several parts of the scattered points, so that they differ."""
    costs = cost(points).reshape(-1, _STARTS)
    return points[costs.argmin(axis=0) * _STARTS + np.arange(_STARTS)]


def hill_climb(
    space: InputSpace,
    cost: RowFunction,
    gradient: RowFunction,
    starts: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Minimize `cost` from each start, and return the final points, the best first.

    The cost should vary on a scale of about 1. `gradient` need only point roughly the right way.
    """
    costs = cost(starts)
    kept = np.sort(np.argsort(costs)[: max(_MOST_CELLS // starts.shape[1], 2)])
    points, costs = starts[kept], costs[kept]
    idle_rounds = np.zeros(len(points))
    for _ in range(_MOST_ROUNDS):
        active = np.flatnonzero(idle_rounds < _PATIENCE)
        if not len(active) or not space.is_free.any():
            break
        moves = _propose_moves(space, points[active], gradient(points[active]), rng)
        move_costs = cost(moves.reshape(-1, moves.shape[2])).reshape(moves.shape[:2])
        gains = costs[active] - move_costs.min(axis=1)
        idle_rounds[active] = np.where(gains > _LEAST_GAIN, 0, idle_rounds[active] + 1)
        better = np.flatnonzero(gains > 0)
        points[active[better]] = moves[better, move_costs[better].argmin(axis=1)]
        costs[active[better]] = move_costs[better].min(axis=1)
    return points[np.argsort(costs, kind="stable")]


def _propose_moves(
    space: InputSpace, points: Floats, gradients: Floats, rng: np.random.Generator
) -> Floats:
    """Return the points to try next: (points, moves, columns)."""
    shape = (len(points), _MOVES_OF_A_KIND, points.shape[1])
    n_free = space.is_free.sum()
    descent = -gradients * space.widths
    descent[np.where(descent > 0, points >= space.high, points <= space.low)] = 0.0
    descent /= np.maximum(np.abs(descent).max(axis=1, keepdims=True), 1e-300)

    def draw_lengths(low_exponent: int, high_exponent: int) -> Floats:
        return space.widths * 10 ** rng.uniform(low_exponent, high_exponent, (*shape[:2], 1))

    def draw_columns(extra: float) -> Mask:
        """Choose one free column for each move, and about `extra` more."""
        keys = np.where(space.is_free, rng.random(shape), np.inf)
        return (keys == keys.min(axis=2, keepdims=True)) | (keys < extra / n_free)

    here = points[:, None]
    anywhere = space.sample(shape[0] * shape[1], rng).reshape(shape)
    gradient_steps = here + draw_lengths(-5, 1) * descent[:, None]
    sign_steps = here + draw_lengths(-3, 0) * np.sign(descent[:, None]) * draw_columns(n_free / 2)
    random_steps = here + draw_lengths(-3, 0) * rng.normal(size=shape) * draw_columns(2)
    jumps = np.where(draw_columns(0.5), anywhere, here)
    return space.project(np.concatenate([gradient_steps, sign_steps, random_steps, jumps], axis=1))
