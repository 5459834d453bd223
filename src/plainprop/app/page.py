"""The page: a header of tabs, and the screen of the one that is chosen."""

from collections.abc import Callable
from importlib.resources import files

from nicegui import ui

from plainprop.app import data, forecast, learn, train, try_out, understand, use
from plainprop.app.widgets import markup
from plainprop.app.workspace import Workspace
from plainprop.translation import current_language, pgettext


def show_page(workspace: Workspace) -> None:
    """Build the page as the workspace now stands."""
    screens: dict[str, tuple[str, Callable[[Workspace], None]]] = {
        "data": (pgettext("screen", "Data"), data.show),
        "train": (pgettext("screen", "Train"), train.show),
        "understand": (pgettext("screen", "Understand"), understand.show),
        "try": (pgettext("screen", "Try"), try_out.show),
        "use": (pgettext("screen", "Use"), use.show),
        "forecast": (pgettext("screen", "Forecast"), forecast.show),
        "learn": (pgettext("screen", "Learn"), learn.show),
    }

    shown = workspace.screen  # another tab may go on to change that

    def go_to(screen: str) -> None:
        nonlocal shown
        tabs.value = workspace.screen = shown = screen
        with main.clear():
            screens[screen][1](workspace)

    report_css = (files("plainprop.report") / "templates" / "page.css").read_text("utf-8")
    ui.add_css(f".report {{ {report_css} }}")
    ui.add_css((files(__package__) / "templates" / "app.css").read_text("utf-8"))
    ui.colors(primary="#1d63b7")
    with ui.header():
        markup((files(__package__) / "templates" / "icon.svg").read_text("utf-8"))
        ui.label("plainprop").classes("brand")
        with ui.tabs().props("no-caps indicator-color=primary") as tabs:
            for name, (title, _) in screens.items():
                ui.tab(name, title)
        ui.space()
        other, text = ("en", "English") if current_language() == "zh" else ("zh", "中文")
        ui.button(text).props(f"flat no-caps href=../{other}/")
    main = ui.element().classes("screen").props("tabindex=-1")
    tabs.on_value_change(lambda tab: go_to(tab.value) if tab.value != shown else None)
    ui.context.client.storage["go_to"] = go_to
    go_to(workspace.screen)
