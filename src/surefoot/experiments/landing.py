"""A drone under an unknown ground effect, which must land as soon as it safely can."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, PRNGKeyArray

import surefoot as sf
from surefoot.experiments.exploration import DT, Task, Variant

MASS, GRAVITY, HEIGHT = 1.47, 9.81, 1.5
_SINK_RATE, _SINK_TIME = 0.2, 3.0
_LANDED, _PAPER_DURATION = 0.03, 10.0


def fitted_ground_effect(x: Float[Array, " 2"]) -> Array:
    """Our fit to the Neural-Lander network (Shi et al., 2019), trained on real flights."""
    return 0.243 + (1.813 + 0.273 * x[1]) * jax.nn.sigmoid((0.18 - x[0]) / 0.09)


def ground_effect(shape: Float[Array, " 5"], x: Float[Array, " 2"]) -> Array:
    offset, lift, damping, height, width = shape
    return offset + (lift + damping * jnp.tanh(x[1])) * jax.nn.sigmoid((height - x[0]) / width)


def _fitted(key: PRNGKeyArray) -> Callable[[Array], Array]:
    return Partial(fitted_ground_effect)


def _random(key: PRNGKeyArray) -> Callable[[Array], Array]:
    low, high = jnp.array([-2.2, 0, 0, 0.1, 0.09]), jnp.array([0.2, 1.7, 0.3, 0.3, 0.15])
    return Partial(ground_effect, jax.random.uniform(key, (5,), minval=low, maxval=high))


def _altitude(x: Array) -> Array:
    return x[0]


def _settle(parameter: Float[Array, " 2"], t: Array) -> Array:
    """The paper's approach to a final height, at a rate."""
    rate, height = parameter
    return jnp.exp(-rate * t) * (1 + rate * t) * (HEIGHT - height) + height


def _descend(time: Array, t: Array) -> Array:
    """A quintic that meets the ground at `time` with no acceleration, and then keeps sinking."""
    s = t / time
    drop, tilt = s**3 * (10 - 15 * s + 6 * s**2), s**3 * (-4 + 7 * s - 3 * s**2)
    return jnp.where(s < 1, HEIGHT * (1 - drop) - _SINK_RATE * time * tilt, _SINK_RATE * (time - t))


def _paper_pool() -> tuple[sf.Pool, np.ndarray]:
    """Best is the soonest to come within 3 cm. Of those that never do, the lowest is best."""
    rates, heights = (0.4, 0.6, 0.8, 1, 1.25, 1.5, 1.75, 2, 2.25), np.linspace(0, 1, 5)
    parameters = jnp.array([(rate, height) for height in heights for rate in rates])
    times = DT * np.arange(round(_PAPER_DURATION / DT) + 1)
    paths = np.asarray(jax.vmap(_settle, (0, None))(parameters, jnp.asarray(times)))
    landing = np.where((paths < _LANDED).any(1), times[(paths < _LANDED).argmax(1)], np.inf)
    reward = -np.where(landing < np.inf, landing, _PAPER_DURATION + DT * paths.sum(1))
    return sf.Pool(_settle, parameters, reward=reward, duration=_PAPER_DURATION), landing


def _hard_pool() -> tuple[sf.Pool, np.ndarray]:
    times = np.geomspace(1.3, 10, 40)
    return sf.Pool(_descend, times, reward=-times, duration=times + _SINK_TIME), times


def task(variant: Variant) -> Task:
    hard, weight = variant == "hard", MASS * GRAVITY
    pool, landing_times = _hard_pool() if hard else _paper_pool()
    return Task(
        model=sf.Mechanical(MASS, weight, input_limits=(0, 1.7 * weight)),
        draw_residual=_random if hard else _fitted,
        disturbance=0.05 if hard else 0.1 * MASS,
        label_noise=0.1 if hard else 0.0,
        until=_altitude,
        k=2.94,
        slope=2.0,
        pool=pool,
        scores=jnp.asarray(landing_times),
        worst_score=np.inf,
        safe_set=sf.Touchdown(1.0, must_land=hard),
        x0=(HEIGHT, 0.0),
        residual_range=(-2.5, 2.2) if hard else (0.243, 2.602),
        residual_slopes=(50 / 9, 0.3) if hard else (6.6, 0.28),
        gravity_slope=0.0,
        top_speed=np.inf if hard else 2.0,
        paper=None if hard else (1.0, 1.0),
    )
