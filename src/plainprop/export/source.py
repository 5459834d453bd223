"""A graph as Python, C or MATLAB source."""

import re
from collections.abc import Callable, Iterable
from functools import partial

import jinja2
import numpy as np

from plainprop.arrays import Floats
from plainprop.errors import PlainpropError
from plainprop.export.expressions import FEATURES, FUNCTIONS, LINE, translate, write_parameters
from plainprop.export.graph import ODD_SPACES, ColumnNode, Graph, Label
from plainprop.formatting import escape_controls, shorten
from plainprop.translation import use_language

_ITEMS_A_LINE = 6
# Python's exp raises an error where it overflows.
_PYTHON = {
    "where": "({1} if {0} else {2})",
    "exp": "exp(min({0}, 700))",
    "lookup": "_LOOKUPS[int({0})]",
}
_C = {
    "where": "({0} ? {1} : {2})",
    "abs": "fabs({0})",
    "min": "fmin({0}, {1})",
    "max": "fmax({0}, {1})",
    "lookup": "lookups[(int)({0})]",
}


def render_template(name: str, filters: dict[str, Callable], /, **context: object) -> str:
    """Fill a template. Nothing is escaped unasked: users' text must go through a filter."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("plainprop.export"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(filters)
    return environment.get_template(name).render(context)


@use_language("en")  # as the comments around the columns' hints are
def render_source(graph: Graph, suffix: str, stem: str) -> str:
    """Return the code of the file with this stem, and the suffix .py, .c or .m."""
    literal, code = {
        ".py": (repr, partial(translate, spellings=_PYTHON)),
        ".c": (_write_c_string, partial(translate, spellings=_C, x="(x)")),  # a macro's body
        ".m": (_write_matlab_value, lambda text: re.sub(r" ([*/]) ", r" .\1 ", text)),
    }[suffix]
    filters: dict = {"literal": literal, "code": code, "comment": _write_comment}
    filters |= {"numbers": _list_weights, "listed": _list_items}
    filters["parameters"] = lambda node: ", ".join(write_parameters(node).values())
    definitions = {f"{name}(x)": body for name, body in FUNCTIONS.items()}
    definitions |= {f"{kind}(x, center, scale, fill)": body for kind, body in FEATURES.items()}
    definitions["clipped_line(x, slope, shift, low, high)"] = LINE
    used, prefix = graph.used_columns, _to_identifier(stem) or "model"
    source = render_template(
        f"model{suffix}.j2",
        filters,
        graph=graph,
        name=stem,
        prefix=prefix if prefix[0].isalpha() else f"model_{prefix}",
        members=_name_struct_members(graph.columns),
        used=used,
        categories={k: column for k, column in used.items() if column.kind == "category"},
        kinds={column.kind for column in used.values()},
        folds=_list_case_folds(used.values()),
        definitions=definitions,
        n_outputs=len(graph.layers[-1].biases),
        widest=max(max(layer.weights.shape) for layer in graph.layers),
        odd_spaces=ODD_SPACES,
    )
    if suffix != ".m":
        return source
    words = re.findall(r"\w+", re.sub(r"'.*?'|%.*", "", source))
    if not re.fullmatch("[a-zA-Z][a-zA-Z0-9_]{0,62}", stem) or words.count(stem) > 1:
        raise PlainpropError(
            'MATLAB calls a function by its file\'s name, and "{name}" is taken or is not a valid '
            "name. Use ASCII letters, digits and _, with a letter first, such as my_model.m.",
            name=stem,
        )
    return source.replace(",\n ", ", ...\n ")


def _list_weights(weights: Floats, indent: int) -> str:
    """List weights with the digits that `predict` itself uses, which are those of float32."""
    return _list_items(weights.astype(np.float32).astype(str), indent)


def _list_items(items: Iterable[object], indent: int) -> str:
    texts = list(map(str, items))
    lines = (", ".join(texts[k : k + _ITEMS_A_LINE]) for k in range(0, len(texts), _ITEMS_A_LINE))
    return f",\n{' ' * indent}".join(lines)


def _list_case_folds(columns: Iterable[ColumnNode]) -> dict[str, str]:
    """Return as much of `str.casefold` as these columns' levels need, since C lacks it."""
    needed = {letter for column in columns for text in column.folded_spellings for letter in text}
    letters = map(chr, range(0x20000 if needed else 0))  # no later plane has letter case
    folds = {letter: letter.casefold() for letter in letters if letter.casefold() != letter}
    return {letter: folded for letter, folded in folds.items() if needed.issuperset(folded)}


def _to_identifier(name: str) -> str:
    """Join a name's words with _. A letter beyond ASCII becomes its code point, such as u8d37."""
    spelled = "".join(letter if letter.isascii() else f" u{ord(letter):04x} " for letter in name)
    return "_".join(re.findall("[a-z0-9]+", spelled.lower()))


def _name_struct_members(columns: list[ColumnNode]) -> list[str]:
    """Name a member for each column. The x keeps it clear of keywords and macros."""
    members: list[str] = []
    for k, column in enumerate(columns, 1):
        words = _to_identifier(column.name)[:40] if column.name.isascii() else ""
        members.append(f"x_{words}" if words and f"x_{words}" not in members else f"x{k}")
    return members


def _write_c_string(text: object) -> str:
    """Write UTF-8 bytes, whatever the compiler takes the source for. ? could begin a trigraph."""
    plain = set(range(32, 127)) - set(b'"\\?')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in str(text).encode()) + '"'


def _write_matlab_value(value: Label) -> str:
    """Write a number, printable ASCII in quotes, or any other text as its bytes."""
    if not isinstance(value, str):
        return str(value).lower()
    if value.isascii() and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return f"utf8({list(value.encode())})"


def _write_comment(text: str) -> str:
    """Put text on one line, with a space within each */, /* and ??, which would upset C."""
    line = shorten(escape_controls(text), 200)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line)
