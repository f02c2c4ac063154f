"""Time a deployed LACKI-MRAC step with 10,000 samples, beside the same controller in NumPy."""

import time

import jax.numpy as jnp
import numpy as np

import surefoot as sf

SAMPLES, STEPS, DT = 10_000, 3000, 0.005


class NumpyController:
    """float32, with an axis a row, no allocation, and one sweep of distances for both jobs."""

    def __init__(self, xs, ys, constant):
        self.rows = np.zeros((6, SAMPLES + STEPS), np.float32)
        self.rows[:3, :SAMPLES] = *xs.T, ys
        self.n, self.k, self.constant, self.last = SAMPLES, 0, constant, None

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
    xs = np.random.default_rng(0).uniform(-2, 2, (SAMPLES, 2)).astype(np.float32)
    ys = residual(*xs.T)
    learner, times = sf.LACKI(0.0).fit(xs, ys), {"Surefoot": [], "NumPy": []}
    for _ in range(5):
        robot = sf.deploy(
            sf.ControlAffine(), sf.MRAC(learner), jnp.sin, [0.5, 0], dt=DT, steps=STEPS
        )
        ours, theirs = drive(robot), drive(NumpyController(xs, ys, float(learner.lipschitz)))
        np.testing.assert_allclose(ours[1], theirs[1], atol=1e-3)
        times["Surefoot"] += ours[0]
        times["NumPy"] += theirs[0]
    for name, seconds in times.items():
        median, tail = 1e6 * np.quantile(seconds, [0.5, 0.999])
        print(f"{name:10} median {median:5.1f} µs, 99.9th percentile {tail:6.1f} µs")
