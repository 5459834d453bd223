"""The flags that commands share, generated from the dataclasses that declare the options."""

from collections.abc import Sequence
from dataclasses import MISSING, Field, field, fields, make_dataclass
from typing import Annotated, Any

from cyclopts import Group, Parameter

from plainprop.options import (
    COLUMN_OPTIONS,
    NOT_FOR_FORECASTS,
    ForecastOptions,
    Options,
    Roles,
    check_options,
)
from plainprop.tables.table import ReadOptions
from plainprop.translation import N_
from plainprop.workflows.parsing import parse_option

_OPTIONS = {option.name: option for option in fields(Options)}
_UPDATE_OPTIONS = (
    *("learning_rate", "bias_learning_rate", "momentum", "batch_size", "shuffle", "rehearsal"),
    *("max_epochs", "n_jobs"),
)
_EXAMPLES = {
    "hidden": N_("Such as 64,32 or none or sqrt+3 or log2."),
    "init": N_("Such as 0.5, ga, pso or NETWORK.json."),
    "class_weight": N_("balanced, or such as bad=5."),
    "random_state": N_("0 unless set; none is fresh."),
}
_METAVARS: dict[Any, str] = {
    **dict.fromkeys(("target", "ignore", "weight", "group", "time", "series", "known"), "COLUMN"),
    **dict.fromkeys((*COLUMN_OPTIONS, "date"), "COLUMN"),
    **dict.fromkeys(("batch_size", "random_state", "header_row", "horizon"), "N"),
    **dict.fromkeys(("separator", "encoding", "gap"), "TEXT"),
    **dict.fromkeys(("sheet", "variable"), "NAME"),
    "test": "FILE",
    "rows": "FIRST:LAST",
    "hidden": "WIDTHS",
    "positive": "CLASS",
    "class_weight": "CLASS=X",
    int | None: "N",
    **dict.fromkeys((float | None, Any), "X"),
    **dict.fromkeys((str | None, str), "CHOICE"),
}
"""The word that stands for a flag's value, by the option's name or else by its type."""


def _flag_field(declared: Field[Any], hint: Any, default: Any, **settings: Any) -> tuple[Any, ...]:
    """Return a field for `make_dataclass`. `settings` are those of its `Parameter`."""
    name = declared.name
    if hint == str | None:  # the parser would turn a column called "none" into None
        settings["converter"] = lambda _, tokens: tokens[0].value
    if declared.type == bool | None:
        settings["negative"] = f"--no-{name}"
    metavar = _METAVARS.get(name) or _METAVARS.get(declared.type)
    text = f"{declared.metadata['help']}\n{_EXAMPLES.get(name, '')}"
    parameter = Parameter(help=text, metavar=metavar, **settings)
    return name, Annotated[hint, parameter], field(default=default)


def _flags_type(flag_fields: list[Any], *bases: type) -> Any:
    """Return a parameter type that the parser spreads into a flag for each field."""
    flags = make_dataclass("Flags", flag_fields, bases=bases, frozen=True)
    flags.__module__ = __name__  # it would be "types", and the parser opens no built-in class
    return Parameter(name="*")(flags)


def _dataclass_flags(declaration: type, group: Group) -> Any:
    """Return a subclass of `declaration` that has a flag for each field."""
    flag_fields = [_flag_field(f, f.type, f.default, group=group) for f in fields(declaration)]
    return _flags_type(flag_fields, declaration)


def _option_flags(names: Sequence[str]) -> Any:
    """Return a parameter type with flags for these options. `parse_options` reads their text."""
    groups: dict[str, Group] = {}
    flag_fields = []
    for option in (_OPTIONS[name] for name in names):
        title, choices = option.metadata["group"], option.metadata["rule"].choices
        group = groups.setdefault(title, Group(title, sort_key=10 + len(groups)))
        hint: Any = bool | None if option.type in (bool, bool | None) else str | None
        if option.name in (*COLUMN_OPTIONS, "class_weight"):
            hint = tuple[str, ...] | None
        flag_fields.append(_flag_field(option, hint, None, group=group, choices=choices or None))
    return _flags_type(flag_fields)


OptionFlags: Any = _option_flags([name for name in _OPTIONS if name != "keep"])  # it is a role
UpdateFlags: Any = _option_flags(_UPDATE_OPTIONS)
CategoricalFlag: Any = _option_flags(["categorical"])
ThresholdFlags: Any = _option_flags(["positive", "threshold"])
NetworkFlags: Any = _option_flags([n for n in _OPTIONS if n not in (*NOT_FOR_FORECASTS, "preset")])
ReadFlags: Any = _dataclass_flags(ReadOptions, Group(N_("Reading the file"), sort_key=2))
RoleFlags: Any = _dataclass_flags(Roles, Group(N_("Columns and rows"), sort_key=1))
ForecastFlags: Any = _flags_type(
    [_flag_field(f, f.type, MISSING if f.default else None) for f in fields(ForecastOptions)]
)
_RESULTS = Group(N_("Results"), sort_key=3)


def flag(text: str, metavar: str | None = None, **settings: Any) -> Parameter:
    """Declare an argument or flag by its help, and the word that stands for its value."""
    return Parameter(help=text, metavar=metavar, **settings)


def result_flag(text: str, metavar: str = "FILE") -> Parameter:
    """Declare a flag that is listed with `-o` and `--json`."""
    return flag(text, metavar, group=_RESULTS)


def out_flag(text: str) -> Parameter:
    """Declare `-o`. Its long name is --out, because --output is the last layer's activation."""
    return flag(text, "FILE", name=("--out", "-o"), group=_RESULTS)


def parse_options(flags: Any) -> dict[str, Any]:
    """Return the options that were typed, in their Python forms. `flags` is None if none was."""
    typed = {} if flags is None else vars(flags)
    return {name: parse_option(name, text) for name, text in typed.items() if text is not None}


def to_options(flags: Any) -> Options:
    """Return the typed options, checked, with defaults for the others."""
    return check_options(Options(**parse_options(flags)))
