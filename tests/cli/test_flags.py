import json
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

from plainprop.cli.app import make_app
from plainprop.cli.commands import Train
from plainprop.cli.flags import to_options
from plainprop.command_line import changed_fields, command_words, flag_name
from plainprop.errors import PlainpropError
from plainprop.options import Options
from plainprop.tables.table import ReadOptions


def parsed(line):
    flags = make_app().parse_args(["train", "data.csv", *shlex.split(line)])[1].kwargs
    return Train(data="data.csv", **flags)


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("--hidden 64,32", "hidden", (64, 32)),
        ("--hidden 7", "hidden", (7,)),
        ("--hidden none", "hidden", ()),
        ("--hidden sqrt+3", "hidden", "sqrt+3"),
        ("--batch-size all", "batch_size", "all"),
        ("--max-epochs 1e5", "max_epochs", 100_000),
        ("--learning-rate 1e-3", "learning_rate", 0.001),
        ("--class-weight balanced", "class_weight", "balanced"),
        ("--class-weight bad=5,ok=0.5", "class_weight", {"bad": 5, "ok": 0.5}),
        ("--class-weight '<=50K=2' --class-weight 坏=3", "class_weight", {"<=50K": 2, "坏": 3}),
        ("--init 0.5", "init", 0.5),
        ("--random-state none", "random_state", None),
        ("--random-state 9007199254740993", "random_state", 9007199254740993),
        ("--scaling none", "scaling", "none"),
        ("--schedule 1/t", "schedule", "1/t"),
        ("--positive 007", "positive", "007"),
        ("--positive None", "positive", "None"),
        ("--no-shuffle", "shuffle", False),
        ("--n-jobs -1", "n_jobs", -1),
        ("--categorical a,b --categorical 3", "categorical", ("a,b", "3")),
        ("--verbose", "random_state", 0),
    ],
)
def test_text_forms(line, name, value):
    options = to_options(parsed(line).typed)
    assert getattr(options, name) == value
    if value is not None and (changed := changed_fields(options)):
        written_back = shlex.join(command_words(**changed)[1:])
        assert vars(to_options(parsed(written_back).typed)) == vars(options)


@pytest.mark.parametrize(
    "line", ["--class-weight bad", "--hidden 4,x", "--momentum nan", "--init x"]
)
def test_bad_text_is_refused(line):
    with pytest.raises(PlainpropError):
        to_options(parsed(line).typed)


def test_init_takes_a_network_file(cli):
    network = {"weights": [[[0.5], [1]]], "biases": [[0]], "output": "linear"}
    Path("net.json").write_text(json.dumps(network))
    assert to_options(parsed("--init net.json").typed).init.sizes == (2, 1)


def test_names_that_look_like_something_else_stay_names():
    found = parsed("--target '[\"a\"]' --target none --group null --gap -999 --gap -")
    assert (found.roles.target, found.roles.group) == (('["a"]', "none"), "null")
    assert found.read_options.gap == ("-999", "-")


def test_every_option_is_a_flag(cli):
    text = cli("train --help").out
    assert all(flag_name(f.name) in text for f in (*fields(Options), *fields(ReadOptions)))
