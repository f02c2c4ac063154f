"""A two-link arm in a vertical plane, with unknown friction and payload."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

import surefoot as sf

LINK = 0.5
LIMITS = (40.0, 20.0)


def lagrangian(payload: Array | float, q: Float[Array, " 2"], v: Float[Array, " 2"]) -> Array:
    """A point mass of 1 kg ends each link. The payload joins the outer one."""
    elbow = LINK * jnp.sin(q[0])
    hand = elbow + LINK * jnp.sin(q[0] + q[1])
    inner, outer = LINK * v[0], LINK * (v[0] + v[1])
    speed_squared = inner**2 + outer**2 + 2 * inner * outer * jnp.cos(q[1])
    return inner**2 / 2 - 9.81 * elbow + (1 + payload) * (speed_squared / 2 - 9.81 * hand)


def model(payload: Array | float = 0.0) -> sf.Mechanical:
    limits = [-limit for limit in LIMITS], LIMITS
    return sf.Mechanical.from_lagrangian(
        functools.partial(lagrangian, payload), input_limits=limits
    )


def residual(
    payload: Array, viscous: Array, coulomb: Array, t: Array, x: Array, u: Array
) -> Float[Array, " 2"]:
    """The torque that the bare arm's model misses. The payload's inertia makes it depend on u."""
    friction = -viscous * x[2:] - coulomb * jnp.tanh(x[2:] / 0.1)
    return model().input_for(x, model(payload).acceleration(x, u, friction), u)


def plant(key: PRNGKeyArray, **options: Any) -> sf.Plant:
    """An arm with a random payload and friction. The options are `Plant`'s."""
    unit = jax.random.uniform(key, (5,))
    unknown = functools.partial(residual, unit[0], 0.1 + 0.4 * unit[1:3], 0.2 + 0.6 * unit[3:])
    return sf.Plant(model(), unknown, **options)


def path(t: Float[Array, ""]) -> Float[Array, " 2"]:
    """Repeats every 2π seconds."""
    return jnp.stack([0.8 * jnp.sin(t), 1 + 0.6 * jnp.sin(2 * t)])


def controller(learner: Any = None, **options: Any) -> sf.MRAC:
    return sf.MRAC(learner, k1=25.0, k2=10.0, **options)
