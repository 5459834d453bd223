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
from plainprop.ensemble.auto import candidate_configs
from plainprop.ensemble.config import CONFIG_OPTIONS, with_hidden_size, with_options
from plainprop.ensemble.encoded import EncodedDataset
from plainprop.ensemble.fit import fit_ensemble
from plainprop.ensemble.members import even_batch_job
from plainprop.ensemble.sizing import WIDE, largest_size
from plainprop.ensemble.textbook import settled_config
from plainprop.errors import PlainpropError
from plainprop.monitor import Monitor
from plainprop.nn.network import Network
from plainprop.options import HIDDEN_FORMULAS, Options, checked, option_values
from plainprop.text.formatting import quoted
from plainprop.training.config import TrainConfig
from plainprop.training.job import Job

_PRESETS = {"auto": auto, "compact": compact, "textbook": textbook}

MOST_CANDIDATES = 5_000

_FOR_THE_WHOLE_SEARCH = (
    "categorical", "positive", "threshold", "max_seconds", "random_state", "n_jobs", "device",
    "verbose",
)  # fmt: skip

_FORMULAS_FIRST = ("sqrt+5", "log2", "sqrt+10", "sqrt+1")

_AUTO_SPACE: dict[str, Sequence[Any]] = {
    "hidden": (
        (32, 32), (64, 64), (64, 64, 64), (128, 128), (128, 128), (128, 128, 128),
        (128, 128, 128), (256, 256), (256, 256, 256), (64, 64, 64, 64),
    ),
    "bins": (0, 0, 4, 8, 16, 32, 48),
    "activation": ("silu", "relu"),
    "length": (0.5, 1, 2, 4, 4, 8),
    "rate": (0.3, 0.6, 1, 1.3),
    "decoupled_decay": (0.125, 0.25, 0.5, 1, 2),
    "dropout": (0.0, 0.0, 0.05, 0.1, 0.2, 0.3),
    "averaging": (0.1, 0.25),
    "keeps_best": (True, False, False),
}  # fmt: skip
"""Length, rate and shrinkage multiply the preset's own. A value listed twice is drawn twice."""


@dataclass(frozen=True, eq=False)
class Candidate:
    options: Options
    """The user's, with `changes`."""
    config: TrainConfig
    encoded: EncodedDataset
    keeps_best: bool
    """Whether the held-out fold picks the best epoch, or the last one stands."""
    changes: Mapping[str, Any]
    units: Records

    def job(self, split: Split, number: int = 0, length: float = 1.0) -> Job:
        """`length` is the share of its epochs to train for."""
        config = replace(self.config, max_epochs=self.config.max_epochs * length)
        split = split if self.keeps_best else replace(split, test=split.test[:0])
        job = even_batch_job(self.encoded.under(self.options), config, split, number)
        return replace(job, input_units=self.units)

    @cached_property
    def n_weights(self) -> int:
        return self.job(self.encoded.all_rows).n_weights

    @property
    def copies(self) -> int:
        """The networks to train on each fold. Members count only where candidates differ in it."""
        return self.changes.get("members") or 1


def is_blended(options: Options) -> bool:
    """Whether a search that draws its own candidates may end in a committee of several of them."""
    is_one_network = options.members == 1 or isinstance(options.init, Network)
    return options.preset == "auto" and options.solver in (None, "adam") and not is_one_network


class Maker:
    """Makes candidates for one table, which is encoded once for all that can share it."""

    def __init__(self, dataset: Dataset, options: Options, monitor: Monitor) -> None:
        self._dataset, self._options, self._monitor = dataset, options, monitor
        self._courses: dict[Any, EncodedDataset] = {}
        self._is_free = all(
            getattr(options, name) is None for name in (*CONFIG_OPTIONS, "init", "members")
        )
        self.own = self._made({})
        """The preset's own settings."""

    def listed(self, wishes: Sequence[Any]) -> list[Candidate]:
        made = []
        for number, changes in enumerate(wishes, 1):
            try:
                _check_names(changes)
                made.append(candidate := self._made(changes))
                candidate.job(candidate.encoded.all_rows).check_size()
            except PlainpropError as error:
                raise PlainpropError(f"Candidate {number}: {error}") from error
        return made

    def drawn(self, seed: int) -> Iterator[Candidate]:
        """Distinct candidates that leave alone what the user fixed, until they run out."""
        random, seen, misses = np.random.default_rng([seed, 7]), set(), 0
        is_adam = self._options.preset == "auto" and self.own.config.solver == "adam"
        proposals = self._around_auto(random) if is_adam else self._around_plain(random)
        for changes, base, keeps_best in proposals:
            misses += 1
            if misses > 100:
                return
            try:
                made = self._made(self._open(changes), base, keeps_best)
            except PlainpropError:
                continue  # it does not go with what the user fixed
            if (key := (made.config, made.keeps_best)) not in seen and self._suits_preset(made):
                seen.add(key)
                misses = 0
                yield made

    def _suits_preset(self, made: Candidate) -> bool:
        """A compact network's formula must fit on a page. The books' sizes are tried anyway."""
        if made.options.preset != "compact" or not isinstance(made.changes.get("hidden"), tuple):
            return True
        inputs, outputs = len(made.units), made.encoded.samples.n_outputs
        units = largest_size(inputs, outputs, len(self._dataset))
        return made.n_weights <= units * (inputs + 1 + outputs) + outputs

    def _open(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        fixed = {name for name, value in option_values(self._options).items() if value is not None}
        if isinstance(self._options.init, Network):
            fixed |= {"hidden", "bins", "activation"}
        return {name: value for name, value in changes.items() if name not in fixed}

    def _around_auto(self, random: np.random.Generator) -> Iterator[Any]:
        usual = candidate_configs(self._dataset)
        base = replace(
            _base_config(self._dataset, self._options), label_smoothing=usual[0].label_smoothing
        )
        for config in usual:
            if config.hidden or self._is_free:
                yield {}, config, bool(config.hidden)
        sizes = [{"hidden": hidden, "bins": 0} for hidden in _FORMULAS_FIRST]
        for k, draw in enumerate(_evenly(_AUTO_SPACE, random)):
            if k < 2 * len(sizes) and k % 2 == 0:
                yield sizes[k // 2], base, None
            rate = draw["rate"]
            varied = replace(
                base,
                max_epochs=base.max_epochs * draw["length"],
                learning_rate=base.learning_rate * rate,
                bias_learning_rate=base.bias_learning_rate * rate,
                scale_rate=base.scale_rate * rate,
                decoupled_decay=base.decoupled_decay * draw["decoupled_decay"] * rate,
                averaging=draw["averaging"],
            )
            changes = {name: draw[name] for name in ("hidden", "bins", "activation", "dropout")}
            yield changes, varied, draw["keeps_best"]

    def _around_plain(self, random: np.random.Generator) -> Iterator[Any]:
        """Small networks, in terms of options: first the formulas' sizes, then all else too."""
        config = self.own.config
        yield {}, None, None
        for formula in dict.fromkeys((*_FORMULAS_FIRST, *HIDDEN_FORMULAS)):
            yield {"hidden": formula}, None, None
        deeper = ((4, 4), (8, 4), (8, 8), (12, 6))
        space: dict[str, Sequence[Any]] = {
            "hidden": (*HIDDEN_FORMULAS[::3], (1,), (2,), (3,), (16,), (24,), *deeper),
            "weight_decay": (None, None, 1e-5, 1e-4, 1e-3),
        }
        if config.solver in ("adam", "gd"):
            rates = (float(f"{config.learning_rate * k:.2g}") for k in (0.1, 0.3, 2))
            space["learning_rate"] = (None, *rates)
        if config.solver == "gd":
            space["momentum"] = (None, 0.5, 0.8)
        if self._options.preset == "auto":
            space["bins"] = (0, 4, 8)
        for draw in _evenly(space, random):
            yield {name: value for name, value in draw.items() if value is not None}, None, None

    def _made(
        self,
        changes: Mapping[str, Any],
        base: TrainConfig | None = None,
        keeps_best: bool | None = None,
    ) -> Candidate:
        dataset = self._dataset
        options = checked(Options(**option_values(self._options) | dict(changes)))
        config = with_options(base or _base_config(dataset, options), options, dataset.target)
        key = (config.scaling, config.last_activation, repr(options.class_weight))
        if key not in self._courses:
            self._courses[key] = EncodedDataset(dataset, options, config, self._monitor)
        encoded = self._courses[key]
        units = encoded.units(config)
        if options.preset == "compact" and len(units) > WIDE and config.bins == 0:
            units = self._selected_units
        if options.preset == "textbook":
            config = settled_config(encoded.under(options), config)
        else:
            config = with_hidden_size(config, options, len(units), encoded.samples.n_outputs)
        if options.validation is not None or options.patience is not None:
            keeps_best = options.validation != 0
        elif keeps_best is None:
            keeps_best = options.preset == "auto"
        return Candidate(options, config, encoded, keeps_best, dict(changes), units)

    @cached_property
    def _selected_units(self) -> Records:
        """The inputs that the compact preset keeps of a wide table."""
        options = replace(self._options, preset="compact")
        return fit_ensemble(self._dataset, options, self._monitor.child(0.2)).encoder.input_units


def _base_config(dataset: Dataset, options: Options) -> TrainConfig:
    return _PRESETS[options.preset].base_config(dataset)


def _evenly(space: Mapping[str, Sequence[Any]], random: np.random.Generator) -> Iterator[Any]:
    """Endless draws, in which each value has had its turn before any has another."""

    def turns(values: Sequence[Any]) -> Iterator[Any]:
        while True:
            yield from (values[k] for k in random.permutation(len(values)))

    for values in zip(*map(turns, space.values()), strict=True):
        yield dict(zip(space, values, strict=True))


def _check_names(changes: Any) -> None:
    if not isinstance(changes, Mapping):
        raise PlainpropError(
            f'it must be a dict of options, as {{"hidden": (8,)}}, not {changes!r}.'
        )
    known = option_values(Options())
    if unknown := [name for name in changes if name not in known]:
        raise PlainpropError(f"there is no option {quoted(unknown)}.")
    if shared := [name for name in changes if name in _FOR_THE_WHOLE_SEARCH]:
        raise PlainpropError(
            f"{quoted(shared)} holds for the whole search. Set it on the estimator instead."
        )
