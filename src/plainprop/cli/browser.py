"""The command `app`."""

import threading
import webbrowser
from contextvars import Context
from importlib.util import find_spec

from plainprop.cli import commands
from plainprop.cli.console import print_status
from plainprop.errors import PlainpropError
from plainprop.translation import chosen_language, gettext


def app(args: commands.App) -> None:
    """Serve the app until Ctrl-C."""
    if find_spec("nicegui") is None:
        raise PlainpropError('The app needs its extra: in the clone, run pip install ".[app]".')
    from plainprop.app.server import serve

    advice = gettext("Keep this window open. Ctrl-C ends the app and removes its files.")

    def announce(address: str) -> None:
        print(address, flush=True)
        print_status(advice)
        if not args.no_browser:
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    # In a context of its own, the page shows the notices instead of the terminal.
    Context().run(serve, args.file, args.port, chosen_language(), announce)
