import pytest

from plainprop.kernels.epoch import STOP_REASONS
from plainprop.report import phrases
from plainprop.tables.table import Layout
from plainprop.translation import use_language


@pytest.mark.parametrize("reason", sorted({*STOP_REASONS} - {"running", "diverged"}))
def test_every_stop_reason_has_words(reason):
    assert " " in phrases.STOP_REASONS[reason]


def test_a_layout_names_only_what_applies():
    assert phrases.describe_layout(Layout()) == []
    facts = phrases.describe_layout(Layout("csv", None, "gbk", "|", ()))
    assert facts == ["gbk", 'parted by "|"', "no header"]


def test_a_header_of_two_rows_is_named_in_each_language():
    layout = Layout("xlsx", "A", header_rows=(2, 3))
    assert phrases.describe_layout(layout) == ['sheet "A"', "header in rows 2 and 3"]
    with use_language("zh"):
        assert phrases.describe_layout(layout) == ["工作表“A”", "第 2、3 行为表头"]


def test_lists_are_joined_as_each_language_does():
    lists = ["", "a", "abc", "abcde"]
    assert [phrases.join_items(items, 3) for items in lists] == [
        "",
        "a",
        "a, b and c",
        "a, b, c and 2 more",
    ]
    with use_language("zh"):
        assert phrases.join_items("abc") == "a、b、c"
