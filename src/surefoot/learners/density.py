"""Kernel density estimates, for the ratio of a source's density to a target's."""

import functools
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from surefoot._linalg import root


def spread_of(xs: Float[Array, "n d"], where: Bool[Array, " n"]) -> tuple[Array, Array]:
    """The mean and the standard deviation of each column, over the rows that count."""
    weights = (where / jnp.maximum(where.sum(), 1))[:, None]
    # Measuring from one of the rows keeps a constant column exactly constant.
    origin = xs[jnp.argmax(where)]
    offsets = (xs - origin) * where[:, None]
    shift = (weights * offsets).sum(0)
    # Dividing by the largest offset keeps the squares within range, in any units.
    unit = jax.lax.stop_gradient(jnp.abs(offsets).max(0))
    unit = jnp.where(unit > 0, unit, 1)
    return origin + shift, unit * root((weights * ((offsets - shift) / unit) ** 2).sum(0))


class Density(eqx.Module):
    """A Gaussian kernel about each point, with a bandwidth for each axis."""

    points: Float[Array, "d k"]
    held: Bool[Array, " k"]
    bandwidth: Float[Array, " d"]

    @classmethod
    def of(cls, xs: Float[Array, "n d"], where: Bool[Array, " n"], most: int, least: Array) -> Self:
        """Scott's rule, but no narrower than `least`, on `most` evenly spaced rows at the most."""
        spread = spread_of(xs, where)[1]
        if len(xs) > most:
            count, slots = where.sum(), jnp.arange(most)
            ranks = (slots * jnp.maximum(count / most, 1)).astype(jnp.int32)
            xs, where = xs[jnp.flatnonzero(where, size=len(xs))[ranks]], slots < count
        scott = spread * jnp.maximum(where.sum(), 1) ** (-1 / (xs.shape[1] + 4))
        return cls(xs.T, where, jnp.maximum(scott, least))

    def log(self, x: Float[Array, " d"]) -> Float[Array, ""]:
        """The log of the density, but for a constant that depends only on the dimension."""
        sharpness = 1 / self.bandwidth
        squares = [((axis - x[j]) * sharpness[j]) ** 2 for j, axis in enumerate(self.points)]
        kernels = jnp.where(self.held, jnp.exp(-functools.reduce(jnp.add, squares) / 2), 0)
        # Each kernel is at most 1, so the sum can only underflow, where the density is nothing.
        total = jnp.maximum(kernels.sum(), jnp.finfo(x.dtype).tiny ** 0.9)
        log = jnp.log(total / jnp.maximum(self.held.sum(), 1)) + jnp.log(sharpness).sum()
        return jnp.where(kernels.sum() < total, -jnp.inf, log)

    def least_log(self) -> Float[Array, ""]:
        """The least log density at its own points."""
        return jax.vmap(self.log, 1)(self.points).min(where=self.held, initial=jnp.inf)
