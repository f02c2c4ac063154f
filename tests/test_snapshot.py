"""A changed value is never answered with the trace of the old one."""

import dataclasses
import sys
from types import ModuleType, SimpleNamespace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot as sf

pytestmark = pytest.mark.usefixtures("quick_compiler")

KEY = jax.random.key(0)
PUSH = 1.0
final_state = None  # a global that the trial below names only as an attribute


class Rig:
    def __init__(self, push):
        self.push = push

    def residual(self, t, x, u):
        return self.push


@dataclasses.dataclass
class Settings:
    push: float


class Pusher(eqx.Module):
    def __call__(self, t, x, u):
        return PUSH


def push():
    return PUSH


def from_global(t, x, u):
    return push()


def speed(residual):
    plant = sf.Plant(sf.ControlAffine(), residual)
    return sf.rollout(plant, sf.MRAC(), 0.0, [0, 0], dt=1.0, duration=1.0).final_state[1]


def trial(key):
    return speed(from_global)


def test_a_global_is_read_through_a_study_a_rollout_and_a_learner(monkeypatch):
    known = sf.KnownFunction(lambda x: push() * x).fit([0.0], [0.0])
    for value in 1.0, 20.0:
        monkeypatch.setitem(globals(), "PUSH", value)
        found = sf.monte_carlo(trial, 1, key=KEY)[0], speed(Pusher()), known.predict(1.0).mean
        assert_allclose(found, value, rtol=1e-5)


def test_a_method_reads_its_object_as_it_is_now():
    rig = Rig(1.0)
    assert_allclose(speed(rig.residual), 1, rtol=1e-5)
    rig.push = 5.0
    assert_allclose(speed(rig.residual), 5, rtol=1e-5)


@pytest.mark.parametrize("kind", [Rig, Settings, SimpleNamespace])
def test_any_object_can_be_the_args(kind):
    def read(key, rig):
        return jnp.sum(rig.push)

    rig = kind(push=np.ones(2, np.float32))
    assert sf.monte_carlo(read, 1, key=KEY, args=rig) == 2
    rig.push[0] = 4
    assert sf.monte_carlo(read, 1, key=KEY, args=rig) == 5


def test_a_module_of_settings_is_read_even_through_a_cycle(monkeypatch):
    config = ModuleType("config")
    monkeypatch.setitem(sys.modules, "config", config)
    config.values = {"push": 1.0}
    config.values["all"] = config.values

    def read(key):
        return config.values["push"]

    assert sf.monte_carlo(read, 1, key=KEY) == 1
    config.values["push"] = 3.0
    assert sf.monte_carlo(read, 1, key=KEY) == 3


def test_what_a_trial_does_not_read_does_not_recompile_it(compilations, monkeypatch):
    monkeypatch.setitem(globals(), "final_state", sf.monte_carlo(trial, 1, key=KEY))
    compilations.clear()
    sf.monte_carlo(trial, 1, key=KEY)
    assert not compilations
