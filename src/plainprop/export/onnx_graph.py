"""A model as an ONNX graph. Cells are scaled in float64, and the networks run in float32."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from plainprop.data.schema import UNKNOWN
from plainprop.export.description import Decision, Description, Layer
from plainprop.export.fields import ODD_SPACES, Field, case_folds
from plainprop.kernels.layout import LARGEST_FEATURE, LEAST_PROBABILITY

_SPACE = f"[ {ODD_SPACES}]"


class _Graph:
    """Nodes in the making. A tensor is known by its name, and an array becomes a constant."""

    def __init__(self, taken: Sequence[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self._taken = set(taken)

    def name(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        result = self.name(f"{operator}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, array: Any) -> str:
        name = self.name(f"constant_{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def single(self, tensor: str) -> str:
        return self("Cast", tensor, to=TensorProto.FLOAT)

    def double(self, tensor: str) -> str:
        return self("Cast", tensor, to=TensorProto.DOUBLE)

    def clip(self, tensor: str, low: Any, high: Any) -> str:
        return self("Min", self("Max", tensor, low), high)

    def take(self, matrix: str, columns: Any) -> str:
        return self("Gather", matrix, np.array(columns, dtype=np.int64), axis=1)

    def give(self, tensor: str, name: str, dtype: Any, *width: int) -> None:
        name, kind = self.name(name), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.nodes.append(helper.make_node("Identity", [tensor], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *width]))


def onnx_bytes(description: Description) -> bytes:
    feeds = _feeds(description)
    graph = _Graph([feed.name for feed in feeds])
    inputs = _inputs(graph, description, _signals(graph, description))
    answers = _answers(graph, description, inputs)
    for decision in description.decisions:
        _give_label(graph, decision, answers, description.threshold)
    if description.decisions:
        graph.give(answers, "probabilities", np.float64, len(description.answers))
    else:
        for k, answer in enumerate(description.answers):
            graph.give(graph.take(answers, k), f"predicted_{answer.name}", np.float64)

    # A graph of numbers alone keeps to an old, plain set of operators that any runtime has.
    has_text = any(node.op_type == "RegexFullMatch" for node in graph.nodes)

    model = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "model", feeds, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 20 if has_text else 13)],
        producer_name="plainprop",
    )
    if description.decisions:
        names = {f"probability_{k}": answer.name for k, answer in enumerate(description.answers)}
        helper.set_model_props(model, names)
    return model.SerializeToString()


def _feeds(description: Description) -> list[onnx.ValueInfoProto]:
    if description.is_matrix:
        shape: list[str | int] = ["rows", len(description.fields)]
        return [helper.make_tensor_value_info("X", TensorProto.DOUBLE, shape)]
    kinds = {"category": TensorProto.STRING}
    return [
        helper.make_tensor_value_info(
            field.name, kinds.get(field.kind, TensorProto.DOUBLE), ["rows"]
        )
        for field in description.fields
    ]


def _values(graph: _Graph, description: Description) -> str:
    """(rows, signals): the value that each signal is drawn from."""
    wanted = [signal.field for signal in description.signals]
    if description.is_matrix:
        return _without_gap_numbers(graph, graph.take("X", wanted), description.fields[0])
    places = {k: place for place, k in enumerate(sorted(description.used_fields))}
    columns = []
    for field in (description.fields[k] for k in places):
        is_text = field.kind == "category"
        cells = (
            _positions(graph, field) if is_text else _without_gap_numbers(graph, field.name, field)
        )
        columns.append(graph("Unsqueeze", cells, np.array([1])))
    return graph.take(graph("Concat", *columns, axis=1), [places[k] for k in wanted])


def _without_gap_numbers(graph: _Graph, cells: str, field: Field) -> str:
    for gap in field.gap_numbers:
        cells = graph("Where", graph("Equal", cells, gap), np.nan, cells)
    return cells


def _positions(graph: _Graph, field: Field) -> str:
    """ONNX can neither trim nor fold text without a locale, so patterns stand in for both."""
    folds, spellings = case_folds([field]), field.spellings
    patterns = [(_pattern(text, folds), k) for text, k in field.folded_spellings.items()]
    if len(patterns) < len(spellings):  # some levels differ only in letter case
        patterns += [(_pattern(text, {}), k) for text, k in spellings.items()]
    gaps = "|".join(_pattern(word, {}) for word in field.gap_words)
    positions: Any = UNKNOWN
    for pattern, position in [*patterns, (gaps, np.nan)]:
        matches = graph("RegexFullMatch", field.name, pattern=f"{_SPACE}*(?:{pattern}){_SPACE}*")
        positions = graph("Where", matches, float(position), positions)
    return positions


def _pattern(text: str, folds: dict[str, str]) -> str:
    """Whatever becomes `text` once its spaces are tidied and `folds` are made."""
    if not text:
        return ""
    pieces = sorted({folded for folded in folds.values() if len(folded) > 1}, key=len, reverse=True)
    parts = []
    for piece in re.findall("|".join([*map(re.escape, pieces), "."]), text, re.DOTALL):
        capitals = [re.escape(letter) for letter, folded in folds.items() if folded == piece]
        if len(piece) > 1:
            spelled = "".join(_pattern(letter, folds) for letter in piece)
        else:
            spelled = f"{_SPACE}+" if piece == " " else f"\\x{{{ord(piece):x}}}"
        parts.append(f"(?:{'|'.join([spelled, *capitals])})" if capitals else spelled)
    return "".join(parts)


def _signals(graph: _Graph, description: Description) -> str:
    signals, x = description.signals, _values(graph, description)
    center, scale, fill = np.array([(s.center, s.scale, s.fill) for s in signals], np.float64).T
    kinds, fill = np.array([signal.kind for signal in signals]), fill.astype(np.float32)
    is_gap = graph("IsNaN", graph.single(x))
    z = graph("Mul", graph("Sub", x, center), scale)
    if "wave" in kinds:
        z = graph("Where", kinds == "wave", graph("Sin", z), z)
    z = graph.single(graph.clip(z, -LARGEST_FEATURE, LARGEST_FEATURE))
    result = graph("Where", is_gap, fill, z)
    if "squashed" in kinds:
        ninth = graph("Div", graph("Mul", result, result), np.float32(9))
        squashed = graph("Div", result, graph("Sqrt", graph("Add", ninth, np.float32(1))))
        result = graph("Where", kinds == "squashed", squashed, result)
    if "level" in kinds:
        is_level = graph.single(graph("Equal", x, center))
        levels = graph("Where", graph("GreaterOrEqual", x, 0.0), is_level, fill)
        result = graph("Where", kinds == "level", levels, result)
    if "gap" in kinds:
        result = graph("Where", kinds == "gap", graph.single(is_gap), result)
    return result


def _inputs(graph: _Graph, description: Description, signals: str) -> str:
    units = description.inputs
    parts = [(unit.slope, unit.shift, unit.low, unit.high) for unit in units]
    slope, shift, low, high = np.array(parts, np.float32).T
    chosen = graph.take(signals, [unit.signal for unit in units])
    return graph.clip(graph("Add", graph("Mul", chosen, slope), shift), low, high)


def _layer(graph: _Graph, layer: Layer, sources: str) -> str:
    net = graph("Gemm", sources, np.float32(layer.weights), np.float32(layer.biases), transB=1)
    match layer.activation:
        case "linear":
            return net
        case "silu":
            return graph("Mul", net, graph("Sigmoid", net))
        case "step":
            return graph.single(graph("GreaterOrEqual", net, np.float32(0)))
    return graph(layer.activation.capitalize(), net)


def _answers(graph: _Graph, description: Description, inputs: str) -> str:
    outputs = ""
    for net in description.nets:
        units = graph.take(inputs, net.inputs)
        for layer in net.layers:
            units = _layer(graph, layer, units)
        part = graph("Mul", graph.double(units), float(net.share))
        outputs = graph("Add", outputs, part) if outputs else part
    scale, shift = np.array([(answer.scale, answer.shift) for answer in description.answers]).T
    chosen = graph.take(outputs, [answer.output for answer in description.answers])
    answers = graph("Add", graph("Mul", chosen, scale), shift)
    if description.sums_to_one:
        answers = graph("Max", answers, LEAST_PROBABILITY)
        return graph("Div", answers, graph("ReduceSum", answers, np.array([1])))
    if description.decisions:
        return graph.clip(answers, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    return answers


def _give_label(graph: _Graph, decision: Decision, answers: str, threshold: float) -> None:
    if decision.answer is None:
        position = graph("ArgMax", answers, axis=1, keepdims=0)
    else:
        is_positive = graph("GreaterOrEqual", graph.take(answers, decision.answer), threshold)
        position = graph("Cast", is_positive, to=TensorProto.INT64)
    labels = np.array(decision.labels, object if isinstance(decision.labels[0], str) else None)
    graph.give(graph("Gather", labels, position), f"predicted_{decision.name}", labels.dtype)
