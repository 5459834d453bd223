"""A search's table of candidates: as JSON for the model file, and as a frame."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from plainprop.metadata import CandidateResult, SearchSummary
from plainprop.options import HIDDEN_FORMULAS
from plainprop.tuning.candidates import Candidate
from plainprop.tuning.halving import Contender, Race

if TYPE_CHECKING:
    import polars as pl

_COLUMNS = {
    "candidate": int, "hidden": str, "settings": str, "weights": int, "round": int, "folds": int,
    "epochs": float, "error": float, "spread": float, "first_error": float, "share": float,
}  # fmt: skip

_SHOWN_ANYWAY = ("hidden", "activation", "bins", "dropout")


def standings(
    race: Race, shares: Mapping[Contender, float], seconds: float, stop_reason: str | None
) -> SearchSummary:
    def place(contender: Contender) -> tuple[float, ...]:
        return -shares.get(contender, 0.0), -contender.round, contender.error or 0.0

    is_classes = race.contenders[0].candidate.encoded.dataset.target.classes
    return SearchSummary(
        measure="brier" if is_classes else "relative_rmse",
        seconds=round(seconds, 2),
        rounds=max(contender.round for contender in race.contenders),
        stop_reason=stop_reason,
        candidates=tuple(_row(c, shares.get(c, 0.0)) for c in sorted(race.contenders, key=place)),
    )


def standings_frame(summary: SearchSummary) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame(list(map(asdict, summary.candidates)), schema=_COLUMNS)


def _row(contender: Contender, share: float) -> CandidateResult:
    candidate = contender.candidate
    return CandidateResult(
        candidate=contender.number,
        hidden="-".join(map(str, candidate.config.hidden)) or "none",
        settings=_settings(candidate),
        weights=candidate.n_weights,
        round=contender.round,
        folds=contender.effort.folds,
        epochs=round(candidate.config.max_epochs * contender.effort.length, 2),
        error=contender.error,
        spread=contender.spread,
        first_error=contender.first_error,
        share=share,
    )


def _settings(candidate: Candidate) -> str:
    """Options go by their names; "pace" and "shrinkage" are auto's own rate and decay."""
    config = candidate.config
    shown: dict[str, Any] = {"bins": config.bins} if config.bins else {}
    if config.solver in ("adam", "gd"):
        shown["pace" if config.per_fan_in else "learning_rate"] = config.learning_rate
    penalties = {
        "dropout": config.dropout,
        "shrinkage": config.decoupled_decay,
        "weight_decay": config.weight_decay,
    }
    shown |= {name: value for name, value in penalties.items() if value}
    for name, value in candidate.changes.items():
        if name not in _SHOWN_ANYWAY or value in HIDDEN_FORMULAS:
            shown.setdefault(name, value)
    pairs = (f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in shown.items())
    return ", ".join([config.activation, *pairs])
