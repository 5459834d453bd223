import numpy as np
import polars as pl
import pytest

from plainprop.errors import capture_notices
from plainprop.monitor import Monitor
from plainprop.options import Options, Roles
from plainprop.workflows.training import TrainRequest, train_on_file


@pytest.fixture(autouse=True)
def notices(tmp_path, monkeypatch, capfd):
    """Run each test in an empty folder, collect its notices, and check that nothing is printed."""
    monkeypatch.chdir(tmp_path)
    with capture_notices() as heard:
        yield heard
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def tables(notices):
    """Write data.csv and new.csv, each with 120 rows of a, b and y = 3a - b, and return them."""
    frames = []
    for seed, name in enumerate(("data.csv", "new.csv")):
        random = np.random.default_rng(seed)
        a, b = random.uniform(-1, 1, (2, 120))
        frames.append(pl.DataFrame({"a": a, "b": b, "y": 3 * a - b + random.normal(0, 0.1, 120)}))
        frames[-1].write_csv(name)
    return frames


@pytest.fixture
def train_request(tables):
    options = Options(hidden=(8,), members=1, max_epochs=40)
    return TrainRequest("data.csv", Roles(target=("y",)), options, output="m.bpn")


@pytest.fixture
def model(train_request):
    """A small model of data.csv, which is also saved as m.bpn."""
    return train_on_file(train_request, Monitor()).model
