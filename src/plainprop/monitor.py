"""The one object that carries a time limit, Ctrl-C and progress through a job."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

CUT_SHORT = ("interrupted", "max_seconds")
"""The stop reasons that come from a `Monitor`. Where both apply, the first is reported."""


class Monitor:
    """Tells running work when to stop, and passes its progress on. Threads may share it.

    Work announces its steps with `plan`, reports them with `advance`, and polls `stop_reason`.
    `on_progress` is called, from any thread, with the fraction done, which never falls.
    """

    def __init__(
        self, max_seconds: float | None = None, on_progress: Callable[[float], None] | None = None
    ) -> None:
        self._deadline = time.monotonic() + (math.inf if max_seconds is None else max_seconds)
        self._on_progress = on_progress
        self.on_history: Callable[[Any], None] = lambda history: None
        """Is called now and then with a view of each network's losses so far, for a live curve."""
        self._parent: Monitor | None = None
        self._seconds_reserved = 0.0
        self._interrupted = threading.Event()
        self._lock = threading.RLock()
        self._planned = self._done = self.fraction_done = 0.0

    def child(self, time_fraction: float = 1.0, steps: float = 0.0) -> "Monitor":
        """Return a monitor for a part of the work. Ctrl-C in either one stops both.

        It gets `time_fraction` of the time that is left, and counts for `steps` of those planned.
        """

        def pass_on(fraction: float) -> None:
            self.advance(steps * (fraction - child.fraction_done))

        child = Monitor(None, pass_on if steps else None)
        child._parent, child._interrupted = self, self._interrupted
        child.on_history = self.on_history
        if self.seconds_left < math.inf:
            child._seconds_reserved = (1.0 - time_fraction) * self.seconds_left
        return child

    @property
    def deadline(self) -> float:
        """When the time is up, by `time.monotonic`."""
        if self._parent is None:
            return self._deadline
        return min(self._deadline, self._parent.deadline - self._seconds_reserved)

    @property
    def seconds_left(self) -> float:
        """The time until the deadline: infinite without one, and never below 0."""
        return max(self.deadline - time.monotonic(), 0.0)

    def limit(self, seconds: float) -> None:
        """Bring the deadline forward to at most this many seconds from now."""
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def postpone(self, seconds: float) -> None:
        """Move the deadline, and with it every child's, by this many seconds."""
        self._deadline += seconds

    def interrupt(self) -> None:
        """Stop the whole job, as Ctrl-C does."""
        self._interrupted.set()

    @property
    def interrupted(self) -> bool:
        """Whether any part of the job has been interrupted."""
        return self._interrupted.is_set()

    @property
    def stop_reason(self) -> str | None:
        """Why work should stop now and return its best so far, or None."""
        if self.interrupted:
            return "interrupted"
        return "max_seconds" if time.monotonic() >= self.deadline else None

    def plan(self, steps: float) -> None:
        """Add steps to the planned work. In training, a step is one network."""
        self._planned += steps

    def advance(self, steps: float) -> None:
        """Report that this many more of the planned steps are done."""
        with self._lock:
            self._done += steps
            self.advance_to(self._done / max(self._planned, 1.0))

    def advance_to(self, fraction: float) -> None:
        """Report that this fraction of all the work is done."""
        with self._lock:
            fraction = min(fraction, 1.0)
            if fraction > self.fraction_done:
                if self._on_progress:
                    self._on_progress(fraction)
                self.fraction_done = fraction


def in_tenths(report: Callable[[int], object]) -> Callable[[float], None]:
    """Return an `on_progress` for a log, which reports the percentage once for each tenth."""
    reported = 0

    def on_progress(fraction: float) -> None:
        nonlocal reported
        if (tenths := int(10 * fraction + 1e-6)) > reported:
            reported = tenths
            report(10 * tenths)

    return on_progress
