"""Reading the values of options from text as a user types it. It loads nothing heavy."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plainprop.errors import PlainpropError
from plainprop.options import INIT_SEARCHES

if TYPE_CHECKING:
    from plainprop.nn.network import Network

_VARY_WORDS = {"default": None, "true": True, "false": False}


def parse_option(name: str, text: Any, may_read: bool = True) -> Any:
    """Parse one option. Text that fits no form is passed on, for `check_options` to refuse.

    If it `may_read`, the text of `init` may name a network's file.
    """
    if name == "class_weight":
        return _parse_class_weights([text] if isinstance(text, str) else text)
    if not isinstance(text, str) or name == "positive":
        return text
    word = text.strip().lower()
    if name == "hidden" and word in ("none", "0", "()", ""):
        return ()
    if name == "hidden" and re.fullmatch(r"\(?\d+([\s,，x-]+\d+)*,?\)?", word):
        return tuple(map(int, re.findall(r"\d+", word)))
    if name == "random_state" and word == "none":
        return None
    value = _parse_number(word)
    is_file = name == "init" and isinstance(value, str) and value not in INIT_SEARCHES
    return read_network(text) if is_file and may_read else value


def _parse_number(text: str) -> int | float | str:
    """Return a number, which is an int if it is whole even when written as 1e5, or the text."""
    if text.isdecimal():
        return int(text)
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _parse_class_weights(texts: Sequence[str]) -> str | dict[str, Any]:
    if [text.lower() for text in texts] == ["balanced"]:
        return "balanced"
    weights: dict[str, Any] = {}
    for text in texts:
        pairs = re.findall(r"(.+?)=\s*([\d.]+(?:e[-+]?\d+)?)\s*(?:[,，]|$)", text)
        if not pairs or not re.search(r"=\s*[\d.]+(e[-+]?\d+)?\s*$", text):
            raise PlainpropError(
                '{--class-weight} takes balanced or such as bad=5, not "{text}".', text=text
            )
        weights |= {label.strip(): _parse_number(weight) for label, weight in pairs}
    return weights


def read_network(path: str) -> "Network":
    """Read a JSON file of `Network`'s arguments."""
    from plainprop.nn.network import Network

    try:
        return Network(**json.loads(Path(path).read_bytes()))
    except (OSError, json.JSONDecodeError, UnicodeDecodeError, TypeError) as error:
        raise PlainpropError(
            'Cannot read the network "{path}": {reason}. It must be a JSON object with "weights" '
            'and "biases", and may add "activation" and "output".',
            path=path,
            reason=getattr(error, "strerror", error),
        ) from error


def parse_vary(texts: Sequence[str]) -> dict[str, list[Any]]:
    """Read texts such as hidden=3:12,20,8-4 into each option's values."""
    vary: dict[str, list[Any]] = {}
    for text in texts:
        name, _, listed = text.partition("=")
        name = name.strip(" -").replace("-", "_")
        values = vary.setdefault(name, [])
        for word in map(str.strip, re.split("[,，]", listed)):
            if word and ":" not in word:
                values.append(
                    _VARY_WORDS[word] if word in _VARY_WORDS else parse_option(name, word)
                )
            elif steps := _parse_range(word):
                values += steps
            else:
                raise PlainpropError(
                    "{--vary} takes such as hidden=3:12, hidden=2:2:10 (first:step:last) or "
                    'momentum=0,0.5,0.9, not "{text}".',
                    text=text,
                )
    return vary


def _parse_range(word: str) -> list[int | float]:
    """Read first:last, or MATLAB's first:step:last. Python's 2:10:2 is one value, so gives none."""
    if re.fullmatch(r"\d{1,4}:\d{1,4}", word):
        low, high = sorted(map(int, word.split(":")))
        return list(range(low, high + 1))
    if not re.fullmatch(":".join([r"(\d{1,4}|\d{0,4}\.\d{1,6})"] * 3), word):
        return []
    first, step, last = map(Decimal, word.split(":"))
    if not 0 < step <= last - first:
        return []
    count = min(int((last - first) // step) + 1, 10_000)  # far more than a comparison takes
    return [(float if "." in word else int)(first + k * step) for k in range(count)]
