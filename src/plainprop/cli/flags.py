"""The flags that commands share, generated from the dataclasses that declare them.

A command takes them as keyword parameters:

    def search(data: Data, /, *, roles: RoleFlags = NO_ROLES, output: Output = None,
               reading: ReadFlags = AS_FOUND, options: OptionFlags = UNSET, json: Json = False)

and passes `options` through `to_options`. This module loads nothing heavy.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import Field, field, fields, make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter, Token

from plainprop.cli.outputs import TABLE_SUFFIXES
from plainprop.data.roles import Roles
from plainprop.errors import OptionRef, PlainpropError
from plainprop.options import Options, checked
from plainprop.tables.columns import ReadOptions

if TYPE_CHECKING:
    from plainprop.nn.network import Network

_OPTIONS = {option.name: option for option in fields(Options)}
_TEXT_FORMS = {
    "hidden": "Such as 64,32 or none or sqrt+3 or log2.",
    "init": "Such as 0.5 or NETWORK.json.",
    "class_weight": "balanced, or such as bad=5.",
    "random_state": "0 unless set; none is fresh.",
}
_METAVARS = {
    **dict.fromkeys(("target", "ignore", "keep", "weight", "group"), "COLUMN"),
    **dict.fromkeys(("categorical", "date"), "COLUMN"),
    **dict.fromkeys(("batch_size", "random_state"), "N"),
    "test": "FILE",
    "sheet": "NAME",
    "header_row": "N",
    "rows": "FIRST:LAST",
    **dict.fromkeys(("separator", "encoding", "gap"), "TEXT"),
    "hidden": "WIDTHS",
    "positive": "CLASS",
    "class_weight": "CLASS=X",
}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _as_typed(_: Any, tokens: Sequence[Token]) -> str:
    """Left to itself, the parser would turn a column or a value called "none" into None."""
    return tokens[0].value


def _flag(declared: Field[Any], hint: Any, group: Group, **how: Any) -> tuple[str, Any, Any]:
    name = declared.name
    if hint == str | None:
        how["converter"] = _as_typed
    text = " ".join(filter(None, (declared.metadata["help"], _TEXT_FORMS.get(name))))
    how.setdefault("metavar", _METAVARS.get(name))
    parameter = Parameter(help=text, group=group, **how)
    return name, Annotated[hint, parameter], field(default=_when_unset(declared, hint))


def _when_unset(declared: Field[Any], hint: Any) -> Any:
    if hint == tuple[str, ...]:
        return ()
    return None if "rule" in declared.metadata else declared.default


def _flattened(name: str, flags: list[tuple[str, Any, Any]], *bases: type) -> Any:
    made = make_dataclass(name, flags, bases=bases, frozen=True)
    made.__module__ = __name__  # it would be "types", and the parser opens no built-in class
    return Parameter(name="*")(made)


def _flags_of(declaration: type, group: Group) -> Any:
    flags = [_flag(declared, declared.type, group) for declared in fields(declaration)]
    return _flattened(f"{declaration.__name__}Flags", flags, declaration)


def option_flags(*names: str) -> Any:
    """A parameter type with flags for just these options."""
    groups: dict[str, Group] = {}
    flags = []
    for option in map(_OPTIONS.__getitem__, names):
        title, rule = option.metadata["group"], option.metadata["rule"]
        group = groups.setdefault(title, Group(title, sort_key=10 + len(groups)))
        if option.type in (bool, bool | None):
            negative = "--no-shuffle" if option.name == "shuffle" else ()
            flags.append(_flag(option, bool | None, group, negative=negative))
        elif option.name in ("categorical", "class_weight"):
            flags.append(_flag(option, tuple[str, ...], group))
        else:
            choices = rule.choices
            metavar = _METAVARS.get(option.name, "N" if option.type == int | None else "X")
            metavar = "CHOICE" if choices else metavar
            flags.append(_flag(option, str | None, group, choices=choices or None, metavar=metavar))
    return _flattened("OptionFlags", flags)


if TYPE_CHECKING:
    OptionFlags = Any
    ReadFlags = ReadOptions
    RoleFlags = Roles
else:
    OptionFlags = option_flags(*_OPTIONS)
    ReadFlags = _flags_of(ReadOptions, Group("Reading the file", sort_key=2))
    RoleFlags = _flags_of(Roles, Group("Columns and rows", sort_key=1))

AS_FOUND, NO_ROLES = ReadOptions(), Roles()
UNSET: Any = None

_RESULTS = Group("Results", sort_key=3)
Data = Annotated[str, Parameter(help="A table: CSV, text, Excel, Parquet or ARFF; - for a pipe.")]


def _is_no_table(_: Any, path: str) -> None:
    if Path(path).suffix.lower() in TABLE_SUFFIXES:
        raise ValueError("That is a table. The model file comes first.")


ModelFile = Annotated[str, Parameter(help="A model file.", validator=_is_no_table)]
Json = Annotated[bool, Parameter(help="Print one JSON object instead of text.", group=_RESULTS)]


def result_flag(text: str, *names: str, metavar: str = "FILE") -> Parameter:
    """For `Annotated`: a flag that is listed with `-o` and `--json`."""
    return Parameter(names or None, help=text, group=_RESULTS, metavar=metavar)


Output = Annotated[str | None, result_flag("The file to write.", "--out", "-o")]
"""Its long name is --out, because --output is the last layer's activation."""
ModelOutput = Annotated[
    str | None, result_flag("The model file to write; named after DATA unless set.", "--out", "-o")
]


def given_options(flags: Any) -> dict[str, Any]:
    """The options that were typed, in their Python forms, to lay over a model's own."""
    typed = {} if flags is None else vars(flags)
    return {name: _parsed(name, text) for name, text in typed.items() if text not in (None, ())}


def to_options(flags: Any) -> Options:
    return checked(Options(**given_options(flags)))


def _parsed(name: str, text: Any) -> Any:
    """Text that fits no form is passed on as it is, for the option's own rule to refuse."""
    if name == "class_weight":
        return _class_weights(text)
    if not isinstance(text, str) or name == "positive":
        return text
    word = text.strip().lower()
    if name == "hidden" and word in ("none", "0", "()", ""):
        return ()
    if name == "hidden" and re.fullmatch(r"\(?\d+([\s,，x-]+\d+)*,?\)?", word):
        return tuple(map(int, re.findall(r"\d+", word)))
    if name == "random_state" and word == "none":
        return None
    if name == "init" and isinstance(_number(word), str):
        return read_network(text)
    return _number(word)


def _number(text: str) -> int | float | str:
    """A whole number stays whole even when written as 1e5."""
    try:
        return int(text) if text.isdecimal() else _whole_if_so(float(text))
    except ValueError:
        return text


def _whole_if_so(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _class_weights(texts: Sequence[str]) -> Any:
    if [text.lower() for text in texts] == ["balanced"]:
        return "balanced"
    weights: dict[str, Any] = {}
    for text in texts:
        pairs = re.findall(r"(.+?)=\s*([\d.]+(?:e[-+]?\d+)?)\s*(?:[,，]|$)", text)
        if not pairs or not re.search(r"=\s*[\d.]+(e[-+]?\d+)?\s*$", text):
            raise PlainpropError(f'--class-weight takes balanced or such as bad=5, not "{text}".')
        weights |= {label.strip(): _number(weight) for label, weight in pairs}
    return weights


def read_network(path: str) -> "Network":
    """The network in a JSON file that holds `Network`'s arguments."""
    from plainprop.nn.network import Network

    try:
        return Network(**json.loads(Path(path).read_bytes()))
    except OSError as error:
        raise PlainpropError(f'Cannot read the network "{path}": {error.strerror}.') from error
    except (json.JSONDecodeError, UnicodeDecodeError, TypeError) as error:
        raise PlainpropError(
            f'"{path}" must hold a JSON object with "weights" and "biases", and may add '
            f'"activation" and "output": {error}.'
        ) from error


def as_arguments(values: Mapping[str, Any]) -> list[str]:
    """Flags' values by name, back as the words that would be typed. Unset ones are left out."""
    words = []
    for name, value in values.items():
        if isinstance(value, bool):
            words += [flag_of(name)] if value else ["--no-shuffle"] * (name == "shuffle")
        elif value is not None:
            for item in value if isinstance(value, tuple | list) else [value]:
                words += [flag_of(name), str(item)]
    return words


_OPTION_IN_PROSE = re.compile(
    r'"[^"]*"|(?<![\w-])(?P<name>' + "|".join(_OPTIONS) + r")(?P<after>=| must be|\b)"
)


def in_flag_words(message: str) -> str:
    """The library's messages name options as Python does; here they are flags."""

    def as_flag(found: re.Match[str]) -> str:
        name, after = found["name"], found["after"]
        is_option = name and ("_" in name or after == "=" or (after and not found.start()))
        return flag_of(name) + after.replace("=", " ") if is_option else found[0]

    return _OPTION_IN_PROSE.sub(as_flag, message)


def spell_as_flag(option: OptionRef) -> str:
    """Write an option as it is typed on the command line."""
    flag = flag_of(option.name)
    return flag if option.value is None else f"{flag} {option.value}"
