"""Writing a model in the format that a file's suffix names."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from plainprop.errors import PlainpropError
from plainprop.export.description import Description, describe
from plainprop.export.formula import count_terms
from plainprop.export.latex import latex_source
from plainprop.export.source_code import c_source, python_source
from plainprop.io import FilePath, replacing
from plainprop.model import Model

MOST_WEIGHTS = {".py": 3_000_000, ".c": 10_000_000, ".onnx": 400_000_000, ".xlsx": 1_000_000}
"""Past these, Python takes gigabytes to import the file, a compiler as much, and so on."""

MOST_TERMS = 2_000
"""Some ten pages of equations."""


def export_model(model: Model, path: FilePath) -> None:
    """Write `path` as Python, C, ONNX, LaTeX or a workbook. An earlier file survives any error."""
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise PlainpropError(
            f'Cannot tell the format from the name "{path}". End it in .py, .c, .xlsx, .onnx '
            "or .tex."
        )
    content = _WRITERS[suffix](describe(model), Path(path))
    with replacing(path) as draft:
        draft.write_bytes(content)


def _check_size(size: int, most: int, what: str, suffix: str) -> None:
    if size > most:
        raise PlainpropError(
            f"This model is too large for {suffix}: it takes {size:,} {what}, and the limit is "
            f"{most:,}. Train a small one with --preset compact, or make this one smaller with "
            "prune."
        )


def _check_weights(description: Description, suffix: str) -> None:
    _check_size(description.n_weights, MOST_WEIGHTS[suffix], "weights", suffix)


def _python(description: Description, path: Path) -> bytes:
    _check_weights(description, ".py")
    return python_source(description).encode()


def _c(description: Description, path: Path) -> bytes:
    _check_weights(description, ".c")
    return c_source(description, path.stem).encode()


def _latex(description: Description, path: Path) -> bytes:
    _check_size(count_terms(description), MOST_TERMS, "terms", ".tex")
    return latex_source(description).encode()


def _onnx(description: Description, path: Path) -> bytes:
    _check_weights(description, ".onnx")
    if find_spec("onnx") is None:
        raise PlainpropError('Writing ONNX takes the onnx package: pip install "plainprop[onnx]".')
    from plainprop.export.onnx_graph import onnx_bytes

    return onnx_bytes(description)


def _workbook(description: Description, path: Path) -> bytes:
    from plainprop.export.workbook import LONGEST_FORMULA, MOST_COLUMNS, workbook_bytes
    from plainprop.export.workings import ROW, Workings

    _check_weights(description, ".xlsx")
    workings = Workings(description)
    _check_size(len(workings.columns), MOST_COLUMNS, "columns of formulas", ".xlsx")
    longest = max(len(column.formula.replace(ROW, "1048576")) for column in workings.columns)
    _check_size(longest, LONGEST_FORMULA, "characters in one formula", ".xlsx")
    return workbook_bytes(workings)


_WRITERS: dict[str, Callable[[Description, Path], bytes]] = {
    ".py": _python,
    ".c": _c,
    ".xlsx": _workbook,
    ".onnx": _onnx,
    ".tex": _latex,
}
SUFFIXES = tuple(_WRITERS)
