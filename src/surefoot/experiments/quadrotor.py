"""A planar quadrotor, with unknown drag, wind and ground effect. Its q is [y, z, tilt]."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

import surefoot as sf

INERTIA, ARM, GRAVITY = 0.02, 0.2, 9.81
K1, K2 = 9.0, 6.0


def rotors(q: Float[Array, " 3"]) -> Float[Array, "3 2"]:
    """The force and torque of one newton from each rotor."""
    across, up = -jnp.sin(q[2]), jnp.cos(q[2])
    return jnp.array([[across, across], [up, up], [-ARM, ARM]])


def model(mass: Any = 1.0) -> sf.Mechanical:
    mass, gravity = [mass, mass, INERTIA], [0.0, mass * GRAVITY, 0.0]
    return sf.Mechanical(mass, gravity, actuation=rotors, input_limits=(0.0, 12.0))


def residual(drag: Array, wind: Array, lift: Array, t: Array, x: Array, u: Array) -> Array:
    """Quadratic drag, and a share of the thrust that grows toward the ground."""
    air = jnp.stack([wind - x[3], -x[4]])
    force = drag * jnp.sqrt((air**2).sum() + 1e-6) * air
    extra = lift * u.sum() / (1 + (x[1] / 0.3) ** 2)
    return jnp.append(force + extra * rotors(x[:3])[:2, 0], 0.0)


def plant(key: PRNGKeyArray, *, mass: Any = 1.0, **options: Any) -> sf.Plant:
    """A quadrotor with random drag, wind and ground effect. The options are `Plant`'s."""
    unit = jax.random.uniform(key, (3,))
    unknown = 0.1 + 0.3 * unit[0], 4 * unit[1] - 2, 0.1 + 0.2 * unit[2]
    return sf.Plant(model(mass), functools.partial(residual, *unknown), **options)


def path(t: Float[Array, ""]) -> Float[Array, " 3"]:
    """A figure of eight that skims the ground, and repeats every 2π seconds."""
    return jnp.stack([1.5 * jnp.sin(t), 0.7 + 0.5 * jnp.sin(2 * t), jnp.zeros_like(t)])


class Tilting(sf.AbstractController):
    """Rotors cannot push sideways, so this asks its inner controller for the tilt that does."""

    inner: sf.AbstractController

    def init(
        self, model: sf.AbstractModel, x0: Array, dt: float, n: int
    ) -> tuple[Any, Array, Array]:
        assert isinstance(model, sf.Mechanical)
        return self.inner.init(model, x0, dt, n), jnp.zeros(3), model.inertia(x0[:3])[0]

    def step(self, state: tuple, observation: sf.Observation) -> tuple[Any, sf.Action]:
        (inner, expected, mass), x, target = state, observation.x, observation.required_target()
        pull = K1 * (target.position - x[:3]) + K2 * (target.velocity - x[3:])
        wanted = target.acceleration + pull - expected / mass
        tilt = jnp.clip(jnp.arctan2(-wanted[0], wanted[1] + GRAVITY), -1, 1)
        target = target._replace(position=jnp.append(target.position[:2], tilt))
        inner, action = self.inner.step(inner, observation._replace(target=target))
        return (inner, action.prediction, mass), action

    def status(self, state: tuple) -> Array:
        return self.inner.status(state[0])

    def learner(self, state: tuple) -> Any:
        return self.inner.learner(state[0])


def controller(learner: Any = None, **options: Any) -> Tilting:
    return Tilting(sf.MRAC(learner, k1=[K1, K1, 400.0], k2=[K2, K2, 32.0], **options))
