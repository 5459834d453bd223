"""What a search compares: settings drawn around a preset's own, or those that the user lists."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from plainprop.arrays import Records
from plainprop.data.dataset import Dataset
from plainprop.data.splits import Split
from plainprop.ensemble import auto, compact, textbook
from plainprop.ensemble.config import CONFIG_OPTIONS, make_config, with_hidden_size
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.fit import fit_ensemble
from plainprop.ensemble.members import even_batch_job
from plainprop.errors import OptionRef, PlainpropError
from plainprop.evaluation.cross_validation import scoring_splits
from plainprop.formatting import quoted, round_significant
from plainprop.metadata import CandidateResult
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.options import HIDDEN_FORMULAS, Options, check_options, option_values
from plainprop.training.job import Job, TrainConfig

Changes = Mapping[str, Any]
"""Option values by name, to be laid over the user's."""
_Proposal = tuple[Changes, TrainConfig | None, bool | None]
"""The arguments of `SearchSpace.make_candidate`."""

_PRESETS = {"auto": auto, "compact": compact, "textbook": textbook}
_FOR_THE_WHOLE_SEARCH = (
    "categorical", "positive", "threshold", "max_seconds", "random_state", "n_jobs", "device",
    "verbose", "keep", "increasing", "decreasing",
)  # fmt: skip
_MOST_FAILED_DRAWS = 100
"""After this many in a row, the options that the user left open are taken to be exhausted."""

_USUAL_FORMULAS = ("sqrt+5", "log2", "sqrt+10", "sqrt+1")
_AUTO_SPACE: dict[str, Sequence[Any]] = {
    "hidden": (
        (32, 32), (64, 64), (64, 64, 64), (128, 128), (128, 128), (128, 128, 128),
        (128, 128, 128), (256, 256), (256, 256, 256), (64, 64, 64, 64),
    ),
    "bins": (0, 0, 4, 8, 16, 32, 48),
    "activation": ("silu", "relu"),
    "epoch_factor": (0.5, 1, 2, 4, 4, 8),
    "rate_factor": (0.3, 0.6, 1, 1.3),
    "decay_factor": (0.125, 0.25, 0.5, 1, 2),
    "dropout": (0.0, 0.0, 0.05, 0.1, 0.2, 0.3),
    "averaging": (0.1, 0.25),
    "early_stopping": (True, False, False),
}  # fmt: skip
"""The factors multiply the preset's own values. A value listed twice is drawn twice as often."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """One network shape with its training settings, and the rows encoded for it."""

    changes: Changes
    options: Options
    """The user's, with `changes`."""
    config: TrainConfig
    early_stopping: bool
    """Whether the held-out fold picks the best epoch. If not, the last one stands."""
    encoded: EncodedDataset
    input_units: Records

    def make_job(self, split: Split, number: int = 0) -> Job:
        """Return the job that trains it on one fold. `number` picks the starting weights."""
        if not self.early_stopping:
            split = replace(split, test=split.test[:0])
        job = even_batch_job(self.encoded.under(self.options), self.config, split, number)
        return replace(job, input_units=self.input_units)

    @cached_property
    def n_weights(self) -> int:
        """The weights and biases of its network."""
        return self.make_job(self.encoded.all_rows).n_weights

    @property
    def cost(self) -> float:
        """Weights times epochs, for comparing one candidate's training time with another's."""
        return self.n_weights * self.config.max_epochs

    @property
    def networks_per_fold(self) -> int:
        """One, unless the candidates differ in `members`."""
        return self.changes.get("members") or 1

    def describe(self, number: int) -> CandidateResult:
        """Return its row of the table before any round. Settings are spelled as in code."""
        config = self.config
        shown: dict[str, Any] = {"bins": config.bins} if config.bins else {}
        # The preset's own rate and decay are scaled for each layer, unlike the options' values.
        if config.solver in ("adam", "gd"):
            shown["base_lr" if config.per_fan_in else "learning_rate"] = config.learning_rate
        penalties = {
            "dropout": config.dropout,
            "decoupled_decay": config.decoupled_decay,
            "weight_decay": config.weight_decay,
        }
        shown |= {name: value for name, value in penalties.items() if value}
        if config.loss == "poisson":
            shown["loss"] = config.loss
        for name, value in self.changes.items():
            if name not in ("hidden", "activation", "bins", "dropout") or value in HIDDEN_FORMULAS:
                shown.setdefault(name, value)
        pairs = (f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in shown.items())
        hidden = "-".join(map(str, config.hidden)) or "none"
        settings = ", ".join([config.activation, *pairs])
        return CandidateResult(
            number, hidden, settings, self.n_weights, 0, 0, 0.0, None, None, None, 0.0
        )


def held_out_splits(dataset: Dataset, seed: int, count: int | None = None) -> list[Split]:
    """Return `scoring_splits`, or raise an error if the table can afford none."""
    if splits := scoring_splits(dataset, seed, count):
        return splits
    raise PlainpropError(
        "Candidates are compared on rows that are held back, and this table has too few rows or "
        "groups to spare any (it takes about 10). Train one model instead."
    )


def scale_epochs(job: Job, factor: float) -> Job:
    """Return the job with this many times its epochs."""
    return replace(job, config=replace(job.config, max_epochs=job.config.max_epochs * factor))


class SearchSpace:
    """Makes the candidates for one dataset, which is encoded once for all that can share it."""

    def __init__(self, dataset: Dataset, options: Options, monitor: Monitor) -> None:
        self._dataset = dataset
        self._options = options
        self._monitor = monitor
        self._encodings: dict[tuple[Any, ...], EncodedDataset] = {}
        self._fixed = {name for name, value in option_values(options).items() if value is not None}
        if isinstance(options.init, Network):
            self._fixed |= {"hidden", "bins", "activation"}

    @cached_property
    def _default(self) -> Candidate:
        return self.make_candidate({})

    def make_listed(self, listed: Sequence[Changes]) -> list[Candidate]:
        """Return exactly the user's candidates, or raise an error that names the faulty one."""
        candidates = []
        for number, changes in enumerate(listed, 1):
            try:
                _check_names(changes)
                candidate = self.make_candidate(changes)
                candidate.make_job(candidate.encoded.all_rows).check_size()
            except PlainpropError as error:
                raise PlainpropError("Candidate {n}: {error}", n=number, error=error) from error
            candidates.append(candidate)
        return candidates

    def draw(self, seed: int) -> Iterator[Candidate]:
        """Yield distinct candidates that leave the user's options alone, the preset's own first."""
        random = np.random.default_rng([seed, 7])  # a stream apart from that of the splits
        if self._options.preset == "auto" and self._default.config.solver == "adam":
            proposals = self._propose_wide(random)
        else:
            proposals = ((changes, None, None) for changes in self._propose_small(random))
        seen = set()
        n_failed = 0
        for changes, base, early_stopping in proposals:
            n_failed += 1
            if n_failed > _MOST_FAILED_DRAWS:
                return
            allowed = {name: value for name, value in changes.items() if name not in self._fixed}
            try:
                candidate = self.make_candidate(allowed, base, early_stopping)
            except PlainpropError:
                continue  # it does not go with what the user fixed
            key = (candidate.config, candidate.early_stopping)
            if key not in seen and not self._exceeds_compact_size(candidate):
                seen.add(key)
                n_failed = 0
                yield candidate

    def _propose_wide(self, random: np.random.Generator) -> Iterator[_Proposal]:
        """Yield variations of the `auto` preset's wide networks."""
        usual = auto.candidate_configs(self._dataset, self._options)
        allows_linear = self._fixed.isdisjoint((*CONFIG_OPTIONS, "init", "members"))
        surface = auto.quadratic_config(self._default.encoded, usual[-1])
        for config in [*usual, surface] if surface else usual:
            if config.kind == "network" or allows_linear:
                yield {}, config, config.kind == "network"
        base = replace(auto.base_config(self._dataset), label_smoothing=usual[0].label_smoothing)
        # Where the preset tries a log link, so does every other draw.
        link: dict[str, Any] = {
            name: getattr(usual[0], name) for name in ("output", "loss", "select_by_squared_error")
        }
        formulas = list(_USUAL_FORMULAS)
        for k, draw in enumerate(_draw_evenly(_AUTO_SPACE, random)):
            if formulas and k % 2 == 0:  # so that a short search has some of both kinds
                yield {"hidden": formulas.pop(0), "bins": 0}, base, None
            rate_factor = draw["rate_factor"]
            config = replace(
                replace(base, **link) if k % 2 else base,
                max_epochs=base.max_epochs * draw["epoch_factor"],
                learning_rate=base.learning_rate * rate_factor,
                bias_learning_rate=base.bias_learning_rate * rate_factor,
                scale_rate=base.scale_rate * rate_factor,
                decoupled_decay=base.decoupled_decay * draw["decay_factor"] * rate_factor,
                averaging=draw["averaging"],
            )
            if draw["activation"] == "silu":  # or what the preset has in its place
                draw["activation"] = self._default.config.activation
            changes = {name: draw[name] for name in ("hidden", "bins", "activation", "dropout")}
            yield changes, config, draw["early_stopping"]

    def _propose_small(self, random: np.random.Generator) -> Iterator[Changes]:
        """Yield small networks: first the textbook formulas' sizes, then other options too."""
        yield {}
        for formula in dict.fromkeys((*_USUAL_FORMULAS, *HIDDEN_FORMULAS)):
            yield {"hidden": formula}
        two_layers = ((4, 4), (8, 4), (8, 8), (12, 6))
        space: dict[str, Sequence[Any]] = {
            "hidden": (*HIDDEN_FORMULAS[::3], (1,), (2,), (3,), (16,), (24,), *two_layers),
            "weight_decay": (None, None, 1e-5, 1e-4, 1e-3),
        }
        config = self._default.config
        if config.solver in ("adam", "gd"):
            rates = (
                round_significant(config.learning_rate * factor, 2) for factor in (0.1, 0.3, 2)
            )
            space["learning_rate"] = (None, *rates)
        if config.solver == "gd":
            space["momentum"] = (None, 0.5, 0.8)
        if self._options.preset == "auto":
            space["bins"] = (0, 4, 8)
        for draw in _draw_evenly(space, random):
            yield {name: value for name, value in draw.items() if value is not None}

    def make_candidate(
        self, changes: Changes, base: TrainConfig | None = None, early_stopping: bool | None = None
    ) -> Candidate:
        """Lay the user's options and `changes` over `base`, by default the preset's config."""
        dataset = self._dataset
        options = check_options(Options(**option_values(self._options) | dict(changes)))
        base = base or _PRESETS[options.preset].base_config(dataset)
        config = make_config(base, options, dataset)
        # Amounts are coded alike for a linear and an exp output.
        key = (
            config.scaling,
            repr(options.class_weight),
            options.output,
            options.loss,
            options.sigmoid_amplitude,
        )
        if key not in self._encodings:
            self._encodings[key] = EncodedDataset(dataset, options, config, self._monitor)
        encoded = self._encodings[key]
        units = encoded.units(config)
        if options.preset == "compact" and len(units) > compact.WIDE and config.bins == 0:
            units = self._selected_units
        if options.preset == "textbook":
            config = textbook.with_size_and_rate(encoded.under(options), config)
        else:
            config = with_hidden_size(config, options, len(units), encoded.samples.n_outputs)
        if options.validation is not None or options.patience is not None:
            early_stopping = options.validation != 0
        elif early_stopping is None:
            early_stopping = options.preset == "auto"
        return Candidate(dict(changes), options, config, early_stopping, encoded, units)

    @cached_property
    def _selected_units(self) -> Records:
        """The input units that the compact preset keeps of a wide table."""
        options = replace(self._options, preset="compact")
        return fit_ensemble(self._dataset, options, self._monitor.child(0.2)).encoder.input_units

    def _exceeds_compact_size(self, candidate: Candidate) -> bool:
        """Tell whether a drawn shape is too large for its preset. Formulas are always tried."""
        is_drawn_shape = isinstance(candidate.changes.get("hidden"), tuple)
        if candidate.options.preset != "compact" or not is_drawn_shape:
            return False
        n_inputs = len(candidate.input_units)
        n_outputs = candidate.encoded.samples.n_outputs
        n_hidden = compact.largest_size(n_inputs, n_outputs, len(self._dataset))
        return candidate.n_weights > (n_inputs + 1) * n_hidden + (n_hidden + 1) * n_outputs


def _draw_evenly(
    space: Mapping[str, Sequence[Any]], random: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """Yield endless random draws, in which no value comes again before all have come once."""

    def shuffle_forever(values: Sequence[Any]) -> Iterator[Any]:
        while True:
            yield from (values[k] for k in random.permutation(len(values)))

    for values in zip(*map(shuffle_forever, space.values()), strict=True):
        yield dict(zip(space, values, strict=True))


def _check_names(changes: object) -> None:
    if not isinstance(changes, Mapping):
        raise PlainpropError(
            "it must be a dict of options, as {example}, not {value}.",
            example='{"hidden": (8,)}',
            value=repr(changes),
        )
    known = option_values(Options())
    if unknown := [name for name in changes if name not in known]:
        raise PlainpropError("there is no option {names}.", names=quoted(unknown))
    if shared := [name for name in changes if name in _FOR_THE_WHOLE_SEARCH]:
        raise PlainpropError(
            "{option} holds for the whole search or comparison. Set it outside the candidates.",
            option=OptionRef(shared[0]),
        )
