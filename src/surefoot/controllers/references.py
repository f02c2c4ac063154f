"""What a controller is asked to follow."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from surefoot._inputs import setting
from surefoot._linalg import vector
from surefoot._trees import as_pytree


class Target(NamedTuple):
    """The desired motion at one instant."""

    position: Float[Array, " n"]
    velocity: Float[Array, " n"]
    acceleration: Float[Array, " n"]


class AbstractReference(eqx.Module):
    """A source of targets, which may have a state of its own."""

    @abc.abstractmethod
    def init(self, x0: Float[Array, " state"]) -> PyTree:
        """The state at time 0, given the plant's."""

    @abc.abstractmethod
    def step(self, state: PyTree, t: Float[Array, ""], dt: float) -> tuple[PyTree, Target]:
        """The state at `t + dt`, and the target at `t`."""


def _constant(value: Array, t: Array) -> Array:
    return value


class Trajectory(AbstractReference):
    """A desired position `t -> q`, differentiated twice by JAX, or a constant one.

    A number serves every axis.
    """

    position: Callable[[Array], Any]

    def __init__(self, position: Any) -> None:
        if not callable(position):
            position = functools.partial(_constant, setting(position, "reference", ndim=1))
        self.position = as_pytree(position, "position")

    def init(self, x0: Array) -> Float[Array, " n"]:
        return jnp.zeros(len(x0) // 2)

    def step(self, state: Array, t: Array, dt: float) -> tuple[Array, Target]:
        def position(t: Array) -> Array:
            return vector(self.position(t), len(state), "position")

        def motion(t: Array) -> tuple[Array, Array]:
            return jax.jvp(position, (t,), (jnp.ones_like(t),))

        (q, v), (_, a) = jax.jvp(motion, (t,), (jnp.ones_like(t),))
        return state, Target(q, v, a)


class ReferenceModel(AbstractReference):
    """ξ̈ = stiffness (r − ξ) − damping ξ̇, from the plant's first state, by explicit Euler steps.

    Args:
        command: `t -> r`, which may jump.
        stiffness: one value, or one per degree of freedom.
        damping: likewise.
    """

    command: Callable[[Array], Any]
    stiffness: Float[Array, "*n"]
    damping: Float[Array, "*n"]

    def __init__(self, command: Callable[[Array], Any], *, stiffness: Any, damping: Any) -> None:
        self.command = as_pytree(command, "command")
        self.stiffness = setting(stiffness, "stiffness", above=0, ndim=1)
        self.damping = setting(damping, "damping", above=0, ndim=1)

    def init(self, x0: Array) -> tuple[Array, Array]:
        n = len(x0) // 2
        return x0[:n], x0[n:]

    def step(
        self, state: tuple[Array, Array], t: Array, dt: float
    ) -> tuple[tuple[Array, Array], Target]:
        q, v = state
        pull = vector(self.command(t), len(q), "command") - q
        a = vector(self.stiffness, len(q), "stiffness") * pull
        a -= vector(self.damping, len(q), "damping") * v
        return (q + dt * v, v + dt * a), Target(q, v, a)
