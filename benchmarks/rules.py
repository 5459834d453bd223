"""How faithful short rule lists are, beside CART and RIPPER; known rules; and speed.

python benchmarks/rules.py TABLES [--only tables|known|speed] [--no-ripper] [--folds N]
"""

import argparse
import time
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
from agrawal import agrawal
from rule_peers import predict_cart, predict_ripper
from sklearn.tree import DecisionTreeClassifier
from tables import Table, read_tables

from plainprop import BPClassifier
from plainprop.explain.rules.examples import Teacher
from plainprop.explain.rules.extract import extract_rules
from plainprop.explain.rules.rule_list import predict_outcomes

RIPPER_ROWS = 5_000
"""RIPPER takes minutes on the larger tables, so it is run on those up to this size."""


def measure_disagreement(table: Table, folds: int, with_ripper: bool) -> np.ndarray:
    """Return our conditions, then how often we, CART at 20 and 80, and RIPPER disagree."""
    results = []
    for train, test in islice(table.folds(), folds):
        model = BPClassifier().fit(table.X[train], table.y[train]).model_
        teacher, rules = Teacher(model), extract_rules(model, table.X[train])
        values, unseen = (model.schema.values(table.X[rows]) for rows in (train, test))
        task = model.schema, values, teacher.outcomes(values), unseen
        y_pred = [predict_outcomes(rules.rules, unseen), *predict_cart(*task, [20, 80])]
        fractions = [np.mean(y != teacher.outcomes(unseen)) for y in y_pred] + [np.nan]
        if with_ripper and len(teacher.labels) == 2 and len(table.y) <= RIPPER_ROWS:
            fractions[-1] = np.mean(predict_ripper(*task, 20) != teacher.outcomes(unseen))
        results.append([rules.n_conditions, *fractions])
    return np.mean(results, axis=0)


def compare_with_peers(folder: Path, folds: int, with_ripper: bool) -> None:
    """Print each table's disagreement with the model, and the geometric mean of the ratios."""
    print(
        "| Disagreement with the model | Conditions | plainprop | CART 20 | CART 80 | RIPPER 20 |"
    )
    print("|---|---|---|---|---|---|")
    results = []
    for table in read_tables(folder):
        if table.task == "classification":
            conditions, *fractions = measure_disagreement(table, folds, with_ripper)
            cells = ["" if np.isnan(fraction) else f"{fraction:.1%}" for fraction in fractions]
            print(f"| {table.name} | {conditions:.0f} | {' | '.join(cells)} |", flush=True)
            results.append(fractions)
    padded = np.array(results) + 0.01
    multiples = np.exp(np.nanmean(np.log(padded[:, :1] / padded), axis=0))
    print(f"| Ours, as a multiple of each | | {' | '.join(f'{m:.2f}' for m in multiples)} |")


def recover_known_rules(folder: Path) -> None:
    """Print how well short lists recover generated rules, and follow two real tables."""
    print("| Table | Limits | Rules | Conditions | Fidelity | Accuracy | Rarer class's fidelity |")
    print("|---|---|---|---|---|---|---|")

    def print_line(name: str, cases: list[tuple], **limits: int) -> None:
        """Each case is X, y, fresh X and fresh y; the fresh rows of all are scored together."""
        sizes, y_pred = [], []
        for X, y, fresh, y_true in cases:
            model = BPClassifier().fit(X, y).model_
            rules = extract_rules(model, X, **limits)
            sizes.append((len(rules), rules.n_conditions))
            y_pred.append([rules.predict(fresh), model.predict(fresh), np.asarray(y_true)])
        y_rules, y_model, y_true = np.concatenate(y_pred, axis=1)
        labels, counts = np.unique(y_model, return_counts=True)
        rare = y_model == labels[counts.argmin()]
        fractions = [
            np.mean(y_rules == y_model),
            np.mean(y_rules == y_true),
            np.mean((y_rules == y_model)[rare]),
        ]
        set_limits = ", ".join(f"{key}={limit}" for key, limit in limits.items()) or "default"
        cells = [
            name,
            set_limits,
            *np.max(sizes, axis=0),
            *(f"{fraction:.1%}" for fraction in fractions),
        ]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

    for function, most in ((1, 2), (2, 8), (3, 8), (4, 20)):
        case = (*agrawal(function, 5_000, seed=function), *agrawal(function, 20_000, seed=0))
        print_line(f"Agrawal {function}", [case], max_conditions=most)
    X = np.random.default_rng(0).random((11_000, 10))
    y = (X[:, 0] > 0.5) ^ (X[:, 1] > 0.5)
    print_line("XOR of 2 of 10", [(X[:1000], y[:1000], X[1000:], y[1000:])], max_conditions=4)
    for table in read_tables(folder, ["magic", "sick"]):
        cases = [(table.X[a], table.y[a], table.X[b], table.y[b]) for a, b in table.folds()]
        if table.name == "sick":
            print_line("sick", cases, max_conditions=10)
        else:
            print_line("MAGIC", cases)
            print_line("MAGIC", cases, max_conditions=40, max_rules=10)


def measure_speed() -> None:
    """Time the rules beside one tree on a large table."""
    random = np.random.default_rng(0)
    X = random.normal(size=(100_000, 50))
    y = X[:, :10] @ random.normal(size=10) + 2 * X[:, 10] * X[:, 11] > 0
    model = BPClassifier(max_epochs=2).fit(X, y).model_
    y_model = model.predict(X)
    extract_rules(model, X[:100])
    print("| 100,000 rows by 50 columns | Seconds | CPU seconds |\n|---|---|---|")
    for name, work in (
        ("plainprop's rules", lambda: extract_rules(model, X, y)),
        ("One unpruned CART tree", lambda: DecisionTreeClassifier(random_state=0).fit(X, y_model)),
    ):
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        print(f"| {name} | {time.perf_counter() - wall:.1f} | {time.process_time() - cpu:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--only", choices=["tables", "known", "speed"])
    parser.add_argument("--no-ripper", action="store_true")
    parser.add_argument("--folds", type=int, default=5, help="the most folds of one table")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    parts = {
        "tables": lambda: compare_with_peers(
            arguments.tables, arguments.folds, not arguments.no_ripper
        ),
        "known": lambda: recover_known_rules(arguments.tables),
        "speed": measure_speed,
    }
    for name in [arguments.only] if arguments.only else parts:
        parts[name]()
        print()


if __name__ == "__main__":
    main()
