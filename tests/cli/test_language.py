"""With --language zh, all that a command says is Chinese, and all that a script reads is not."""

import re

import numpy as np
import polars as pl
import pytest
from rich.cells import cell_len

from plainprop.cli.app import make_app

COMMANDS = [name for name in make_app() if not name.startswith("-")]
NUMBERS = "表.csv --target 强度 --ignore 等级"
CLASSES = "表.csv --target 等级 --ignore 强度"
LINES = [
    f"train {NUMBERS} QUICK --split 70/15/15 --history 史.csv --verbose",
    f"train {CLASSES} QUICK --threshold 0.4 --positive 优 --predictions 行.csv",
    f"search {NUMBERS} --candidates 2 --max-epochs 10",
    f"compare {NUMBERS} --vary hidden=2:3 --repeats 1 --max-epochs 10",
    "forecast 新.csv --target 水泥 --horizon 2 --members 1 --save 序.bpn",
    "predict 数.bpn 怪.csv --coverage 0.9",
    "evaluate 类.bpn 新.csv",
    "evaluate 数.bpn 表.csv",
    "inspect 表.csv",
    "inspect 类.bpn",
    "update 数.bpn 新.csv",
    "optimize 数.bpn --fix 产地=东",
    "rules 类.bpn 新.csv -o 行.csv",
    *(f"sensitivity 数.bpn 新.csv {flags}" for flags in ("", "--column 水泥", "--row 2")),
    "trace",
    "trace 数.bpn 新.csv",
    "prune 数.bpn 新.csv --tolerance 0.2",
    "report 数.bpn 新.csv -o 报告.html",
    "export 数.bpn -o 模型.py",
]
MISTAKES = [
    "训练",
    "train 表.csv --traget 强度",
    "train 表.csv --target",
    "train 表.csv 新.csv",
    "train 表.csv --target 强度 --task 甲",
    "train 表.csv --target 强度 --momentum 2",
    "train 表.csv --target 温度",
    "train 无.csv --target 强度",
    "trace --digits 甲",
    "trace --digits 1 --digits 2",
    "predict 数.bpn",
    "predict 表.csv 数.bpn",
    "export 数.bpn -o 模型.doc",
]
TYPED = re.compile(
    r"--[\w-]+( [a-z]+\b)?"  # a flag, with its value
    r"|plainprop( [a-z]+)?|`.*?`"  # a command
    r"|\w*\.[a-z]+|\w*_\w*|\w+=\w*"  # a file, a column that is added, or a setting
)
CODES = {
    *("utf", "auto", "adam", "classification", "regression"),  # values of options
    *("exp", "linear", "sigmoid", "silu", "squash"),  # functions in formulas
    *("step", "warning"),  # written columns
}


@pytest.fixture
def zh(cli):
    """Run a command in Chinese, beside tables and two models that have only Chinese names."""
    for seed, name in enumerate(["表.csv", "新.csv"]):
        random = np.random.default_rng(seed)
        cement, water = random.uniform(1, 2, (2, 120)).round(3)
        strength = (3 * cement - water + random.normal(0, 0.1, 120)).round(3)
        cells = {"编号": range(1, 121), "水泥": cement, "水": water, "强度": strength}
        cells |= {
            "产地": random.choice(["东", "西"], 120),
            "等级": np.where(strength > 3, "优", "差"),
        }
        table = pl.DataFrame(cells)
        table[5, "强度"] = table[6, "等级"] = table[7, "水"] = None
        table.write_csv(name)
    table.head(9).with_columns(水泥=99, 产地=pl.lit("南")).write_csv("怪.csv")

    def run(line):
        for model, flags in {"数.bpn": NUMBERS, "类.bpn": CLASSES}.items():
            if model in line:
                cli(f"train {flags} QUICK -o {model}")
        return cli(f"{line} --language zh")

    return run


def find_english(text):
    return set(re.findall(r"(?<![A-Za-z])[a-z]{3,}", TYPED.sub(" ", text))) - CODES


def test_every_command_is_tried():
    assert {line.split()[0] for line in LINES} == set(COMMANDS) - {"app"}  # it never returns


@pytest.mark.parametrize("line", LINES + MISTAKES)
def test_no_english_is_left(zh, line):
    outcome = zh(line)
    assert outcome.code == (2 if line in MISTAKES else 0), outcome.err
    assert not find_english(outcome.out + outcome.err), outcome.out + outcome.err


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_the_help_has_no_english_sentence(cli, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "300")
    text = cli(f"{command} --help --language=zh").out
    assert "--language" in text
    assert not re.findall(r"[A-Za-z]+ [a-z]+ [a-z]+", TYPED.sub(" ", text))


@pytest.mark.parametrize(
    "line", [LINES[1], "inspect 类.bpn", "rules 类.bpn 新.csv --method neurorule"]
)
def test_json_keeps_its_keys_and_codes(cli, zh, line):
    def without_prose(value):
        if isinstance(value, dict):
            return {key: without_prose(item) for key, item in value.items() if key not in prose}
        return list(map(without_prose, value)) if isinstance(value, list) else value

    prose = {"method", "words", "notices", "model", "conditions", "cautions", "sections"}
    assert without_prose(zh(f"{line} --json").json) == without_prose(cli(f"{line} --json").json)


def test_predict_keeps_the_names_of_its_columns(zh):
    header = zh("predict 类.bpn 怪.csv").out.splitlines()[0]
    assert header.endswith("predicted_等级,probability_优,probability_差,warning")


def test_scores_and_lists_line_up(zh):
    lines = zh(f"train {NUMBERS} QUICK").out.splitlines()
    first = next(k for k, line in enumerate(lines) if "RMSE" in line)
    assert len({cell_len(line) for line in lines[first : first + 4]}) == 1
    assert {cell_len(re.match(r"  \S+ +", line)[0]) for line in lines[1:5]} == {15}


def test_the_language_ends_with_the_run_and_must_be_known(cli):
    assert "错误" in cli("--language zh inspect absent.csv").err
    for flags in ("--language fr", "--language"):
        outcome = cli(f"trace {flags}")
        assert (outcome.code, outcome.err[:17]) == (2, "Error: --language")
