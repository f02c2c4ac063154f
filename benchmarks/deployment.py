"""Time a deployed LACKI-MRAC step, beside the same controller in NumPy."""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np

import surefoot as sf

STEPS, DT = 3000, 0.005


class NumpyController:
    """float32, with an axis a row, no allocation, and one sweep of distances for both jobs."""

    def __init__(self, xs, ys, constant):
        self.rows = np.zeros((6, len(xs) + STEPS), np.float32)
        self.rows[:3, : len(xs)] = *xs.T, ys
        self.n, self.k, self.constant, self.last = len(xs), 0, constant, None

    def step(self, x, label):
        if self.last is not None:
            at, lower, upper = self.last
            if not lower <= label <= upper:
                ys, apart = self.rows[2:4, : self.n]
                slopes = (np.abs(ys - label) - 1e-6) / np.maximum(apart, 1e-30)
                self.constant = max(self.constant, float(slopes.max()))
            self.rows[:3, self.n] = *at, label
            self.n += 1
        (q, v), t = x.tolist(), self.k * DT
        qs, vs, ys, apart, reach, spare = self.rows[:, : self.n]
        np.abs(np.subtract(qs, q, out=apart), out=apart)
        np.maximum(apart, np.abs(np.subtract(vs, v, out=spare), out=spare), out=apart)
        np.multiply(apart, self.constant, out=reach)
        upper = float(np.add(ys, reach, out=spare).min())
        lower = float(np.subtract(ys, reach, out=spare).max())
        self.last, self.k = ((q, v), lower, upper), self.k + 1
        return [-np.sin(t) + (np.sin(t) - q) + (np.cos(t) - v) - (upper + lower) / 2]


class Empty:
    """The least that any call to JAX costs."""

    def __init__(self):
        self.x = np.zeros(1, np.float32)
        self.call = jax.jit(jnp.negative).lower(self.x).compile()

    def step(self, x, label):
        return np.asarray(self.call(self.x))


def residual(q, v):
    return np.sin(2 * q) - 0.5 * v


def drive(controller):
    x, label, times = np.array([0.5, 0.0]), 0.0, []
    for _ in range(STEPS):
        start = time.perf_counter()
        u = controller.step(x, label=label)
        times.append(time.perf_counter() - start)
        label = float(residual(*x))
        x = x + DT * np.array([x[1], u[0] + label])
    return times, x


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--sync", action="store_true", help="switch off asynchronous dispatch")
    options = parser.parse_args()
    jax.config.update("jax_cpu_enable_async_dispatch", not options.sync)
    xs = np.random.default_rng(0).uniform(-2, 2, (options.samples, 2)).astype(np.float32)
    ys = residual(*xs.T)
    learner, times = sf.LACKI(0.0).fit(xs, ys), {"Surefoot": [], "NumPy": [], "Empty jit": []}
    for _ in range(5):
        robot = sf.deploy(
            sf.ControlAffine(), sf.MRAC(learner), jnp.sin, [0.5, 0], dt=DT, steps=STEPS
        )
        ours, theirs = drive(robot), drive(NumpyController(xs, ys, float(learner.lipschitz)))
        np.testing.assert_allclose(ours[1], theirs[1], atol=1e-3)
        times["Surefoot"] += ours[0]
        times["NumPy"] += theirs[0]
        times["Empty jit"] += drive(Empty())[0]
    for name, seconds in times.items():
        median, tail = 1e6 * np.quantile(seconds, [0.5, 0.999])
        print(f"{name:10} median {median:5.1f} µs, 99.9th percentile {tail:6.1f} µs")
