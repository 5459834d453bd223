"""One column's cells, as they are really typed."""

import csv
import io
from datetime import date, datetime

import polars as pl
import pytest

from plainprop.errors import PlainpropError
from plainprop.tables.read import read_file, read_table


@pytest.fixture
def column(saved):
    def read(cells, name="x", separator="\t", **options):
        text = io.StringIO()
        rows = [[name, "a", "b"], *([cell, at % 3, at % 2] for at, cell in enumerate(cells))]
        csv.writer(text, delimiter=separator).writerows(rows)
        return read_table(saved(text.getvalue()), **options)[name]

    return read


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", "2,25", "3"], [1.5, 2.25, 3]),
        (["1,234.5", "12", "1,000,000"], [1234.5, 12, 1e6]),
        (["1.234,5", "12", "1.000.000"], [1234.5, 12, 1e6]),
        (["1\u00a0234,5", "12 000", "7"], [1234.5, 12000, 7]),
        (["1'234.5", "1,23,456", "7"], [1234.5, 123456, 7]),
        (["7%", "+1.31%", "-0.5 %", "0"], [0.07, 0.0131, -0.005, 0]),
        (["$1,200.50", "-$3", "$-4", "($5.25)"], [1200.5, -3, -4, -5.25]),
        (["12,5 €", "3 €", "4,75 €"], [12.5, 3, 4.75]),
        (["12.5 mg/L", "3mg/L", "4"], [12.5, 3, 4]),
        (["2 m²", "30 m²", "4 m²"], [2, 30, 4]),
        (["１２．５", "−3", "4.5-", " 7 "], [12.5, -3, -4.5, 7]),
        (["1e3", "2.5E-2", ".5", "5."], [1000, 0.025, 0.5, 5]),
        (["1", "?", "NA", "#N/A", "-", "#DIV/0!", "", "nan", "2"], [1, *[None] * 7, 2]),
        (["9007199254740993", "1", "2"], [9007199254740993, 1, 2]),
        (["9:15", "12:00:00", "1:30 PM", "25:30"], [9.25, 12, 13.5, 25.5]),
    ],
)
def test_numbers(column, cells, values):
    assert column(cells).to_list() == values


@pytest.mark.parametrize(
    "slip", ["23..5", "<0.01", "未检出", "inf", "2O", "12 kg", "3万", "5%", "1,5", "about 3", "10²"]
)
def test_one_slip_among_numbers_is_named(column, slip):
    cells = [f"{at}.25" for at in range(20)]
    cells[12] = slip
    with pytest.raises(PlainpropError, match=f'row 14 has "{slip}".*--categorical 温度'):
        column(cells, "温度")
    assert column(cells, "温度", categorical="温度")[12] == slip
    assert column(cells, "温度", gap=slip)[12] is None


@pytest.mark.parametrize(
    "cells",
    [
        ["0", "1"] * 10 + ["l"],
        ["未检出"] * 17 + ["0.5", "0.02"],
        ["0.5"] + ["<0.01", "<0.02", "ND"] * 5,
        ["5 kg", "300 g", "2 kg"],
        ["5%", "7", "9%"],
        ["1.5"] * 1000 + ["x"] + ["1.5"] * 1000,
        ["1.5", "abc", "2.5"],
    ],
)
def test_numbers_never_silently_become_categories(column, cells):
    with pytest.raises(PlainpropError, match="holds numbers"):
        column(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "012", "120", "007"],
        ["EU", "NA", "None", "-", "EU"],
        ["1st", "2nd", "3rd", "1st"],
        ["1级", "2级", "3级", "1级"],
        ["<5", "5-10", ">10", "<5"],
        ["1:5", "1:10", "1:20", "1:50", "1:30", "1:40"],
        ["2L", "3R", "2R", "3L"],
        ["110101199003077777", "11010119900307777X", "110101199003071234"],
        ["(1)", "(2)", "(1)"],
        ["AA", "Aa", "aa"] * 4,
        ["A4", "Golf", "500", "Golf", "Polo"],
    ],
)
def test_levels_stay_as_typed(column, cells):
    assert column(cells).to_list() == cells


def test_levels_that_are_mostly_numbers_get_a_notice(column, notices):
    cells = ["2", "3", "4", "5more"] * 5
    assert column(cells).to_list() == cells
    assert '"5more"' in notices()


def test_padding_alone_makes_no_codes(column):
    assert column(["01", "02", "11", "12"], "month").to_list() == [1, 2, 11, 12]
    assert column(["012", *map(str, range(30))]).dtype == pl.Int64


def test_variants_of_a_level_take_its_commonest_spelling(column):
    cells = ["Good", "Good ", " good", "GOOD", "Ｇood", "Good.", "Good", "bad", "?"]
    assert column(cells).to_list() == ["Good"] * 7 + ["bad", None]
    assert set(column(["Y", "y", "N", "n", "Y", "N"])) == {"Y", "N"}
    assert set(column(["Ko\u0308ln", "Köln", "Bonn"])) == {"Köln", "Bonn"}


def test_thousand_or_fraction(column, saved, notices):
    for cells in (["1,234", "2,500"], ["1.234", "2.500"]):
        with pytest.raises(PlainpropError, match=r"row 2 has .*--decimal point or --decimal comma"):
            column(cells, separator=";")
    assert column(["1,234", "2,500"], decimal="comma").to_list() == [1.234, 2.5]
    assert column(["1,234", "2,500"], decimal="point").to_list() == [1234, 2500]
    assert column(["1.234", "2.500"], decimal="comma").to_list() == [1234, 2500]
    assert column(["1.234", "2.500"]).to_list() == [1.234, 2.5]
    assert read_table(saved("a;b\n1.234;0,5\n2.500;1,25\n"))["a"].to_list() == [1234, 2500]
    assert read_table(saved("a;b\n1,234;0,5\n2,500;1,25\n"))["a"].to_list() == [1.234, 2.5]
    assert column(["1,234", "2,500"], separator=",").to_list() == [1234, 2500]
    assert "--decimal comma" in notices()


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-01-31", "2024/1/31", "2024.01.31", "2024年1月31日", "31.01.2024", "31.01.24",
        "31/01/2024", "1/31/2024", "1/31/24", "31 Jan 2024", "31-JAN-24", "January 31, 2024",
        "Wed, 31 Jan 2024", "2024-01-31,三", "2024/1/31 星期三", "2024-01-31 00:00:00",
    ],
)  # fmt: skip
def test_dates(column, spelling):
    day = date(2024, 1, 31)
    assert column([spelling, "-", spelling]).to_list() == [day, None, day]


@pytest.mark.parametrize(
    "spelling",
    ["2024-01-31T13:05:00", "1/31/2024 1:05 PM", "2024-01-31T21:05:00+08:00", "2024/1/31 下午1:05"],
)
def test_moments(column, spelling):
    assert column([spelling] * 2)[0] == datetime(2024, 1, 31, 13, 5)


@pytest.mark.parametrize("spelling", ["2024-02", "2024年2月", "Feb 2024", "Feb-24", "02/2024"])
def test_months(column, spelling):
    assert column([spelling] * 2)[0] == date(2024, 2, 1)


def test_day_or_month_first(column, saved):
    cells = ["01/02/2024", "03/04/2024"]
    with pytest.raises(PlainpropError, match="--date-order dmy or --date-order mdy"):
        column(cells)
    assert column(cells, date_order="dmy")[0] == date(2024, 2, 1)
    assert column(cells, date_order="mdy")[0] == date(2024, 1, 2)
    settled = read_table(saved("a,b\n01/02/2024,01/25/2024\n03/04/2024,02/25/2024\n"))
    assert settled["a"][0] == date(2024, 1, 2)
    with pytest.raises(PlainpropError, match="--date-order ymd"):
        column(["24/01/15", "24/01/30", "24/02/01"])


def test_a_date_that_never_was_is_named(column):
    with pytest.raises(PlainpropError, match='holds dates, but row 3 has "2023-02-30"'):
        column(["2023-02-27", "2023-02-30", "2023-03-01"])


@pytest.mark.parametrize("number", ["45322", "20240131", "1706659200"])
def test_numbers_as_dates(column, number):
    assert column([number] * 2, date="x")[0] == date(2024, 1, 31)
    assert column([number] * 2)[0] == int(number)


def test_serial_numbers_under_a_date_header(column, notices):
    assert column(["45322", "45323"], "Date")[0] == date(2024, 1, 31)
    assert column(["45322", "45323"], "output per day")[0] == 45322
    column([str(45322 + at) for at in range(9)], "joined")
    assert '--date "joined"' in notices()


def test_a_number_can_be_a_gap(column):
    assert column(["1.5", "-999", "-999.0", "2"], gap=-999).to_list() == [1.5, None, None, 2]


@pytest.mark.parametrize(
    ("name", "first", "kind"),
    [
        ("id", 1, "identifier"), ("编号", 1, "identifier"), ("样本ID", 101, "identifier"),
        ("", 0, "identifier"), ("Unnamed: 0", 0, "identifier"), ("PassengerId", 1, "identifier"),
        ("dose", 1, "number"), ("year", 1990, "number"), ("", 1990, "number"),
        ("acid", 1, "number"), ("HUMID", 1, "number"), ("No of rooms", 1, "number"),
    ],
)  # fmt: skip
def test_a_number_is_an_identifier_only_if_it_counts_rows_under_such_a_name(
    saved, name, first, kind
):
    rows = "".join(f"{first + at},{at % 3},{at % 2}\n" for at in range(30))
    assert read_file(saved(f"{name},x,y\n{rows}")).formats[0].kind == kind


def test_identifiers(saved):
    def kinds(text, **wishes):
        return [reading.kind for reading in read_file(saved(text), **wishes).formats]

    text = "id,who,group_id,y\n" + "".join(f"{at},p{at},{at % 3},{at % 2}\n" for at in range(30))
    assert kinds(text) == ["identifier", "identifier", "number", "number"]
    assert kinds(text, keep=["id", "y"])[:2] == ["number", "identifier"]
    only_input = "id,y\n" + "".join(f"{at},{at % 2}\n" for at in range(30))
    assert kinds(only_input) == kinds(only_input, keep=["y"]) == ["number", "number"]
