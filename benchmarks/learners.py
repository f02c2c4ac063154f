"""Time each learner through each interface, on uniform random inputs.

Each cell gives the time of a second call, and in brackets the seconds that the first took longer.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np

import surefoot as sf

QUERIES, STEPS, LANES = 1000, 200, 16


def wrapped(a, b):
    return jnp.abs((a - b + 0.5) % 1 - 0.5).max()


CASES = [
    ("LACKI", sf.LACKI(0.01), 1000, 2),
    ("LACKI", sf.LACKI(0.01), 100_000, 2),
    ("LACKI", sf.LACKI(0.01), 20_000, 8),
    ("LACKI", sf.LACKI(0.01), 5000, 32),
    ("LACKI, own metric", sf.LACKI(0.01, metric=wrapped), 5000, 2),
    ("GaussianProcess", sf.GaussianProcess(0.3, 0.1), 2000, 2),
    ("SparseGaussianProcess", sf.SparseGaussianProcess(0.05, 0.1), 5000, 2),
    ("LinearModel", sf.LinearModel(), 100_000, 8),
]


def cell(function, scale):
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        jax.block_until_ready(function())
        seconds.append(time.perf_counter() - start)
    return f"{seconds[1] * scale:,.1f} ({max(seconds[0] - seconds[1], 0):.1f})"


def updates(model, xs, ys):
    return jax.lax.scan(lambda model, sample: (model.update(*sample), None), model, (xs, ys))[0]


def eager_updates(model, xs, ys):
    for x, y in zip(xs, ys, strict=True):
        model = model.update(x, y)
    return model


def row(learner, n, d):
    xs = np.random.default_rng(0).uniform(size=(n + QUERIES, d)).astype(np.float32)
    ys = np.sin(4 * xs).sum(1)
    yield cell(lambda: learner.fit(xs[:n], ys[:n]), 1e3)
    model = learner.fit(xs[:n], ys[:n])
    yield cell(lambda: model.predict(xs[n:]), 1e6 / QUERIES)
    each = jax.jit(jax.vmap(lambda model, x: model.predict(x), (None, 0)))
    yield cell(lambda: each(model, xs[n:]), 1e6 / QUERIES)
    model, new = model.reserve(STEPS), (xs[-STEPS:], ys[-STEPS:])
    yield cell(lambda: eager_updates(model, *new), 1e6 / STEPS)
    scan, lanes = jax.jit(updates), jax.jit(jax.vmap(updates, (None, 0, 0)))
    yield cell(lambda: scan(model, *new), 1e6 / STEPS)
    many = [np.stack([np.roll(part, i, 0) for i in range(LANES)]) for part in new]
    yield cell(lambda: lanes(model, *many), 1e6 / STEPS / LANES)


if __name__ == "__main__":
    print(
        "| Learner | Samples × inputs | `fit`, ms | `predict`, µs | under `vmap` "
        "| eager `update`, µs | in `scan` | in `vmap(scan)` |\n" + "| --- " * 8 + "|"
    )
    for name, learner, n, d in CASES:
        print("|", " | ".join([name, f"{n:,} × {d}", *row(learner, n, d)]), "|", flush=True)
