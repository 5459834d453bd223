import math
from types import SimpleNamespace

import pytest

from plainprop.monitor import Monitor, in_tenths


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when `now` is set."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr("plainprop.monitor.time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_a_child_has_its_fraction_of_the_time_and_hears_ctrl_c(clock):
    whole = Monitor(max_seconds=1000)
    child = whole.child(0.25)
    assert whole.deadline - child.deadline == 750
    assert child.stop_reason is None
    clock.now = 250
    assert (child.stop_reason, whole.stop_reason) == ("max_seconds", None)
    whole.interrupt()
    assert child.stop_reason == "interrupted"


def test_ctrl_c_in_a_child_stops_the_whole_job():
    whole = Monitor()
    sibling = whole.child()
    whole.child().child().interrupt()
    assert whole.interrupted
    assert sibling.interrupted


def test_without_a_limit_no_child_has_one():
    assert Monitor().child(0.1).seconds_left == math.inf


def test_a_limit_only_shortens_and_postponing_moves_children_too(clock):
    whole = Monitor(max_seconds=100)
    child = whole.child(0.5)
    whole.limit(500)
    whole.postpone(10)
    assert (whole.seconds_left, child.seconds_left) == (110, 60)
    child.limit(5)
    assert (whole.seconds_left, child.seconds_left) == (110, 5)


def test_progress_adds_up_over_children_and_never_falls():
    reported = []
    whole = Monitor(on_progress=reported.append)
    whole.plan(4)
    child = whole.child(steps=2)
    child.advance_to(0.5)
    child.advance_to(0.1)
    child.advance_to(1.0)
    whole.advance(5)
    assert reported == [0.25, 0.5, 1.0]


def test_a_log_hears_of_each_tenth_once():
    percents = []
    on_progress = in_tenths(percents.append)
    for fraction in (0.05, 0.1, 0.15, 0.3, 1.0):
        on_progress(fraction)
    assert percents == [10, 30, 100]
