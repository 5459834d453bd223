"""Sobol indices against exact values, and permutation importance against scikit-learn's.

    python benchmarks/sensitivity.py [TABLES]

TABLES is a folder of CSV files with an index.csv; without it, only synthetic tables are timed.
"""

import csv
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.inspection import permutation_importance
from sklearn.neural_network import MLPRegressor

from plainprop import BPClassifier, BPRegressor, Network, read_table
from plainprop.explain.importance import SHUFFLES, importance

TIMED_TABLES = ("concrete", "wdbc", "credit_g", "spambase")


def make_ishigami(rows):
    """Return X and y of the Ishigami function, whose Sobol indices are known."""
    X = np.random.default_rng(0).uniform(-np.pi, np.pi, (rows, 3))
    return X, np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2


def print_sobol_table():
    """Print the total indices of the default model beside those of the function it learned."""
    functions = {
        "Ishigami": (*make_ishigami(5_000), [0.5576, 0.4424, 0.2437]),
        "Friedman 1": (
            *make_friedman1(5_000, random_state=0),
            [0.2722, 0.2722, 0.0933, 0.3498, 0.0874, 0, 0, 0, 0, 0],
        ),
    }
    print(
        "| Function, 5,000 rows | Total indices found | Exact | Largest error |\n|---|---|---|---|"
    )
    for name, (X, y, exact) in functions.items():
        frame = importance(BPRegressor().fit(X, y).model_, X, method="sobol")
        by_name = dict(zip(frame["column"], frame["importance"], strict=True))
        indices = np.array([by_name[f"column_{k + 1}"] for k in range(X.shape[1])])
        shown = (", ".join(f"{index:.3f}" for index in row[:6]) for row in (indices, exact))
        print(f"| {name} | {' | '.join(shown)} | {np.abs(indices - exact).max():.3f} |")


def time_best(work):
    """Return the seconds of the fastest of several runs."""
    times = []
    while len(times) < 2 or (len(times) < 7 and sum(times) < 2):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def compare(name, peer, model, X, y):
    """Print the time of scikit-learn's permutation importance on `peer`, and ours on `model`."""
    peer_X = X.to_pandas() if hasattr(X, "to_pandas") else X
    theirs = time_best(lambda: permutation_importance(peer, peer_X, y, n_repeats=SHUFFLES))
    ours = time_best(lambda: importance(model, X, y))
    print(f"| {name} | {len(X):,} | {theirs:.3f} | {ours:.3f} | {theirs / ours:.1f} |")


def print_permutation_table(folder):
    """Print the times on equal networks, and on the default model for some real tables."""
    print("\n| Network | Rows | scikit-learn, s | plainprop, s | Times as fast |")
    print("|---|---|---|---|---|")
    for rows, columns, hidden in (
        (500, 10, (16,)),
        (5_000, 20, (100,)),
        (20_000, 20, (64, 64)),
        (5_000, 50, (128, 128)),
    ):
        X, y = make_friedman1(rows, columns, random_state=0)
        peer = MLPRegressor(hidden_layer_sizes=hidden, max_iter=5, random_state=0).fit(X, y)
        network = Network(peer.coefs_, peer.intercepts_, "relu", "linear")
        twin = BPRegressor(init=network, max_epochs=0).fit(X, y)
        np.testing.assert_allclose(twin.predict(X), peer.predict(X), rtol=1e-3, atol=1e-3)
        shape = "-".join(map(str, network.sizes))
        compare(f"{shape}, in scikit-learn's MLP and in ours", peer, twin.model_, X, y)
    if folder:
        with (folder / "index.csv").open(encoding="utf-8") as index:
            entries = [entry for entry in csv.DictReader(index) if entry["name"] in TIMED_TABLES]
        for entry in entries:
            table = read_table(folder / f"{entry['name']}.csv")
            X, y = table.drop(entry["target"]), table[entry["target"]].to_numpy()
            estimator = (BPRegressor if entry["task"] == "regression" else BPClassifier)().fit(X, y)
            compare(
                f"{entry['name']}, our default model in both", estimator, estimator.model_, X, y
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_sobol_table()
    print_permutation_table(Path(sys.argv[1]) if len(sys.argv) > 1 else None)
