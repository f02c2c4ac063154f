"""The papers' studies, against an independent float64 implementation of each."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf
from surefoot.experiments import exploration, landing, pendulum, regression, wing_rock

# Medians of the natural logs over 555 trials, with standard errors of at most 0.07, and the share
# that diverged.
EXPECTED = {
    "ideal": ([1.92, 1.71, None, 4.86], 0),
    "lacki": ([1.92, 1.72, -0.50, 4.86], 0),
    "hold": ([1.92, 1.72, -0.30, 4.86], 0),
    "gp": ([1.94, 1.73, -0.19, 4.86], 0),
    "rbf": ([2.15, 2.39, 4.24, 4.95], 0.005),
    "pd": ([4.24, 2.99, 4.35, 4.91], 0.37),
}


@pytest.mark.parametrize("controller", EXPECTED)
def test_wing_rock_medians(controller):
    medians, diverged = EXPECTED[controller]
    # The command runs all the GP's trials, which take too long for a test.
    n = 100 if controller == "gp" else 555
    metrics, status = sf.monte_carlo(wing_rock.trial(controller), n, key=jax.random.key(0))
    for values, expected in zip(metrics, medians, strict=True):
        if expected is None:
            assert values.max() < 1e-3
        else:
            median = sf.quantile(np.log(values), confidence=0.999)
            assert median.lower - 0.02 <= expected <= median.upper + 0.02
    failures = sf.rate(status != sf.Status.OK, confidence=0.999)
    assert failures.lower <= diverged <= failures.upper
    assert np.isinf(metrics.position_error).mean() == pytest.approx(failures.value)


def test_a_users_own_vmap_gives_the_same_trials():
    trial, key = wing_rock.trial("lacki"), jax.random.key(5)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(6))
    theirs, ours = jax.jit(jax.vmap(trial))(keys), sf.monte_carlo(trial, 6, key=key)
    assert_allclose(theirs[0], ours[0], rtol=1e-5)
    assert_array_equal(theirs[1], ours[1])


def test_the_command_switches_on_whole_samples_and_repeats():
    expected = np.zeros(10_000)
    for start, level in (3000, 2), (5000, -3), (7000, 3), (9000, -2):
        expected[start : start + 400] = level
    times = jnp.arange(100_000, dtype=jnp.float32) * wing_rock.DT
    assert_array_equal(wing_rock.command(times), np.tile(expected, 10))


@pytest.mark.parametrize(("learner", "rmse"), [("LACKI", 0.035), ("LACKI, no noise", 0.289)])
def test_regression_errors(learner, rmse):
    assert_allclose(np.median(regression.study(learner).rmse), rmse, rtol=0.15)


@pytest.mark.parametrize(
    ("plant", "first", "best"),
    [pytest.param(landing, 6.24, 1.3, marks=pytest.mark.slow), (pendulum, 0.63, 1.0)],
)
def test_lacki_is_safe_where_recklessness_is_not(plant, first, best):
    task = plant.task("hard")
    lacki, reckless = (exploration.study(task, name, 200) for name in ("lacki", "reckless"))
    assert reckless.violated.any(1).mean() >= 0.3
    assert not (lacki.violated | lacki.left_tube | lacki.saturated).any()
    assert lacki.guaranteed.all()
    assert_allclose(np.median(lacki.score[:, [0, -1]], 0), [first, best], rtol=0.05)


@pytest.mark.parametrize(("plant", "best"), [(landing, 2.6), (pendulum, 1.0)])
@pytest.mark.slow
def test_robust_regression_reaches_the_best_candidate_safely(plant, best):
    outcome = exploration.study(plant.task("paper"), "robust", 20, episodes=10)
    assert not outcome.violated.any()
    assert not np.isclose(outcome.score[:, 0], best).any()
    assert np.isclose(outcome.score, best).any(1).mean() >= 0.9


@pytest.mark.parametrize("plant", [landing, pendulum])
@pytest.mark.parametrize("variant", ["paper", "hard"])
def test_what_the_learners_are_told_is_true(plant, variant):
    task = plant.task(variant)
    reach = np.array([1.6, min(task.top_speed, 5)])
    states = np.random.default_rng(0).uniform(-reach, reach, (2000, 2))

    def extremes(key):
        values, slopes = jax.vmap(jax.value_and_grad(task.draw_residual(key)))(states)
        return values.min(), values.max(), jnp.abs(slopes).max(0)

    low, high, slopes = sf.monte_carlo(extremes, 300, key=jax.random.key(0))
    assert task.residual_range[0] - 1e-6 <= low.min() < high.max() <= task.residual_range[1]
    assert (np.asarray(slopes) <= task.residual_slopes).all()
