import threading
import warnings

import pytest

from plainprop.errors import OptionRef, notify
from plainprop.workflows.record import capture_notices, spell_as_flag


@pytest.mark.parametrize(
    ("option", "text"),
    [
        (OptionRef("learning_rate"), "--learning-rate"),
        (OptionRef("solver", "lm"), "--solver lm"),
        (OptionRef("categorical", "温度"), "--categorical 温度"),
        (OptionRef("gap", "<0.01"), '--gap "<0.01"'),
        (OptionRef("keep", "max_epochs left"), '--keep "max_epochs left"'),
        (OptionRef("hidden", (8, 4)), "--hidden 8,4"),
        (OptionRef("shuffle", False), "--no-shuffle"),
        (OptionRef("class_weight", {"bad": 5}), "--class-weight bad=5"),
    ],
)
def test_an_option_is_spelt_as_it_would_be_typed(option, text):
    assert spell_as_flag(option) == text


def test_notices_from_any_thread_reach_every_capture_once(notices):
    heard = []
    with capture_notices(heard.append) as inner:
        for _ in range(2):
            thread = threading.Thread(target=notify, args=("Set ", OptionRef("n_jobs", 2), "."))
            thread.start()
            thread.join()
    assert inner == heard == notices == ["Set --n-jobs 2."]


def test_other_warnings_pass_through():
    with pytest.warns(RuntimeWarning), capture_notices() as texts:
        warnings.warn("overflow", RuntimeWarning, stacklevel=1)
    assert texts == []
