import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

import surefoot as sf

pytestmark = pytest.mark.usefixtures("quick_compiler")

N = 400


def datasets(d, seed):
    """Inputs and two outputs, all of one shape so that they share a compilation."""
    rng = np.random.default_rng(seed)
    uniform, grid = rng.uniform(-2, 2, (N, d)), rng.integers(0, 4, (N, d)).astype(float)
    path = np.cumsum(rng.normal(0, 0.05, (N, d)), 0)

    def smooth(xs):
        return np.stack([np.sin(2 * xs).sum(1), 3 * xs[:, 0] ** 2], 1)

    noise = rng.uniform(-0.05, 0.05, (N, 2))
    cases = {
        "uniform": (uniform, smooth(uniform) + noise),
        "ties": (grid, np.round(smooth(grid))),
        "duplicates": (uniform[np.arange(N) % 7], smooth(uniform[np.arange(N) % 7]) + noise),
        "one point": (np.ones((N, d)), noise),
        "flat": (uniform, np.full((N, 2), -3.0)),
        "L = 0": (uniform, 5 + noise),
        "trajectory": (path, smooth(path)),
        "sorted": (np.sort(uniform, 0), np.exp(2 * np.sort(uniform, 0)[:, [0, -1]])),
        "pure noise": (uniform, rng.normal(size=(N, 2))),
    }
    for name, (xs, ys) in cases.items():
        queries = np.vstack([xs[:20], rng.uniform(-3, 3, (30, d))])
        yield name, *(array.astype(np.float32) for array in (xs, ys, queries))


@jax.jit
def online(learner, xs, ys):
    """The learner after every sample, and what it predicted just before each."""

    def step(learner, sample):
        prediction, hint = learner.probe(sample[0])
        return learner.update(*sample, hint=hint), prediction

    return jax.lax.scan(step, learner.reserve(len(xs), xs.shape[1:], ys.shape[1:]), (xs, ys))


def assert_matches(model, queries, expected, ys, name, rtol=2e-5):
    constant, lower, upper = expected
    prediction = model.predict(queries)
    atol = rtol * (np.abs(ys).max() + np.abs(upper - lower).max())
    assert_allclose(model.lipschitz, constant, rtol=10 * rtol, atol=rtol, err_msg=name)
    assert_allclose(prediction.lower, lower, rtol=10 * rtol, atol=atol, err_msg=name)
    assert_allclose(prediction.upper, upper, rtol=10 * rtol, atol=atol, err_msg=name)
    assert_allclose(prediction.mean, (lower + upper) / 2, atol=atol, err_msg=name)


@pytest.mark.parametrize(
    ("d", "options"),
    [
        (1, {}),
        (2, {}),
        (2, {"norm": 1, "weights": np.array([3.0, 0.25])}),
        (3, {"norm": 2, "weights": np.array([1.0, 0.5, 2.0]), "exponent": 0.5}),
        (24, {}),
    ],
)
def test_equals_brute_force_in_batch_and_online(d, options):
    learner = sf.LACKI(0.05, slack=0.02, **options)
    for seed in range(3):
        for name, xs, ys, queries in datasets(d, seed):
            expected = oracles.lacki(xs, ys, queries, 0.12, **options)
            assert_matches(learner.fit(xs, ys), queries, expected, ys, name)
            model, predictions = online(learner, xs, ys)
            assert_matches(model, queries, expected, ys, name)
            for k in (1, 33, N - 1):
                _, lower, upper = oracles.lacki(xs[:k], ys[:k], xs[k : k + 1], 0.12, **options)
                atol = 2e-5 * (np.abs(ys).max() + np.abs(upper - lower).max())
                assert_allclose(predictions.mean[k], (lower + upper)[0] / 2, atol=atol)


def test_equals_brute_force_in_float64(x64):
    for name, *arrays in datasets(2, 0):
        xs, ys, queries = (array.astype(float) for array in arrays)
        model = sf.LACKI(0.05).fit(xs, ys)
        assert_matches(model, queries, oracles.lacki(xs, ys, queries, 0.1), ys, name, rtol=1e-12)


def test_many_blocks_and_growth_lose_nothing():
    rng = np.random.default_rng(0)
    xs = np.cumsum(rng.normal(0, 0.05, (3000, 2)), 0).astype(np.float32)
    ys, queries = np.sin(xs), xs[::7] + np.float32(0.02)
    expected = oracles.lacki(xs, ys, queries, 0.002)
    start = sf.LACKI(0.001).fit(xs[:1000], ys[:1000])
    # The first keeps its blocks as they are, and the second has to build larger ones.
    for room in (0, 100_000):
        model, _ = online(start.reserve(room).release(), xs[1000:], ys[1000:])
        assert model.count == 3000
        assert_matches(model, queries, expected, ys, f"room {room}")


def test_a_metric_that_wraps():
    def around(a, b):
        return jnp.abs((a - b + jnp.pi) % (2 * jnp.pi) - jnp.pi)

    def measure(a, b):
        return np.abs((a[:, None].astype(float) - b + np.pi) % (2 * np.pi) - np.pi)

    rng = np.random.default_rng(0)
    xs, queries = rng.uniform(-20, 20, (2, 200)).astype(np.float32)
    ys = np.stack([np.sin(xs), np.cos(2 * xs)], 1)
    expected = oracles.lacki(xs, ys, queries, 0.02, measure=measure)
    learner = sf.LACKI(0.01, metric=around)
    assert_matches(learner.fit(xs, ys), queries, expected, ys, "batch")
    assert_matches(online(learner, xs, ys)[0], queries, expected, ys, "online")


def test_a_weight_of_zero_ignores_an_input():
    xs = np.random.default_rng(0).uniform(size=(100, 2))
    model = sf.LACKI(0.0, weights=[1, 0]).fit(xs, 2 * xs[:, 0])
    assert_allclose(model.predict([[0.5, -1e6], [0.5, 1e6]]).mean, 1, atol=1e-4)


@pytest.mark.parametrize("norm", ["max", 1, 2])
def test_a_true_prior_constant_always_holds_the_function(norm):
    """Cones as steep as the prior allows, under the worst noise, touch the bounds exactly."""
    for seed in range(20):
        rng = np.random.default_rng(seed)
        tips, heights = rng.uniform(-1, 1, (4, 2)), rng.uniform(-1, 1, 4) * 10.0 ** (seed % 3)
        xs, queries = rng.uniform(-1, 1, (2, 300, 2)).astype(np.float32)
        queries[:50], noise = xs[:50], 0.1 * (seed % 2)
        truth = [(heights + 3 * oracles.distances(x, tips, norm)).min(1) for x in (xs, queries)]
        labels = truth[0] + noise * rng.choice([-1, 1], 300)
        model = sf.LACKI(noise, lipschitz=3.0, norm=norm).fit(xs, labels)
        prediction = model.predict(queries)
        assert (np.asarray(prediction.lower) <= truth[1]).all()
        assert (np.asarray(prediction.upper) >= truth[1]).all()
        assert model.bound_kind == "guaranteed"


def test_the_guarantee_needs_a_prior_that_the_data_respect():
    xs, ys = [0.0, 1.0], [0.0, 5.0]
    assert sf.LACKI(0.5).fit(xs, ys).bound_kind == "estimate"
    assert sf.LACKI(0.5, lipschitz=4.0).fit(xs, ys).guaranteed
    floor = sf.LACKI(0.5, lipschitz=3.0).fit(xs, ys)
    assert (floor.bound_kind, floor.status) == ("estimate", sf.Status.OK)
    assert_allclose(floor.lipschitz, 4, rtol=1e-5)
    fixed = sf.LACKI(0.5, lipschitz=3.0, adapt=False).fit(xs, ys)
    assert (fixed.guaranteed, fixed.lipschitz, fixed.status) == (False, 3, sf.Status.CONTRADICTED)
    outside = sf.LACKI(0.5, lipschitz=9.0, prior_bounds=(-1, 4)).fit(xs, ys)
    assert (outside.guaranteed, outside.status) == (False, sf.Status.CONTRADICTED)


def test_equal_inputs_with_distant_labels_are_reported():
    learner = sf.LACKI(0.5, lipschitz=9.0)
    assert learner.fit([1, 2, 1], [0, 0, 1]).status == sf.Status.OK
    clash = learner.fit([1, 2, 1], [0, 0, 1.1])
    assert (clash.status, clash.guaranteed, clash.lipschitz) == (sf.Status.CONTRADICTED, False, 9)


def test_a_hint_from_elsewhere_does_no_harm():
    model = sf.LACKI(0.0).fit([0, 1], [0, 1])
    assert_allclose(model.update(0.5, 2.0, hint=model.probe(9.0)[1]).lipschitz, 4, rtol=1e-5)


def test_rounding_in_the_labels_does_not_inflate_the_constant():
    xs = np.linspace(0, 1e-4, 500)
    assert sf.LACKI(0.0).fit(xs, np.float32(1 + xs)).lipschitz <= 1


def test_prior_bounds_clip():
    learner = sf.LACKI(0.0, lipschitz=1.0, prior_bounds=(-1, 3))
    for model in learner, learner.reserve(5, ()), learner.fit([0.0], [0.0]):
        assert jax.tree.leaves(model.predict(100.0)) == [1, -1, 3]
    assert jax.tree.leaves(sf.LACKI(0.0).reserve(5, ()).predict(1.0)) == [0, -np.inf, np.inf]
    assert sf.LACKI(0.0, prior_bounds=(2, np.inf)).predict(0.0).mean == 2


def test_settings_may_differ_by_output():
    model = sf.LACKI([0.0, 0.5], lipschitz=[0.0, 7.0]).fit([0, 1], [[0, 0], [2, 2]])
    assert_allclose(model.lipschitz, [2, 7], rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"norm": 2, "exponent": 0.7}])
def test_gradients_equal_finite_differences_and_are_finite_at_samples(options, x64):
    rng = np.random.default_rng(0)
    args = rng.uniform(size=(80, 2)), rng.normal(size=80), rng.uniform(size=2), 0.1

    @jax.jit
    def upper(xs, ys, x, noise):
        return sf.LACKI(noise, **options).fit(xs, ys).predict(x).upper

    gradient = jax.jit(jax.grad(upper, (0, 1, 2, 3)))
    steps = [1e-7 * rng.normal(size=np.shape(arg)) for arg in args]
    change = upper(*map(np.add, args, steps)) - upper(*map(np.subtract, args, steps))
    assert_allclose(sum(map(np.vdot, gradient(*args), steps)), change / 2, rtol=1e-5)
    assert all(np.isfinite(g).all() for g in gradient(*args[:2], args[0][3], 0.1))
