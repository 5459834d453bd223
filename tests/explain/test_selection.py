import numpy as np
import polars as pl
import pytest

from plainprop import PlainpropError, PlainpropNotice
from plainprop.data.targets import read_targets
from plainprop.errors import OptionRef
from plainprop.explain.selection import announce_output, pick_output


def classes(*labels):
    return read_targets(np.array(labels), "classification")[0]


def test_two_classes_default_to_the_positive_one():
    assert pick_output(classes("no", "yes"), None) == 1
    assert pick_output(classes("no", "yes").with_threshold("no", None), None) == 0


def test_classes_go_by_label_or_position():
    target = classes("a", "b", "c")
    assert [pick_output(target, output) for output in ("c", 1, None)] == [2, 1, 0]


def test_a_number_is_a_label_among_numbered_classes():
    target = classes(1, 2, 3)
    assert [pick_output(target, output) for output in (1, "3")] == [0, 2]
    with pytest.raises(PlainpropError, match='no class "0"'):
        pick_output(target, 0)


def test_targets_go_by_name_or_position():
    target = read_targets(pl.DataFrame({"u": [1.0], "v": [2.0]}), "regression")[0]
    assert [pick_output(target, output) for output in ("v", 0)] == [1, 0]
    for wrong in ("w", 2, -1):
        with pytest.raises(PlainpropError, match='it has "u", "v"'):
            pick_output(target, wrong)


def test_a_choice_made_for_the_user_is_announced():
    with pytest.warns(PlainpropNotice, match='This explains "a"') as caught:
        announce_output(classes("a", "b", "c"), None)
    assert caught[0].message.options == [OptionRef("output")]
