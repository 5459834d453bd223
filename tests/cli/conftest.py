import json
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import plainprop
from plainprop.cli.app import main

QUICK = "--hidden 8 --members 1 --max-epochs 40"


@dataclass(frozen=True)
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder. QUICK in it stands for a small network."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        capsys.readouterr()
        code = main(shlex.split(line.replace("QUICK", QUICK)))
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture
def make_csv(cli):
    """Write 120 rows of a, b and y = 3a - b with a little noise, and any further columns."""

    def write(name="data.csv", rows=120, seed=0, **columns):
        random = np.random.default_rng(seed)
        a, b = random.uniform(-1, 1, (2, rows)).round(4)
        cells = {"a": a, "b": b, "y": (3 * a - b + random.normal(0, 0.1, rows)).round(4)}
        cells |= {key: made(cells) if callable(made) else made for key, made in columns.items()}
        frame = pl.DataFrame(cells)
        frame.write_csv(name)
        return frame

    return write


@pytest.fixture
def program(monkeypatch):
    """The words that start plainprop as a process of its own."""
    home = str(Path(plainprop.__file__).parent.parent)
    monkeypatch.setenv("PYTHONPATH", home, prepend=os.pathsep)
    return [sys.executable, "-m", "plainprop"]
