"""One search on one and on two Dask workers of one core each, and with --gpu on a GPU.

python benchmarks/scaling.py [--gpu]
"""

import argparse
import time
import warnings

import joblib
import numpy as np
from distributed import Client, LocalCluster
from sklearn.datasets import make_friedman1

from plainprop import BPRegressor, search


def timed(rows: int, candidates: int, **options: object) -> tuple[float, np.ndarray]:
    X, y = make_friedman1(rows, noise=1.0, random_state=0)
    began = time.perf_counter()
    result = search(BPRegressor(**options), X, y, candidates)
    return time.perf_counter() - began, result.best.predict(X[:100])


def on_workers(count: int) -> tuple[float, np.ndarray]:
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=count, **settings) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        timed(200, 4, max_epochs=1)  # each worker loads the kernels
        return timed(5_000, 30)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    warnings.simplefilter("ignore")
    timed(200, 4, max_epochs=1)
    if parser.parse_args().gpu:
        title = "200 candidates on 20,000 rows"
        runs = {"two cores": timed(20_000, 200, n_jobs=2), "GPU": timed(20_000, 200, device="gpu")}
    else:
        title = "30 candidates on 5,000 rows"
        runs = {"one worker": on_workers(1), "two workers": on_workers(2)}
        runs["two threads"] = timed(5_000, 30, n_jobs=2)
    first_seconds, first_y_pred = next(iter(runs.values()))
    print(f"| {title} | Seconds | Times as fast | Same model |\n|---|---|---|---|")
    for name, (seconds, y_pred) in runs.items():
        same = "yes" if np.array_equal(y_pred, first_y_pred) else "no"
        print(f"| {name} | {seconds:.1f} | {first_seconds / seconds:.2f} | {same} |")


if __name__ == "__main__":
    main()
