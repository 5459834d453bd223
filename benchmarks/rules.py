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
from rule_peers import cart_answers, ripper_answers
from sklearn.tree import DecisionTreeClassifier
from tables import Table, read_tables

from plainprop import BPClassifier
from plainprop.explain.rules.conditions import outcomes_of
from plainprop.explain.rules.extract import extract_rules
from plainprop.explain.rules.teacher import Teacher

RIPPER_ROWS = 5_000
"""RIPPER takes minutes on the larger tables, so it is run on those up to this size."""


def disagreements(table: Table, folds: int, with_ripper: bool) -> np.ndarray:
    """Our conditions, then how often we, CART at 20 and 80, and RIPPER differ from the model."""
    found = []
    for train, test in islice(table.folds(), folds):
        model = BPClassifier().fit(table.X[train], table.y[train]).model_
        teacher, rules = Teacher(model), extract_rules(model, table.X[train])
        values, unseen = (model.schema.values(table.X[rows]) for rows in (train, test))
        lesson = model.schema, values, teacher.outcomes(values), unseen
        y_pred = [outcomes_of(rules.rules, unseen), *cart_answers(*lesson, [20, 80])]
        shares = [np.mean(said != teacher.outcomes(unseen)) for said in y_pred] + [np.nan]
        if with_ripper and len(teacher.labels) == 2 and len(table.y) <= RIPPER_ROWS:
            shares[-1] = np.mean(ripper_answers(*lesson, 20) != teacher.outcomes(unseen))
        found.append([rules.n_conditions, *shares])
    return np.mean(found, axis=0)


def against_peers(folder: Path, folds: int, with_ripper: bool) -> None:
    print(
        "| Disagreement with the model | Conditions | plainprop | CART 20 | CART 80 | RIPPER 20 |"
    )
    print("|---|---|---|---|---|---|")
    found = []
    for table in read_tables(folder):
        if table.task == "classification":
            conditions, *shares = disagreements(table, folds, with_ripper)
            cells = ["" if np.isnan(share) else f"{share:.1%}" for share in shares]
            print(f"| {table.name} | {conditions:.0f} | {' | '.join(cells)} |", flush=True)
            found.append(shares)
    padded = np.array(found) + 0.01
    multiples = np.exp(np.nanmean(np.log(padded[:, :1] / padded), axis=0))
    print(f"| Ours, as a multiple of each | | {' | '.join(f'{m:.2f}' for m in multiples)} |")


def known_rules(folder: Path) -> None:
    print("| Table | Limits | Rules | Conditions | Fidelity | Accuracy | Rarer class's fidelity |")
    print("|---|---|---|---|---|---|---|")

    def line(name: str, cases: list[tuple], **limits: int) -> None:
        """Each case is X, y, fresh X and fresh y; the fresh rows of all are scored together."""
        sizes, y_pred = [], []
        for X, y, fresh, y_true in cases:
            model = BPClassifier().fit(X, y).model_
            rules = extract_rules(model, X, **limits)
            sizes.append((len(rules), rules.n_conditions))
            y_pred.append([rules.predict(fresh), model.predict(fresh), np.asarray(y_true)])
        said, taught, true = np.concatenate(y_pred, axis=1)
        labels, counts = np.unique(taught, return_counts=True)
        rare = taught == labels[counts.argmin()]
        shares = [np.mean(said == taught), np.mean(said == true), np.mean((said == taught)[rare])]
        set_limits = ", ".join(f"{key}={limit}" for key, limit in limits.items()) or "default"
        cells = [name, set_limits, *np.max(sizes, axis=0), *(f"{share:.1%}" for share in shares)]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

    for function, most in ((1, 2), (2, 8), (3, 8), (4, 20)):
        case = (*agrawal(function, 5_000, seed=function), *agrawal(function, 20_000, seed=0))
        line(f"Agrawal {function}", [case], max_conditions=most)
    X = np.random.default_rng(0).random((11_000, 10))
    y = (X[:, 0] > 0.5) ^ (X[:, 1] > 0.5)
    line("XOR of 2 of 10", [(X[:1000], y[:1000], X[1000:], y[1000:])], max_conditions=4)
    for table in read_tables(folder, ["magic", "sick"]):
        cases = [(table.X[a], table.y[a], table.X[b], table.y[b]) for a, b in table.folds()]
        if table.name == "sick":
            line("sick", cases, max_conditions=10)
        else:
            line("MAGIC", cases)
            line("MAGIC", cases, max_conditions=40, max_rules=10)


def speed() -> None:
    random = np.random.default_rng(0)
    X = random.normal(size=(100_000, 50))
    y = X[:, :10] @ random.normal(size=10) + 2 * X[:, 10] * X[:, 11] > 0
    model = BPClassifier(max_epochs=2).fit(X, y).model_
    taught = model.predict(X)
    extract_rules(model, X[:100])
    print("| 100,000 rows by 50 columns | Seconds | CPU seconds |\n|---|---|---|")
    for name, work in (
        ("plainprop's rules", lambda: extract_rules(model, X, y)),
        ("One unpruned CART tree", lambda: DecisionTreeClassifier(random_state=0).fit(X, taught)),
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
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    parts = {
        "tables": lambda: against_peers(given.tables, given.folds, not given.no_ripper),
        "known": lambda: known_rules(given.tables),
        "speed": speed,
    }
    for name in [given.only] if given.only else parts:
        parts[name]()
        print()


if __name__ == "__main__":
    main()
