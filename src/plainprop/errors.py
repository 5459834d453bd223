"""What plainprop tells its user: messages, and the one kind of error and of notice that hold them.

A message is translated only when it is shown, so that each interface can choose the language.
"""

import string
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from plainprop.translation import pgettext, translate


@dataclass(frozen=True)
class OptionRef:
    """A mention of an option in a message, which each interface spells in its own way."""

    name: str
    """As Python spells it, such as "learning_rate"."""
    value: Any = None
    """The value that is meant, if the message speaks of one."""

    @classmethod
    def from_flag(cls, text: str) -> "OptionRef":
        """Read a mention such as "--learning-rate", "--solver lm" or "--members 1"."""
        flag, _, value = text.partition(" ")
        return cls(flag[2:].replace("-", "_"), int(value) if value.isdecimal() else value or None)

    def __str__(self) -> str:
        if self.value is None:
            return self.name
        if isinstance(self.value, str):
            return f'{self.name}="{self.value}"'
        return f"{self.name}={self.value!r}"


class Message:
    """A text of the catalogue, and the values of its {fields}.

    A value may be text, a number, an `OptionRef`, another message, or a list of these. A field
    such as {--learning-rate} or {--solver lm} mentions that option, and needs no value:
    `Message("Lower {--learning-rate}, which was {rate:g}.", rate=0.5)`.
    """

    def __init__(self, text: str, /, **fields: Any) -> None:
        self.text, self.fields = text, fields

    def _parts(self) -> Iterator[Any]:
        """Yield the pieces of the translated text, and between them the fields' values."""
        for piece, name, spec, _ in string.Formatter().parse(translate(self.text)):
            yield piece
            if name is not None:
                value = OptionRef.from_flag(name) if name.startswith("--") else self.fields[name]
                yield format(value, spec) if spec else value

    @property
    def options(self) -> list[OptionRef]:
        """The options that the message mentions."""
        mentioned: list[OptionRef] = []
        self.render(lambda option: mentioned.append(option) or "")  # type: ignore[func-returns-value]
        return mentioned

    def render(self, spell: Callable[[OptionRef], str]) -> str:
        """Return the text in the current language, with each option written by `spell`."""

        def write(value: Any) -> str:
            if isinstance(value, list):
                return pgettext("between items", ", ").join(map(write, value))
            if isinstance(value, Message):
                return value.render(spell)
            return spell(value) if isinstance(value, OptionRef) else str(value)

        return "".join(map(write, self._parts()))

    def __str__(self) -> str:
        return self.render(str)


class CellText(Message):
    """A part of a notice that quotes the user's file. It is shown, but never stored or shared."""


def to_data(value: Any) -> Any:
    """Return a message, or a field's value, as JSON's types. Any `CellText` is left out."""
    match value:
        case CellText():
            return ""
        case Message(text="{text}"):  # of version 1 of the model file
            return value.fields["text"]
        case Message():
            return {"text": value.text, "fields": {k: to_data(v) for k, v in value.fields.items()}}
        case OptionRef():
            return {"option": value.name, "value": value.value}
        case list():
            return [to_data(item) for item in value]
    return value


def from_data(data: Any) -> Any:
    """Return what `to_data` was given."""
    match data:
        case {"text": text, "fields": fields}:
            return Message(text, **{name: from_data(value) for name, value in fields.items()})
        case {"option": name, "value": value}:
            return OptionRef(name, value)
        case list():
            return [from_data(item) for item in data]
    return data


class PlainpropError(Message, ValueError):
    """A mistake that the user can mend. The message names the cause, the place and the way out."""


class PlainpropNotice(Message, UserWarning):
    """Something that was decided or noticed on the user's behalf."""


_listeners = ContextVar[tuple[Callable[[Message], None], ...]]("listeners", default=())


def notify(text: str, /, **fields: Any) -> None:
    """Issue a notice. Outside `capture_notices`, it is a warning."""
    notice = PlainpropNotice(text, **fields)
    for listener in _listeners.get():
        listener(notice)
    if not _listeners.get():
        warnings.warn(notice, stacklevel=2)


@contextmanager
def capture_notices(on_notice: Callable[[Message], None] | None = None) -> Iterator[list[Message]]:
    """Collect the block's notices, each once. `on_notice` and any enclosing capture hear them too.

    Threads of `map_threads` count as within the block.
    """
    notices: list[Message] = []
    heard: dict[str, Message] = {}

    def listen(notice: Message) -> None:
        if heard.setdefault(str(notice), notice) is notice:
            notices.append(notice)
            if on_notice:
                on_notice(notice)

    token = _listeners.set((*_listeners.get(), listen))
    try:
        yield notices
    finally:
        _listeners.reset(token)
