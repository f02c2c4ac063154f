"""Nominal models: the part of the dynamics that a controller knows."""

import abc
import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from surefoot._inputs import interval, setting
from surefoot._linalg import matrix, solve, times, vector
from surefoot._trees import as_pytree, is_traced


class AbstractModel(eqx.Module):
    """Dynamics with a slot for a residual d. Of any order."""

    @abc.abstractmethod
    def vector_field(
        self, x: Float[Array, " state"], u: Float[Array, " input"], d: Float[Array, " m"]
    ) -> Float[Array, " state"]:
        """ẋ, under the input `u` and the residual `d`."""

    @abc.abstractmethod
    def residual_size(self, x: Float[Array, " state"]) -> int:
        """m, for a state like `x`."""

    def input_size(self, x: Float[Array, " state"]) -> int:
        """The number of actuators. The default is one for each residual."""
        return self.residual_size(x)

    def residual_for(
        self, x: Float[Array, " state"], u: Float[Array, " input"], gap: Float[Array, " state"]
    ) -> Float[Array, " m"]:
        """The residual that best explains an ẋ that exceeds the model's by `gap`."""
        none = jnp.zeros(self.residual_size(x))
        return solve(jax.jacfwd(lambda d: self.vector_field(x, u, d))(none), gap)

    def saturate(self, u: Float[Array, " input"]) -> Float[Array, " input"]:
        """The input that the actuators deliver when asked for `u`."""
        return u


class AbstractSecondOrderModel(AbstractModel):
    """A model of n degrees of freedom, whose state is x = [q, q̇] and whose residual is (n,)."""

    @abc.abstractmethod
    def acceleration(
        self, x: Float[Array, " 2*n"], u: Float[Array, " input"], d: Float[Array, " n"]
    ) -> Float[Array, " n"]:
        """q̈, under the input `u` and the residual `d`."""

    @abc.abstractmethod
    def input_for(
        self, x: Float[Array, " 2*n"], acceleration: Float[Array, " n"], d: Float[Array, " n"]
    ) -> Float[Array, " input"]:
        """The input that gives this acceleration if the residual is `d`."""

    def vector_field(self, x: Array, u: Array, d: Array) -> Array:
        return jnp.concatenate([x[len(d) :], self.acceleration(x, u, d)])

    def input_size(self, x: Array) -> int:
        none = jnp.zeros(self.residual_size(x))
        return jax.eval_shape(lambda: self.input_for(x, none, none)).size

    def residual_for(self, x: Array, u: Array, gap: Array) -> Array:
        n = self.residual_size(x)
        return solve(jax.jacfwd(lambda d: self.acceleration(x, u, d))(jnp.zeros(n)), gap[n:])

    def residual_size(self, x: Array) -> int:
        if len(x) % 2:
            raise ValueError(
                f"A second-order state is [positions, velocities], but this one has {len(x)} "
                "entries. Give a velocity for each position."
            )
        return len(x) // 2


class ControlAffine(AbstractSecondOrderModel):
    """q̈ = a(x) + b(x) u + d. The default is a double integrator.

    Args:
        drift: a, as a function of the state or a constant.
        gain: b, likewise: a number, a diagonal, or an (n, inputs) matrix.
        input_limits: the `(lower, upper)` at which the input saturates.
    """

    drift: Callable[[Array], Any] | Array
    gain: Callable[[Array], Any] | Array
    input_limits: tuple[Array, Array] | None

    def __init__(
        self, drift: Any = 0.0, gain: Any = 1.0, *, input_limits: tuple[Any, Any] | None = None
    ) -> None:
        self.input_limits = None if input_limits is None else interval(input_limits, "input_limits")
        self.drift = function_or_constant(drift, "drift", ndim=1)
        self.gain = input_gain(gain, "gain")

    def acceleration(self, x: Array, u: Array, d: Array) -> Array:
        drift, gain = self._terms(x)
        return drift + times(gain, u) + d

    def input_for(self, x: Array, acceleration: Array, d: Array) -> Array:
        drift, gain = self._terms(x)
        return solve(gain, acceleration - drift - d)

    def saturate(self, u: Array) -> Array:
        return within(self.input_limits, u)

    def _terms(self, x: Array) -> tuple[Array, Array]:
        n = len(x) // 2
        return vector(value_of(self.drift, x), n, "drift"), matrix(
            value_of(self.gain, x), n, "gain"
        )


def check_model(model: Any) -> None:
    if not isinstance(model, AbstractModel):
        raise ValueError(
            f"`model` must be a model such as `ControlAffine(drift, gain)`, not {model!r}."
        )


def of_time_state_input(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    if inspect.isfunction(function):
        try:
            inspect.signature(function).bind("t", "x", "u")
        except TypeError:
            raise ValueError(f"`{name}` must take three arguments: `(t, x, u)`.") from None
    return as_pytree(function, name)


def within(limits: tuple[Array, Array] | None, u: Array) -> Array:
    if limits is None:
        return u
    return jnp.clip(u, *(vector(limit, len(u), "input_limits") for limit in limits))


def function_or_constant(term: Any, name: str, *, ndim: int) -> Callable[..., Any] | Array:
    return as_pytree(term, name) if callable(term) else setting(term, name, ndim=ndim)


def input_gain(term: Any, name: str) -> Callable[..., Any] | Array:
    gain = function_or_constant(term, name, ndim=2)
    if not callable(term) and not is_traced(term) and np.ndim(term) < 2 and not np.all(term):
        raise ValueError(
            f"`{name}` has an input that does nothing. Where a joint has no actuator, give a "
            "matrix with a column for each actuator, such as [[1], [0]]."
        )
    return gain


def value_of(term: Callable[..., Any] | Array, *args: Array) -> Any:
    return term(*args) if callable(term) else term
