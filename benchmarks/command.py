"""The whole `train` command against a pandas and scikit-learn script, each as its own process.

    python benchmarks/command.py [TABLES]

TABLES is a folder with credit_g.csv and concrete.csv; without it, only the example is timed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PLAINPROP = [sys.executable, "-m", "plainprop"]
LOANS = Path(__file__).resolve().parent.parent / "examples" / "loans.csv"
REPEATS = 3

WARM_UP = """
import pandas, sklearn.compose, sklearn.impute, sklearn.neural_network
import numba, plainprop.cli.app, plainprop.workflows.training
numba.njit(lambda: 0)()
"""

# It only cross-validates. `train` also scores baselines, fits all rows and saves the model.
PEER = """
import sys
import pandas as pd
from sklearn.compose import make_column_selector as having, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

path, target, jobs = sys.argv[1:]
table = pd.read_csv(path).drop(columns="id", errors="ignore")
y = table.pop(target)
encoding = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), having(dtype_include="number")),
    (OneHotEncoder(handle_unknown="ignore", sparse_output=False), having(dtype_exclude="number")),
)
network = (MLPRegressor if y.dtype.kind == "f" else MLPClassifier)(random_state=0)
print(cross_val_score(make_pipeline(encoding, network), table, y, n_jobs=int(jobs)).mean())
"""


def seconds(command, repeats=REPEATS):
    """The best wall-clock time, and that run's processor time."""
    times = []
    for _ in range(repeats):
        start, used = time.perf_counter(), sum(os.times()[2:4])
        subprocess.run(command, check=True, capture_output=True)
        times.append((time.perf_counter() - start, sum(os.times()[2:4]) - used))
    return min(times)


def main(scratch):
    tables = [(LOANS, "approved")]
    for folder in map(Path, sys.argv[1:2]):
        tables += [(folder / "credit_g.csv", "class"), (folder / "concrete.csv", "strength")]
    model = str(scratch / "model.bpn")
    # Both sides get the bytecode that pip would have left, and Numba starts with an empty cache.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
    os.environ["NUMBA_CACHE_DIR"] = str(scratch / "kernels")
    seconds([sys.executable, "-c", WARM_UP], 1)

    def train(path, target):
        return [*PLAINPROP, "train", str(path), "--target", target, "-o", model]

    others = {
        "first `train`, compiling": seconds(train(*tables[0]), 1),
        "`predict`": seconds([*PLAINPROP, "predict", model, str(LOANS)]),
        "`inspect` a table": seconds([*PLAINPROP, "inspect", str(LOANS)]),
        "`--help`": seconds([*PLAINPROP, "--help"]),
        "`train --help`": seconds([*PLAINPROP, "train", "--help"]),
    }
    print("| About 1,000 rows | `train`, s (CPU) | Script, s (CPU) | Times as fast |")
    print("|---|---|---|---|")
    for path, target in tables:
        ours = seconds(train(path, target))
        script = [sys.executable, "-c", PEER, str(path), target]
        peer = min(seconds([*script, "1"], REPEATS - 1), seconds([*script, "-1"], 1))
        shown = " | ".join(f"{wall:.2f} ({used:.2f})" for wall, used in (ours, peer))
        print(f"| {path.stem} | {shown} | {peer[0] / ours[0]:.1f} |")
    print("\nThe script's time is the better of n_jobs=1 and n_jobs=-1.\n")
    print("| On loans.csv | Seconds | CPU seconds |\n|---|---|---|")
    for name, (wall, used) in others.items():
        print(f"| {name} | {wall:.2f} | {used:.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
