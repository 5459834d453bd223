"""What a search buys over the default, and its speed beside scikit-learn's halving search.

    python benchmarks/search.py TABLES [--seconds 30] [--only NAME ...]   (about seven minutes)
    python benchmarks/search.py TABLES --speed                            (about two minutes)

The dozen were fixed before anything was measured: of the tables with more than 1,000 rows, in
order of size, every second one. The search was developed on the others.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import HalvingGridSearchCV, ParameterGrid
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler
from tables import Table, read_tables

from plainprop import BPClassifier, BPRegressor, search

DOZEN = [
    "insurance", "wine_quality_red", "segment", "sick", "spambase", "phoneme", "telco_churn",
    "kin8nm", "pendigits", "magic", "california_housing", "adult",
]  # fmt: skip
FOR_SPEED = ["concrete", "vehicle", "phoneme"]
GRID = ParameterGrid(
    {"hidden": [(16,), (100,), (64, 64)], "rate": [1e-3, 3e-3, 1e-2], "decay": [0, 1e-3, 0.1]}
)
EPOCHS = 200
BATCH = 200


def make_estimator(table: Table, **options: object) -> BPClassifier | BPRegressor:
    return (BPClassifier if table.task == "classification" else BPRegressor)(**options)


def compare_with_default(tables: list[Table], seconds: float) -> None:
    """Print each table's test error for the default fit and for a search."""
    print(
        "| Table | Default | Search | Multiple | Seconds | Candidates | Networks |\n"
        + "|---" * 7
        + "|"
    )
    multiples = []
    for table in tables:
        train, test = next(table.folds())
        X, y = table.X[train], table.y[train]
        default = table.error(make_estimator(table).fit(X, y).predict(table.X[test]), test)
        began = time.perf_counter()
        result = search(make_estimator(table), X, y, max_seconds=seconds)
        took = time.perf_counter() - began
        error = table.error(result.best.predict(table.X[test]), test)
        multiples.append((error + 0.01) / (default + 0.01))
        print(
            f"| {table.name} | {default:.4f} | {error:.4f} | {multiples[-1]:.3f} | {took:.1f} "
            f"| {result.table.height} | {len(result.best.networks_)} |",
            flush=True,
        )
    print(f"| Geometric mean | | | {np.exp(np.mean(np.log(multiples))):.3f} | | | |")


def compare_speed(tables: list[Table]) -> None:
    """Time both searches on the same 27 ReLU networks, epochs, batch and standardised inputs."""
    print(
        "| Table | Seconds | scikit-learn's | Times as fast | Error | scikit-learn's |\n"
        + "|---" * 6
        + "|"
    )
    ours = [
        {"hidden": c["hidden"], "learning_rate": c["rate"], "weight_decay": c["decay"]}
        for c in GRID
    ]
    theirs = [
        {
            "hidden_layer_sizes": [c["hidden"]],
            "learning_rate_init": [c["rate"]],
            "alpha": [c["decay"]],
        }
        for c in GRID
    ]
    for table in tables:
        train, test = next(table.folds())
        X = StandardScaler().fit(table.X[train].to_numpy()).transform(table.X.to_numpy())
        is_classes = table.task == "classification"
        center, spread = (0, 1) if is_classes else (table.y[train].mean(), table.y[train].std())
        y = table.y[train] if is_classes else (table.y[train] - center) / spread
        shared = {"activation": "relu", "batch_size": BATCH}
        network = make_estimator(table, scaling="standard", max_epochs=EPOCHS, members=1, **shared)
        mlp = (MLPClassifier if is_classes else MLPRegressor)(
            max_iter=EPOCHS, random_state=0, **shared
        )
        search(network, X[train][:600], y[:600], ours[-1:])  # loads or compiles the kernels
        began = time.perf_counter()
        result = search(network, X[train], y, ours)
        middle = time.perf_counter()
        folds = int(result.table["folds"].max())
        peer = HalvingGridSearchCV(mlp, theirs, cv=folds, n_jobs=-1, random_state=0).fit(
            X[train], y
        )
        seconds = middle - began, time.perf_counter() - middle
        predictions = (model.predict(X[test]) for model in (result.best, peer))
        errors = [table.error(p if is_classes else p * spread + center, test) for p in predictions]
        print(
            f"| {table.name} | {seconds[0]:.2f} | {seconds[1]:.1f} | {seconds[1] / seconds[0]:.1f} "
            f"| {errors[0]:.4f} | {errors[1]:.4f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--only", nargs="*")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    names = arguments.only or (FOR_SPEED if arguments.speed else DOZEN)
    tables = list(read_tables(arguments.tables, names))
    if arguments.speed:
        compare_speed(tables)
    else:
        compare_with_default(tables, arguments.seconds)


if __name__ == "__main__":
    main()
