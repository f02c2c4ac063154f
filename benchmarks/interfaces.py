"""Time each feature through each interface, small and large. Each row has a process of its own.

A cell gives the milliseconds for one trial, and in brackets the seconds of compilation.
"""

import functools
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

import surefoot as sf
from surefoot.experiments import arm, quadrotor, wing_rock

LANES = 8
MODEL = sf.Mechanical(2.0, input_limits=(-30, 30))
PLANT = sf.Plant(MODEL, lambda t, x, u: 2 * jnp.sin(x[0]), disturbance=0.05, label_noise=0.05)
SURE = {"noise_bound": 0.1, "lipschitz": 2.0, "prior_bounds": (-3, 3)}


def fly(plant, controller, path, x0, key, n):
    options = {"dt": 0.005, "duration": n * 0.005, "key": key, "record": None}
    return sf.rollout(plant, controller, path, x0, **options).metrics.position_error


def wall(x):
    return 0.8 - x[0]


def swing(size, t):
    return size * jnp.sin(t) ** 2


def sensed_arm(n, key):
    controller = arm.controller(sf.LACKI(0.4), observer=sf.Observer())
    plant = arm.plant(key, **wing_rock.real_sensing(2))
    return fly(plant, controller, arm.path, [0, 1, 0.8, 1.2], key, n)


def windy_quadrotor(n, key):
    controller, x0 = quadrotor.controller(sf.LACKI(0.05)), [0, 0.7, 0, 1.5, 1, 0]
    return fly(quadrotor.plant(key), controller, quadrotor.path, x0, key, n)


def filtered(n, key):
    controller = sf.SafetyFilter(sf.MRAC(), wall, sf.LACKI(**SURE), degree=2, rate=5.0)
    return fly(PLANT, controller, jnp.sin, [0, 1], key, n)


def forgetful(rule, n, key):
    return fly(PLANT, sf.MRAC(sf.LACKI(0.1, **{rule: 500})), jnp.sin, [0, 1], key, n)


def gradient(n, key):
    return jax.grad(lambda k: fly(PLANT, sf.MRAC(sf.LACKI(0.1), k1=k), jnp.sin, [0, 1], key, n))(
        4.0
    )


def exploration(n, key):
    sizes, safe = np.linspace(0.1, 1.2, 12), sf.Box([-1.05, -np.inf], [1.05, np.inf])
    pool = sf.Pool(swing, sizes, reward=sizes, duration=3.0)
    controller = sf.CompositeController(sf.LACKI(**SURE), k=6.0, slope=3.0)
    return sf.explore(PLANT, controller, pool, safe, [0, 0], dt=0.01, episodes=n, key=key).reward


def data(n, key):
    xs = jax.random.uniform(key, (n, 2))
    return xs, jnp.sin(4 * xs).sum(1)


def lacki_fit(n, key):
    return sf.LACKI(0.01).fit(*data(n, key)).lipschitz


def robust_fit(n, key):
    return sf.RobustRegression(key=key).fit(*data(n, key)).predict(jnp.zeros(2)).mean


def tuning(n, key):
    return sf.tune_lacki(*data(n, key), key=key).lipschitz


def log(n, key):
    return sf.labels_from_log(MODEL, 0.01, *data(n, key), label_period=0.1).y


def stored(n, key):
    with tempfile.TemporaryDirectory() as folder:
        sf.save(f"{folder}/learner", sf.LACKI(0.01).fit(*data(n, key)))
        return sf.load(f"{folder}/learner").lipschitz


def summaries(n, key):
    a, b = np.asarray(data(n, key)[0]).T
    return sf.quantile(a), sf.difference(a, b), sf.rate(a > b), sf.table({"a": a})


TRACED = {
    "Arm with sensors and observer, steps": (sensed_arm, 1000, 100_000),
    "Quadrotor, steps": (windy_quadrotor, 1000, 100_000),
    "Safety filter, steps": (filtered, 1000, 100_000),
    "Budget of 500, steps": (functools.partial(forgetful, "budget"), 10_000, 1_000_000),
    "Window of 500, steps": (functools.partial(forgetful, "window"), 10_000),
    "Gradient of a LACKI rollout, steps": (gradient, 200, 5000),
    "`explore`, episodes": (exploration, 2, 30),
    "LACKI's `fit`, samples": (lacki_fit, 1_000_000),
    "Robust regression's `fit`, samples": (robust_fit, 100, 100_000),
}
EAGER = {
    "`tune_lacki`, samples": (tuning, 200, 100_000),
    "`labels_from_log`, rows": (log, 1000, 1_000_000),
    "`fit`, `save` and `load`, samples": (stored, 1000, 100_000),
    "Summaries and `table`, trials": (summaries, 100, 100_000),
}


def cell(function, trials):
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        jax.block_until_ready(function())
        seconds.append(time.perf_counter() - start)
    return f"{1e3 * seconds[1] / trials:,.1f} ({max(seconds[0] - seconds[1], 0):.1f})"


def row(name, n):
    trial, key = functools.partial((TRACED | EAGER)[name][0], n), jax.random.key(0)
    cells, lanes = [cell(lambda: trial(key), 1), "", "", ""], 2 if n > 10**5 else LANES
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if name in TRACED:
        jitted, batched = jax.jit(trial), jax.jit(jax.vmap(trial))
        cells[1] = cell(lambda: jitted(key), 1)
        cells[2] = cell(lambda: batched(jax.random.split(key, lanes)), lanes)
        cells[3] = cell(lambda: sf.monte_carlo(trial, lanes, key=key), lanes)
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return " | ".join(["", name, f"{n:,}", *cells, f"{megabytes:,.0f}", ""]).strip()


if __name__ == "__main__":
    print("| Feature | Size | Eager | `jit` | `jit(vmap)` | `monte_carlo` | Eager peak, MB |")
    print("| --- " * 7 + "|")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name, (_, *sizes) in (TRACED | EAGER).items():
            for n in sizes if all(word in name for word in sys.argv[1:]) else ():
                print(pool.submit(row, name, n).result(), flush=True)
