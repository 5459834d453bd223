"""A model as one row of spreadsheet formulas, with the weights and lists that they refer to.

Users' text stands only in cells, never in a formula. The functions are those of Excel 2007.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from xlsxwriter.utility import xl_col_to_name, xl_range_abs, xl_rowcol_to_cell

from plainprop.export import expressions
from plainprop.export.description import Decision, Description, Label, Layer, Net
from plainprop.export.expressions import Syntax
from plainprop.export.fields import ODD_SPACES, Field
from plainprop.kernels.layout import LEAST_PROBABILITY

ROW = "§"
"""Stands for the row's number in a formula."""

SERIAL_OF_1970 = 25_569

_SYNTAX = Syntax(
    choose="IF({0}, {1}, {2})",
    is_gap="NOT(ISNUMBER({0}))",
    is_known="AND(ISNUMBER({0}), {0} >= 0)",
    indicator="IF({0}, 1, 0)",
    equals="{0} = {1}",
    clip="MIN(MAX({0}, {1}), {2})",
    squash="{0} / SQRT(1 + {0}^2 / 9)",
    sine="SIN({0})",
)
# (1 + TANH(x / 2)) / 2 is the sigmoid, and unlike EXP it cannot overflow.
_ACTIVATIONS = {
    "sigmoid": "(1 + TANH(({0}) / 2)) / 2",
    "tanh": "TANH({0})",
    "relu": "MAX({0}, 0)",
    "step": "IF({0} >= 0, 1, 0)",
    "linear": "{0}",
}
_REMARKS = (" is blank", " is far outside the training range", " has an unknown level")
_FAULTS = (" is not a number", " is not a date")
_FEW_RESULTS = 4
"""Up to this many results stand together, left of the inputs."""

Role = Literal["input", "label", "number", "probability", "note", "working"]


@dataclass
class SheetColumn:
    heading: str
    role: Role
    letters: str
    formula: str = ""

    @property
    def cell(self) -> str:
        return self.letters + ROW


def _span(columns: Sequence[SheetColumn]) -> str:
    return f"{columns[0].cell}:{columns[-1].cell}"


class Workings:
    """What the sheets Predict, Weights and Lists hold."""

    def __init__(self, description: Description) -> None:
        self.description = description
        self.columns: list[SheetColumn] = []
        self.weights: list[tuple[str, list[float]]] = []
        """A row for each unit: its name, then its bias and its weights."""
        self.lists: list[tuple[str, Sequence[Label]]] = []
        """A column for each list, under its heading."""
        self.level_lists: dict[int, str] = {}
        """For each field of levels, the range that a drop-down can offer."""
        self._lay_out_the_visible_columns()
        values = self._values()
        self._show(self._answers(self._inputs(values)), self._checks(values))

    def _add(self, heading: str, formula: str = "", role: Role = "working") -> SheetColumn:
        self.columns.append(SheetColumn(heading, role, xl_col_to_name(len(self.columns)), formula))
        return self.columns[-1]

    def _list(self, heading: str, items: Sequence[Label]) -> str:
        if (heading, items) not in self.lists:
            self.lists.append((heading, items))
        column = self.lists.index((heading, items))
        return f"Lists!{xl_range_abs(1, column, max(len(items), 1), column)}"

    def _lay_out_the_visible_columns(self) -> None:
        description = self.description
        decisions, answers = description.decisions, description.answers
        self._labels = [self._add(f"predicted_{d.name}", role="label") for d in decisions]
        role: Role = "probability" if decisions else "number"
        headings = [f"{role if decisions else 'predicted'}_{answer.name}" for answer in answers]
        in_front = not decisions or len(decisions) + len(answers) <= _FEW_RESULTS
        self.results = [self._add(heading, role=role) for heading in headings if in_front]
        self._note = self._add("note", role="note")
        self.inputs = [self._add(field.name, role="input") for field in description.fields]
        self.results += [self._add(heading, role=role) for heading in headings if not in_front]

    def _values(self) -> dict[int, SheetColumn]:
        """A number, a level's position or a day; "" for a gap; an error for anything else."""
        values = {}
        for k in sorted(self.description.used_fields):
            field, cell = self.description.fields[k], self.inputs[k].cell
            text = self._add(f"{field.name}: text", _tidied(cell)).cell
            read = self._level(k, text) if field.kind == "category" else self._amount(k, text)
            values[k] = self._add(f"{field.name}: value", read)
        return values

    def _is_gap(self, field: Field, text: str) -> str:
        among = "levels" if field.kind == "category" else "numbers"
        words = self._list(f"Gaps among {among}", [word for word in field.gap_words if word])
        return f'OR({text} = "", SUMPRODUCT(EXACT({text}, {words}) * 1) > 0)'

    def _amount(self, k: int, text: str) -> str:
        field, cell = self.description.fields[k], self.inputs[k].cell
        number = f"IF(ISNUMBER({cell}), {cell}, VALUE({text}))"
        if field.kind == "date":
            number += f" - {SERIAL_OF_1970}"
        elif field.is_time:
            number += " * 24"
        if field.gap_numbers:
            is_gap = ", ".join(f"{number} = {expressions.number(gap)}" for gap in field.gap_numbers)
            number = f'IF(OR({is_gap}), "", {number})'
        return f'IF({self._is_gap(field, f"LOWER({text})")}, "", {number})'

    def _level(self, k: int, text: str) -> str:
        """MATCH would ignore letter case, and take * and ? in a level for wildcards."""
        field = self.description.fields[k]
        lower = {spelling.lower(): position for spelling, position in field.spellings.items()}
        found = []
        for heading, typed, spellings in (
            (field.name, text, field.spellings),
            (f"{field.name}: lower case", f"LOWER({text})", field.folded_spellings | lower),
        ):
            texts = self._list(heading, list(spellings))
            numbers = self._list(f"{heading}: number", [1 + at for at in spellings.values()])
            found.append(f"SUMPRODUCT(EXACT({typed}, {texts}) * {numbers})")
        column = self.lists.index((field.name, list(field.spellings)))
        if levels := len(field.column.levels):
            self.level_lists[k] = f"Lists!{xl_range_abs(1, column, levels, column)}"
        exact, loose = found
        return f'IF({self._is_gap(field, text)}, "", IF({exact} > 0, {exact}, {loose}) - 1)'

    def _checks(self, values: dict[int, SheetColumn]) -> list[SheetColumn]:
        """For each field, 0 if all is well, or else which remark or fault applies."""
        checks = []
        for k, value in values.items():
            field, x = self.description.fields[k], value.cell
            if field.kind == "category":
                odd = "0" if field.column.has_rare_levels else f"IF({x} < 0, 3, 0)"
            else:
                least, most = map(expressions.number, field.usual)
                odd = f"IF(OR({x} < {least}, {x} > {most}), 2, 0)"
            fault = len(_REMARKS) + 1 + (field.kind == "date")
            checks.append(self._add(field.name, f'IFERROR(IF({x} = "", 1, {odd}), {fault})'))
        return checks

    def _inputs(self, values: dict[int, SheetColumn]) -> list[SheetColumn]:
        signals = [
            self._add(f"signal {k}", _SYNTAX.signal(signal, values[signal.field].cell))
            for k, signal in enumerate(self.description.signals, 1)
        ]
        return [
            self._add(f"input {k}", _SYNTAX.input(unit, signals[unit.signal].cell))
            for k, unit in enumerate(self.description.inputs, 1)
        ]

    def _answers(self, inputs: list[SheetColumn]) -> list[str]:
        description = self.description
        outputs = [self._net(f"net {k}", net, inputs) for k, net in enumerate(description.nets, 1)]
        answers = []
        for answer in description.answers:
            parts = zip(description.nets, outputs, strict=True)
            total = " + ".join(
                expressions.affine(n.share, o[answer.output].cell, 0) for n, o in parts
            )
            line = expressions.answer(answer, f"({total})")
            if description.decisions:
                line = f"MAX({line}, {LEAST_PROBABILITY})"
                line = line if description.sums_to_one else f"MIN({line}, 1 - {LEAST_PROBABILITY})"
            answers.append(self._add(f"answer: {answer.name}", line))
        divisor = f" / SUM({_span(answers)})" if description.sums_to_one else ""
        return [answer.cell + divisor for answer in answers]

    def _net(self, name: str, net: Net, inputs: list[SheetColumn]) -> list[SheetColumn]:
        # A range has no holes, so the inputs that this network passes over get weights of 0.
        first, *others = net.layers
        spread = np.zeros((len(first.biases), len(inputs)))
        spread[:, net.inputs] = first.weights
        units = inputs
        for k, layer in enumerate([Layer(spread, first.biases, first.activation), *others], 1):
            units = self._layer(f"{name} layer {k}", layer, units)
        return units

    def _layer(self, name: str, layer: Layer, sources: list[SheetColumn]) -> list[SheetColumn]:
        sums = list(self._net_inputs(name, layer, _span(sources)))
        if layer.activation in _ACTIVATIONS:
            pattern = _ACTIVATIONS[layer.activation]
            return [self._add(unit, pattern.format(total)) for unit, total in sums]
        nets = [self._add(f"{unit}: net input", total) for unit, total in sums]
        if layer.activation == "silu":
            pattern = "{0} * " + _ACTIVATIONS["sigmoid"]
        else:
            largest = self._add(f"{name}: largest", f"MAX({_span(nets)})").cell
            whole = self._add(f"{name}: sum", f"SUMPRODUCT(EXP({_span(nets)} - {largest}))").cell
            pattern = f"EXP({{0}} - {largest}) / {whole}"
        return [self._add(u, pattern.format(n.cell)) for (u, _), n in zip(sums, nets, strict=True)]

    def _net_inputs(self, name: str, layer: Layer, sources: str) -> Iterator[tuple[str, str]]:
        for k, (weights, bias) in enumerate(zip(layer.weights, layer.biases, strict=True), 1):
            self.weights.append((f"{name} unit {k}", [float(bias), *weights.tolist()]))
            row = len(self.weights)
            span = xl_range_abs(row, 2, row, len(weights) + 1)
            bias_cell = xl_rowcol_to_cell(row, 1, row_abs=True, col_abs=True)
            yield (
                self.weights[-1][0],
                f"SUMPRODUCT({sources}, Weights!{span}) + Weights!{bias_cell}",
            )

    def _show(self, answers: list[str], checks: list[SheetColumn]) -> None:
        """An empty row shows nothing, and a row with a faulty cell shows only its note."""
        is_empty = f"COUNTA({_span(self.inputs)}) = 0"
        worst = self._add("worst check", f"MAX({_span(checks)})").cell
        is_idle = f"OR({is_empty}, {worst} > {len(_REMARKS)})"
        for column, answer in zip(self.results, answers, strict=True):
            column.formula = f'IF({is_idle}, "", {answer})'
        for column, decision in zip(self._labels, self.description.decisions, strict=True):
            column.formula = f'IF({is_idle}, "", {self._label(decision)})'
        names = _span(checks).replace(ROW, "$1")
        which = f"INDEX({names}, MATCH({worst}, {_span(checks)}, 0))"
        remarks = ", ".join(f'"{remark}"' for remark in _REMARKS + _FAULTS)
        self._note.formula = (
            f'IF(OR({is_empty}, {worst} = 0), "", {which} & CHOOSE({worst}, {remarks}))'
        )

    def _label(self, decision: Decision) -> str:
        labels, shown = (
            self._list(f"{decision.name}: labels", decision.labels),
            _span(self.results),
        )
        if decision.answer is None:
            return f"INDEX({labels}, MATCH(MAX({shown}), {shown}, 0))"
        threshold = self._list("Threshold", [self.description.threshold])
        return f"INDEX({labels}, IF({self.results[decision.answer].cell} >= {threshold}, 2, 1))"


def _tidied(cell: str) -> str:
    """A cell as text with its spaces tidied. An error such as #N/A is a gap."""
    text = f'IF(ISLOGICAL({cell}), IF({cell}, "true", "false"), {cell} & "")'
    for space in ODD_SPACES:
        spelled = f"CHAR({ord(space)})" if space < " " else f'"{space}"'
        text = f'SUBSTITUTE({text}, {spelled}, " ")'
    return f'IFERROR(TRIM({text}), "")'
