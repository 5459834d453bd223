"""Writing charts to a folder, for a paper: each as PNG and SVG, and their numbers in a workbook."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import matplotlib.style
import polars as pl
from matplotlib import font_manager
from matplotlib.text import Text

from plainprop.errors import notify
from plainprop.io import FilePath, make_folder, replacing
from plainprop.report import WORKBOOK
from plainprop.report.plots import STYLE, Chart, ignoring_missing_glyphs, render_svg
from plainprop.tables.write import write_sheets

_FONTS = (
    *("Arial", "Liberation Sans", "DejaVu Sans"),
    *("Microsoft YaHei", "Hiragino Sans GB", "Noto Sans CJK SC", "WenQuanYi Micro Hei", "SimHei"),
)
"""The fonts that are tried first. Any other that is installed fills in what they lack."""


def write_figures(
    charts: Sequence[Chart], folder: FilePath, tables: Mapping[str, pl.DataFrame] | None = None
) -> None:
    """Write NAME.png at 300 dpi and NAME.svg for each chart, and figures.xlsx.

    The workbook has a sheet for each chart that has numbers, and then one for each of `tables`.
    """
    folder = make_folder(folder)
    sheets = {chart.name: chart.numbers for chart in charts if chart.numbers is not None}
    write_sheets(sheets | dict(tables or {}), folder / WORKBOOK)
    save_charts({folder / f"{c.name}{suffix}": c for c in charts for suffix in (".svg", ".png")})


def save_charts(charts: Mapping[Path, Chart]) -> None:
    """Write each chart as SVG, or else as PNG, by its path's suffix."""
    figures: dict[Path, Any] = {path: chart.figure.figure for path, chart in charts.items()}
    texts = [text for figure in set(figures.values()) for text in figure.findobj(Text)]
    fonts = _choose_fonts({letter for text in texts for letter in text.get_text()})
    for text in texts:
        text.set_fontfamily(fonts)
    with matplotlib.style.context(STYLE), ignoring_missing_glyphs():  # one notice has said so
        for path, figure in figures.items():
            with replacing(path) as draft:
                if path.suffix.lower() == ".svg":
                    draft.write_text(render_svg(figure, path.stem), "utf-8", "backslashreplace")
                else:
                    figure.savefig(draft, dpi=300)


def _choose_fonts(letters: set[str]) -> list[str]:
    """Return font families that have these letters between them, with a notice of any left over."""
    manager = font_manager.fontManager
    known = {Path(font.fname).resolve() for font in manager.ttflist}
    for path in font_manager.findSystemFonts():  # matplotlib never lists a font installed after it
        if Path(path).resolve() not in known:
            with suppress(OSError, RuntimeError):  # not every font file is one that it can read
                manager.addfont(path)
    ranks = {name: rank for rank, name in enumerate(_FONTS)}
    upright = [font for font in manager.ttflist if font.style == "normal"]
    upright.sort(key=lambda font: (ranks.get(font.name, len(ranks)), font.name, font.weight != 400))
    lacking = {letter for letter in letters | {"0", "−"} if letter.isprintable()}
    families = []
    for font in upright:
        # Matplotlib's "Last Resort" has every letter, as a box.
        if lacking and "LastResort" not in font.fname and Path(font.fname).exists():
            glyph_of = font_manager.get_font(font.fname).get_char_index
            if found := {letter for letter in lacking if glyph_of(ord(letter))}:
                families.append(font.name)
                lacking -= found
    if lacking:
        notify(
            'No installed font has "{letters}", so the PNG figures show boxes in their place. For '
            "Chinese, install Noto Sans CJK (on Debian or Ubuntu: apt install fonts-noto-cjk), and "
            "write the figures again.",
            letters="".join(sorted(lacking)[:8]),
        )
    return [*families, "sans-serif"]
