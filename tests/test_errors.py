import json
import pickle
import threading

import pytest

from plainprop.errors import (
    CellText,
    OptionRef,
    PlainpropError,
    PlainpropNotice,
    capture_notices,
    from_data,
    notify,
    to_data,
)
from plainprop.formatting import counted, quoted
from plainprop.parallel import map_threads
from plainprop.translation import use_language

ERROR = PlainpropError("Lower {--learning-rate}, or use {--solver lm}")


@pytest.mark.parametrize(
    ("value", "text"), [(None, "hidden"), ("log2", 'hidden="log2"'), ((), "hidden=()")]
)
def test_python_spells_an_option_as_an_argument(value, text):
    assert str(OptionRef("hidden", value)) == text


def test_each_interface_spells_the_options_in_its_own_way():
    assert str(ERROR) == 'Lower learning_rate, or use solver="lm"'
    assert ERROR.render(lambda option: f"<{option.name}>") == (
        "Lower <learning_rate>, or use <solver>"
    )


def test_options_survive_wrapping_and_the_trip_from_another_process():
    wrapped = pickle.loads(pickle.dumps(PlainpropError("Fold {k}: {error}", k=2, error=ERROR)))
    assert wrapped.options == [OptionRef("learning_rate"), OptionRef("solver", "lm")]


def test_a_notice_carries_its_options():
    with pytest.warns(PlainpropNotice) as notices:
        notify("Pass {--ordered}.")
    assert notices[0].message.options == [OptionRef("ordered")]


def test_a_field_s_value_is_never_read_as_a_message():
    assert str(PlainpropError("No {name}.", name="{--solver} {0}")) == "No {--solver} {0}."


def test_a_stored_notice_keeps_its_options_and_translations_but_no_cell():
    cells = CellText(" ({cell})", cell="secret")
    fields = {"rows": counted(1200, "row"), "names": quoted("ab"), "cells": cells}
    notice = PlainpropNotice("{rows} {names}{cells} {--members 1}", **fields)
    stored = from_data(json.loads(json.dumps(to_data(notice))))
    assert str(notice) == '1,200 rows "a", "b" (secret) members=1'
    assert str(stored) == '1,200 rows "a", "b" members=1'
    with use_language("zh"):
        assert str(stored) == "1,200 行 “a”、“b” members=1"


def test_notices_from_the_pool_s_threads_reach_every_capture_once():
    heard = []
    with capture_notices() as outer, capture_notices(heard.append) as inner:
        map_threads(lambda _: notify("Set {--n-jobs 2}."), range(4), n_threads=2)
    assert [str(notice) for notice in (*outer, *inner, *heard)] == ["Set n_jobs=2."] * 3


def test_a_capture_does_not_hear_another_job():
    with capture_notices() as notices, pytest.warns(PlainpropNotice):
        other = threading.Thread(target=notify, args=("Pass {--ordered}.",))
        other.start()
        other.join()
    assert notices == []
