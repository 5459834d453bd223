"""Weka's ARFF files.

SciPy's reader refuses sparse rows, liac-arff refuses dates, and both stop at a ragged row.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from plainprop.errors import PlainpropError
from plainprop.tables.layout import CellGrid, TableSource
from plainprop.tables.table import Kind, Layout, check_width, make_names_unique

ARFF_START = re.compile(r"(?i)\s*(?:%.*\n\s*)*@(?:relation|attribute)")

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_TOKEN = re.compile(rf"{_QUOTED}|[,{{}}]|%.*|[^\s,{{}}%][^\s,{{}}]*")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_JAVA_TO_STRPTIME = (
    {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m"}
    | {"dd": "%d", "d": "%d", "EEE": "%a", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I"}
    | {"mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p", "Z": "%z", "XXX": "%z"}
)


@dataclass(frozen=True)
class _Attribute:
    name: str
    default: str | None = None
    """The value in a sparse row that does not mention it."""
    kind: Kind | None = None
    date_format: str = ""


def open_arff(text: str, encoding: str) -> TableSource:
    """Read a text file that declares its columns before its rows, as one block."""
    numbered = enumerate(map(str.strip, text.split("\n")), start=1)
    lines = ((number, line) for number, line in numbered if line and not line.startswith("%"))
    attributes = list(_parse_attributes(lines))
    if not attributes:
        raise PlainpropError("The ARFF file declares no @attribute before its @data.")
    check_width(width := len(attributes))
    rows, weights = {}, {}
    for number, line in lines:
        rows[number], weights[number] = _parse_row(line, attributes)
    ragged = [number for number, row in rows.items() if len(row) != width]
    rows |= {number: (rows[number] + [None] * width)[:width] for number in ragged}
    cells = [
        _to_iso_date(row[column], attribute.date_format) if attribute.date_format else row[column]
        for column, attribute in enumerate(attributes)
        for row in rows.values()
    ]
    if has_weights := any(weights.values()):
        attributes.append(_Attribute("row_weight", kind="number"))
        cells += [weight or "1" for weight in weights.values()]
    grid = CellGrid.from_columns(pl.Series(cells, dtype=pl.String), len(attributes), rows, ragged)
    grid.cells.columns = names = make_names_unique([attribute.name for attribute in attributes])
    kinds = {name: a.kind for name, a in zip(names, attributes, strict=True) if a.kind}
    weight = names[-1] if has_weights else None
    layout = Layout("arff", encoding=encoding, separator=",")
    return TableSource.from_grid(grid, layout, kinds=kinds, weight=weight)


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
        word, *rest = _split_tokens(kind) or [""]
        if word == "{":
            yield _Attribute(name, _unquote(rest[0]) if rest else None, "category")
        elif word.lower() in ("numeric", "real", "integer"):
            yield _Attribute(name, "0", "number")
        elif word.lower() == "string":
            yield _Attribute(name)
        elif word.lower() == "date":
            parts = re.finditer(r"'[^']*'|([a-zA-Z])\1*|.", " ".join(map(_unquote, rest)))
            codes = (_JAVA_TO_STRPTIME.get(part[0], part[0].strip("'")) for part in parts)
            yield _Attribute(name, date_format="".join(codes))
        else:
            raise PlainpropError(
                'Line {line} of the ARFF file is "{text}", but it must be @data or declare '
                "an @attribute that is numeric, string, date or levels in braces.",
                line=number,
                text=line[:60],
            )


def _to_iso_date(cell: str | None, date_format: str) -> str | None:
    try:
        return str(datetime.strptime(cell or "", date_format))
    except (ValueError, re.error):
        return cell  # it is named when the column is typed


def _split_tokens(text: str) -> list[str]:
    return [token for token in _TOKEN.findall(text) if not token.startswith("%")]


def _unquote(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])


def _parse_row(line: str, attributes: list[_Attribute]) -> tuple[list[str | None], str | None]:
    """Return a row's cells, and its weight if it has one."""
    if not re.search(r"""['"{%\s]""", line):
        cells = line.split(",")
        if len(cells) > len(attributes) and not cells[-1]:
            del cells[-1]
        return [None if cell == "?" else cell for cell in cells], None
    tokens = _split_tokens(line)
    weight = None
    if len(tokens) > 3 and tokens[-3] == "{":
        tokens, weight = tokens[:-3], tokens[-2]
    return _parse_cells(tokens[:-1] if tokens[-1:] == [","] else tokens, attributes), weight


def _parse_cells(tokens: list[str], attributes: list[_Attribute]) -> list[str | None]:
    """Return a full or sparse row's cells. One that does not fit has another length."""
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
