"""A graph as a workbook in which typing inputs into a row gives the prediction.

Users' text stands only in cells, never in a formula. The functions are those of Excel 2007.
"""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rich.cells import cell_len
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name, xl_range_abs
from xlsxwriter.worksheet import Worksheet

from plainprop.arrays import Floats
from plainprop.errors import Message
from plainprop.export.expressions import FEATURES, FUNCTIONS, LINE, translate, write_parameters
from plainprop.export.graph import ODD_SPACES, ColumnNode, Graph, Label, check_export_size
from plainprop.translation import N_, gettext

_MOST_COLUMNS = 16_384
_MOST_ROWS = 200
_LONGEST_FORMULA = 8_192
_SERIAL_OF_1970 = 25_569
_ROW = "§"
"""Stands for the row's number in a formula."""

_SPELLINGS = {
    "where": "IF({0}, {1}, {2})",
    "isnan": "ISTEXT({0})",  # a missing value is ""
    "exp": "EXP(MIN({0}, 700))",  # an overflow would be an error
    "log": "LN({0})",
    "lookup": "INDEX(LOOKUPS, {0} + 1)",
}
_SPELLINGS |= {name: translate(body, _SPELLINGS, x="({0})") for name, body in FUNCTIONS.items()}

# A cell's check gives 0, or a note's number from 1. From _NOT_NUMBER on, there is no prediction.
_BLANK, _FAR_OUT, _UNKNOWN_LEVEL, _NOT_NUMBER, _NOT_DATE = range(1, 6)
_NOTES = (
    N_("{name} is blank"),
    N_("{name} is far outside the training range"),
    N_("{name} has an unknown level"),
    N_("{name} is not a number"),
    N_("{name} is not a date"),
)

_CELL = {"border": 1, "border_color": "#D0D5DA", "align": "center"}
_HEADING = _CELL | {"bold": True, "text_wrap": True, "valign": "vcenter", "bg_color": "#E4E7EB"}
_RESULT = _CELL | {"bg_color": "#EAF4EC"}
_NOTE = _RESULT | {"font_color": "#9C4A00", "shrink": True, "align": "left"}

_GUIDE = N_(
    "A model exported by plainprop\n"
    "On the sheet Predict, type or paste inputs into the yellow cells. The green cells of the same "
    "row give the prediction. The first row is an example, made of each input's middle value or "
    "commonest level. The list below says what the model was trained on.\n"
    "Leave a cell blank where a value is missing. The note names a blank, an unknown level or a "
    "value far outside the training range, since these make a prediction less sure.\n"
    "For more rows, select the whole last row by its number and copy it down.\n"
    "Every step is a live formula, in the hidden columns to the right: click + above them. They "
    "refer to the sheets Weights and Lists. There are no macros."
)


@dataclass
class _SheetColumn:
    """A column of the sheet Predict, which has the same formula in every row. Inputs have none."""

    position: int
    heading: str
    formula: str
    style: dict | None

    def __str__(self) -> str:
        """Return how a formula refers to this column's cell in its own row."""
        return xl_col_to_name(self.position) + _ROW


def render_workbook(graph: Graph) -> bytes:
    """Return the content of an .xlsx file with the sheets Predict, Guide, Weights and Lists."""
    file = io.BytesIO()
    book = Workbook(file, {"in_memory": True})
    _WorkbookBuilder(book, graph).write_predict_sheet()
    book.close()
    return file.getvalue()


class _WorkbookBuilder:
    """Lays the graph out as one row of formulas, and writes the weights and lists that they use."""

    def __init__(self, book: Workbook, graph: Graph) -> None:
        self.book = book
        self.graph = graph
        self.sheets = {n: book.add_worksheet(n) for n in ("Predict", "Guide", "Weights", "Lists")}
        for sheet in self.sheets.values():  # text never becomes a formula or a link
            sheet.add_write_handler(str, Worksheet.write_string)
        self.heading = book.add_format(_HEADING)
        self.columns: list[_SheetColumn] = []
        self.lists: list[tuple[str, Sequence[Label]]] = []
        self.n_units = 0
        self._write_guide()
        self.sheets["Weights"].write_row(0, 0, ["unit", "bias", "weights"], self.heading)
        self.sheets["Weights"].set_column(0, 0, 22)
        self.sheets["Lists"].set_column(0, _MOST_COLUMNS - 1, 20)

        bold = _RESULT | {"bold": True}
        self.labels = [self._add(f"predicted_{d.name}", style=bold) for d in graph.decisions]
        # Many probabilities would push the inputs out of sight, so those come after them.
        in_front = not graph.decisions or len(graph.decisions) + len(graph.predictions) <= 4
        self.results = self._add_results() if in_front else []
        self.note = self._add("note", style=_NOTE)
        self.inputs = [self._add(column.name, style=_CELL) for column in graph.columns]
        self.results = self.results or self._add_results()
        values = {k: self._add_value(graph.columns[k], self.inputs[k]) for k in graph.used_columns}
        checks = [self._add_check(graph.columns[k], x) for k, x in values.items()]
        self._fill_results(self._add_predictions(values), checks)

    def _write_guide(self) -> None:
        sheet, columns = self.sheets["Guide"], self.graph.columns
        paragraphs = gettext(_GUIDE).splitlines()
        wrapped = self.book.add_format({"text_wrap": True, "valign": "top"})
        sheet.set_column(0, 0, _fit_width(*(column.name for column in columns)))
        sheet.set_column(1, 1, 90)
        for row, paragraph in enumerate(paragraphs):
            sheet.merge_range(row, 0, row, 1, paragraph, wrapped)
            sheet.set_row(row, 15 * (cell_len(paragraph) // 100 + 2))
        header = [gettext("Input"), gettext("What to type")]
        sheet.write_row(len(paragraphs), 0, header, self.heading)
        for k, column in enumerate(columns):
            sheet.write_row(len(paragraphs) + 1 + k, 0, [column.name, self._hint(k)], wrapped)

    def _hint(self, k: int) -> str:
        """Say what input k takes."""
        column = self.graph.columns[k]
        if k not in self.graph.used_columns:
            return gettext("The model does not use this input.")
        if column.is_time:
            return gettext("Trained on {values}. Type it as h:mm.", values=column.hint)
        return gettext("Trained on {values}", values=column.hint)

    def _add(self, heading: str, formula: str = "", style: dict | None = None) -> _SheetColumn:
        """Add a column to the sheet Predict. Without a style, it is hidden."""
        self.columns.append(_SheetColumn(len(self.columns), heading, formula, style))
        return self.columns[-1]

    def _add_results(self) -> list[_SheetColumn]:
        if self.graph.decisions:
            style = _RESULT | {"num_format": "0.0000"}
            return [self._add(f"probability_{label}", style=style) for label in self.graph.labels]
        targets = zip(self.graph.labels, self.graph.predictions, strict=True)
        return [self._add(f"predicted_{name}", style=_style_number(n.slope)) for name, n in targets]

    def _add_list(self, heading: str, items: Sequence[Label]) -> str:
        """Put a list on the sheet Lists, once, and return its range."""
        if (heading, items) not in self.lists:
            self.sheets["Lists"].write(0, len(self.lists), heading, self.heading)
            self.sheets["Lists"].write_column(1, len(self.lists), items)
            self.lists.append((heading, items))
        column = self.lists.index((heading, items))
        return f"Lists!{xl_range_abs(1, column, max(len(items), 1), column)}"

    def _add_value(self, column: ColumnNode, cell: _SheetColumn) -> _SheetColumn:
        """Read an input as a number, a level's position or a day; "" if missing; or an error."""
        text = str(self._add(f"{column.name}: text", _tidy_text(cell)))
        if column.kind == "category":
            lower = column.folded_spellings | {s.lower(): k for s, k in column.spellings.items()}
            lower = {} if column.format.is_exact else lower
            exact = self._look_up(text, f"{column.name}: spellings", column.spellings)
            loose = self._look_up(f"LOWER({text})", f"{column.name}: lower case", lower)
            value = f"IF({exact} > 0, {exact}, {loose}) - 1"
        else:
            value = _read_number(column, cell, text)
            text = f"LOWER({text})"
        missing = self._add_list("Missing values", [word for word in column.missing_words if word])
        is_missing = f'OR({text} = "", SUMPRODUCT(EXACT({text}, {missing}) * 1) > 0)'
        return self._add(f"{column.name}: value", f'IF({is_missing}, "", {value})')

    def _look_up(self, text: str, heading: str, spellings: dict[str, int]) -> str:
        """Find a level, from 1, with EXACT: MATCH would ignore case, and take * for a wildcard."""
        texts = self._add_list(heading, list(spellings))
        numbers = self._add_list(f"{heading}: number", [1 + k for k in spellings.values()])
        return f"SUMPRODUCT(EXACT({text}, {texts}) * {numbers})"

    def _add_check(self, column: ColumnNode, x: _SheetColumn) -> _SheetColumn:
        if column.kind == "category":
            odd = f"IF({x} < 0, {_UNKNOWN_LEVEL}, 0)"
        else:
            least, most = np.clip(column.usual, -1e300, 1e300)  # Excel has no infinity
            odd = f"IF(OR({x} < {least}, {x} > {most}), {_FAR_OUT}, 0)"
        fault = _NOT_DATE if column.kind == "date" else _NOT_NUMBER
        return self._add(column.name, f'IFERROR(IF({x} = "", {_BLANK}, {odd}), {fault})')

    def _add_predictions(self, values: dict[int, _SheetColumn]) -> list[str]:
        """Add the features, inputs and networks, and return a formula for each prediction."""
        graph = self.graph
        if graph.lookups.size:
            effects = self._add_list("Effects of levels", graph.lookups.tolist())
            self.book.define_name("LOOKUPS", f"={effects}")
        features = [
            self._add(f"feature {k}", _write(FEATURES[node.kind], values[node.column], node))
            for k, node in enumerate(graph.features, 1)
        ]
        inputs = [
            self._add(f"input {k}", _write(LINE, features[node.source], node))
            for k, node in enumerate(graph.inputs, 1)
        ]
        outputs = []
        for n, network in enumerate(graph.networks, 1):
            units = inputs
            for k, layer in enumerate(network.layers, 1):
                weights = layer.weights
                if k == 1:  # a range has no holes, so the inputs that it passes over get zeros
                    weights = np.zeros((len(weights), len(inputs)))
                    weights[:, network.inputs] = layer.weights
                rows = np.column_stack([layer.biases, weights])
                units = self._add_layer(f"net {n} layer {k}", layer.activation, rows, units)
            outputs.append([f"{network.ensemble_weight} * {unit}" for unit in units])
        predictions = []
        for label, node in zip(graph.labels, graph.predictions, strict=True):
            total = " + ".join(units[node.source] for units in outputs)
            predictions.append(self._add(f"output: {label}", _write(LINE, f"({total})", node)))
        divisor = f" / SUM({_span(predictions)})" if graph.sums_to_one else ""
        return [f"{column}{divisor}" for column in predictions]

    def _add_layer(
        self, name: str, activation: str, rows: Floats, sources: list[_SheetColumn]
    ) -> list[_SheetColumn]:
        """Add a layer's units. Each of the `rows` is a unit's bias, and then its weights."""
        is_softmax = activation == "softmax"
        pattern = _write("x" if is_softmax else f"{activation}(x)", "{0}")
        units = []
        for k, numbers in enumerate(rows.tolist(), 1):
            self.n_units += 1
            row = self.n_units
            self.sheets["Weights"].write_row(row, 0, [f"{name} unit {k}", *numbers])
            own = xl_range_abs(row, 2, row, len(numbers))
            net_input = f"SUMPRODUCT({_span(sources)}, Weights!{own}) + Weights!$B${row + 1}"
            units.append(self._add(f"{name} unit {k}", pattern.format(net_input)))
        if not is_softmax:
            return units
        largest = self._add(f"{name}: largest", f"MAX({_span(units)})")
        total = self._add(f"{name}: sum", f"SUMPRODUCT(EXP({_span(units)} - {largest}))")
        return [
            self._add(f"{u.heading}: softmax", f"EXP({u} - {largest}) / {total}") for u in units
        ]

    def _fill_results(self, predictions: list[str], checks: list[_SheetColumn]) -> None:
        """Show the results; but nothing in an empty row, and only the note beside a faulty cell."""
        is_empty = f"COUNTA({_span(self.inputs)}) = 0"
        worst = self._add("worst check", f"MAX({_span(checks)})")
        results, choices = _span(self.results), []
        for decision in self.graph.decisions:
            position = f"MATCH(MAX({results}), {results}, 0)"
            if decision.prediction is not None:
                threshold = self._add_list("Threshold", [self.graph.threshold])
                position = f"IF({self.results[decision.prediction]} >= {threshold}, 2, 1)"
            labels = self._add_list(f"{decision.name}: labels", decision.labels)
            choices.append(f"INDEX({labels}, {position})")
        for column, formula in zip(self.results + self.labels, predictions + choices, strict=True):
            column.formula = f'IF(OR({is_empty}, {worst} >= {_NOT_NUMBER}), "", {formula})'
        name = f"INDEX({_span(checks).replace(_ROW, '$1')}, MATCH({worst}, {_span(checks)}, 0))"
        notes = self._add_list("Notes", [gettext(note, name="#") for note in _NOTES])
        note = f'SUBSTITUTE(INDEX({notes}, {worst}), "#", {name})'
        self.note.formula = f'IF(OR({is_empty}, {worst} = 0), "", {note})'

    def write_predict_sheet(self) -> None:
        """Write the columns, in as many tens of rows as make about 40,000 formulas."""
        sheet, n_columns = self.sheets["Predict"], len(self.columns)
        check_export_size(n_columns, _MOST_COLUMNS, Message("columns of formulas"), ".xlsx")
        longest = max(len(c.formula.replace(_ROW, str(sheet.xls_rowmax))) for c in self.columns)
        check_export_size(longest, _LONGEST_FORMULA, Message("characters in one formula"), ".xlsx")
        n_rows = min(max(4_000 // n_columns * 10, 10), _MOST_ROWS)
        for k in range(len(self.inputs)):
            self._write_input(k, n_rows)
        green = self.book.add_format(_HEADING | {"bg_color": "#BFE0C6"})
        for column in filter(lambda column: column.formula, self.columns):
            k, style = column.position, column.style and self.book.add_format(column.style)
            sheet.write(0, k, column.heading, green if style else self.heading)
            for row in range(1, n_rows + 1):
                # With no saved value, a program must calculate the cell, not show a stale one.
                sheet.write_formula(row, k, column.formula.replace(_ROW, str(row + 1)), style, "")
            width = 38 if column is self.note else _fit_width(column.heading)
            sheet.set_column(k, k, width, None, {} if style else {"level": 1, "hidden": True})
        sheet.set_column(n_columns, n_columns, None, None, {"collapsed": True})
        sheet.set_row(0, 32)
        first = self.inputs[0].position
        sheet.freeze_panes(1, first - 1 if first <= 4 else 0)
        sheet.set_selection(1, first, 1, first)

    def _write_input(self, k: int, n_rows: int) -> None:
        """Write input k's column: empty cells to type in, with an example in the first."""
        sheet, column, at = self.sheets["Predict"], self.graph.columns[k], self.inputs[k].position
        number_format, example = _choose_input_format(column)
        heading, cells = _HEADING, _CELL
        if k in self.graph.used_columns:
            heading, cells = _HEADING | {"bg_color": "#FFE9A3"}, _CELL | {"bg_color": "#FFFBE6"}
        style = self.book.add_format(cells | {"num_format": number_format})
        sheet.write(0, at, column.name, self.book.add_format(heading))
        sheet.write_column(1, at, [example] + [None] * (n_rows - 1), style)
        sheet.set_column(at, at, _fit_width(column.name, number_format, *column.trained.levels))
        rule: dict[str, object] = {"validate": "any", "input_message": self._hint(k)[:250]}
        if column.trained.levels:
            levels = self._add_list(column.name, column.trained.levels)
            rule |= {"validate": "list", "source": f"={levels}", "show_error": False}
        sheet.data_validation(1, at, n_rows, at, rule)


def _span(columns: Sequence[_SheetColumn]) -> str:
    return f"{columns[0]}:{columns[-1]}"


def _write(expression: str, x: object, node: object = None) -> str:
    """Write one of the graph's expressions as a formula of `x` and of a node's numbers."""
    numbers = write_parameters(node) if node else {}
    return translate(expression, _SPELLINGS, x=x, **numbers).upper().replace("==", "=")


def _tidy_text(cell: _SheetColumn) -> str:
    """Return a formula for a cell as text with its spaces tidied. An error such as #N/A is ""."""
    text = f'IF(ISLOGICAL({cell}), IF({cell}, "true", "false"), {cell} & "")'
    for space in ODD_SPACES:
        spelled = f"CHAR({ord(space)})" if space < " " else f'"{space}"'
        text = f'SUBSTITUTE({text}, {spelled}, " ")'
    return f'IFERROR(TRIM({text}), "")'


def _read_number(column: ColumnNode, cell: _SheetColumn, text: str) -> str:
    """Return a formula for a number, for days since 1970, or for hours."""
    number = f"IF(ISNUMBER({cell}), {cell}, VALUE({text}))"
    if column.kind == "date":
        number += f" - {_SERIAL_OF_1970}"
    elif column.is_time:
        number += " * 24"
    is_missing = ", ".join(f"{number} = {x}" for x in column.missing_numbers)
    return f'IF(OR({is_missing}), "", {number})' if is_missing else number


def _choose_input_format(column: ColumnNode) -> tuple[str, Label | None]:
    """Return an input's number format, and its typical value as a workbook holds it."""
    typical, levels = column.trained.typical, column.trained.levels
    if column.kind == "category":
        return "@", levels[int(typical)] if levels else None  # as text, 007 stays 007
    if column.kind == "date":
        number_format = "yyyy-mm-dd" if column.trained.is_whole else "yyyy-mm-dd hh:mm"
        return number_format, typical + _SERIAL_OF_1970
    return ("[h]:mm:ss", typical / 24) if column.is_time else ("General", typical)


def _style_number(scale: float) -> dict:
    """Show a prediction to four digits of the target's spread, if its scale tells that."""
    if scale == 1 or not 1e-6 < abs(scale) < 1e12:
        return _RESULT | {"bold": True}
    decimals = max(3 - math.floor(math.log10(abs(scale))), 0)
    return _RESULT | {"bold": True, "num_format": f"{0:.{decimals}f}"}


def _fit_width(*texts: str) -> int:
    """Return a column width that fits these texts, within reason."""
    return min(max(*map(cell_len, texts), 8) + 3, 32)
