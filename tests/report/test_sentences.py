from plainprop.report.sentences import join_items
from plainprop.translation import use_language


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
