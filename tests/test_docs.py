"""The examples in the manual run and print what it shows, its links lead somewhere, and its
option list is whole."""

import re
import shlex
import shutil
from dataclasses import fields
from pathlib import Path

import pytest

from plainprop.cli.app import main
from plainprop.options import Options

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def examples_in(page):
    """Yield Python code, the words of each plainprop command, and the output shown for them."""
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        if language in ("python", "output"):
            yield language, code
        elif language == "sh":
            for command in re.findall(r"(?:^|bin/)plainprop (.*)", code.replace("\\\n", ""), re.M):
                if command != "app":  # it never ends
                    yield language, shlex.split(command, comments=True)


def wording(text):
    """Return the words alone. Numbers and bars move a little from one processor to another."""
    return " ".join(re.sub(r"\.{3}|[-+#\d][-#\d.,%]*", " ", text).split())


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples_in(p))], ids=lambda p: p.name)
def test_the_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace, printed = {}, ""
    for language, example in examples_in(page):
        if language == "python":
            exec(example, namespace)
        elif language == "sh":
            assert not main(example), capsys.readouterr().err
        else:
            printed += wording("\n".join(capsys.readouterr()))
            assert [line for line in example.splitlines() if wording(line) not in printed] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_option_is_described():
    page = (ROOT / "docs" / "options.md").read_text("utf-8")
    assert [option.name for option in fields(Options) if f"`{option.name}`" not in page] == []
