from rich.cells import cell_len

from plainprop.cli.console import print_list, print_table


def test_chinese_columns_line_up(capsys):
    print_table(["名称", "n"], [["抗压强度", 1], ["x", 22]])
    assert len({cell_len(line) for line in capsys.readouterr().out.splitlines()}) == 1


def test_a_long_list_is_counted_within_80_columns(capsys):
    print_list("numbers", [f"吸光度{k}" for k in range(400)])
    lines = capsys.readouterr().out.splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert lines[-1].endswith(f"and {400 - ''.join(lines).count('吸')} more")
