"""The default's error against the peers' recorded scores.

python benchmarks/accuracy.py TABLES PEER_SCORES.csv [--seed N] [--only NAME ...]

Where the folder's index.csv names a deviance for each table, the error is taken by that, and the
last column's range gives the worst table.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import log_loss
from tables import Table, read_tables

from plainprop import BPClassifier, BPRegressor


def score(table: Table, seed: int) -> tuple[float, float]:
    """Return the error, and for classes the log loss, averaged over the folds."""
    scores = []
    for train, test in table.folds():
        kind = BPClassifier if table.task == "classification" else BPRegressor
        model = kind(random_state=seed).fit(table.X[train], table.y[train])
        loss = np.nan
        if kind is BPClassifier:
            loss = log_loss(
                table.y[test], model.predict_proba(table.X[test]), labels=model.classes_
            )
        predicted = model.predict(table.X[test])
        if table.deviance == "log_loss":
            predicted = model.predict_proba(table.X[test])[:, 1]
        scores.append((table.error(predicted, test), loss))
    return tuple(np.mean(scores, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("peer_scores", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="*")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    means = pl.read_csv(arguments.peer_scores).group_by("table", "peer").mean()
    recorded = {(row["table"], row["peer"]): row for row in means.iter_rows(named=True)}
    peers = sorted(set(means["peer"]))

    print("| Table | plainprop |", " | ".join(peers), "| Times the best |")
    print("|---" * (len(peers) + 3) + "|")
    multiples, losses = [], []
    for table in read_tables(arguments.tables, arguments.only):
        error, loss = score(table, arguments.seed)
        theirs = np.array([recorded[table.name, peer]["error"] for peer in peers])
        multiples.append((error + 0.01) / (theirs + 0.01))
        if table.task == "classification" and not table.deviance:
            losses.append([loss, *(recorded[table.name, peer]["log_loss"] for peer in peers)])
        cells = " | ".join(f"{value:.4f}" for value in (error, *theirs))
        print(f"| {table.name} | {cells} | {multiples[-1].max():.2f} |", flush=True)
    overall = " | ".join(f"{value:.3f}" for value in np.exp(np.log(multiples).mean(axis=0)))
    over_best = np.max(multiples, axis=1)
    print(f"| Our error as a multiple | | {overall} | {np.exp(np.log(over_best).mean()):.3f} |")
    ranges = zip(np.min(multiples, axis=0), np.max(multiples, axis=0), strict=True)
    cells = " | ".join(f"{low:.2f} to {high:.2f}" for low, high in ranges)
    print(f"| Range | | {cells} | {over_best.min():.2f} to {over_best.max():.2f} |")
    wins = " | ".join(map(str, np.sum(np.array(multiples) > 1, axis=0)))
    print(f"| Tables where the peer wins | | {wins} | {np.sum(over_best > 1)} |")
    if losses:
        print("| Mean log loss |", " | ".join(f"{x:.3f}" for x in np.mean(losses, axis=0)), "| |")


if __name__ == "__main__":
    main()
