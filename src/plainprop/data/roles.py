"""What the user says about the parts that a table's columns and rows play.

This module loads nothing heavy, because `--help` lists its fields.
"""

from dataclasses import dataclass, field
from typing import Any, Literal


def _role(default: Any, text: str) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class Roles:
    """A column is given by name or by position from 1."""

    target: tuple[str, ...] = _role((), "The column to predict. Repeat it for several.")
    task: Literal["classification", "regression"] | None = _role(
        None, "Whether the target holds classes or numbers; guessed unless set."
    )
    ignore: tuple[str, ...] = _role((), "A column to leave out. Repeat it for several.")
    keep: tuple[str, ...] = _role((), "A column to use although it would be left out, as an ID is.")
    weight: str | None = _role(None, "The column that says how much each row counts.")
    group: str | None = _role(None, "The column that says which rows belong together.")
    ordered: bool = _role(False, "The rows are in time order, so test on later ones.")
    test: str | None = _role(None, "A second file to take the score from.")
