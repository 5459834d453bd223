"""Mini-batch gradient descent and L-BFGS against scikit-learn's: python benchmarks/solvers.py"""

import warnings

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.neural_network import MLPRegressor
from timing import best_seconds

from plainprop import BPRegressor

EPOCHS = 100
SOLVERS = {
    "gd": ({"learning_rate": 0.01, "batch_size": 32}, {"solver": "sgd", "batch_size": 32}),
    "lbfgs": ({}, {"solver": "lbfgs"}),
}


def race(solver: str, rows: int, hidden: int) -> list[float]:
    """Milliseconds for an epoch: ours, and scikit-learn's."""
    X, y = make_friedman1(rows, noise=1.0, random_state=0)
    X, y = (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / np.std(y)
    ours, theirs = SOLVERS[solver]
    models = (
        BPRegressor(
            solver=solver,
            hidden=hidden,
            activation="tanh",
            scaling="none",
            members=1,
            validation=0,
            max_epochs=EPOCHS,
            **ours,
        ),
        MLPRegressor(
            hidden_layer_sizes=hidden,
            activation="tanh",
            max_iter=EPOCHS,
            tol=0,
            n_iter_no_change=EPOCHS,
            random_state=0,
            **theirs,
        ),
    )
    return [1e3 * best_seconds(lambda m=m: m.fit(X, y), repeats=2) / m.n_iter_ for m in models]


def main() -> None:
    warnings.simplefilter("ignore")
    print("| Solver | Rows | Network | plainprop, ms an epoch | scikit-learn | Times as fast |")
    print("|---|--:|---|--:|--:|--:|")
    for solver in SOLVERS:
        for rows, hidden in ((300, 8), (300, 100), (5_000, 32)):
            ours, theirs = race(solver, rows, hidden)
            cells = f"{ours:.3f} | {theirs:.3f} | {theirs / ours:.1f}"
            print(f"| {solver} | {rows:,} | 10-{hidden}-1 | {cells} |", flush=True)


if __name__ == "__main__":
    main()
