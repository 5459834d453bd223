"""Telling formats apart, and the messages for bad input."""

import io
import sys

import polars as pl
import pytest

from plainprop.errors import PlainpropError
from plainprop.tables.read import read_file, read_table
from plainprop.tables.table import MAX_COLUMNS, ReadOptions

HEADER = "size,kind,price\n"
BODY = "1.5,a,10\n2.5,b,25\n4.5,a,30\n3.5,b,47\n"
CLEAN = HEADER + BODY
ROWS = [(1.5, "a", 10), (2.5, "b", 25), (4.5, "a", 30), (3.5, "b", 47)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (HEADER, {}, "no rows of data"),
        (CLEAN + '5,"c,1\n6,d,2\n', {}, "Line 6 has a quote"),
        (HEADER + BODY.replace(".", ","), {}, "has 3 names, but most rows have 4"),
        (CLEAN + "price,kind,size\n5,a,1.5\n", {}, 'holds numbers, but row 6 has "price"'),
        (b"\x1f\x8b\x08" + bytes(20), {}, "compressed"),
        ("<html><table>", {}, "web page"),
        ('[{"a": 1}]', {}, "JSON"),
        (bytes(range(256)) * 4, {}, "not text"),
        (b"PK\x03\x04 and no more", {}, "damaged"),
        (b"PAR1\x15 and no more", {}, "damaged"),
        ("," * MAX_COLUMNS + "x\n", {}, "the limit is 50,000"),
        (CLEAN, {"date": "kind"}, 'holds dates, but row 2 has "a"'),
        (CLEAN, {"categorical": "prize"}, 'Did you mean "price"'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_a_message(saved, content, options, message):
    with pytest.raises(PlainpropError, match=message):
        read_table(saved(content), **options)


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("rows", "9:3", "rows takes"),
        ("rows", "90:99", "holds no rows"),
        ("header_row", 40, "past the end"),
        ("header_row", "top", "header_row takes"),
        ("separator", "::", "separator takes"),
        ("encoding", "base64", "takes a text encoding"),
        ("sheet", 1, "sheet does not apply"),
        ("decimal", "dot", "decimal takes"),
    ],
)
def test_a_bad_option_is_named(saved, option, value, message):
    with pytest.raises(PlainpropError, match=message) as caught:
        read_table(saved(CLEAN), **{option: value})
    assert [named.name for named in caught.value.options] == [option]


def test_the_layout_is_recorded(saved):
    layout = read_file(saved("标题\n" + CLEAN.replace(",", ";"), encoding="gbk")).layout
    assert (layout.encoding, layout.separator, layout.header_rows) == ("gb18030", ";", (2,))


def test_an_unused_column_may_be_mistyped(saved):
    path = saved(CLEAN + "5.5,a,1O\n")
    assert read_file(path, ReadOptions(), unused=["PRICE"]).frame["price"][-1] == "1O"


def test_text_under_a_workbooks_name(saved):
    assert read_table(saved("a\tb\n1\t2\n", "export.xls")).rows() == [(1, 2)]


def test_parquet(tmp_path):
    frame = pl.DataFrame({"x": [1.0, float("nan"), 3.0], "code": ["007", "012", "007"]})
    frame.write_parquet(tmp_path / "a[1].parquet")
    assert read_table(tmp_path / "a[1].parquet").equals(frame.fill_nan(None))
    assert read_table(tmp_path / "a[1].parquet", rows="3:").rows() == [(3.0, "007")]


def test_no_file(tmp_path):
    with pytest.raises(PlainpropError, match="There is no file"):
        read_table(tmp_path / "gone.csv")
    with pytest.raises(PlainpropError, match="is a folder"):
        read_table(tmp_path)


def test_standard_input(monkeypatch):
    data = CLEAN.replace("kind", "类别").encode("gbk")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    table = read_file("-")
    assert table.frame.rows() == ROWS
    assert table.as_typed().columns[1] == "类别"
