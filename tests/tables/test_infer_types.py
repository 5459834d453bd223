"""What a column is taken for: numbers, levels, dates or an identifier."""

from datetime import date

import polars as pl
import pytest

from plainprop.errors import PlainpropError
from plainprop.tables.read import read_file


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
        ["2024:01", "2024:02", "2024:01"],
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


def test_serial_numbers_under_a_date_header(column, notices):
    assert column(["45322", "45323"], "Date")[0] == date(2024, 1, 31)
    assert column(["45322", "45323"], "output per day")[0] == 45322
    assert '"Date" were read as dates' in notices()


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
    def kinds(text, **options):
        return [column.kind for column in read_file(saved(text), **options).formats]

    text = "id,who,group_id,y\n" + "".join(f"{at},p{at},{at % 3},{at % 2}\n" for at in range(30))
    assert kinds(text) == ["identifier", "identifier", "number", "number"]
    assert kinds(text, keep=["id", "y"])[:2] == ["number", "identifier"]
    only_input = "id,y\n" + "".join(f"{at},{at % 2}\n" for at in range(30))
    assert kinds(only_input) == kinds(only_input, keep=["y"]) == ["number", "number"]
