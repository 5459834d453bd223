"""The catalogues hold every message of the code and the templates, and nothing else."""

import ast
import re
import string
from collections import Counter
from pathlib import Path

import pytest
from babel.messages.extract import DEFAULT_KEYWORDS, extract_from_dir
from babel.messages.pofile import read_po

import plainprop
from plainprop.errors import OptionRef, PlainpropError
from plainprop.formatting import counted
from plainprop.metrics import BASELINE_WORDS, METRICS
from plainprop.options import check_language
from plainprop.translation import current_language, gettext, pgettext, use_language

PACKAGE = Path(plainprop.__file__).parent
EXTRACTORS = [("**.py", "python"), ("**.html", "jinja2"), ("**.j2", "jinja2")]
# Unless told otherwise, Jinja's extractor passes over a template that it cannot parse.
OPTIONS = {"**": {"silent": "false"}}
MESSAGE_MAKERS = ("Message", "CellText", "PlainpropError", "notify")
KEYWORDS = DEFAULT_KEYWORDS | dict.fromkeys(MESSAGE_MAKERS, (1,))
PASSING_ON = {"errors.py": 1, "formatting.py": 1}
"""How many calls, in each file that has any, make a message of a text that is not written out."""


def list_calls(*names):
    """Yield each call of these functions or methods in the package, with its file."""
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] in names:
                yield path.relative_to(PACKAGE).as_posix(), node


def list_faulty_calls():
    """Yield the calls whose text the catalogue cannot know, or whose fields do not match it."""
    for file, call in list_calls(*MESSAGE_MAKERS):
        if len(call.args) != 1 or not isinstance(call.args[0], ast.Constant):
            yield file, call.lineno
            continue
        needed = {name for name, _ in list_fields(call.args[0].value) if name[:2] != "--"}
        given = {keyword.arg for keyword in call.keywords}
        if needed != given and None not in given:
            yield file, call.lineno


def find_messages():
    """Return where each message stands, by its context and its first English form."""
    extracted = extract_from_dir(PACKAGE, EXTRACTORS, OPTIONS, KEYWORDS)
    places = {
        (context, list_forms(message)[0]): f"{file}:{line}"
        for file, line, message, _, context in extracted
        if message and not re.fullmatch(r"(\{\w+\})+", list_forms(message)[0])
    }
    for file, call in list_calls("counted"):
        places[None, f"{{n}} {call.args[1].value}"] = f"{file}:{call.lineno}"
    for path in PACKAGE.rglob("*.html"):
        for noun in re.findall(r'counted\([^"]*"([a-z ]+)"\)', path.read_text("utf-8")):
            places[None, f"{{n}} {noun}"] = f"{path.relative_to(PACKAGE).as_posix()}:1"
    names = [*BASELINE_WORDS.values(), *(metric.title for metric in METRICS.values())]
    return places | {(None, name): "metrics.py" for name in names}


def list_forms(message):
    return (message,) if isinstance(message, str) else tuple(message)


def list_fields(message):
    """Return the {fields} of a message's forms, each with its format."""
    parts = [part for form in list_forms(message) for part in string.Formatter().parse(form)]
    return {(name, spec) for _, name, spec, _ in parts if name is not None}


@pytest.fixture(scope="module")
def messages():
    return find_messages()


@pytest.fixture(scope="module")
def entries():
    """The entries of every Chinese catalogue."""
    entries = []
    for path in (PACKAGE / "locale").glob("zh*.po"):
        with path.open("rb") as file:
            entries += [entry for entry in read_po(file, abort_invalid=True) if entry.id]
    return entries


def test_messages_are_found_in_code_and_in_templates(messages):
    assert {Path(place.split(":")[0]).suffix for place in messages.values()} == {
        ".py",
        ".html",
        ".j2",
    }


def test_errors_and_notices_are_written_out_with_their_fields():
    faulty = list(list_faulty_calls())
    assert Counter(file for file, _ in faulty) == PASSING_ON, faulty


def test_every_message_is_translated(messages, entries):
    translated = {
        (entry.context, list_forms(entry.id)[0])
        for entry in entries
        if all(list_forms(entry.string)) and not entry.fuzzy
    }
    assert {key: place for key, place in messages.items() if key not in translated} == {}


def test_no_translation_is_unused(messages, entries):
    assert {(entry.context, list_forms(entry.id)[0]) for entry in entries} - set(messages) == set()


def test_a_translation_has_its_message_s_fields(entries):
    assert [e.id for e in entries if list_fields(e.id) != list_fields(e.string)] == []


def test_a_message_has_one_translation(entries):
    first = {}
    for entry in entries:
        key = (entry.context, list_forms(entry.id)[0])
        assert first.setdefault(key, list_forms(entry.string)) == list_forms(entry.string), key


def test_the_language_holds_within_the_block_even_if_that_fails():
    with pytest.raises(KeyError), use_language("zh"):
        assert (current_language(), gettext("Save SVG")) == ("zh", "保存 SVG")
        raise KeyError
    assert (current_language(), gettext("Save SVG")) == ("en", "Save SVG")


def test_a_count_chooses_the_form():
    assert [str(counted(n, "row")) for n in (0, 1, 1200)] == [
        "0 rows",
        "1 row",
        "1,200 rows",
    ]
    with use_language("zh"):
        assert [str(counted(n, "row")) for n in (1, 1200)] == ["1 行", "1,200 行"]


def test_a_context_chooses_the_meaning():
    with use_language("zh"):
        assert pgettext("legend", "{low} to {high}", low=1, high=2) == "1 至 2"
        assert pgettext("column's values", "{low} to {high}", low=1, high=2) == "1 ～ 2"


def test_a_field_s_value_is_never_read_as_a_message():
    with use_language("zh"):
        assert gettext("Target {target}", target="{0} %s Save SVG") == "预测目标{0} %s Save SVG"


def test_an_unknown_language_is_refused():
    with pytest.raises(PlainpropError, match='"en", "zh"') as caught:
        check_language("fr")
    assert caught.value.options == [OptionRef("language")]
