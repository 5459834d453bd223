"""Using Polars after a fork, which leaves its thread pool without threads, so that it hangs.

The pool cannot be restarted, so a forked process hands such calls to one fresh interpreter.
`multiprocessing` cannot start that, since it lets the workers of a `Pool` have no children.
"""

import functools
import io
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import polars as pl

from plainprop.errors import capture_notices, notify

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, pl.DataFrame):  # its own way joins its chunks on the thread pool
            return pl.DataFrame, ([cells.rechunk() for cells in value],)
        return NotImplemented


class _Interpreter:
    """A fresh process that starts with the first call, and ends with this one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: Any = None

    def call(self, function: Callable[[], Any]) -> Any:
        """Run a function there, and repeat its notices and its error here."""
        _Pickler(request := io.BytesIO()).dump((Path.cwd(), function))
        with self._lock:
            # A call that is interrupted leaves its answer in the pipe, so that process is dropped.
            process: Any = self._process
            self._process = None
            process = process or subprocess.Popen(
                [sys.executable, "-c", f"from {__name__} import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
            pickle.dump(request.getvalue(), process.stdin)
            process.stdin.flush()
            result, messages = pickle.load(process.stdout)
            self._process = process
        for message in messages:
            notify("{notice}", notice=message)
        if isinstance(result, Exception):
            raise result
        return result


def serve() -> None:
    """Answer the calls of an `_Interpreter`, until the process that makes them ends."""
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        with capture_notices() as notices:
            try:
                folder, function = pickle.loads(pickle.load(sys.stdin.buffer))
                os.chdir(folder)
                result = function()
            except Exception as error:
                result = error
        _Pickler(sys.stdout.buffer).dump((result, notices))
        sys.stdout.flush()


_after_fork: dict[str, _Interpreter] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _after_fork.update(interpreter=_Interpreter()))


def fork_safe(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a function that uses Polars work in a forked process. Its arguments must pickle."""

    @functools.wraps(function)
    def safe(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if interpreter := _after_fork.get("interpreter"):
            return interpreter.call(functools.partial(safe, *args, **kwargs))
        return function(*args, **kwargs)

    return safe
