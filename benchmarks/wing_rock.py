"""Time the wing-rock LACKI study beside dense C and plain JAX, on the same trials, interleaved.

Needs gcc, and Linux or macOS.
"""

import argparse
import math
import os
import resource
import subprocess
import sys
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np
from baselines import dense_c, plain_jax

import surefoot as sf
from surefoot.experiments import wing_rock as study

KEY = jax.random.key(0)


def keys(n):
    return jax.vmap(jax.random.fold_in, (None, 0))(KEY, jnp.arange(n))


def problem(n, steps):
    """What Surefoot draws for its first `n` trials, as arrays for the baselines."""

    def noise(key):
        key, chunks = jax.random.fold_in(key, 1), jnp.arange(steps // 256 + 1)
        draws = jax.vmap(lambda i: jax.random.normal(jax.random.fold_in(key, i), (512,)))(chunks)
        return 0.01 * draws.reshape(-1, 2)[:steps]

    x0, scale, _ = jax.vmap(study.Conditions.draw)(keys(n))
    command = study.command(study.DT * jnp.arange(steps, dtype=jnp.float32))
    return [np.array(array, order="C") for array in (x0, scale, command, jax.vmap(noise)(keys(n)))]


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def compare(trials, duration, repeats):
    steps, trial = round(duration / study.DT) + 1, study.trial("lacki", duration)
    batched, all_keys, few = jax.jit(jax.vmap(trial)), keys(trials), min(trials, 16)

    def errors(result):
        return np.stack([result[0].position_error, result[0].prediction_error], 1)

    versions = {
        "dense C": dense_c(*problem(trials, steps)),
        "monte_carlo": lambda: errors(sf.monte_carlo(trial, trials, key=KEY)),
        "jit(vmap(trial))": lambda: errors(batched(all_keys)),
        "eager, one by one": lambda: errors(
            jax.tree.map(lambda *leaves: np.stack(leaves), *map(trial, all_keys[:few]))
        ),
    }
    if steps < 20_000:
        versions["plain JAX"] = plain_jax(*problem(few, steps))
    first = {name: timed(run) for name, run in versions.items()}
    runs = [{name: timed(run)[0] for name, run in versions.items()} for _ in range(repeats)]

    device = jax.devices()[0].device_kind
    print(f"{trials} trials of {steps:,} samples; JAX {jax.__version__}, {device}")
    print(f"{'':18}{'s per 555':>10}{'× dense C':>11}{'compile s':>11}{'differs by':>12}")
    yardstick, expected = math.nan, first["dense C"][1]
    for name, (cold, result) in first.items():
        warm = np.median([run[name] for run in runs])
        seconds = warm * study.TRIALS / len(result)
        yardstick = seconds if name == "dense C" else yardstick
        gap = np.median(np.abs(result / expected[: len(result)] - 1), 0).max()
        compiling = "" if name in ("dense C", "plain JAX") else f"{max(cold - warm, 0):.1f}"
        print(f"{name:18}{seconds:10.2f}{seconds / yardstick:11.2f}{compiling:>11}{gap:12.0e}")
    return yardstick


def whole_study(yardstick):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "surefoot", "wing-rock", "--out", folder]
        cold = {**os.environ, "JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
        seconds, _ = timed(lambda: subprocess.run(command, check=True, env=cold))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    print(f"Cold study: {seconds:.0f} s, {seconds / yardstick:.0f} × dense C, {megabytes:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=study.TRIALS)
    parser.add_argument("--duration", type=float, default=study.DURATION)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--study", action="store_true", help="also time `surefoot wing-rock`")
    options = parser.parse_args()
    yardstick = compare(options.trials, options.duration, options.repeats)
    if options.study:
        whole_study(yardstick)
