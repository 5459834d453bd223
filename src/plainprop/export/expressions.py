"""Signals and inputs as infix expressions, for Python, C and workbooks alike."""

import math
from dataclasses import dataclass

from plainprop.export.description import Answer, Input, Signal
from plainprop.kernels.layout import LARGEST_FEATURE


@dataclass(frozen=True)
class Syntax:
    """How a language spells each operation, with {0}, {1} and {2} for the operands."""

    choose: str
    """{1} where the condition {0} holds, and otherwise {2}."""
    is_gap: str
    is_known: str
    """Whether {0} is the position of a level, rather than a gap or an unknown level."""
    indicator: str
    """1 where the condition {0} holds, and otherwise 0."""
    equals: str = "{0} == {1}"
    clip: str = "clip({0}, {1}, {2})"
    squash: str = "squash({0})"
    sine: str = "sin({0})"

    def signal(self, signal: Signal, value: str) -> str:
        if signal.kind == "gap":
            return self.indicator.format(self.is_gap.format(value))
        if signal.kind == "level":
            is_level = self.indicator.format(self.equals.format(value, signal.center))
            return self.choose.format(self.is_known.format(value), is_level, number(signal.fill))
        z = f"({affine(1.0, value, -signal.center)})" if signal.center else value
        z = z if signal.scale == 1 else f"{z} * {number(signal.scale)}"
        z = self.sine.format(z) if signal.kind == "wave" else z
        z = self.choose.format(self.is_gap.format(value), number(signal.fill), z)
        return self.squash.format(z) if signal.kind == "squashed" else z

    def input(self, unit: Input, signal: str) -> str:
        line = affine(unit.slope, signal, unit.shift)
        if not unit.is_clipped:
            return line
        return self.clip.format(line, number(unit.low), number(unit.high))


def answer(answer: Answer, output: str) -> str:
    return affine(answer.scale, output, answer.shift)


def affine(slope: float, operand: str, shift: float) -> str:
    product = operand if slope == 1 else f"{number(slope)} * {operand}"
    return f"{product} {'-' if shift < 0 else '+'} {number(abs(shift))}" if shift else product


def number(value: float) -> str:
    """Every digit. An open end becomes a number that no input reaches."""
    return repr(math.copysign(LARGEST_FEATURE**2, value) if math.isinf(value) else float(value))
