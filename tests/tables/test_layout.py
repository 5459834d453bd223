"""Where a text file's table is, and which of its rows are data."""

import io
import sys

import pytest

from plainprop.errors import PlainpropError
from plainprop.tables.columns import MOST_COLUMNS, ReadOptions
from plainprop.tables.names import find_column
from plainprop.tables.read import read_file, read_table

HEADER, BODY = "size,kind,price\n", "1.5,a,10\n2.5,b,25\n4.5,a,30\n3.5,b,47\n"
ROWS = [(1.5, "a", 10), (2.5, "b", 25), (4.5, "a", 30), (3.5, "b", 47)]
CLEAN = HEADER + BODY


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " ").replace(".", ","),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "，"),
        "# " + CLEAN.replace(",", "   "),
        HEADER.replace(",", "\t\t") + BODY.replace(",", "\t"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("\n", ",\n"),
        HEADER + BODY.replace("\n", ",\n"),
        "," + CLEAN.replace("\n", "\n,"),
        "Prices, spring\n\n" + CLEAN,
        "Prices,,\n,,\n" + CLEAN + ",,\n,,\n",
        "Exported by:,Li\nDate:,2024-01-31\n" + CLEAN,
        "# " + CLEAN,
        "% made by hand\n% in spring\n" + CLEAN.replace(",", " "),
        "# made by a, b and c\n" + CLEAN,
        "```csv\n" + CLEAN + "```\n",
        "Inputs,,Output\n" + CLEAN,
        HEADER + "(mm),,(€)\n" + BODY,
        HEADER + "-,-,-\n" + BODY,
        HEADER + "1.5,a,10\n2.5,b,25\n\nSecond batch\nSize,Kind,Cost\n4.5,a,30\n3.5,b,47\n",
        CLEAN + "Total,,112\n",
        CLEAN + ",合计,112\n",
        CLEAN + ",,112\n",
        CLEAN + "\nMean,,28\nMax,,47\nSource: our own lab\n",
        HEADER + "1.5,a,10\n2.5,b,25\n,小计,35\n4.5,a,30\n3.5,b,47\n",
    ],
)
def test_the_table_is_found(saved, text):
    table = read_file(saved(text))
    assert (table.frame.columns, table.frame.rows()) == (["size", "kind", "price"], ROWS)


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *((e, "温度") for e in ("utf-8", "utf-8-sig", "utf-16", "gbk")),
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
    """These bytes of "Öl" are also valid GBK, and this UTF-16 has no mark."""
    path = saved(CLEAN.replace("kind", word), encoding=encoding)
    assert read_table(path, encoding=encoding).columns[1] == word


def test_a_named_encoding(saved):
    path = saved(CLEAN.replace("kind", "вид"), encoding="cp1251")
    assert read_table(path, encoding="cp1251").columns[1] == "вид"
    with pytest.raises(PlainpropError, match=r"Line 1 is not utf-8.*--encoding"):
        read_table(path, encoding="utf-8")


def test_a_total_is_left_out_with_a_notice(saved, notices):
    text = "name,n\nx,1\ny,2\nz,4\n"
    assert read_table(saved(text + "Total,7\n")).height == 3
    assert 'row 5 ("Total")' in notices()
    assert read_table(saved(text + "Total,7\n"), rows="2:5").height == 4


def test_a_level_called_average_is_no_summary(saved):
    assert read_table(saved("who,n\nAl,1\nBo,3\nCy,3\nDi,3\nEd,2\nMax,9\n")).height == 6
    assert read_table(saved("quality,n\ngood,1\npoor,2\ngood,4\naverage,9\n")).height == 4
    assert read_table(saved("quality,n\naverage,1\npoor,2\ngood,3\naverage,2\n")).height == 4


@pytest.mark.parametrize(
    ("text", "names", "height"),
    [
        (BODY, ["column_1", "column_2", "column_3"], 4),
        ("1,,\n" + BODY, ["column_1", "column_2", "column_3"], 5),
        ("a,x\nb,y\na,y\nb,x\n", ["column_1", "column_2"], 4),
        ("1,2,3\n2,1,3\n4,4,1\n3,5,2\n", ["column_1", "column_2", "column_3"], 4),
        ("p,q\na,x\nb,y\na,y\n", ["p", "q"], 3),
        ("0,1,2\n.5,.1,.7\n.2,.9,.3\n", ["0", "1", "2"], 2),
        (
            "land,2019,2020,2021\nA,1.5,7.5,2.5\nB,4.5,2.5,3.5\n",
            ["land", "2019", "2020", "2021"],
            2,
        ),
        ("900,902,904,906,y\n.1,.5,.2,.3,8\n.4,.2,.3,.1,9\n", ["900", "902", "904", "906", "y"], 2),
        ("x, x ,,x_2\n1,5,3,9\n7,2,8,4\n", ["x", "x_3", "column_3", "x_2"], 2),
        (",A,,B,\nt,lo,hi,lo,hi\n1,2,9,4,5\n3,1,4,1,5\n", ["t", "A lo", "A hi", "B lo", "B hi"], 2),
        ('"a" "b"\n"1" 5 2\n"2" 7 1\n', ["column_1", "a", "b"], 2),
        ("x\n1,5\n2,5\n", ["x"], 2),
        ("town\nNew York\nLeeds\nBonn\n", ["town"], 3),
        ("*,^a$,=1+1\n" + "u,v,1\n" * 70, ["*_", "^a$_", "=1+1"], 70),
    ],
)
def test_headers(saved, text, names, height):
    frame = read_table(saved(text))
    assert (frame.columns, frame.height) == (names, height)


@pytest.mark.parametrize("header", ["", "a,b,y\n"])
def test_lab_notes_in_the_first_row_are_no_header(saved, header):
    with pytest.raises(PlainpropError, match='has "未检出"'):
        read_table(saved(header + "未检出,ND,x\n3.5,4.5,p\n5.5,6.5,q\n2.5,1.5,p\n"))


def test_options_overrule_what_is_found(saved):
    path = saved("A,,B\n" + CLEAN)
    assert read_table(path, header_row=(1, 2)).columns == ["A size", "A kind", "B price"]
    assert read_table(path, header_row=2, rows="4:5").rows() == ROWS[1:3]
    assert read_table(path, header_row=0, rows="3:").rows() == ROWS
    assert read_table(saved(CLEAN.replace(",", ":")), separator=":").rows() == ROWS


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


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (HEADER, {}, "no rows of data"),
        (CLEAN + '5,"c,1\n6,d,2\n', {}, "Line 6 has a quote"),
        (HEADER + BODY.replace(".", ","), {}, "has 3 names, but most rows have 4"),
        (CLEAN + "price,kind,size\n5,a,1.5\n", {}, "Row 6 is a second header"),
        (b"\x1f\x8b\x08" + bytes(20), {}, "compressed"),
        ("<html><table>", {}, "web page"),
        ('[{"a": 1}]', {}, "JSON"),
        (bytes(range(256)) * 4, {}, "not text"),
        (b"PK\x03\x04 and no more", {}, "damaged"),
        (b"PAR1\x15 and no more", {}, "damaged Parquet"),
        ("," * MOST_COLUMNS + "x\n", {}, "the limit is 50,000"),
        (CLEAN, {"rows": "9:3"}, "--rows takes"),
        (CLEAN, {"rows": "90:99"}, "holds no rows"),
        (CLEAN, {"header_row": 40}, "past the end"),
        (CLEAN, {"header_row": "top"}, "--header-row takes"),
        (CLEAN, {"separator": "::"}, "--separator takes"),
        (CLEAN, {"encoding": "base64"}, "not a text encoding"),
        (CLEAN, {"sheet": 1}, "--sheet does not apply"),
        (CLEAN, {"decimal": "dot"}, "decimal must be"),
        (CLEAN, {"date": "kind"}, 'holds dates, but row 2 has "a"'),
        (CLEAN, {"categorical": "prize"}, 'Did you mean "price"'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_a_message(saved, content, options, message):
    with pytest.raises(PlainpropError, match=message):
        read_table(saved(content), **options)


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


def test_the_layout_is_told(saved):
    layout = read_file(saved("标题\n" + CLEAN.replace(",", ";"), encoding="gbk")).layout
    assert (layout.encoding, layout.separator, layout.header_rows) == ("gb18030", ";", (2,))


def test_an_unused_column_may_be_mistyped(saved):
    path = saved(CLEAN + "5.5,a,1O\n")
    assert read_file(path, ReadOptions(), unused=["PRICE"]).frame["price"][-1] == "1O"


def test_finding_a_column():
    names = ["Sepal length", "2", "a", "A"]
    assert [find_column(names, n) for n in (" sepal  LENGTH", "sepal_length", "1", 1)] == names[
        :1
    ] * 4
    assert [find_column(names, name) for name in ("2", "3", "A")] == ["2", "a", "A"]
    with pytest.raises(PlainpropError, match="could mean"):
        find_column(names, "a ")
