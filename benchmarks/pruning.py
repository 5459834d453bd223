"""How many links pruning removes, and what it loses on rows that it never saw.

python benchmarks/pruning.py TABLES [--seeds N] [--only NAME ...]
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from tables import Table, read_tables

from plainprop import BPClassifier, BPRegressor
from plainprop.estimators import from_model
from plainprop.explain.pruning import prune_model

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
            whole = estimator(random_state=seed, **options).fit(table.X[train], table.y[train])
            start = time.perf_counter()
            pruned = from_model(prune_model(whole.model_, table.X[train], table.y[train]).model)
            seconds = time.perf_counter() - start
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


if __name__ == "__main__":
    main()
