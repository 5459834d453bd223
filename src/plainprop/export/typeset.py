"""A formula set as a LaTeX document, or as HTML for the report.

The two differ only in their `_Markup`. The legend and the remarks are in templates/legend.j2.
"""

import html
import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

from plainprop.export.formula import Equation, LinearSum, Symbol, count_terms, derive_formula
from plainprop.export.graph import FeatureNode, Graph, build_graph
from plainprop.export.source import render_template
from plainprop.model import Model
from plainprop.text.formatting import (
    escape_controls,
    format_date,
    format_exact,
    round_significant,
    shorten,
)
from plainprop.text.translation import gettext, pgettext

_LATEX_LINE_WIDTH = 62
"""In printed characters."""
_LATEX_SPECIALS = {letter: f"\\{letter}" for letter in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    '"': r"\textquotedbl{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    "≤": r"\ensuremath{\le}",
    "≥": r"\ensuremath{\ge}",
    "℃": "°C",
}
# Text fonts seldom have Greek, which engineers' column names often do.
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


def _escape_latex(text: str) -> str:
    """Escape special characters, and keep pairs such as -- and << from becoming one sign."""
    escaped = ""
    for letter in text:
        if letter in _GREEK:
            name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
            escaped += rf"\ensuremath{{\{name.capitalize() if letter.isupper() else name}}}"
        else:
            escaped += _LATEX_SPECIALS.get(letter, letter)
    return re.sub(r"([-<>,])(?=\1)", r"\1\\/", escaped)


@dataclass(frozen=True)
class _Markup:
    """How a markup spells mathematics. The strings are patterns for `str.format`."""

    escape: Callable[[str], str] = html.escape
    inline: str = "{}"
    """Mathematics within a sentence."""
    letter: str = "<i>{}</i>"
    subscripted: str = "<i>{}</i><sub>{}</sub>"
    function: str = "{}"
    opening: str = "("
    closing: str = ")"
    times: str = "\u202f"
    minus: str = "−"
    power_of_ten: str = "{}×10<sup>{}</sup>"
    pi: str = "π"
    at_least: str = "≥"
    root: str = "√({})"
    square: str = "{}²"

    def write_text(self, text: object) -> str:
        """Write a user's text safely, on one line."""
        return self.escape(shorten(escape_controls(str(text)), 123))

    def write_symbol(self, symbol: Symbol) -> str:
        return (self.subscripted if symbol.number else self.letter).format(*symbol)

    def write_number(self, value: float, digits: int = 15) -> str:
        text = format_exact(round_significant(value, digits), smallest=1e-4)
        mantissa, _, exponent = text.partition("e")
        text = self.power_of_ten.format(mantissa, int(exponent)) if exponent else mantissa
        return text.replace("-", self.minus)

    def write_wave(self, node: FeatureNode) -> str:
        """Write a sine wave in t by its period, such as cos(2 π t / 7)."""
        t = self.letter.format("t")
        is_cosine = math.isclose(node.center * node.scale, -math.pi / 2)
        if node.center and not is_cosine:
            t = f"({t} {self.minus} ({self.write_number(node.center)}))"
        name = self.function.format("cos" if is_cosine else "sin")
        period = self.write_number(2 * math.pi / node.scale, 12)
        return f"{name}(2{self.times}{self.pi}{self.times}{t} / {period})"

    def write_right_side(self, equation: Equation) -> list[str]:
        """Write an equation's right-hand side, in pieces between which a line may break."""
        pieces = self._write_terms(equation.sum)
        if bounds := list(filter(math.isfinite, equation.bounds)):
            pieces[-1] += ","
            pieces.append(", ".join(map(self.write_number, bounds)))
        if equation.function != "linear":
            pieces[0] = self.function.format(_name_function(equation)) + self.opening + pieces[0]
            pieces[-1] += self.closing
        if equation.divisor:
            pieces[-1] += f" / {self.write_symbol(equation.divisor)}"
        return pieces

    def _write_terms(self, total: LinearSum) -> list[str]:
        terms = []
        for symbol, factor in total.terms.items():
            size = "" if abs(factor) == 1 else self.write_number(abs(factor)) + self.times
            terms.append((factor, size + self.write_symbol(symbol)))
        if total.constant or not terms:
            terms.append((total.constant, self.write_number(abs(total.constant))))
        (first, text), *others = terms
        signed = [f"{self.minus if factor < 0 else '+'} {term}" for factor, term in others]
        return [self.minus + text if first < 0 else text, *signed]


_HTML = _Markup()
_LATEX = _Markup(
    escape=_escape_latex,
    inline="${}$",
    letter="{}",
    subscripted="{}_{{{}}}",
    function=r"\operatorname{{{}}}",
    opening=r"\bigl(",
    closing=r"\bigr)",
    times=r"\,",
    minus="-",
    power_of_ten=r"{} \times 10^{{{}}}",
    pi=r"\pi",
    at_least=r"\ge",
    root=r"\sqrt{{{}}}",
    square="{}^2",
)


def render_latex(graph: Graph) -> str:
    """Return a LaTeX document with the legend, the equations and remarks on them."""
    body = _render_formula("formula.tex.j2", graph, _LATEX)
    letters = set(body) - set("“”")
    return render_template(
        "document.tex.j2",
        {},
        body=body,
        needs_unicode=any(letter > "\xff" for letter in letters),
        has_chinese=any(unicodedata.east_asian_width(letter) in "WF" for letter in letters),
    )


def render_formula_html(model: Model, most_terms: int = 250) -> str | None:
    """Return the same as HTML in the current language, or None if the model is too large."""
    graph = build_graph(model)
    if count_terms(graph) > most_terms:
        return None
    return _render_formula("formula.html.j2", graph, _HTML)


def _render_formula(template: str, graph: Graph, markup: _Markup) -> str:
    formula = derive_formula(graph)
    filters: dict[str, Callable] = {
        "date": format_date,
        "lines": _break_latex_lines,
        "math": markup.inline.format,
        "number": markup.write_number,
        "quote": lambda text: f"“{markup.write_text(text)}”",
        "symbol": markup.write_symbol,
    }
    return render_template(
        template,
        filters,
        _=gettext,
        pgettext=pgettext,
        graph=graph,
        formula=formula,
        markup=markup,
        functions=set(map(_name_function, formula.equations)),
    )


def _name_function(equation: Equation) -> str:
    """Return an equation's function. A clip with one bound is written as max or min."""
    low, high = map(math.isfinite, equation.bounds)
    if low == high:
        return equation.function
    return "max" if low else "min"


def _break_latex_lines(pieces: list[str]) -> list[str]:
    lines: list[list[str]] = [[]]
    width = 0
    for piece in pieces:
        printed = len(re.sub(r"\\[a-z]+|\\,|[{}_^]", "", piece)) + 1
        if lines[-1] and width + printed > _LATEX_LINE_WIDTH:
            lines.append([])
            width = 0
        lines[-1].append(piece)
        width += printed
    return [" ".join(line) for line in lines]
