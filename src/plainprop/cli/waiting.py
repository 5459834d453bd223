"""What the user sees and may ask while a command works: compiling, progress and a time limit."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from plainprop.cli.terminal import aside

if TYPE_CHECKING:
    from plainprop.monitor import Monitor

INTERRUPTED = 130
"""The exit code after Ctrl-C."""

_started = [time.monotonic()]


def start_clock() -> None:
    _started[0] = time.monotonic()


@contextmanager
def compiling_announced() -> Iterator[None]:
    from plainprop.kernels.jit import announcing

    with announcing(lambda: aside("One moment: compiling for this processor. Later runs skip it.")):
        yield


@contextmanager
def working(
    label: str, max_seconds: float | None = None, verbose: bool = False
) -> Iterator["Monitor"]:
    """A control with a progress bar, whose time limit counts from the command's start.

    Compiling is not counted, or a first run with a short limit would learn nothing.
    """
    from plainprop.cli.compilation import watching_compilation
    from plainprop.monitor import Monitor

    done = 0.0

    def on_progress(share: float) -> None:
        nonlocal done
        done = share
        if show is not None:
            show(share)

    with progress_bar(label, verbose) as show:
        monitor = Monitor(max_seconds, on_progress)
        monitor.postpone(_started[0] - time.monotonic())
        with watching_compilation(monitor, lambda: None if done else _leave()):
            yield monitor


def _leave() -> None:
    """Python would wait for the thread that compiles, and there is nothing yet to keep."""
    from rich.console import Console

    console = Console(file=sys.__stderr__)
    console.show_cursor()  # the bar hid it
    console.out("\nInterrupted.")
    os._exit(INTERRUPTED)


@contextmanager
def progress_bar(label: str, verbose: bool = False) -> Iterator[Callable[[float], None] | None]:
    """Give what `Control(on_progress=...)` takes. A log gets no bar, but lines if `verbose`."""
    if not sys.stderr.isatty():
        from plainprop.monitor import in_tenths

        yield in_tenths(lambda percent: aside(f"{label}: {percent}%")) if verbose else None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(label, total=1.0)
        yield lambda share: progress.update(task, completed=share)
