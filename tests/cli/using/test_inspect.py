from pathlib import Path

LAB = """实验记录
编号;日期;温度;批次;备注;强度
1;2024-01-05;20,5;甲;;31,2
2;2024-01-06;;乙;;29,9
3;2024-01-07;22,25;甲;;
4;2024-01-08;19,75;乙;;30,4
5;2024-01-09;21,5;甲;;33,1
"""


def test_a_table_shows_all_that_was_decided(cli):
    Path("lab.csv").write_bytes(LAB.encode("gbk"))
    found = cli("inspect lab.csv --json").json
    assert [found[key] for key in ("rows", "separator", "header_rows")] == [5, ";", [2]]
    assert [(c["name"], c["kind"], c["missing"]) for c in found["columns"]] == [
        ("编号", "identifier", 0),
        ("日期", "date", 0),
        ("温度", "number", 1),
        ("批次", "category", 0),
        ("备注", "empty", 5),
        ("强度", "number", 1),
    ]
    text = cli("inspect lab.csv").out
    assert all(words in text for words in ("gb18030", "semicolons", "row 2", "19.75 to 22.25"))


def test_codes_can_be_tried_as_categories(cli, make_csv):
    make_csv(code=[10, 20, 30] * 40)
    assert cli("inspect data.csv --categorical code --json").json["columns"][3]["levels"] == 3


def test_a_model_is_known_under_any_name(cli, make_csv):
    make_csv()
    trained = cli("train data.csv --target y -o model.bin QUICK --json").json
    found = cli("inspect model.bin --json").json
    assert (found["targets"], found["rows"], found["scores"]) == (["y"], 120, trained["scores"])
    assert "plainprop train data.csv --target y" in cli("inspect model.bin").out


def test_a_truncated_model_gets_a_clear_error(cli, make_csv):
    make_csv()
    cli("train data.csv --target y -o m.bpn QUICK")
    Path("m.bpn").write_bytes(Path("m.bpn").read_bytes()[:-50])
    outcome = cli("inspect m.bpn")
    assert outcome.code == 2
    assert "cut short" in outcome.err
