"""`tune_lacki` on real data, beside other regressors.

    python benchmarks/datasets.py --power-plant power_plant.txt --tanks cascaded_tanks.csv

docs/tuning.md says where the data come from.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.neighbors import KNeighborsRegressor

import surefoot as sf

GAP = 10


def rmse(predicted, ys):
    return float(np.sqrt(np.mean((np.asarray(predicted) - ys) ** 2)))


def covered(prediction, ys):
    return float(np.mean((prediction.lower <= ys) & (ys <= prediction.upper)))


def power_plant(path, splits):
    """Rows of four ambient inputs, then the output in MW."""
    data, errors, bounds = np.loadtxt(path), {}, []
    for split in range(splits):
        test, train = np.split(np.random.default_rng(split).permutation(data), [len(data) // 10])
        xs, ys, queries, truth = train[:, :4], train[:, 4], test[:, :4], test[:, 4]
        start = time.perf_counter()
        tuned = jax.block_until_ready(sf.tune_lacki(xs, ys, key=jax.random.key(split)))
        seconds = time.perf_counter() - start
        p, unit = tuned.predict(queries), xs.std(0)
        plain = sf.LACKI(0.0, weights=1 / unit).fit(xs, ys)
        neighbours = KNeighborsRegressor(5).fit(xs / unit, ys)
        weighted = KNeighborsRegressor(5, weights="distance", p=1).fit(xs / unit, ys)
        for name, mean in {
            "tune_lacki": p.mean,
            "LACKI, no noise bound": plain.predict(queries).mean,
            "5 nearest neighbours": neighbours.predict(queries / unit),
            "5 nearest, 1-norm, by distance": weighted.predict(queries / unit),
            "LinearModel": sf.LinearModel().fit(xs, ys).predict(queries).mean,
        }.items():
            errors.setdefault(name, []).append(rmse(mean, truth))
        bounds.append((covered(p, truth), np.mean(p.upper - p.lower)))
        weights = np.round(np.asarray(tuned.distance.weights) * unit, 3)
        print(f"split {split}: {seconds:.1f} s, norm {tuned.distance.norm}, weights {weights}")
    print("| Model | Mean RMSE | Standard error | Worst split |")
    for name, values in errors.items():
        error = np.std(values, ddof=1) / np.sqrt(splits)
        print(f"| {name} | {np.mean(values):.2f} | {error:.2f} | {np.max(values):.2f} |")
    print("Coverage {:.3f}, mean width {:.1f} MW".format(*np.mean(bounds, 0)))


def regressors(levels, voltages, lags):
    """The last `lags` levels and voltages before each step."""
    steps = np.arange(lags, len(levels))[:, None] - np.arange(1, lags + 1)
    return np.hstack([levels[steps], voltages[steps]])


def free_run(predict, rows, lags):
    """The levels that follow from the voltages, given only the first row's."""

    def step(past, pumped):
        level = predict(jnp.concatenate([past, pumped]))
        return jnp.roll(past, 1).at[0].set(level), level

    return jax.lax.scan(step, rows[0, :lags], rows[:, lags:])[1]


def simulated(base, model, rows, levels, lags):
    """The one-step and free-run errors of `base` plus `model`, and the one-step coverage."""
    p, missed = model.predict(rows), levels - base(rows)
    run = free_run(lambda row: base(row) + model.predict(row).mean, rows, lags)
    return rmse(p.mean, missed), rmse(run, levels), covered(p, missed)


def tanks(path, lags, keys):
    """Columns of the voltage to fit and to test on, then the same for the level."""
    u_fit, u_test, y_fit, y_test = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(4)).T
    xs, rows = regressors(y_fit, u_fit, lags), regressors(y_test, u_test, lags)
    linear = sf.LinearModel().fit(xs, y_fit[lags:])
    print(f"{lags} lags. Holding the last level: {rmse(rows[:, 0], y_test[lags:]):.3f}")
    print("| Label | Model | One step | Free run | Coverage |")
    for label, base in {
        "The level": lambda x: 0.0,
        "Its change": lambda x: x[..., 0],
        "The linear model's miss": lambda x: linear.predict(x).mean,
    }.items():
        ys = y_fit[lags:] - base(xs)
        tuned = {
            f"tune_lacki, gap {gap}": [
                sf.tune_lacki(xs, ys, key=jax.random.key(i), gap=gap) for i in range(keys)
            ]
            for gap in (0, GAP)
        }
        for name, models in {
            **tuned,
            "GaussianProcess": [sf.GaussianProcess(np.ones(2 * lags)).optimize(xs, ys)],
            "LinearModel": [sf.LinearModel().fit(xs, ys)],
        }.items():
            results = [simulated(base, model, rows, y_test[lags:], lags) for model in models]
            step, run, share = np.median(results, 0)
            # A Gaussian process's bounds are on the function, not on a label.
            share = "" if name == "GaussianProcess" else f"{share:.2f}"
            print(f"| {label} | {name} | {step:.3f} | {run:.2f} | {share} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--power-plant")
    parser.add_argument("--tanks")
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--lags", type=int, default=4)
    parser.add_argument("--keys", type=int, default=5, help="tunings a row, for their median")
    options = parser.parse_args()
    if options.power_plant:
        power_plant(options.power_plant, options.splits)
    if options.tanks:
        # In float32, rounding would put a floor under the Gaussian process's noise.
        with jax.enable_x64(True):
            tanks(options.tanks, options.lags, options.keys)
    if not (options.power_plant or options.tanks):
        parser.error("give --power-plant, --tanks or both")
