"""LACKI with a budget or a window."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

import surefoot as sf

GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, 25)] * 2), -1).reshape(-1, 2)


def truth(x):
    return np.stack([np.sin(3 * x[:, 0]) + x[:, 1], 100 * np.abs(x[:, 0] - 0.4)], 1)


def samples(seed, n):
    rng = np.random.default_rng(seed)
    xs = rng.uniform(size=(n, 2)).astype(np.float32)
    return xs, (truth(xs) + rng.uniform(-0.02, 0.02, (n, 2))).astype(np.float32)


@pytest.mark.parametrize("seed", range(3))
def test_a_window_is_a_fit_on_the_latest_samples(seed):
    xs, ys = samples(seed, 300)
    ys[:200] += 5
    model = sf.LACKI(0.02, window=70).fit(xs, ys)
    constant, lower, upper = oracles.lacki(xs[-70:], ys[-70:], GRID, 0.04)
    assert_allclose(model.lipschitz, constant, rtol=1e-3)
    assert_allclose(model.predict(GRID).lower, lower, atol=2e-2)
    assert_allclose(model.predict(GRID).upper, upper, atol=2e-2)


def test_a_window_forgets_a_contradiction():
    model = sf.LACKI(0.0, lipschitz=1.0, window=3).fit([0, 0, 1], [0, 5, 5])
    assert model.status == sf.Status.CONTRADICTED
    model = model.update(2, 5)
    assert model.status == sf.Status.OK
    assert model.guaranteed


@pytest.mark.parametrize("seed", range(3))
def test_a_budget_keeps_the_function_within_the_bounds(seed):
    model = sf.LACKI(0.02, lipschitz=[4.0, 100.0], budget=50).fit(*samples(seed, 3000))
    p = model.predict(GRID)
    assert model.guaranteed
    assert (p.lower <= truth(GRID)).all()
    assert (truth(GRID) <= p.upper).all()


def test_a_budget_is_not_spent_where_the_plant_lingers():
    xs, ys = samples(0, 3000)
    xs[300:] = 0.5 + 0.01 * xs[300:]
    ys = truth(xs)

    def widest(model, rows=slice(None)):
        p = model.fit(xs[rows], ys[rows]).predict(GRID)
        return (p.upper - p.lower).max(0)

    settings = {"noise_bound": 1e-4, "lipschitz": [4.0, 100.0]}
    kept = widest(sf.LACKI(**settings, budget=50))
    assert (kept < 0.8 * widest(sf.LACKI(**settings), slice(50))).all()
    assert (kept < 0.4 * widest(sf.LACKI(**settings, window=50))).all()


def test_under_its_budget_it_is_plain_lacki():
    xs, ys = samples(0, 40)
    plain, budgeted = (sf.LACKI(0.02, budget=n).fit(xs, ys).predict(GRID) for n in (None, 40))
    assert_allclose(budgeted.mean, plain.mean, atol=1e-4)


def test_a_million_steps_need_the_memory_of_a_thousand():
    def run(duration):
        plant = sf.Plant(sf.ControlAffine(), lambda t, x, u: jnp.sin(x[0]))
        controller = sf.MRAC(sf.LACKI(0.0, budget=64), k1=4.0, k2=4.0)
        return sf.rollout(
            plant, controller, jnp.sin, [0, 1], dt=0.01, duration=duration, record=None
        )

    short, long = (jax.jit(lambda d=d: run(d)).lower().compile() for d in (10, 10_000))
    assert long.memory_analysis().temp_size_in_bytes == short.memory_analysis().temp_size_in_bytes
    result = long()
    assert (result.status, result.learner.count) == (sf.Status.OK, 1_000_000)
    assert result.metrics.prediction_error / 10_000 < 0.02


@pytest.mark.parametrize("options", [{"budget": 1}, {"window": 10**6}, {"budget": 9, "window": 9}])
def test_a_bad_size_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sf.LACKI(0.0, **options)
