"""Compiling takes seconds and cannot be stopped, so time limits and Ctrl-C must know of it."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numba.core import event

from plainprop.monitor import Monitor


class _Stopwatch(event.Listener):
    """Puts a deadline back by the time spent compiling. Compilations nest, but never overlap."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor, self.depth, self.since = monitor, 0, 0.0

    def on_start(self, _: event.Event) -> None:
        self._count(+1)

    def on_end(self, _: event.Event) -> None:
        self._count(-1)

    def _count(self, step: int) -> None:
        now = time.monotonic()
        self.monitor.postpone(now - self.since if self.depth else 0.0)
        self.depth, self.since = self.depth + step, now


@contextmanager
def watching_compilation(monitor: Monitor, on_ctrl_c: Callable[[], None]) -> Iterator[None]:
    """`on_ctrl_c` is called, before Python's own handling, if Ctrl-C comes while compiling."""
    stopwatch, usual = _Stopwatch(monitor), signal.getsignal(signal.SIGINT)

    def handle(*arguments: Any) -> None:
        if stopwatch.depth:
            on_ctrl_c()
        monitor.interrupt()  # the exception is lost if it lands in a finaliser
        signal.default_int_handler(*arguments)

    with ExitStack() as stack:
        stack.enter_context(event.install_listener("numba:compile", stopwatch))
        if callable(usual) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handle)
            stack.callback(signal.signal, signal.SIGINT, usual)
        yield
