"""Translation by gettext: English stands in the code, and other languages in `locale/*.po`."""

import functools
import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from gettext import GNUTranslations, NullTranslations
from importlib.resources import files

LANGUAGES = ("en", "zh")

_language = ContextVar[str | None]("language", default=None)


@contextmanager
def use_language(language: str) -> Iterator[None]:
    """Translate into this language within the block."""
    token = _language.set(language)
    try:
        yield
    finally:
        _language.reset(token)


def current_language() -> str:
    """Return the code of the language in use."""
    return _language.get() or "en"


def chosen_language() -> str | None:
    """Return the language that was asked for, if any was."""
    return _language.get()


def translate(message: str) -> str:
    """Translate a message, and leave its {fields} as they are."""
    return _catalog(current_language()).gettext(message)


def gettext(message: str, /, **fields: object) -> str:
    """Translate a message, and fill in its {fields}."""
    return translate(message).format(**fields)


def pgettext(context: str, message: str, /, **fields: object) -> str:
    """Translate a message whose English has several meanings, which `context` tells apart."""
    return _catalog(current_language()).pgettext(context, message).format(**fields)


def N_(message: str) -> str:
    """Mark a message in a constant for the catalogue. `gettext` translates it when it is used."""
    return message


@functools.cache
def _catalog(language: str) -> NullTranslations:
    """Compile a language's catalogue in memory, so that no built file can go stale."""
    if language == "en":
        return NullTranslations()
    from babel.messages import mofile, pofile  # slow to load, and English does without it

    source = (files(__package__) / "locale" / f"{language}.po").read_bytes()
    compiled = io.BytesIO()
    mofile.write_mo(compiled, pofile.read_po(io.BytesIO(source)))
    return GNUTranslations(io.BytesIO(compiled.getvalue()))
