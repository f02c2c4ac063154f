"""A GPU's forms of the search and the solves agree with a CPU's. Without a GPU, both run on one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot as sf
from surefoot._xla import in_few_lanes
from surefoot.experiments import wing_rock

pytestmark = pytest.mark.usefixtures("quick_compiler")


@pytest.fixture
def both(monkeypatch):
    """Gives a function's result by the GPU's route, and by the CPU's."""

    def run(function):
        with jax.default_device("cpu"):
            expected = function()
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        jax.clear_caches()
        return function(), expected

    yield run
    jax.clear_caches()


def assert_agree(found, expected, **tolerance):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert_allclose(a, b, **tolerance)


def test_a_study_agrees_and_lowers_for_cuda(both):
    def trial(key):
        result = wing_rock.fly(key, "lacki", 8.0)
        return result.metrics, result.learner.lipschitz, result.learner.memory.store

    keys, batched = np.arange(8, dtype=np.uint32).reshape(4, 2), jax.jit(jax.vmap(trial))
    (*found, table), (*expected, tree) = both(lambda: batched(keys))
    assert (type(tree).__name__, type(table).__name__) == ("Blocks", "Flat")
    assert_agree(found, expected, rtol=2e-3)
    assert "xla_cpu" not in batched.trace(keys).lower(lowering_platforms=("cuda",)).as_text()


def test_lanes_that_hold_different_counts_agree(both):
    rng = np.random.default_rng(0)
    xs, queries = rng.normal(size=(2100, 2)), rng.normal(size=(40, 2))
    ys = np.c_[np.sin(xs).sum(1), np.abs(xs[:, 0])]
    xs[1500], ys[2099, 0] = xs[3], 9  # a clash, and then a label past the prior bounds
    masks = np.arange(2100) < np.array([0, 1, 1024, 1025, 1501, 2100])[:, None]
    masks[2:, 7], masks[5, 1500] = False, False

    def lane(mask):
        model = sf.LACKI(0.01, prior_bounds=(-5, 5)).fit(xs, ys, where=mask)
        return model.lipschitz, model.status, model.predict(queries)

    found, expected = both(lambda: jax.jit(jax.vmap(lane))(masks))
    assert list(found[1] == sf.Status.CONTRADICTED) == [False] * 4 + [True] * 2
    assert_agree(found, expected, rtol=1e-5, atol=1e-5)


def test_gradients_through_a_fit_agree(both):
    xs = np.random.default_rng(1).normal(size=(50, 2))

    def upper(ys, x):
        return sf.LACKI(0.01).fit(xs, ys).predict(x).upper.sum()

    found, expected = both(lambda: jax.jit(jax.grad(upper, (0, 1)))(np.sin(xs[:, 0]), xs[:3] + 0.3))
    assert jnp.abs(found[1]).sum() > 0
    assert_agree(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("drop", ["oldest", "least_informative"])
def test_sparse_gps_that_drop_points_agree(both, drop):
    xs = np.random.default_rng(2).uniform(-3, 3, size=(3, 80, 2))

    def lane(xs):
        model = sf.SparseGaussianProcess(0.7, 0.1, budget=12, drop=drop)
        return model.fit(xs, jnp.sin(xs)).predict(xs)

    assert_agree(*both(lambda: jax.jit(jax.vmap(lane))(xs)), atol=1e-4)


@pytest.mark.parametrize("share", [0, 0.2, 1])
def test_a_change_in_few_lanes_is_made_once_in_just_those(both, share):
    rng = np.random.default_rng(3)
    values, needed = rng.normal(size=(2, 41, 3)), rng.uniform(size=(2, 41)) < share

    def change(state, needed):
        return jnp.where(needed, state[0] * state[1], state[0]), state[1]

    def lane(needed, value):
        return in_few_lanes(needed, change, (value, jnp.array(3.0)))[0]

    def lanes(values):
        return jax.vmap(jax.vmap(lane))(needed, values)

    factors = np.where(needed[..., None], 3, np.ones(3))
    for found in both(lambda: (lanes(values), jax.grad(lambda v: lanes(v).sum())(values))):
        assert_agree(found, (factors * values, factors), rtol=1e-6)


def test_the_noise_agrees(both):
    def trial():
        trace = wing_rock.fly(jax.random.key(0), "pd", 3.0, ("measured", "label"), "real").trace
        return trace.measured, trace.label

    assert_agree(*both(trial), rtol=1e-3, atol=1e-3)
