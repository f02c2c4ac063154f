import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import surefoot as sf


def data(n=120, seed=0):
    rng = np.random.default_rng(seed)
    xs, queries = rng.uniform(-2, 2, (n, 2)), rng.uniform(-3, 3, (40, 2))
    return xs, np.sin(2 * xs[:, 0]) + xs[:, 1] + rng.normal(0, 0.1, n), queries


def assert_same(a, b, atol):
    assert_allclose(a.mean, b.mean, atol=atol)
    assert_allclose(a.std, b.std, atol=atol)


def test_a_large_set_is_factorised_in_blocks_to_the_same_result():
    xs = np.random.default_rng(0).uniform(-2, 2, (2000, 2))
    ys, known = np.sin(2 * xs).sum(1), slice(901)
    peer = GaussianProcessRegressor(RBF(0.6), alpha=0.01, optimizer=None).fit(xs[known], ys[known])
    ours = sf.GaussianProcess(0.6, 0.1).fit(xs[known], ys[known]).predict(xs[901:])
    assert_allclose([ours.mean, ours.std], peer.predict(xs[901:], return_std=True), atol=2e-3)


@pytest.mark.parametrize(("double", "atol"), [(False, 2e-3), (True, 1e-9)])
def test_the_exact_one_equals_scikit_learn(double, atol):
    xs, ys, queries = data()
    peer = GaussianProcessRegressor(1.5**2 * RBF([0.6, 1.1]), alpha=0.01, optimizer=None)
    mean, std = peer.fit(xs, ys - 0.5).predict(queries, return_std=True)
    with jax.enable_x64(double):
        learner = sf.GaussianProcess([0.6, 1.1], 0.1, signal_std=1.5, prior_mean=0.5)
        grown = learner.fit(xs[:100], ys[:100])
        for x, y in zip(xs[100:], ys[100:], strict=True):
            grown = grown.update(x, y)
        for model in learner.fit(xs, ys), grown:
            prediction = model.predict(queries)
            assert_allclose(prediction.mean, mean + 0.5, atol=atol)
            assert_allclose(prediction.std, std, atol=atol)
            assert_allclose(prediction.upper, mean + 0.5 + 2 * std, atol=3 * atol)
            assert_allclose(model.log_likelihood, peer.log_marginal_likelihood(), rtol=atol)


def test_optimize_finds_scikit_learns_hyperparameters_in_any_units():
    xs, ys, _ = data()
    kernel = ConstantKernel() * RBF([1.0, 1.0]) + WhiteKernel(0.1)
    peer = GaussianProcessRegressor(kernel).fit(xs, ys - ys.mean())
    for units, scale in (np.ones(2), 1.0), (np.array([1e4, 1e-3]), 1e3):
        model = sf.GaussianProcess([1.0, 1.0]).optimize(xs * units, ys * scale)
        likelihood = model.log_likelihood + len(ys) * np.log(scale)
        assert_allclose(likelihood, peer.log_marginal_likelihood(), atol=0.2)
        assert_allclose(model.length_scale / units, peer.kernel_.k1.k2.length_scale, rtol=0.15)
        assert_allclose(model.noise_std / scale, peer.kernel_.k2.noise_level**0.5, rtol=0.02)


@pytest.mark.slow
def test_optimize_copes_with_offsets_and_outputs_in_mixed_units():
    xs = np.linspace(0, 1, 100)
    truth = np.stack([1000 + np.sin(12 * xs), 1e-3 * np.cos(20 * xs)], 1)
    ys = truth + np.random.default_rng(0).normal(size=(100, 2)) * [1e-2, 1e-5]
    prediction = sf.GaussianProcess().optimize(xs, ys).predict(xs)
    assert (np.abs(prediction.mean - truth).max(0) < np.array([3e-2, 3e-5])).all()
    assert (np.asarray(prediction.std).max(0) < [2e-2, 2e-5]).all()


def test_no_noise_and_repeated_inputs_still_factorise():
    xs = np.repeat(np.linspace(0, 1, 50), 12)
    model = sf.GaussianProcess(0.5, 0.0).fit(xs, np.sin(3 * xs))
    assert_allclose(model.predict(xs).mean, np.sin(3 * xs), atol=5e-3)
    assert 0 < model.effective_noise_std < 0.02


def test_the_exact_one_refuses_too_many_samples():
    with pytest.raises(ValueError, match="at most 20,000"):
        sf.GaussianProcess().fit(np.arange(50_000), np.zeros(50_000))


@pytest.mark.parametrize(
    ("double", "tolerance", "atol"), [(False, 1e-4, 0.03), (False, 0, 0.015), (True, 0, 1e-6)]
)
def test_the_sparse_one_equals_the_exact_one_under_budget(double, tolerance, atol):
    xs, ys, queries = data()
    with jax.enable_x64(double):
        sparse = sf.SparseGaussianProcess(0.6, 0.1, signal_std=1.5, tolerance=tolerance).fit(xs, ys)
        exact = sf.GaussianProcess(0.6, 0.1, signal_std=1.5).fit(xs, ys)
        assert_same(sparse.predict(queries), exact.predict(queries), atol)


@pytest.mark.parametrize("drop", ["least_informative", "oldest"])
@pytest.mark.parametrize("budget", [pytest.param(14, marks=pytest.mark.slow), 15])
def test_the_sparse_one_equals_csato_and_opper_over_budget(drop, budget, x64):
    learner = sf.SparseGaussianProcess(0.9, 0.1, budget=budget, tolerance=0.02, drop=drop)
    sets = [data(200, seed) for seed in range(3)]

    def run(xs, ys, queries):
        # Under `vmap` and `scan`, lanes drop their points at different steps.
        model, _ = jax.lax.scan(
            lambda m, s: (m.update(*s), None), learner.reserve(200, 2), (xs, ys)
        )
        return model.predict(queries), model.basis_size

    batched, sizes = jax.vmap(run)(*map(np.stack, zip(*sets, strict=True)))
    assert (sizes == budget).all()
    for lane, (xs, ys, queries) in enumerate(sets):
        mean, std = oracles.sparse_gp(xs, ys, queries, 0.9, 0.1, budget, 0.02, drop)
        alone = learner.fit(xs, ys).predict(queries)
        assert_allclose([alone.mean, batched.mean[lane]], [mean, mean], atol=1e-6)
        assert_allclose([alone.std, batched.std[lane]], [std, std], atol=1e-6)


def test_the_sparse_one_holds_in_float32_on_a_long_smooth_path():
    """Nearly equal inputs and thousands of drops are what break the textbook recursion."""
    t = np.linspace(0, 100, 20_000)
    xs = 4 * np.stack([np.sin(t), np.sin(1.37 * t)], 1)
    ys = np.sin(xs[:, 0]) * np.cos(xs[:, 1] / 2)
    for length in (0.7, 1.0, 2.0):
        model = sf.SparseGaussianProcess(length, 0.1).fit(xs, ys)
        assert np.abs(model.predict(xs[-2000:]).mean - ys[-2000:]).max() < 0.03
        assert np.linalg.eigvalsh(np.asarray(model.memory.covariance, float)).min() > 0
