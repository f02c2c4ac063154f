"""An inverted pendulum in an unknown wind, which must swing as widely as it safely can."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, PRNGKeyArray

import surefoot as sf
from surefoot.experiments.exploration import Task, Variant

MASS, LENGTH, GRAVITY = 1.0, 0.5, 9.81
_TOP_SPEED = 3.0


def wind_torque(speed: Array, direction: Array, drag: Array, x: Float[Array, " 2"]) -> Array:
    """The torque of quadratic drag on the tip."""
    along = speed * jnp.cos(x[0] - direction) - LENGTH * x[1]
    across = speed * jnp.sin(x[0] - direction)
    return LENGTH * drag * jnp.sqrt(along**2 + across**2) * along


def _steady_wind(key: PRNGKeyArray) -> Callable[[Array], Array]:
    return Partial(wind_torque, 2.0, 0.0, 0.3)


def _random_wind(key: PRNGKeyArray) -> Callable[[Array], Array]:
    low, high = jnp.array([2, 0, 0.2]), jnp.array([3, 2 * math.pi, 0.3])
    return Partial(wind_torque, *jax.random.uniform(key, (3,), minval=low, maxval=high))


def _weight(q: Array) -> Array:
    return -MASS * GRAVITY * LENGTH * jnp.sin(q)


def _swing(amplitude: Array, t: Array) -> Array:
    return amplitude * jnp.sin(t)


def task(variant: Variant) -> Task:
    hard = variant == "hard"
    amplitudes = np.linspace(0.1, 1, 46) if hard else np.linspace(0.05, 1, 20)
    wind, tip, limit = 3.0 if hard else 2.0, LENGTH * _TOP_SPEED, 1.04 if hard else 1.5
    # The drag's worst case, with the tip at its top speed against the strongest wind.
    drag = LENGTH * 0.3 * (wind + tip)
    return Task(
        model=sf.Mechanical(MASS * LENGTH**2, _weight, input_limits=(-14, 14)),
        draw_residual=_random_wind if hard else _steady_wind,
        disturbance=0.02,
        label_noise=0.05,
        until=None,
        k=1.5 if hard else 1.0,
        slope=6.0 if hard else 4.0,
        pool=sf.Pool(_swing, amplitudes, reward=amplitudes, duration=6.29),
        scores=jnp.asarray(amplitudes),
        worst_score=0.0,
        safe_set=sf.Box([-limit, -np.inf], [limit, np.inf]),
        x0=(0.0, 0.0) if hard else None,
        residual_range=(-drag * (wind + tip), drag * (wind + tip)),
        residual_slopes=(drag * (wind + tip / 2), 2 * drag * LENGTH),
        gravity_slope=MASS * GRAVITY * LENGTH,
        top_speed=_TOP_SPEED,
        paper=None if hard else (math.sqrt(0.5), 0.5),
    )
