import jax
import jax.numpy as jnp
import numpy as np
import plants
import pytest
from numpy.testing import assert_allclose

import surefoot as sf

pytestmark = pytest.mark.usefixtures("quick_compiler")

X = np.array([0.3, 1.1, -0.7, 0.9])


def test_coriolis_forces_follow_from_the_inertia():
    other = jnp.array([0.4, -1.3])
    assert_allclose(
        plants.arm().bias(X, other), plants.arm(coriolis=plants.coriolis).bias(X, other), rtol=1e-6
    )


@pytest.mark.parametrize("actuation", [1.0, [[1.0, 2.0], [0.0, 1.0]], [[1, 0, 1], [0, 2, 1]]])
def test_the_composite_law_gives_the_papers_closed_loop(actuation, x64):
    """M ṡ + (C + K) s = d − d̂."""
    k, slope = np.array([[3.0, 1.0], [1.0, 2.0]]), np.array([2.0, 5.0])
    model, d, estimate = (
        plants.arm(actuation=actuation),
        np.array([0.5, -0.2]),
        np.array([0.1, 0.3]),
    )
    controller = sf.CompositeController(sf.KnownFunction(lambda x: estimate), k=k, slope=slope)
    target = sf.Target(*np.random.default_rng(0).normal(size=(3, 2)))
    seen = sf.Observation(0.0, X, target, np.zeros(2), False)
    _, action = controller.step(controller.init(model, X, 0.01, 1), seen)
    rate = X[2:] - target.velocity
    s = rate + slope * (X[:2] - target.position)
    s_dot = model.acceleration(X, action.u, d) - target.acceleration + slope * rate
    closed = plants.inertia(X[:2]) @ s_dot + (plants.coriolis(X[:2], X[2:]) + k) @ s
    assert_allclose(closed, d - estimate, atol=1e-12)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sf.CompositeController(sf.LACKI(0.0), k=3.0, slope=4.0),
        lambda: sf.CompositeController(sf.RBFNetwork(np.zeros((1, 4)), 3.0), k=3.0, slope=4.0),
        lambda: sf.MRAC(sf.LACKI(0.0), k1=25.0, k2=10.0),
    ],
)
def test_any_element_in_either_controller_learns_on_an_arm(make):
    plant = sf.Plant(plants.arm(), lambda t, x, u: -0.3 * plants.gravity(x[:2]))
    plain = sf.CompositeController(k=3.0, slope=4.0)
    learned, unlearned = (
        sf.rollout(plant, c, plants.reach, [0, 1.5, 0.8, 0.6], dt=0.005, duration=6).metrics
        for c in (make(), plain)
    )
    assert learned.position_error < 0.3 * unlearned.position_error


def drop(height, residual=None, **options):
    """The thrust saturates at 4 N, so the mass falls at 8 m/s²."""
    model = sf.Mechanical(2.0, 20.0, input_limits=(0, 4))
    plant = sf.Plant(model, residual, until=lambda x: x[0], **options)
    controller = sf.CompositeController(sf.LastLabel(), k=1.0, slope=1.0)
    x0 = jnp.stack([height, 0.0])
    return sf.rollout(plant, controller, 5.0, x0, dt=0.1, duration=2.0, key=jax.random.key(0))


def test_a_touchdown_is_located_between_samples_and_ends_the_run():
    for height in 0.3, 1.1, 1.5:
        result, time = drop(height), np.sqrt(height / 4)
        assert_allclose([result.final_time, result.final_state[1]], [time, -8 * time], rtol=1e-5)
        assert -1e-3 < result.final_state[0] <= 0
        assert result.saturated and result.ended
        assert_allclose(result.metrics.control_effort, 4 * time, rtol=1e-5)
        assert result.trace.active.sum() == result.learner.count + 1 == np.ceil(time / 0.1)
        assert (result.trace.x[-1] == result.final_state).all()
    assert drop(-1.0).final_time == 0
    assert (drop(100.0).final_time, drop(100.0).ended) == (2, False)


def test_a_touchdown_has_its_derivative():
    assert_allclose(jax.grad(lambda h: drop(h).final_time)(1.1), 1 / (4 * np.sqrt(1.1)), rtol=1e-2)


def test_a_label_is_the_residual_and_the_disturbance_as_measured():
    plant = sf.Plant(sf.Mechanical(2.0), lambda t, x, u: 1.0, disturbance=0.5, label_noise=0.1)
    controller = sf.CompositeController(k=1.0, slope=1.0)
    trace = sf.rollout(
        plant, controller, 0.0, [0, 0], dt=0.1, duration=200, key=jax.random.key(0)
    ).trace
    felt = 2 * np.diff(trace.x[:, 1]) / 0.1 - trace.u[:-1, 0]
    for error, bound in (felt - 1, 0.5), (trace.label[:-1, 0] - felt, 0.1):
        assert_allclose([-error.min(), error.max(), error.std() * 3**0.5], bound, rtol=0.04)
    assert abs(np.corrcoef(felt, trace.label[:-1, 0] - felt)[0, 1]) < 0.1


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: sf.Mechanical(-1.0), "`mass` must be greater than 0"),
        (lambda: sf.Mechanical([[1, 2], [2, 1]]), "positive definite"),
        (lambda: sf.Mechanical(1.0, input_limits=3), "must be a pair"),
        (lambda: sf.CompositeController(k=0, slope=1), "`k` must be greater than 0"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
