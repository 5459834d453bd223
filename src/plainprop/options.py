"""The options and the columns' roles, declared once for the estimators and the command line.

This module loads nothing heavy, so that `--help` is instant.
"""

import math
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal

from plainprop.errors import OptionRef, PlainpropError
from plainprop.formatting import quoted
from plainprop.nn.activations import HIDDEN_ACTIVATIONS, OUTPUT_ACTIVATIONS
from plainprop.translation import LANGUAGES

COLUMN_OPTIONS = ("categorical", "keep", "increasing", "decreasing")
HIDDEN_FORMULAS = (*(f"sqrt+{extra}" for extra in range(1, 11)), "log2")
INIT_SEARCHES = ("ga", "pso")


@dataclass(frozen=True)
class Constraint:
    """What an option accepts, as a test and in words."""

    accepts: Callable[[Any], bool]
    words: str
    choices: tuple[str, ...] = ()
    """All the values that it accepts, where those are a few words."""

    def __or__(self, other: "Constraint") -> "Constraint":
        return Constraint(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.words}, or {other.words}",
        )


def _one_of(*choices: str) -> Constraint:
    words = ", ".join(f'"{choice}"' for choice in choices)
    words = f"one of {words}" if len(choices) > 1 else words
    return Constraint(lambda value: isinstance(value, str) and value in choices, words, choices)


def _number(test: Callable[[Any], bool], words: str, kind: type = Real) -> Constraint:
    def accepts(value: Any) -> bool:
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        return is_number and abs(value) < math.inf and test(value)

    return Constraint(accepts, words)


def _whole(least: int, most: float = math.inf) -> Constraint:
    words = f"a whole number from {least}" + (f" to {most:,}" if most < math.inf else "")
    return _number(lambda value: least <= value <= most, words, Integral)


def _list_of(rule: Constraint, words: str) -> Constraint:
    def accepts(value: Any) -> bool:
        is_list = isinstance(value, tuple | list) or getattr(value, "ndim", 0) == 1
        return is_list and all(map(rule.accepts, value))

    return Constraint(accepts, words)


_POSITIVE = _number(lambda value: value > 0, "a number above 0")
_NOT_NEGATIVE = _number(lambda value: value >= 0, "a number from 0")
_FRACTION = _number(lambda value: 0 <= value < 1, "a number from 0 to below 1")
_PROBABILITY = _number(lambda value: 0 < value < 1, "a number between 0 and 1")
_FLAG = Constraint(lambda value: value in (True, False), "True or False")
_COLUMN = Constraint(lambda value: isinstance(value, str | Integral), "a column")
_COLUMNS = _list_of(_COLUMN, "a list of columns") | _COLUMN
_NETWORK = Constraint(lambda value: hasattr(value, "with_layers"), "a Network")
_WEIGHT_BY_CLASS = Constraint(
    lambda value: isinstance(value, Mapping) and all(map(_NOT_NEGATIVE.accepts, value.values())),
    "a weight from 0 for each of some classes",
)
_HIDDEN = (
    _list_of(_whole(1), "a tuple of widths")
    | _whole(1)
    | Constraint(_one_of(*HIDDEN_FORMULAS).accepts, '"sqrt+1" to "sqrt+10" or "log2"')
)


def _option(group: str, rule: Constraint, text: str, default: Any = None) -> Any:
    """Declare an option, with what `check_options` and `--help` need to know of it."""
    return field(default=default, metadata={"group": group, "rule": rule, "help": text})


@dataclass(kw_only=True, eq=False, repr=False)
class Options:
    """How to train. An option left at None is chosen by the preset."""

    preset: str = _option(
        "Preset",
        _one_of("auto", "compact", "textbook"),
        "auto: the most accurate. compact: one small network. textbook: the books' algorithm.",
        "auto",
    )

    hidden: Any = _option("Shape", _HIDDEN, "Widths of the hidden layers, or a size formula.")
    activation: str | None = _option(
        "Shape", _one_of(*HIDDEN_ACTIVATIONS), "Activation of the hidden layers."
    )
    output: str | None = _option(
        "Shape", _one_of(*OUTPUT_ACTIVATIONS), "Activation of the last layer."
    )
    sigmoid_amplitude: float | None = _option("Shape", _POSITIVE, "A in A / (1 + exp(-x/B)).")
    sigmoid_width: float | None = _option("Shape", _POSITIVE, "B in A / (1 + exp(-x/B)).")
    increasing: Any = _option("Shape", _COLUMNS, "Columns with which the answer may only rise.")
    decreasing: Any = _option("Shape", _COLUMNS, "Columns with which the answer may only fall.")

    scaling: str | None = _option(
        "Inputs",
        _one_of("robust", "unit", "symmetric", "standard", "none"),
        "How numbers are scaled. none also leaves the targets alone.",
    )
    bins: int | None = _option(
        "Inputs",
        _whole(0, 256),
        "Piecewise-linear bins for each number; 0 for none.",
    )
    categorical: Any = _option(
        "Inputs",
        _COLUMNS,
        "Columns whose numbers are codes.",
    )
    keep: Any = _option(
        "Inputs",
        _COLUMNS,
        "Columns to use although they would be left out, as an ID is.",
    )

    init: Any = _option(
        "Start",
        _NOT_NEGATIVE | _NETWORK | _one_of(*INIT_SEARCHES),
        "Range of the starting weights, a genetic or swarm search for them, or a network.",
    )
    restarts: int | None = _option("Start", _whole(1, 10_000), "Starts to try; the best is kept.")
    members: int | None = _option("Start", _whole(1, 1_000), "Networks to train and average.")

    solver: str | None = _option(
        "Learning", _one_of("adam", "gd", "rprop", "lbfgs", "lm"), "The update rule."
    )
    loss: str | None = _option(
        "Learning",
        _one_of("squared", "cross_entropy", "poisson", "absolute", "huber", "quantile"),
        "What to minimize.",
    )
    quantile: float | None = _option(
        "Learning", _PROBABILITY, "The quantile that the quantile loss estimates; 0.5 unless set."
    )
    batch_size: Any = _option(
        "Learning",
        _whole(1) | _one_of("all"),
        "Rows to an update: 1 is case update, all is epoch update.",
    )
    learning_rate: float | None = _option("Learning", _POSITIVE, "Rate for the weights.")
    bias_learning_rate: float | None = _option(
        "Learning", _NOT_NEGATIVE, "Rate for the biases, where it differs."
    )
    momentum: float | None = _option(
        "Learning", _FRACTION, "Fraction of the last increment to keep."
    )
    schedule: str | None = _option(
        "Learning", _one_of("constant", "1/t", "adaptive", "cosine"), "How the rates change."
    )
    steepness_factor: float | None = _option(
        "Learning",
        _number(lambda value: value >= 1, "a number from 1"),
        "Divides the net inputs while the loss is stuck on a plateau.",
    )
    weight_decay: float | None = _option(
        "Learning", _NOT_NEGATIVE, "Each update shrinks a weight by rate * decay."
    )
    dropout: float | None = _option("Learning", _FRACTION, "Fraction of hidden outputs to drop.")
    class_weight: Any = _option(
        "Learning", _one_of("balanced") | _WEIGHT_BY_CLASS, "How much each class counts."
    )
    shuffle: bool | None = _option("Learning", _FLAG, "Visit rows in a new order each epoch.")
    rehearsal: int | None = _option(
        "Learning", _whole(0), "Rows to keep in the model and mix into later updates."
    )

    max_epochs: int | None = _option("Stopping", _whole(0), "Passes over the rows.")
    max_seconds: float | None = _option("Stopping", _POSITIVE, "Time limit.")
    min_weight_change: float | None = _option(
        "Stopping", _POSITIVE, "Stop when every increment of an epoch is below this."
    )
    target_error_rate: float | None = _option(
        "Stopping", _FRACTION, "Stop when the fraction misclassified is below this, or is 0."
    )
    target_loss: float | None = _option(
        "Stopping", _NOT_NEGATIVE, "Stop at this mean loss per row, on scaled targets."
    )
    validation: float | None = _option(
        "Stopping", _FRACTION, "Fraction of rows held out to pick the best epoch; 0 for none."
    )
    patience: int | None = _option(
        "Stopping", _whole(1), "Stop after this many epochs without a better loss."
    )

    positive: Any = _option(
        "Deciding",
        Constraint(lambda _: True, "a class"),
        "Which of two classes is the positive one.",
    )
    threshold: float | None = _option(
        "Deciding",
        _PROBABILITY,
        "Probability from which the positive class is predicted; 0.5 unless set.",
    )

    random_state: Any = _option(
        "Running",
        _whole(0) | Constraint(lambda value: hasattr(value, "bytes"), "a NumPy generator"),
        "The seed. The same seed gives the same model.",
        0,
    )
    n_jobs: int | None = _option(
        "Running",
        _number(lambda value: value != 0, "a whole number other than 0", Integral),
        "Cores to use; all that this process may use unless set.",
    )
    device: str = _option("Running", _one_of("cpu", "gpu"), "Where to train.", "cpu")
    verbose: bool = _option("Running", _FLAG | _whole(0), "Report progress.", False)


def option_values(options: Options) -> dict[str, Any]:
    """Return the options by name, without whatever else a subclass holds."""
    return {option.name: getattr(options, option.name) for option in fields(Options)}


def _check_fields(options: Any, declaration: type) -> dict[str, Any]:
    values = {option.name: getattr(options, option.name) for option in fields(declaration)}
    for option in fields(declaration):
        value, rule = values[option.name], option.metadata["rule"]
        may_be_unset = option.default is None or option.name == "random_state"
        if not ((value is None and may_be_unset) or rule.accepts(value)):
            raise PlainpropError(
                OptionRef(option.name), f" must be {rule.words}, but it is {value!r}."
            )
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


def check_language(language: str) -> str:
    """Return a language's code, if there is a translation into it."""
    if language not in LANGUAGES:
        raise PlainpropError(
            "{--language} is one of {codes}, not {code}.",
            codes=quoted(LANGUAGES),
            code=repr(language),
        )
    return language


def refuse_options(options: Options, names: Iterable[str], *reason: str | OptionRef) -> None:
    """Raise an error if the user set one of these options, which cannot apply for this reason."""
    for name in names:
        if (value := getattr(options, name)) is not None:
            raise PlainpropError(
                OptionRef(name, value), " cannot apply: ", *reason, ". Leave it unset."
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

    target: tuple[str, ...] = _role((), "The column to predict. Repeat it for several.")
    task: Literal["classification", "regression"] | None = _role(
        None, "Whether the target holds classes or numbers; guessed unless set."
    )
    ignore: tuple[str, ...] = _role((), "A column to leave out. Repeat it for several.")
    keep: tuple[str, ...] = _role((), "A column to use although it would be left out, as an ID is.")
    weight: str | None = _role(None, "The column that says how much each row counts.")
    group: str | None = _role(None, "The column that says which rows belong together.")
    ordered: bool | None = _role(
        None, "Test on later rows; so unless set, if the dates are in order."
    )
    test: str | None = _role(None, "A second file to take the score from.")


NOT_FOR_FORECASTS = (
    *("increasing", "decreasing", "keep", "output", "validation", "rehearsal"),
    *("class_weight", "positive", "threshold", "target_error_rate"),
)


@dataclass(kw_only=True, eq=False, repr=False)
class ForecastOptions:
    """What to forecast. An option left at None is worked out from the table."""

    horizon: int = _option("Series", _whole(1, 10_000), "Steps to forecast.", 1)
    time: str | None = _option("Series", _COLUMN, "The column of dates or whole numbers.")
    series: str | None = _option("Series", _COLUMN, "The column that tells series apart.")
    season: int | None = _option("Series", _whole(1, 10_000), "Steps in a season; 1 for none.")
    lags: int | None = _option("Series", _whole(1, 1_000), "Latest values to use as inputs.")
    known: tuple[str, ...] | None = _option("Series", _COLUMNS, "A column that is known ahead.")
    ignore: tuple[str, ...] | None = _option("Series", _COLUMNS, "A column to leave out.")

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
