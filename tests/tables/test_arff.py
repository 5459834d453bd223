"""Weka's ARFF files."""

from datetime import datetime

import pytest

from plainprop.errors import PlainpropError
from plainprop.tables.read import read_file, read_table


def test_arff(saved):
    table = read_file(
        saved(
            "% comment\n@RELATION r\n@attribute 'a b' NUMERIC\n@attribute c {0, 1,\n'x,\\'y'}\n"
            "@attribute when date \"MM/dd/yyyy'T'HH\"\n@data\n"
            "1.5,1,01/02/2024T06\n?, 'x,\\'y', ? % note\n{2 03/04/2024T00}\n{0 7, 1 1}, {2}\n1,1\n"
        )
    )
    assert table.frame.columns == ["a b", "c", "when"]
    assert table.frame.rows()[:4] == [
        (1.5, "1", datetime(2024, 1, 2, 6)),
        (None, "x,'y", None),
        (0, "0", datetime(2024, 3, 4)),
        (7, "1", None),
    ]
    assert table.ragged == (4,)
    with pytest.raises(PlainpropError, match="Line 2 of the ARFF file"):
        read_table(saved("@relation r\n@attribute bag relational\n@data\n"))
