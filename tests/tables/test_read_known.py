"""Files for a model read as its training file did."""

import json
from dataclasses import asdict
from datetime import date

import pytest

from plainprop.errors import PlainpropError
from plainprop.tables.frames import read_frame
from plainprop.tables.read import read_file
from plainprop.tables.table import ColumnFormat, ReadOptions

TRAINING = """code;plant;mass;day;dose;y
007;1;1,5;25/01/2024;2 mg;1
120;2;1.234,5;26/01/2024;-999;0
007;3;2,25;27/01/2024;4 mg;1
"""
ROW = ("007", "2", 1234, date(2024, 2, 1), 3)


def stored(formats):
    return [ColumnFormat(**json.loads(json.dumps(asdict(column)))) for column in formats]


@pytest.fixture
def known(saved):
    table = read_file(saved(TRAINING), ReadOptions(gap=("-999",)), categorical=["plant"])
    return stored(table.formats[:-1])


@pytest.fixture
def inputs(saved):
    def read(text, known):
        return read_frame(read_file(saved(text), known=known).frame, known=known).frame

    return read


@pytest.mark.parametrize(
    "text",
    [
        "code;plant;mass;day;dose\n007;2;1.234;01/02/2024;3 mg\n",
        "DOSE ,note,day,mass,plant,code\n3,1..2,2024-02-01,1234,2.0,7\n",
        "Next week\n\ncode;plant;mass;day;dose;y\n007;2;1.234;45323;3;\n",
        "007;2;1.234;01/02/2024;3\n",
    ],
)
def test_one_row(inputs, known, text):
    assert inputs(text, known).rows() == [ROW]


def test_a_file_that_shows_its_own_marks_is_believed(inputs, known):
    row = inputs("code,plant,mass,day,dose\n007,2,1.234,01/25/2024,-999\n", known).row(0)
    assert row[2:] == (1.234, date(2024, 1, 25), None)


def test_faults_are_named(inputs, known):
    with pytest.raises(PlainpropError, match='numbers in mg, but row 2 has "3 g"'):
        inputs("code;plant;mass;day;dose\n007;2;1;01/02/2024;3 g\n", known)
    with pytest.raises(PlainpropError, match='row 2 has "heavy"'):
        inputs("code;plant;mass;day;dose\n007;2;heavy;01/02/2024;3\n", known)
    with pytest.raises(PlainpropError, match='needs: "mass"'):
        inputs("code;plant;day;dose\n007;2;01/02/2024;3\n", known)


def test_cells_pass_through_as_typed(saved, known):
    table = read_file(
        saved("Code;plant;mass;day;dose;n\n007;2;1,50;1/2/2024;3 mg;08\n"), known=known
    )
    assert table.as_typed().rows() == [("007", "2", "1,50", "1/2/2024", "3 mg", "08")]
    assert (table.as_typed().columns[0], table.frame.columns[0]) == ("Code", "code")


@pytest.mark.parametrize("text", ["a,7.5,x\n", "7.5,x\n", ",7.5,x\n", "size,kind\n7.5,x\n"])
def test_without_a_header_the_target_may_be_there_or_not(saved, inputs, text):
    known = stored(read_file(saved("a,1.5,x\nb,2.5,y\na,3.5,x\n")).formats[1:])
    assert inputs(text, known).rows() == [(7.5, "x")]


def test_one_row_of_words_is_no_header_for_such_a_model(saved, inputs):
    known = stored(read_file(saved("a,x,p\nb,y,q\na,y,p\nb,x,q\n")).formats[:2])
    assert inputs("b,x\n", known).rows() == [("b", "x")]
    with pytest.raises(PlainpropError, match="1 column, but the model expects 2"):
        inputs("b\n", known)


def test_rows_that_hold_only_a_date_are_kept(saved, inputs):
    known = stored(read_file(saved("day,a,b\n2024-01-01,1,2\n2024-01-02,3,5\n")).formats)
    assert inputs("day,a,b\n2024-02-01,,\n", known).rows() == [(date(2024, 2, 1), None, None)]
