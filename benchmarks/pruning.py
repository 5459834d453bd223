"""How many links pruning removes, and what it loses on rows that it never saw.

python benchmarks/pruning.py TABLES [--seeds N] [--only NAME ...]

Times are of the processor, on one thread. Last comes a made-up table of 40 classes, beside
200 epochs of scikit-learn's MLP.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.neural_network import MLPClassifier
from tables import Table, read_tables
from threadpoolctl import threadpool_limits

from plainprop import BPClassifier, BPRegressor

DEFAULT_TABLES = (
    "iris",
    "credit_a",
    "vehicle",
    "segment",
    "sick",
    "magic",
    "auto_mpg",
    "concrete",
    "energy_efficiency",
    "kin8nm",
)
OPTIONS_FOR_30_16_1 = {
    "auto": {"hidden": (16,), "members": 1, "bins": 0},
    "textbook": {"preset": "textbook", "hidden": (16,)},
}
HEADER = (
    "| {} | Runs | Links before | Links after (median) | Links gone (least) | Score before "
    "| Points lost (mean ± s.e.) | Seconds |\n|---|---|---|---|---|---|---|---|"
)


def measure(table: Table, seeds: int, options: dict) -> np.ndarray:
    """Return a row for each seed and fold: links before and after, both scores, and seconds."""
    estimator = BPClassifier if table.task == "classification" else BPRegressor
    results = []
    for seed in range(seeds):
        for train, test in table.folds():
            X, y = table.X[train], table.y[train]
            whole = estimator(random_state=seed, n_jobs=1, **options).fit(X, y)
            start = time.process_time()
            pruned = whole.prune(X, y)
            seconds = time.process_time() - start
            scores = (model.score(table.X[test], table.y[test]) for model in (whole, pruned))
            results.append((whole.n_links_, pruned.n_links_, *scores, seconds))
    return np.array(results)


def print_row(name: str, results: np.ndarray) -> None:
    """Print a summary of what `measure` returned."""
    before, after, score, pruned_score, seconds = results.T
    lost = 100 * (score - pruned_score)
    gone = 1 - after / before
    error = f" ± {lost.std(ddof=1) / len(lost) ** 0.5:.2f}" if len(lost) > 1 else ""
    print(
        f"| {name} | {len(lost)} | {np.median(before):,.0f} | {np.median(after):,.0f} "
        f"| {gone.mean():.2%} ({gone.min():.2%}) | {score.mean():.3f} | {lost.mean():.2f}{error} "
        f"| {np.median(seconds):.1f} |",
        flush=True,
    )


def compare_on_many_classes(seed: int) -> None:
    """Print the time of pruning on 2,000 rows of 40 classes, as a multiple of the MLP's."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(7_000, 20))
    y = (X[:, :8] @ random.normal(size=(8, 40))).argmax(axis=1)
    train, test = (X[:2_000], y[:2_000]), (X[2_000:], y[2_000:])
    whole = BPClassifier(n_jobs=1).fit(*train)
    start = time.process_time()
    pruned = whole.prune(*train)
    middle = time.process_time()
    with threadpool_limits(1):
        MLPClassifier(n_iter_no_change=200, random_state=0).fit(*train)
    ours, peer = middle - start, time.process_time() - middle
    lost = 100 * (whole.score(*test) - pruned.score(*test))
    print(
        f"40 classes: {whole.n_links_:,} links to {pruned.n_links_:,}, {lost:.2f} points lost, "
        f"in {ours:.1f} s, or {ours / peer:.1f} times the MLP's {peer:.1f} s"
    )


def main() -> None:
    """Print the tables for one small network and for the default model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--seeds", type=int, default=4, help="for the 30-16-1 network")
    parser.add_argument("--only", nargs="+", default=DEFAULT_TABLES)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    if arguments.seeds:
        print(HEADER.format("30-16-1 on wdbc, by preset"))
        (wdbc,) = read_tables(arguments.tables, ["wdbc"])
        for preset, options in OPTIONS_FOR_30_16_1.items():
            print_row(preset, measure(wdbc, arguments.seeds, options))
        print()
    print(HEADER.format("The default model"))
    for table in read_tables(arguments.tables, list(arguments.only)):
        print_row(table.name, measure(table, 1, {}))
    print()
    for seed in range(3):
        compare_on_many_classes(seed)


if __name__ == "__main__":
    main()
