"""Cells that a prediction has to make do with: gaps, unknown levels and far-out values."""

from dataclasses import dataclass

import numpy as np

from plainprop.arrays import Floats, Mask
from plainprop.data.encoder import Encoder
from plainprop.data.profiles import refuse_infinities
from plainprop.data.schema import UNKNOWN
from plainprop.text.formatting import counted, quoted


@dataclass(frozen=True)
class InputWarnings:
    """Each mask is (rows, columns)."""

    names: list[str]
    missing: Mask
    unexpected_missing: Mask
    """Gaps in columns that were never blank in training."""
    unknown_levels: Mask
    out_of_range: Mask

    def notice(self) -> str:
        """One text with all the counts, or "" if nothing is odd."""
        findings = (
            (self.missing, "a blank input"),
            (self.unknown_levels, "a level that training never saw"),
            (self.out_of_range, "a value far outside the training range"),
        )
        sentences = []
        for mask, what in findings:
            if rows := int(mask.any(axis=1).sum()):
                names = quoted(self.names[k] for k in np.flatnonzero(mask.any(axis=0)))
                sentences.append(
                    f"{counted(rows, 'row')} {'has' if rows == 1 else 'have'} {what} ({names})."
                )
        return " ".join(sentences)


def check_inputs(encoder: Encoder, values: Floats) -> InputWarnings:
    columns, features = encoder.schema.columns, encoder.features[: values.shape[1]]
    if np.isinf(values).any():
        refuse_infinities(encoder.schema, values)
    is_category = np.array([column.kind == "category" for column in columns])
    knows_all_levels = np.array([not column.has_rare_levels for column in columns])
    gaps = np.isnan(values)
    return InputWarnings(
        encoder.schema.names,
        gaps,
        gaps & np.array([not column.has_missing for column in columns]),
        (values == UNKNOWN) & is_category & knows_all_levels,
        ((values < features["least"]) | (values > features["most"])) & ~is_category,
    )
