"""Drive Gymnasium's pendulum with a deployed controller that learns gravity as it goes."""

import gymnasium
import jax.numpy as jnp
import numpy as np

import surefoot as sf

STEPS = 1500


def sway(t):
    return 0.3 * jnp.sin(t)


def errors(learner):
    environment = gymnasium.make("Pendulum-v1", max_episode_steps=STEPS)
    (cos, sin, rate), _ = environment.reset(seed=0, options={"x_init": 0.1, "y_init": 0.1})
    dt = environment.unwrapped.dt
    robot = sf.deploy(
        sf.ControlAffine(gain=3.0, input_limits=(-2.0, 2.0)),  # It knows nothing of gravity.
        sf.MRAC(learner, k1=36.0, k2=9.0),
        sway,
        [np.arctan2(sin, cos), rate],
        dt=dt,
        steps=STEPS,
        sensors=sf.Sensors(label_period=dt),
    )
    angles = []
    for _ in range(STEPS):
        angles.append(np.arctan2(sin, cos))
        (cos, sin, rate), *_ = environment.step(robot.step([angles[-1], rate]))
    return np.abs(np.array(angles) - sway(dt * np.arange(STEPS)))[-500:].mean()


plain, learning = errors(None), errors(sf.LACKI(noise_bound=0.02, budget=256))
print(f"Mean error over the last 25 s: {plain:.4f} rad without learning, and {learning:.4f} with")
assert learning < plain / 5
