"""From values to a network's inputs, in two steps: features, then units.

A feature is a column scaled in float64. A unit is one input of the network, made from one
feature. `kernels.layouts` defines both records; this is their array form.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Array, Floats, Indices, Records
from plainprop.data.schema import Schema
from plainprop.kernels.layout import LARGEST_FEATURE, LEVEL, MISSING, SQUASHED


@dataclass(frozen=True, eq=False)
class Encoder:
    schema: Schema
    features: Records
    input_units: Records

    @property
    def unit_columns(self) -> Indices:
        """The column that each input unit comes from."""
        return self.features["column"][self.input_units["feature"]]

    def inputs(self, values: Floats) -> Floats:
        """What the networks see, in float64: (rows, units)."""
        return expand(scale(values, self.features), self.input_units)


def scale(values: Floats, features: Records) -> Floats:
    """(rows, columns) -> (rows, features)."""
    z = (values[:, features["column"]] - features["center"]) * features["scale"]
    waves = features["period"] > 0
    z[:, waves] = np.sin(2 * np.pi * z[:, waves] / features["period"][waves])
    return np.clip(z, -LARGEST_FEATURE, LARGEST_FEATURE)


def squash(z: Array) -> Array:
    """Nearly z within +-1, and never beyond +-3, so that an outlier cannot swamp a row."""
    return z / (1.0 + z * z / 9.0) ** 0.5


def expand(features: Array, units: Records) -> Array:
    """(rows, features) -> (rows, units), under NumPy or JAX."""
    xp = features.__array_namespace__()
    z, kind = features[:, units["feature"]], units["kind"]
    base = xp.where(xp.isnan(z), units["fill"], z)
    base = xp.where(kind == SQUASHED, squash(base), base)
    base = xp.where(kind == LEVEL, xp.where(z >= 0, z == units["level"], units["fill"]), base)
    base = xp.where(kind == MISSING, xp.isnan(z), base)
    return xp.clip(units["slope"] * base + units["shift"], units["low"], units["high"])


def merge_units(unit_sets: Sequence[Records]) -> tuple[Records, list[Indices]]:
    """The distinct units of several networks, and where each network's stand among them."""
    places: dict[tuple, int] = {}
    positions = [
        np.array([places.setdefault(unit, len(places)) for unit in units.tolist()], dtype=np.int64)
        for units in unit_sets
    ]
    return np.array(list(places), dtype=unit_sets[0].dtype), positions
