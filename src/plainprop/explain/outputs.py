"""Which column of a model's answers an explanation is about."""

from numbers import Integral
from typing import Any

from plainprop.data.targets import Target
from plainprop.errors import PlainpropError, notify
from plainprop.text.formatting import quoted


def pick_output(target: Target, output: Any = None) -> int:
    """The column of the answers that `output` means: a class, a target's name or a position from 0.

    None means the positive one of two classes, and otherwise the first class or target.
    """
    names, has_classes = target.output_names, len(target.classes) == 1
    if output is None:
        return target.positives[0] if has_classes and target.positives else 0
    is_position = isinstance(output, Integral) and not isinstance(output, bool)
    if has_classes and (not is_position or any(name.lstrip("-")[:1].isdigit() for name in names)):
        return target.position(output)  # among numbered classes, a number is never a position
    if isinstance(output, str) and output in names:
        return names.index(output)
    if is_position and 0 <= output < len(names):
        return int(output)
    raise PlainpropError(f"The model has no output {output!r}; it has {quoted(names, 12)}.")


def has_one_output(target: Target) -> bool:
    """Whether one column of the answers tells all: one number, or one of two classes."""
    return len(target.names) == 1 and (not target.classes or bool(target.positives))


def announce_output(target: Target, output: Any) -> int:
    """`pick_output`, with a notice where the user left a real choice open."""
    position = pick_output(target, output)
    if output is None and not has_one_output(target):
        names = target.output_names
        notify(f'This explains "{names[position]}". Set output to pick among {quoted(names)}.')
    return position
