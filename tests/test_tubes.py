import functools

import jax
import jax.numpy as jnp
import numpy as np
import plants
import pytest
from numpy.testing import assert_allclose

import surefoot as sf
from surefoot.experiments import pendulum

pytestmark = pytest.mark.usefixtures("quick_compiler")

DT, STEPS = 0.01, 300
RUN = {"dt": DT, "duration": DT * STEPS}
FINE = 5
KINDS = "tight", "ball"
TASK = pendulum.task("hard")


def fly(model, controller, path, x0, errors):
    """The exact flight under piecewise constant errors, at five instants in each period."""

    def period(x, now):
        k, forces = now
        target = sf.Trajectory(path).step(jnp.zeros(len(x) // 2), k * DT, DT)[1]
        u, h = controller.force(model, x, target), DT / FINE

        def part(x, d):
            half = x + h / 2 * model.vector_field(x, u, d)
            return x + h * model.vector_field(half, u, d), x

        return jax.lax.scan(part, x, forces)

    return jax.lax.scan(period, jnp.asarray(x0), (jnp.arange(len(errors)), errors))[1]


def worst_flights(model, controller, path, x0, bound):
    """For each state and a few instants, the errors that push it furthest, to first order."""
    n = len(x0) // 2
    flight = functools.partial(fly, model, controller, path, x0)

    def worst(instant, axis, sign):
        slopes = jax.grad(lambda e: flight(e)[instant, 0, axis])(jnp.zeros((STEPS + 1, FINE, n)))
        return flight(sign * bound(slopes))

    grid = np.meshgrid([20, 120, STEPS], np.arange(2 * n), [-1.0, 1.0])
    return jax.vmap(worst)(*(axis.ravel() for axis in grid))


def assert_inside(tube, flights):
    assert tube.valid.all()
    assert jax.vmap(tube.holds)(flights[:, :, 0]).all()
    offsets = np.abs(flights - tube.period_centre[:, None])[:, :-1]
    offsets = np.linalg.norm(offsets, axis=-1, keepdims=True) if tube.round else offsets
    assert (offsets <= tube.period_radius[:-1, None]).all()


@jax.jit
def linear_case(key):
    mass, k, slope, bound = jnp.exp(jax.random.uniform(key, (4,), minval=-1, maxval=1.5))
    model, controller = sf.Mechanical(mass, 3.0), sf.CompositeController(k=k, slope=slope)
    x0, known = jax.random.normal(key, (2,)), sf.Assumptions(disturbance=bound)
    tubes = [
        sf.tube(model, controller, jnp.sin, x0, assumptions=known, kind=k, **RUN) for k in KINDS
    ]
    return *tubes, worst_flights(model, controller, jnp.sin, x0, lambda s: bound * jnp.sign(s))


@pytest.mark.parametrize("seed", range(12))
def test_no_flight_leaves_either_tube_and_the_tight_one_is_nearly_reached(seed):
    tight, ball, flights = linear_case(jax.random.key(seed))
    assert_inside(tight, flights)
    assert_inside(ball, flights)
    assert (tight.guaranteed, ball.guaranteed) == (True, False)
    reached = (np.abs(flights[:, :, 0] - tight.centre) / tight.radius).max(0)
    assert (reached[20] > 0.9).all()
    assert (reached[np.array([120, STEPS])] > 0.99).all()
    assert (tight.radius < ball.radius).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_no_flight_of_an_arm_leaves_either_tube(kind):
    model, x0 = plants.arm(), [0.05, 1.4, 0.8, 0.5]
    controller = sf.CompositeController(k=[[3.0, 0.5], [0.5, 2.0]], slope=[3.0, 4.0])
    known = sf.Assumptions(disturbance=0.1, inertia=(0.1, 1.2))
    tube = sf.tube(model, controller, plants.reach, x0, assumptions=known, kind=kind, **RUN)
    assert_inside(
        tube, worst_flights(model, controller, plants.reach, x0, lambda s: 0.1 * jnp.sign(s))
    )
    assert not tube.guaranteed


def test_the_settled_radii_are_the_theorems():
    """With K = mΛ, the paper's velocity gain is 2/K, and the true one 2/(eK)."""
    model, controller = sf.Mechanical(1.5), sf.CompositeController(k=3.0, slope=2.0)
    options = {"dt": 0.002, "duration": 10.0, "assumptions": sf.Assumptions(disturbance=0.6)}
    tight, ball = (sf.tube(model, controller, 0.0, [0, 0], kind=k, **options) for k in KINDS)
    assert_allclose(tight.radius[-1], [0.6 / 6, 0.6 * 2 / (np.e * 3)], rtol=0.01)
    gain = sf.theory.ball_gain(inertia=1.5, k=3.0, slope=2.0)
    assert_allclose([gain, ball.radius[0, 0] / 0.6], np.hypot(1 / 6, 2 / 3), rtol=1e-5)


@jax.jit
def certified_case(key):
    """A hard pendulum's tube, from a few dozen samples that lie along another path."""
    task, (wind, places, noise, probes) = TASK, jax.random.split(key, 4)
    truth = task.draw_residual(wind)
    t = jax.random.uniform(places, (60,), maxval=3.0)
    xs = 0.7 * jnp.stack([jnp.sin(t), jnp.cos(t)], 1)
    ys = jax.vmap(truth)(xs) + 0.07 * jax.random.rademacher(noise, (60,))
    prior = {"weights": task.residual_slopes, "prior_bounds": task.residual_range}
    learner = sf.LACKI(0.07, lipschitz=1.0, adapt=False, norm=1, **prior).fit(xs, ys)
    controller = sf.CompositeController(learner, k=1.5, slope=6.0, learn=False)
    known = sf.Assumptions(disturbance=0.02, gravity_slope=task.gravity_slope)

    def path(t):
        return 0.8 * jnp.sin(t)

    tube = sf.tube(task.model, controller, path, [0, 0], assumptions=known, **RUN)
    corners = jnp.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    offsets = jnp.vstack([corners, jax.random.uniform(probes, (20, 2), minval=-1)])
    states = tube.centre + offsets[:, None] * tube.radius
    prediction = learner.predict(states)

    def extreme(side, t, x, u):
        """A function that fits the data and the prior, and is as far from the mean as any."""
        at = learner.predict(x)
        return jnp.where(side > 0, at.upper + 0.02, at.lower - 0.02)

    def flight(side):
        plant = sf.Plant(task.model, functools.partial(extreme, side))
        return sf.rollout(plant, controller, path, [0, 0], **RUN).trace.x

    errors = jnp.abs(prediction.mean - jax.vmap(jax.vmap(truth))(states))
    return (
        tube,
        errors,
        (prediction.upper - prediction.lower) / 2,
        jax.vmap(flight)(jnp.array([-1, 1])),
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_certified_error_holds_over_the_whole_tube(seed):
    tube, errors, half_widths, flights = certified_case(jax.random.key(seed))
    assert tube.guaranteed
    assert (errors <= half_widths).all()
    assert (half_widths <= tube.error[:, 0] * (1 + 1e-5)).all()
    # Some corner comes close to the bound, so one that looked only at the centre would fail.
    assert (half_widths.max(0) > 0.98 * tube.error[:, 0])[100:].any()
    assert jax.vmap(tube.holds)(flights).all()


def hover(limits=None, gravity=1.0, learner=None, learn=False, actuation=1.0, **known):
    model = sf.Mechanical([[1.0]], gravity, actuation=actuation, input_limits=limits)
    controller = sf.CompositeController(learner, k=2.0, slope=2.0, learn=learn)
    return sf.tube(
        model, controller, 0.0, [0, 0], assumptions=sf.Assumptions(disturbance=1.0, **known), **RUN
    )


def test_a_tube_is_void_if_the_input_could_saturate_or_the_state_leave_the_domain():
    anywhere = sf.Box(-np.inf, np.inf)
    # The centre line needs 1 N, and the worst disturbance up to 1.3 N more or less.
    assert hover((-0.4, 2.4)).margin(anywhere) > 0
    assert hover((-0.4, 2.1)).margin(anywhere) == -np.inf
    unmet = [name for name, met in hover((-0.4, 2.1)).conditions.items() if not met.all()]
    assert unmet == ["within the input limits"]
    assert hover(domain=(-0.4, 0.4)).margin(anywhere) > 0
    assert hover(domain=(-0.3, 0.3)).margin(anywhere) == -np.inf


def test_a_guarantee_needs_all_of_its_assumptions():
    prior = {"lipschitz": 1.0, "prior_bounds": (-1, 1)}
    assert hover(learner=sf.LACKI(0.1, **prior), gravity=jnp.sin, gravity_slope=1.0).guaranteed
    assert not hover(learner=sf.LACKI(0.1, **prior), gravity=jnp.sin).guaranteed
    assert not hover(learner=sf.LACKI(0.1, prior_bounds=(-1, 1))).guaranteed
    assert not hover(learner=sf.GaussianProcess()).guaranteed
    assert not hover(learner=sf.LACKI(0.1, **prior), learn=True).guaranteed
    assert not hover(gravity=jnp.sin, gravity_slope=0.9).guaranteed
    frozen = sf.CompositeController(sf.LACKI(0.1, **prior), k=2.0, slope=2.0, learn=False)
    assert not sf.tube(sf.Mechanical(1.0), frozen, 0.0, [0, 0], **RUN).guaranteed
    assert hover(actuation=[[0.0]]).margin(sf.Box(-1e9, 1e9)) == -np.inf
    assert hover(learner=sf.LACKI(0.1, lipschitz=1.0)).margin(sf.Box(-1e9, 1e9)) == -np.inf


def test_rounding_far_from_the_origin_stays_within_the_tube():
    model, controller = sf.Mechanical(1.0), sf.CompositeController(k=6.0, slope=3.0)
    flight = controller, lambda t: 100 + 0.01 * jnp.sin(t), [100, 0.01]
    states = sf.rollout(sf.Plant(model), *flight, **RUN).trace.x
    assert sf.tube(model, *flight, **RUN).holds(states).all()


def test_safe_sets():
    box, ball = (sf.Region(jnp.array([0.3, -0.4]), jnp.full(2, 0.5), r) for r in (False, True))
    assert_allclose([sf.Touchdown(1.0).margin(region) for region in (box, ball)], [0.1, 0.2], 1e-5)
    assert sf.Touchdown(1.0).margin(box._replace(centre=jnp.array([0.6, -9.0]))) == np.inf
    assert_allclose(sf.Box([-1, -np.inf], [1, np.inf]).margin(box), 0.2, rtol=1e-6)
    assert_allclose(sf.ConvexSet(lambda x: 2 - x @ x).margin(box), 2 - 0.64 - 0.81, rtol=1e-6)
