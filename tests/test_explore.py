import functools

import jax
import jax.numpy as jnp
import numpy as np
import plants
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf

KEY = jax.random.key(0)


def springs(strength, t, x, u):
    return strength * jnp.sin(x[1::-1])


def stretch(size, t):
    return size["x"] * (1 - jnp.cos(2 * t)) * jnp.array([0.5, size["ratio"]])


POOL = sf.Pool(
    stretch,
    {"x": np.linspace(0.1, 1.2, 12), "ratio": [0.2] * 12},
    reward=lambda p: p["x"],
    duration=2.0,
)


def lacki(noise=0.02):
    return sf.LACKI(noise, lipschitz=1.0, prior_bounds=(-2, 2), weights=[1, 1, 0, 0])


def run(key=KEY, strength=1.0, learner=None, wall=1.05, **options):
    """Two masses that tug at each other, and a wall that the widest candidates would hit."""
    model = sf.Mechanical([1.0, 2.0], input_limits=(-20, 20))
    plant = sf.Plant(
        model, functools.partial(springs, strength), disturbance=0.01, label_noise=0.01
    )
    controller = sf.CompositeController(learner or lacki(), k=[3.0, 6.0], slope=3.0)
    safe = sf.Box(-np.inf, [wall, np.inf, np.inf, np.inf])
    return sf.explore(
        plant, controller, POOL, safe, np.zeros(4), dt=0.02, episodes=5, key=key, **options
    )


def test_it_climbs_to_the_best_safe_candidate_and_no_further():
    result = run()
    assert result.choice[0] < result.choice[-1] == 9
    assert_allclose(result.reward, POOL.rewards[result.choice])
    assert (result.status == sf.Status.OK).all()
    assert result.tube.guaranteed.all()
    assert not (result.violated | result.left_tube | result.saturated).any()
    assert ((result.margin > 0) & (result.margin <= result.flight_margin)).all()
    assert_allclose(result.flight_margin, 1.05 - result.flight.x[..., 0].max(1), atol=1e-3)
    assert (result.learner.count, result.learner.reserved) == (5 * 101, False)


def test_a_table_has_the_scores_of_each_episode_and_no_more():
    columns = sf.table(jax.tree.map(lambda leaf: leaf[None], run()))
    assert len(columns) == 1 + 8 * 5
    assert columns["choice_4"] == 9


def test_recklessness_hits_the_wall():
    result = run(reckless=True)
    assert (result.choice == 11).all()
    assert result.violated.all()


def test_if_nothing_is_safe_nothing_flies():
    result = run(wall=0.15)
    assert (result.status == sf.Status.NO_SAFE_CHOICE).all()
    assert (result.choice == -1).all()
    assert not (result.violated.any() or result.flight.active.any() or result.learner.count)
    assert np.isnan(result.flight.x).all()


def test_it_stops_once_the_data_contradict_the_prior():
    result = run(strength=1.9)
    assert result.status.tolist() == 5 * [sf.Status.CONTRADICTED]
    assert (result.choice >= 0).tolist() == [True] + 4 * [False]
    assert not result.tube.guaranteed[1:].any()


def test_a_guarantee_is_withheld_if_the_plant_is_noisier_than_assumed():
    result = run(assumptions=sf.Assumptions(disturbance=0.005), learner=lacki(noise=0.015))
    failed = {name for name, holds in result.tube.checks.items() if not holds[0]}
    assert failed == {"disturbance is bounded", "noise is bounded"}


def hover(residual, learner, **options):
    plant = sf.Plant(sf.Mechanical(1.0), residual, disturbance=0.01)
    pool = sf.Pool(lambda height, t: height, [0.0], reward=0, duration=1)
    controller = sf.CompositeController(learner, k=6.0, slope=3.0)
    return sf.explore(
        plant, controller, pool, sf.Box(-1, 1), [0, 0], dt=0.01, episodes=2, key=KEY, **options
    )


@pytest.mark.slow
def test_leaving_a_certified_tube_stops_the_run():
    """The gust comes after the only label, so the learner never sees it."""
    learner = sf.LACKI(0.01, lipschitz=0.0, prior_bounds=(-0.1, 0.1))
    result = hover(lambda t, x, u: jnp.where(t > 0.5, 1.0, 0.0), learner, label_every=1000)
    assert result.left_tube.tolist() == [True, False]
    assert (result.status == sf.Status.CONTRADICTED).all()


@pytest.mark.slow
def test_labels_from_outside_the_domain_are_not_learned():
    learner = sf.LACKI(0.01, lipschitz=0.0, prior_bounds=(-3, 3))
    result = hover(
        None, learner, assumptions=sf.Assumptions(domain=(-1, 1)), samples=([[2, 0]], [-2])
    )
    assert (result.status == sf.Status.OK).all()
    assert result.tube.guaranteed.all()


@pytest.mark.parametrize(("until", "violated"), [(None, False), (lambda x: x[0] - 0.2, True)])
def test_a_landing_ends_at_the_ground_and_nowhere_else(until, violated):
    plant = sf.Plant(sf.Mechanical(1.0), until=until)
    pool = sf.Pool(lambda height, t: height - t**2 / 2, [0.3], reward=0, duration=2)
    controller = sf.CompositeController(sf.KnownFunction(lambda x: 0.0), k=6.0, slope=3.0)
    result = sf.explore(
        plant, controller, pool, sf.Touchdown(1.0), None, dt=0.01, episodes=1, key=KEY
    )
    assert result.violated == violated


def test_a_tube_exit_is_reported():
    assert run(learner=sf.KnownFunction(lambda x: jnp.zeros(2))).left_tube.all()


@pytest.mark.slow
def test_monte_carlo_and_vmap_batch_whole_explorations():
    def trial(key):
        result = run(key, jax.random.uniform(key))
        return result.choice, result.flight_margin

    keys = jax.vmap(jax.random.fold_in, (None, 0))(KEY, jnp.arange(3))
    ours, theirs = sf.monte_carlo(trial, 3, key=KEY), jax.vmap(trial)(keys)
    assert_array_equal(ours[0], theirs[0])
    assert_allclose(ours[1], theirs[1], atol=1e-5)


@pytest.mark.parametrize(
    "make", [lacki, lambda: sf.RobustRegression(0.0, 1.0, key=KEY, hidden=(8,), steps=200)]
)
@pytest.mark.slow
def test_known_samples_give_a_head_start(make):
    t = np.linspace(0, 2, 101)[:, None]
    xs = np.hstack([1 - np.cos(2 * t), 2 * np.sin(2 * t)]).repeat(2, 1) * [0.5, 0.2, 0.5, 0.2]
    result = run(learner=make(), samples=(xs, np.sin(xs[:, 1::-1])))
    assert result.choice[0] == 9
    assert result.learner.count == 6 * 101


@pytest.mark.slow
def test_an_arm_explores_with_a_gaussian_process():
    plant = sf.Plant(plants.arm(), lambda t, x, u: -0.1 * x[2:])
    learner = sf.GaussianProcess(3.0, 0.01, signal_std=0.2)
    pool = sf.Pool(
        lambda a, t: a * jnp.sin(t) + jnp.array([0, 2.0]),
        [0.1, 0.3, 0.5],
        reward=[1, 2, 3],
        duration=2,
    )
    controller = sf.CompositeController(learner, k=6.0, slope=5.0)
    safe = sf.ConvexSet(lambda x: 0.55 - x[0])
    result = sf.explore(
        plant, controller, pool, safe, None, dt=0.002, episodes=3, key=KEY, label_every=50
    )
    assert result.choice[0] < result.choice[-1] == 2
    assert not (result.violated | result.left_tube | result.tube.guaranteed).any()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: run(tube="wide"), '"tight" or "ball"'),
        (lambda: run(learner=sf.RBFNetwork(np.zeros((1, 4)), 1.0)), "does not bound its error"),
        (lambda: run(samples=([1, 2], [1, 2])), r"shape \(4,\)"),
        (lambda: sf.Pool(stretch, [], reward=0, duration=1), "one candidate a row"),
        (lambda: sf.Pool(stretch, [1, 2], reward=[1, 2, 3], duration=1), "2 candidates"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
