"""The terminal: results on standard output, and notices and progress on standard error.

Nothing is read as markup, and control characters are spelt out, so users' text stays text.
Widths are in terminal cells, of which a Chinese character takes two.
"""

import io
import json
import math
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import is_dataclass
from typing import Any, TextIO

from rich.cells import cell_len

from plainprop.command_line import with_flags
from plainprop.errors import Message
from plainprop.formatting import digits_to_tell_apart, escape_controls, format_number, shorten
from plainprop.monitor import Monitor, in_tenths
from plainprop.translation import gettext, pgettext

INTERRUPTED = 130
"""The exit code after Ctrl-C."""

_TABLE_WIDTH = 80
_PROSE_WIDTH = 100


def tolerate_encodings() -> None:
    """Write UTF-8 to files and pipes, and show a character that a console lacks as its code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def print_text(*lines: str | Message, stream: TextIO | None = None) -> None:
    """Print lines of prose, wrapped between words on a terminal."""
    stream = stream or sys.stdout
    text = escape_controls("\n".join(map(_to_text, lines)), keep="\n")
    if stream.isatty():
        from rich.console import Console
        from rich.text import Text

        wrapped = Text(text).wrap(Console(), min(shutil.get_terminal_size().columns, _PROSE_WIDTH))
        text = "\n".join(line.plain.rstrip() for line in wrapped)
    print(text, file=stream)


def _to_text(value: object) -> str:
    return with_flags(value) if isinstance(value, Message) else str(value)


def print_status(text: str | Message) -> None:
    """Print prose that is no result to standard error."""
    print_text(text, stream=sys.stderr)


def print_verbatim(text: str) -> None:
    """Print text that is already laid out, such as rules or SQL. A file or pipe gets it whole."""
    print(escape_controls(text, keep="\n") if sys.stdout.isatty() else text)


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    align: str = "<",
    indent: int = 2,
    cut_last: bool = False,
) -> None:
    """Print columns. `align` has "<" or ">" for the first ones, and the others go right.

    With `cut_last`, the last column is shortened so that a line fits the width.
    """
    # rich.table takes 50 times as long: 0.4 s for the 2,000 rows that describe a wide table.
    columns: list[list[str]] = []
    for k, values in enumerate(zip(header, *rows, strict=True)):
        digits = digits_to_tell_apart(value for value in values if isinstance(value, float))
        cells = [_format_cell(value, digits) for value in values]
        if cut_last and k == len(header) - 1:
            used = indent + sum(cell_len(column[0]) + 2 for column in columns)
            cells = [shorten(cell, max(_TABLE_WIDTH - used, 20)) for cell in cells]
        width = max(map(cell_len, cells))
        columns.append([pad(cell, width, is_left=align[k : k + 1] == "<") for cell in cells])
    for line in zip(*columns, strict=True):
        print((" " * indent + "  ".join(line)).rstrip())


def pad(text: str, width: int, is_left: bool) -> str:
    """Fill text up to a width with spaces."""
    padding = " " * (width - cell_len(text))
    return text + padding if is_left else padding + text


def _format_cell(value: Any, digits: int = 4) -> str:
    if isinstance(value, float):
        return format_number(value, digits)
    return "" if value is None else escape_controls(_to_text(value).replace("\n", " "))


def print_list(label: str, items: Sequence[Any], width: int = 12, max_lines: int = 5) -> None:
    """Print a label and then items, parted by commas. What the lines cannot hold is counted."""
    lines = [f"  {pad(label, width, is_left=True)} "]
    for k, item in enumerate(items):
        is_last = k == len(items) - 1
        text = _format_cell(item) + ("" if is_last else pgettext("between items", ", "))
        more = gettext("and {n:,} more", n=len(items) - k)
        reserved = cell_len(more) if len(lines) == max_lines and not is_last else 0
        if k and cell_len(lines[-1] + text) + reserved > _TABLE_WIDTH:
            if len(lines) == max_lines:
                lines[-1] += more
                break
            lines.append(" " * (3 + max(width, cell_len(label))))
        lines[-1] += text
    print("\n".join(line.rstrip() for line in lines))


def print_json(result: dict[str, Any]) -> None:
    """Print one object as strict JSON: a frame by rows, a dataclass by fields, and NaN as null."""
    print(json.dumps(_to_json(result), indent=2))


def _to_json(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    elif hasattr(value, "to_dicts"):
        value = value.to_dicts()
    elif is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {str(key): _to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | None) else _to_text(value)


@contextmanager
def announce_compiling() -> Iterator[threading.Event]:
    """Say so, and set the event, if a kernel has to be compiled. It can decorate a command."""
    from plainprop.kernels.jit import announce_compilation

    has_compiled = threading.Event()
    text = gettext("One moment: compiling for this processor. Later runs skip it.")

    def announce() -> None:
        has_compiled.set()
        print_status(text)

    with announce_compilation(announce):
        yield has_compiled


@contextmanager
def show_progress(
    label: str, max_seconds: float | None = None, verbose: bool = False
) -> Iterator[Monitor]:
    """Yield a monitor that draws a progress bar and hears Ctrl-C. Its time limit starts now."""
    with ExitStack() as stack:
        monitor = Monitor(max_seconds, stack.enter_context(_progress_bar(label, verbose)))
        has_compiled = stack.enter_context(announce_compiling())

        def on_ctrl_c(*arguments: Any) -> None:
            if has_compiled.is_set() and not monitor.fraction_done:
                _exit_at_once()
            monitor.interrupt()  # the exception is lost if it lands in a finalizer
            signal.default_int_handler(*arguments)

        usual_handler = signal.getsignal(signal.SIGINT)
        if callable(usual_handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_ctrl_c)
            stack.callback(signal.signal, signal.SIGINT, usual_handler)
        yield monitor


def _exit_at_once() -> None:
    """Exit without waiting for a thread that compiles, while there is nothing yet to keep."""
    from rich.console import Console

    console = Console(file=sys.__stderr__)
    console.show_cursor()  # the bar hid it
    console.out("\n" + gettext("Interrupted."))
    os._exit(INTERRUPTED)


@contextmanager
def _progress_bar(label: str, verbose: bool) -> Iterator[Callable[[float], None] | None]:
    """Yield a monitor's `on_progress`. A log gets no bar, but lines if `verbose`."""
    if not sys.stderr.isatty():
        yield in_tenths(lambda percent: print_status(f"{label}: {percent}%")) if verbose else None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(label, total=1.0)
        yield lambda fraction: progress.update(task, completed=fraction)
