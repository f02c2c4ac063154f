"""The safety filter, and the projection that it rests on."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog, nnls

import surefoot as sf
from surefoot.safety.projection import project

KEY = jax.random.key(0)
MODEL = sf.ControlAffine(input_limits=(-20.0, 20.0))


@pytest.mark.parametrize(("rows", "inputs"), [(2, 1), (5, 3)])
def test_the_projection_is_optimal_and_knows_when_nothing_fits(rows, inputs):
    rng = np.random.default_rng(rows)
    wanted, a, b = (rng.normal(size=(200, *s)) for s in [(inputs,), (rows, inputs), (rows,)])
    a[::4, 1] = a[::4, 0] * rng.choice([-1, 1], (50, 1))
    a /= np.linalg.norm(a, axis=2, keepdims=True)
    box = np.ones(inputs)
    us, feasible = jax.jit(jax.vmap(project, (0, 0, 0, None, None)))(2 * wanted, a, b, -box, box)
    assert 0.1 < feasible.mean() < 0.9
    for w, a_, b_, u, fits in zip(2 * wanted, a, b, np.asarray(us), feasible, strict=True):
        cost, limits = np.eye(inputs + 1)[-1], [(-1, 1)] * inputs + [(0, None)]
        slack = linprog(cost, -np.c_[a_, np.ones(rows)], -b_, bounds=limits).fun
        assert fits == (slack == 0)
        assert max((b_ - a_ @ u).max(), 0) == pytest.approx(slack, abs=1e-3)
        if fits:  # The step is a positive blend of the active normals, which proves it the least.
            normals = np.vstack([a_, np.eye(inputs), -np.eye(inputs)])
            active = normals @ u - np.r_[b_, -box, -box] < 1e-4
            assert nnls(normals.T * active, u - w)[1] < 1e-3


def walls(x):
    return jnp.array([1 - x[0], 1 + x[0], 1.5 - x[1]])


def trial(key, learner):
    """A PD controller swings toward and past two walls, under a force with |d| ≤ 4."""
    bias, size, phase = jax.random.uniform(key, (3,), minval=-2, maxval=2)
    plant = sf.Plant(
        MODEL,
        lambda t, x, u: bias + size * jnp.sin(x[0] + 0.5 * x[1] + 2 * phase),
        disturbance=0.05,
        label_noise=0.05,
    )
    safe = sf.SafetyFilter(
        sf.MRAC(k1=25.0, k2=10.0), walls, learner, degree=[2, 2, 1], rate=5.0, disturbance=0.05
    )
    result = sf.rollout(
        plant,
        safe,
        lambda t: 1.1 * jnp.sin(t),
        [0.0, 0.0],
        dt=0.01,
        duration=18.84,
        key=key,
        solver=diffrax.Heun(),
    )
    report = result.trace.report
    return report.barrier.min(), (report.change[1:].reshape(3, -1) > 0).mean(1), result.status


def test_guaranteed_bounds_keep_every_trial_safe_and_interfere_less_with_time():
    learner = sf.LACKI(0.1, lipschitz=2.0, norm=1, weights=[1, 0.5], prior_bounds=(-4, 4))
    closest, interfering, status = sf.monte_carlo(trial, 1000, key=KEY, args=learner)
    nominal = sf.monte_carlo(trial, 1000, key=KEY, args=None)[0]
    assert (status == sf.Status.OK).all()
    assert closest.min() > 0
    assert (nominal < 0).mean() > 0.5
    assert interfering[:, -1].mean() < interfering[:, 0].mean()


def test_delays_do_not_fool_it_but_a_false_model_is_reported():
    def run(force):
        sensors = sf.Sensors(0.1, delay=0.03, input_delay=0.02)
        plant = sf.Plant(MODEL, lambda t, x, u: force, sensors=sensors)
        safe = sf.SafetyFilter(
            sf.MRAC(k1=25.0, k2=10.0), lambda x: 1 - x[0], None, degree=2, rate=5
        )
        result = sf.rollout(
            plant,
            safe,
            lambda t: 2 + jnp.sin(6 * t),
            [0, 0],
            dt=0.01,
            duration=2.0,
            solver=diffrax.Heun(),
        )
        return (
            1 - result.trace.x[2:, 0].max(),
            result.trace.report.barrier[:-2].min(),
            result.status,
        )

    clearance, believed, status = jax.vmap(run)(jnp.array([0.0, 3.0]))
    assert 0 < float(clearance[0]) == pytest.approx(float(believed[0]), abs=1e-4)
    assert clearance[1] < 0
    assert status.tolist() == [sf.Status.OK, sf.Status.CONTRADICTED]


@pytest.mark.parametrize(
    ("force", "x0", "learner", "degree", "status"),
    [
        (30.0, [0, 0], sf.KnownFunction(lambda x: 30.0), 2, sf.Status.NO_SAFE_CHOICE),
        (0.0, [0.9, 3], None, 2, sf.Status.NO_SAFE_CHOICE),
        (0.0, [0, 0], sf.LastLabel(), 2, sf.Status.NO_SAFE_CHOICE),
        (0.0, [0, 0], None, [2, 2], sf.Status.CONTRADICTED),
    ],
    ids=["too weak", "too late", "no bounds", "wrong degree"],
)
def test_it_says_when_it_cannot_promise(force, x0, learner, degree, status):
    def barrier(x):
        return 1 - (x[0] if degree == 2 else x)

    safe = sf.SafetyFilter(sf.MRAC(), barrier, learner, degree=degree, rate=5.0)
    plant = sf.Plant(MODEL, lambda t, x, u: force)
    result = sf.rollout(plant, safe, 0.0, x0, dt=0.01, duration=1.0, solver=diffrax.Euler())
    assert result.status == status
    if force:
        assert not result.trace.report.feasible[-1]
        assert_allclose(result.trace.u[-1], -20, atol=0.01)
