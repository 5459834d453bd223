"""The reader's questions and notices: the options that they mention, in either language."""

import json
import re

import numpy as np
import pytest
from scipy.io import savemat

from plainprop.errors import PlainpropError, capture_notices, from_data, to_data
from plainprop.tables.read import estimated_shape, read_file, read_table
from plainprop.translation import use_language

TABLE = [["甲", "乙"], [1, 2], [3, 5]]
MESSY = (
    "机密标题\n甲,乙,丙,丁\n(g),,(g),\n"
    + '1,机密,"1,234",2\n' * 12
    + '2,机密。,"2,500",机密\n3\n4,公开,7,机密\n合计,,机密,\n'
)


def is_chinese(message):
    """Return whether no English is left beside the options."""
    with use_language("zh"):
        text = message.render(lambda option: "")
    return not re.search(r"[a-z]+ [a-z]+", text) and text.rstrip().endswith("。")


def question(path, **options):
    """Return the options that the error mentions."""
    with pytest.raises(PlainpropError) as caught:
        read_table(path, **options)
    assert is_chinese(caught.value)
    return {option.name for option in caught.value.options}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("甲,乙\n", {"header_row"}),
        ("甲,乙\n1,5,2\n2,5,4\n1,5,3\n", {"separator", "header_row"}),
        (bytes(range(256)) * 4, {"encoding"}),
        ("甲;乙\n1,234;1\n2,500;2\n", {"decimal"}),
        ("甲,乙\n01/02/2024,1\n03/04/2024,2\n", {"date_order"}),
        ("甲,乙\n1.5,1\n2..5,2\n3.5,3\n", {"gap", "categorical"}),
    ],
    ids=lambda value: "+".join(sorted(value)) if isinstance(value, set) else "",
)
def test_a_question_about_text_mentions_its_option(saved, content, options):
    assert question(saved(content)) == options


@pytest.mark.parametrize("sheet", [None, "丙", "空"])
def test_a_question_about_sheets_mentions_its_option(workbook, sheet):
    assert question(workbook(一=TABLE, 二=TABLE, 空=[]), sheet=sheet) == {"sheet"}


@pytest.mark.parametrize("variable", [(), "c", ["a", "b"]])
def test_a_question_about_variables_mentions_its_option(tmp_path, variable):
    savemat(tmp_path / "a.mat", {"a": np.ones((9, 4)), "b": np.ones((5, 1))})
    assert question(tmp_path / "a.mat", variable=variable) == {"variable"}


def test_a_file_taken_to_have_no_header_mentions_the_option(saved):
    known = read_file(saved("a,b\n1,2\n3,5\n")).formats
    with capture_notices() as notices:
        read_file(saved("4,7\n"), known=known)
    assert [option.name for option in notices[0].options] == ["header_row"]


def test_notices_are_translated_and_stored_without_cells(saved):
    with capture_notices() as notices:
        read_file(saved(MESSY))
    assert len(notices) == 7
    stored = from_data(json.loads(json.dumps(to_data(notices))))
    assert all(map(is_chinese, notices + stored))
    assert "机密" in "".join(map(str, notices))
    assert "机密" not in "".join(map(str, stored))


def test_estimating_a_shape_and_passing_cells_through_give_no_notices(saved):
    table = read_file(path := saved(MESSY))
    with capture_notices() as notices:
        estimated_shape(path)
        table.as_typed()
    assert notices == []
