"""The `plainprop` command: finding the subcommand, and turning its outcome into an exit code."""

import atexit
import errno
import gc
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib import import_module
from typing import Any

from cyclopts import App, CycloptsError, Group, Parameter

from plainprop.cli import commands
from plainprop.cli.console import INTERRUPTED, print_status, tolerate_encodings
from plainprop.cli.parser_messages import HelpFormatter, describe_parse_error
from plainprop.errors import Message, PlainpropError, capture_notices
from plainprop.options import check_language
from plainprop.translation import N_, gettext, translate, use_language

MISTAKE = 2
PIPE_CLOSED = 141


def make_app() -> App:
    """Return the parser, with its help in the current language."""
    app = App(
        name="plainprop",
        help=gettext("Back-propagation networks for tables that people can read.")
        + "\n\n"
        + gettext("Start with: plainprop train DATA --target COLUMN"),
        help_epilogue=gettext("Every command takes --language en or zh (中文)."),
        help_format="plaintext",
        help_formatter=HelpFormatter(),
        default_parameter=Parameter(negative=(), json_list=False, show_default=False),
        group_arguments=Group(N_("Arguments"), sort_key=0),
        group_parameters=Group(N_("Flags"), sort_key=0.5),
        print_error=False,
        exit_on_error=False,
    )
    for place, (title, members) in enumerate(commands.GROUPS.items()):
        group = Group(title, sort_key=place)
        for rank, own in enumerate(members):
            app.command(_make_runner(own), help=translate(own.help), group=group, sort_key=rank)
    app["--help"].group = app["--version"].group = Group(N_("Help"), sort_key=len(commands.GROUPS))
    app["--help"].help, app["--version"].help = N_("Show this help."), N_("Show the version.")
    return app


def _make_runner(command: Any) -> Callable[..., int | None]:
    """Return a function that takes a command's fields, and only then loads and runs its work."""

    def run(*arguments: Any, **flags: Any) -> int | None:
        work = getattr(import_module(f"plainprop.cli.{command.module}"), run.__name__)
        return work(command(**signature.bind(*arguments, **flags).arguments))

    parameters = [
        field.replace(kind=field.POSITIONAL_ONLY) if name in ("model", "data", "file") else field
        for name, field in inspect.signature(command).parameters.items()
    ]
    parameters.sort(key=lambda field: (field.kind, field.name not in command.__annotations__))
    signature = run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__name__ = command.__name__.lower()
    return run


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command line, by default this process's own, and return its exit code."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Collecting garbage while the libraries load, and at exit, is a sixth of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        # SciPy's own BLAS loads in mid-fit, too late for `serial_blas`, and its threads would spin.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    tolerate_encodings()
    language, words = _split_language(list(arguments))
    with ExitStack() as stack:
        try:
            if language is not None:
                stack.enter_context(use_language(check_language(language)))
            stack.enter_context(capture_notices(_print_notice))
            command, bound, _ = make_app().parse_args(words)
            code = command(*bound.args, **bound.kwargs) or 0
            sys.stdout.flush()
            return code
        except PlainpropError as error:
            return _fail(error)
        except CycloptsError as error:
            return _fail(describe_parse_error(error))
        except MemoryError:
            return _fail(gettext("There is not enough memory. Use fewer rows or smaller networks."))
        except OSError as error:
            return _report_lost_output(error)
        except KeyboardInterrupt:
            print_status(gettext("Interrupted."))
            return INTERRUPTED


def _split_language(words: list[str]) -> tuple[str | None, list[str]]:
    """Return the value of --language, and the other words. The parser's own output needs it."""
    for k, word in enumerate(words):
        if word == "--language":
            return "".join(words[k + 1 : k + 2]), words[:k] + words[k + 2 :]
        if word.startswith("--language="):
            return word.partition("=")[2], words[:k] + words[k + 1 :]
    return None, words


def _print_notice(notice: Message) -> None:
    print_status(Message("Note: {notice}", notice=notice))


def _fail(error: object) -> int:
    print_status(Message("Error: {error}", error=error))
    return MISTAKE


def _report_lost_output(error: OSError) -> int:
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again at exit, and complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, BrokenPipeError) or (os.name == "nt" and error.errno == errno.EINVAL):
        return PIPE_CLOSED  # the reader, such as `head`, has all it wants
    return _fail(error)
