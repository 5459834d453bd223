"""NeuroRule at 20 conditions: on Agrawal's functions, and beside the default list on real tables.

python benchmarks/neurorule.py TABLES [--seeds N] [--only NAME ...]
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from agrawal import agrawal
from sklearn.metrics import accuracy_score, r2_score
from tables import read_tables

from plainprop import BPClassifier, BPRegressor
from plainprop.explain.rules.extract import extract_rules

TABLES = "wdbc credit_a titanic car segment sick magic letter auto_mpg insurance concrete"


def measure(estimator, X, method: str, fresh, y_true, metric) -> tuple[float, int, float]:
    """Return the rules' score on fresh rows, their conditions, and the seconds they took."""
    start = time.perf_counter()
    rules = extract_rules(estimator.model_, X, method=method)
    seconds = time.perf_counter() - start
    return metric(y_true, rules.predict(fresh)), rules.n_conditions, seconds


def recover_known_rules(seeds: int) -> None:
    """Print the accuracy and length of the rules on Agrawal's functions."""
    print("| Agrawal function | Accuracy, mean | Worst | Conditions, mean | Most | Seconds |")
    print("|---|---|---|---|---|---|")
    for function in (1, 2, 3, 4):
        results = []
        for seed in range(seeds):
            (X, y), fresh = agrawal(function, 5_000, seed), agrawal(function, 10_000, 1000 + seed)
            estimator = BPClassifier(random_state=seed).fit(X, y)
            results.append(measure(estimator, X, "neurorule", *fresh, accuracy_score))
        accuracy, conditions, seconds = np.transpose(results)
        print(
            f"| {function} | {accuracy.mean():.1%} | {accuracy.min():.1%} "
            f"| {conditions.mean():.1f} | {conditions.max():.0f} | {np.median(seconds):.1f} |",
            flush=True,
        )


def compare_with_list(folder: Path, names: list[str]) -> None:
    """Print both methods' fidelity on the first fold of each table."""
    print("| Table | NeuroRule: fidelity | Conditions | Seconds | List: fidelity | Conditions |")
    print("|---|---|---|---|---|---|")
    for table in read_tables(folder, names):
        train, test = next(table.folds())
        is_numeric = table.task == "regression"
        estimator = (BPRegressor if is_numeric else BPClassifier)()
        X, fresh = table.X[train], table.X[test]
        y_model = estimator.fit(X, table.y[train]).predict(fresh)
        ours, listed = (
            measure(
                estimator, X, method, fresh, y_model, r2_score if is_numeric else accuracy_score
            )
            for method in ("neurorule", "list")
        )
        print(
            f"| {table.name} | {ours[0]:.3f} | {ours[1]} | {ours[2]:.1f} "
            f"| {listed[0]:.3f} | {listed[1]} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", default=TABLES.split())
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    recover_known_rules(arguments.seeds)
    print()
    compare_with_list(arguments.tables, list(arguments.only))


if __name__ == "__main__":
    main()
