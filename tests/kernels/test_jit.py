"""The kernels' disk cache, across real processes."""

import os
import subprocess
import sys

HELPER = """
from plainprop.kernels.jit import jit_helper

@jit_helper
def offset():
    return {}
"""

MAIN = """
from helper import offset
from plainprop.kernels.jit import announce_compilation, kernel

@kernel
def add_offset(x):
    return x + offset()

with announce_compilation(lambda: print("compiling")):
    print(add_offset(1), add_offset(0.5))
"""


def test_a_second_run_loads_from_the_cache_until_a_helper_is_edited(tmp_path):
    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", str(tmp_path / "main.py")]
        return subprocess.check_output(command, env=environment, text=True).split()

    (tmp_path / "main.py").write_text(MAIN)
    (tmp_path / "helper.py").write_text(HELPER.format(10))
    assert run() == ["compiling", "11", "10.5"]
    assert run() == ["11", "10.5"]
    (tmp_path / "helper.py").write_text(HELPER.format(20))
    assert run() == ["compiling", "21", "20.5"]
