"""Exporting a model in the format that a file's suffix names. Every format writes one `Graph`."""

from importlib.util import find_spec
from pathlib import Path

from plainprop.errors import Message, PlainpropError
from plainprop.export.formula import count_terms, render_latex
from plainprop.export.graph import Graph, build_graph, check_export_size
from plainprop.export.source import render_source
from plainprop.io import FilePath, replacing
from plainprop.model import Model

SUFFIXES = (".py", ".c", ".m", ".xlsx", ".onnx", ".tex")
MOST_WEIGHTS = {".py": 3 * 10**6, ".c": 10**7, ".m": 10**6, ".onnx": 4 * 10**8, ".xlsx": 10**6}
"""Past these, Python takes gigabytes to import the file, a compiler as much, and so on."""
MOST_LEVELS = {".xlsx": 20_000, ".onnx": 100_000}
"""In one column. In these formats, a level is found by going through them all."""
MOST_TERMS = 2_000
"""Some ten pages of equations."""


def export_model(model: Model, path: FilePath) -> None:
    """Write `path` in the format that its suffix names. An earlier file survives any error."""
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise PlainpropError(
            'Cannot tell the format from the name "{path}". End it in .py, .c, .m, .xlsx, '
            ".onnx or .tex.",
            path=str(path),
        )
    content = _render(build_graph(model), suffix, Path(path).stem)
    with replacing(path) as draft:
        draft.write_bytes(content)


def _render(graph: Graph, suffix: str, stem: str) -> bytes:
    for column in graph.used_columns.values():
        if (n_levels := len(column.trained.levels)) > MOST_LEVELS.get(suffix, n_levels):
            raise PlainpropError(
                '"{name}" has {n:,} levels, and the limit for {suffix} is {most:,}. '
                "Export to .py, .c or .m, or train without that column.",
                name=column.name,
                n=n_levels,
                suffix=suffix,
                most=MOST_LEVELS[suffix],
            )
    if suffix == ".tex":
        check_export_size(count_terms(graph), MOST_TERMS, Message("terms of a formula"), suffix)
        return render_latex(graph).encode()
    check_export_size(graph.n_weights, MOST_WEIGHTS[suffix], Message("weights and biases"), suffix)
    if suffix in (".py", ".c", ".m"):
        return render_source(graph, suffix, stem).encode()
    if suffix == ".xlsx":
        from plainprop.export.excel import render_workbook  # XlsxWriter is slow to load

        return render_workbook(graph)
    if find_spec("onnx") is None:
        raise PlainpropError('Writing ONNX takes the onnx package: pip install "plainprop[onnx]".')
    from plainprop.export.onnx import render_onnx  # onnx is optional

    return render_onnx(graph)
