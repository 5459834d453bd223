"""A graph as a workbook in which typing inputs into a row gives the prediction.

Users' text stands only in cells, never in a formula. The functions are those of Excel 2007.
"""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from rich.cells import cell_len
from xlsxwriter import Workbook
from xlsxwriter.format import Format
from xlsxwriter.utility import xl_col_to_name, xl_range_abs, xl_rowcol_to_cell
from xlsxwriter.worksheet import Worksheet

from plainprop.export.graph import (
    ODD_SPACES,
    ColumnNode,
    DecisionNode,
    Graph,
    Label,
    LayerNode,
    NetworkNode,
    check_export_size,
)
from plainprop.export.source import Syntax, write_affine, write_literal
from plainprop.kernels.layout import LEAST_PROBABILITY

_MOST_COLUMNS = 16_384
_LONGEST_FORMULA = 8_192
_LAST_ROW = 1_048_576
_SERIAL_OF_1970 = 25_569
_ROW = "§"
"""Stands for the row's number in a formula."""

_SYNTAX = Syntax(
    choose="IF({0}, {1}, {2})",
    indicator="IF({0}, 1, 0)",
    is_known="AND(ISNUMBER({0}), {0} >= 0)",
    is_missing="NOT(ISNUMBER({0}))",
    equals="{0} = {1}",
    clip="MIN(MAX({0}, {1}), {2})",
    squash="{0} / SQRT(1 + {0}^2 / 9)",
    sine="SIN({0})",
)
_ACTIVATIONS = {
    "sigmoid": "(1 + TANH(({0}) / 2)) / 2",  # unlike EXP, this cannot overflow
    "tanh": "TANH({0})",
    "relu": "MAX({0}, 0)",
    "step": "IF({0} >= 0, 1, 0)",
    "linear": "{0}",
}
# A cell's check gives 0, or a note's number from 1. From _NOT_NUMBER on, there is no prediction.
_BLANK, _FAR_OUT, _UNKNOWN_LEVEL, _NOT_NUMBER, _NOT_DATE = range(1, 6)
_NOTES = (
    '" is blank", " is far outside the training range", " has an unknown level", '
    '" is not a number", " is not a date"'
)

_BORDER = {"border": 1, "border_color": "#D0D5DA"}
_CENTERED = _BORDER | {"align": "center"}
_HEADING = _CENTERED | {"bold": True, "text_wrap": True, "valign": "vcenter", "bg_color": "#E4E7EB"}
_RESULT = _CENTERED | {"bg_color": "#EAF4EC"}

_GUIDE = (
    "On the sheet Predict, type or paste inputs into the yellow cells. The green cells of the same "
    "row give the prediction. The first row is an example, made of each input's middle value or "
    "commonest level.",
    "Leave a cell blank where a value is missing. The note names a blank, an unknown level or a "
    "value far outside the training range, since these make a prediction less sure.",
    "{rows} rows are ready. For more, select the whole last row by its number and copy it down.",
    "Every step is a live formula, in the hidden columns to the right: click + above them. They "
    "refer to the sheets Weights and Lists. There are no macros.",
)

_Role = Literal["input", "label", "prediction", "note", "hidden"]


@dataclass
class _SheetColumn:
    """A column of the sheet Predict, which has the same formula in every row."""

    position: int
    heading: str
    role: _Role
    formula: str

    @property
    def cell(self) -> str:
        return xl_col_to_name(self.position) + _ROW


def _span(columns: Sequence[_SheetColumn]) -> str:
    return f"{columns[0].cell}:{columns[-1].cell}"


class _SheetFormulas:
    """The graph as one row of formulas, with the weights and lists that they refer to."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.columns: list[_SheetColumn] = []
        self.weights: list[tuple[str, list[float]]] = []
        """A row for each unit: its name, then its bias and its weights."""
        self.lists: list[tuple[str, Sequence[Label]]] = []
        """A column for each list, under its heading."""
        self.drop_downs: dict[int, str] = {}
        """For each category, the range of its levels."""

        self.labels = [self._add(f"predicted_{d.name}", role="label") for d in graph.decisions]
        prefix = "probability" if graph.decisions else "predicted"
        headings = [f"{prefix}_{node.label}" for node in graph.predictions]
        # Many probabilities would push the inputs out of sight, so those come after them.
        in_front = not graph.decisions or len(graph.decisions) + len(headings) <= 4
        self.results = [self._add(heading, role="prediction") for heading in headings if in_front]
        self.note = self._add("note", role="note")
        self.inputs = [self._add(column.name, role="input") for column in graph.columns]
        if not in_front:
            self.results = [self._add(heading, role="prediction") for heading in headings]
        values = {k: self._add_value(k) for k in graph.used_columns}
        predictions = self._add_predictions(values)
        self._fill_visible(predictions, [self._add_check(k, x) for k, x in values.items()])

    def _add(self, heading: str, formula: str = "", role: _Role = "hidden") -> _SheetColumn:
        self.columns.append(_SheetColumn(len(self.columns), heading, role, formula))
        return self.columns[-1]

    def _add_list(self, heading: str, items: Sequence[Label], most: int | None = None) -> str:
        """Put a list on the sheet Lists, once, and return the range of its first `most` items."""
        if (heading, items) not in self.lists:
            self.lists.append((heading, items))
        column = self.lists.index((heading, items))
        return f"Lists!{xl_range_abs(1, column, max(len(items[:most]), 1), column)}"

    def _add_value(self, k: int) -> str:
        """Read input k as a number, a level's position or a day; "" if missing; or an error."""
        column, cell = self.graph.columns[k], self.inputs[k].cell
        text = self._add(f"{column.name}: text", _tidy_text(cell)).cell
        if column.kind == "category":
            value = self._look_up_level(k, text)
            words = "Gaps among levels"
        else:
            value = _read_number(column, cell, text)
            words = "Gaps among numbers"
            text = f"LOWER({text})"
        missing = self._add_list(words, [word for word in column.missing_words if word])
        is_missing = f'OR({text} = "", SUMPRODUCT(EXACT({text}, {missing}) * 1) > 0)'
        return self._add(f"{column.name}: value", f'IF({is_missing}, "", {value})').cell

    def _look_up_level(self, k: int, text: str) -> str:
        """Find a level with EXACT: MATCH would ignore letter case, and take * for a wildcard."""

        def look_up(heading: str, typed: str, spellings: dict[str, int]) -> str:
            texts = self._add_list(heading, list(spellings))
            numbers = self._add_list(f"{heading}: number", [1 + at for at in spellings.values()])
            return f"SUMPRODUCT(EXACT({typed}, {texts}) * {numbers})"

        column = self.graph.columns[k]
        lower = column.folded_spellings | {s.lower(): at for s, at in column.spellings.items()}
        exact = look_up(column.name, text, column.spellings)
        loose = look_up(f"{column.name}: lower case", f"LOWER({text})", lower)
        if n_levels := len(column.trained.levels):
            self.drop_downs[k] = self._add_list(column.name, list(column.spellings), n_levels)
        return f"IF({exact} > 0, {exact}, {loose}) - 1"

    def _add_check(self, k: int, x: str) -> _SheetColumn:
        column = self.graph.columns[k]
        if column.kind == "category":
            odd = "0" if column.trained.has_rare_levels else f"IF({x} < 0, {_UNKNOWN_LEVEL}, 0)"
        else:
            least, most = map(write_literal, column.usual)
            odd = f"IF(OR({x} < {least}, {x} > {most}), {_FAR_OUT}, 0)"
        fault = _NOT_DATE if column.kind == "date" else _NOT_NUMBER
        return self._add(column.name, f'IFERROR(IF({x} = "", {_BLANK}, {odd}), {fault})')

    def _add_predictions(self, values: dict[int, str]) -> list[str]:
        """Add the features, inputs and networks, and return a formula for each prediction."""
        graph = self.graph
        features = [
            self._add(f"signal {k}", _SYNTAX.write_feature(node, values[node.column]))
            for k, node in enumerate(graph.features, 1)
        ]
        inputs = [
            self._add(f"input {k}", _SYNTAX.write_input(node, features[node.feature].cell))
            for k, node in enumerate(graph.inputs, 1)
        ]
        outputs = [
            (network.ensemble_weight, self._add_network(f"net {k}", network, inputs))
            for k, network in enumerate(graph.networks, 1)
        ]
        predictions = []
        for node in graph.predictions:
            parts = [write_affine(weight, units[node.output].cell) for weight, units in outputs]
            line = write_affine(node.scale, f"({' + '.join(parts)})", node.shift)
            if graph.decisions:
                line = f"MAX({line}, {LEAST_PROBABILITY})"
                line = line if graph.sums_to_one else f"MIN({line}, 1 - {LEAST_PROBABILITY})"
            predictions.append(self._add(f"answer: {node.label}", line))
        divisor = f" / SUM({_span(predictions)})" if graph.sums_to_one else ""
        return [column.cell + divisor for column in predictions]

    def _add_network(
        self, name: str, network: NetworkNode, units: list[_SheetColumn]
    ) -> list[_SheetColumn]:
        # A range has no holes, so the inputs that this network passes over get weights of 0.
        first, *others = network.layers
        weights = np.zeros((len(first.biases), len(units)))
        weights[:, network.inputs] = first.weights
        for k, layer in enumerate([replace(first, weights=weights), *others], 1):
            units = self._add_layer(f"{name} layer {k}", layer, _span(units))
        return units

    def _add_layer(self, name: str, layer: LayerNode, sources: str) -> list[_SheetColumn]:
        net_inputs = {}
        for k, (weights, bias) in enumerate(zip(layer.weights, layer.biases, strict=True), 1):
            unit = f"{name} unit {k}"
            self.weights.append((unit, [float(bias), *weights.tolist()]))
            row = len(self.weights)
            span = xl_range_abs(row, 2, row, len(weights) + 1)
            bias_cell = xl_rowcol_to_cell(row, 1, row_abs=True, col_abs=True)
            net_inputs[unit] = f"SUMPRODUCT({sources}, Weights!{span}) + Weights!{bias_cell}"
        pattern = _ACTIVATIONS.get(layer.activation)
        if pattern is None:  # SiLU and softmax use a net input twice, so it gets a column
            nets = [self._add(f"{unit}: net input", total) for unit, total in net_inputs.items()]
            net_inputs = {unit: net.cell for unit, net in zip(net_inputs, nets, strict=True)}
            pattern = "{0} * " + _ACTIVATIONS["sigmoid"]
            if layer.activation == "softmax":
                largest = self._add(f"{name}: largest", f"MAX({_span(nets)})").cell
                total = self._add(
                    f"{name}: sum", f"SUMPRODUCT(EXP({_span(nets)} - {largest}))"
                ).cell
                pattern = f"EXP({{0}} - {largest}) / {total}"
        return [self._add(unit, pattern.format(net)) for unit, net in net_inputs.items()]

    def _fill_visible(self, predictions: list[str], checks: list[_SheetColumn]) -> None:
        """Show the results; but nothing in an empty row, and only the note beside a faulty cell."""
        is_empty = f"COUNTA({_span(self.inputs)}) = 0"
        worst = self._add("worst check", f"MAX({_span(checks)})").cell
        is_idle = f"OR({is_empty}, {worst} > {_NOT_NUMBER - 1})"
        formulas = [*predictions, *map(self._choose_label, self.graph.decisions)]
        for column, formula in zip(self.results + self.labels, formulas, strict=True):
            column.formula = f'IF({is_idle}, "", {formula})'
        name = f"INDEX({_span(checks).replace(_ROW, '$1')}, MATCH({worst}, {_span(checks)}, 0))"
        note = f"{name} & CHOOSE({worst}, {_NOTES})"
        self.note.formula = f'IF(OR({is_empty}, {worst} = 0), "", {note})'

    def _choose_label(self, decision: DecisionNode) -> str:
        labels = self._add_list(f"{decision.name}: labels", decision.labels)
        if decision.prediction is None:
            return f"INDEX({labels}, MATCH(MAX({_span(self.results)}), {_span(self.results)}, 0))"
        threshold = self._add_list("Threshold", [self.graph.threshold])
        return f"INDEX({labels}, IF({self.results[decision.prediction].cell} >= {threshold}, 2, 1))"


def _tidy_text(cell: str) -> str:
    """Return a formula for a cell as text with its spaces tidied. An error such as #N/A is ""."""
    text = f'IF(ISLOGICAL({cell}), IF({cell}, "true", "false"), {cell} & "")'
    for space in ODD_SPACES:
        spelled = f"CHAR({ord(space)})" if space < " " else f'"{space}"'
        text = f'SUBSTITUTE({text}, {spelled}, " ")'
    return f'IFERROR(TRIM({text}), "")'


def _read_number(column: ColumnNode, cell: str, text: str) -> str:
    """Return a formula for a number, for days since 1970, or for hours."""
    number = f"IF(ISNUMBER({cell}), {cell}, VALUE({text}))"
    if column.kind == "date":
        number += f" - {_SERIAL_OF_1970}"
    elif column.is_time:
        number += " * 24"
    is_missing = ", ".join(f"{number} = {write_literal(x)}" for x in column.missing_numbers)
    return f'IF(OR({is_missing}), "", {number})' if is_missing else number


def render_workbook(graph: Graph) -> bytes:
    """Return the content of an .xlsx file with the sheets Predict, Guide, Weights and Lists."""
    formulas = _SheetFormulas(graph)
    check_export_size(len(formulas.columns), _MOST_COLUMNS, "columns of formulas", ".xlsx")
    longest = max(len(column.formula.replace(_ROW, str(_LAST_ROW))) for column in formulas.columns)
    check_export_size(longest, _LONGEST_FORMULA, "characters in one formula", ".xlsx")
    n_rows = _count_rows(len(formulas.columns))
    file = io.BytesIO()
    with Workbook(file, {"in_memory": True}) as book:
        _write_predict_sheet(book, formulas, n_rows)
        _write_guide_sheet(book, graph, n_rows)
        _write_data_sheets(book, formulas)
    return file.getvalue()


def _count_rows(n_columns: int) -> int:
    """Return how many rows to make ready: in tens, for about 40,000 formulas in all."""
    return min(max(40_000 // n_columns // 10 * 10, 10), 200)


def _write_cell(sheet: Worksheet, row: int, column: int, value: Label, style: Format) -> None:
    """Write a value as what it is. Text never becomes a formula, a link or markup."""
    if not isinstance(value, str):
        sheet.write(row, column, value, style)
    elif value.startswith("<r>"):  # XlsxWriter would pass this through as XML
        sheet.write_rich_string(row, column, value[:1], value[1:2], value[2:], style)
    else:
        sheet.write_string(row, column, value, style)


def _write_predict_sheet(book: Workbook, formulas: _SheetFormulas, n_rows: int) -> None:
    sheet = book.add_worksheet("Predict")
    styles = {column.position: _RESULT | {"bold": True} for column in formulas.labels}
    note = {"font_color": "#9C4A00", "shrink": True, "align": "left"}
    styles[formulas.note.position] = _RESULT | note
    for column, node in zip(formulas.results, formulas.graph.predictions, strict=True):
        number = {"bold": True, "num_format": _choose_decimals(node.scale)}
        styles[column.position] = _RESULT | (
            {"num_format": "0.0000"} if formulas.labels else number
        )
    gray = book.add_format(_HEADING)
    green = book.add_format(_HEADING | {"bg_color": "#BFE0C6"})
    for k, column in enumerate(formulas.columns):
        if column.role == "input":
            _write_input(book, sheet, formulas, k - formulas.inputs[0].position, n_rows)
            continue
        _write_cell(sheet, 0, k, column.heading, gray if column.role == "hidden" else green)
        style = None if column.role == "hidden" else book.add_format(styles[k])
        for row in range(1, n_rows + 1):
            # With no saved value, a program must calculate the cell rather than show a stale one.
            sheet.write_formula(row, k, column.formula.replace(_ROW, str(row + 1)), style, "")
        if column.role != "hidden":
            sheet.set_column(k, k, 38 if column.role == "note" else _fit_width(column.heading))
    n_columns = len(formulas.columns)
    n_visible = sum(column.role != "hidden" for column in formulas.columns)
    first_input = formulas.inputs[0].position
    sheet.set_column(n_visible, n_columns - 1, 14, None, {"level": 1, "hidden": True})
    sheet.set_column(n_columns, n_columns, None, None, {"collapsed": True})
    sheet.set_row(0, 32)
    sheet.freeze_panes(1, first_input - 1 if first_input <= 4 else 0)
    sheet.set_selection(1, first_input, 1, first_input)
    sheet.print_area(0, 0, n_rows, n_visible - 1)
    sheet.set_landscape()
    sheet.fit_to_pages(math.ceil(n_visible / 16), 0)


def _choose_decimals(scale: float) -> str:
    """Return a number format with four digits of the target's spread, if its scale tells that."""
    if scale == 1 or not 1e-6 < abs(scale) < 1e12:
        return "General"
    decimals = 3 - math.floor(math.log10(abs(scale)))
    return "0." + "0" * decimals if decimals > 0 else "0"


def _write_input(
    book: Workbook, sheet: Worksheet, formulas: _SheetFormulas, k: int, n_rows: int
) -> None:
    """Write input k's column: empty cells to type in, with an example in the first."""
    column, position = formulas.graph.columns[k], formulas.inputs[k].position
    is_used = k in formulas.graph.used_columns
    number_format, example = _choose_input_format(column)
    heading = _HEADING | {"bg_color": "#FFE9A3"} if is_used else _HEADING
    cells = _CENTERED | {"bg_color": "#FFFBE6"} if is_used else _BORDER
    style = book.add_format(cells | {"num_format": number_format})
    _write_cell(sheet, 0, position, column.name, book.add_format(heading))
    sheet.write_column(1, position, [None] * n_rows, style)
    if example is not None:
        _write_cell(sheet, 1, position, example, style)
    width = _fit_width(column.name, number_format, *column.trained.levels)
    sheet.set_column(position, position, width)
    rule = {"validate": "any", "input_message": _describe_input(column, is_used)[:250]}
    if levels := formulas.drop_downs.get(k):
        rule |= {"validate": "list", "source": f"={levels}", "show_error": False}  # type: ignore[dict-item]
    sheet.data_validation(1, position, n_rows, position, rule)


def _choose_input_format(column: ColumnNode) -> tuple[str, Label | None]:
    """Return an input's number format, and its typical value as a workbook holds it."""
    typical, levels = column.trained.typical, column.trained.levels
    if column.kind == "category":
        return "@", levels[int(typical)] if levels else None  # as text, 007 stays 007
    if column.kind == "date":
        number_format = "yyyy-mm-dd" if column.trained.is_whole else "yyyy-mm-dd hh:mm"
        return number_format, typical + _SERIAL_OF_1970
    return ("[h]:mm:ss", typical / 24) if column.is_time else ("General", typical)


def _describe_input(column: ColumnNode, is_used: bool) -> str:
    if not is_used:
        return "The model does not use this input."
    hint = f"Trained on {column.hint}"
    return f"{hint}. Type it as h:mm." if column.is_time else hint


def _fit_width(*texts: str) -> int:
    """Return a column width that fits these texts, within reason."""
    return min(max(*map(cell_len, texts), 8) + 3, 32)


def _write_guide_sheet(book: Workbook, graph: Graph, n_rows: int) -> None:
    sheet = book.add_worksheet("Guide")
    sheet.hide_gridlines(2)
    sheet.set_column(0, 0, _fit_width(*(column.name for column in graph.columns)))
    sheet.set_column(1, 1, 90)
    sheet.write(0, 0, "A model exported by plainprop", book.add_format({"bold": True, "size": 14}))
    paragraph = book.add_format({"text_wrap": True, "valign": "top"})
    for row, text in enumerate(_GUIDE, 2):
        sheet.merge_range(row, 0, row, 1, text.format(rows=n_rows), paragraph)
        sheet.set_row(row, 36)
    top = len(_GUIDE) + 3
    sheet.write_row(top, 0, ["Input", "What to type"], book.add_format(_HEADING))
    bordered = book.add_format(_BORDER)
    for k, column in enumerate(graph.columns):
        _write_cell(sheet, top + 1 + k, 0, column.name, bordered)
        _write_cell(
            sheet, top + 1 + k, 1, _describe_input(column, k in graph.used_columns), bordered
        )
    sheet.fit_to_pages(1, 0)


def _write_data_sheets(book: Workbook, formulas: _SheetFormulas) -> None:
    heading = book.add_format(_HEADING)
    sheet = book.add_worksheet("Weights")
    widest = max(len(numbers) for _, numbers in formulas.weights)
    sheet.write_row(0, 0, ["unit", "bias", *(f"from {k}" for k in range(1, widest))], heading)
    for row, (name, numbers) in enumerate(formulas.weights, 1):
        sheet.write_row(row, 0, [name, *numbers])
    sheet.set_column(0, 0, 22)
    sheet.freeze_panes(1, 1)

    plain = book.add_format()
    sheet = book.add_worksheet("Lists")
    for column, (name, items) in enumerate(formulas.lists):
        _write_cell(sheet, 0, column, name, heading)
        for row, item in enumerate(items, 1):
            _write_cell(sheet, row, column, item, plain)
    sheet.set_column(0, len(formulas.lists), 20)
    sheet.freeze_panes(1, 0)
