"""The command `app`."""

import threading
import webbrowser
from contextvars import Context
from importlib.util import find_spec
from typing import Annotated

from plainprop.cli.console import print_status
from plainprop.cli.flags import flag, with_help
from plainprop.errors import PlainpropError
from plainprop.translation import N_, chosen_language, gettext


@with_help(N_("Do the whole job on a page in the browser."))
def app(
    file: Annotated[str | None, flag(N_("A table or a model file to start with."))] = None,
    /,
    *,
    port: Annotated[int, flag(N_("The port on 127.0.0.1; any free one unless set."), "N")] = 0,
    no_browser: Annotated[bool, flag(N_("Only print the address."))] = False,
) -> None:
    if find_spec("nicegui") is None:
        raise PlainpropError('The app needs its extra: in the clone, run pip install ".[app]".')
    from plainprop.app.server import serve

    advice = gettext("Keep this window open. Ctrl-C ends the app and removes its files.")

    def announce(address: str) -> None:
        print(address, flush=True)
        print_status(advice)
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    Context().run(serve, file, port, chosen_language(), announce)  # the page shows the notices
