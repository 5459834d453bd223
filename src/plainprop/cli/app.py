"""The `plainprop` command: finding the subcommand, and turning its outcome into an exit code.

A subcommand's module is imported only when it is asked for, and imports its work inside its
function, so that `--help` loads no heavy library.
"""

import atexit
import errno
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from cyclopts import App, CycloptsError, Group, Parameter

from plainprop.cli import terminal, waiting
from plainprop.cli.flags import in_flag_words, spell_as_flag
from plainprop.errors import PlainpropError

MISTAKE, PIPE_CLOSED = 2, 141

_COMMANDS = {
    "Train and use": {
        "train": "Train on a table, print an honest score and save the model.",
        "predict": "Add a model's predictions to a table.",
        "evaluate": "Score a model on rows whose answers are known.",
        "inspect": "Show how a table is read, or what a model holds.",
        "update": "Teach a model further rows.",
        "search": "Compare network shapes and settings, and save the best.",
        "optimize": "Find the inputs that give the highest, lowest or a wanted output.",
    },
    "Understand": {
        "rules": "Describe a model in IF-THEN rules.",
        "sensitivity": "Show which columns matter, and how.",
        "trace": "Print each number of a back-propagation step.",
        "prune": "Remove the links that a model can do without.",
    },
    "Share": {
        "report": "Write one HTML page about a model.",
        "export": "Write a model as Python, C, a workbook, ONNX or LaTeX.",
    },
}

_MAY_NEED_NO_KERNEL = ("inspect", "trace")
"""These do not pay for loading Numba; they use `waiting.compiling_announced` where they must."""


def make_app() -> App:
    app = App(
        name="plainprop",
        help="Back-propagation networks for tables that people can read.\n\n"
        "Start with: plainprop train DATA --target COLUMN",
        help_format="plaintext",
        default_parameter=Parameter(negative=(), json_list=False, show_default=False),
        group_arguments=Group("Arguments", sort_key=0),
        group_parameters=Group("Flags", sort_key=0.5),
        print_error=False,
        exit_on_error=False,
    )
    for place, (title, commands) in enumerate(_COMMANDS.items()):
        group = Group(title, sort_key=place)
        for rank, (name, text) in enumerate(commands.items()):
            app.command(f"plainprop.cli.{name}:{name}", help=text, group=group, sort_key=rank)
    app["--help"].group = app["--version"].group = Group("Help", sort_key=len(_COMMANDS))
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command line, by default this process's own, and return its exit code."""
    if arguments is None:
        _spare_the_collector()
    waiting.start_clock()
    terminal.survive_encodings()
    try:
        with terminal.notices_shown():
            code = _run(sys.argv[1:] if arguments is None else list(arguments))
        sys.stdout.flush()
    except (PlainpropError, CycloptsError) as error:
        text = error.render(spell_as_flag) if isinstance(error, PlainpropError) else str(error)
        terminal.aside(f"Error: {in_flag_words(text)}")
        return MISTAKE
    except KeyboardInterrupt:
        terminal.aside("Interrupted.")
        return waiting.INTERRUPTED
    except MemoryError:
        terminal.aside("Error: There is not enough memory. Use fewer rows or a smaller network.")
        return MISTAKE
    except OSError as error:
        return _after_lost_output(error)
    return code


def _after_lost_output(error: OSError) -> int:
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again at exit, and complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, BrokenPipeError) or (os.name == "nt" and error.errno == errno.EINVAL):
        return PIPE_CLOSED  # the reader, such as `head`, has all it wants
    terminal.aside(f"Error: {error}")
    return MISTAKE


def _spare_the_collector() -> None:
    """Sweeping the libraries' objects, while they load and at exit, is a sixth of a short run."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _run(arguments: list[str]) -> int:
    command, bound, _ = make_app().parse_args(arguments)
    is_ours = command.__module__.startswith("plainprop.")
    runs_kernels = is_ours and command.__name__ not in _MAY_NEED_NO_KERNEL
    with waiting.compiling_announced() if runs_kernels else nullcontext():
        return command(*bound.args, **bound.kwargs) or 0
