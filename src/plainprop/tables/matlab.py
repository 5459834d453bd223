"""Tables in MATLAB's .mat files: one variable, or several side by side."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from plainprop.errors import Message, OptionRef, PlainpropError, notify
from plainprop.tables.layout import CellGrid, TableSource, ask_which_way, open_grid
from plainprop.tables.parse import level_text
from plainprop.tables.table import ColumnFormat, Layout, ReadOptions, check_width

MAT_MAGIC = b"MATLAB 5.0 MAT-file"
_FEW_COLUMNS = 30
"""A wide matrix with more rows than this could as well be samples of spectra or images."""


def open_mat(data: bytes, options: ReadOptions, known: Sequence[ColumnFormat]) -> TableSource:
    """Read the variables that the user named, or else the only one."""
    from scipy.io import loadmat  # slow to load

    with warnings.catch_warnings(action="ignore"):  # SciPy calls every object "None", and warns
        variables = dict(_list_variables(loadmat(io.BytesIO(data))))
    matrices = _choose_variables(variables, options.variable)
    columns: list[pl.Series] = []
    spans = {}
    for name, is_turned in _find_turned(matrices, options.transpose, known).items():
        rows = matrices[name].T if is_turned else matrices[name]
        span = spans[name] = range(len(columns) + 1, len(columns) + rows.shape[1] + 1)
        check_width(span[-1])
        columns += map(_to_cells, rows.T)
        if is_turned or len(variables) > 1:
            place = Message("columns {first} to {last}", first=span[0], last=span[-1])
            place = place if len(span) > 1 else Message("column {first}", first=span[0])
            turned = Message("each column ({option})", option=OptionRef("transpose", True))
            way = turned if is_turned else Message("each row")
            notify(
                'Read "{name}" as {place}, from a sample in {way}.', name=name, place=place, way=way
            )
    cells = pl.DataFrame({f"column_{k}": own for k, own in enumerate(columns, start=1)})
    grid, layout = CellGrid(cells, np.arange(1, cells.height + 1)), Layout("mat", header_rows=())
    if pl.String in cells.dtypes or options.header_row is not None:  # there may be a header
        text = pl.DataFrame(list(map(level_text, cells)))
        return open_grid(replace(grid, cells=text), layout, options, known)
    return TableSource.from_grid(grid, layout, variables=spans)


def refuse_variables(columns: Sequence[str | int], variables: Mapping[str, range]) -> None:
    """Raise if a variable's name was given where a column is wanted."""
    for name, span in variables.items():
        if name in columns:
            several = Message("each of {first} to {last}", first=span[0], last=span[-1])
            raise PlainpropError(
                'A .mat file\'s columns go by number. In place of "{name}", give {numbers}.',
                name=name,
                numbers=several if len(span) > 1 else span[0],
            )


def _list_variables(values: dict[str, Any]) -> Iterator[tuple[str, np.ndarray | None]]:
    """Yield each variable and each field of a struct, with None for what is not a matrix."""
    for name, value in values.items():
        if name.startswith("__"):
            continue
        if type(value) is not np.ndarray:
            yield name, None
        elif value.dtype.names and value.size == 1:
            fields = zip(value.dtype.names, value.item(), strict=True)
            yield from _list_variables({f"{name}.{field}": own for field, own in fields})
        elif value.dtype.kind == "U" and value.size:  # letters, whose rows SciPy has joined
            yield name, np.char.rstrip(value).reshape(-1, 1)
        else:
            is_flat = value.dtype != object or all(np.size(cell) <= 1 for cell in value.flat)
            is_real = value.dtype.kind in "biufO" and value.ndim == 2 and value.size
            yield name, value if is_real and is_flat else None


def _choose_variables(variables: dict[str, Any], wanted: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the wanted matrices, or the only variable that is more than one value."""
    matrices = {name: value for name, value in variables.items() if value is not None}
    large = [name for name in variables if name not in matrices or matrices[name].size > 1]
    names = wanted or (large if len(large) == 1 else [])
    if names and matrices.keys() >= set(names):
        return {name: matrices[name] for name in names}
    error = Message(
        "A MATLAB table, string, sparse or 3-D array cannot be read: save it with writetable."
    )
    if matrices:
        largest = sorted(matrices, key=lambda name: -matrices[name].size)
        sizes: object = _list_sizes({name: matrices[name] for name in largest[:16]})
        if len(largest) > 16:
            sizes = Message("{sizes} and {n:,} smaller ones", sizes=sizes, n=len(largest) - 16)
        error = Message(
            "The file holds several matrices: {sizes}. Name one, or several to join side by side. "
            "{others}",
            sizes=sizes,
            others=error if len(matrices) < len(variables) else "",
        )
    absent = [Message('There is no matrix "{name}". ', name=n) for n in wanted if n not in matrices]
    raise PlainpropError("{absent}{error}", absent=absent[:1], error=error)


def _find_turned(
    matrices: dict[str, np.ndarray], transpose: bool | None, known: Sequence[ColumnFormat]
) -> dict[str, bool]:
    """Return for each matrix whether it has a sample in each column."""
    first, *others = matrices.values()
    n_cells, sizes = sum(m.size for m in matrices.values()), _list_sizes(matrices)
    ways = [False, True] if transpose is None and n_cells > 1 else [bool(transpose)]
    ways = [way for way in ways if all(first.shape[way] in m.shape for m in others)]
    if not ways:
        raise PlainpropError(
            "{sizes} do not have the same number of samples. Name ones that do.",
            sizes=sizes,
        )
    if first.shape[0] == first.shape[1]:  # it lies as the others do
        ways = [way for way in ways if all(m.shape[way] == len(first) for m in others)] or ways
    widths = {len(known), *(column.table_width for column in known)}
    fitting = [way for way in ways if n_cells // first.shape[way] in widths]
    is_doubtful = len(ways) > 1 and _FEW_COLUMNS < first.shape[0] < first.shape[1]
    if len(fitting) > 1 or (is_doubtful and not fitting):
        raise ask_which_way(Message("The samples of {sizes} could be rows or columns", sizes=sizes))
    way = max(fitting or ways, key=first.shape.__getitem__)
    return {name: (m.shape[way] == first.shape[way]) == way for name, m in matrices.items()}


def _list_sizes(matrices: dict[str, np.ndarray]) -> list[Message]:
    options = ((OptionRef("variable", name), *m.shape) for name, m in matrices.items())
    return [
        Message("{option} ({height:,} by {width:,})", option=option, height=height, width=width)
        for option, height, width in options
    ]


def _to_cells(column: np.ndarray) -> pl.Series:
    """Return a column of numbers, or of text if it holds any."""
    if column.dtype != object:
        return pl.Series(column.astype(column.dtype.newbyteorder("=")))
    return pl.Series([cell.item() if cell.size else None for cell in column], strict=False)
