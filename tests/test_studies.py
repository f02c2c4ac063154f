"""The papers' studies, against an independent float64 implementation of each."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf
from surefoot.experiments import regression, wing_rock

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
