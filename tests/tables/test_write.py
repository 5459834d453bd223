import codecs
import csv
from datetime import date

import openpyxl
import polars as pl
import pytest

from plainprop.errors import PlainpropError
from plainprop.tables.read import read_table
from plainprop.tables.write import write_table, writing_chunks

FRAME = pl.DataFrame(
    {
        "温度": [1.5, None, -3.25, 4.0],
        "code": ["007", "012", "007", "120"],
        "=name": ["=1+1", "a\"b'c", "=1+1", "@cmd"],
        "day": [date(2024, 1, 31)] * 4,
    }
)


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".xlsx", ".parquet"])
def test_a_table_reads_back_whole_or_in_chunks(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    write_table(FRAME, path)
    assert read_table(path).equals(FRAME)
    with writing_chunks(path) as append:
        for chunk in (FRAME[:0], FRAME[:3], FRAME[3:]):
            append(chunk)
    assert read_table(path).equals(FRAME)
    assert list(tmp_path.iterdir()) == [path]


def test_csv_opens_rightly_in_excel(tmp_path):
    cells = ["=1+1", "-2+3", "+cmd|x", " =A1", "-1,5", "+1.31%", "-", "007"]
    write_table(pl.DataFrame({"名": cells}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(codecs.BOM_UTF8)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        written = [row["名"] for row in csv.DictReader(file)]
    assert written == [f"'{cell}" for cell in cells[:4]] + cells[4:]


def test_a_sheet_has_numbers_as_numbers_and_text_as_text(tmp_path):
    extra = {
        "typed": pl.lit("2.50"),
        "long": pl.lit(10**17 + 1),
        "url": pl.lit("https://a.invalid"),
    }
    write_table(FRAME.with_columns(**extra), tmp_path / "out.xlsx")
    row = openpyxl.load_workbook(tmp_path / "out.xlsx").active[2]
    assert [cell.data_type for cell in row] == list("nssdnss")
    assert [row[at].value for at in (1, 2, 4, 5)] == ["007", "=1+1", 2.5, "100000000000000001"]
    assert row[6].hyperlink is None


def test_standard_output(capsys):
    write_table(FRAME[:1], None)
    assert capsys.readouterr().out == "温度,code,'=name,day\n1.5,007,'=1+1,2024-01-31\n"


def test_a_terminal_runs_no_escapes(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    write_table(pl.DataFrame({"a": ["\x1b[2J"]}), None)
    assert capsys.readouterr().out == "a\n\\x1b[2J\n"


def test_a_failure_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "out.xlsx"
    path.write_text("earlier")
    with pytest.raises(PlainpropError, match="at most 1,048,576 rows"):
        write_table(pl.select(a=pl.int_range(1 << 20)), path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("earlier", [path])
    with pytest.raises(PlainpropError, match="which format"):
        write_table(FRAME, tmp_path / "out.doc")
    with pytest.raises(PlainpropError, match="Cannot write"):
        write_table(FRAME, tmp_path / "gone" / "out.csv")
