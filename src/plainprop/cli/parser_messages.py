"""The parser's help and errors in the current language. Cyclopts itself has only English."""

from difflib import get_close_matches
from typing import Any

import cyclopts
from cyclopts.exceptions import RepeatArgumentError
from cyclopts.help import DefaultFormatter, HelpEntry, HelpPanel

from plainprop.formatting import quoted
from plainprop.translation import gettext, translate


class HelpFormatter(DefaultFormatter):
    """Translates the help as it is shown. Each line of a flag's help is one message."""

    def __call__(self, console: Any, options: Any, panel: HelpPanel) -> None:
        entries = list(map(_translate_entry, panel.entries))
        title = translate(str(panel.title))
        super().__call__(console, options, panel.copy(title=title, entries=entries))

    def render_usage(self, console: Any, options: Any, usage: Any) -> None:
        console.out(gettext("Usage: {line}", line=str(usage).removeprefix("Usage: ")))


def _translate_entry(entry: HelpEntry) -> HelpEntry:
    lines = list(map(translate, entry.description.primary_renderable.plain.splitlines()))
    if entry.choices:
        lines.append(f"[{', '.join(entry.choices)}]")
    if entry.required:
        lines.append(gettext("[required]"))
    return entry.copy(description=" ".join(lines), choices=None, required=False)


def describe_parse_error(error: cyclopts.CycloptsError) -> str:
    """Return what is wrong with a command line."""
    match error:
        case cyclopts.UnknownCommandError(unused_tokens=[word, *_], app=app):
            return _describe_unknown(word, list(app or ()))
        case cyclopts.UnknownOptionError(token=token, argument_collection=arguments):
            flags = [name for argument in arguments for name in argument.names]
            return _describe_unknown(token.keyword or token.value, flags)
        case cyclopts.UnusedCliTokensError(unused_tokens=[word, *_]):
            return gettext('"{word}" is one word too many. Quote a name with spaces.', word=word)
        case cyclopts.MissingArgumentError(argument=argument) if argument:
            return gettext("Give a value for {name}.", name=argument.name)
        case RepeatArgumentError(token=token):
            return gettext("Give {name} only once.", name=token.keyword)
        case cyclopts.CoercionError(argument=argument, token=token) if argument and token:
            kinds = {"N": gettext("a whole number"), "X": gettext("a number")}
            wanted = kinds.get(argument.parameter.metavar or "", gettext("no value"))
            if choices := argument.get_choices():
                wanted = gettext("one of {choices}", choices=quoted(choices, most=len(choices)))
            facts = {"name": argument.name, "wanted": wanted, "text": token.value}
            return gettext('{name} takes {wanted}, not "{text}".', **facts)
        case cyclopts.ValidationError(exception_message=text):
            return text
    return str(error)


def _describe_unknown(word: str, known: list[str]) -> str:
    if close := get_close_matches(word, known, n=1):
        return gettext('"{word}" is unknown. Did you mean {name}?', word=word, name=close[0])
    return gettext('"{word}" is unknown. --help lists the commands and flags.', word=word)
