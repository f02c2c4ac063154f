import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.linalg import solve_continuous_lyapunov

import surefoot as sf

pytestmark = pytest.mark.usefixtures("quick_compiler")

GAIN = np.array([[0.0, 1.0], [2.0, 0.5]])
K1, K2 = np.array([[9.0, 1.0], [0.0, 4.0]]), np.array([5.0, 3.0])
X0 = np.array([0.5, -0.3, 0.0, 1.0])


def drift(x, xp=jnp):
    return -3 * xp.sin(x[:2]) + x[2:] ** 2 / 4


def residual(t, x, u, xp=jnp):
    return xp.cos(x[1::-1]) - 0.3 * x[2:] + 0.1 * u + 0.2 * xp.sin(t)


def path(t):
    return jnp.stack([jnp.sin(t), t**2 / 10])


def coupled(learner=None, **options):
    """Two coupled degrees of freedom, whose residual depends on the time and the input too."""
    plant = sf.Plant(sf.ControlAffine(drift, GAIN), residual)
    options = {"dt": 0.05, "duration": 3.0, **options}
    return sf.rollout(plant, sf.MRAC(learner, k1=K1, k2=K2), path, X0, **options)


def bumpy(t, x, u):
    return 2 * jnp.cos(2 * x[0]) - x[1]


def simple(learner=None, k1=4.0, x0=(0.5, 0.0), noise=None, learn=True, **options):
    plant = sf.Plant(sf.ControlAffine(), bumpy, process_noise=noise)
    options = {"dt": 0.01, "duration": 2.0, **options}
    return sf.rollout(plant, sf.MRAC(learner, k1=k1, k2=4.0, learn=learn), jnp.sin, x0, **options)


@pytest.mark.parametrize(
    ("solver", "atol"),
    [
        (None, 1e-8),
        (diffrax.Dopri8(), 1e-10),
        (diffrax.Heun(), 5e-3),
        (diffrax.Kvaerno5(), 1e-6),
    ],
)
def test_agrees_with_scipy(solver, atol, x64):
    x, label, states = X0, np.zeros(2), []
    for t in 0.05 * np.arange(61):
        states.append(x)
        e, rate = [np.sin(t), t**2 / 10] - x[:2], [np.cos(t), t / 5] - x[2:]
        u = np.linalg.solve(GAIN, [-np.sin(t), 0.2] + K1 @ e + K2 * rate - drift(x, np) - label)

        def field(t, x, u=u):
            return np.concatenate([x[2:], drift(x, np) + GAIN @ u + residual(t, x, u, np)])

        label = residual(t, x, u, np)
        x = solve_ivp(field, (t, t + 0.05), x, "DOP853", rtol=1e-12, atol=1e-12).y[:, -1]
    result = coupled(sf.LastLabel(), solver=solver)
    assert_allclose(result.trace.x, states, atol=atol)
    assert_array_equal(result.final_state, result.trace.x[-1])


def test_prediction_is_causal():
    trace = coupled(sf.LACKI(0.01)).trace
    assert_array_equal(trace.prediction[0], 0)
    for k in range(1, 61):
        _, lower, upper = oracles.lacki(trace.x[:k], trace.residual[:k], trace.x[k : k + 1], 0.02)
        assert_allclose(trace.prediction[k], (lower + upper)[0] / 2, atol=1e-4)


def test_metrics_are_the_integrals_of_the_trace():
    result = coupled(sf.LastLabel())
    trace, target = result.trace, result.trace.target
    errors = target.position - trace.x[:, :2], target.velocity - trace.x[:, 2:]
    signals = *errors, trace.prediction - trace.residual, trace.u
    integrals = [0.05 * np.linalg.norm(signal[:-1], axis=1).sum() for signal in signals]
    assert_allclose(result.metrics, integrals, rtol=1e-5)


def test_long_sums_stay_accurate_in_float32():
    plant = sf.Plant(sf.ControlAffine(drift=-0.7))
    options = {"dt": 0.001, "duration": 1000.0, "record": None, "solver": diffrax.Euler()}
    result = sf.rollout(plant, sf.MRAC(), lambda t: 0.0, [0, 0], **options)
    assert_allclose(result.metrics.control_effort, 700, rtol=1e-6)


@pytest.mark.parametrize(
    "learner",
    [
        sf.LACKI(0.0),
        sf.GaussianProcess(1.0, 0.05),
        sf.SparseGaussianProcess(1.0, 0.05, budget=20),
        sf.LinearModel(),
        sf.LastLabel(),
        sf.KnownFunction(lambda x: bumpy(0, x, 0)),
        sf.RBFNetwork(np.linspace([-1, -1], [1, 1], 9), 1.0, rate=100),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_every_element_beats_pd(learner):
    result, plain = (simple(element, x0=(0.0, 1.0), duration=6.0) for element in (learner, None))
    assert result.status == sf.Status.OK
    assert result.metrics.position_error < 0.7 * plain.metrics.position_error


def test_the_rbf_network_follows_its_law():
    centres = np.linspace([-1, 1], [1, -1], 5)
    result = simple(sf.RBFNetwork(centres, 0.8, rate=30, max_norm=0.5))
    trace, weights, sizes = result.trace, np.zeros(6), []
    p = solve_continuous_lyapunov(np.array([[0, 1], [-4, -4]]).T, -np.eye(2))
    errors = np.hstack([trace.target.position, trace.target.velocity]) - trace.x
    for x, e, prediction in zip(*map(np.asarray, (trace.x, errors, trace.prediction)), strict=True):
        features = np.append(1, np.exp(-((centres - x) ** 2).sum(1) / 0.64))
        assert_allclose(prediction, weights @ features, atol=1e-4)
        weights -= 0.01 * 30 * (e @ p[:, 1]) * features
        sizes.append(np.linalg.norm(weights))
        weights *= min(1, 0.5 / sizes[-1])
    assert max(sizes) > 0.5


def test_a_learner_carries_over_from_run_to_run():
    first = simple(sf.LACKI(0.0))
    second, frozen = simple(first.learner), simple(first.learner, learn=False)
    assert (first.learner.count, second.learner.count, frozen.learner.count) == (200, 400, 200)
    assert second.status == sf.Status.OK
    assert frozen.metrics.prediction_error < first.metrics.prediction_error


def test_a_reserved_learner_keeps_its_shapes_and_may_fill():
    def episode(learner, _):
        result = simple(learner, record=None)
        return result.learner, result.status

    learner, status = jax.lax.scan(episode, sf.LACKI(0.0).reserve(500, 2, 1), length=3)
    assert status.tolist() == [sf.Status.OK, sf.Status.OK, sf.Status.FULL]
    assert learner.count == 500


def test_only_what_is_asked_for_is_recorded():
    assert simple(record=None).trace is None
    assert [leaf.shape for leaf in jax.tree.leaves(simple(record=["t", "u"]).trace)] == [
        (201,),
        (201, 1),
    ]
    assert_allclose(simple(record=lambda s: s.x[0]).trace, simple().trace.x[:, 0])


class Coast(sf.AbstractController):
    def init(self, model, x0, dt, n):
        return None

    def step(self, state, observation):
        return state, sf.Action(jnp.zeros(1), jnp.zeros(1))


class Still(sf.AbstractModel):
    def vector_field(self, x, u, d):
        return jnp.zeros_like(x) + d

    def residual_size(self, x):
        return 1


class Integrator(sf.AbstractController):
    def init(self, model, x0, dt, n):
        return {"sum": 0.0, "steps": 0}

    def step(self, state, observation):
        total = state["sum"] + 1.0
        u = jnp.array([total + state["steps"]])
        return {"sum": total, "steps": state["steps"] + 1}, sf.Action(u, jnp.zeros(1))


def test_a_users_controller_and_first_order_model():
    result = sf.rollout(
        sf.Plant(Still()), Integrator(), [4.0, 1.0, 5.0], [1, 1, 1], dt=1, duration=2
    )
    assert_array_equal(result.trace.u[:, 0], [1, 3, 5])
    assert_allclose(result.metrics[:2], [10, 0], rtol=1e-6)


def test_process_noise_is_white_and_does_not_depend_on_the_duration():
    plant = sf.Plant(Still(), process_noise=[0.1, 0.0, 2.0])
    long, short = (
        sf.rollout(plant, Coast(), None, [0, 0, 0], dt=1, duration=t, key=key).trace.x
        for t, key in ((20_000, jax.random.key(1)), (300, jax.random.PRNGKey(1)))
    )
    assert_array_equal(long[:301], short)
    steps = np.diff(long, axis=0)
    assert_allclose(steps.std(0), [0.1, 0, 2], rtol=0.03)
    spectrum = np.abs(np.fft.rfft(steps[:, 2])) ** 2
    assert np.abs(np.fft.irfft(spectrum)[1:]).max() < 0.05 * np.fft.irfft(spectrum)[0]


def test_a_diverged_trial_leaves_the_others_alone():
    plant = sf.Plant(sf.ControlAffine(), lambda t, x, u: x[0] ** 3)

    def run(start, **options):
        controller = sf.MRAC(sf.LACKI(100.0))
        return sf.rollout(plant, controller, lambda t: 0.0, start, dt=0.01, duration=5, **options)

    starts = jnp.array([[0.1, 0.0], [50.0, 0.0]])
    both = jax.vmap(run)(starts)
    assert both.status.tolist() == [sf.Status.OK, sf.Status.DIVERGED]
    assert_allclose(np.array(both.metrics)[:, 0], run(starts[0]).metrics, rtol=1e-5)
    assert np.isposinf(np.array(both.metrics)[:, 1]).all()
    assert run(starts[0], state_limit=[1, 0.01]).status == sf.Status.DIVERGED


@pytest.mark.slow
def test_gradients_pass_through_the_loop_in_both_modes(x64):
    @jax.jit
    def cost(k1):
        result = simple(sf.LACKI(0.01), k1, noise=1e-3, key=jax.random.key(0), duration=1.0)
        return result.metrics.position_error + result.metrics.prediction_error

    slope = (cost(4 + 1e-7) - cost(4 - 1e-7)) / 2e-7
    assert_allclose([jax.grad(cost)(4.0), jax.jacfwd(cost)(4.0)], slope, rtol=1e-4)


def test_new_numbers_do_not_recompile(compilations):
    simple(sf.LACKI(0.1), k1=2.0, noise=0.1, key=jax.random.key(0))
    compilations.clear()
    simple(sf.LACKI(0.2), k1=3, x0=[1, 1], noise=0.2, key=jax.random.key(1))
    assert not compilations
    simple(sf.LACKI(0.2), duration=0.37)
    assert compilations


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"duration": 1.005}, "whole number of periods"),
        ({"dt": -1}, "`dt` must be greater than 0"),
        ({"noise": 0.1}, "needs a `key`"),
        ({"noise": 0.1, "key": 3}, "one PRNG key"),
        ({"x0": [1, 2, 3]}, "a velocity for each position"),
        ({"x0": [1, np.nan]}, "`x0` has nan"),
        ({"k1": [1, 2]}, "`k1` must be a number"),
        ({"record": ["state"]}, "Cannot record"),
        ({"solver": diffrax.LeapfrogMidpoint()}, "starts afresh"),
        ({"k1": [[1, 2]]}, "gains are square"),
        ({"learner": jnp.sin}, "KnownFunction"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        simple(**options)
