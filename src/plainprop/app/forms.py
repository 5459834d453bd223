"""Controls for options, made from their declarations."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import Field, fields
from typing import Any, get_args

from nicegui import ui

from plainprop.app.workspace import Source, Values
from plainprop.command_line import flag_name
from plainprop.errors import OptionRef
from plainprop.options import COLUMN_OPTIONS, ForecastOptions, Options, Roles
from plainprop.tables.table import ReadOptions
from plainprop.translation import gettext, translate

OPTIONS = {
    option.name: option
    for declaration in (Options, ForecastOptions, Roles, ReadOptions)
    for option in fields(declaration)
    if option.name not in ("test", "verbose")  # a file's path, and the terminal's log
}
READ_OPTIONS = [option.name for option in fields(ReadOptions)]
_TAKE_COLUMNS = (*COLUMN_OPTIONS, "target", "ignore", "weight", "group", "time", "series", "known")

Ask = Callable[[list[OptionRef]], Any]


def option_controls(
    options: Iterable[str | OptionRef],
    values: Values,
    columns: Sequence[str] = (),
    on_change: Callable[[], Any] | None = None,
) -> None:
    """Add a control for each option, bound to `values`. It lists any values that are mentioned."""
    offers: dict[str, list[str]] = {}
    for option in (OptionRef(each) if isinstance(each, str) else each for each in options):
        own = offers[option.name] = values.setdefault(f"{option.name} offers", [])
        own += [option.value] if isinstance(option.value, str) else []
    with ui.element().classes("options"):
        for name, offered in offers.items():
            with ui.element().classes("option"):
                ui.label(translate(OPTIONS[name].metadata["help"]))
                control = _make_control(OPTIONS[name], values.get(name), columns, offered)
            control.props("stack-label").label = flag_name(name)
            values[name] = control.value
            control.bind_value(values, name)
            if on_change and isinstance(control, ui.input):
                control.on("change", lambda: on_change())
            elif on_change:
                control.on_value_change(lambda: on_change())


def _make_control(option: Field[Any], value: Any, columns: Sequence[str], offers: list[str]) -> Any:
    """Return a list of choices, an open list, or a box for text, as the declaration calls for."""
    is_list = option.name in COLUMN_OPTIONS or "tuple" in str(option.type)
    takes_columns = option.name in _TAKE_COLUMNS
    closed = list(columns) if takes_columns else _list_choices(option)
    if not (closed or offers or is_list):
        return ui.input(value=value or "")
    chosen = list(value or ()) if is_list else [] if value in (None, "") else [value]
    select = ui.select(
        closed if isinstance(closed, dict) else list(dict.fromkeys([*(closed or offers), *chosen])),
        value=chosen if is_list else next(iter(chosen), None),
        multiple=is_list,
        clearable=True,
        with_input=takes_columns,
        new_value_mode=None if closed else "add-unique",
    ).props("use-chips" if is_list else "")
    select.props["placeholder"] = "" if closed or offers or chosen else gettext("Type, then Enter")
    return select.on_value_change(
        lambda: select.run_method("updateInputValue", "") if is_list else None
    )


def _list_choices(option: Field[Any]) -> Any:
    if option.type in (bool, bool | None):
        return {True: gettext("yes"), False: gettext("no")}
    if rule := option.metadata.get("rule"):
        return list(rule.choices)
    return [word for kind in get_args(option.type) for word in get_args(kind)]


def ask_how_to_read(source: Source, read_again: Callable[[], Any]) -> Ask:
    """Return a panel's `ask`, which shows the reader's questions and their earlier answers."""

    def ask(mentioned: list[OptionRef]) -> None:
        answered = [name for name in READ_OPTIONS if source.values.get(name)]
        asked = [option for option in mentioned if option.name in READ_OPTIONS]
        option_controls([*asked, *answered], source.values, on_change=read_again)

    return ask
