"""What each of the textbook's remedies does: python benchmarks/remedies.py

A cell gives the fraction of seeds that reach the loss, and the median epochs of those that do.
"""

import itertools
import warnings

import numpy as np
from sklearn.datasets import load_iris

from plainprop import BPClassifier

SEEDS = 100
EPOCH_UPDATE = {"batch_size": "all"}
SATURATED = {"init": 10.0}
REMEDIES = {
    "None: case update, rate 0.5": {},
    "8 restarts": {"restarts": 8},
    "Momentum 0.8": {"momentum": 0.8},
    "Rate 5": {"learning_rate": 5.0},
    "Rate 5, over t": {"learning_rate": 5.0, "schedule": "1/t"},
    "Adaptive rate": {"schedule": "adaptive"},
    "Steepness factor 2": {"steepness_factor": 2},
    'Hidden size "sqrt+4"': {"hidden": "sqrt+4"},
    'Hidden size "log2"': {"hidden": "log2"},
    "None: start within ±10": SATURATED,
    "The same, steepness factor 2": SATURATED | {"steepness_factor": 2},
    "The same, steepness factor 5": SATURATED | {"steepness_factor": 5},
    "None: epoch update": EPOCH_UPDATE,
    "The same, momentum 0.8": EPOCH_UPDATE | {"momentum": 0.8},
    "The same, adaptive rate": EPOCH_UPDATE | {"schedule": "adaptive"},
    "The same, both": EPOCH_UPDATE | {"schedule": "adaptive", "momentum": 0.8},
    "Rprop": {"solver": "rprop"},
    "L-BFGS": {"solver": "lbfgs"},
    "Levenberg-Marquardt": {"solver": "lm"},
}


def parity(bits: int) -> tuple[np.ndarray, np.ndarray]:
    X = np.array(list(itertools.product([0, 1], repeat=bits)))
    return X, X.sum(axis=1) % 2


def cell(table: tuple, setting: dict, remedy: dict) -> str:
    if remedy.get("solver") in ("lbfgs", "lm"):  # their epochs are costly, and they need few
        setting = setting | {"max_epochs": 300}
    epochs = []
    for seed in range(SEEDS):
        model = BPClassifier(preset="textbook", random_state=seed, n_jobs=1, **setting | remedy)
        if model.fit(*table).stop_reason_ == "target_loss":
            epochs.append(model.n_iter_)
    return f"{len(epochs) / SEEDS:.0%}" + (f", {np.median(epochs):,.0f}" if epochs else "")


def main() -> None:
    warnings.simplefilter("ignore")
    toy = {"target_loss": 0.005, "max_epochs": 20_000}
    problems = {
        "XOR, 2-2-1": (parity(2), toy | {"hidden": 2}),
        "Parity, 3-3-1": (parity(3), toy | {"hidden": 3}),
        "Iris, 4-3-3": (
            load_iris(return_X_y=True),
            {"hidden": 3, "target_loss": 0.025, "max_epochs": 2_000},
        ),
    }
    print("| Remedy |", " | ".join(problems), "|\n|---" + "|--:" * len(problems) + "|")
    for name, remedy in REMEDIES.items():
        cells = (cell(table, setting, remedy) for table, setting in problems.values())
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
