import _thread
import io
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from plainprop.cli.app import main, make_app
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


def test_a_notice_is_shown_once_and_stays_text(cli, monkeypatch):
    def notify_twice(*_, **__):
        for _ in range(2):
            notify("[bold]a[/bold] :smile: \x1b[2J")
        raise KeyboardInterrupt

    monkeypatch.setattr("plainprop.tables.read.read_file", notify_twice)
    outcome = cli("inspect data.csv")
    assert outcome.out == ""
    assert outcome.err == "Note: [bold]a[/bold] :smile: \\x1b[2J\nInterrupted.\n"


@pytest.mark.parametrize("has_classes", [False, True], ids=["numbers", "classes"])
def test_no_command_gives_a_notice_on_a_clean_table(cli, make_csv, has_classes):
    columns = {"y": lambda cells: np.where(cells["y"] > 0, "yes", "no")} if has_classes else {}
    make_csv(**columns)
    make_csv("new.csv", seed=1, **columns)
    lines = [
        "train data.csv --target y --preset textbook --hidden 3 --max-epochs 200 -o m.bpn",
        "train data.csv --target y --test new.csv",
        "search data.csv --target y --candidates 2 --max-epochs 20",
        "forecast data.csv --target a --horizon 2",
        "compare data.csv --target y --vary hidden=2:3 --repeats 1",
        "inspect data.csv",
        "inspect m.bpn",
        "optimize m.bpn",
        "export m.bpn -o m.py",
        "report m.bpn new.csv -o r.html",
        "prune m.bpn new.csv --tolerance 0.1",
        *(f"{name} m.bpn new.csv" for name in ("predict", "evaluate", "update")),
        *(f"{name} m.bpn new.csv" for name in ("rules", "sensitivity", "trace")),
    ]
    commands = {name for name in make_app() if not name.startswith("-")} - {"app"}  # it never ends
    assert {line.split()[0] for line in lines} == commands
    for line in lines:
        outcome = cli(line)
        assert (outcome.code, "Note:" in outcome.err) == (0, False), (line, outcome.err)


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("inspect data.csv", {"numba", "sklearn"}),
        ("trace", {"polars", "numba", "sklearn"}),
        ("train data.csv --target y", {"matplotlib", "sklearn"}),
        ("compare data.csv --target y --repeats 1", {"matplotlib", "sklearn"}),
    ],
)
def test_a_command_loads_no_library_that_it_does_not_need(make_csv, program, line, unwanted):
    make_csv()
    script = (
        "import sys; from plainprop.cli.app import main; assert not main(); print(*sys.modules)"
    )
    done = subprocess.run(
        [program[0], "-c", script, *line.split()], capture_output=True, check=True
    )
    assert not unwanted & set(done.stdout.decode().splitlines()[-1].split())


def test_a_console_without_chinese_is_survived(make_csv, monkeypatch):
    make_csv(温度=lambda cells: cells["a"])
    console = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    console.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", console)
    assert main(["inspect", "data.csv"]) == 0
    assert b"\\u6e29" in console.buffer.getvalue()


def test_redirected_output_is_utf_8(make_csv, monkeypatch):
    make_csv(**{"面积 m²": lambda cells: cells["a"]})
    file = io.TextIOWrapper(io.BytesIO(), encoding="gbk")
    monkeypatch.setattr(sys, "stdout", file)
    assert main(["inspect", "data.csv"]) == 0
    assert "面积 m²" in file.buffer.getvalue().decode()


def test_a_closed_pipe_is_quiet(make_csv, program):
    make_csv()
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*program, "inspect", "data.csv"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_keeps_the_best_model_and_an_earlier_file(cli, make_csv, monkeypatch):
    frame = make_csv()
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
def test_a_first_run_says_that_it_compiles_and_can_be_stopped(make_csv, program, monkeypatch):
    make_csv()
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
