"""The same Adam epochs through our `fit`, jitted JAX, PyTorch and scikit-learn.

python benchmarks/epoch.py [SEED]    (prefix `taskset -c 0` for one core)

Each trains one ReLU network on squared error in float32, with shuffled mini-batches. Ours and
scikit-learn's times include all of `fit`; the others get their data ready-made, and JAX's
compilation is left out.

To hold all four to AVX2, set these, and check by the GFLOP/s that it took:

    NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma OPENBLAS_CORETYPE=Haswell
    XLA_FLAGS="--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type="
    ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2
"""

import os
import sys
import warnings
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import torch
from sklearn.neural_network import MLPRegressor
from timing import best_seconds

from plainprop import BPRegressor

ROWS, EPOCHS, RATE = 24_000, 15, 0.001
SLOW_PEER_EPOCHS = 2


def draw_shapes(seed):
    """Return five networks' sizes and batches, from tiny to wide, that nothing was tuned to."""
    random = np.random.default_rng(seed)
    usual = [(7, 20), (25, 90), (40, 48, 48), (17, 150, 100), (50, 300, 200)]
    batches = [(20, 24, 30), (120, 160, 200), (48, 60, 75), (100, 120, 150), (200, 240, 300)]
    return [
        ((*(round(n * random.uniform(0.8, 1.2)) for n in sizes), 1), int(random.choice(own)))
        for sizes, own in zip(usual, batches, strict=True)
    ]


def ours(X, y, sizes, batch, epochs):
    model = BPRegressor(
        hidden=sizes[1:-1],
        activation="relu",
        solver="adam",
        batch_size=batch,
        max_epochs=epochs,
        learning_rate=RATE,
        schedule="constant",
        scaling="none",
        members=1,
        validation=0,
    )
    return lambda: model.fit(X, y)


def with_sklearn(X, y, sizes, batch, epochs):
    model = MLPRegressor(
        hidden_layer_sizes=sizes[1:-1], batch_size=batch, max_iter=epochs, alpha=0, tol=0
    )
    return lambda: model.fit(X, y)


def with_torch(X, y, sizes, batch, epochs):
    parts = [p for a, b in pairwise(sizes) for p in (torch.nn.Linear(a, b), torch.nn.ReLU())]
    net = torch.nn.Sequential(*parts[:-1])
    adam = torch.optim.Adam(net.parameters(), RATE, fused=True)
    inputs, targets = torch.from_numpy(X), torch.from_numpy(y)[:, None]

    def train():
        for _ in range(epochs):
            for rows in torch.randperm(ROWS).split(batch):
                adam.zero_grad()
                torch.nn.functional.mse_loss(net(inputs[rows]), targets[rows]).backward()
                adam.step()

    return train


def with_jax(X, y, sizes, batch, epochs):
    random = np.random.default_rng(0)
    start = [
        (jnp.float32(random.normal(size=(a, b)) / a**0.5), jnp.zeros(b)) for a, b in pairwise(sizes)
    ]

    def loss(layers, inputs, targets):
        for weights, biases in layers[:-1]:
            inputs = jax.nn.relu(inputs @ weights + biases)
        return 0.5 * jnp.mean(((inputs @ layers[-1][0] + layers[-1][1])[:, 0] - targets) ** 2)

    def step(state, rows):
        layers, means, squares, t = state
        slopes = jax.grad(loss)(layers, *rows)
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, slopes)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, slopes)
        rate = RATE * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        layers = jax.tree.map(
            lambda w, m, v: w - rate * m / (v**0.5 + 1e-8), layers, means, squares
        )
        return (layers, means, squares, t + 1), None

    @jax.jit
    def epoch(state, inputs, targets, order):
        return jax.lax.scan(step, state, (inputs[order], targets[order]))[0]

    inputs, targets, zeros = jnp.asarray(X), jnp.asarray(y), jax.tree.map(jnp.zeros_like, start)

    def train():
        state = (start, zeros, zeros, jnp.float32(1))
        for _ in range(epochs):
            state = epoch(state, inputs, targets, random.permutation(ROWS).reshape(-1, batch))
        jax.block_until_ready(state)

    return train


def main() -> None:
    warnings.simplefilter("ignore")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    torch.set_num_threads(cores)
    print(f"Milliseconds an epoch of {ROWS:,} rows, on {cores} core(s).\n")
    print(
        "| Network, batch | plainprop | JAX | PyTorch | scikit-learn | Times the best | GFLOP/s |"
    )
    print("|---" * 7 + "|")
    ratios = []
    for sizes, batch in draw_shapes(int(sys.argv[1]) if sys.argv[1:] else 0):
        X = np.random.default_rng(0).normal(size=(ROWS, sizes[0])).astype(np.float32)
        y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
        runs = [(ours, EPOCHS), (with_jax, EPOCHS)]
        runs += [(with_torch, SLOW_PEER_EPOCHS), (with_sklearn, SLOW_PEER_EPOCHS)]
        times = [1e3 * best_seconds(make(X, y, sizes, batch, n)) / n for make, n in runs]
        ratios.append(min(times[1:]) / times[0])
        cells = " | ".join(f"{value:.2f}" for value in (*times, ratios[-1]))
        weights = [a * b for a, b in pairwise(sizes)]
        work = 2e-6 * ROWS * (3 * sum(weights) - weights[0])
        rates = f"{work / times[0]:.0f}, {work / times[1]:.0f}"
        print(f"| {'-'.join(map(str, sizes))}, {batch} | {cells} | {rates} |", flush=True)
    print(f"| Geometric mean | | | | | {np.exp(np.log(ratios).mean()):.2f} | |")


if __name__ == "__main__":
    main()
