import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.neighbors import KernelDensity

import surefoot as sf
from surefoot.learners.robust_training import Model, objective

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
XS = RNG.uniform(-1, 1, (300, 2))


def truth(xs):
    return np.sin(3 * xs[:, 0]) + xs[:, 1] ** 2


YS = truth(XS) + RNG.normal(0, 0.05, 300)
FAR = np.array([[6.0, 0.0], [-40.0, 25.0], [1e6, -1e6], [1e30, 0.0]])


@pytest.fixture(scope="module")
def model():
    return sf.RobustRegression(base_mean=0.5, base_std=2.0, key=KEY).fit(XS, YS)


def test_autodiff_gives_the_papers_gradients(x64):
    rng = np.random.default_rng(0)
    xs, ys, ratios = rng.normal(size=(2, 40)), rng.normal(size=(1, 40)), rng.uniform(0.1, 5, 40)
    hidden, theta_x, theta_y = (
        (rng.normal(size=(5, 2)), rng.normal(size=5)),
        rng.normal(size=6),
        0.7,
    )

    def loss(theta_y, theta_x, hidden):
        net = Model([hidden, (theta_x[None, :5], theta_x[5:])], theta_y, jnp.eye(1))
        return objective(theta_y, net.pull(xs), ratios, ys)

    inner = hidden[0] @ xs + hidden[1][:, None]
    features = np.vstack([np.maximum(inner, 0), np.ones(40)])
    variance = 1 / (2 * ratios * theta_y + 1)
    mean = variance * -2 * ratios * (theta_x @ features)
    by_y, by_x, (by_weight, _) = jax.grad(loss, (0, 1, 2))(theta_y, theta_x, hidden)
    assert_allclose(-by_y, np.mean(mean**2 + variance - ys**2))
    assert_allclose(-by_x, 2 * np.mean((mean - ys) * features, 1))
    assert_allclose(-by_weight, 2 * (theta_x[:5, None] * (inner > 0) * (mean - ys)) @ xs.T / 40)


def test_it_fits_and_learns_the_noise(model):
    inside = 0.8 * XS
    prediction = model.predict(inside)
    assert np.sqrt(np.mean((prediction.mean - truth(inside)) ** 2)) < 0.04
    assert_allclose(np.median(prediction.std), 0.05, rtol=0.25)


@pytest.mark.parametrize("width", [1e-6, 0.05, 1.0, 20.0])
def test_far_from_the_data_it_predicts_the_base_for_any_target(model, width):
    target = width * np.random.default_rng(1).normal(size=(100, 2))
    trained = sf.RobustRegression(base_mean=0.5, base_std=2.0, key=KEY).fit(XS, YS, target=target)
    for aimed in model.for_target(target), trained:
        far, near = aimed.predict(FAR), aimed.predict([0.0, 0.0])
        assert_allclose([far.mean, far.std], [[0.5] * 4, [2.0] * 4], rtol=1e-6)
        assert abs(near.mean) < 0.15
        assert near.std < 0.3


def test_the_ratio_is_that_of_two_kernel_density_estimates(model):
    target = 1.5 * XS[:100] + 0.3

    def log_density(samples, at):
        width = samples.std(0) * len(samples) ** (-1 / 6)
        return KernelDensity().fit(samples / width).score_samples(at / width) - np.log(width).sum()

    at = np.vstack([target, 2 * XS])
    floored = np.maximum(log_density(target, at), log_density(target, target).min())
    expected = np.minimum(np.exp(log_density(XS, at) - floored), 10)
    assert_allclose(model.for_target(target).ratio(at), expected, rtol=1e-3, atol=1e-9)


def test_the_variance_follows_the_ratio_and_is_always_positive(model):
    at = np.random.default_rng(2).normal(0, 2, (2000, 2))
    for aimed in model, model.for_target(XS[:50] + 1):
        variance = aimed.predict(at).std ** 2
        assert (variance > 0).all()
        assert_allclose(variance, 1 / (2 * aimed.ratio(at) * model.theta_y[0, 0] + 0.25), rtol=1e-4)
    # Labels far wider than the base push θ_y toward negative values.
    wild = sf.RobustRegression(0.0, 0.01, key=KEY).fit(XS, 100 * np.cos(1e3 * YS))
    assert (wild.predict(at).std > 0).all()
    assert wild.theta_y > 0


@pytest.mark.parametrize("hidden", [(), (16, 16)])
def test_at_a_fixed_ratio_the_lipschitz_bound_holds(hidden):
    units, ys = np.array([10.0, 0.1]), np.stack([YS, 5 * XS[:, 0]], 1)
    learner = sf.RobustRegression(key=KEY, hidden=hidden, ratio=lambda x: 0.3)
    model = learner.fit(XS * units, ys)
    at = np.random.default_rng(3).normal(0, 1, (3000, 2)) * units
    slopes = jax.vmap(jax.jacfwd(lambda x: model.predict(x).mean))(at)
    steepest, bound = np.linalg.norm(slopes, 2, axis=(1, 2)).max(), model.lipschitz_bound(0.3)
    assert (0.05 if hidden else 0.999) * bound < steepest <= bound * (1 + 1e-5)
    for layer in model.layers()[1:-1]:
        assert_allclose(np.linalg.norm(layer, 2), 2, rtol=0.05)


def test_linear_features_give_least_squares_with_the_residuals_covariance():
    rng = np.random.default_rng(4)
    xs = rng.normal(size=(2000, 2))
    ys = xs @ [[1, 30], [-2, 0]] + rng.multivariate_normal([5, 0], [[0.04, 0.3], [0.3, 4]], 2000)
    model = sf.RobustRegression(key=KEY, hidden=(), steps=2000, density_samples=2000).fit(xs, ys)
    fitted = sf.LinearModel().fit(xs, ys).predict(xs).mean
    assert_allclose((model.predict(xs).mean - fitted) / np.array([0.2, 2]), 0, atol=0.15)
    covariance = np.linalg.inv(2 * np.asarray(model.theta_y) + np.diag(ys.std(0) ** -2.0))
    assert_allclose(covariance, np.cov((ys - fitted).T), rtol=0.1)
    assert_allclose(model.predict([0, 0]).std ** 2, np.diag(covariance), rtol=1e-2)


@pytest.mark.slow
def test_the_defaults_work_in_any_units():
    learner, inside = sf.RobustRegression(key=KEY), 0.8 * XS
    for units, shift, scale, level in (
        ([1e-9, 1e7], [0, 3e7], 1e-6, 0),
        ([1, 1], [1000, 0], 50, 1e4),
    ):
        prediction = learner.fit(XS * units + shift, YS * scale + level).predict(
            inside * units + shift
        )
        assert np.sqrt(np.mean(((prediction.mean - level) / scale - truth(inside)) ** 2)) < 0.04


@pytest.mark.slow
def test_degenerate_data():
    learner = sf.RobustRegression(base_mean=1.0, base_std=3.0, key=KEY)
    one = learner.fit([2], [5])
    assert_allclose(one.predict([2, 3]).mean, [5, 1], atol=0.01)
    for empty in learner, learner.fit([2], [5], where=[False]), learner.fit([], []):
        assert jax.tree.leaves(empty.predict(2.0)) == [1, -5, 7, 3]
    constant = learner.fit(XS * [1, 0], np.full(300, 2.0))
    assert_allclose(constant.predict([[0.3, 0], [0.3, 1]]).mean, [2, 1], atol=0.01)


@pytest.mark.slow
def test_fits_vmap_and_masked_rows_count_for_nothing():
    masks = np.stack([XS[:, 0] < 0, XS[:, 0] > 0])

    def fit(key, mask):
        learner = sf.RobustRegression(0.0, 2.0, key=key, density_samples=64)
        return learner.fit(XS, jnp.where(mask, YS, jnp.nan), where=mask).predict(
            [[-0.6, 0], [0.6, 0]]
        )

    prediction = jax.vmap(fit)(jax.random.split(KEY), masks)
    assert_allclose(np.diag(prediction.mean), np.sin([-1.8, 1.8]), atol=0.06)
    assert (np.diag(prediction.std) < 0.1).all()
    assert (np.diag(prediction.std[::-1]) > 0.5).all()
