"""Online learning, with and without rehearsal, and the time of a call: python benchmarks/online.py

A model learns scikit-learn's digits 0-4 and then, through `partial_fit`, only 5-9.
"""

import warnings

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from timing import best_seconds

from plainprop import BPClassifier

EPOCHS = 20
SEEDS = 5


def measure_accuracies(first: str, seed: int, **options) -> list[float]:
    """Return the accuracy on unseen 0-4 and on unseen 5-9. `first` names how 0-4 are learned."""
    X, new_X, y, new_y = train_test_split(*load_digits(return_X_y=True), random_state=seed)
    model = BPClassifier(random_state=seed, **options)
    if first == "fit":
        model.fit(X[y < 5], y[y < 5])
    else:
        for _ in range(EPOCHS):
            model.partial_fit(X[y < 5], y[y < 5], classes=np.arange(10))
    for _ in range(EPOCHS):
        model.partial_fit(X[y >= 5], y[y >= 5], classes=np.arange(10))
    return [model.score(new_X[rows], new_y[rows]) for rows in (new_y < 5, new_y >= 5)]


def main() -> None:
    warnings.simplefilter("ignore")
    print("| Preset | 0-4 learned by | rehearsal | Unseen 0-4 | Worst seed | Unseen 5-9 |")
    print("|---|---|--:|--:|--:|--:|")
    for preset, first in (("auto", "fit"), ("auto", "partial_fit"), ("textbook", "partial_fit")):
        for kept in (0, 200):
            runs = [
                measure_accuracies(first, seed, preset=preset, rehearsal=kept)
                for seed in range(SEEDS)
            ]
            old, new = np.mean(runs, axis=0)
            worst = np.min(runs, axis=0)[0]
            print(
                f"| {preset} | {first} | {kept} | {old:.1%} | {worst:.1%} | {new:.1%} |", flush=True
            )

    X, y = load_digits(return_X_y=True)
    print(
        "\n| Rows in a call | plainprop, ms | scikit-learn, ms | Times as fast |\n|--:|--:|--:|--:|"
    )
    for rows in (1, 32, len(X)):
        models = [
            m.partial_fit(X / 16, y, classes=np.arange(10))
            for m in (BPClassifier(), MLPClassifier())
        ]
        part = X[:rows] / 16, y[:rows]
        ours, theirs = (
            best_seconds(lambda m=m, p=part: m.partial_fit(*p), calls=30) for m in models
        )
        print(f"| {rows:,} | {1e3 * ours:.2f} | {1e3 * theirs:.2f} | {theirs / ours:.1f} |")


if __name__ == "__main__":
    main()
