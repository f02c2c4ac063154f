"""Rigid-body dynamics in their usual form."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from surefoot._inputs import interval, positive_definite
from surefoot._linalg import dense, matrix, solve, times, vector
from surefoot._trees import as_pytree, is_traced
from surefoot.plants.models import (
    AbstractSecondOrderModel,
    function_or_constant,
    input_gain,
    value_of,
    within,
)


class Mechanical(AbstractSecondOrderModel):
    """M(q) q̈ + C(q, q̇) q̇ + G(q) = B u + d, so the residual is a generalised force.

    A matrix may be given as a number or a diagonal.

    Args:
        mass: M, as a function of q or a constant.
        gravity: G, likewise.
        coriolis: `(q, q̇) -> C`. By default it follows from M, through the Christoffel symbols.
        actuation: B, as a function of q or a constant.
        input_limits: the `(lower, upper)` at which the input saturates.
    """

    mass: Callable[[Array], Any] | Array
    gravity: Callable[[Array], Any] | Array
    coriolis: Callable[[Array, Array], Any] | None
    actuation: Callable[[Array], Any] | Array
    input_limits: tuple[Array, Array] | None

    def __init__(
        self,
        mass: Any,
        gravity: Any = 0.0,
        *,
        coriolis: Callable[[Array, Array], Any] | None = None,
        actuation: Any = 1.0,
        input_limits: tuple[Any, Any] | None = None,
    ) -> None:
        self.mass = as_pytree(mass, "mass") if callable(mass) else positive_definite(mass, "mass")
        self.gravity = function_or_constant(gravity, "gravity", ndim=1)
        self.coriolis = None if coriolis is None else as_pytree(coriolis, "coriolis")
        self.actuation = input_gain(actuation, "actuation")
        self.input_limits = None if input_limits is None else interval(input_limits, "input_limits")

    @classmethod
    def from_lagrangian(
        cls,
        lagrangian: Callable[[Array, Array], Any],
        *,
        actuation: Any = 1.0,
        input_limits: tuple[Any, Any] | None = None,
    ) -> Self:
        """The model of `(q, q̇) -> kinetic − potential energy`, by automatic differentiation.

        Like every system of rigid bodies, it must be a polynomial of second degree in q̇.
        """
        mass, gravity, coriolis = (
            functools.partial(term, as_pytree(lagrangian, "lagrangian"))
            for term in (_mass, _gravity, _coriolis)
        )
        return cls(mass, gravity, coriolis=coriolis, actuation=actuation, input_limits=input_limits)

    def inertia(self, q: Float[Array, " n"]) -> Float[Array, "n *n"]:
        """M, as a matrix or a diagonal."""
        return matrix(value_of(self.mass, q), len(q), "mass")

    def input_matrix(self, q: Float[Array, " n"]) -> Float[Array, "n *input"]:
        """B, as a matrix or a diagonal."""
        return matrix(value_of(self.actuation, q), len(q), "actuation")

    def bias(self, x: Float[Array, " 2*n"], velocity: Float[Array, " n"]) -> Float[Array, " n"]:
        """C(q, q̇) `velocity` + G(q)."""
        n = len(velocity)
        q, v = x[:n], x[n:]
        force = vector(value_of(self.gravity, q), n, "gravity")
        if self.coriolis is not None:
            coriolis = jnp.asarray(self.coriolis(q, v))
            if n > 1 and coriolis.ndim == 1:
                raise ValueError(
                    f"`coriolis` must give the ({n}, {n}) matrix C, and not the vector C q̇. Leave "
                    "it out, and it follows from the mass."
                )
            return force + times(matrix(coriolis, n, "coriolis"), velocity)
        if not callable(self.mass):
            return force
        coriolis = _christoffel(lambda q: dense(self.inertia(q)), q, v)
        return force + (coriolis * velocity).sum(1)

    def acceleration(self, x: Array, u: Array, d: Array) -> Array:
        q, v = x[: len(d)], x[len(d) :]
        return solve(self.inertia(q), times(self.input_matrix(q), u) + d - self.bias(x, v))

    def input_for(self, x: Array, acceleration: Array, d: Array) -> Array:
        q, v = x[: len(d)], x[len(d) :]
        return solve(
            self.input_matrix(q), times(self.inertia(q), acceleration) + self.bias(x, v) - d
        )

    def saturate(self, u: Array) -> Array:
        return within(self.input_limits, u)


def _mass(lagrangian: Callable[..., Any], q: Array) -> Array:
    return jax.jacfwd(_momentum, 2)(lagrangian, q, jnp.zeros_like(q))


def _gravity(lagrangian: Callable[..., Any], q: Array) -> Array:
    _check_degree(lagrangian, len(q))
    return -jax.jacfwd(_energy, 1)(lagrangian, q, jnp.zeros_like(q))


def _coriolis(lagrangian: Callable[..., Any], q: Array, v: Array) -> Array:
    # Terms of first degree in q̇, as in a turning frame, give gyroscopic forces.
    twist = jax.jacfwd(_momentum, 1)(lagrangian, q, jnp.zeros_like(q))
    return _christoffel(functools.partial(_mass, lagrangian), q, v) + twist - twist.T


def _energy(lagrangian: Callable[..., Any], q: Array, v: Array) -> Array:
    return vector(lagrangian(q, v), 1, "lagrangian")[0]


def _momentum(lagrangian: Callable[..., Any], q: Array, v: Array) -> Array:
    return jax.jacfwd(_energy, 2)(lagrangian, q, v)


def _check_degree(lagrangian: Callable[..., Any], n: int) -> None:
    """A quadratic's third difference is 0. One that holds traced numbers cannot be checked."""
    if is_traced(lagrangian):
        return
    with jax.ensure_compile_time_eval():
        place = jnp.asarray(np.linspace(0.6, 0.9, n))
        energies = [_energy(lagrangian, place, k * place) for k in (-1.0, 0.0, 1.0, 2.0)]
    if not is_traced(energies) and abs(np.diff(energies, 3)[0]) > 1e-4 * np.abs(energies).max():
        raise ValueError(
            "The Lagrangian must be of second degree in the velocities. For other dynamics, use "
            "`ControlAffine`."
        )


def _christoffel(mass: Callable[[Array], Array], q: Array, v: Array) -> Float[Array, "n n"]:
    """The C for which Ṁ − 2C is skew."""
    slopes = jax.jacfwd(mass)(q)
    return ((slopes + slopes.transpose(0, 2, 1) - slopes.transpose(2, 0, 1)) / 2 * v).sum(2)
