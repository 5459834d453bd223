import pytest

from plainprop.command_line import spell_as_flag
from plainprop.errors import OptionRef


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
