"""The options and the columns' roles, declared once for the estimators and the command line.

This module loads nothing heavy, so that `--help` is instant.
"""

import math
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal

from plainprop.errors import Message, OptionRef, PlainpropError
from plainprop.formatting import quoted
from plainprop.nn.activations import HIDDEN_ACTIVATIONS, OUTPUT_ACTIVATIONS
from plainprop.translation import LANGUAGES, N_

COLUMN_OPTIONS = ("categorical", "keep", "increasing", "decreasing")
HIDDEN_FORMULAS = (*(f"sqrt+{extra}" for extra in range(1, 11)), "log2")
INIT_SEARCHES = ("ga", "pso")


@dataclass(frozen=True)
class Constraint:
    """What an option accepts, as a test and in words."""

    accepts: Callable[[Any], bool]
    words: Message
    choices: tuple[str, ...] = ()
    """All the values that it accepts, where those are a few words."""

    def check(self, name: str, value: Any) -> None:
        """Refuse a value of the option or argument `name` that it does not accept."""
        if not self.accepts(value):
            fields = {"option": OptionRef(name), "allowed": self.words, "value": repr(value)}
            raise PlainpropError("{option} must be {allowed}, but it is {value}.", **fields)

    def __or__(self, other: "Constraint") -> "Constraint":
        return Constraint(
            lambda value: self.accepts(value) or other.accepts(value),
            Message("{one}, or {other}", one=self.words, other=other.words),
        )


def _one_of(*choices: str) -> Constraint:
    words = quoted(choices, most=len(choices))
    words = Message("one of {choices}", choices=words) if len(choices) > 1 else words
    return Constraint(lambda value: isinstance(value, str) and value in choices, words, choices)


def _number(test: Callable[[Any], bool], words: Message, kind: type = Real) -> Constraint:
    def accepts(value: Any) -> bool:
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        return is_number and abs(value) < math.inf and test(value)

    return Constraint(accepts, words)


def _whole(least: int, most: float = math.inf) -> Constraint:
    words = Message("a whole number from {least}", least=least)
    if most < math.inf:
        words = Message("a whole number from {least} to {most:,}", least=least, most=most)
    return _number(lambda value: least <= value <= most, words, Integral)


def _list_of(rule: Constraint, words: Message) -> Constraint:
    def accepts(value: Any) -> bool:
        is_list = isinstance(value, tuple | list) or getattr(value, "ndim", 0) == 1
        return is_list and all(map(rule.accepts, value))

    return Constraint(accepts, words)


_POSITIVE = _number(lambda value: value > 0, Message("a number above 0"))
_NOT_NEGATIVE = _number(lambda value: value >= 0, Message("a number from 0"))
_FRACTION = _number(lambda value: 0 <= value < 1, Message("a number from 0 to below 1"))
_PROBABILITY = _number(lambda value: 0 < value < 1, Message("a number between 0 and 1"))
_FLAG = Constraint(lambda value: value in (True, False), Message("True or False"))
_COLUMN = Constraint(lambda value: isinstance(value, str | Integral), Message("a column"))
_COLUMNS = _list_of(_COLUMN, Message("a list of columns")) | _COLUMN
_CLASS = Constraint(lambda _: True, Message("a class"))
_NETWORK = Constraint(lambda value: hasattr(value, "with_layers"), Message("a Network"))
_GENERATOR = Constraint(lambda value: hasattr(value, "bytes"), Message("a NumPy generator"))
_WEIGHT_BY_CLASS = Constraint(
    lambda value: isinstance(value, Mapping) and all(map(_NOT_NEGATIVE.accepts, value.values())),
    Message("a weight from 0 for each of some classes"),
)
_HIDDEN = (
    _list_of(_whole(1), Message("a tuple of widths"))
    | _whole(1)
    | Constraint(_one_of(*HIDDEN_FORMULAS).accepts, Message('"sqrt+1" to "sqrt+10" or "log2"'))
)


def _option(group: str, rule: Constraint, text: str, default: Any = None) -> Any:
    """Declare an option. Whoever shows its `group` and `help` translates them."""
    return field(default=default, metadata={"group": group, "rule": rule, "help": text})


_shape = partial(_option, N_("Shape"))
_inputs = partial(_option, N_("Preprocessing"))
_start = partial(_option, N_("Initialization"))
_learning = partial(_option, N_("Learning"))
_stopping = partial(_option, N_("Stopping"))
_deciding = partial(_option, N_("Deciding"))
_running = partial(_option, N_("Running"))
_series = partial(_option, N_("Time series"))


@dataclass(kw_only=True, eq=False, repr=False)
class Options:
    """How to train. An option left at None is chosen by the preset."""

    preset: str = _option(
        N_("Preset"),
        _one_of("auto", "compact", "textbook"),
        N_("auto: the most accurate. compact: one small network. textbook: the books' algorithm."),
        "auto",
    )

    hidden: Any = _shape(_HIDDEN, N_("Widths of the hidden layers, or a size formula."))
    activation: str | None = _shape(
        _one_of(*HIDDEN_ACTIVATIONS), N_("Activation of the hidden layers.")
    )
    output: str | None = _shape(_one_of(*OUTPUT_ACTIVATIONS), N_("Activation of the last layer."))
    sigmoid_amplitude: float | None = _shape(_POSITIVE, N_("A in A / (1 + exp(-x/B))."))
    sigmoid_width: float | None = _shape(_POSITIVE, N_("B in A / (1 + exp(-x/B))."))
    increasing: Any = _shape(_COLUMNS, N_("Columns with which the answer may only rise."))
    decreasing: Any = _shape(_COLUMNS, N_("Columns with which the answer may only fall."))

    scaling: str | None = _inputs(
        _one_of("robust", "unit", "symmetric", "standard", "none"),
        N_("How numbers are scaled. none also leaves the targets alone."),
    )
    bins: int | None = _inputs(
        _whole(0, 256), N_("Piecewise-linear bins for each number; 0 for none.")
    )
    categorical: Any = _inputs(_COLUMNS, N_("Columns whose numbers are codes."))
    keep: Any = _inputs(
        _COLUMNS, N_("Columns to use although they would be left out, as an ID is.")
    )

    init: Any = _start(
        _NOT_NEGATIVE | _NETWORK | _one_of(*INIT_SEARCHES),
        N_("Range of the starting weights, a genetic or swarm search for them, or a network."),
    )
    restarts: int | None = _start(_whole(1, 10_000), N_("Starts to try; the best is kept."))
    members: int | None = _start(_whole(1, 1_000), N_("Networks to train and average."))

    solver: str | None = _learning(
        _one_of("adam", "gd", "rprop", "lbfgs", "lm"), N_("The update rule.")
    )
    loss: str | None = _learning(
        _one_of("squared", "cross_entropy", "poisson", "absolute", "huber", "quantile"),
        N_("What to minimize."),
    )
    quantile: float | None = _learning(
        _PROBABILITY, N_("The quantile that the quantile loss estimates; 0.5 unless set.")
    )
    batch_size: Any = _learning(
        _whole(1) | _one_of("all"), N_("Rows to an update: 1 is case update, all is epoch update.")
    )
    learning_rate: float | None = _learning(_POSITIVE, N_("Rate for the weights."))
    bias_learning_rate: float | None = _learning(
        _NOT_NEGATIVE, N_("Rate for the biases, where it differs.")
    )
    momentum: float | None = _learning(_FRACTION, N_("Fraction of the last increment to keep."))
    schedule: str | None = _learning(
        _one_of("constant", "1/t", "adaptive", "cosine"), N_("How the rates change.")
    )
    steepness_factor: float | None = _learning(
        _number(lambda value: value >= 1, Message("a number from 1")),
        N_("Divides the net inputs while the loss is stuck on a plateau."),
    )
    weight_decay: float | None = _learning(
        _NOT_NEGATIVE, N_("Each update shrinks a weight by rate * decay.")
    )
    dropout: float | None = _learning(_FRACTION, N_("Fraction of hidden outputs to drop."))
    class_weight: Any = _learning(
        _one_of("balanced") | _WEIGHT_BY_CLASS, N_("How much each class counts.")
    )
    shuffle: bool | None = _learning(_FLAG, N_("Visit rows in a new order each epoch."))
    rehearsal: int | None = _learning(
        _whole(0), N_("Rows to keep in the model and mix into later updates.")
    )

    max_epochs: int | None = _stopping(_whole(0), N_("Passes over the rows."))
    max_seconds: float | None = _stopping(_POSITIVE, N_("Time limit."))
    min_weight_change: float | None = _stopping(
        _POSITIVE, N_("Stop when every increment of an epoch is below this.")
    )
    target_error_rate: float | None = _stopping(
        _FRACTION, N_("Stop when the fraction misclassified is below this, or is 0.")
    )
    target_loss: float | None = _stopping(
        _NOT_NEGATIVE, N_("Stop at this mean loss per row, on scaled targets.")
    )
    validation: float | None = _stopping(
        _FRACTION, N_("Fraction of rows held out to pick the best epoch; 0 for none.")
    )
    patience: int | None = _stopping(
        _whole(1), N_("Stop after this many epochs without a better loss.")
    )

    positive: Any = _deciding(_CLASS, N_("Which of two classes is the positive one."))
    threshold: float | None = _deciding(
        _PROBABILITY, N_("Probability from which the positive class is predicted; 0.5 unless set.")
    )

    random_state: Any = _running(
        _whole(0) | _GENERATOR, N_("The seed. The same seed gives the same model."), 0
    )
    n_jobs: int | None = _running(
        _number(lambda value: value != 0, Message("a whole number other than 0"), Integral),
        N_("Cores to use; all that this process may use unless set."),
    )
    device: str = _running(_one_of("cpu", "gpu"), N_("Where to train."), "cpu")
    verbose: bool = _running(_FLAG | _whole(0), N_("Report progress."), False)


def option_values(options: Options) -> dict[str, Any]:
    """Return the options by name, without whatever else a subclass holds."""
    return {option.name: getattr(options, option.name) for option in fields(Options)}


def _check_fields(options: Any, declaration: type) -> dict[str, Any]:
    values = {option.name: getattr(options, option.name) for option in fields(declaration)}
    for option in fields(declaration):
        may_be_unset = option.default is None or option.name == "random_state"
        if values[option.name] is not None or not may_be_unset:
            option.metadata["rule"].check(option.name, values[option.name])
    return values


def estimated_quantile(options: Options) -> float | None:
    """Return the quantile that the chosen loss estimates, or None where it is about the mean."""
    return options.quantile or (0.5 if options.loss in ("absolute", "quantile") else None)


def check_options(options: Options) -> Options:
    """Check every value against its rule, and return a copy in which lists are tuples."""
    values = _check_fields(options, Options)
    copy = Options(**values)
    if isinstance(copy.hidden, Integral):
        copy.hidden = (copy.hidden,)
    if not isinstance(copy.hidden, str | None):
        copy.hidden = tuple(map(int, copy.hidden))
    for name in COLUMN_OPTIONS:
        if (columns := values[name]) is not None:
            columns = [columns] if _COLUMN.accepts(columns) else columns
            setattr(copy, name, tuple(c if isinstance(c, str) else int(c) for c in columns))
    return copy


def check_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    """Refuse a value of the argument `name` that is none of the choices."""
    _one_of(*choices).check(name, value)


def check_language(language: str) -> str:
    """Return a language's code, if there is a translation into it."""
    check_choice("language", language, LANGUAGES)
    return language


def refuse_options(options: Options, names: Iterable[str], reason: Message) -> None:
    """Raise an error if the user set one of these options, which cannot apply for this reason."""
    for name in names:
        if (value := getattr(options, name)) is not None:
            raise PlainpropError(
                "{option} cannot apply: {reason}. Leave it unset.",
                option=OptionRef(name, value),
                reason=reason,
            )


def resolve_seed(random_state: Any) -> int:
    """Return the seed that `random_state` stands for: itself, a generator's draw, or a new one."""
    if random_state is None:
        return secrets.randbits(56)
    if hasattr(random_state, "bytes"):
        return int.from_bytes(random_state.bytes(7))
    return int(random_state)


def _role(default: Any, text: str) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class Roles:
    """The parts that a file's columns and rows play. Columns go by name, or position from 1."""

    target: tuple[str, ...] = _role((), N_("The column to predict. Repeat it for several."))
    task: Literal["classification", "regression"] | None = _role(
        None, N_("Whether the target holds classes or numbers; guessed unless set.")
    )
    ignore: tuple[str, ...] = _role((), N_("A column to leave out. Repeat it for several."))
    keep: tuple[str, ...] = _role(
        (), N_("A column to use although it would be left out, as an ID is.")
    )
    weight: str | None = _role(None, N_("The column that says how much each row counts."))
    group: str | None = _role(None, N_("The column that says which rows belong together."))
    ordered: bool | None = _role(
        None, N_("Test on later rows; the default if the dates are in order.")
    )
    test: str | None = _role(None, N_("A second file to take the score from."))


NOT_FOR_FORECASTS = (
    *("increasing", "decreasing", "keep", "output", "validation", "rehearsal"),
    *("class_weight", "positive", "threshold", "target_error_rate"),
)


@dataclass(kw_only=True, eq=False, repr=False)
class ForecastOptions:
    """What to forecast. An option left at None is worked out from the table."""

    horizon: int = _series(_whole(1, 10_000), N_("Steps to forecast."), 1)
    time: str | None = _series(_COLUMN, N_("The column of dates or whole numbers."))
    series: str | None = _series(_COLUMN, N_("The column that tells series apart."))
    season: int | None = _series(_whole(1, 10_000), N_("Steps in a season; 1 for none."))
    lags: int | None = _series(_whole(1, 1_000), N_("Latest values to use as inputs."))
    known: tuple[str, ...] | None = _series(_COLUMNS, N_("A column that is known ahead."))
    ignore: tuple[str, ...] | None = _series(_COLUMNS, N_("A column to leave out."))

    def named_columns(self, target: str) -> list[str]:
        """Return the columns that were asked for, which are never to be left out as IDs."""
        return [name for name in (target, self.time, self.series, *(self.known or ())) if name]


def check_forecast_options(options: ForecastOptions) -> ForecastOptions:
    """Check every value against its rule, and return a copy in which columns are in tuples."""
    values = _check_fields(options, ForecastOptions)
    for name in ("known", "ignore"):
        columns = values[name]
        values[name] = (columns,) if _COLUMN.accepts(columns) else tuple(columns or ())
    return ForecastOptions(**values)
