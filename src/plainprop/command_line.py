"""Options as they are typed: in messages, and in the command that repeats a run."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from plainprop.errors import Message, OptionRef

_NEEDS_NO_QUOTES = re.compile(r"[\w@%+=:,./-]+")


def flag_name(option: str) -> str:
    """Return an option's flag, such as --learning-rate."""
    return "--" + option.replace("_", "-")


def flag_words(option: str, value: object) -> list[str]:
    """Return the words that give an option this value on the command line."""
    flag = flag_name(option)
    if isinstance(value, bool):
        return [flag if value else flag_name(f"no_{option}")]
    if isinstance(value, Mapping):
        value = [f"{label}={weight}" for label, weight in value.items()]
    if not isinstance(value, tuple | list):
        return [flag, str(value)]
    if option == "hidden":
        return [flag, ",".join(map(str, value)) or "none"]
    return [word for item in value for word in (flag, str(item))]


def spell_as_flag(option: OptionRef) -> str:
    """Write a message's mention of an option as it is typed on the command line."""
    if option.value is None:
        return flag_name(option.name)
    return " ".join(map(_quote, flag_words(option.name, option.value)))


def with_flags(message: Message) -> str:
    """Write a message in the current language, with its options as flags."""
    return message.render(spell_as_flag)


def changed_fields(options: Any) -> dict[str, Any]:
    """Return the fields of a dataclass of options that differ from their defaults."""
    defaults = {field.name: field.default for field in fields(options)}
    return {name: value for name, value in vars(options).items() if value != defaults[name]}


def command_words(*arguments: str, **options: object) -> tuple[str, ...]:
    """Return the command line with these arguments and options. None stands for unset."""
    words = ["plainprop", *arguments]
    for option, value in options.items():
        if value is not None:
            words += flag_words(option, value)
    return tuple(words)


def format_command(words: Sequence[str]) -> str:
    """Write a command line, quoted for this system's shell."""
    if os.name == "nt":
        return subprocess.list2cmdline(words)
    # `shlex.join` would also quote every Chinese name.
    return " ".join(w if _NEEDS_NO_QUOTES.fullmatch(w) else shlex.quote(w) for w in words)


def _quote(word: str) -> str:
    """Quote a word that a shell would split or act on. Double quotes work on Windows too."""
    return word if _NEEDS_NO_QUOTES.fullmatch(word) else f'"{word}"'
