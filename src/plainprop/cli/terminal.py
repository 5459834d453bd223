"""Printing: results to standard output, and notices to standard error.

Nothing is read as markup, and control characters are spelt out, so users' text stays text.
"""

import io
import json
import math
import re
import shutil
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from rich.cells import cell_len, set_cell_size

from plainprop.cli.flags import in_flag_words, spell_as_flag
from plainprop.errors import PlainpropNotice

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_WIDTH, _WIDEST_CELL = 80, 36

_notices: list[str] = []


def survive_encodings() -> None:
    """A character that the console's encoding lacks is shown as its code instead of failing."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def say(text: str = "") -> None:
    """Print prose as a result. A terminal gets it wrapped between words."""
    _write(text, sys.stdout)


def show(text: str) -> None:
    """Print text that is already laid out, such as rules or SQL, without wrapping it."""
    print(_harmless(text))


def aside(text: str) -> None:
    """Print to standard error. Notices go through `errors.notify` instead."""
    _write(text, sys.stderr)


def show_table(
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    align: str = "",
    indent: int = 2,
    last_is_cut: bool = False,
) -> None:
    """Print columns. `align` has "<" or ">" for each; by default all but the first go right.

    Floats are shown by `figure` and None as a blank. An empty `header` is left out. With
    `last_is_cut`, the last column gives way so that a line fits 80 columns.
    """
    table = [row for row in (header, *rows) if row]
    digits = [_digits_to_tell_apart(column) for column in zip(*table, strict=True)]
    lines = [list(map(_cell, row, digits)) for row in table]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    sides = (align or "<").ljust(len(widths), ">")
    room = max(_WIDTH - indent - sum(widths[:-1]) - 2 * len(widths[:-1]), 20)
    for line in lines:
        cells = []
        for cell, width, side in zip(line, widths, sides, strict=False):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if side == "<" else padding + cell)
        if last_is_cut:
            cells[-1] = shortened(line[-1], room)
        print((" " * indent + "  ".join(cells)).rstrip())


def _digits_to_tell_apart(column: Sequence[Any]) -> int:
    """Four digits would show a column from 1000.1 to 1000.4 as all the same."""
    numbers = [cell for cell in column if isinstance(cell, float) and math.isfinite(cell)]
    if len(set(numbers)) < 2:
        return 4
    shared = math.log10(max(map(abs, numbers)) / (max(numbers) - min(numbers)))
    return min(max(3 + int(shared), 4), 7)


def show_list(label: str, items: Sequence[str], width: int = 12, most_lines: int = 5) -> None:
    """Print a label and then items, parted by commas. What the lines cannot hold is counted."""
    lines = [f"  {label:<{width}}"]
    for k, item in enumerate(items):
        is_last, more = k == len(items) - 1, f" and {len(items) - k:,} more"
        text = f" {_cell(item)}{'' if is_last else ','}"
        reserve = len(more) if len(lines) == most_lines and not is_last else 0
        if k and cell_len(lines[-1] + text) + reserve > _WIDTH:
            if len(lines) == most_lines:
                lines[-1] += more
                break
            lines.append(" " * (2 + width))
        lines[-1] += text
    print("\n".join(lines))


def shortened(text: str, width: int = _WIDEST_CELL) -> str:
    """Text cut to a width in terminal cells, of which a Chinese character takes two."""
    return text if cell_len(text) <= width else set_cell_size(text, width - 3) + "..."


def figure(value: float | None, digits: int = 4) -> str:
    """A number to about this many digits, in plain notation wherever that is short."""
    if value is None or math.isnan(value):
        return "-"
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"


def show_json(result: Any) -> None:
    """Print one object as strict JSON: NumPy values become plain ones, and NaN null."""
    print(json.dumps(_jsonable(result), indent=2))


def _jsonable(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_jsonable, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)


def _cell(value: Any, digits: int = 4) -> str:
    if isinstance(value, float):
        return figure(value, digits)
    return "" if value is None else _harmless(str(value).replace("\n", " "))


def _harmless(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def _write(text: str, stream: TextIO) -> None:
    text = _harmless(text)
    if stream.isatty():
        from rich.console import Console
        from rich.text import Text

        lines = Text(text).wrap(Console(), min(shutil.get_terminal_size().columns, 100))
        text = "\n".join(line.plain.rstrip() for line in lines)
    print(text, file=stream)


@contextmanager
def notices_shown() -> Iterator[None]:
    """Print each notice once, whichever thread issues it."""
    _notices.clear()
    show_other = warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *rest: Any) -> None:
        if not isinstance(message, PlainpropNotice):
            show_other(message, category, *rest)
        elif (text := in_flag_words(message.render(spell_as_flag))) not in _notices:
            _notices.append(text)
            aside(f"Note: {text}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", PlainpropNotice)
        warnings.showwarning = show_warning  # type: ignore[assignment]
        yield


def notices() -> list[str]:
    """The notices that this command has shown so far."""
    return list(_notices)
