"""Weka's ARFF files.

SciPy's reader refuses sparse rows, liac-arff refuses dates, and both stop at a ragged row.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from plainprop.errors import PlainpropError
from plainprop.tables.source import CellGrid, TableSource, TextFile
from plainprop.tables.table import Layout, check_width, make_names_unique

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_TOKEN = re.compile(rf"{_QUOTED}|[,{{}}]|%.*|[^\s,{{}}%][^\s,{{}}]*")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_JAVA_TO_STRFTIME = (
    {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m"}
    | {"dd": "%d", "d": "%d", "EEE": "%a", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I"}
    | {"mm": "%M", "ss": "%S", "SSS": "%3f", "a": "%p", "Z": "%z", "XXX": "%:z"}
)


@dataclass(frozen=True)
class _Attribute:
    name: str
    default: str | None = None
    """The value in a sparse row that does not mention it."""
    is_nominal: bool = False
    date_pattern: str = ""
    """As Java's SimpleDateFormat spells it."""


def is_arff(file: TextFile) -> bool:
    """Return whether the first thing in a file, past any comments, is a declaration."""
    _, first = next(_content_lines(file.read_text(file.blocks[:1])), (0, ""))
    return first.lower().startswith(("@relation", "@attribute"))


class ArffSource(TableSource):
    """A text file that declares its columns before its rows."""

    def __init__(self, file: TextFile) -> None:
        lines = _content_lines(file.read_text(file.blocks))
        attributes = list(_parse_attributes(lines))
        if not attributes:
            raise PlainpropError("The ARFF file declares no @attribute before its @data.")
        self.width = len(attributes)
        check_width(self.width)
        names = make_names_unique([attribute.name for attribute in attributes])
        rows = {number: _parse_row(line, attributes) for number, line in lines}
        padded = [(row + [None] * self.width)[: self.width] for row in rows.values()]
        frame = pl.DataFrame(padded, schema=dict.fromkeys(names, pl.String), orient="row")
        frame = frame.with_columns(
            _to_iso_dates(frame[name], attribute.date_pattern)
            for name, attribute in zip(names, attributes, strict=True)
            if attribute.date_pattern
        )
        ragged = np.array([len(row) != self.width for row in rows.values()], dtype=bool)
        self._grid = CellGrid(frame, np.array(list(rows), dtype=np.int64), ragged)
        self.blocks = [range(1, file.blocks[-1].lines.stop)]
        self.layout = Layout("arff", encoding=file.encoding, separator=",")
        self.categorical = [n for n, a in zip(names, attributes, strict=True) if a.is_nominal]

    def read(self, blocks: range, as_text: bool) -> CellGrid:
        """Return all rows, which are one block."""
        return self._grid


def _content_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line that is neither blank nor a comment."""
    for number, line in enumerate(text.split("\n"), start=1):
        if (line := line.strip()) and not line.startswith("%"):
            yield number, line


def _parse_attributes(lines: Iterator[tuple[int, str]]) -> Iterator[_Attribute]:
    """Yield the declarations, and leave `lines` at the first row of data."""
    for number, line in lines:
        if line.lower().startswith("@data"):
            return
        if line.lower().startswith("@relation"):
            continue
        declared = _ATTRIBUTE.fullmatch(line)
        name, kind = (_unquote(declared[1]), declared[2]) if declared else ("", "")
        while kind.startswith("{") and "}" not in kind:
            kind += " " + next(lines, (0, "}"))[1]
        word, *rest = _TOKEN.findall(kind) or [""]
        if word == "{":
            yield _Attribute(name, _unquote(rest[0]) if rest else None, is_nominal=True)
        elif word.lower() in ("numeric", "real", "integer"):
            yield _Attribute(name, "0")
        elif word.lower() == "string":
            yield _Attribute(name)
        elif word.lower() == "date":
            pattern = " ".join(_unquote(part) for part in rest if not part.startswith("%"))
            yield _Attribute(name, date_pattern=pattern)
        else:
            raise PlainpropError(
                f'Line {number} of the ARFF file is "{line[:60]}", but it must be @data or declare '
                "an @attribute that is numeric, string, date or a {set of levels}."
            )


def _to_iso_dates(cells: pl.Series, java_pattern: str) -> pl.Series:
    """Spell dates in a way that leaves no doubt. Cells that do not fit stay, to be named later."""

    def translate(part: re.Match[str]) -> str:
        return _JAVA_TO_STRFTIME.get(part[0], part[0].strip("'").replace("%", "%%"))

    pattern = re.sub(r"'[^']*'|([a-zA-Z])\1*|%", translate, java_pattern)
    # Polars needs a month and a day, and minutes with any hour.
    filled = cells
    for codes, value in (("mbB", "01"), ("d", "01"), ("M", "00"), ("HI", "00")):
        if not re.search(f"%[{codes}]", pattern):
            pattern += f" %{codes[0]}"
            filled += f" {value}"
    try:
        dates = filled.str.to_datetime(pattern, strict=False)
    except pl.exceptions.PolarsError:
        return cells
    return dates.dt.to_string("%Y-%m-%d %H:%M:%S%.f").fill_null(cells)


def _unquote(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])


def _parse_row(line: str, attributes: list[_Attribute]) -> list[str | None]:
    """Return a row's cells. A row that does not fit the attributes has another length."""
    if not re.search(r"""['"{%\s]""", line):
        return [None if cell == "?" else cell for cell in line.split(",")]
    tokens = [token for token in _TOKEN.findall(line) if not token.startswith("%")]
    if len(tokens) > 3 and tokens[-3] == "{":  # a row's weight
        tokens = tokens[: -4 if tokens[-4] == "," else -3]
    cells = [None if t == "?" else _unquote(t) for t in tokens if t not in (",", "{", "}")]
    if tokens[:1] != ["{"]:
        return cells
    if tokens[-1] != "}" or len(cells) % 2:
        return []
    row = [attribute.default for attribute in attributes]
    for index, cell in zip(cells[::2], cells[1::2], strict=True):
        if not re.fullmatch("[0-9]{1,8}", index or "") or int(index or 0) >= len(row):
            return []
        row[int(index or 0)] = cell
    return row
