"""Making room in a trained model for what later rows bring: levels, gaps and wider ranges.

A column keeps its scaling, unless the first rows could not give it one. Then its scaling follows
the range so far, until enough rows have shown how it varies. The same goes for numeric targets.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plainprop.arrays import Floats, Records
from plainprop.data.choosing import FAR, choose_features
from plainprop.data.coding import choose_coding
from plainprop.data.encoder import Encoder
from plainprop.data.profiles import Profile, refuse_infinities
from plainprop.data.schema import UNKNOWN, Column
from plainprop.kernels.layout import LEVEL, MISSING, PLAIN, SQUASHED, UNIT
from plainprop.model import Member, Model

SETTLING_ROWS = 50

Unsettled = dict[str, int]
"""For each column whose scaling is provisional, the rows since it began to vary."""


def with_new_levels(model: Model, X: Any, values: Floats) -> Model:
    """New levels go at the end of a column's, so that the positions of the others hold."""
    schema = model.schema
    places = [
        k
        for k, c in enumerate(schema.columns)
        if c.kind == "category" and (values[:, k] == UNKNOWN).any()
    ]
    if not places:
        return model
    from plainprop.tables.frames import typed_table
    from plainprop.tables.table import Table

    frame = (X if isinstance(X, Table) else typed_table(X, known=schema.formats)).frame
    columns = list(schema.columns)
    for k in places:
        column = columns[k]
        new = _new_levels(column, frame[column.name].filter(values[:, k] == UNKNOWN))
        columns[k] = replace(column, levels=column.levels + new)
        units = [_unit(k, LEVEL, len(column.levels) + n) for n in range(len(new))]
        model = _with_units(
            model, units, [len(column.levels) < 2 or _uses(model, m, k) for m in model.members]
        )
    return replace(model, encoder=replace(model.encoder, schema=schema.with_columns(columns)))


def _new_levels(column: Column, cells: Any) -> tuple[str, ...]:
    from collections import Counter

    from plainprop.data.cells import MOST_LEVELS
    from plainprop.tables.levels import level_key

    spellings: dict[str, str] = {}
    counts = Counter(
        spellings.setdefault(level_key(cell), cell) for cell in cells.cast(str).to_list()
    )
    common = counts.most_common(max(MOST_LEVELS - len(column.levels), 0))
    return tuple(level for level, count in common if count > column.has_rare_levels)


def with_new_ranges(model: Model, values: Floats, unsettled: Unsettled, is_young: bool) -> Model:
    """Updates `unsettled`. A young model's weights have learned too little to need protecting."""
    lows, highs = np.fmin.reduce(values).tolist(), np.fmax.reduce(values).tolist()
    if np.inf in highs or -np.inf in lows:
        refuse_infinities(model.schema, values)
    has_missing = np.isnan(values.sum(axis=0)).tolist()
    before, columns = model.schema.columns, list(model.schema.columns)
    features = model.encoder.features.copy()
    for k, column in enumerate(before):
        if has_missing[k] and not column.has_missing:
            columns[k] = replace(column, has_missing=True)
            model = _with_units(
                model, [_unit(k, MISSING)], [_uses(model, m, k) for m in model.members]
            )
        if column.kind != "category" and (lows[k] < column.low or highs[k] > column.high):
            was_constant = features[k]["scale"] == 0
            columns[k] = _widened(columns[k], lows[k], highs[k], values[:, k])
            margin = FAR * (columns[k].high - columns[k].low)
            features[k]["least"], features[k]["most"] = (
                columns[k].low - margin,
                columns[k].high + margin,
            )
            if was_constant or column.name in unsettled:
                columns[k] = _rescale(columns[k], features[k], model.members[0].config.scaling)
            if was_constant and features[k]["scale"]:
                unsettled[column.name] = 0
                model = _woken(model, k, is_young)
    for name in list(unsettled):
        unsettled[name] += len(values)
        if unsettled[name] >= SETTLING_ROWS:
            del unsettled[name]
    if all(old is new for old, new in zip(before, columns, strict=True)):
        return model
    return replace(
        model,
        encoder=Encoder(model.schema.with_columns(columns), features, model.encoder.input_units),
    )


def with_target_range(
    model: Model, y_true: Floats, ends: Sequence[Sequence[float]]
) -> tuple[Model, list[list[float]]]:
    """Scale numeric targets by the range so far; `ends` are their lowest and highest values."""
    seen = np.vstack([ends, y_true])
    wider, config = np.array([seen.min(axis=0), seen.max(axis=0)]), model.members[0].config
    if not np.array_equal(wider, ends):
        coding = choose_coding(model.target, wider, None, config.last_activation, config.scaling)
        model = replace(model, coding=coding)
    return model, wider.tolist()


def _widened(column: Column, low: float, high: float, cells: Floats) -> Column:
    is_whole = column.is_whole and not np.nansum(cells % 1)
    if column.has_missing and column.low == column.high == 0 and low != 0:  # it had held no number
        return replace(column, low=low, high=high, typical=low, is_whole=is_whole)
    return replace(column, low=min(low, column.low), high=max(high, column.high), is_whole=is_whole)


def _rescale(column: Column, feature: Any, scaling: str) -> Column:
    """As if the column's values were spread evenly over its range."""
    column = replace(column, typical=(column.low + column.high) / 2)
    evenly = Profile(np.linspace(column.low, column.high, 9), None)
    chosen = choose_features([column], [evenly], scaling)[0]
    feature["center"], feature["scale"] = chosen["center"], chosen["scale"]
    return column


def _woken(model: Model, feature: int, is_young: bool) -> Model:
    """A constant column's weights were never trained, so they must not now sway the answers."""
    units = model.encoder.input_units
    is_live = (units["feature"] == feature) & (units["kind"] <= SQUASHED) & (units["slope"] != 0)
    if not is_young:
        members = (
            _with_first_weights(m, m.network.weights[0] * ~is_live[:, None]) for m in model.members
        )
        model = replace(model, members=tuple(members))
    lacking = [not is_live[member.inputs].any() for member in model.members]
    return _with_units(
        model,
        [
            _unit(
                feature,
                SQUASHED
                if "squashed" in {m.config.input_transform for m in model.members}
                else PLAIN,
            )
        ],
        lacking,
    )


def with_first_units(model: Model, feature: int) -> Model:
    """For a column that has been blank so far. A category's levels bring their own."""
    is_category = model.schema.columns[feature].kind == "category"
    units = [_unit(feature, kind) for kind in ((MISSING,) if is_category else (PLAIN, MISSING))]
    return _with_units(model, units, [True] * len(model.members))


def _unit(feature: int, kind: int, level: int = 0) -> Records:
    unit = np.zeros(1, UNIT)
    fields: Mapping[str, float] = {"feature": feature, "kind": kind, "level": level, "slope": 1}
    for name, value in {**fields, "low": -np.inf, "high": np.inf}.items():
        unit[name] = value
    return unit


def _uses(model: Model, member: Member, feature: int) -> bool:
    """A column that was selected against, or pruned away, stays out."""
    return bool((model.encoder.input_units["feature"][member.inputs] == feature).any())


def _with_units(model: Model, new: Sequence[Records], takers: Sequence[bool]) -> Model:
    """Their weights start at 0. They come last, which is where a solver's memory expects them."""
    if not new or not any(takers):
        return model
    units = np.concatenate([model.encoder.input_units, *new], dtype=UNIT)
    places, members = np.arange(len(model.encoder.input_units), len(units)), []
    for member, takes in zip(model.members, takers, strict=True):
        member = _with_first_weights(
            member, np.pad(member.network.weights[0], ((0, len(new)), (0, 0)))
        )
        members.append(
            replace(member, inputs=np.append(member.inputs, places)) if takes else member
        )
    return replace(model, encoder=replace(model.encoder, input_units=units), members=tuple(members))


def _with_first_weights(member: Member, weights: Floats) -> Member:
    return replace(member, network=member.network.with_first_weights(weights))
