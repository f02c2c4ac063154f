"""The tricks for speed change no result, and stay switched on."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf
from surefoot import _xla
from surefoot.experiments import wing_rock

pytestmark = pytest.mark.usefixtures("on_cpu")

TABLE = jnp.linspace(-3, 3, 5000)


@pytest.mark.parametrize("n", [32, 96, 1024])
def test_least_is_min(n):
    rows = np.random.default_rng(n).normal(size=(4, n)).astype(np.float32)
    rows[0], rows[1, :-1], rows[2, 3] = np.abs(rows[0]), np.inf, -np.inf
    assert_array_equal(jax.vmap(_xla.least)(rows), rows.min(1))


def is_one_kernel(function, *args):
    return (
        "xla_cpu_small_call"
        in jax.jit(function).trace(*args).lower(lowering_platforms=("cpu",)).as_text()
    )


@pytest.mark.parametrize("controller", wing_rock.CONTROLLERS)
def test_the_wing_rock_loop_is_one_kernel(controller):
    assert is_one_kernel(wing_rock.trial(controller), jax.random.key(0))


@pytest.mark.parametrize("solver", [None, diffrax.Heun()])
def test_a_users_plant_is_one_kernel(solver):
    def run(x0):
        model = sf.ControlAffine(lambda x: -jnp.sin(x[:2]), lambda x: jnp.diag(2 + jnp.cos(x[:2])))
        plant = sf.Plant(model, lambda t, x, u: jnp.zeros(2).at[0].set(jnp.tanh(x[2])))
        return sf.rollout(
            plant, sf.MRAC(sf.LACKI(0.0)), jnp.sin, x0, dt=0.1, duration=1, solver=solver
        )

    assert is_one_kernel(run, jnp.ones(4))
    assert run(jnp.ones(4)).status == sf.Status.OK


@pytest.mark.parametrize(
    "step",
    [
        lambda v: jnp.sin(v) * jnp.sum(v[:8]),
        lambda v: jnp.sort(v) + 1,
        lambda v: v.at[jnp.argsort(v)[:3]].add(1),
        lambda v: jnp.tanh(jnp.outer(v, v) @ v),
        lambda v: jnp.linalg.solve(jnp.diag(2 + v**2), v),
        lambda v: jnp.sin(v + TABLE[jnp.argmin(jnp.abs(TABLE - v[0]))]),
        lambda v: v + (v[:64].reshape(8, 8) @ v[64:128].reshape(8, 8))[0, 1] / 9,
        lambda v: v / jnp.outer(v, v).sum(),
    ],
)
def test_sequential_equals_the_plain_loop(step):
    def loop(v, unused):
        return jax.lax.fori_loop(0, 3, lambda _, v: step(v) + 0 * unused, v)

    vs = np.random.default_rng(0).uniform(size=(2, 208)).astype(np.float32)
    fast = jax.jit(jax.vmap(lambda v, n: _xla.sequential(lambda: loop(v, n))))(vs, jnp.arange(2))
    assert_allclose(fast, jax.vmap(loop)(vs, jnp.arange(2)), rtol=1e-4)


def test_a_batch_that_leaves_some_outputs_alone_can_be_differentiated():
    @jax.jit
    def both(a, b):
        return _xla.sequential(lambda: (jnp.sin(a), b**2))

    inner = jax.vmap(both, (0, None))
    nested = jax.vmap(inner, (None, 0))
    slope = jax.grad(lambda b: nested(jnp.ones(3), b)[1].sum())(jnp.arange(2.0))
    assert_allclose(slope, [0, 6])


def test_the_environment_can_switch_the_one_kernel_off(monkeypatch):
    monkeypatch.setenv("SUREFOOT_ONE_KERNEL", "0")
    assert not is_one_kernel(lambda v: _xla.sequential(lambda: v + 1), 1.0)


def test_a_deep_tree_equals_a_dense_sweep():
    rng = np.random.default_rng(0)
    xs = np.cumsum(rng.normal(size=(250_000, 2)), 0).astype(np.float32)
    ys = np.sin(xs / 30).sum(1)
    model = sf.LACKI(0.01).fit(xs, ys)
    assert len(model.memory.store.levels) == 4
    assert model.memory.store.samples()[2].sum() == len(xs)
    queries = xs[::5000] + np.float32(3)
    reach = [float(model.lipschitz) * np.abs(xs - x).max(1) for x in queries]
    assert_allclose(model.predict(queries).upper, [(ys + r).min() + 0.01 for r in reach], atol=1e-5)
    assert_allclose(model.predict(queries).lower, [(ys - r).max() - 0.01 for r in reach], atol=1e-5)
