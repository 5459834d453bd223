"""The default against cross-validated ridge, where the target is a noisy line and rows are few.

python benchmarks/few_rows.py

Each cell is the mean over seeds of our RMSE on fresh rows, over ridge's.
"""

import warnings

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from plainprop import BPRegressor

ROWS, SEEDS = (15, 30, 60, 100), 10


def ratio(rows: int, columns: int, noise: float, seed: int) -> float:
    random = np.random.default_rng([rows, columns, seed])
    X = random.normal(size=(rows + 1_000, columns))
    signal = X @ random.normal(size=columns)
    y = signal + noise * signal.std() * random.normal(size=len(X))
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 3, 22)))
    ours, theirs = (
        np.sqrt(np.mean((model.fit(X[:rows], y[:rows]).predict(X[rows:]) - y[rows:]) ** 2))
        for model in (BPRegressor(), ridge)
    )
    return ours / theirs


def main() -> None:
    warnings.simplefilter("ignore")
    print("| Columns, noise |", " | ".join(f"{n} rows" for n in ROWS), "|\n" + "|---" * 5 + "|")
    for columns, noise in ((1, 0.3), (3, 0.1), (5, 0.5), (10, 0.3)):
        means = [np.mean([ratio(n, columns, noise, seed) for seed in range(SEEDS)]) for n in ROWS]
        print(f"| {columns}, {noise:.0%} |", " | ".join(f"{mean:.2f}" for mean in means), "|")


if __name__ == "__main__":
    main()
