"""How many unseen rows the default regressor's 90% intervals cover.

python benchmarks/intervals.py TABLES_FOLDER
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from tables import Table, read_tables

from plainprop import BPRegressor, PlainpropNotice

COVERAGE = 0.9
LARGE = 1_000


def measure(table: Table) -> tuple[int, float, float]:
    """Return the rows tested, the fraction covered, and the width over the target's deviation."""
    covered, widths = [], []
    for train, test in table.folds():
        model = BPRegressor().fit(table.X[train], table.y[train])
        low, high = model.predict_interval(table.X[test], COVERAGE)
        covered.append((low <= table.y[test]) & (table.y[test] <= high))
        widths.append(np.mean((high - low) / table.y.std(axis=0)))
    return sum(map(len, covered)), float(np.concatenate(covered).mean()), float(np.mean(widths))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only these tables")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", PlainpropNotice)
    print("| Table | Rows | Rows tested | Covered | Width / deviation |\n|---|--:|--:|--:|--:|")
    fractions, of_large = [], []
    for table in read_tables(arguments.folder, arguments.names):
        if table.task == "regression":
            tested, fraction, width = measure(table)
            fractions.append(fraction)
            if len(table.y) > LARGE:
                of_large.append(fraction)
            cells = (
                table.name,
                f"{len(table.y):,}",
                f"{tested:,}",
                f"{fraction:.1%}",
                f"{width:.2f}",
            )
            print(f"| {' | '.join(cells)} |", flush=True)
    print(f"| Mean | | | {np.mean(fractions):.1%} | |")
    print(f"| Lowest above {LARGE:,} rows | | | {min(of_large, default=np.nan):.1%} | |")


if __name__ == "__main__":
    main()
