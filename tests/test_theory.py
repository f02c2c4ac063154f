import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot as sf
from surefoot import theory


def test_sample_complexity_follows_the_formula():
    assert theory.sample_complexity(1, 3, error=2, risk=0.1) == 1
    # Four cells: the least n with 4 (3/4)^n ≤ 0.1.
    assert theory.sample_complexity(1, 2, error=1, risk=0.1) == 13
    assert theory.sample_complexity(1, 24, error=0.1, risk=0.1) > 2**120


@pytest.mark.parametrize(("d", "error"), [(1, 0.125), (2, 0.5)])
def test_theorem_iii_1(d, error):
    """With that many samples, the worst error exceeds `error` in at most `risk` of the draws."""
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 41)] * d), -1).reshape(-1, d)

    def worst(key, xs):
        inputs, tips = jax.random.split(key)
        xs, tips = jax.random.uniform(inputs, xs.shape), jax.random.uniform(tips, (3, d))

        def f(x):
            return 2 * jnp.abs(x[:, None] - tips).max(-1).min(-1)

        return jnp.abs(sf.LACKI(0).fit(xs, f(xs)).predict(grid).mean - f(grid)).max()

    def risk(n):
        return np.mean(
            sf.monte_carlo(worst, 200, key=jax.random.key(0), args=np.zeros((n, d))) > error
        )

    assert risk(theory.sample_complexity(2, d, error=error, risk=0.05)) <= 0.05 < risk(2)


@pytest.mark.parametrize(
    ("noise", "slack", "roughness"), [(0, 0, 0), (0.1, 0, 0), (0.05, 0.1, 0), (0.05, 0.2, 0.1)]
)
def test_theorem_iii_3(noise, slack, roughness):
    """The one-step error on a bounded path falls to its limit, under noise at its bound."""
    rng, n = np.random.default_rng(0), 6000
    xs = np.sin(0.37 * np.arange(n))
    truth = 2 * np.sqrt(np.abs(xs)) + roughness * np.sign(np.sin(200 * xs))
    learner = sf.LACKI(noise, slack=slack, exponent=0.5).reserve(n, ())
    samples = xs, truth + noise * rng.choice([-1, 1], n)
    _, means = jax.lax.scan(lambda m, s: (m.update(*s), m.predict(s[0]).mean), learner, samples)
    errors, limit = np.abs(means - truth), theory.online_error_limit(noise, slack, roughness)
    assert errors[-1000:].max() <= limit + 0.03 < errors[:20].max()


def test_a_rough_function_needs_slack():
    with pytest.raises(ValueError, match="twice"):
        theory.online_error_limit(0.1, slack=0.1, roughness=0.1)


def errors(plant, learner, duration, **gains):
    result = sf.rollout(
        plant,
        sf.MRAC(learner, **gains),
        sf.ReferenceModel(jnp.sin, stiffness=9, damping=3),
        [0, 0],
        dt=0.005,
        duration=duration,
        solver=diffrax.Euler(),
    )
    target = result.trace.target
    return np.abs(np.hstack([target.position, target.velocity]) - result.trace.x)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_worst_prediction_errors_reach_the_tracking_bound_and_no_more(axis):
    bound = theory.tracking_bound(0.3, k1=1, k2=1, dt=0.005)
    assert_allclose(bound / 0.3, [1.394, 1.312], atol=1e-3)
    a, response = np.array([[1, 0.005], [-0.005, 0.995]]), [np.array([0.0, 1.0])]
    for _ in range(5999):
        response.append(a @ response[-1])
    worst = jnp.asarray(0.3 * np.sign(np.array(response)[::-1, axis]))
    plant = sf.Plant(sf.ControlAffine(), lambda t, x, u: worst[jnp.round(t / 0.005).astype(int)])
    error = errors(plant, None, 30.0)
    assert (error <= bound * 1.001).all()
    assert_allclose(error[-1, axis], bound[axis], rtol=1e-3)


def test_lacki_mrac_ends_within_the_tracking_bound():
    """A ripple that the learner cannot resolve acts as noise on its labels."""
    plant = sf.Plant(sf.ControlAffine(), lambda t, x, u: 2 * jnp.cos(x[0]) + 0.02 * jnp.sin(40 * t))
    miss = theory.online_error_limit(0.02) + 0.02
    bound = theory.tracking_bound(miss, k1=1, k2=1, dt=0.005)
    assert (errors(plant, sf.LACKI(0.02), 30.0)[-2000:] <= bound).all()
    assert not (errors(plant, None, 30.0)[-2000:] <= bound).all()


def test_an_unstable_loop_has_no_tracking_bound():
    with pytest.raises(ValueError, match="does not decay"):
        theory.tracking_bound(1, k1=1, k2=500, dt=0.005)


def test_theorem_1_by_hand():
    variance = {"least_ratio": 0.5, "least_theta": 3.75, "base_std": 2.0}  # σ² = 1/4
    bound = theory.generalization_bound(
        50, rademacher=0.1, diameter=2, most_weight=3, risk=2 / np.e, slack=0.05, **variance
    )
    assert bound == pytest.approx(3 * (0.25 + 0.05 + 0.8 + 1.2))
    near = theory.perturbation_bound(0.1, lipschitz=2, model_lipschitz=1, slack=0.04, **variance)
    assert near == pytest.approx(1.0)


def test_corollary_1_bounds_the_rademacher_complexity():
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(200, 5))
    xs *= 2 / np.linalg.norm(xs, axis=1, keepdims=True)
    # The best w of norm 3 for each draw of signs lies along their signed mean.
    actual = 3 * np.linalg.norm(rng.choice([-1, 1], (4000, 200)) @ xs / 200, axis=1).mean()
    bound, lipschitz = theory.linear_complexity(200, weight_norm=3, input_norm=2)
    assert 0.9 * bound < actual <= bound
    assert lipschitz == 3


def test_corollary_2_by_hand():
    # Spectral norms of 2 and 5, and (2,1)-norms of 16 and 5.
    weights = [2 * np.eye(8), np.pad([[3.0, 4.0]], ((0, 0), (0, 6)))]
    bound, lipschitz = theory.network_complexity(100, weights, input_norm=1, diameter=1)
    covering = 18 * np.log(100) * np.sqrt(np.log(128) / 100) * 10 * 5**1.5
    assert_allclose([bound, lipschitz], [0.004 + covering, 10])
