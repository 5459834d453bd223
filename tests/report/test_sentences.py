import pytest

from plainprop.kernels.state import STOP_REASONS
from plainprop.report.sentences import describe_layout, describe_stop_reason, join_items
from plainprop.tables.table import Layout
from plainprop.text.translation import use_language


@pytest.mark.parametrize("reason", sorted({*STOP_REASONS} - {"running", "diverged"}))
def test_every_stop_reason_has_words(reason):
    assert " " in describe_stop_reason(reason)


def test_lists_are_joined_as_each_language_does():
    lists = ["", "a", "abc", "abcde"]
    assert [join_items(items, 3) for items in lists] == [
        "",
        "a",
        "a, b and c",
        "a, b, c and 2 more",
    ]
    with use_language("zh"):
        assert join_items("abc") == "a、b、c"


def test_a_layout_names_only_what_applies():
    assert describe_layout(Layout()) == ""
    assert describe_layout(Layout("csv", None, "gbk", "|", ())) == (
        'gbk text; "|" between cells; no header'
    )
