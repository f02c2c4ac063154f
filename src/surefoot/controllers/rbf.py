"""The classical adaptive element: a radial basis function network."""

from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from surefoot._inputs import per_axis, setting
from surefoot._linalg import root
from surefoot._trees import replace
from surefoot.controllers.adaptation import AbstractAdaptiveLaw


class RBFNetwork(AbstractAdaptiveLaw):
    """Wφ(x), where φ is a bias and exp(−d²/ℓ²) about each centre, and Ẇ = −rate (BᵀPe) φᵀ.

    Args:
        centres: (k, d), in the space of the state.
        length_scale: ℓ; one value, or one per axis.
        rate: the adaptation gain.
        max_norm: W is projected back whenever its Frobenius norm exceeds this.
    """

    centres: Float[Array, "k d"]
    length_scale: Float[Array, "*d"]
    rate: Float[Array, ""]
    max_norm: Float[Array, ""]
    bias: Float[Array, " m"] | None
    weights: Float[Array, "m k"] | None

    def __init__(
        self, centres: Any, length_scale: Any, *, rate: Any = 10.0, max_norm: Any = jnp.inf
    ) -> None:
        self.centres = setting(centres, "centres", ndim=2)
        self.length_scale = setting(length_scale, "length_scale", above=0, ndim=1)
        self.rate = setting(rate, "rate", at_least=0)
        self.max_norm = setting(max_norm, "max_norm", above=0, infinite=True)
        self.bias = self.weights = None

    def init(self, inputs: int, outputs: int) -> Self:
        if self.centres.shape[1:] != (inputs,):
            raise ValueError(
                f"`centres` must be (k, {inputs}), one state a row, not {self.centres.shape}."
            )
        if self.weights is not None:
            return self
        return replace(
            self, bias=jnp.zeros(outputs), weights=jnp.zeros((outputs, len(self.centres)))
        )

    def _features(self, x: Array) -> Float[Array, " k"]:
        scale = 1 / per_axis(self.length_scale, len(x), "length_scale", "input")
        squares = [((self.centres[:, j] - x[j]) * scale[j]) ** 2 for j in range(len(x))]
        return jnp.exp(-sum(squares[1:], squares[0]))

    def predict(self, x: Array) -> Array:
        if self.weights is None or self.bias is None:
            return jnp.zeros(())
        return self.bias + (self.weights * self._features(jnp.asarray(x))).sum(1)

    def adapt(self, x: Array, error: Array, dt: float) -> Self:
        assert self.weights is not None and self.bias is not None
        push = -dt * self.rate * error
        bias, weights = self.bias + push, self.weights + push[:, None] * self._features(x)
        size = root(jnp.sum(bias**2) + jnp.sum(weights**2))
        over = size > self.max_norm
        shrink = jnp.where(over, self.max_norm, 1) / jnp.where(over, size, 1)
        return replace(self, bias=shrink * bias, weights=shrink * weights)
