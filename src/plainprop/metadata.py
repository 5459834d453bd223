"""What a model records about how it was made. None of it changes a prediction."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from plainprop.data.region import Region
from plainprop.errors import Message
from plainprop.metrics import Evaluation
from plainprop.options import Roles
from plainprop.tables.table import ColumnFormat, Layout


@dataclass(frozen=True)
class RowProperties:
    """What was said or found about the training rows, which later splits must respect too."""

    grouped: bool = False
    ordered: bool = False
    weighted: bool = False
    order_columns: tuple[str, ...] = ()
    """Those that gave the order in time or, if not `ordered`, the counter."""
    repeats: str = ""
    """The kind of rows that repeat each other, if the table is made of such."""


@dataclass(frozen=True)
class RowCounts:
    """The rows of a file that was read in chunks."""

    rows: int
    """Those that have a target."""
    learned: int
    blank_targets: int


@dataclass(frozen=True)
class CandidateResult:
    """How one candidate of a search did: a row of the search's table."""

    candidate: int
    hidden: str
    settings: str
    weights: int
    round: int
    folds: int
    epochs: float
    error: float | None
    spread: float | None
    first_error: float | None
    share: float
    """Its weight in the final ensemble."""


@dataclass(frozen=True)
class SearchSummary:
    """How a search went."""

    measure: Literal["brier", "relative_rmse", "relative_loss"]
    seconds: float
    rounds: int
    stop_reason: str | None
    candidates: tuple[CandidateResult, ...]
    """The chosen ones first."""

    def last_error(self, candidate: CandidateResult) -> float | None:
        """Return a finalist's error. Those of other rounds come from other rows and epochs."""
        return candidate.error if candidate.round == self.rounds else None


@dataclass(frozen=True)
class PruningSummary:
    """How a model was pruned, and its score before and after."""

    links_before: int
    tolerance: float
    basis: Literal["stand-ins", "new rows", "seen rows"]
    """Whose scores these are: those of models trained without the scored rows, the model's own on
    rows that it never saw, or its own on rows that it may have been trained on."""
    rows: int
    metric: str
    before: float
    after: float


@dataclass(frozen=True)
class DriftState:
    """The losses from which online learning sets its rate, as fractions of a constant guess's."""

    rows: int
    """All that the model has learned from, repeats included."""
    usual: float | None
    """The loss that the model has had on unseen rows; None if it never went through `fit`."""
    recent: float = 0.0


@dataclass(frozen=True)
class TargetRange:
    """The range of numeric targets, while too few rows have come to fix their scaling."""

    rows: int
    ends: list[list[float]]
    """Each target's lowest value, and then each one's highest."""


@dataclass(frozen=True)
class OnlineState:
    """What `partial_fit` carries from one call to the next, beside the optimizers' state."""

    drift: DriftState
    unsettled: Mapping[str, int] = field(default_factory=dict)
    """For each column whose scaling is provisional, the rows since it began to vary."""
    targets: TargetRange | None = None


@dataclass(frozen=True)
class Metadata:
    """A model's record. A field is left at its default until its step has happened."""

    region: Region | None = None
    rows: RowProperties = RowProperties()
    evaluation: Evaluation | None = None
    """The held-out score. Whatever changes the weights afterwards drops it."""

    layout: Layout | None = None
    roles: Roles | None = None
    target_formats: tuple[ColumnFormat, ...] = ()
    """With `layout` and `roles`, how the training file was read, so that later ones read alike."""
    command: tuple[str, ...] | None = None
    notices: tuple[Message, ...] = ()
    chunked: RowCounts | None = None

    search: SearchSummary | None = None
    pruning: PruningSummary | None = None
    n_updates: int = 0
    online: OnlineState | None = None
    last_typo: int | None = None
    """If the last update was one row with a far target: a few bits of that target's hash."""
    forecaster: dict[str, Any] | None = None
    """If the networks are a forecaster's, `forecast.Forecaster` as plain data."""
