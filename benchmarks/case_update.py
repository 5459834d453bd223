"""Case update against FANN and JAX, each on one core: python benchmarks/case_update.py

FANN is called through ctypes (on Debian: apt install libfann-dev). Ours is timed through `fit`,
with shuffling and all its checks; the peers get arrays that are ready, and do not shuffle.
"""

import ctypes
import ctypes.util
import os
import time
from functools import partial
from itertools import pairwise

os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + (
    " --xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
)

import jax
import jax.numpy as jnp
import numpy as np

from plainprop import BPClassifier

RATE, ROWS = 0.5, 2000
NETWORKS = [  # sizes, epochs, restarts
    ((10, 8, 1), 200, 1),
    ((30, 16, 1), 100, 1),
    ((64, 64, 1), 100, 1),
    ((10, 8, 4), 200, 1),
    ((10, 12, 8, 1), 100, 1),
    ((4, 5, 1), 50, 64),
    ((10, 8, 1), 50, 64),
]
XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], dtype=float), np.array([0, 1, 1, 0])
FANN_SIGMOID, FANN_INCREMENTAL, FANN_LINEAR_ERROR = 3, 0, 0


def seconds(run, repeats=3):
    """Return the least CPU time, after a first run that compiles."""
    times = []
    for _ in range(repeats + 1):
        before = time.process_time()
        run()
        times.append(time.process_time() - before)
    return min(times[1:])


def ours(X, y, sizes, epochs, restarts):
    model = BPClassifier(
        preset="textbook",
        hidden=sizes[1:-1],
        learning_rate=RATE,
        max_epochs=epochs,
        restarts=restarts,
        n_jobs=1,
    )
    return seconds(lambda: model.fit(X, y))


def fann(X, targets, sizes, epochs, restarts):
    library = ctypes.CDLL(ctypes.util.find_library("floatfann"))
    library.fann_create_standard_array.restype = ctypes.c_void_p
    library.fann_create_train_from_callback.restype = ctypes.c_void_p
    floats, whole, real = ctypes.POINTER(ctypes.c_float), ctypes.c_uint, ctypes.c_float

    @ctypes.CFUNCTYPE(None, whole, whole, whole, floats, floats)
    def fill(row, n_inputs, n_outputs, inputs, outputs):
        np.ctypeslib.as_array(inputs, (n_inputs,))[:] = X[row]
        np.ctypeslib.as_array(outputs, (n_outputs,))[:] = targets[row]

    data = ctypes.c_void_p(library.fann_create_train_from_callback(*X.shape, sizes[-1], fill))

    def run():
        for _ in range(restarts):
            widths = (whole * len(sizes))(*sizes)
            net = ctypes.c_void_p(library.fann_create_standard_array(len(sizes), widths))
            library.fann_set_training_algorithm(net, FANN_INCREMENTAL)
            library.fann_set_train_error_function(net, FANN_LINEAR_ERROR)
            library.fann_set_activation_function_hidden(net, FANN_SIGMOID)
            library.fann_set_activation_function_output(net, FANN_SIGMOID)
            library.fann_set_learning_rate(net, real(RATE))  # its default sigmoid is ours
            library.fann_randomize_weights(net, real(-0.5), real(0.5))
            library.fann_train_on_data(net, data, epochs, 0, real(-1))
            library.fann_destroy(net)

    return seconds(run)


def jitted(X, targets, sizes, epochs, restarts):
    def update(layers, row):
        x, target = row
        outputs = [x]
        for weights, biases in layers:
            outputs.append(jax.nn.sigmoid(outputs[-1] @ weights + biases))
        carried, updated = RATE * (target - outputs[-1]), []
        for k in reversed(range(len(layers))):
            weights, biases = layers[k]
            step = outputs[k + 1] * (1 - outputs[k + 1]) * carried
            carried = weights @ step
            updated.insert(0, (weights + jnp.outer(outputs[k], step), biases + step))
        return updated, None

    def train(layers, rows):
        return jax.lax.fori_loop(0, epochs, lambda _, w: jax.lax.scan(update, w, rows)[0], layers)

    def uniform(*shape):
        stacked = (restarts, *shape) if restarts > 1 else shape
        return jnp.float32(random.uniform(-0.5, 0.5, stacked))

    random = np.random.default_rng(0)
    layers = [(uniform(inputs, units), uniform(units)) for inputs, units in pairwise(sizes)]
    run = jax.jit(jax.vmap(train, (0, None)) if restarts > 1 else train)
    run = partial(run, layers, (jnp.float32(X), jnp.float32(targets)))
    return seconds(lambda: jax.block_until_ready(run()))


def make_table(n_inputs, n_outputs):
    """Return inputs, classes, and the classes as the outputs' targets."""
    X = np.random.default_rng(0).random((ROWS, n_inputs))
    score = np.sin(4 * X[:, 0]) + X[:, 1]
    if n_outputs == 1:
        y = (score > 1).astype(int)
        return X, y, y[:, None]
    y = np.digitize(score, np.quantile(score, np.arange(1, n_outputs) / n_outputs))
    return X, y, np.eye(n_outputs)[y]


def main():
    print("Nanoseconds for each row and network.\n")
    print("| Network | Epochs | plainprop | FANN | JAX | Times FANN | Times the faster peer |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for sizes, epochs, restarts in NETWORKS:
        X, y, targets = make_table(sizes[0], sizes[-1])
        updates = ROWS * epochs
        mine = ours(X, y, sizes, epochs, restarts) / (updates * restarts)
        few = min(restarts, 4)  # FANN trains restarts one after another
        peers = [
            fann(X, targets, sizes, epochs, few) / (updates * few),
            jitted(X, targets, sizes, epochs, restarts) / (updates * restarts),
        ]
        name = "-".join(map(str, sizes)) + (f", {restarts} restarts" if restarts > 1 else "")
        cells = " | ".join(f"{1e9 * each:.1f}" for each in (mine, *peers))
        print(
            f"| {name} | {epochs:,} | {cells} | {peers[0] / mine:.1f} | {min(peers) / mine:.1f} |"
        )
    options = {"preset": "textbook", "hidden": 2, "max_epochs": 100_000}
    for restarts in (1, 16):
        fits = (BPClassifier(restarts=restarts, random_state=s, **options) for s in range(100))
        solved = sum(model.fit(*XOR).score(*XOR) == 1 for model in fits)
        print(f"\nXOR, 2-2-1, restarts={restarts}: solved on {solved} of 100 seeds.")


if __name__ == "__main__":
    main()
