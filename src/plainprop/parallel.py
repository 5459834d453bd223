"""The one way to run independent pieces of work on this machine's cores."""

import functools
import math
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from plainprop.monitor import Monitor

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def _usable_cores() -> int:
    """Count the cores. joblib also knows of container quotas, but is too slow to load for this."""
    if joblib := sys.modules.get("joblib"):
        return joblib.cpu_count()
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _is_a_task() -> bool:
    """Return whether this is one of joblib's or Dask's tasks, whose siblings fill the cores."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return bool(distributed.get_worker())
    joblib = sys.modules.get("joblib")
    return joblib is not None and bool(joblib.parallel.get_active_backend()[0].nesting_level)


def thread_count(n_jobs: int | None) -> int:
    """Return the threads to use. As in scikit-learn, -1 is all cores and -2 all but one."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(_usable_cores() + 1 + n_jobs, 1)
    if os.environ.get("NUMBA_NUM_THREADS", "").isdigit():
        return max(int(os.environ["NUMBA_NUM_THREADS"]), 1)  # joblib sets it in its workers
    return 1 if _is_a_task() else _usable_cores()


def chosen_backend() -> Any:
    """Return the joblib back end of other processes that the user has made active, or None."""
    joblib = sys.modules.get("joblib")
    if joblib is None or _is_a_task():
        return None
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    return None if getattr(backend, "supports_sharedmem", False) else backend


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Holds BLAS to one thread while any fit runs: its idle threads spin on the cores we use."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = _blas().limit(limits=1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


serial_blas = _SerialBlas()


def map_threads(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    n_threads: int,
    monitor: Monitor | None = None,
) -> list[Result]:
    """Return function(item) for each item, in order. Kernels release the GIL, so threads suffice.

    Each call has the caller's context, and so its language and its listeners for notices.
    With a `monitor`, Ctrl-C interrupts it and the calls return their best so far. Without one,
    Ctrl-C drops the calls that have not begun, and is raised.
    """
    # Ctrl-C lands in the main thread, so that thread only waits where a result must be kept.
    must_wait = monitor is not None and threading.current_thread() is threading.main_thread()
    n_threads = min(n_threads, len(items))
    if n_threads <= 1 and not must_wait:
        return [function(item) for item in items]
    with ThreadPoolExecutor(max(n_threads, 1)) as pool:
        futures: list[Future[Result]] = []
        while True:
            try:
                for item in items[len(futures) :]:
                    futures.append(pool.submit(copy_context().run, function, item))
                while wait(futures, timeout=0.2).not_done:  # Windows only sees Ctrl-C between waits
                    pass
                return [future.result() for future in futures]
            except KeyboardInterrupt:
                if monitor is None:
                    pool.shutdown(cancel_futures=True)
                    raise
                monitor.interrupt()


def run_fits(
    fits: Sequence[Callable[[Monitor, int], Result]], n_jobs: int | None, monitor: Monitor
) -> list[Result]:
    """Run whole fits side by side, each with a fair part of the time and its number of threads."""
    threads = thread_count(n_jobs)
    at_once = min(threads, len(fits))
    # With fewer fits than would keep the cores busy to the end, each spreads over them all.
    threads_each = 1 if len(fits) >= 3 * threads and len(fits) % threads == 0 else threads
    monitor.plan(len(fits))

    def run(k: int) -> Result:
        rounds_left = math.ceil(len(fits) / at_once) - k // at_once
        part = monitor.child(1 / rounds_left, steps=1)
        result = fits[k](part, threads_each)
        part.advance_to(1.0)
        return result

    with serial_blas:
        return map_threads(run, range(len(fits)), at_once, monitor)
