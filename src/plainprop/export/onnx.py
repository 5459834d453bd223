"""A graph as an ONNX model. Cells are scaled in float64, and the networks run in float32."""

import ast
import math
import re
from collections.abc import Iterable
from itertools import chain

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

from plainprop.data.schema import UNKNOWN
from plainprop.export.expressions import FEATURES, FUNCTIONS, LINE
from plainprop.export.graph import ODD_SPACES, ColumnNode, Graph, LineNode

_SPACE = f"[ {ODD_SPACES}]"
_MOST_CHOICES = 64
"""In one pattern. RE2 runs out of memory on a few hundred names with spaces in them."""
_OPERATORS = {
    "Mult": "Mul",
    "USub": "Neg",
    "Eq": "Equal",
    "Lt": "Less",
    "LtE": "LessOrEqual",
    "Gt": "Greater",
    "GtE": "GreaterOrEqual",
    "isnan": "IsNaN",
}
"""ONNX's names for an expression's operations, where they differ by more than a capital."""


class _OnnxBuilder:
    """The parts of an ONNX graph. A tensor is known by its name, which each method returns."""

    def __init__(self, inputs: list[onnx.ValueInfoProto]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self._names = {tensor.name for tensor in inputs}

    def add(self, operator: str, *operands: ArrayLike, **attributes: str | int) -> str:
        """Add a node. An operand that is not a tensor's name becomes a constant."""
        names = [x if isinstance(x, str) else self._add_constant(x) for x in operands]
        result = self._reserve(f"{operator}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))  # type: ignore[arg-type]
        return result

    def compute(self, expression: str, dtype: type, **operands: ArrayLike) -> str:
        """Add the nodes of one of the graph's expressions, whose numbers become `dtype`."""

        def visit(node: ast.expr) -> ArrayLike:
            match node:
                case ast.Name(name):
                    return operands[name]
                case ast.Call(ast.Name("lookup"), [argument]):
                    positions = self.add("Cast", visit(argument), to=TensorProto.INT64)
                    return self.add("Gather", operands["lookups"], positions)
                case ast.Call(ast.Name(name), [argument]) if name in FUNCTIONS:
                    return self.compute(FUNCTIONS[name], dtype, x=visit(argument))
                case ast.Call(ast.Name(name), arguments):
                    return apply(name, *arguments)
                case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                    return apply(type(operator).__name__, left, right)
                case ast.UnaryOp(sign, operand):
                    return apply(type(sign).__name__, operand)
            return dtype(ast.literal_eval(node))

        def apply(name: str, *arguments: ast.expr) -> str:
            return self.add(_OPERATORS.get(name, name.capitalize()), *map(visit, arguments))

        return str(visit(ast.parse(expression, mode="eval").body))

    def take(self, matrix: str, columns: int | list[int]) -> str:
        return self.add("Gather", matrix, np.array(columns, dtype=np.int64), axis=1)

    def add_output(self, tensor: str, name: str, dtype: DTypeLike, *width: int) -> None:
        """Make a tensor of shape (rows, *width) an output of the model."""
        name = self._reserve(name)
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.nodes.append(helper.make_node("Identity", [tensor], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *width]))

    def _add_constant(self, array: ArrayLike) -> str:
        name = self._reserve(f"constant_{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def _reserve(self, name: str) -> str:
        while name in self._names:  # a user's column may have any name
            name += "_"
        self._names.add(name)
        return name


def render_onnx(graph: Graph) -> bytes:
    """Return the content of an .onnx file."""
    inputs = _declare_inputs(graph)
    builder = _OnnxBuilder(inputs)
    _add_outputs(builder, graph, _add_predictions(builder, graph, _add_features(builder, graph)))
    # A graph of numbers alone keeps to an old, plain set of operators that any runtime has.
    has_text = any(node.op_type == "RegexFullMatch" for node in builder.nodes)
    model = helper.make_model_gen_version(
        helper.make_graph(builder.nodes, "model", inputs, builder.outputs, builder.constants),
        opset_imports=[helper.make_opsetid("", 20 if has_text else 13)],
        producer_name="plainprop",
    )
    if graph.decisions:
        names = {f"probability_{k}": str(label) for k, label in enumerate(graph.labels)}
        helper.set_model_props(model, names)
    return model.SerializeToString()


def _declare_inputs(graph: Graph) -> list[onnx.ValueInfoProto]:
    declare = helper.make_tensor_value_info
    if graph.is_matrix:
        return [declare("X", TensorProto.DOUBLE, ["rows", len(graph.columns)])]
    kinds = {"category": TensorProto.STRING}
    return [declare(c.name, kinds.get(c.kind, TensorProto.DOUBLE), ["rows"]) for c in graph.columns]


def _add_values(builder: _OnnxBuilder, graph: Graph) -> str:
    """Add the value that each feature is drawn from: (rows, features)."""
    wanted = [node.column for node in graph.features]
    if graph.is_matrix:
        return _add_numbers(builder, builder.take("X", wanted), graph.columns[0])
    used = graph.used_columns
    columns = []
    for column in used.values():
        if column.kind == "category":
            values = _add_level_positions(builder, column)
        else:
            values = _add_numbers(builder, column.name, column)
        columns.append(builder.add("Unsqueeze", values, [1]))
    positions = np.searchsorted(list(used), wanted).tolist()
    return builder.take(builder.add("Concat", *columns, axis=1), positions)


def _add_numbers(builder: _OnnxBuilder, cells: str, column: ColumnNode) -> str:
    """Turn the numbers that were declared to be missing values into NaN."""
    for missing in column.missing_numbers:
        cells = builder.add("Where", builder.add("Equal", cells, missing), np.nan, cells)
    return cells


def _add_level_positions(builder: _OnnxBuilder, column: ColumnNode) -> str:
    """Look levels up by patterns, since ONNX can neither trim nor fold text without a locale."""
    exact: list[list[str]] = [[] for _ in column.trained.levels]
    loose: list[list[str]] = [[] for _ in column.trained.levels]
    for text, k in column.spellings.items():
        exact[k].append(_make_pattern(text))
        if not column.format.is_exact:
            # (?i) folds letter for letter, whereas ß folds into ss.
            folded = _make_pattern(text.casefold()).replace("ss", "(?:ss|ß)")
            own = [folded] if text.isascii() else [folded, exact[k][-1]]
            loose[column.folded_spellings[text.casefold()]] += own

    def match(patterns: Iterable[str], flags: str = "") -> str:
        listed, matches = list(patterns) or [""], ""
        for k in range(0, len(listed), _MOST_CHOICES):
            padded = f"{flags}{_SPACE}*(?:{'|'.join(listed[k : k + _MOST_CHOICES])}){_SPACE}*"
            own = builder.add("RegexFullMatch", column.name, pattern=padded)
            matches = builder.add("Or", matches, own) if matches else own
        return matches

    def find(levels: list[list[str]], flags: str, otherwise: ArrayLike) -> str:
        """Set the levels out in a square, so that a pattern for each row and column will do."""
        side = math.isqrt(len(levels)) + 1
        start: ArrayLike = 0.0
        for k in range(side, len(levels), side):
            start = builder.add("Where", match(chain(*levels[k : k + side]), flags), 1.0 * k, start)
        for k in range(side):
            position = builder.add("Add", start, 1.0 * k)
            matches = match(chain(*levels[k::side]), flags)
            otherwise = builder.add("Where", matches, position, otherwise)
        return str(otherwise)

    positions = UNKNOWN if column.format.is_exact else find(loose, "(?i)", UNKNOWN)
    if len(column.folded_spellings) < len(column.spellings):  # letter case tells some apart
        positions = find(exact, "", positions)
    # This also overrides an empty pattern's match with an empty cell.
    return builder.add("Where", match(map(_make_pattern, column.missing_words)), np.nan, positions)


def _make_pattern(text: str) -> str:
    return f"{_SPACE}+".join(map(re.escape, text.split(" ")))


def _add_features(builder: _OnnxBuilder, graph: Graph) -> str:
    """Add (rows, features). Each kind is computed for all, and kept for the features that are."""
    features = values = _add_values(builder, graph)
    for kind in sorted({node.kind for node in graph.features}):
        is_own = np.array([node.kind == kind for node in graph.features])
        rows = np.array([(node.center, node.scale, node.fill) for node in graph.features], float)
        numbers = dict(zip(("center", "scale", "fill"), rows.T * is_own, strict=True))
        x = builder.add("Where", is_own, values, 0.0)  # or a lookup would be out of bounds
        own = builder.compute(FEATURES[kind], float, x=x, lookups=graph.lookups, **numbers)
        features = builder.add("Where", is_own, own, features)
    return builder.add("Cast", features, to=TensorProto.FLOAT)


def _add_lines(builder: _OnnxBuilder, nodes: list[LineNode], sources: str, dtype: type) -> str:
    slope, shift, low, high = np.array([(n.slope, n.shift, n.low, n.high) for n in nodes], dtype).T
    x = builder.take(sources, [node.source for node in nodes])
    return builder.compute(LINE, dtype, x=x, slope=slope, shift=shift, low=low, high=high)


def _add_predictions(builder: _OnnxBuilder, graph: Graph, features: str) -> str:
    """Add the input units, the networks and their sum, up to (rows, predictions)."""
    add = builder.add
    inputs = _add_lines(builder, graph.inputs, features, np.float32)
    outputs = ""
    for network in graph.networks:
        units = builder.take(inputs, network.inputs)
        for layer in network.layers:
            weights, biases = layer.weights.astype(np.float32), layer.biases.astype(np.float32)
            net_input = add("Gemm", units, weights, biases, transB=1)
            units = builder.compute(f"{layer.activation}(x)", np.float32, x=net_input)
        part = add("Mul", add("Cast", units, to=TensorProto.DOUBLE), float(network.ensemble_weight))
        outputs = add("Add", outputs, part) if outputs else part
    y_pred = _add_lines(builder, graph.predictions, outputs, np.float64)
    return add("Div", y_pred, add("ReduceSum", y_pred, [1])) if graph.sums_to_one else y_pred


def _add_outputs(builder: _OnnxBuilder, graph: Graph, y_pred: str) -> None:
    if not graph.decisions:
        for k, name in enumerate(graph.labels):
            builder.add_output(builder.take(y_pred, k), f"predicted_{name}", np.float64)
        return
    for decision in graph.decisions:
        if decision.prediction is None:
            position = builder.add("ArgMax", y_pred, axis=1, keepdims=0)
        else:
            probability = builder.take(y_pred, decision.prediction)
            is_positive = builder.add("GreaterOrEqual", probability, graph.threshold)
            position = builder.add("Cast", is_positive, to=TensorProto.INT64)
        labels = np.array(decision.labels, object if isinstance(decision.labels[0], str) else None)
        label = builder.add("Gather", labels, position)
        builder.add_output(label, f"predicted_{decision.name}", labels.dtype)
    builder.add_output(y_pred, "probabilities", np.float64, len(graph.predictions))
