"""Opening a file, and its encoding."""

import io
import sys

import pytest

from plainprop.errors import OptionRef, PlainpropError
from plainprop.tables.read import read_file, read_table

CLEAN = "size,kind,price\n1.5,a,10\n2.5,b,25\n4.5,a,30\n3.5,b,47\n"
ROWS = [(1.5, "a", 10), (2.5, "b", 25), (4.5, "a", 30), (3.5, "b", 47)]


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *((e, "温度") for e in ("utf-8", "utf-8-sig", "utf-16", "gbk")),
        ("gbk", "温度1 温度2 温度3 温度4 温度5 温度6"),
        ("gb18030", "面积m²"),
        *(("cp1252", word) for word in ("Größe", "Köln", "Qualité", "Temperatur (°C)")),
        *(("utf-8", word) for word in ("Tuë Vôgî", "−", "°C", "±2", "Боди", "模")),
    ],
)
def test_encodings(saved, encoding, word):
    assert read_table(saved(CLEAN.replace("kind", word), encoding=encoding)).columns[1] == word


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_a_little_chinese_among_much_punctuation(saved, encoding):
    names = ["id", "温度", "压力", "类型", "日期", "flag", "const", "强度"]
    for rows in range(4, 40):
        lines = [
            f"{k},{20 + 7 * k % 70}.5,{450 + k}232.0,甲,2022-08-{k % 9 + 10},true,1.0,{90 + k}.7"
            for k in range(rows)
        ]
        text = "\n".join([",".join(names), *lines])
        assert read_table(saved(text, encoding=encoding)).columns == names


@pytest.mark.parametrize(("encoding", "word"), [("cp1252", "Öl"), ("utf-16-le", "温度")])
def test_naming_the_encoding_settles_what_the_bytes_do_not(saved, encoding, word):
    """The bytes of "Öl" are also valid GBK, and this UTF-16 has no mark."""
    path = saved(CLEAN.replace("kind", word), encoding=encoding)
    assert read_table(path, encoding=encoding).columns[1] == word


def test_a_named_encoding(saved):
    path = saved(CLEAN.replace("kind", "вид"), encoding="cp1251")
    assert read_table(path, encoding="cp1251").columns[1] == "вид"
    with pytest.raises(PlainpropError, match="Line 1 is not utf-8") as caught:
        read_table(path, encoding="utf-8")
    assert caught.value.options == [OptionRef("encoding")]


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
