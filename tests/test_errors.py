import pickle

import pytest

from plainprop.errors import OptionRef, PlainpropError, PlainpropNotice, notify

ERROR = PlainpropError("Lower ", OptionRef("learning_rate"), ", or use ", OptionRef("solver", "lm"))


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
    wrapped = pickle.loads(pickle.dumps(PlainpropError("Fold 2: ", *ERROR.args)))
    assert wrapped.options == [OptionRef("learning_rate"), OptionRef("solver", "lm")]


def test_a_notice_carries_its_options():
    with pytest.warns(PlainpropNotice) as notices:
        notify("Pass ", OptionRef("ordered"), ".")
    assert notices[0].message.options == [OptionRef("ordered")]
