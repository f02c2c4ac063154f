"""Time robust regression beside PyTorch, and certified exploration beside the dense C yardstick.

Needs gcc and torch.
"""

import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import jax
import numpy as np
import torch
from baselines import dense_c
from wing_rock import problem, timed

import surefoot as sf
from surefoot.experiments import exploration, pendulum

FITS, SAMPLES, STEPS, BATCH = 100, 1000, 600, 128
XS = np.random.default_rng(0).uniform(-1, 1, (SAMPLES, 2)).astype(np.float32)
TRUTH = np.sin(3 * XS[:, 0]) + XS[:, 1] ** 2
YS = (TRUTH + np.random.default_rng(1).normal(0, 0.05, SAMPLES)).astype(np.float32)


def ours(key):
    model = sf.RobustRegression(0.0, 1.0, key=key, steps=STEPS, batch_size=BATCH).fit(XS, YS)
    return ((model.predict(XS).mean - TRUTH) ** 2).mean() ** 0.5


def theirs(seed):
    """The same network, loss, optimiser and batches. It is spared the density estimates: r = 1."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    normalised = torch.nn.utils.parametrizations.spectral_norm
    first, second = (normalised(torch.nn.Linear(width, 32)) for width in (2, 32))
    last, log_precision = torch.nn.Linear(32, 1), torch.nn.Parameter(torch.zeros(()))
    weights = [*first.parameters(), *second.parameters(), *last.parameters(), log_precision]
    optimiser = torch.optim.Adam(weights, 0.02, (0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    xs, ys = torch.tensor((XS - XS.mean(0)) / XS.std(0)), torch.tensor(YS)
    centre, spread = float(YS.mean()), float(YS.std())

    def mean(xs):
        return centre + spread * last((2 * second((2 * first(xs)).relu())).relu())[:, 0]

    for rows in torch.randint(SAMPLES, (STEPS, BATCH)):
        precision = 1 + (10 * log_precision).exp() / spread**2
        loss = ((ys[rows] - mean(xs[rows])) ** 2 * precision - precision.log()).mean() / 2
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return float(np.sqrt(np.mean((mean(xs).detach().numpy() - TRUTH) ** 2)))


def row(name, function):
    cold, _ = timed(lambda: jax.block_until_ready(function()))
    warm, result = timed(lambda: jax.block_until_ready(function()))
    print(f"{name:38}{warm:7.2f} s, and {max(cold - warm, 0):.1f} s to compile")
    return warm, result


if __name__ == "__main__":
    key, cores = jax.random.key(0), os.cpu_count()
    with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        list(pool.map(theirs, range(cores)))
        start = time.perf_counter()
        their_errors = list(pool.map(theirs, range(FITS)))
        peer = time.perf_counter() - start
    print(
        f"{'100 fits, PyTorch on every core':38}{peer:7.2f} s; RMSE {np.median(their_errors):.3f}"
    )
    batched, keys = jax.jit(jax.vmap(ours)), jax.random.split(key, FITS)
    for name, run in (
        ("monte_carlo", lambda: sf.monte_carlo(ours, FITS, key=key)),
        ("jit(vmap)", lambda: batched(keys)),
        ("eager", lambda: np.array([ours(key) for key in keys])),
    ):
        seconds, errors = row(f"100 fits, {name}", run)
        print(f"    {peer / seconds:.1f} times as fast; RMSE {np.median(errors):.3f}")

    yardstick, _ = row("555 wing-rock trials, dense C", dense_c(*problem(555, 10_001)))
    task = pendulum.task("hard")
    seconds, _ = row("1,000 LACKI explorations", lambda: exploration.study(task, "lacki", 1000))
    print(f"    {seconds / yardstick:.1f} × dense C")
