import _thread
import io
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from rich.cells import cell_len

from plainprop.cli import terminal
from plainprop.cli.app import main
from plainprop.errors import notify
from plainprop.model_file import load_model
from plainprop.monitor import Monitor

EVERY_HELP = """
import sys
from plainprop.cli.app import make_app, main
assert main(["--help"]) == 0
for name in [name for name in make_app() if not name.startswith("-")]:
    assert main([name, "--help"]) == 0
heavy = {"numpy", "numba", "polars", "scipy", "sklearn", "matplotlib"} & set(sys.modules)
sys.exit(", ".join(heavy) or 0)
"""


def test_help_loads_no_heavy_library(program):
    done = subprocess.run([program[0], "-c", EVERY_HELP], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"--learning-rate" in done.stdout


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("trian", "train"),
        ("train data.csv --traget y", "--target"),
        ("predict only.bpn", "DATA"),
        ("predict data.csv model.bpn", "model file comes first"),
        ("train absent.csv --target y", "absent.csv"),
    ],
)
def test_a_mistake_exits_2_with_a_message(cli, line, words):
    outcome = cli(line)
    assert (outcome.code, outcome.out) == (2, "")
    assert words in outcome.err


def test_a_notice_is_shown_once_and_stays_text(capsys):
    with terminal.notices_shown():
        for _ in range(2):
            notify("[bold]a[/bold] :smile: \x1b[2J")
    assert capsys.readouterr() == ("", "Note: [bold]a[/bold] :smile: \\x1b[2J\n")


def test_chinese_columns_line_up(capsys):
    terminal.show_table(["名称", "n"], [["抗压强度", 1], ["x", 22]])
    assert len({cell_len(line) for line in capsys.readouterr().out.splitlines()}) == 1


def test_a_long_list_is_counted_within_80_columns(capsys):
    terminal.show_list("numbers", [f"吸光度{k}" for k in range(400)])
    lines = capsys.readouterr().out.splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert lines[-1].endswith(f"and {400 - ''.join(lines).count('吸')} more")


def test_a_console_without_chinese_is_survived(sheet, monkeypatch):
    sheet(温度=lambda cells: cells["a"])
    console = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", console)
    assert main(["inspect", "data.csv"]) == 0
    assert b"\\u6e29" in console.buffer.getvalue()


def test_a_closed_pipe_is_quiet(sheet, program):
    sheet()
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*program, "inspect", "data.csv"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_keeps_the_best_model_and_an_earlier_file(cli, sheet, monkeypatch):
    frame = sheet()
    assert cli("train data.csv --target y -o m.bpn QUICK").code == 0
    earlier, advance, calls = Path("m.bpn").read_bytes(), Monitor.advance, itertools.count()

    def press_ctrl_c(monitor, networks):
        if monitor._parent is None and next(calls) == 8:
            _thread.interrupt_main()
        advance(monitor, networks)

    monkeypatch.setattr(Monitor, "advance", press_ctrl_c)
    outcome = cli("train data.csv --target y -o m.bpn --hidden 8 --members 1 --max-epochs 1e6")
    assert outcome.code == 130
    assert "best model so far" in outcome.err
    assert "no honest score" in outcome.out
    assert Path("m.bpn").read_bytes() == earlier
    kept = load_model("m-interrupted.bpn")
    assert abs(kept.predict(frame) - frame["y"].to_numpy()).mean() < 0.5


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send Ctrl-C to just one process")
def test_a_first_run_says_that_it_compiles_and_can_be_stopped(sheet, program, monkeypatch):
    sheet()
    monkeypatch.setenv("NUMBA_CACHE_DIR", "cache")
    line = [*program, "train", "data.csv", "--target", "y"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, preexec_fn=hear_ctrl_c) as process:
        assert b"compiling" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().strip() == b"Interrupted."
    assert process.returncode == 130
    assert not list(Path().glob("*.bpn"))


def hear_ctrl_c():
    """A suite that runs in the background would pass on its deafness."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
