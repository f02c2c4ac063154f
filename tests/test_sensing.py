"""Real sensing: delays, estimated labels, observers, and the plants that ship."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import plants
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf
from surefoot import _linalg
from surefoot.experiments import arm, quadrotor, sensing

KEY = jax.random.key(0)
NOISE = np.array([0.005, 0.02])
MODEL = sf.Mechanical(2.0, jnp.sin, input_limits=(-3.0, 3.0))


def force(x):
    return jnp.sin(2 * x[..., 0]) - 0.5 * x[..., 1]


@pytest.fixture(scope="module")
def flight():
    sensors = sf.Sensors(0.1, noise=NOISE, delay=0.02, input_delay=0.03, label_delay=0.14)
    plant = sf.Plant(MODEL, lambda t, x, u: force(x), sensors=sensors)
    controller = sf.MRAC(sf.LACKI(0.8), k1=9.0, k2=6.0, observer=sf.Observer())
    return sf.rollout(plant, controller, jnp.sin, [0.5, 0], dt=0.01, duration=6.0, key=KEY)


def test_states_and_inputs_arrive_late(flight):
    error = np.abs(flight.trace.measured[2:] - flight.trace.x[:-2]).max(0)
    assert_allclose(error, NOISE, rtol=0.02)
    assert np.flatnonzero(flight.trace.u)[0] == 3
    assert flight.saturated


def test_a_log_gives_the_labels_that_the_loop_made(flight):
    trace = flight.trace
    x = pd.DataFrame(np.asarray(trace.measured[2:]))
    labels = sf.labels_from_log(
        MODEL, 1.8e9 + np.arange(599) / 100, x, trace.u[:-2], label_period=0.1
    )
    online = trace.label[2 + 14 + 10 :: 10]
    assert flight.learner.count == len(online)
    assert_allclose(labels.y[: len(online)], online, atol=2e-4)
    assert_allclose(labels.t[:2] - 1.8e9, [0.05, 0.15], atol=1e-6)
    # The sound bound, with the model's own slope in q added to the residual's.
    bound = 2.0 * 2 * NOISE[1] / 0.1 + (labels.spread + NOISE) @ np.array([3.0, 0.5])
    assert (np.abs(labels.y[:, 0] - force(labels.x)) <= bound).all()


def test_a_log_with_uneven_times_gives_a_constant_force_exactly():
    t = np.cumsum(np.random.default_rng(0).uniform(0.005, 0.015, 100))
    x = np.c_[t**2, 2 * t]
    labels = sf.labels_from_log(sf.Mechanical(3.0), t, x, np.ones(100, int), label_period=0.1)
    assert_allclose(labels.y, 5.0, rtol=1e-4)


def test_an_observer_follows_a_ramp_that_a_held_label_lags():
    def last_error(beta):
        plant = sf.Plant(sf.ControlAffine(), lambda t, x, u: t, sensors=sf.Sensors(0.1, delay=0.05))
        controller = sf.MRAC(observer=sf.Observer(1.0, beta))
        trace = sf.rollout(plant, controller, 0.0, [0, 0], dt=0.01, duration=4.0).trace
        return (trace.residual - trace.prediction)[-10:].mean()

    held, sloped = jax.vmap(last_error)(jnp.array([0.0, 0.7]))
    assert held == pytest.approx(0.05 + 0.05 + 0.045, abs=1e-3)
    assert sloped == pytest.approx(0, abs=1e-3)


def test_features_let_a_learner_see_the_input():
    plant = sf.Plant(sf.ControlAffine(), lambda t, x, u: -0.4 * u + x[0])
    controller = sf.MRAC(
        sf.LinearModel(), k1=4.0, k2=4.0, features=lambda t, x, u: jnp.append(x, u)
    )
    result = sf.rollout(plant, controller, jnp.sin, [1, 0], dt=0.01, duration=5.0, record=None)
    assert_allclose(result.learner.slopes[:, 0], [1, 0, -0.4], atol=1e-3)


@pytest.mark.parametrize("name", ["wing", pytest.param("arm", marks=pytest.mark.slow)])
def test_lacki_with_an_observer_beats_both_baselines(name):
    def trial(key, parts):
        return sensing.lap_errors(key, sensing.scenario(name, key), parts[0], observer=parts[1])

    def medians(learner, *gains):
        parts = learner, sf.Observer(*gains)
        return np.median(sf.monte_carlo(trial, 16, key=KEY, args=parts), 0)

    ours = medians(sf.LACKI(0.4))
    assert ours[0] < 0.7 * medians(None)[0]
    assert ours[-1] < 0.7 * min(medians(None, 1.0, beta)[-1] for beta in (0.5, 1.0, 1.3, 1.6))


def test_the_lagrangian_gives_the_textbook_arm():
    x, u = jnp.array([0.3, 1.1, -0.7, 2.0]), jnp.array([1.0, -2.0])
    textbook = sf.Mechanical(
        plants.inertia, lambda q: plants.gravity(q) * 9.81 / 9.8, coriolis=plants.coriolis
    )
    ours, theirs = (jax.jit(lambda m=m: m.acceleration(x, u, u))() for m in (arm.model(), textbook))
    assert_allclose(ours, theirs, rtol=1e-4)


def test_a_turning_frame_gives_coriolis_and_centrifugal_forces():
    model = sf.Mechanical.from_lagrangian(
        lambda q, v: ((v[0] - q[1]) ** 2 + (v[1] + q[0]) ** 2) / 2
    )
    found = jax.jit(lambda x: model.acceleration(x, jnp.zeros(2), jnp.zeros(2)))(jnp.arange(4.0))
    assert_allclose(found, [0 + 2 * 3, 1 - 2 * 2])


def test_the_quadrotor_flies_its_figure_of_eight():
    controller = quadrotor.controller(sf.LACKI(0.05))
    trace = sf.rollout(
        quadrotor.plant(KEY),
        controller,
        quadrotor.path,
        [0, 0.7, 0, 1.5, 1, 0],
        dt=0.005,
        duration=7.0,
        solver=diffrax.Heun(),
    ).trace
    assert np.abs(trace.x[:, :2] - trace.target.position[:, :2]).max() < 0.06


@pytest.mark.parametrize("shape", [(3, 2), (2, 4)])
def test_least_squares_is_the_pseudo_inverse(shape):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(20, *shape)), rng.normal(size=(20, shape[0]))
    a[0], a[1, :, 0], a[2] = 0, 0, np.outer(a[2, :, 0], 2.0 ** np.arange(shape[1]))
    expected = np.einsum("nij,nj->ni", np.linalg.pinv(a, 1e-9), b)
    assert_allclose(jax.jit(jax.vmap(_linalg.solve))(a, b), expected, atol=1e-4)


def test_bad_settings_are_refused():
    plant = sf.Plant(MODEL, sensors=sf.Sensors(0.1, delay=0.015))
    with pytest.raises(ValueError, match="`delay` must be a whole number of periods"):
        sf.rollout(plant, sf.MRAC(), 0.0, [0, 0], dt=0.01, duration=1.0)
    with pytest.raises(ValueError, match="observer="):
        sf.MRAC(sf.Observer())
    with pytest.raises(ValueError, match="rising time"):
        sf.labels_from_log(MODEL, [0, 0, 1], np.zeros((3, 2)), np.zeros(3), label_period=1)
    assert_array_equal(plant.sensors.lags(0.005), [20, 3, 0, 0])
