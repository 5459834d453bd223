"""Encodings, and cutting lines into cells by Polars and by the csv module."""

import polars as pl
import pytest

from plainprop.errors import OptionRef, PlainpropError
from plainprop.tables.read import read_chunks, read_file, read_table

HEADER = "size,kind,price\n"
BODY = "1.5,a,10\n2.5,b,25\n4.5,a,30\n3.5,b,47\n"
CLEAN = HEADER + BODY
ROWS = [(1.5, "a", 10), (2.5, "b", 25), (4.5, "a", 30), (3.5, "b", 47)]


@pytest.mark.parametrize("row", ["9.5,c", "9.5,c,1,2", "9,5,c,1"])
def test_a_ragged_row_is_named_and_never_shifts(saved, notices, row):
    path = saved(HEADER + f"1.5,a,10\n\n{row}\n2.5,b,25\n4.5,a,30\n3.5,b,47\n")
    table = read_file(path)
    assert table.frame.rows() == [ROWS[0], (None, None, None), *ROWS[1:]]
    assert [table.row_numbers[at] for at in table.ragged] == [4]
    assert ",".join(filter(None, table.as_typed().row(1))) == row
    assert "row 4" in notices()
    assert read_table(path).rows() == ROWS


def test_a_short_row_shows_though_lines_end_in_separators(saved):
    table = read_file(saved(HEADER + BODY.replace("\n", ",\n") + "9.5,7,\n5.5,a,8\n"))
    assert (table.ragged, table.frame.row(-1)) == ((4,), (5.5, "a", 8))


def test_quotes(saved):
    text = 'a,b\n1, "x, y"\n2,"two\nlines"\n3,5" pipe\n4,"say ""hi"""\n'
    table = read_file(saved(text))
    assert table.as_typed()["b"].to_list() == ["x, y", "two\nlines", '5" pipe', 'say "hi"']
    assert list(table.row_numbers) == [2, 3, 5, 6]


@pytest.mark.usefixtures("small_blocks")
def test_codes_keep_their_spelling(saved):
    path = saved("c,y\n" + "1.10,1\n1.1,2\n" * 500)
    assert set(read_file(path, categorical=["c"]).frame["c"]) == {"1.10", "1.1"}


@pytest.mark.usefixtures("small_blocks")
def test_cells_of_several_lines_are_not_cut(saved):
    path = saved("n,note\n" + "".join(f'{at},"one\n2,two\nthree"\n' for at in range(300)))
    chunks = read_chunks(path, chunk_cells=100)
    assert [n for chunk in chunks for n in chunk.frame["n"]] == list(range(300))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(("row", "value"), [("5;0,5", 1234), ("5,0.5", 1.234)])
def test_a_late_point_among_whole_numbers(saved, row, value):
    text = [f"n{row[1]}x"] + [row] * 2000
    text[1333] = "1.234" + row[1:]
    assert read_file(saved("\n".join(text))).frame["n"][1332] == value


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("odd", [["1,a"], ["1,a,2,"], ["1,a", "1,a,2,"], ['1,"a,b"'], ['1, "a,b"']])
def test_ragged_rows_are_found_deep_in_a_file_among_blank_last_cells(saved, odd, ending):
    lines = ["x,kind,y"] + ['1,"a,b",', "2,b,3"] * 400
    lines[500:500] = odd
    table = read_file(saved(ending.join(lines)))
    assert [table.row_numbers[row] for row in table.ragged] == [501, 502][: len(odd)]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16"])
def test_the_csv_module_parses_only_the_odd_blocks(saved, monkeypatch, encoding):
    lines = ["x,类别,y"] + ['1.5,"合格,优",', "2.5,不合格,3"] * 2000
    lines[2000] = "1.5"
    n_rows = []
    read_csv = pl.read_csv

    def spy(*args, **options):
        n_rows.append(len(frame := read_csv(*args, **options)))
        return frame

    monkeypatch.setattr(pl, "read_csv", spy)
    assert read_table(saved("\n".join(lines), encoding=encoding)).height == 3999
    assert 3800 < sum(n_rows) < 4500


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
