"""The time and size of the report.

python benchmarks/report.py TABLES

TABLES is a folder of CSV files with an index.csv. Each report is the `report` command in a
process of its own, so its time includes starting Python, reading the file and loading matplotlib.
The last lines are for 2,000 rows of 40 classes, beside 200 epochs of scikit-learn's MLP. A model
that was fitted in Python has no stored score, so its report includes a cross-validation.
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import polars as pl
from sklearn.datasets import make_classification
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from plainprop import BPClassifier

TABLES = ("concrete", "credit_g", "energy_efficiency", "letter", "adult", "diamonds")
QUICK_ABOVE = 10_000
"""Larger tables are trained for a few epochs, which does not change the work of the report."""


def time_command(*words):
    """Run a plainprop command, and return its wall time and its CPU time."""
    clock, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(
        [sys.executable, "-m", "plainprop", *map(str, words)], check=True, capture_output=True
    )
    return time.perf_counter() - clock, sum(os.times()[2:4]) - used


def main(folder, scratch):
    """Print a row of the results for each table."""
    with (folder / "index.csv").open(encoding="utf-8") as index:
        entries = {entry["name"]: entry for entry in csv.DictReader(index)}
    print("| Table | Rows | Report, s | Processor, s | Size, MB |\n|---|---|---|---|---|")
    for name in TABLES:
        entry, data = entries[name], folder / f"{name}.csv"
        model, page = scratch / f"{name}.bpn", scratch / "page.html"
        rows = int(entry["rows"])
        flags = [word for target in entry["target"].split("|") for word in ("--target", target)]
        if rows > QUICK_ABOVE:
            flags += ["--max-epochs", 2]
        time_command("train", data, *flags, "--task", entry["task"], "-o", model)
        if name == TABLES[0]:  # compiles the kernels, if this is their first use
            time_command("report", model, data, "-o", page)
        clock, used = time_command("report", model, data, "-o", page)
        size = page.stat().st_size / 1e6
        print(f"| {name} | {rows:,} | {clock:.1f} | {used:.1f} | {size:.2f} |", flush=True)


def compare_with_mlp(scratch):
    """Print the processor time of a report on many classes, and that of training an MLP."""
    X, y = make_classification(
        2_000, 24, n_informative=12, n_classes=40, n_clusters_per_class=1, random_state=0
    )
    data, model = scratch / "classes.csv", scratch / "classes.bpn"
    pl.DataFrame(X).with_columns(y=y).write_csv(data)
    time_command("train", data, "--target", "y", "--task", "classification", "-o", model)
    times = {"command": time_command("report", model, data, "-o", scratch / "page.html")[1]}
    fitted = BPClassifier().fit(X, y)
    for _ in range(2):  # the first call loads matplotlib
        start = time.process_time()
        fitted.report(scratch / "page.html", X, y)
        times["Python"] = time.process_time() - start
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.process_time()
        MLPClassifier(max_iter=200, n_iter_no_change=200).fit(X, y)
        peer = time.process_time() - start
    print(f"\n40 classes: the MLP takes {peer:.2f} s")
    for name, ours in times.items():
        print(f"{name}: {ours:.1f} s, or {ours / peer:.1f} times that")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
        compare_with_mlp(Path(scratch))
