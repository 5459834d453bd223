"""Read options and column names."""

import subprocess
import sys

import pytest

from plainprop.errors import PlainpropError
from plainprop.tables.table import find_column


def test_finding_a_column():
    names = ["Sepal length", "2", "a", "A"]
    assert [find_column(names, n) for n in (" sepal  LENGTH", "sepal_length", "1", 1)] == names[
        :1
    ] * 4
    assert [find_column(names, name) for name in ("2", "3", "A")] == ["2", "a", "A"]
    with pytest.raises(PlainpropError, match="Did you mean"):
        find_column(names, "a ")


def test_the_options_load_without_polars():
    script = "import sys, plainprop.tables.table; sys.exit('polars' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
