"""Any learner, in any controller, on any plant, under every transformation, in both precisions.

Each case compiles for some seconds, so by default they form a cover, in which each learner and each
pairing of a controller with a plant appears. `-m '' --every-combination` runs the whole product.
"""

import functools
import itertools

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot as sf
from surefoot._trees import replace
from surefoot.experiments import arm, quadrotor, wing_rock

pytestmark = pytest.mark.usefixtures("quick_compiler")

KEY = jax.random.key(0)


class Nudged(sf.AbstractOnlineLearner):
    """A learner as a user would write it: gradient descent on a linear model."""

    rate: float

    def _empty(self, inputs, outputs, capacity):
        return jnp.zeros((outputs, inputs + 1))

    def _update(self, x, y):
        error = y - self._predict(x).mean
        return self.memory + self.rate * jnp.outer(error, jnp.append(x, 1)) / (1 + x @ x)

    def _predict(self, x):
        mean = self.memory @ jnp.append(x, 1)
        return sf.Prediction(mean, mean - 3, mean + 3)


def robust(n):
    xs = np.random.default_rng(0).normal(size=(30, 2 * n))
    return sf.RobustRegression(0.0, 1.0, key=KEY, hidden=(), steps=5).fit(xs, np.sin(xs[:, :n]))


def known(x):
    return 0.1 * jnp.sin(x[: len(x) // 2])


def lacki(n, **options):
    reach = 30 if n == 2 else 8  # The arm's payload is heavy, and the quadrotor's rotors are weak.
    return sf.LACKI(0.01, lipschitz=5.0, prior_bounds=(-reach, reach), **options)


LEARNERS = {
    "lacki": lacki,
    "user": lambda n: Nudged(0.5),
    "window": functools.partial(lacki, window=5),
    "gp": lambda n: sf.GaussianProcess(1.0, 0.3),
    "sparse": lambda n: sf.SparseGaussianProcess(1.0, 0.3, budget=4),
    "budget": functools.partial(lacki, budget=5),
    "robust": robust,
    "linear": lambda n: sf.LinearModel(),
    "rbf": lambda n: sf.RBFNetwork(np.eye(2 * n), 2.0),
    "known": lambda n: sf.KnownFunction(known),
    "last": lambda n: sf.LastLabel(),
}
UNBOUNDED = "linear", "rbf", "last"


def drag(t, x, u):
    return 0.5 - 0.3 * x[1] * jnp.abs(x[1]) + jnp.cos(x[0])


def wing(mass):
    plant = wing_rock.plant(wing_rock.Conditions.draw(KEY)._replace(scale=1 / mass), "ideal")
    return replace(plant, model=sf.ControlAffine(gain=1 / mass))


def sensed(mass):
    sensors = sf.Sensors(0.02, noise=1e-4, delay=0.01, input_delay=0.01)
    return sf.Plant(sf.Mechanical(mass, jnp.sin), drag, sensors=sensors)


PLANTS = {
    "wing": (1, wing),
    "pendulum": (1, sensed),
    "arm": (2, lambda mass: replace(arm.plant(KEY), model=arm.model(mass - 1))),
    "quadrotor": (3, lambda mass: quadrotor.plant(KEY, mass=mass)),
}


def floor(x):
    return x[len(x) // 4] + 0.3


CONTROLLERS = {
    "mrac": lambda learner, k: sf.MRAC(learner, k1=k, k2=3.0, observer=sf.Observer(0.5)),
    "composite": lambda learner, k: sf.CompositeController(learner, k=k / 4, slope=2.0),
    "filter": lambda learner, k: sf.SafetyFilter(sf.MRAC(k1=k), floor, learner, degree=2, rate=9.0),
}
PAIRINGS = [
    pair for pair in itertools.product(CONTROLLERS, PLANTS) if pair != ("composite", "wing")
]


COVER = (
    "linear",
    "rbf",
    "last",
    "known",
    "user",
    "sparse",
    "robust",
    "lacki",
    "budget",
    "gp",
    "window",
)


QUICK = ("mrac", "wing"), ("mrac", "quadrotor"), ("composite", "pendulum"), ("filter", "wing")


def pytest_generate_tests(metafunc):
    if metafunc.config.getoption("every_combination"):
        cases = itertools.product(LEARNERS, PAIRINGS, (32, 64))
    else:
        cases = zip(COVER, PAIRINGS, itertools.cycle((64, 32)))
    suited = [
        pytest.param(learner, *pair, bits, marks=[pytest.mark.slow] * (pair not in QUICK))
        for learner, pair, bits in cases
        if not (pair[0] == "filter" and learner in UNBOUNDED)
    ]
    metafunc.parametrize(("learner", "controller", "plant", "bits"), suited)


def path(t):
    return 0.3 * jnp.sin(t)


def test_conformance(learner, controller, plant, bits, compilations):
    with jax.enable_x64(bits == 64):
        n, make_plant = PLANTS[plant]
        element, x0 = LEARNERS[learner](n), np.linspace(0.4, 0.1, 2 * n)

        def run(gain, mass=1.0):
            control = CONTROLLERS[controller](element, gain)
            if plant == "quadrotor":
                control = quadrotor.Tilting(control)
            result = sf.rollout(
                make_plant(mass),
                control,
                path,
                x0,
                dt=0.01,
                duration=0.1,
                key=KEY,
                solver=diffrax.Euler(),
                record=None,
            )
            return result.final_state[n:].sum(), result.status

        middle, status = run(4.0)
        assert (status, middle.dtype) == (sf.Status.OK, f"float{bits}")
        before, step = len(compilations), 1e-4 if bits == 64 else 0.05
        low, high, heavier = run(4.0 - step)[0], run(4.0 + step)[0], run(4.0, 1.2)[0]
        assert len(compilations) == before
        assert heavier != middle

        @jax.jit
        def transformed(gains):
            batched = jax.vmap(lambda gain: run(gain)[0])
            values = jax.lax.scan(lambda _, row: (None, batched(row)), None, gains)[1]
            return values, jax.grad(lambda row: batched(row).sum())(gains[0])[1]

        values, slope = transformed(4.0 + step * jnp.array([[-1.0, 0.0, 1.0]]))
        assert_allclose(values[0], [low, middle, high], atol=1e-10 if bits == 64 else 1e-4)
        assert_allclose(slope, (high - low) / (2 * step), rtol=1e-3 if bits == 64 else 0.05)
