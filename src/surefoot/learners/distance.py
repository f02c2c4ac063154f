"""How far apart LACKI takes two inputs to be."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from surefoot._linalg import root
from surefoot._xla import runs_in_lockstep

Norm = Literal["max", 1, 2]


def _power(base: Array, exponent: Array | float) -> Array:
    """`base ** exponent`, with a gradient of 0 at 0 in place of NaN."""
    return jnp.where(base > 0, jnp.where(base > 0, base, 1) ** exponent, 0)


class Distance(eqx.Module):
    """d(x, s)^p, where d is a weighted norm or the user's own pseudo-metric.

    Samples come as a sequence of axes, each a vector with one entry a sample.
    """

    norm: Norm = eqx.field(static=True)
    weights: Float[Array, "*d"] | None
    metric: Callable[[Array, Array], Array] | None
    exponent: Float[Array, ""] | None
    input_shape: tuple[int, ...] = eqx.field(static=True, default=())

    def to_samples(self, x: Float[Array, " d"], axes: Sequence[Array]) -> Float[Array, " n"]:
        if self.metric is None:
            return self.of_offsets([jnp.abs(axis - x[j]) for j, axis in enumerate(axes)])
        samples = jnp.stack(axes).reshape(*self.input_shape, -1)
        distances = jax.vmap(self.metric, (None, -1))(x.reshape(self.input_shape), samples)
        if distances.size != len(axes[0]):
            raise ValueError(
                f"`metric` must return one number, but it returns shape {distances.shape[1:]}."
            )
        return self._raised(jnp.abs(distances.reshape(-1).astype(x.dtype)))

    def to_boxes(
        self, x: Float[Array, " d"], lows: Sequence[Array], highs: Sequence[Array]
    ) -> Float[Array, " n"]:
        """A lower bound on the distance to anything in each box."""
        if self.metric is not None:
            return jnp.zeros_like(lows[0])
        sides = enumerate(zip(lows, highs, strict=True))
        return self.of_offsets([larger(larger(a - x[j], x[j] - b), 0) for j, (a, b) in sides])

    def of_offsets(self, offsets: Sequence[Array]) -> Array:
        """The distance spanned by a non-negative offset along each axis."""
        parts = self.weighted(offsets)
        if self.norm == "max":
            return self._raised(functools.reduce(larger, parts))
        if self.norm == 1:
            return self._raised(functools.reduce(jnp.add, parts))
        # Dividing by the largest part keeps the squares within range, in any units.
        unit = lax.stop_gradient(functools.reduce(larger, parts))
        shrink = 1 / jnp.where(unit > 0, unit, 1)
        squares = functools.reduce(jnp.add, [(part * shrink) ** 2 for part in parts])
        return self._raised(unit * root(squares))

    def weighted(self, offsets: Sequence[Array]) -> Sequence[Array]:
        if self.weights is None:
            return offsets
        return [self.weights[j] * offset for j, offset in enumerate(offsets)]

    def _raised(self, distance: Array) -> Array:
        return distance if self.exponent is None else _power(distance, self.exponent)


def larger(a: Array, b: Array | float) -> Array:
    """`jnp.maximum` without its care for NaN, which takes a CPU three instructions, not one."""
    if runs_in_lockstep():
        return jnp.maximum(a, b)  # which XLA fuses into the search, as it does not a `where`
    return jnp.where(a > b, a, b)
