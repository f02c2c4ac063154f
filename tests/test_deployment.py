"""A deployed step is the step that `rollout` runs."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf

MODEL = sf.ControlAffine(input_limits=(-4.0, 4.0))
SENSORS = sf.Sensors(0.05, noise=1e-3, delay=0.01)
ALONE = """
import sys, jax, numpy as np
file = np.load(sys.argv[1] + "/step.npz")
step = jax.jit(jax.export.deserialize(bytearray(file["program"])).call, donate_argnums=0)
state, inputs = [file[name] for name in file if name.startswith("arr_")], []
for x in np.load(sys.argv[1] + "/states.npy"):
    state, u = step(state, x)
    inputs.append(u)
np.save(sys.argv[1] + "/inputs.npy", inputs)
assert "surefoot" not in sys.modules and "equinox" not in sys.modules
"""


def fly(controller, sensors):
    plant = sf.Plant(MODEL, lambda t, x, u: jnp.sin(3 * x[0]), sensors=sensors)
    key = jax.random.key(0)
    return sf.rollout(plant, controller, jnp.sin, [1, 0], dt=0.01, duration=2.0, key=key)


def test_deployed_and_exported_steps_give_the_inputs_of_a_rollout(tmp_path, compilations):
    controller = sf.MRAC(sf.LACKI(0.04), k1=9.0, k2=6.0, observer=sf.Observer())
    result = fly(controller, SENSORS)
    states = np.asarray(result.trace.measured)
    robot = sf.deploy(MODEL, controller, jnp.sin, [1, 0], dt=0.01, steps=9000, sensors=SENSORS)
    before = len(compilations)
    inputs = [robot.step(x.tolist()) for x in states[:100]]
    assert len(compilations) == before
    robot.export(tmp_path / "step.npz")
    halfway = robot.learner
    with pytest.raises(ValueError, match="finite"):
        robot.step([np.nan, 0])
    inputs += [robot.step(x) for x in states[100:]]
    assert_allclose(inputs, result.trace.u, atol=1e-4)
    assert (halfway.count, robot.learner.count) == (19, result.learner.count)
    assert robot.status is sf.Status.OK

    np.save(tmp_path / "states.npy", states[100:])
    subprocess.run([sys.executable, "-c", ALONE, tmp_path], check=True)
    assert_array_equal(np.load(tmp_path / "inputs.npy"), inputs[100:])


def test_labels_and_targets_can_come_from_outside():
    controller = sf.MRAC(sf.LACKI(0.0).reserve(5000, 2, 1))
    trace = jax.tree.map(np.asarray, fly(controller, None).trace)
    robot = sf.deploy(MODEL, controller, None, [1, 0], dt=0.01, steps=200, live_target=True)
    labels, targets = [None, *trace.label], np.stack(trace.target, 1)
    inputs = [
        robot.step(x, label=y, target=a) for x, y, a in zip(trace.x, labels, targets, strict=False)
    ]
    assert_allclose(inputs, trace.u, atol=1e-4)
    assert controller.element.predict([0.0, 0.0]).upper == np.inf
    with pytest.raises(ValueError, match="sensors="):
        robot.step([0, 0], target=[0, 0, 0])


def test_an_input_that_is_not_finite_is_never_sent():
    model = sf.ControlAffine(lambda x: -jnp.sqrt(x[0]))
    controller = sf.MRAC(observer=sf.Observer())
    robot = sf.deploy(model, controller, 1.0, [1, 0], dt=0.01, steps=9, sensors=sf.Sensors(0.02))
    good = robot.step([1, 0])
    assert robot.step([-9, 0]) == good
    assert np.isnan(robot.last.asked)
    assert [robot.step([1, 0]) for _ in range(6)][-1] == robot.last.asked
    assert robot.status is sf.Status.NOT_FINITE
