"""Time LACKI beside liblip and a dense sweep, and the exact GP beside tinygp and scikit-learn.

Times are of warm calls through the public API, and each answer is checked against its peer's.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
import tinygp
from _liblip import ffi, lib
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import surefoot as sf


def seconds(function, repeats=3):
    result, times = jax.block_until_ready(function()), []
    for _ in range(repeats):
        start = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return np.median(times), result


def show(work, peer, ours, theirs, unit):
    scale = {"µs": 1e6, "ms": 1e3}[unit]
    cells = (
        f"{ours * scale:,.1f} {unit}",
        peer,
        f"{theirs * scale:,.1f} {unit}",
        f"{theirs / ours:.1f}",
    )
    print("|", " | ".join([work, *cells]), "|", flush=True)


def data(n, d, seed=0):
    xs = np.random.default_rng(seed).uniform(size=(n, d)).astype(np.float32)
    return xs, np.sin(4 * xs).sum(1)


def pointers(*values):
    kinds = {"i": (np.intc, "int[]"), "f": (np.float64, "double[]")}
    arrays = [(np.asarray(v), *kinds[np.asarray(v).dtype.kind]) for v in values]
    return [ffi.from_buffer(c, np.ascontiguousarray(a, dtype).ravel()) for a, dtype, c in arrays]


def liblip_prediction(d):
    (xs, ys), queries = data(100_000, d), data(10_000, d, 1)[0]
    model = sf.LACKI(0.0).fit(xs, ys)
    ours, means = seconds(lambda: model.predict(queries).mean)
    handle, few = lib.SLipIntInfInit(), pointers(*queries[:200])
    sizes, held = pointers(d, len(xs)), pointers(xs, ys, model.lipschitz)
    theirs, values = seconds(
        lambda: [lib.LipIntInfValue(handle, *sizes, x, *held, ffi.NULL) for x in few]
    )
    np.testing.assert_allclose(means[: len(few)], values, atol=1e-4)
    work = f"One prediction in a batch, 100,000 points in {d}-D"
    show(work, "liblip", ours / len(queries), theirs / len(few), "µs")


def liblip_constant():
    xs, ys = data(20_000, 2)
    ours, constant = seconds(lambda: sf.LACKI(0.0).fit(xs, ys).lipschitz)
    handle, arguments = lib.SLipIntInfInit(), pointers(2, len(xs), xs, ys)
    theirs, _ = seconds(lambda: lib.LipIntInfComputeLipschitz(handle, *arguments), 1)
    np.testing.assert_allclose(constant, lib.LipIntInfGetLipConst(handle), rtol=1e-2)
    show("Fitting L, 20,000 points in 2-D", "liblip", ours, theirs, "ms")


def apart(a, b):
    return jnp.abs(a - b).max()


@jax.jit
def dense(xs, ys, constant, queries):
    def mean(x):
        reach = constant * jnp.abs(xs - x[:, None]).max(0)
        return ((ys + reach).min() + (ys - reach).max()) / 2

    return jax.lax.map(mean, queries, batch_size=8)


def no_skipping(work, d, noise=False, **options):
    (xs, ys), queries = data(10_000, d), data(1000, d, 1)[0]
    ys = np.random.default_rng(2).normal(size=len(ys)).astype(np.float32) if noise else ys
    model, columns = sf.LACKI(0.0, **options).fit(xs, ys), jnp.asarray(xs.T)
    ours, means = seconds(lambda: model.predict(queries).mean)
    theirs, values = seconds(lambda: dense(columns, ys, model.lipschitz, queries))
    np.testing.assert_allclose(means, values, atol=1e-3)
    show(f"One prediction, 10,000 points, {work}", "dense JAX", ours / 1000, theirs / 1000, "µs")


@jax.jit
def tiny(xs, ys, queries):
    kernel = tinygp.kernels.ExpSquared(0.3)
    posterior = tinygp.GaussianProcess(kernel, xs, diag=0.01).condition(ys, queries).gp
    return posterior.loc, jnp.sqrt(posterior.variance)


def gaussian_process():
    (xs, ys), queries = data(2000, 2), data(2000, 2, 1)[0]
    ours, p = seconds(lambda: sf.GaussianProcess(0.3, 0.1).fit(xs, ys).predict(queries), 9)
    scikit = GaussianProcessRegressor(kernels.RBF(0.3), alpha=0.01, optimizer=None)
    for peer, run in {
        "tinygp": lambda: tiny(xs, ys, queries),
        "scikit-learn": lambda: scikit.fit(xs, ys).predict(queries, return_std=True),
    }.items():
        theirs, (mean, _) = seconds(run, 9)
        np.testing.assert_allclose(p.mean, mean, atol=1e-2)
        show("Exact GP: fit 2,000 points, and predict 2,000", peer, ours, theirs, "ms")


if __name__ == "__main__":
    print("| Work | Surefoot | Peer | Its time | Times as fast |\n" + "| --- " * 5 + "|")
    liblip_prediction(2)
    liblip_prediction(8)
    liblip_constant()
    no_skipping("32-D", 32)
    no_skipping("pure noise in 8-D", 8, noise=True)
    no_skipping("your own metric in 2-D", 2, metric=apart)
    gaussian_process()
