"""The `plainprop` command: finding the subcommand, and turning its outcome into an exit code.

A subcommand parses its flags, calls a workflow and shows the result. It imports the workflow
inside its function, so that `--help` loads no heavy library.
"""

import atexit
import errno
import gc
import os
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Group, Parameter

from plainprop.cli.comparing import compare
from plainprop.cli.console import INTERRUPTED, print_status, tolerate_encodings
from plainprop.cli.explaining import rules, sensitivity, trace
from plainprop.cli.fitting import prune, search, train, update
from plainprop.cli.forecasting import forecast
from plainprop.cli.using import evaluate, export, inspect, optimize, predict, report
from plainprop.command_line import with_flags
from plainprop.errors import PlainpropError, capture_notices

MISTAKE = 2
PIPE_CLOSED = 141

_COMMANDS: dict[str, list[Callable[..., int | None]]] = {
    "Train and use": [
        train,
        forecast,
        predict,
        evaluate,
        inspect,
        update,
        search,
        compare,
        optimize,
    ],
    "Understand": [rules, sensitivity, trace, prune],
    "Share": [report, export],
}


def make_app() -> App:
    """Return the parser. A command's docstring is its line in `--help`."""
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
        for rank, command in enumerate(commands):
            app.command(command, group=group, sort_key=rank)
    app["--help"].group = app["--version"].group = Group("Help", sort_key=len(_COMMANDS))
    return app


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
    try:
        with capture_notices(lambda notice: print_status(f"Note: {with_flags(notice)}")):
            command, bound, _ = make_app().parse_args(list(arguments))
            code = command(*bound.args, **bound.kwargs) or 0
        sys.stdout.flush()
    except (PlainpropError, CycloptsError) as error:
        text = with_flags(error) if isinstance(error, PlainpropError) else str(error)
        print_status(f"Error: {text}")
        return MISTAKE
    except KeyboardInterrupt:
        print_status("Interrupted.")
        return INTERRUPTED
    except MemoryError:
        print_status("Error: There is not enough memory. Use fewer rows or a smaller network.")
        return MISTAKE
    except OSError as error:
        return _report_lost_output(error)
    return code


def _report_lost_output(error: OSError) -> int:
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again at exit, and complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, BrokenPipeError) or (os.name == "nt" and error.errno == errno.EINVAL):
        return PIPE_CLOSED  # the reader, such as `head`, has all it wants
    print_status(f"Error: {error}")
    return MISTAKE
