"""A graph as equations in the user's units, set as a LaTeX document or as HTML for the report.

The scaling is folded into the first layer and the readout into the last, so a small network comes
out as a textbook would print it: h = tanh(a x + b), y = c h + d. A quadratic surface is multiplied
out. Equations are first written as plain text, such as "h1 = tanh(0.5 * x1 - 2)", and then marked
up. The legend is a template.
"""

import html
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from plainprop.arrays import Floats
from plainprop.export.expressions import FUNCTIONS
from plainprop.export.graph import (
    ColumnNode,
    FeatureNode,
    Graph,
    LineNode,
    NetworkNode,
    build_graph,
)
from plainprop.export.source import render_template
from plainprop.formatting import (
    escape_controls,
    format_date,
    format_exact,
    round_significant,
    shorten,
)
from plainprop.kernels.layout import LEAST_PROBABILITY
from plainprop.model import Model
from plainprop.nn.activations import ACTIVATIONS, Activation
from plainprop.translation import gettext, pgettext

_TOLERANCE = 1e-5
"""What rounding one number may add to a prediction, as a fraction of the prediction's spread."""

_Sum = dict[str, float]
"""A coefficient for each of some symbols or products, such as "x1 * x2". "" has the constant."""

# Each is a list of regular expressions on plain text, with what replaces them.
_HTML = [
    (">=", "≥"),
    (r"\b([a-zS])(\d+)?\b", r"<i>\1</i><sub>\2</sub>"),
    ("<sub></sub>", ""),
    (r"\^2", "<sup>2</sup>"),
    ("inf", "∞"),
    (r"(?<=\d)e\+?(-?)0*(\d+)", r"×10<sup>\1\2</sup>"),
    (r"\s\*\s", "\u202f"),
    ("-", "−"),
    ("sqrt", "√"),
    (r"\bpi\b", "π"),
]
_LATEX = [
    ("\u00a0", " "),
    (r"(\w+)\(", r"\\operatorname{\1}("),
    (r"\\operatorname\{sqrt\}\(([^()]*)\)", r"\\sqrt{\1}"),
    (">=", r"\\ge"),
    (r"\b([a-zS])(\d+)\b", r"\1_{\2}"),
    (r"(?<=\d)e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}"),
    ("inf", r"\\infty"),
    (r" \* ", r"\\,"),
    (r"\bpi\b", r"\\pi"),
]
_LATEX_SPECIALS = {letter: f"\\{letter}" for letter in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    '"': r"\textquotedbl{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    "≤": r"\ensuremath{\le}",
    "≥": r"\ensuremath{\ge}",
    "−": r"\ensuremath{-}",
    "℃": "°C",
}
# How to build ₂, ⁻ and ㎡ from their parts, by Unicode's tag for them.
_LATEX_FORMS = {
    "<sub>": r"\textsubscript{%s}",
    "<super>": r"\textsuperscript{%s}",
    "<square>": "%s",
}
# Text fonts seldom have Greek, which engineers' column names often do.
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


@dataclass(frozen=True)
class _Variable:
    """What the reader looks up in a row: a number less `origin`, a sine wave, an effect, 1 or 0."""

    column: ColumnNode
    feature: FeatureNode
    origin: float
    if_missing: float
    ends: tuple[float, ...] = ()
    """Those that a number is clipped to, if any."""


class _Formula:
    """The variables, equations and results of a graph. Only what is not linear gets an equation."""

    def __init__(self, graph: Graph) -> None:
        self._counts: Counter[str] = Counter()
        self._variable_symbols: dict[object, str] = {}
        self._sizes: dict[str, float] = {}
        """A bound on each symbol whose values may be far above 1."""
        self._slopes: dict[str, float] = {}
        """The same for the slope of its function."""
        self._features: dict[FeatureNode, _Sum] = {}
        self._definitions: dict[str, tuple[str, _Sum]] = {}
        """For each symbol, a pattern such as "tanh({})" and the sum that goes into it."""
        self.variables: dict[str, _Variable] = {}
        self.results: dict[str, int] = {}
        """The position of each result among the graph's predictions."""

        inputs = [self._add_input(graph, node) for node in graph.inputs]
        outputs = [self._add_network(network, inputs) for network in graph.networks]
        weights = [network.ensemble_weight for network in graph.networks]
        self._add_results(graph, [_combine(weights, own) for own in zip(*outputs, strict=True)])
        self.equations = self._write_equations(graph)

    def _add_input(self, graph: Graph, unit: LineNode) -> _Sum:
        """Return an input unit. A plain number is clipped in the legend, in its own units."""
        node = graph.features[unit.source]
        column = graph.columns[node.column]
        if node.kind == "number" and unit.slope and _is_clipped(unit):
            ends = sorted((end - unit.shift) / unit.slope for end in (unit.low, unit.high))
            return _combine([unit.slope], [self._add_feature(node, column, ends)], unit.shift)
        if node not in self._features:
            self._features[node] = self._add_feature(node, column)
        line = _combine([unit.slope], [self._features[node]], unit.shift)
        return self._clip("u", line, unit.low, unit.high)

    def _add_feature(
        self, node: FeatureNode, column: ColumnNode, ends: Sequence[float] = ()
    ) -> _Sum:
        """Return a feature, clipped to any `ends`, in terms of its column's variable."""
        if node.kind in ("wave", "level", "missing", "effect"):
            if_missing = 1.0 if node.kind == "missing" else round(node.fill, 6)
            return {self._add_variable(node, _Variable(column, node, 0.0, if_missing)): 1.0}
        if not node.scale:
            return {}
        trained, origin = column.trained, _choose_origin(column)
        if_missing = node.center + node.fill / node.scale
        # The fill is a float32, so its six digits may stand for the column's typical value.
        if abs(if_missing - trained.typical) * node.scale < 1e-6 * (1 + abs(node.fill)):
            if_missing = trained.typical
        step = 1e-6 * min(1 / node.scale, trained.high - trained.low or 1.0)
        decimals = -math.floor(math.log10(10 * step))  # float32 has no more to give an end
        own = tuple(round(node.center + end / node.scale - origin, decimals) for end in ends)
        blank = _round_to(if_missing - origin, step)
        blank = min(max(blank, own[0]), own[1]) if own else blank
        variable = _Variable(column, node, origin, blank, own)
        # Features that scale one column in different ways share a variable.
        x = self._add_variable((node.column, if_missing, own), variable)
        self._sizes[x] = max(abs(trained.low - origin), abs(trained.high - origin)) or 1.0
        z = {x: node.scale, "": (origin - node.center) * node.scale}
        pattern = {"squashed": "squash({})", "logged": "ln(1 + max({}, 0))"}.get(node.kind)
        return self._define("s", pattern, z) if pattern else z

    def _add_network(self, network: NetworkNode, inputs: list[_Sum]) -> list[_Sum]:
        """Define a network's units, and return its outputs."""
        units = [inputs[k] for k in network.inputs]
        if network.is_quadratic:
            terms = [_multiply(*pair) for pair in product([{"": 1.0}, *units], repeat=2)]
            return [_combine(form.ravel().tolist(), terms) for form in _quadratic_forms(network)]
        for layer in network.layers:
            pairs = zip(layer.weights.tolist(), layer.biases.tolist(), strict=True)
            units = [_combine(weights, units, bias) for weights, bias in pairs]
            letter = "o" if layer is network.layers[-1] else "h"
            if layer.activation == "softmax":
                units = self._normalize([self._define("e", "exp({})", unit) for unit in units])
            elif layer.activation != "linear":
                name = layer.activation.replace("exponential", "exp")
                units = [self._define(letter, name + "({})", unit) for unit in units]
        return units

    def _add_results(self, graph: Graph, outputs: list[_Sum]) -> None:
        """Define y or p for each prediction; of two classes, for the positive one only."""
        sums = [_combine([p.slope], [outputs[p.source]], p.shift) for p in graph.predictions]
        last = {network.layers[-1].activation for network in graph.networks}
        if graph.sums_to_one and len(outputs) > 1 and last != {"softmax"}:
            sums = self._normalize([self._clip("q", total, LEAST_PROBABILITY) for total in sums])
        elif graph.decisions and "linear" in last:
            sums = [self._clip("q", total, 0, 1) for total in sums]
        elif not graph.decisions and last != {"exponential"}:
            sums = [self._clip("q", sums[k], p.low) for k, p in enumerate(graph.predictions)]
        positives = [node.prediction for node in graph.decisions if node.prediction is not None]
        wanted = positives or range(len(sums))
        letter = "p" if graph.decisions else "y"
        for k in wanted:
            symbol = letter if len(wanted) == 1 else self._make_symbol(letter)
            self.results[symbol] = k
            self._definitions[symbol] = ("{}", sums[k])
            match list(sums[k].items()):
                case [(only, 1.0)] if only.startswith(("o", "q")):  # not o = sigmoid(...), p = o
                    self._definitions[symbol] = self._definitions[only]
                    self._slopes[symbol] = self._slopes.get(only, 1.0)

    def _normalize(self, parts: list[_Sum]) -> list[_Sum]:
        """Divide each part by the sum of all."""
        (total,) = self._define("S", "{}", _combine([1.0] * len(parts), parts))
        return [self._define("o", "{} / " + total, part) for part in parts]

    def _clip(self, letter: str, total: _Sum, low: float, high: float = math.inf) -> _Sum:
        pattern = "{}" if math.isinf(low) else f"max({{}}, {_write_number(low)})"
        pattern = pattern if math.isinf(high) else f"min({pattern}, {_write_number(high)})"
        return total if pattern == "{}" else self._define(letter, pattern, total)

    def _define(self, letter: str, pattern: str, total: _Sum) -> _Sum:
        """Add an equation for a new symbol, and return that symbol as a sum."""
        symbol = self._make_symbol(letter)
        self._definitions[symbol] = (pattern, total)
        if (name := pattern.removesuffix("({})")) in ACTIVATIONS and letter != "e":
            bound = sum(abs(factor) * self._size(s) for s, factor in total.items())
            size = max(Activation(name).output(np.array([bound]))[0], 1.0)
            self._sizes[symbol] = min(size, 100) if name == "exp" else size  # or it is far too high
            # A small error may tip a step.
            self._slopes[symbol] = {"step": 100, "exp": 100, "square": 2 * bound}.get(name, 1.0)
        elif pattern.startswith("ln"):
            self._sizes[symbol] = 10.0
        return {symbol: 1.0}

    def _size(self, term: str) -> float:
        return math.prod(self._sizes.get(symbol, 1.0) for symbol in term.split(" * "))

    def _add_variable(self, key: object, variable: _Variable) -> str:
        if key not in self._variable_symbols:
            self._variable_symbols[key] = self._make_symbol("x")
            self.variables[self._variable_symbols[key]] = variable
        return self._variable_symbols[key]

    def _make_symbol(self, letter: str) -> str:
        self._counts[letter] += 1
        return f"{letter}{self._counts[letter]}"

    def _write_equations(self, graph: Graph) -> list[str]:
        """Write the equations that a result depends on, with the digits that it needs.

        A symbol's influence is about the most that the results move, in spreads, as it moves by 1.
        It is passed back from the results like a gradient, with most slopes taken as 1.
        """
        influences: defaultdict[str, float] = defaultdict(float)
        equations: list[str] = []
        for symbol, (pattern, total) in reversed(self._definitions.items()):
            if symbol in self.results:
                # A quarter of the scale is a low guess at the spread, if the target was scaled.
                # If not, the spread is unknown, and taken to be as small as 1e-4.
                scale = graph.predictions[self.results[symbol]].slope
                is_unscaled = not graph.decisions and scale in (0, 1)
                influences[symbol] = 1e4 if is_unscaled else 4 / abs(scale)
            if not (influence := influences[symbol] * self._slopes.get(symbol, 1.0)):
                continue
            if divisor := pattern.partition(" / ")[2]:
                influences[divisor] += influence
            for term, factor in total.items():
                for s in term.split(" * "):
                    influences[s] += influence * abs(factor) * self._size(term) / self._size(s)
            step = _TOLERANCE / influence
            rounded = {s: _round_to(total[s], step / self._size(s)) for s in total}
            equations.insert(0, f"{symbol} = {pattern.format(_write_sum(rounded))}")
        return equations


def _combine(weights: list[float], sums: Sequence[_Sum], constant: float = 0.0) -> _Sum:
    """Return the weighted sum of `sums`, plus a constant."""
    total = defaultdict(float, {"": constant})
    for weight, part in zip(weights, sums, strict=True):
        for symbol, factor in part.items():
            total[symbol] += weight * factor
    return {symbol: factor for symbol, factor in total.items() if factor}


def _multiply(left: _Sum, right: _Sum) -> _Sum:
    """Return the product of two sums."""
    total: _Sum = defaultdict(float)
    for pair in product(left, right):
        term = " * ".join(sorted(filter(None, pair), key=_rank_term))
        total[term] += left[pair[0]] * right[pair[1]]
    return total


def _rank_term(term: str) -> tuple:
    """Return a term's place in a polynomial: the constant, symbols, their products, and squares."""
    symbols = [(letter, int(number)) for letter, number in re.findall(r"(\w)(\d+)", term)]
    return len(symbols), -len(set(symbols)), symbols


def _quadratic_forms(network: NetworkNode) -> Floats:
    """Return for each output the matrix M for which it is [1, x]' M [1, x] of the inputs x."""
    hidden, last = network.layers
    axes = np.column_stack([hidden.biases, hidden.weights])
    forms = axes.T @ (last.weights[:, :, None] * axes)
    forms[:, 0, 0] += last.biases
    # Products that were never fitted, as of two levels, come back as rounding errors.
    return forms * (np.abs(forms) > 3e-7 * np.abs(forms).max(axis=(1, 2), keepdims=True))


def _is_clipped(unit: LineNode) -> bool:
    return math.isfinite(unit.low) or math.isfinite(unit.high)


def _choose_origin(column: ColumnNode) -> float:
    """Return a round number to count from, where a column's values are large and close together."""
    low, high = column.trained.low, column.trained.high
    if column.kind == "date":
        return math.floor(low)
    if not 0 < high - low < abs(low) / 1000:
        return 0.0
    return round(low, -math.ceil(math.log10(high - low)))


def _round_to(number: float, step: float) -> float:
    """Round to the power of ten at or below `step`, but to no fewer than three digits."""
    return number and round(number, -math.floor(math.log10(min(step, abs(number) / 100))))


def _write_number(value: float, digits: int = 15) -> str:
    return format_exact(round_significant(value, digits), smallest=1e-4)


def _write_sum(total: _Sum) -> str:
    """Write a sum with its constant last, or a polynomial in order of degree."""
    order = sorted(total, key=_rank_term if "*" in "".join(total) else lambda term: not term)
    terms = [f"{_write_number(total[s])} * {s}".removesuffix(" * ") for s in order if total[s]]
    return " + ".join(term.removeprefix("1 * ") for term in terms or "0").replace("+ -", "- ")


def _write_wave(node: FeatureNode) -> str:
    """Write a sine wave in t by its period, such as cos(2 * pi * t / 7)."""
    is_cosine = math.isclose(node.center * node.scale, -math.pi / 2)
    t = f"({_write_sum({'t': 1, '': -node.center})})" if node.center and not is_cosine else "t"
    period = _write_number(2 * math.pi / node.scale, 12)
    return f"{'cos' if is_cosine else 'sin'}(2 * pi * {t} / {period})"


def count_terms(graph: Graph) -> int:
    """Return about how many numbers the equations will hold."""
    parts = [np.triu(_quadratic_forms(own)) for own in graph.networks if own.is_quadratic]
    layers = [layer for own in graph.networks if not own.is_quadratic for layer in own.layers]
    parts += [part for layer in layers for part in (layer.weights, layer.biases)]
    n_clipped = sum(map(_is_clipped, graph.inputs))
    return int(sum(map(np.count_nonzero, parts))) + 4 * n_clipped + len(graph.lookups)


def render_latex(graph: Graph) -> str:
    """Return a LaTeX document with the legend, the equations and remarks on them."""
    body = _render("formula.tex.j2", graph, _LATEX, "${}$", _escape_latex)
    letters = {letter for letter in body if letter > "\xff"} - set("“”")
    chinese = {letter for letter in letters if unicodedata.east_asian_width(letter) in "WF"}
    return render_template("document.tex.j2", {}, body=body, letters=letters, chinese=chinese)


def render_formula_html(model: Model, most_terms: int = 350) -> str | None:
    """Return the same as HTML in the current language, or None if the model is too large."""
    graph = build_graph(model)
    if count_terms(graph) > most_terms:
        return None
    return _render("formula.html.j2", graph, _HTML, "{}", html.escape)


def _render(
    template: str, graph: Graph, rules: list[tuple[str, str]], inline: str, escape: Callable
) -> str:
    """Fill a template. `rules` mark up mathematics, and `inline` sets it within a sentence."""

    def mark_up(plain: str) -> str:
        plain = re.sub(r"\b([a-z]\d*)\s\*\s\1\b", r"\1^2", plain)
        for pattern, replacement in rules:
            plain = re.sub(pattern, replacement, plain)
        return plain

    def write_text(text: object) -> str:
        return escape(shorten(escape_controls(str(text)), 123))

    filters: dict[str, Callable] = {
        "date": format_date,
        "markup": mark_up,
        "math": lambda plain: inline.format(mark_up(plain)),
        "number": _write_number,
        "quote": lambda text: f"“{write_text(text)}”",
        "text": write_text,
        # A line may then break only before a + or a -.
        "unbroken": lambda plain: re.sub(" (?![-+] )", "\u00a0", plain),
        "wave": _write_wave,
    }
    context = {"graph": graph, "formula": _Formula(graph), "functions": FUNCTIONS}
    return render_template(template, filters, _=gettext, pgettext=pgettext, **context)


def _escape_latex(text: str) -> str:
    """Escape special characters, and keep pairs such as -- and << from becoming one sign."""
    escaped = ""
    for letter in text:
        form, *parts = unicodedata.decomposition(letter).split(" ")
        if letter in _GREEK:
            name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
            escaped += rf"\ensuremath{{\{name.capitalize() if letter.isupper() else name}}}"
        elif letter > "\xff" and form in _LATEX_FORMS:
            escaped += _LATEX_FORMS[form] % _escape_latex("".join(chr(int(c, 16)) for c in parts))
        else:
            escaped += _LATEX_SPECIALS.get(letter, letter)
    return re.sub(r"([-<>,])(?=\1)", r"\1\\/", escaped)
