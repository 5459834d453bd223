import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from plainprop.errors import OptionRef, PlainpropError
from plainprop.model_file import load_model
from plainprop.monitor import Monitor
from plainprop.options import Options, Roles
from plainprop.workflows.descriptions import column_uses
from plainprop.workflows.training import search_on_file, train_on_file


def test_training_saves_the_model_with_its_notices_and_command(train_request, tables, notices):
    tables[0].with_row_index("id", offset=1).write_csv("data.csv")
    progress = []
    outcome = train_on_file(train_request, Monitor(on_progress=progress.append))
    assert outcome.evaluation.scores.r2 > 0.95
    uses = column_uses(outcome.prepared)
    assert uses == {"id": "left out", "a": "input", "b": "input", "y": "target"}
    assert progress[-1] == pytest.approx(1)
    metadata = load_model(outcome.files["model"]).metadata
    assert [*map(str, metadata.notices)] == [*map(str, notices)]
    assert 'Left out "id"' in str(notices[0])
    assert shlex.join(metadata.command) == (
        "plainprop train data.csv --target y --hidden 8 --members 1 --max-epochs 40"
    )


def test_the_options_time_limit_holds_under_any_monitor(train_request):
    options = replace(train_request.options, max_epochs=10**9, max_seconds=0.3)
    outcome = train_on_file(replace(train_request, options=options), Monitor())
    assert outcome.model.stop_reason == "max_seconds"


def test_a_stop_keeps_a_model_and_skips_the_report(train_request):
    monitor = Monitor(on_progress=lambda _: monitor.interrupt())
    outcome = train_on_file(replace(train_request, report="r.html"), monitor)
    assert Path(outcome.files["model"]).exists()
    assert (outcome.files["report"], Path("r.html").exists()) == (None, False)


def test_the_model_is_named_when_a_later_file_fails(train_request, notices):
    Path("gone").mkdir()
    monitor = Monitor(on_progress=lambda _: shutil.rmtree("gone", ignore_errors=True))
    with pytest.raises(PlainpropError):
        train_on_file(replace(train_request, table="gone/history.csv"), monitor)
    assert [*map(str, notices)] == ['Saved the model as "m.bpn".']


def test_an_error_carries_its_options(train_request, tables):
    tables[1].drop("y").write_csv("new.csv")
    with pytest.raises(PlainpropError) as caught:
        train_on_file(replace(train_request, roles=Roles(("y",), test="new.csv")), Monitor())
    assert caught.value.options == [OptionRef("test"), OptionRef("target")]


def test_a_search_writes_its_table(train_request):
    request = replace(train_request, options=Options(max_epochs=10), table="all.csv")
    outcome = search_on_file(replace(request, candidates=3), Monitor())
    assert pl.read_csv("all.csv").height == outcome.table.height == 3
    assert outcome.model.metadata.command[-2:] == ("--candidates", "3")
