"""Where a file's table is, and which of its rows are data."""

import pytest

from plainprop.errors import OptionRef, PlainpropError, PlainpropNotice
from plainprop.tables.read import read_file, read_table

HEADER = "size,kind,price\n"
BODY = "1.5,a,10\n2.5,b,25\n4.5,a,30\n3.5,b,47\n"
CLEAN = HEADER + BODY
ROWS = [(1.5, "a", 10), (2.5, "b", 25), (4.5, "a", 30), (3.5, "b", 47)]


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


def test_a_total_is_left_out_with_a_notice(saved, notices):
    text = "name,n\nx,1\ny,2\nz,4\n"
    assert read_table(saved(text + "Total,7\n")).height == 3
    assert 'row 5 ("Total")' in notices()
    assert read_table(saved(text + "Total,7\n"), rows="2:5").height == 4


def test_a_total_without_a_label_is_left_out_beside_a_column_of_zeros(saved):
    assert read_table(saved("name,n,k,zero\nx,1,3,0\ny,2,5,0\nz,4,1,0\n,7,9,0\n")).height == 3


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
        ("400nm,410nm,y\n.1,.5,8\n.4,.2,9\n", ["400nm", "410nm", "y"], 2),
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


@pytest.mark.parametrize("footer", ["Average,2.75\n", "Mean,2.8\nSD,1.7\n", "Max,5\nMin,1\n"])
def test_summaries_under_a_column_of_labels_are_left_out(saved, notices, footer):
    assert read_table(saved("name,n\nw,1\nx,2\ny,3\nz,5\n" + footer)).height == 4
    assert "Left out row 6" in notices()


def test_a_notice_carries_the_option_that_overrules_it(saved):
    with pytest.warns(PlainpropNotice) as caught:
        read_table(saved(HEADER + "(mm),,(€)\n" + BODY))
    assert caught[0].message.options == [OptionRef("header_row", "1,2")]
