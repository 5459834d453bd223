"""Seeded property tests, against NumPy, `decimal` and `unicodedata`."""

import math
import unicodedata
from datetime import datetime
from decimal import Context, Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plainprop.formatting import (
    NO_VALUE,
    counted,
    digits_to_tell_apart,
    either,
    escape_controls,
    format_date,
    format_exact,
    format_number,
    format_percent,
    numbered_rows,
    quoted,
    round_significant,
    shorten,
    shorten_middle,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
numbers = (
    st.floats(-1e300, 1e300) | st.floats(-2e4, 2e4) | st.integers(-(10**16), 10**16).map(float)
)
names = st.text("abcXYZ_1 .é温度，", max_size=60)


def read_number(text):
    return float(text.replace(",", ""))


def measure_cells(text):
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


@seeded
@given(numbers, st.integers(1, 15))
def test_rounding_is_that_of_decimal_arithmetic(value, digits):
    assert round_significant(value, digits) == float(Context(prec=digits).plus(Decimal(value)))


@seeded
@given(numbers, st.booleans())
def test_an_exact_number_reads_back_as_itself(value, grouped):
    assert read_number(format_exact(value, grouped)) == value


@seeded
@given(numbers)
def test_an_exact_number_is_as_short_as_numpy_s(value):
    if value and not 1e-6 <= abs(value) < 1e15:
        assert format_exact(value) == np.format_float_scientific(value, trim="-")
    else:
        assert format_exact(value) == np.format_float_positional(value + 0.0, trim="-")


@seeded
@given(numbers, st.integers(1, 7))
def test_a_number_keeps_its_digits_and_its_whole_part(value, digits):
    error = abs(read_number(format_number(value, digits)) - value)
    assert error <= 0.5001 * 10.0 ** (1 - digits) * abs(value)
    assert error <= 0.5 or abs(value) > 9e14


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (-0.0, "0"),
        (2.5, "2.5"),
        (0.123456, "0.1235"),
        (999.96, "1,000"),
        (-1234567.8, "-1,234,568"),
        (1.23456e-7, "1.235e-07"),
        (1.23456e20, "1.235e+20"),
        (None, NO_VALUE),
        (math.nan, NO_VALUE),
        (math.inf, NO_VALUE),
    ],
)
def test_numbers_as_they_are_shown(value, text):
    assert format_number(value) == text


@seeded
@given(st.floats(0, 1) | st.floats(0.999, 1))
def test_a_percentage_is_close_and_is_100_only_for_all(fraction):
    shown = float(format_percent(fraction).removesuffix("%"))
    assert abs(shown - 100 * fraction) <= 0.1 + 1e-9
    assert (shown == 100) == (fraction == 1)


@seeded
@given(st.datetimes(datetime(1, 1, 2), datetime(9999, 12, 30)) | st.dates())
def test_a_date_is_that_of_numpy(moment):
    seconds = np.datetime64(moment, "s")
    expected = str(seconds).replace("T", " ").removesuffix(" 00:00:00")
    assert format_date(seconds.astype(np.int64) / 86_400) == expected


@seeded
@given(st.floats(-1e6, 1e6), st.floats(1e-5, 1))
def test_the_ends_of_a_range_are_told_apart(low, relative_width):
    ends = [low, low + relative_width * (abs(low) + 1)]
    digits = digits_to_tell_apart([*ends, math.nan])
    assert 4 <= digits <= 7
    assert format_number(ends[0], digits) != format_number(ends[1], digits)


@seeded
@given(names, st.integers(6, 40))
def test_shortened_text_fits_and_keeps_its_ends(text, width):
    cut, cut_middle = shorten(text, width), shorten_middle(text, width)
    if measure_cells(text) <= width:
        assert cut == cut_middle == text
        return
    assert max(measure_cells(cut), measure_cells(cut_middle)) <= width
    assert cut.endswith("...")
    assert text.startswith(cut[:-3].rstrip())
    head, tail = cut_middle.split("…")
    assert text.startswith(head)
    assert text.endswith(tail)


@seeded
@given(st.text() | st.text("a\\\n\r\x1b\x85\u2028\u202e\u2066温"))
def test_nothing_that_could_act_is_left(text):
    escaped = escape_controls(text)
    assert not {unicodedata.category(letter) for letter in escaped} & {"Cc", "Zl", "Zp"}
    assert not {unicodedata.bidirectional(letter) for letter in escaped} & {"RLO", "LRO", "LRI"}
    assert escaped == text or not text.isprintable()


def test_control_characters_are_spelled_out_unless_kept():
    assert escape_controls("a\x1b[1m\tb\n", keep="\n") == "a\\x1b[1m\\tb\n"


def test_lists_and_counts():
    assert str(quoted("abcd", most=2)) == '"a", "b" and 2 more'
    assert [str(counted(n, "row")) for n in (1, 1200)] == ["1 row", "1,200 rows"]
    assert str(either("abc")) == "a or b or c"
    assert str(numbered_rows([4])) == "row 4"
    assert str(numbered_rows(range(1, 9))) == "rows 1, 2, 3, 4, 5, 6 and 2 more"
